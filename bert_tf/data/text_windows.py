"""Fits a text, or a pair of texts, into sequences: [CLS] A [SEP] or [CLS] A [SEP] B [SEP]."""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np

from bert_tf.config import BertConfig
from bert_tf.data.rows import Source
from bert_tf.data.sequences import SequenceList
from bert_tf.errors import UserError
from bert_tf.logs import get_logger
from bert_tf.text.tokenizer import Tokenizer, warn_if_often_unknown

_log = get_logger(__name__)

LongText = Literal["truncate", "head_tail", "windows"]
Texts = tuple[str, ...]
_Segments = Sequence[list[int]]


def make_windows(
    examples: Sequence[Texts],
    tokenizer: Tokenizer,
    max_seq_length: int,
    long_text: str,
    source: Source | None = None,
) -> tuple[SequenceList, list[bool]]:
    """The sequences, and for each example whether part of it is in none.

    Given the examples' `source`, it also reports their size and what had to be cut.
    """
    windows_of_all, truncated = SequenceList(tokenizer.vocabulary), []
    total = cut = unknown = 0
    for number, texts in enumerate(examples):
        room = max_seq_length - 1 - len(texts)
        if room < len(texts):
            raise UserError(f"--max_seq_length={max_seq_length} leaves no room for the texts.")
        segments = [tokenizer.encode(text) for text in texts]
        windows, lost = fit_segments(segments, room, long_text)
        for window in windows:
            windows_of_all.add(number, window)
        truncated.append(lost > 0)
        unknown += sum(segment.count(tokenizer.vocabulary.unk_id) for segment in segments)
        total += sum(map(len, segments))
        cut += lost
    if source is None:
        return windows_of_all, truncated

    size = f"{len(examples)} examples, {total / len(examples):.1f} tokens on average"
    if len(windows_of_all) > len(examples):
        size += f", in {len(windows_of_all)} windows"
    _log.info("%s: %s.", source, size)
    if cut:
        _log.warning(
            "%s: --max_seq_length=%d cuts %d of %d examples, and %.2g%% of the tokens.%s",
            source,
            max_seq_length,
            sum(truncated),
            len(examples),
            100 * cut / total,
            "" if long_text == "windows" else " --long_text=windows reads it all.",
        )
    all_texts = (text for texts in examples for text in texts)
    warn_if_often_unknown(tokenizer, unknown, total, str(source), all_texts)
    return windows_of_all, truncated


def check_pairs(config: BertConfig) -> None:
    if config.type_vocab_size < 2:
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
