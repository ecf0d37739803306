"""Pre-training: finds the records, settles the model, and chooses the objectives."""

import dataclasses
import functools
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from bert_tf.base import files
from bert_tf.base.errors import UserError
from bert_tf.base.logs import get_logger
from bert_tf.base.options import Patterns
from bert_tf.checkpoints import source
from bert_tf.checkpoints.plan import ModelPlan, plan_model
from bert_tf.formats.sources import DATA_FLAG, Rows
from bert_tf.objectives.masked_lm import frequency_baseline, log_frequencies
from bert_tf.pretraining_data import from_texts, masking, reading
from bert_tf.pretraining_data.reading import PretrainingRecords
from bert_tf.pretraining_data.shards import common_notes, is_held_out
from bert_tf.reports.evaluation import Evaluation
from bert_tf.runtime.runner import Runner
from bert_tf.tasks.pretrain import initialization
from bert_tf.tasks.pretrain.evaluation import HeldOutRecords, warn_if_stalled
from bert_tf.tasks.pretrain.objectives import Choice
from bert_tf.tasks.pretrain.options import PretrainEvaluationOptions, PretrainOptions, RecipeOptions
from bert_tf.tasks.pretrain.task import PretrainTask
from bert_tf.tasks.training import Training
from bert_tf.tokenization.tokenizer_files import Casing, read_vocabulary
from bert_tf.training.run import Run, Scores
from bert_tf.training.run_folder import stored_state

_log = get_logger(__name__)

# A rule of thumb: with fewer, most of a vocabulary's tokens are seen only a few times.
LEAST_TOKENS_TO_LEARN = 100_000


class PretrainTraining(Training[PretrainTask, PretrainOptions, PretrainEvaluationOptions]):
    """Trains on records, or on texts in memory, which become records first."""

    task_class = PretrainTask
    run_options, evaluation_options = PretrainOptions, PretrainEvaluationOptions
    name, command = "pretrain", "run_pretraining"
    summary = "Pre-train a BERT, or go on pre-training one."
    data_flags = {"data": "input_file", "dev": "eval_file"}
    exporter = "bert_tf.tasks.embed.export:EmbedExporter"  # Its encoder, which gives vectors.

    def prepare(self, options: PretrainOptions, scratch: Path) -> Run:
        plan, choice, paths = _find_model_and_records(options, scratch)
        options = options.replace(objective=choice.name)
        from_scratch = _starts_from_scratch(plan, options.folder)
        options = options.with_recipe(plan.config, from_scratch)
        if begun := stored_state(options.folder):  # Its first weights are a thing of the past.
            first = begun.settings.get("initialization", options.pretraining.initialization)
            options = options.with_defaults(initialization=first)
        recipe, evaluation = options.pretraining, options.evaluation
        has_fast_start = initialization.can_attend_to_neighbours(plan.config)
        if recipe.initialization == "neighbours" and from_scratch and not has_fast_start:
            raise UserError(
                f"--initialization=neighbours does not suit the embeddings of "
                f"{plan.config.family.title}. Leave it out."
            )
        task = choice.task(plan, recipe.dropout)

        options.start_devices()
        records, held_out = paths.open(plan, choice, options)
        counts = reading.count_tokens(paths.training, plan.config.vocab_size)
        dev_set = None
        if held_out:
            dev_set = HeldOutRecords(task, choice, held_out, counts, evaluation)
        run = Run(command=self.command, task=task, plan=plan, options=options, dev_set=dev_set)
        if not records:
            return run

        masker = _masker(recipe, choice, plan, records, paths.in_use)
        _warn_of_hopeless_run(options, counts if from_scratch else None)
        baselines = dev_set.baselines if dev_set else {}
        if not (dev_set or choice.name == "rtd"):
            baselines = frequency_baseline(counts, counts)
        main_scores = f"{choice.score}_loss", f"{choice.score}_accuracy"

        def review(scores: Scores, _: Sequence[Scores]) -> None:
            warn_if_stalled(baselines | {**scores}, choice, recipe, from_scratch)

        return dataclasses.replace(
            run,
            objectives=choice.in_training(masker, options.random_seed, counts),
            batches=records,
            max_seq_length=records.max_seq_length,
            data_may_change=True,
            settings={"nsp_weight": choice.pair_weight},
            num_train_steps=options.num_train_steps,
            num_warmup_steps=recipe.num_warmup_steps,
            decay_proportion=recipe.decay_proportion,
            initialize=functools.partial(_initialize, recipe, paths.to_train, counts),
            initial_metrics=main_scores if dev_set and not from_scratch else (),
            baselines=lambda: baselines,
            review=review,
        )

    def evaluate(
        self,
        task: PretrainTask,
        runner: Runner,
        data: Patterns | Rows,
        options: PretrainEvaluationOptions,
    ) -> dict[str, Evaluation]:
        plan = ModelPlan(task.config, task.tokenizer, init=None)
        usual = task.objective or (None if task.has_next_sentence_head else "mlm")
        choice = Choice.settle(plan, options.arguments(), usual)
        if choice.pair_weight and not task.has_next_sentence_head:
            raise UserError("The model has no next-sentence head. Give --nsp_weight=0.")
        if choice.name == "rtd":
            raise UserError("The model is a masked LM, and no discriminator. Give --objective=mlm.")
        with tempfile.TemporaryDirectory() as scratch:
            if isinstance(data, Rows):
                length = min(from_texts.USUAL_LENGTH, task.max_seq_length)
                once = {"sentence_pairs": bool(choice.pair_weight), "dupe_factor": 1}
                paths = from_texts.records_of_rows(
                    data, Path(scratch), task.tokenizer, length, hold_out=False, **once
                )
            else:
                paths = files.match_all(data, DATA_FLAG)
                reading.check_tokenizer(task.tokenizer, paths)
            records = _open(paths, DATA_FLAG, plan, choice, Path(scratch))
            counts = reading.count_tokens(paths, task.config.vocab_size)
            return HeldOutRecords(task, choice, records, counts, options).evaluate(runner)


def _masker(
    recipe: RecipeOptions,
    choice: Choice,
    plan: ModelPlan,
    records: PretrainingRecords,
    paths: Sequence[Path],
) -> masking.Masker | None:
    """Settles dynamic masking: as the options say, or else as the records were made."""
    if not recipe.dynamic_masking:
        return None
    if plan.tokenizer is None:
        raise UserError("--dynamic_masking needs --vocab_file, for the ids of [MASK] and others.")
    if records.max_seq_length > masking.LONGEST_SEQUENCE:
        raise UserError(f"--dynamic_masking takes at most {masking.LONGEST_SEQUENCE} tokens.")
    notes = common_notes(paths)
    whole_words, share = recipe.do_whole_word_mask, recipe.masked_lm_prob
    if whole_words is None:
        whole_words = choice.longest_ngram > 1 or bool(notes and notes.do_whole_word_mask)
    if share is None:
        share = notes.masked_lm_prob if notes else 0.15
    _log.info("Masking afresh: masked_lm_prob %g, do_whole_word_mask %s.", share, whole_words)
    vocabulary, most = plan.tokenizer.vocabulary, records.max_predictions_per_seq
    return masking.Masker(vocabulary, share, most, whole_words, choice.longest_ngram)


# The model.


def _plan_model(options: PretrainOptions, paths: Sequence[Path]) -> ModelPlan:
    """Settles the model. The records' vocabulary and casing stand in if nobody names any."""
    model, notes = options.model, common_notes(paths)
    if notes is None:
        return plan_model(model, options.folder)
    made_with = files.named_path(notes.vocab_file)
    still_there = made_with.is_file() and (
        bool(model.vocab_file or model.init_checkpoint or model.add_tokens)
        or read_vocabulary(made_with).fingerprint == notes.vocab_fingerprint
    )
    # Records without NFC do not switch a model's off: `check_tokenizer` refuses them.
    casing = Casing(notes.do_lower_case, notes.strip_accents, notes.normalize_nfc or None)
    vocab_file = made_with if still_there else None
    return plan_model(model, options.folder, records_vocab_file=vocab_file, records_casing=casing)


def _choose_objective(options: PretrainOptions, plan: ModelPlan) -> Choice:
    """Takes the flags, or else the objective of the run that has begun or of the starting model."""
    model = source.weights_to_use(plan.init, options.folder)
    usual = model.head_config().get(source.OBJECTIVE) if model else None
    return Choice.settle(plan, options.arguments(), usual)


def record_length(plan: ModelPlan, given: int | None) -> int:
    """Returns the length of new records: the given one, or the usual one as far as it fits."""
    length = given or min(from_texts.USUAL_LENGTH, plan.config.usable_positions)
    plan.check_length(length, "--max_seq_length")
    return length


def _starts_from_scratch(plan: ModelPlan, folder: Path) -> bool:
    """Whether the run began with random weights. On resuming, its start need not be named."""
    if plan.init and not source.lies_in(plan.init, folder):
        return False
    begun = stored_state(folder)
    return not (begun and begun.identity.get("init_checkpoint"))


def _initialize(
    recipe: RecipeOptions, paths: Sequence[Path], counts: np.ndarray, model: Any
) -> None:
    """Changes a new model's random weights as the recipe asks."""
    if recipe.initialization == "neighbours":
        initialization.attend_to_neighbours(model)
    has_head_start = recipe.recipe == "fast" or recipe.initialization == "neighbours"
    if has_head_start and hasattr(model, "masked_lm"):
        model.masked_lm.start_from(log_frequencies(counts))
    if recipe.word_initialization == "context":
        initialization.embed_by_context(model, reading.count_contexts(paths, len(counts)))


# The records.


class _RecordFiles:
    """The files of --input_file and --eval_file by their roles, which a wide glob cannot mix up."""

    def __init__(self, options: PretrainOptions, inputs: list[Path], named: list[Path]) -> None:
        held_out = list(filter(is_held_out, inputs))
        self.apart = {path.resolve() for path in named + held_out}
        # Those that training would take, whether or not this run trains.
        self.training = [path for path in inputs if path.resolve() not in self.apart] or inputs
        self.to_train = self.training if options.do_train else []
        self.to_evaluate = (named or held_out or inputs) if options.evaluates else []
        self.in_use = self.to_train + self.to_evaluate

    def open(
        self, plan: ModelPlan, choice: Choice, options: PretrainOptions
    ) -> list[PretrainingRecords | None]:
        """Returns the records to train on, and those to evaluate on. Each file is checked once."""

        def open_files(paths: list[Path], flag: str) -> PretrainingRecords:
            records = _open(paths, flag, plan, choice, options.folder)
            records.check_lengths(options.max_seq_length, options.max_predictions_per_seq)
            return records

        train = held_out = open_files(self.to_train, "input_file") if self.to_train else None
        if self.to_evaluate != self.to_train:
            flag = "eval_file" if options.eval_file else "input_file"
            held_out = open_files(self.to_evaluate, flag) if self.to_evaluate else None
        if train and options.devices.is_chief and not isinstance(options.input_file, Rows):
            # The index is stored no sooner, since only then is the folder known to be this run's.
            shards = train.shards + (held_out.shards if held_out else [])
            train.on_repeat = lambda: reading.store_indexes(shards, options.folder)
        return [train, held_out]


def _find_model_and_records(
    options: PretrainOptions, scratch: Path
) -> tuple[ModelPlan, Choice, _RecordFiles]:
    """Settles the model. Texts in memory become records in `scratch`, with its vocabulary."""
    inputs, named = (
        files.match_all(data, flag) if data and not isinstance(data, Rows) else []
        for flag, data in (("input_file", options.input_file), ("eval_file", options.eval_file))
    )
    plan = _plan_model(options, _RecordFiles(options, inputs, named).in_use)
    choice = _choose_objective(options, plan)

    def make(rows: Rows, **how: Any) -> list[Path]:
        if plan.tokenizer is None:
            raise UserError(
                "Texts need a vocabulary. Give --vocab_file, or make one with train_vocab."
            )
        how["max_predictions_per_seq"] = options.max_predictions_per_seq
        how["sentence_pairs"] = bool(choice.pair_weight)
        how["random_seed"] = options.random_seed
        length = record_length(plan, options.max_seq_length)
        return from_texts.records_of_rows(rows, scratch, plan.tokenizer, length, **how)

    if isinstance(options.input_file, Rows):
        inputs = make(options.input_file, hold_out=options.evaluates and not options.eval_file)
    if isinstance(options.eval_file, Rows):
        named = make(options.eval_file, hold_out=False, dupe_factor=1)

    paths = _RecordFiles(options, inputs, named)
    if plan.tokenizer:
        reading.check_tokenizer(plan.tokenizer, paths.in_use)
    if 0 < len(paths.to_train) < len(inputs) and not isinstance(options.input_file, Rows):
        _log.info("Not training on %d held-out file(s).", len(inputs) - len(paths.to_train))
    if {p.resolve() for p in paths.to_train} & {p.resolve() for p in paths.to_evaluate}:
        _log.warning("The records to score are also trained on. Give others as --eval_file.")
    if options.eval_every_steps and not paths.apart:
        raise UserError("--eval_every_steps needs held-out records as --eval_file.")
    return plan, choice, paths


def _open(
    paths: Sequence[Path], flag: str, plan: ModelPlan, choice: Choice, cache: Path
) -> PretrainingRecords:
    """Reads the records once, and checks that they suit the model and its objectives."""
    records = PretrainingRecords(reading.index_shards(paths, cache), flag)
    first = records.shards[0].path
    plan.check_length(records.max_seq_length, f"The max_seq_length of {first}")
    records.check_ids(plan.config)
    choice.check_records(records)
    return records


def _warn_of_hopeless_run(options: PretrainOptions, counts: np.ndarray | None) -> None:
    """Warns before training. Only a new model has the `counts` of its tokens judged."""
    if counts is not None and counts.sum() < LEAST_TOKENS_TO_LEARN:
        _log.warning(
            "The records hold %s tokens, too few for a new model to learn from. Add text, or "
            "adapt a model with --init_checkpoint.",
            f"{counts.sum():,}",
        )
    if options.pretraining.num_warmup_steps > options.num_train_steps:
        _log.warning("--num_warmup_steps is above --num_train_steps: the run ends in its warm-up.")
