"""Reviews a tagger: its baseline, its score's interval and its mistakes."""

import collections
from collections.abc import Sequence, Set

import numpy as np

from bert_tf.data.examples import Examples
from bert_tf.tasks.fine_tuning.review import Baseline, Reviewer, Sheet, bootstrap
from bert_tf.tasks.tag import schemes
from bert_tf.tasks.tag.results import Tagging
from bert_tf.tasks.tag.sentences import Sentence
from bert_tf.training.evaluation import precision_recall_f1

_WORDS_AROUND = 10


class TaggerReviewer(Reviewer):
    def __init__(self, tags: Sequence[str]) -> None:
        self._all_tags, self._marks_spans = tags, schemes.marks_spans(tags)

    def baselines(self, train: Sequence[Sentence], dev: Sequence[Sentence]) -> list[Baseline]:
        """A word that training did not see gets the most frequent tag of all."""
        by_word: dict[str, collections.Counter[str]] = collections.defaultdict(collections.Counter)
        for sentence in train:
            for word, tag in zip(sentence.words, sentence.tags, strict=True):
                by_word[word][tag] += 1
        overall = collections.Counter(tag for sentence in train for tag in sentence.tags)
        predicted = [
            [by_word.get(word, overall).most_common(1)[0][0] for word in sentence.words]
            for sentence in dev
        ]
        score = _f1(self._counts(dev, predicted))
        return [Baseline("frequent_tag", "each word's most frequent tag", score)]

    def interval(self, dev: Sequence[Sentence], results: Sequence[Tagging]) -> tuple[float, float]:
        counts = self._counts(dev, list(map(self._tags, results)))
        return bootstrap(lambda drawn: _f1(counts[drawn]), len(dev))

    def mistakes(self, dev: Examples[Sentence], results: Sequence[Tagging]) -> Sheet:
        """A row for each word with a wrong tag."""
        rows = []
        for index, (sentence, result) in enumerate(zip(dev.items, results, strict=True)):
            for number, tag in enumerate(self._tags(result)):
                if tag != sentence.tags[number]:
                    first, last = max(number - _WORDS_AROUND, 0), number + _WORDS_AROUND
                    rows.append(
                        (
                            dev.position(index) + 1,
                            sentence.lines[number],
                            " ".join(sentence.words[first : last + 1]),
                            sentence.words[number],
                            sentence.tags[number],
                            tag,
                            np.float32(result.words[number].score),
                        )
                    )
        header = ("row", "line", "text", "word", "label", "predicted_label", "confidence")
        return Sheet(header, sorted(rows, key=lambda row: -row[-1]))

    def _tags(self, result: Tagging) -> list[str]:
        return schemes.as_read([word.tag for word in result.words], self._all_tags)

    def _counts(self, dev: Sequence[Sentence], predicted: Sequence[Sequence[str]]) -> np.ndarray:
        """[sentences, 3]: how many spans, or else words, are right, predicted and actual."""
        counts = []
        for sentence, tags in zip(dev, predicted, strict=True):
            actual: Set[object] = set(enumerate(sentence.tags))
            found: Set[object] = set(enumerate(tags))
            if self._marks_spans:
                actual, found = sentence.actual_spans(), sentence.spans_of(tags)
            counts.append((len(actual & found), len(found), len(actual)))
        return np.array(counts)


def _f1(counts: np.ndarray) -> float:
    """Of words, it is the accuracy."""
    return float(precision_recall_f1(*counts.sum(axis=0))[2])
