"""`audit`: finds the rows of a classifier's data whose labels are likely wrong, or what to label.

A model that has learnt a wrong label agrees with it. So each row is judged by a linear model on the
encoder's vectors that was fitted without that row, and without any copy of its text.
"""

import dataclasses
import itertools
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np
from more_itertools import map_reduce

from bert_tf.base import files, guard, logs
from bert_tf.base.errors import UserError
from bert_tf.base.options import REQUIRED, Options, PathName, group, option, seed_option
from bert_tf.formats.classification import LabelledTableOptions, LabelledTexts, TableReader
from bert_tf.formats.labels import LabelSet
from bert_tf.formats.sources import Data, Examples, Rows, data_option, one_source
from bert_tf.inference.explaining import printable
from bert_tf.inference.loading import InferenceModel, LoadOptions
from bert_tf.inference.model import LoadedModel, given_model
from bert_tf.reports import review
from bert_tf.reports.results import Result
from bert_tf.tasks import splits

_log = logs.get_logger(__name__)

_FOLDS = 5
_USUAL_FILE, _SHOWN = "audit.csv", 10
_CANDIDATES_FOR_ONE = 3


@dataclasses.dataclass(frozen=True, kw_only=True)
class AuditOptions(Options):
    train_file: PathName | Rows = data_option("data", "The labelled table to check.", REQUIRED)
    init_checkpoint: PathName | LoadedModel = option(
        "sentence-transformers/all-MiniLM-L6-v2",
        "The model whose vectors judge the rows. It must not have been trained on them.",
    )
    unlabelled_file: PathName | Rows | None = data_option(
        "unlabelled_file",
        "Texts without labels. With it, the list is of those most worth labelling.",
    )
    top_k: int | None = option(
        None, "The most rows to list. By default all doubtful ones, or 100 unlabelled ones.", 1
    )
    output_file: PathName | None = guard.output_option(
        None, f"The CSV file to write. For the command it is by default {_USUAL_FILE}."
    )
    problem_type: Literal["single_label", "multi_label"] | None = option(
        None, "The kind of labels. By default it follows from the labels themselves."
    )
    random_seed: int = seed_option()
    reading: LabelledTableOptions = group(LabelledTableOptions)
    loading: LoadOptions = group(LoadOptions)


@dataclasses.dataclass(frozen=True, repr=False)
class Finding(Result):
    """A row to look at, counted from 1. Several labels are joined by a bar.

    `probability` is that of its `label`, or for a row without one of the `suggested_label`.
    `conflicts` are the rows that have the same text and another label.
    """

    row: int
    text: str
    label: str | None
    suggested_label: str
    probability: float
    conflicts: tuple[int, ...] = ()


def audit(data: Data, **options: Any) -> list[Finding]:
    """Lists the rows most likely to be mislabelled, the worst first.

    With `unlabelled_file` it lists those of its texts that are most worth labelling next.
    """
    with logs.showing_progress():
        return find(AuditOptions.from_arguments(options, train_file=data))


def show(options: AuditOptions) -> Iterator[str]:
    """Writes the findings, and yields the first few as lines."""
    if not options.output_file:
        if Path(_USUAL_FILE).exists():  # It may hold corrections.
            raise UserError(f"{_USUAL_FILE} exists. Move it, or name the --output_file.")
        options = options.replace(output_file=_USUAL_FILE)
    for each in find(options)[:_SHOWN]:
        change = f"{each.label or '?'} -> {each.suggested_label}"
        yield printable(f"row {each.row}: {change}  {' '.join(each.text.split())[:80]}")


def find(options: AuditOptions) -> list[Finding]:
    reader = TableReader(options.reading, options.problem_type)
    data = labelled = reader.read(one_source(options.train_file, "train_file"), labelled=True)
    if not (reader.label_set and reader.label_set.names):
        raise UserError(f"{data.source} has scores, and audit needs classes. See --problem_type.")
    if options.unlabelled_file:
        data = reader.read(one_source(options.unlabelled_file, "unlabelled_file"), labelled=False)
    model = given_model(options.init_checkpoint, "init_checkpoint", options.loading)
    if model.task.method == "classify":
        _log.warning(
            "If %s was trained on these rows, it agrees with their wrong labels.", model.name
        )
    judge = _Judge(model, labelled.items, reader.label_set, options.random_seed)
    if options.unlabelled_file:
        findings = judge.worth_labelling(data.items, options.top_k or 100)
    else:
        findings = judge.doubtful()[: options.top_k]
    _log.info("%s of %s rows are listed.", f"{len(findings):,}", f"{len(data):,}")
    if options.output_file:
        _write(files.named_path(options.output_file), data, findings)
    return findings


class _Judge:
    """Fits logistic regressions on the vectors of labelled examples."""

    def __init__(
        self, model: InferenceModel, examples: Sequence[LabelledTexts], labels: LabelSet, seed: int
    ) -> None:
        self._model, self._examples, self._labels, self._seed = model, examples, labels, seed
        self._keys = [splits.text_key(example.texts) for example in examples]
        self._targets = np.array([example.target for example in examples], int)
        self._is_multi_label = self._targets.ndim == 2

    def doubtful(self) -> list[Finding]:
        """Returns the rows whose label is not the judge's, or not that of their copies."""
        if (distinct := len(set(self._keys))) < (needed := _FOLDS + len(self._labels.names)):
            raise UserError(
                f"--train_file has {distinct} distinct texts, too few for {_FOLDS} folds. It takes "
                f"{needed}, and several for each label to find much."
            )
        vectors, given = self._vectors(self._examples), list(map(self._spell, self._targets))
        folds = splits.fold_numbers(given, self._keys, _FOLDS, self._seed, keep_singles=False)
        probabilities = np.zeros((len(vectors), len(self._labels.names)))
        for own in (folds == fold for fold in range(_FOLDS)):
            probabilities[own] = self._predict(vectors[~own], self._targets[~own], vectors[own])
        copies, findings = map_reduce(range(len(given)), self._keys.__getitem__), []
        for number, row in enumerate(probabilities):
            target, others = self._targets[number], copies[self._keys[number]]
            own = np.where(target, row, 1 - row).min() if self._is_multi_label else row[target]
            conflicts = tuple(other + 1 for other in others if given[other] != given[number])
            if (suggested := self._suggest(row)) != given[number] or conflicts:
                text = " ".join(self._examples[number].texts)
                findings.append(
                    Finding(number + 1, text, given[number], suggested, float(own), conflicts)
                )
        return sorted(findings, key=lambda finding: finding.probability)

    def worth_labelling(self, examples: Sequence[LabelledTexts], count: int) -> list[Finding]:
        """Returns texts that the judge is torn about, and that differ (Zhdanov, 2019)."""
        from sklearn.cluster import KMeans

        seen = {"", *self._keys}
        new = {splits.text_key(x.texts): n for n, x in reversed(list(enumerate(examples)))}
        if not (
            numbers := sorted(number for key, number in new.items() if key.strip() not in seen)
        ):
            raise UserError("--unlabelled_file has no text that --train_file lacks.")
        vectors = self._vectors([examples[number] for number in numbers])
        probabilities = self._predict(self._vectors(self._examples), self._targets, vectors)
        margins = np.diff(np.sort(probabilities)[:, -2:])[:, 0]
        if self._is_multi_label:
            margins = np.abs(probabilities - 0.5).min(axis=1)
        torn = np.argsort(margins, kind="stable")[: count * _CANDIDATES_FOR_ONE]
        with warnings.catch_warnings(action="ignore"):  # Of texts with equal vectors.
            clusters = KMeans(min(count, len(torn)), random_state=0).fit_predict(vectors[torn])
        firsts = torn[np.sort(np.unique(clusters, return_index=True)[1])]
        return [
            Finding(
                numbers[n] + 1,
                " ".join(examples[numbers[n]].texts),
                None,
                self._suggest(row),
                float(row.max()),
            )
            for n, row in zip(firsts, probabilities[firsts], strict=True)
        ]

    def _vectors(self, examples: Sequence[LabelledTexts]) -> np.ndarray:
        """Embeds each text by itself. A pair's product and difference say how its two relate."""
        task = self._model.embedder()
        task = task.with_settings(long_text=task.settings.get("long_text", "whole"))
        first, *second = (
            np.array(
                task.predict(
                    self._model.runner(task), task.encode([*zip(texts)]), title="Embedding"
                ).results
            )
            for texts in zip(*(example.texts for example in examples), strict=True)
        )
        parts = ([each, np.abs(first - each), first * each] for each in second)
        return np.hstack([first, *itertools.chain.from_iterable(parts)])

    def _predict(self, known: np.ndarray, targets: np.ndarray, others: np.ndarray) -> np.ndarray:
        """Returns the probabilities [others, labels]."""
        from scipy import special

        kernel, bias = review.fit_linear_head(known, targets, len(self._labels.names))
        logits = others @ kernel.T + bias
        return np.asarray(
            special.expit(logits) if self._is_multi_label else special.softmax(logits, 1)
        )

    def _suggest(self, probabilities: np.ndarray) -> str:
        return self._spell(probabilities > 0.5 if self._is_multi_label else probabilities.argmax())

    def _spell(self, target: Any) -> str:
        return self._labels.spell(np.asarray(target))


def _write(path: Path, data: Examples[LabelledTexts], findings: Sequence[Finding]) -> None:
    header = ["line", *("text", "text_pair")[: len(data.items[0].texts)]]
    header += ["label", "suggested_label", "probability", "conflicts"]
    rows = []
    for each in findings:
        number, conflicts = each.row - 1, " ".join(map(str, each.conflicts))
        cells = [each.label, each.suggested_label, round(each.probability, 6), conflicts]
        rows.append((number, [data.lines[number], *data.items[number].texts, *cells]))
    review.write_rows(path, data, header, rows)
    _log.info("Wrote them to %s.", path)
