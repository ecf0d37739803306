"""Fits a text, or a pair of texts, into sequences: [CLS] A [SEP] or [CLS] A [SEP] B [SEP]."""

import dataclasses
import itertools
import math
from array import array
from collections.abc import Sequence
from typing import Literal

import numpy as np

from bert_tf.config import BertConfig
from bert_tf.data.sequences import ID_BYTES, SequenceList
from bert_tf.errors import UserError
from bert_tf.io.workers import Workers, usable_cores
from bert_tf.logs import get_logger, progress_bar
from bert_tf.text.tokenizer import Tokenizer, warn_if_often_unknown

_log = get_logger(__name__)

LongText = Literal["truncate", "head_tail", "windows"]
Texts = tuple[str, ...]
_Segments = Sequence[list[int]]

# With less, starting a worker and filling its cache of words costs more than it saves.
CHARACTERS_FOR_A_WORKER = 10_000_000
_CHARACTERS_IN_A_PART = 1_000_000


@dataclasses.dataclass
class _Windows:
    """`total`, `cut` and `unknown` count tokens."""

    sequences: SequenceList
    truncated: list[bool] = dataclasses.field(default_factory=list)
    total: int = 0
    cut: int = 0
    unknown: int = 0

    def extend(self, other: "_Windows") -> None:
        self.sequences.extend(other.sequences)
        self.truncated += other.truncated
        self.total += other.total
        self.cut += other.cut
        self.unknown += other.unknown


@dataclasses.dataclass(frozen=True)
class _WindowMaker:
    tokenizer: Tokenizer
    max_seq_length: int
    long_text: str

    def of_all(self, examples: Sequence[Texts], title: str | None) -> _Windows:
        characters = sum(map(len, itertools.chain.from_iterable(examples)))
        if characters <= _CHARACTERS_IN_A_PART:
            return self.of_part((0, examples))
        size = math.ceil(len(examples) * _CHARACTERS_IN_A_PART / characters)
        parts = ((n, examples[n : n + size]) for n in range(0, len(examples), size))
        count = max(1, min(usable_cores(), characters // CHARACTERS_FOR_A_WORKER))
        if title and count > 1:
            _log.info("%s: tokenizing %d examples on %d cores.", title, len(examples), count)
        made = _Windows(SequenceList(self.tokenizer.vocabulary))
        bar = progress_bar("Tokenizing", total=len(examples), unit="example", delay=1)
        with bar, Workers(count, self) as workers:
            for part in workers.map(_WindowMaker.of_part, parts):
                made.extend(part)
                bar.update(len(part.truncated))
        return made

    def of_part(self, part: tuple[int, Sequence[Texts]]) -> _Windows:
        """`part` is its first example's number, and its examples."""
        first, examples = part
        made, encoded = _Windows(SequenceList(self.tokenizer.vocabulary)), []
        template = self.tokenizer.vocabulary.template
        for number, texts in enumerate(examples, first):
            room = self.max_seq_length - template.special_tokens(len(texts))
            if room < len(texts):
                raise UserError(
                    f"--max_seq_length={self.max_seq_length} leaves no room for the texts."
                )
            segments, lost = list(map(self.tokenizer.encode_to_bytes, texts)), 0
            encoded += segments
            if sum(map(len, segments)) <= room * ID_BYTES:
                made.sequences.add_bytes(number, segments)
            else:
                ids = [array("i", segment).tolist() for segment in segments]
                windows, lost = fit_segments(ids, room, self.long_text)
                for window in windows:
                    made.sequences.add(number, window)
                made.cut += lost
            made.truncated.append(lost > 0)
        all_ids = np.frombuffer(b"".join(encoded), np.int32)
        made.total = len(all_ids)
        made.unknown = int(np.count_nonzero(all_ids == self.tokenizer.vocabulary.unk_id))
        return made


def make_windows(
    examples: Sequence[Texts],
    tokenizer: Tokenizer,
    max_seq_length: int,
    long_text: str,
    title: str | None = None,
) -> tuple[SequenceList, list[bool]]:
    """The sequences, and for each example whether part of it is in none.

    Given a `title` for the examples, it also reports their size and what had to be cut.
    """
    made = _WindowMaker(tokenizer, max_seq_length, long_text).of_all(examples, title)
    windows_of_all, truncated = made.sequences, made.truncated
    total, cut, unknown = made.total, made.cut, made.unknown
    if title is None:
        return windows_of_all, truncated

    size = f"{len(examples)} examples, {total / len(examples):.1f} tokens on average"
    if len(windows_of_all) > len(examples):
        size += f", in {len(windows_of_all)} windows"
    _log.info("%s: %s.", title, size)
    if cut:
        _log.warning(
            "%s: --max_seq_length=%d cuts %d of %d examples, and %.2g%% of the tokens.%s",
            title,
            max_seq_length,
            sum(truncated),
            len(examples),
            100 * cut / total,
            "" if long_text == "windows" else " --long_text=windows reads it all.",
        )
    all_texts = (text for texts in examples for text in texts)
    warn_if_often_unknown(tokenizer, unknown, total, title, all_texts)
    return windows_of_all, truncated


def check_pairs(config: BertConfig, tokenizer: Tokenizer) -> None:
    if not config.takes_segment(tokenizer.vocabulary.template.second_segment_id):
        raise UserError("This model cannot read pairs of texts: its type_vocab_size is 1.")


def fit_segments(segments: _Segments, room: int, long_text: str) -> tuple[list[_Segments], int]:
    """The windows, and the number of tokens that are in none."""
    lengths = [len(segment) for segment in segments]
    if sum(lengths) <= room:
        return [segments], 0
    kept = _kept_lengths(lengths, room)
    window = [segment[:length] for segment, length in zip(segments, kept, strict=True)]
    if long_text == "head_tail":
        # A quarter and three quarters, as in Sun et al. (2019).
        window = [
            segment[: length // 4] + segment[len(segment) - (length - length // 4) :]
            for segment, length in zip(segments, kept, strict=True)
        ]
    if long_text != "windows":
        return [window], sum(lengths) - room
    # The longer text slides. Windows are evenly spread, and overlap by at least a quarter.
    slid = lengths.index(max(lengths))
    size, excess = kept[slid], lengths[slid] - kept[slid]
    starts = np.linspace(0, excess, math.ceil(excess / (size - size // 4)) + 1).round().astype(int)
    windows: list[_Segments] = [
        [*window[:slid], segments[slid][start : start + size], *window[slid + 1 :]]
        for start in starts
    ]
    return windows, sum(lengths) - room - excess


def _kept_lengths(lengths: list[int], room: int) -> list[int]:
    """The longer text loses tokens first; on a tie, the second."""
    if len(lengths) == 1:
        return [min(lengths[0], room)]
    first = min(lengths[0], max(room - lengths[1], (room + 1) // 2))
    return [first, min(lengths[1], room - first)]
