"""Fits a text, or a pair of texts, into a classifier's sequences."""

import logging
import math
from collections.abc import Sequence

import numpy as np

from bert_tf.datasets.examples import Examples
from bert_tf.errors import UserError
from bert_tf.inputs.sequences import SequenceList, Sequences
from bert_tf.text.tokenizer import Tokenizer, warn_if_often_unknown

_log = logging.getLogger(__name__)

LONG_TEXT_CHOICES = ("truncate", "head_tail", "windows")

_Segments = Sequence[list[int]]


def encode_texts(
    examples: Examples, tokenizer: Tokenizer, max_seq_length: int, long_text: str
) -> Sequences:
    """[CLS] A [SEP] or [CLS] A [SEP] B [SEP] for each example. Reports what had to be cut."""
    path, texts = examples.path, examples.texts
    room = max_seq_length - 1 - len(texts[0])
    if room < len(texts[0]):
        raise UserError(f"--max_seq_length={max_seq_length} leaves no room for the texts.")
    made = SequenceList(tokenizer.vocabulary)
    total = cut = cut_examples = unknown = 0
    for number, example in enumerate(texts):
        segments = [tokenizer.encode(text) for text in example]
        windows, lost = fit_segments(segments, room, long_text)
        for window in windows:
            made.add(number, window)
        unknown += sum(segment.count(tokenizer.vocabulary.unk_id) for segment in segments)
        total += sum(map(len, segments))
        cut += lost
        cut_examples += bool(lost)

    _log.info(
        "%s: %d examples, %.1f tokens on average%s.",
        *(path, len(texts), total / len(texts)),
        f", in {len(made)} windows" * (len(made) > len(texts)),
    )
    if cut:
        _log.warning(
            "%s: --max_seq_length=%d cuts %d of %d examples, and %.2g%% of the tokens.%s",
            *(path, max_seq_length, cut_examples, len(texts), 100 * cut / total),
            " --long_text=windows reads it all." * (long_text != "windows"),
        )
    warn_if_often_unknown(tokenizer, unknown, total, str(path))
    targets = np.zeros(len(texts), np.float32) if examples.targets is None else examples.targets
    return made.finish(targets[made.owners])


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
