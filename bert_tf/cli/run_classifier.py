"""The `run_classifier` command."""

import functools
import logging
from collections.abc import Sequence

from absl import flags

from bert_tf import files
from bert_tf.checkpoints.plan import ModelOptions, ModelPlan, plan_model
from bert_tf.cli import shared_flags, training_run
from bert_tf.cli.parsing import Definer, from_flags
from bert_tf.datasets import glue
from bert_tf.errors import UserError
from bert_tf.inputs.sequences import Sequences, encode_texts
from bert_tf.training.options import Schedule

_log = logging.getLogger(__name__)


def define_flags(define: Definer) -> None:
    define.required("task_name", f"One of {', '.join(glue.TASKS)}.")
    define.required("data_dir", "The folder with the task's .tsv files.")
    define.text("language", "zh", "XNLI's language.")
    shared_flags.define_encoding(define)
    shared_flags.define_model(define)
    define.count("max_seq_length", 128, "Longer examples are cut. Padding costs nothing.")
    define.number("num_train_epochs", 3.0, "Passes over the training data.")
    define.count("num_train_steps", None, "Updates in all; overrides --num_train_epochs.")
    define.number("warmup_proportion", 0.1, "The share of steps that warm up.", most=1)
    define.switch("do_predict", False, "Predict the test set, and write test_results.tsv.")
    define.count("predict_batch_size", 8, "Examples predicted at once.")
    training_run.define_flags(define)


def run(values: flags.FlagValues) -> None:
    if not (values.do_train or values.do_eval or values.do_predict):
        raise UserError("Nothing to do. Give --do_train, --do_eval or --do_predict.")
    options, devices = training_run.read_options(values)
    name = glue.canonical_name(values.task_name)
    layout, folder = glue.TASKS[name], options.output_dir
    plan = plan_model(from_flags(ModelOptions, values), folder)
    plan.check_length(values.max_seq_length, "--max_seq_length")
    read = functools.partial(_read_splits, layout, plan, values)
    train = read([layout.train])[""] if values.do_train else None
    dev = read(layout.dev) if values.do_eval or options.eval_every_steps else {}
    test = read(layout.test) if values.do_predict else {}
    schedule = _schedule(values, len(train)) if train else None

    cluster = training_run.start(values, devices)
    from bert_tf.tasks import classification
    from bert_tf.training import evaluation, loop
    from bert_tf.training.job import Job, TrainingData, Validation

    def score(evaluator: evaluation.Evaluator) -> dict[str, float]:
        return {
            key + suffix: value
            for suffix, examples in dev.items()
            for key, value in classification.evaluate(
                evaluator, examples, values.eval_batch_size, layout.metrics
            ).items()
        }

    task = classification.Classification(name, layout.labels)
    with training_run.own_folder(folder, cluster):
        if train and schedule:
            batches = functools.partial(
                train.forever, options.train_batch_size, seed=options.shuffle_seed
            )
            data = TrainingData(
                batches, len(train), values.max_seq_length, train.fingerprint, may_change=False
            )
            validation = None
            if options.eval_every_steps:
                validation = Validation(score, f"eval_{layout.main_metric}", dev[""].fingerprint)
            flagfile = training_run.flagfile("run_classifier", values, plan)
            loop.train(Job(task, plan, data, validation, schedule, options, flagfile), cluster)
        if not cluster.is_chief or not (values.do_eval or test):
            return
        evaluator = evaluation.Evaluator.from_disk(task, plan, folder, values.do_train)
        if values.do_eval:
            training_run.report(folder, score(evaluator), evaluator.step, values.do_train)
        for suffix, examples in test.items():
            path = folder / f"test_results{suffix}.tsv"
            classification.predict(evaluator, examples, values.predict_batch_size, path)


def _read_splits(
    layout: glue.GlueTask, plan: ModelPlan, values: flags.FlagValues, splits: Sequence[glue.Split]
) -> dict[str, Sequences]:
    if plan.tokenizer is None:
        raise UserError("The model comes with no vocabulary. Give --vocab_file.")
    if len(layout.train.texts) > plan.config.type_vocab_size:
        raise UserError("This task has pairs of texts, but the model's type_vocab_size is 1.")
    data_dir, found = files.named_path(values.data_dir), {}
    for split in splits:
        path = glue.split_path(split, data_dir, values.language)
        if not path.is_file() and split.suffix:
            _log.warning("%s does not exist, so it is left out.", path)
            continue
        if not path.is_file():
            raise UserError(f"--data_dir: {path} does not exist.")
        read = glue.read_split(
            layout, split, data_dir, values.language, shared_flags.encoding(values)
        )
        found[split.suffix] = encode_texts(
            read.texts, read.targets, plan.tokenizer, values.max_seq_length, str(path)
        )
    return found


def _schedule(values: flags.FlagValues, examples: int) -> Schedule:
    steps = values.num_train_steps or int(
        examples / values.train_batch_size * values.num_train_epochs
    )
    if steps == 0:
        raise UserError(
            f"{examples} examples make no full batch in {values.num_train_epochs:g} epochs. "
            "Lower --train_batch_size or raise --num_train_epochs."
        )
    warmup = int(steps * values.warmup_proportion)
    return from_flags(Schedule, values, num_train_steps=steps, num_warmup_steps=warmup)
