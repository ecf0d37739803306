"""Turns sources and targets into sequences and packed batches, and runs the search on them."""

import dataclasses
import hashlib
import math
from collections.abc import Iterator, Sequence

import numpy as np

from bert_tf.base.logs import get_logger
from bert_tf.batching import packing
from bert_tf.batching.packing import DECODER_KEYS, Arrays, Shapes, round_up
from bert_tf.batching.sequences import Sequences, batch_members, count_work
from bert_tf.batching.windows import LengthRule, make_windows
from bert_tf.checkpoints.generation_config import GenerationConfig
from bert_tf.formats.parallel import SourceTargets
from bert_tf.reports.results import Result
from bert_tf.runtime.runner import Runner, batches_by_length, map_batches
from bert_tf.tokenization.unknown_words import warn_if_often_unknown
from bert_tf.tokenization.wordpiece import Tokenizer

_log = get_logger(__name__)

_LENGTH_STEP = 16
# Training compiles kernels for each shape, so sizes come in steps.
_ROWS_STEP, _LABEL_STEP = 4, 64
_SHORT_STEPS, _LONG_STEPS = (8, 8), (64, 32)  # For the rows of sources and of targets.
_SHORT_ROW = 64  # Longer rows are easier to fill evenly, and cost more in attention.
_LONG_ROW = 128
_ROOM = 1.1
SOURCE_KEYS = ("input_ids", "input_mask")

# A step of a search has only one token for each beam, so it takes more sources to fill it.
_SEARCH_GAIN = 8
_TOKENS_A_BEAM = 32


@dataclasses.dataclass(frozen=True, repr=False)
class Generation(Result):
    """A generated `text`, with its log-probability over length ** `length_penalty` as `score`.

    `truncated` says that the source was too long to read whole, and `reached_max_length` that the
    text was cut off before its end.
    """

    text: str
    score: float
    truncated: bool
    reached_max_length: bool


def encode_sources(
    examples: Sequence[SourceTargets],
    tokenizer: Tokenizer,
    length: int,
    rule: LengthRule,
    title: str | None,
) -> tuple[Sequences, list[bool]]:
    """The sources as sequences, and for each whether it was cut."""
    sources = [example.source for example in examples]
    title = title and f"{title}, sources"
    return _encode(sources, tokenizer, length, rule, title, f"--max_seq_length={length}")


def encode_targets(
    examples: Sequence[SourceTargets],
    tokenizer: Tokenizer,
    ends: tuple[int, int],
    limit: int,
    title: str | None,
) -> Sequences:
    """All the examples' targets as sequences, each between the two ids of `ends`."""
    targets = [target for example in examples for target in example.targets]
    title = title and f"{title}, targets"
    sequences, _ = _encode(
        targets, tokenizer, limit + 1, LengthRule("truncate"), title, f"--max_target_length={limit}"
    )
    sequences.token_ids[sequences.starts[:-1]] = ends[0]
    sequences.token_ids[sequences.starts[1:] - 1] = ends[1]
    counts = [len(example.targets) for example in examples]
    return dataclasses.replace(sequences, example_index=np.repeat(np.arange(len(counts)), counts))


def _encode(
    texts: Sequence[str],
    tokenizer: Tokenizer,
    length: int,
    rule: LengthRule,
    title: str | None,
    limit: str,
) -> tuple[Sequences, list[bool]]:
    windows, cut = make_windows([(text,) for text in texts], tokenizer, length, rule)
    sequences = windows.finish()
    if title:
        tokens = len(sequences.token_ids) - 2 * len(texts)
        _log.info("%s: %d texts, %.1f tokens on average.", title, len(texts), tokens / len(texts))
        if any(cut):
            advice = "Raise it. Past the model's positions, raise --max_position_embeddings."
            _log.warning("%s: %s cuts %d of %d texts. %s", title, limit, sum(cut), len(cut), advice)
        unknown = np.count_nonzero(sequences.token_ids == tokenizer.vocabulary.unk_id)
        warn_if_often_unknown(tokenizer, int(unknown), tokens, title, texts)
    return sequences, cut


def roomy_length(targets: Sequences) -> int:
    """A `max_target_length` that leaves the longest of these targets a quarter to spare."""
    return round_up(int(1.25 * np.diff(targets.starts).max()), _LENGTH_STEP)


@dataclasses.dataclass(frozen=True)
class Pairs:
    """Training examples: each target, with the source that its `example_index` names."""

    sources: Sequences
    targets: Sequences

    def __len__(self) -> int:
        return len(self.targets)

    @property
    def fingerprint(self) -> str:
        both = self.sources.fingerprint + self.targets.fingerprint
        return hashlib.sha256(both.encode() + self.targets.example_index.tobytes()).hexdigest()[:16]

    def take(self, chosen: np.ndarray) -> Arrays:
        targets = self.targets.take(chosen)
        return {
            **self.sources.take(self.targets.example_index[chosen]),
            # The decoder reads a target without its [SEP], and predicts it without its [CLS].
            "decoder_input_ids": targets["input_ids"][:, :-1],
            "decoder_input_mask": targets["input_mask"][:, 1:],
            "labels": targets["input_ids"][:, 1:],
        }

    def repeat(self, batch_size: int, skip: int, seed: int | None) -> Iterator[Arrays]:
        return map(self.take, batch_members(len(self), batch_size, skip, seed))


def pack_pairs(examples: Arrays, shapes: Shapes) -> Arrays:
    """Packs a batch of `Pairs`, with a source and its target in rows of the same number.

    `label_positions` says where the decoder predicts each of `labels`, along all its rows.
    """
    real = examples["decoder_input_mask"] != 0
    lengths = np.stack([examples["input_mask"].sum(axis=1), real.sum(axis=1)], axis=1)
    rows, fullest = _even_rows(lengths, _row_count(lengths[:, 0], shapes))
    source_length, target_length = _row_lengths(fullest, shapes)
    targets = {
        "input_ids": examples["decoder_input_ids"],
        "input_mask": real,
        "segment_ids": np.zeros_like(real),
    }
    packed = packing.pack_as(targets, target_length, rows)
    example_index, places = np.nonzero(real)
    slots = shapes.slots(len(example_index), _LABEL_STEP)
    positions = packed["cls_positions"][example_index] + places
    return {
        **packing.pack_as(examples, source_length, rows),
        **{key: packed[key.removeprefix("decoder_")] for key in DECODER_KEYS},
        "label_positions": packing.in_slots(positions, slots, np.int32),
        "labels": packing.in_slots(examples["labels"][real], slots, np.int32),
        "label_weights": packing.in_slots(np.ones(len(example_index)), slots, np.float32),
    }


def _row_count(source_lengths: np.ndarray, shapes: Shapes) -> int:
    if shapes.fixed:
        return shapes.fixed.rows
    longest, total = int(source_lengths.max()), int(source_lengths.sum())
    if longest > _LONG_ROW:  # With only one or two examples in a row, some room is always left.
        count = math.ceil(_ROOM * total / round_up(longest, _LONG_STEPS[0]))
        return min(round_up(count, 2), len(source_lengths))
    count = max(total // max(longest, _SHORT_ROW), 1)
    return count - count % _ROWS_STEP if count > 2 * _ROWS_STEP else count


def _even_rows(lengths: np.ndarray, count: int) -> tuple[list[list[int]], list[int]]:
    """Spreads examples of `lengths` [examples, 2] over rows, each to the emptiest, largest first.

    Also returns the most source tokens and the most target tokens in a row.
    """
    rows: list[list[int]] = [[] for _ in range(count)]
    loads, shares = np.zeros((count, 2), int), 1 / lengths.sum(axis=0)
    for example in np.argsort(-(lengths * shares).max(axis=1), kind="stable").tolist():
        row = ((loads + lengths[example]) * shares).max(axis=1).argmin()
        rows[row].append(example)
        loads[row] += lengths[example]
    return rows, loads.max(axis=0).tolist()


def _row_lengths(needed: list[int], shapes: Shapes) -> list[int]:
    if fixed := shapes.fixed:  # Roomy enough for most batches. For the others, both grow.
        lengths = np.array([fixed.row_length, fixed.slots / fixed.rows]) * _ROOM
        while (lengths < needed).any():
            lengths *= 1.5
        needed = np.ceil(lengths).astype(int).tolist()
    steps = _LONG_STEPS if needed[0] > _LONG_ROW and not shapes.fixed else _SHORT_STEPS
    return list(map(round_up, needed, steps)) if shapes.for_training else needed


def search_sources(
    runner: Runner,
    sources: Sequences,
    rules: GenerationConfig,
    batch_size: int | None,
    title: str | None,
) -> list[Arrays]:
    """Runs the beam search for each source, in batches of similar lengths."""
    count_work(len(sources) * rules.num_beams * rules.max_target_length)
    scalars = {
        name: np.array(value, np.float32 if isinstance(value, float) else np.int32)
        for name, value in rules._asdict().items()
    }
    costs = (np.diff(sources.starts) + _TOKENS_A_BEAM * rules.num_beams // 4) / _SEARCH_GAIN

    def run_batch(chosen: np.ndarray) -> list[Arrays]:
        padded = sources.take(chosen)
        outputs = runner.run_packed({**{key: padded[key] for key in SOURCE_KEYS}, **scalars})
        return [{name: rows[n] for name, rows in outputs.items()} for n in range(len(chosen))]

    return map_batches(batches_by_length(costs, batch_size), run_batch, title)


def target_losses(runner: Runner, pairs: Pairs, batch_size: int | None) -> list[Arrays]:
    """The loss of every target token, batch by batch."""
    sources, targets = pairs.sources, pairs.targets
    lengths = np.diff(sources.starts)[targets.example_index] + np.diff(targets.starts)
    return [
        runner.run_packed(pack_pairs(pairs.take(chosen), Shapes()))
        for chosen in batches_by_length(lengths, batch_size)
    ]


def cut_off_warning(count: int, total: int, max_target_length: int) -> str:
    return (
        f"{count} of {total} output(s) were cut off at {max_target_length} tokens. Raise "
        "--max_target_length (`max_length` in `generate`) or, if they repeat themselves, give "
        "--no_repeat_ngram_size."
    )
