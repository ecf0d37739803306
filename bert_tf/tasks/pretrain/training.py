"""What token frequencies alone score, and so whether a run has learnt anything beyond them."""

import collections
import contextlib
import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from bert_tf.base import files
from bert_tf.base.errors import UserError
from bert_tf.base.logs import get_logger, progress_bar
from bert_tf.base.options import Patterns
from bert_tf.batching.packing import Arrays, Shapes
from bert_tf.checkpoints import source
from bert_tf.checkpoints.plan import ModelPlan, plan_model
from bert_tf.formats.sources import Rows
from bert_tf.objectives import next_sentence
from bert_tf.objectives.objective import TrainedTask
from bert_tf.pretraining_data import masking
from bert_tf.pretraining_data.from_texts import RecordMaker
from bert_tf.pretraining_data.options import RecordOptions
from bert_tf.pretraining_data.shards import RecordNotes, common_notes, is_held_out
from bert_tf.runtime.runner import Runner
from bert_tf.tasks.pretrain import initialization
from bert_tf.tasks.pretrain.options import PretrainEvaluationOptions, PretrainOptions
from bert_tf.tokenization.tokenizer_files import Casing, read_vocabulary
from bert_tf.tokenization.wordpiece import Tokenizer
from bert_tf.training.options import Schedule
from bert_tf.training.run import TrainingData

if TYPE_CHECKING:
    from bert_tf.pretraining_data.reading import Records


_log = get_logger(__name__)

# A model that does not yet read a token's neighbours stalls 5 to 10% under the frequencies' loss.
_STALLED = 0.9
# A rule of thumb: with fewer, most of a vocabulary's tokens are seen only a few times.
LEAST_TOKENS_TO_LEARN = 100_000


def log_frequencies(counts: np.ndarray) -> np.ndarray:
    """Every token counts once more, so that one that was never seen is not impossible."""
    return np.asarray(np.log((counts + 1) / (counts + 1).sum()))


def frequency_scores(
    counts: np.ndarray, held_out: "Records | None", options: PretrainEvaluationOptions
) -> dict[str, float]:
    """On the masks that the model is evaluated on, or without any on the counted tokens."""
    targets = counts
    if held_out:
        targets = np.zeros(len(counts))
        for batch in held_out.once(options.eval_batch_size, options.max_eval_steps):
            ids, weights = batch["masked_lm_ids"].ravel(), batch["masked_lm_weights"].ravel()
            targets += np.bincount(ids, weights, len(counts))
    shares = targets / (targets.sum() or 1)
    return {
        "frequency_loss": float(-shares @ log_frequencies(counts)),
        "frequency_accuracy": float(shares[counts.argmax()]),
    }


def warn_if_little_text(counts: np.ndarray) -> None:
    if counts.sum() < LEAST_TOKENS_TO_LEARN:
        _log.warning(
            "The records hold %s tokens, too few for a new model to learn from. Add text, or "
            "adapt a model with --init_checkpoint.",
            f"{counts.sum():,}",
        )


def warn_if_stalled(
    options: PretrainOptions,
    from_scratch: bool,
    baselines: Mapping[str, float],
    scores: Mapping[str, float],
) -> None:
    loss, line = scores["masked_lm_loss"], scores.get("frequency_loss", baselines["frequency_loss"])
    if loss > scores.get("initial_masked_lm_loss", np.inf):
        _log.warning(
            "The masked-LM loss rose from %.2f to %.2f. Start again with a lower "
            "--learning_rate, fewer --num_train_steps or more text.",
            scores["initial_masked_lm_loss"],
            loss,
        )
    elif loss > _STALLED * line:
        if not from_scratch:
            advice = "Raise --num_train_steps, or start from a model of this text's language."
        elif options.initialization == "original":
            advice = "Start again with --recipe=fast, which gets there in far fewer steps."
        else:
            advice = "Try more --num_train_steps, more text or a lower --learning_rate."
        _log.warning(
            "The model has learnt little but how frequent each token is: its masked-LM loss is "
            "%.2f, and frequencies alone give %.2f. %s",
            loss,
            line,
            advice,
        )


# JOINED: Finds and opens a run's records, and checks that they suit the model.


def plan_for_records(options: PretrainOptions, paths: Sequence[Path]) -> ModelPlan:
    """The records' own vocabulary and casing stand in for those that nobody names."""
    notes = common_notes(paths)
    if notes is None:
        return plan_model(options, options.folder)
    made_with = files.named_path(notes.vocab_file)
    still_there = made_with.is_file() and (
        bool(options.vocab_file or options.init_checkpoint or options.add_tokens)
        or read_vocabulary(made_with).fingerprint == notes.vocab_fingerprint
    )
    # Records without NFC do not switch a model's off: `check_tokenizer` refuses them.
    casing = Casing(notes.do_lower_case, notes.strip_accents, notes.normalize_nfc or None)
    return plan_model(options, options.folder, made_with if still_there else None, casing)


def check_tokenizer(tokenizer: Tokenizer, paths: Sequence[Path]) -> None:
    notes = common_notes(paths)
    if notes is None:
        return
    if tokenizer.vocabulary.fingerprint != notes.vocab_fingerprint:
        raise UserError(
            f"{paths[0]} was made with another vocabulary ({notes.vocab_file}) than this model's. "
            "Make the records with the model as --vocab_file, and with the same --add_tokens."
        )
    if (tokenizer.do_lower_case, tokenizer.strip_accents) != (
        notes.do_lower_case,
        notes.strip_accents,
    ):
        raise UserError(
            f"{paths[0]} was made with --do_lower_case={notes.do_lower_case} and "
            f"--strip_accents={notes.strip_accents}. Leave those out here."
        )
    if tokenizer.normalize_nfc != notes.normalize_nfc:
        raise UserError(
            f"{paths[0]} was made with --normalize_nfc={notes.normalize_nfc}, unlike this model's "
            "tokenizer. Give the same here, or make the records again."
        )


def open_records(
    paths: Sequence[Path], flag: str, plan: ModelPlan, nsp_weight: float, cache_folder: Path
) -> "Records":
    from bert_tf.pretraining_data.index import index_shards
    from bert_tf.pretraining_data.reading import Records

    records = Records(index_shards(paths, cache_folder), flag)
    first = records.shards[0].path
    plan.check_length(records.max_seq_length, f"The max_seq_length of {first}")
    records.check_ids(plan.config)
    if nsp_weight and not any(shard.pairs for shard in records.shards):
        raise UserError(f"{first} holds no sentence pairs. Use it with --nsp_weight=0.")
    random_next = sum(shard.random_next for shard in records.shards) / len(records)
    if nsp_weight and len(records) >= 20 and not 0.1 < random_next < 0.9:
        _log.warning(
            "%.0f%% of the pairs in %s are random. --nsp_weight=0 trains without that task.",
            100 * random_next,
            first.name,
        )
    return records


def dynamic_masker(
    options: PretrainOptions, plan: ModelPlan, records: "Records", notes: RecordNotes | None
) -> masking.Masker:
    if plan.tokenizer is None:
        raise UserError("--dynamic_masking needs --vocab_file, for the ids of [MASK] and others.")
    if records.max_seq_length > masking.LONGEST_SEQUENCE:
        raise UserError(f"--dynamic_masking takes at most {masking.LONGEST_SEQUENCE} tokens.")
    whole_words, share = options.do_whole_word_mask, options.masked_lm_prob
    if whole_words is None:
        whole_words = bool(notes and notes.do_whole_word_mask)
    if share is None:
        share = notes.masked_lm_prob if notes else 0.15
    _log.info("Masking afresh: masked_lm_prob %g, do_whole_word_mask %s.", share, whole_words)
    vocabulary = plan.tokenizer.vocabulary
    return masking.Masker(vocabulary, share, records.max_predictions_per_seq, whole_words)


# JOINED: Prepares a pre-training run: settles the model, and opens its records.


class RecordFiles(NamedTuple):
    """A list that is not needed is empty. `counted` are those that training would take."""

    train: list[Path]
    to_evaluate: list[Path]
    counted: list[Path]


def find_records(
    options: PretrainOptions, scratch: Path
) -> tuple[PretrainOptions, ModelPlan, RecordFiles]:
    matched = _match(options.input_file, "input_file")
    named = _match(options.eval_file, "eval_file")
    train, to_evaluate = _in_use(options, matched, named)
    plan = plan_for_records(options, train + to_evaluate)
    if not next_sentence.has_next_sentence(plan.config, plan.tokenizer):
        options = options.with_defaults(nsp_weight=0.0)
        if options.nsp_weight:
            raise UserError("This model has no next-sentence task. Leave out --nsp_weight.")
    if isinstance(options.input_file, Rows):
        hold_out = options.evaluates and not options.eval_file
        matched = _maker(options, plan, scratch).make(options.input_file, True, hold_out)
    if isinstance(options.eval_file, Rows):
        named = _maker(options, plan, scratch).make(options.eval_file, for_training=False)

    train, to_evaluate = _in_use(options, matched, named)
    if plan.tokenizer:
        check_tokenizer(plan.tokenizer, train + to_evaluate)
    if 0 < len(train) < len(matched) and not isinstance(options.input_file, Rows):
        _log.info("Not training on %d held-out file(s).", len(matched) - len(train))
    if {path.resolve() for path in train} & {path.resolve() for path in to_evaluate}:
        _log.warning("The records to score are also trained on. Give others as --eval_file.")
    if options.eval_every_steps and not (named or any(map(is_held_out, matched))):
        raise UserError("--eval_every_steps needs held-out records as --eval_file.")
    counted, _ = _in_use(options.replace(do_train=True), matched, named)
    return options, plan, RecordFiles(train, to_evaluate, counted)


def _in_use(
    options: PretrainOptions, matched: list[Path], named: list[Path]
) -> tuple[list[Path], list[Path]]:
    """The files to train on and to evaluate on. A wide glob does not mix them up."""
    held_out = list(filter(is_held_out, matched))
    apart = {path.resolve() for path in named + held_out}
    train = [path for path in matched if path.resolve() not in apart] or matched
    to_evaluate = named or held_out or matched
    return train if options.do_train else [], to_evaluate if options.evaluates else []


def _match(data: Patterns | Rows | None, flag: str) -> list[Path]:
    return files.match_all(data, flag) if data and not isinstance(data, Rows) else []


def _maker(options: PretrainOptions, plan: ModelPlan, scratch: Path) -> RecordMaker:
    if plan.tokenizer is None:
        raise UserError("Texts need a vocabulary. Give --vocab_file, or make one with train_vocab.")
    usual_length = min(RecordOptions.max_seq_length, plan.config.usable_positions)
    plan.check_length(options.max_seq_length or usual_length, "--max_seq_length")
    return RecordMaker(
        folder=scratch,
        tokenizer=plan.tokenizer,
        max_seq_length=options.max_seq_length or usual_length,
        max_predictions_per_seq=options.max_predictions_per_seq,
        sentence_pairs=bool(options.nsp_weight),
        random_seed=options.random_seed,
    )


def open_both(
    options: PretrainOptions, plan: ModelPlan, train_files: list[Path], eval_files: list[Path]
) -> tuple["Records | None", "Records | None"]:
    """The records to train on and to evaluate on. Each file is checked once."""

    def open_files(paths: list[Path], flag: str) -> "Records | None":
        if not paths:
            return None
        records = open_records(paths, flag, plan, options.nsp_weight, options.folder)
        records.check_lengths(options.max_seq_length, options.max_predictions_per_seq)
        return records

    train = open_files(train_files, "input_file")
    if eval_files == train_files:
        return train, train
    return train, open_files(eval_files, "eval_file" if options.eval_file else "input_file")


def training_data(
    options: PretrainOptions,
    plan: ModelPlan,
    records: "Records",
    held_out: "Records | None",
    baselines: Mapping[str, float],
) -> TrainingData:
    from bert_tf.pretraining_data import index

    if options.num_warmup_steps > options.num_train_steps:
        _log.warning("--num_warmup_steps is above --num_train_steps: the run ends in its warm-up.")
    shards, remask = records.shards + (held_out.shards if held_out else []), None
    if options.dynamic_masking:
        notes = common_notes([shard.path for shard in shards])
        remask = (dynamic_masker(options, plan, records, notes), options.random_seed)

    def batches(skip: int) -> Iterator[Arrays]:
        # Not before now, when the folder is known to be this run's.
        if options.is_chief and not isinstance(options.input_file, Rows):
            index.remember(shards, options.folder)
        return records.repeat(options.train_batch_size, skip, options.shuffle_seed, remask)

    return TrainingData(
        batches=batches,
        examples=len(records),
        max_seq_length=records.max_seq_length,
        fingerprint=records.fingerprint,
        may_change=True,
        schedule=Schedule(
            options.learning_rate,
            options.num_train_steps,
            options.num_warmup_steps,
            options.adam_bias_correction,
            options.decay_proportion,
        ),
        baselines=lambda: baselines,
    )


# JOINED: The defaults of `--recipe=fast`. docs/pretraining.md has what each of them buys.


def starts_from_scratch(plan: ModelPlan, output_dir: Path) -> bool:
    """A run that resumes need not name its `init_checkpoint` again, so its folder is asked."""
    if plan.init and not source.lies_in(plan.init, output_dir):
        return False
    for prefix in source.numbered_checkpoints(output_dir).values():
        with contextlib.suppress(source.DamagedCheckpointError):
            return not source.read_state(prefix).get("identity", {}).get("init_checkpoint")
    return True


def with_recipe(options: PretrainOptions, plan: ModelPlan, from_scratch: bool) -> PretrainOptions:
    """Fills in the options that the user did not give."""
    if options.recipe == "original":
        return options
    options = options.with_defaults(
        num_warmup_steps=options.num_train_steps // 10,
        adam_bias_correction=True,
        dynamic_masking=True,
    )
    width = plan.config.hidden_size
    if not from_scratch:
        return options.with_defaults(learning_rate=5e-5 * 768 / width)
    return options.with_defaults(
        initialization="neighbours",
        word_initialization="context",
        learning_rate=2e-3 * 128 / width,
        decay_proportion=0.4,
        dropout=0.0,
    )


def initialize(
    options: PretrainOptions, record_files: Sequence[Path], counts: np.ndarray, model: Any
) -> None:
    """Changes a new model's random weights as the options ask. `counts` are the tokens'."""
    from bert_tf.pretraining_data.reading import count_neighbours

    if options.initialization == "neighbours":
        initialization.attend_to_neighbours(model, log_frequencies(counts))
    if options.word_initialization == "context":
        initialization.embed_by_context(model, count_neighbours(record_files, len(counts)))


# JOINED: Scores a model on pre-training records, as the original does.

_LOGITS = {"masked_lm": "logits", "next_sentence": "next_sentence_logits"}


def score(
    task: TrainedTask, runner: Runner, records: "Records", batch_size: int, most_batches: int
) -> dict[str, float]:
    """`loss` is the mean over the batches. The others are means over all predictions."""
    count = min(math.ceil(len(records) / batch_size), most_batches)
    sums: dict[str, float] = collections.defaultdict(float)
    counts: dict[str, float] = collections.defaultdict(float)
    batches = records.once(batch_size, count)
    for examples in progress_bar("Evaluating", batches, total=count, unit="batch"):
        batch = task.pack(examples, Shapes())
        outputs = runner.run_packed(batch)
        counts["loss"] += 1
        for loss_name, term in task.loss_terms.items():
            part, weights = loss_name.removesuffix("_loss"), batch[term.weights_key]
            is_right = outputs[_LOGITS[part]].argmax(axis=-1) == batch[f"{part}_ids"]
            loss = float(np.dot(outputs[loss_name], weights))
            sums["loss"] += term.coefficient * loss / term.denominator([batch])
            for name, total in ((loss_name, loss), (f"{part}_accuracy", np.dot(is_right, weights))):
                sums[name] += float(total)
                counts[name] += float(weights.sum())
    return {name: sums[name] / counts[name] if counts[name] else 0.0 for name in sums}
