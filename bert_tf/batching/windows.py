"""Fits a text, or a pair of texts, into sequences: [CLS] A [SEP] or [CLS] A [SEP] B [SEP]."""

import dataclasses
import itertools
import math
from array import array
from collections import Counter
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
        """Counts the prompt's tokens in each window. Most of the room is left to the text."""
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
        """Shares a window's room between the texts. The longer text gives way first."""
        if len(lengths) == 1:
            return np.minimum(lengths, room)
        odd = not self.favours_longer or lengths[0] > lengths[1]
        first = min(lengths[0], max(room - lengths[1], (room + odd) // 2))
        return np.array([first, min(lengths[1], room - first)])

    def head_length(self, size: Any) -> Any:
        """Counts those of `size` kept tokens that come from the text's start, not its end."""
        if self.long_text == "head_tail":
            return size // 4  # As in Sun et al. (2019).
        return 0 * size if self.name == "tail" else size

    def _cut(self, segment: list[int], size: int) -> list[int]:
        head = self.head_length(size)
        return segment[:head] + segment[len(segment) - (size - head) :]


def make_windows(
    examples: Sequence[Texts],
    tokenizer: Tokenizer,
    max_seq_length: int,
    rule: LengthRule | LongText,
    title: str | None = None,
) -> tuple[SequenceList, list[bool]]:
    """Tokenizes examples. Returns their sequences, and for each whether part of it is in none.

    Given a `title` for the examples, it also reports their size and what had to be cut.
    """
    job = (tokenizer, max_seq_length, LengthRule(rule) if isinstance(rule, str) else rule)
    characters = sum(map(len, itertools.chain.from_iterable(examples)))
    if characters <= _CHARACTERS_IN_A_PART:
        windows, lost, counts = _encode_part(job, (0, examples))
    else:
        size = math.ceil(len(examples) * _CHARACTERS_IN_A_PART / characters)
        parts = ((n, examples[n : n + size]) for n in range(0, len(examples), size))
        cores = max(1, min(usable_cores(), characters // CHARACTERS_FOR_A_WORKER))
        if title and cores > 1:
            _log.info("%s: tokenizing %d examples on %d cores.", title, len(examples), cores)
        windows, lost, counts = SequenceList(tokenizer.vocabulary), [], Counter()
        bar = progress_bar("Tokenizing", total=len(examples), unit="example", delay=1)
        with bar, Workers(cores, job) as workers:
            for part_windows, part_lost, part_counts in workers.map(_encode_part, parts):
                windows.extend(part_windows)
                lost += part_lost
                counts += part_counts
                bar.update(len(part_lost))
    truncated, total = [count > 0 for count in lost], counts["tokens"]
    if title is None:
        return windows, truncated

    size_of_all = f"{len(examples)} examples, {total / len(examples):.1f} tokens on average"
    if len(windows) > len(examples):
        size_of_all += f", in {len(windows)} windows"
    _log.info("%s: %s.", title, size_of_all)
    if any(truncated):
        _log.warning(
            f"{title}: --max_seq_length={max_seq_length} cuts {sum(truncated)} of {len(examples)} "
            f"examples, and {100 * sum(lost) / total:.2g}% of the tokens."
        )
    all_texts = itertools.chain.from_iterable(examples)
    warn_if_often_unknown(tokenizer, counts["unknown"], total, title, all_texts)
    return windows, truncated


def _encode_part(
    job: tuple[Tokenizer, int, LengthRule], part: tuple[int, Sequence[Texts]]
) -> tuple[SequenceList, list[int], Counter[str]]:
    """Returns the windows of some examples, the tokens that each loses, and counts of tokens."""
    (tokenizer, max_seq_length, rule), (first, examples) = job, part
    vocabulary = tokenizer.vocabulary
    windows, lost, encoded = SequenceList(vocabulary), [], []
    for number, texts in enumerate(examples, first):
        room = max_seq_length - vocabulary.template.special_tokens(len(texts))
        if room < len(texts):
            raise UserError(f"--max_seq_length={max_seq_length} leaves no room for the texts.")
        segments, cut = list(map(tokenizer.encode_to_bytes, texts)), 0
        encoded += segments
        if sum(map(len, segments)) <= room * ID_BYTES:
            windows.add_bytes(number, segments)
        else:
            fitted, cut = rule.fit([array("i", segment).tolist() for segment in segments], room)
            for window in fitted:
                windows.add(number, window)
        lost.append(cut)
    ids = np.frombuffer(b"".join(encoded), np.int32)
    return windows, lost, Counter(tokens=len(ids), unknown=int(np.sum(ids == vocabulary.unk_id)))


def check_pairs(config: BertConfig, tokenizer: Tokenizer) -> None:
    if not config.takes_segment(tokenizer.vocabulary.template.second_segment_id):
        raise UserError("This model cannot read pairs of texts: its type_vocab_size is 1.")
