"""Fits a text, or a pair of texts, into sequences: [CLS] A [SEP] or [CLS] A [SEP] B [SEP]."""

import dataclasses
import itertools
import math
from array import array
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from bert_tf.base.errors import UserError
from bert_tf.base.logs import get_logger, progress_bar
from bert_tf.base.workers import Workers, usable_cores
from bert_tf.batching.sequences import ID_BYTES, SequenceList
from bert_tf.families.config import BertConfig
from bert_tf.tokenization.unknown_words import warn_if_often_unknown
from bert_tf.tokenization.wordpiece import Tokenizer

_log = get_logger(__name__)

LongText = Literal["whole", "windows", "truncate", "head_tail"]
Texts = tuple[str, ...]
_Segments = Sequence[list[int]]

# With less, starting a worker and filling its cache of words costs more than it saves.
CHARACTERS_FOR_A_WORKER = 10_000_000
_CHARACTERS_IN_A_PART = 1_000_000


@dataclasses.dataclass(frozen=True)
class LengthRule:
    """How a text or pair that is too long for one sequence is read.

    The first `prompt_length` tokens start every window. With `cuts_start`, "truncate" keeps the
    end. Two long texts share the room evenly. The original gives an odd token to the first, and
    transformers to the longer, which is `favours_longer`.
    """

    long_text: str
    prompt_length: int = 0
    cuts_start: bool = False
    favours_longer: bool = False

    @property
    def name(self) -> str:
        return "tail" if self.long_text == "truncate" and self.cuts_start else self.long_text

    @property
    def slides(self) -> bool:
        return self.long_text in ("whole", "windows")

    def repeated_tokens(self, room: int) -> int:
        """The length of the prompt in each window. Most of the room is left to the text."""
        return min(self.prompt_length, room // 3) if self.slides else 0

    def fit(self, segments: _Segments, room: int) -> tuple[list[_Segments], int]:
        """Returns the windows, and the number of tokens that are in none."""
        repeated = self.repeated_tokens(room)
        prompt, segments = segments[0][:repeated], [segments[0][repeated:], *segments[1:]]
        lengths = np.array([len(segment) for segment in segments])
        sizes = self._share(lengths, room - repeated)
        if not self.slides:
            return [list(map(self._cut, segments, sizes))], int(np.sum(lengths - sizes))
        excess = lengths - sizes
        if self.long_text == "windows":  # Only the longer text slides.
            excess[np.arange(len(lengths)) != lengths.argmax()] = 0
        # Windows are evenly spread, and overlap by at least a quarter.
        steps = math.ceil(np.max(excess / np.maximum(sizes - sizes // 4, 1)))
        windows: list[_Segments] = []
        for step in range(steps + 1):
            starts = np.round(step * (excess / max(steps, 1))).astype(int)
            first, *others = (
                segment[start : start + size]
                for segment, start, size in zip(segments, starts, sizes, strict=True)
            )
            windows.append([prompt + first, *others])
        return windows, int(np.sum(lengths - sizes - excess))

    def _share(self, lengths: np.ndarray, room: int) -> np.ndarray:
        """The tokens of each text in a window. The longer text gives way first."""
        if len(lengths) == 1:
            return np.minimum(lengths, room)
        odd = not self.favours_longer or lengths[0] > lengths[1]
        first = min(lengths[0], max(room - lengths[1], (room + odd) // 2))
        return np.array([first, min(lengths[1], room - first)])

    def head_length(self, size: Any) -> Any:
        """How many of `size` kept tokens come from the text's start. The rest are its end."""
        if self.long_text == "head_tail":
            return size // 4  # As in Sun et al. (2019).
        return 0 * size if self.name == "tail" else size

    def _cut(self, segment: list[int], size: int) -> list[int]:
        head = self.head_length(size)
        return segment[:head] + segment[len(segment) - (size - head) :]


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
    rule: LengthRule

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
                windows, lost = self.rule.fit(ids, room)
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
    rule: LengthRule | LongText,
    title: str | None = None,
) -> tuple[SequenceList, list[bool]]:
    """The sequences, and for each example whether part of it is in none.

    Given a `title` for the examples, it also reports their size and what had to be cut.
    """
    rule = LengthRule(rule) if isinstance(rule, str) else rule
    made = _WindowMaker(tokenizer, max_seq_length, rule).of_all(examples, title)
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
            "%s: --max_seq_length=%d cuts %d of %d examples, and %.2g%% of the tokens.",
            title,
            max_seq_length,
            sum(truncated),
            len(examples),
            100 * cut / total,
        )
    all_texts = (text for texts in examples for text in texts)
    warn_if_often_unknown(tokenizer, unknown, total, title, all_texts)
    return windows_of_all, truncated


def check_pairs(config: BertConfig, tokenizer: Tokenizer) -> None:
    if not config.takes_segment(tokenizer.vocabulary.template.second_segment_id):
        raise UserError("This model cannot read pairs of texts: its type_vocab_size is 1.")
