"""The `run_pretraining` command."""

import functools
import logging
import math
from pathlib import Path
from typing import TYPE_CHECKING

from absl import flags

from bert_tf import files
from bert_tf.checkpoints.plan import ModelOptions, ModelPlan, plan_model
from bert_tf.checkpoints.tokenizer_files import Casing
from bert_tf.cli import shared_flags, training_run
from bert_tf.cli.parsing import Definer, from_flags
from bert_tf.errors import UserError
from bert_tf.records import masking
from bert_tf.records.notes import RecordNotes, common_notes, read_notes
from bert_tf.text.vocabulary import Vocabulary
from bert_tf.training.options import Schedule

if TYPE_CHECKING:
    from bert_tf.inputs.record_batches import Records

_log = logging.getLogger(__name__)


def define_flags(define: Definer) -> None:
    define.required("input_file", "Records: names or globs, joined by commas.")
    define.text("eval_file", None, "Records to evaluate on. Else --input_file's held-out, or all.")
    shared_flags.define_model(define)
    define.count("max_seq_length", None, "Read from the records; if given, it must agree.")
    define.count("max_predictions_per_seq", None, "Likewise.")
    define.count("num_train_steps", 100_000, "The step to train up to.")
    define.count("num_warmup_steps", 10_000, "Steps over which the rate rises.", least=0)
    define.count("max_eval_steps", 100, "Evaluate at most so many batches.")
    define.number("nsp_weight", 1.0, "The next-sentence loss's weight; 0 trains masked LM alone.")
    define.switch("dynamic_masking", False, "Mask each record afresh on every pass.")
    as_stored = "For --dynamic_masking. By default as the records were made, else"
    define.switch("do_whole_word_mask", None, f"{as_stored} false.")
    define.number("masked_lm_prob", None, f"{as_stored} 0.15.", most=1)
    training_run.define_flags(define)


def run(values: flags.FlagValues) -> None:
    if not (values.do_train or values.do_eval):
        raise UserError("Nothing to do. Give --do_train or --do_eval.")
    options, devices = training_run.read_options(values)
    folder = options.output_dir
    train_files, eval_files = _match_files(values)
    notes = common_notes(train_files + eval_files)
    plan = _plan_for_records(values, folder, notes, (train_files + eval_files)[0])
    schedule = from_flags(Schedule, values)
    if values.do_train and schedule.num_warmup_steps > schedule.num_train_steps:
        _log.warning("--num_warmup_steps is above --num_train_steps: the run ends in its warm-up.")

    cluster = training_run.start(values, devices)
    from bert_tf.inputs import record_index
    from bert_tf.inputs.record_batches import Records
    from bert_tf.tasks import pretraining
    from bert_tf.training import evaluation, loop
    from bert_tf.training.job import Job, TrainingData, Validation

    @functools.cache
    def open_records(*paths: Path) -> Records:
        flag = "eval_file" if values.eval_file and list(paths) == eval_files else "input_file"
        records = Records(record_index.index_shards(paths, folder), flag)
        _check_records(records, plan, values)
        return records

    train = open_records(*train_files) if train_files else None
    held_out = open_records(*eval_files) if eval_files else None
    masker = _masker(values, plan, notes, train) if train else None
    task = pretraining.Pretraining(values.nsp_weight)
    eval_limits = values.eval_batch_size, values.max_eval_steps
    with training_run.own_folder(folder, cluster):
        validation = None
        if held_out:
            evaluated = min(math.prod(eval_limits), len(held_out))
            _log.info("Evaluation takes %d of %d records.", evaluated, len(held_out))
            validation = Validation(
                lambda evaluator: pretraining.evaluate(task, evaluator, held_out, *eval_limits),
                metric="loss",
                fingerprint=f"{held_out.fingerprint} {evaluated} {values.nsp_weight}",
            )
        if train:
            if cluster.is_chief:
                record_index.remember(train.shards + (held_out.shards if held_out else []), folder)
            batches = functools.partial(
                train.forever,
                options.train_batch_size,
                seed=options.shuffle_seed,
                remask=(masker, options.random_seed) if masker else None,
            )
            data = TrainingData(
                batches, len(train), train.max_seq_length, train.fingerprint, may_change=True
            )
            periodic = validation if options.eval_every_steps else None
            flagfile = training_run.flagfile("run_pretraining", values, plan)
            loop.train(Job(task, plan, data, periodic, schedule, options, flagfile), cluster)
        if validation and values.do_eval and cluster.is_chief:
            evaluator = evaluation.Evaluator.from_disk(task, plan, folder, values.do_train)
            scores = validation.scores(evaluator)
            training_run.report(folder, scores, evaluator.step, values.do_train)


def _match_files(values: flags.FlagValues) -> tuple[list[Path], list[Path]]:
    """The files to train on and to evaluate on. A wide glob does not leak the one to the other."""
    matched = files.match_all(values.input_file, "input_file")
    named = files.match_all(values.eval_file, "eval_file") if values.eval_file else []
    held_out = [path for path in matched if (notes := read_notes(path)) and notes.held_out]
    apart = {path.resolve() for path in named + held_out}
    train = [path for path in matched if path.resolve() not in apart] or matched
    if values.do_train and len(train) < len(matched):
        _log.info("Not training on %d held-out file(s).", len(matched) - len(train))
    if values.eval_every_steps and not (named or held_out):
        raise UserError("--eval_every_steps needs held-out records as --eval_file.")
    evaluates = bool(values.do_eval or values.eval_every_steps)
    return train * values.do_train, (named or held_out or matched) * evaluates


def _plan_for_records(
    values: flags.FlagValues, folder: Path, notes: RecordNotes | None, shard: Path
) -> ModelPlan:
    options = from_flags(ModelOptions, values)
    if notes is None:
        return plan_model(options, folder)
    made_with = files.named_path(notes.vocab_file)
    casing = Casing(notes.do_lower_case, notes.strip_accents)
    still_there = made_with.is_file() and (
        bool(options.vocab_file or options.init_checkpoint)
        or Vocabulary.from_file(made_with).fingerprint == notes.vocab_fingerprint
    )
    plan = plan_model(options, folder, made_with if still_there else None, casing)
    if tokenizer := plan.tokenizer:
        if tokenizer.vocabulary.fingerprint != notes.vocab_fingerprint:
            raise UserError(
                f"{shard} was made with another vocabulary ({made_with}) than this model's. "
                "Make the records with the model as --vocab_file."
            )
        if Casing(tokenizer.do_lower_case, tokenizer.strip_accents) != casing:
            raise UserError(
                f"{shard} was made with --do_lower_case={notes.do_lower_case} and "
                f"--strip_accents={notes.strip_accents}. Leave those flags out here."
            )
    return plan


def _check_records(records: "Records", plan: ModelPlan, values: flags.FlagValues) -> None:
    first = records.shards[0].path
    records.check_lengths(values.max_seq_length, values.max_predictions_per_seq)
    plan.check_length(records.max_seq_length, f"The max_seq_length of {first}")
    records.check_ids(plan.config)
    if values.nsp_weight and not any(shard.pairs for shard in records.shards):
        raise UserError(f"{first} holds no sentence pairs. Train on it with --nsp_weight=0.")
    random_next = sum(shard.random_next for shard in records.shards) / len(records)
    if values.nsp_weight and len(records) >= 20 and not 0.1 < random_next < 0.9:
        _log.warning(
            "%.0f%% of the pairs in %s are random. --nsp_weight=0 trains without that task.",
            *(100 * random_next, first),
        )


def _masker(
    values: flags.FlagValues, plan: ModelPlan, notes: RecordNotes | None, records: "Records"
) -> masking.Masker | None:
    whole_words, share = values.do_whole_word_mask, values.masked_lm_prob
    if not values.dynamic_masking:
        if whole_words is not None or share is not None:
            raise UserError(
                "--do_whole_word_mask and --masked_lm_prob need --dynamic_masking here."
            )
        return None
    if plan.tokenizer is None:
        raise UserError("--dynamic_masking needs --vocab_file, for the ids of [MASK] and others.")
    if records.max_seq_length > masking.LONGEST_SEQUENCE:
        raise UserError(f"--dynamic_masking takes at most {masking.LONGEST_SEQUENCE} tokens.")
    if whole_words is None:
        whole_words = bool(notes and notes.do_whole_word_mask)
    if share is None:
        share = notes.masked_lm_prob if notes else 0.15
    _log.info("Masking afresh: masked_lm_prob %g, do_whole_word_mask %s.", share, whole_words)
    vocabulary = plan.tokenizer.vocabulary
    return masking.Masker(vocabulary, share, records.max_predictions_per_seq, whole_words)
