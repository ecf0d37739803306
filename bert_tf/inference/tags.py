"""Tags every word of a text, and joins words into entities."""

import itertools
import statistics
import unicodedata
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from bert_tf.datasets import tag_schemes
from bert_tf.inference.results import Entity, Tagging, Word
from bert_tf.inference.runner import Batch, Runner, model_inputs
from bert_tf.inference.trained import Trained
from bert_tf.inputs.sequences import SequenceList
from bert_tf.inputs.word_windows import word_windows
from bert_tf.text.tokenizer import Token


class _SplitText(NamedTuple):
    text: str
    pieces: list[list[int]]
    spans: list[tuple[int, int]]


def _joined(text: str, words: Iterable[list[Token]]) -> list[list[Token]]:
    """Tagged corpora keep Baden-Württemberg, U.S, AT&T, 3.5 and O'Brien whole, but not Ann's."""
    joined: list[list[Token]] = []
    goes_on = False
    for word in words:
        around = text[max(word[0].start - 1, 0) : word[-1].end + 1]
        joins = len(around) == 3 and word[-1].end - word[0].start == 1 and _is_inner_mark(*around)
        if joined and (joins or goes_on):
            joined[-1] += word
        else:
            joined.append(word)
        goes_on = joins
    return joined


def _is_inner_mark(before: str, mark: str, after: str) -> bool:
    if unicodedata.category(before) not in ("Lu", "Ll", "Nd", "Mn"):
        return False
    kind = unicodedata.category(after)
    return (mark in "-.&" and kind in ("Lu", "Ll", "Nd")) or (mark in "'’" and kind == "Lu")


class Tagger:
    def __init__(self, trained: Trained) -> None:
        self._trained, self._tokenizer = trained, trained.files.tokenizer
        self._marks_spans = tag_schemes.marks_spans(trained.labels.names)
        self._runner = Runner(trained, self._forward, by_token=True)

    def _forward(self, batch: Batch) -> tf.Tensor:
        inputs = {**model_inputs(batch), "word_positions": batch["positions"]}
        return tf.nn.softmax(self._trained.keras_model(inputs))

    def predict(self, examples: Sequence[str | list[str]]) -> list[Tagging]:
        texts, made = list(map(self._split, examples)), SequenceList(self._tokenizer.vocabulary)
        room = self._trained.max_seq_length - 2
        for number, (_, pieces, _) in enumerate(texts):
            bounds = np.array([0, len(pieces)])
            for tokens, read in word_windows(pieces, bounds, [0] * len(pieces), room):
                made.add(number, [tokens], read)
        rows = itertools.chain.from_iterable(self._runner.run(made))
        return [self._result(text, list(itertools.islice(rows, len(text.spans)))) for text in texts]

    def _split(self, example: str | list[str]) -> _SplitText:
        if isinstance(example, str):
            words = _joined(example, self._tokenizer.tokens_by_word(example))
            pieces = [[token.id for token in word] for word in words]
            return _SplitText(example, pieces, [(word[0].start, word[-1].end) for word in words])
        unknown = [self._tokenizer.vocabulary.unk_id]
        starts = itertools.accumulate((len(word) + 1 for word in example), initial=0)
        return _SplitText(
            " ".join(example),
            [self._tokenizer.encode(word) or unknown for word in example],
            [(start, end - 1) for start, end in itertools.pairwise(starts)],
        )

    def _result(self, split: _SplitText, probabilities: list[np.ndarray]) -> Tagging:
        names = self._trained.labels.names
        words = tuple(
            Word(split.text[start:end], names[row.argmax()], float(row.max()), start, end)
            for (start, end), row in zip(split.spans, probabilities, strict=True)
        )
        spans = tag_schemes.find_spans([word.tag for word in words]) if self._marks_spans else []
        entities = []
        for kind, first, after in spans:
            start, end = words[first].start, words[after - 1].end
            score = statistics.fmean(word.score for word in words[first:after])
            entities.append(Entity(split.text[start:end], kind, score, start, end))
        return Tagging(words, tuple(entities))
