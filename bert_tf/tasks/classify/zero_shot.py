"""Classifies by labels that no model was trained on, from their names or descriptions.

An embedding model compares a text with each label, and an entailment model judges a statement
about it (Yin et al., 2019).
"""

import dataclasses
import json
import os
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
from more_itertools import chunked, duplicates_everseen

from bert_tf.base import decoding, files
from bert_tf.base.errors import UserError
from bert_tf.base.options import option
from bert_tf.batching.packing import Arrays
from bert_tf.batching.windows import Texts
from bert_tf.formats.classification import LabelledTexts
from bert_tf.formats.labels import label_key
from bert_tf.reports.results import Encoded, Predictions
from bert_tf.retrieval import ranking
from bert_tf.runtime.runner import Runner
from bert_tf.tasks.classify.task import Classification, ClassifyTask
from bert_tf.tasks.embed.task import EmbedTask
from bert_tf.tasks.task import as_text

# Names, or a description for each name. A flag gives them as `parse_labels` reads them.
Labels = Sequence[str] | Mapping[str, str]

_COSINE_SCALE = 25.0
_STATEMENT = "This text is about {}."
_NEIGHBOURS, _HOPS, _ROUNDS = 10, 3, 3


def labels_option(purpose: str) -> Any:
    """Declares --labels, whose value becomes the JSON of each name's description."""
    return option(
        None,
        f"{purpose} Give names joined by commas, JSON that maps names to descriptions, or a .json "
        "file or a .txt file with a name on each line.",
        convert=lambda given: json.dumps(parse_labels(given), ensure_ascii=False),
    )


def parse_labels(given: Any) -> dict[str, str]:
    """Returns each label's description, which is its name in words unless one is given."""
    if isinstance(given, str | os.PathLike):
        given = _from_flag(os.fspath(given))
    try:
        pairs = list(given.items()) if isinstance(given, Mapping) else [(n, None) for n in given]
    except TypeError:
        raise UserError("--labels must be a list of names, or map them to descriptions.") from None
    names = [as_text(name, "A label").strip() for name, _ in pairs]
    texts = [
        name.replace("_", " ") if text is None else as_text(text, "A label's description")
        for name, (_, text) in zip(names, pairs, strict=True)
    ]
    if len(names) < 2 or not all(map(str.strip, (*names, *texts))):
        raise UserError("--labels needs two or more labels, and none may be empty.")
    for each in (names, texts):
        for repeated in duplicates_everseen(each, label_key):
            raise UserError(f"--labels has {repeated!r} twice.")
    return dict(zip(names, texts, strict=True))


def _from_flag(text: str) -> Any:
    if text.lower().endswith((".json", ".txt")):
        content = decoding.read_text(files.named_path(text))
        if text.lower().endswith(".txt"):
            return list(filter(str.strip, content.splitlines()))
        text = content
    if not text.lstrip().startswith(("[", "{")):
        return text.split(",")
    try:
        # A name that comes twice must not hide the first.
        found = json.loads(text, object_pairs_hook=tuple)
    except (ValueError, RecursionError) as error:
        raise UserError(f"--labels is not valid JSON ({error}).") from None
    is_mapping = isinstance(found, tuple) and len(dict(found)) == len(found)
    return dict(found) if is_mapping else [n[0] if isinstance(n, tuple) else n for n in found]


def entailment_label(task: ClassifyTask) -> str | None:
    """Returns an entailment model's own label for that, and None for any other classifier."""
    return next((name for name in task.labels if label_key(name).startswith("entail")), None)


def _classification(
    labels: Sequence[str], logits: np.ndarray, in_scope: float, truncated: bool
) -> Classification:
    from scipy import special

    row = special.softmax(logits)
    label, probabilities = labels[row.argmax()], dict(zip(labels, row.tolist(), strict=True))
    return Classification(label, float(row.max()), (label,), probabilities, truncated, in_scope)


@dataclasses.dataclass(frozen=True, eq=False)
class NearestLabel(EmbedTask):
    """Goes by the cosine to each label's vector. `in_scope` is the highest, or 0."""

    label_vectors: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(0))

    text_fields, text_columns = ("text",), ("",)  # type: ignore[assignment]
    json_types = Classification.__annotations__

    @classmethod
    def of(cls, embedder: EmbedTask, runner: Runner, labels: Mapping[str, str]) -> Self:
        embedder = embedder.with_settings(long_text=embedder.settings.get("long_text", "whole"))
        vectors = ranking.unit(np.array(embedder.results(runner, [(x,) for x in labels.values()])))
        return cls(embedder.config, embedder.tokenizer, embedder.settings, tuple(labels), vectors)

    def example_of(self, given: Any, name: str) -> Texts:
        return (as_text(given, name),)

    def decode(self, example: Texts, details: bool, outputs: list[Arrays]) -> Any:
        cosines = (
            self.label_vectors @ ranking.unit(super().decode(example, details, outputs)[None])[0]
        )
        return _classification(
            self.labels, _COSINE_SCALE * cosines, float(cosines.max().clip(0, 1)), details
        )

    def as_json(self, result: Any) -> dict[str, Any]:
        return dataclasses.asdict(result)

    def guess(self, runner: Runner, texts: Sequence[str]) -> np.ndarray:
        """Returns probabilities [texts, labels] for a set of texts, which learn from each other.

        Each text takes its neighbours' view, and each label moves halfway toward its texts.
        """
        from scipy import sparse, special

        embedder = EmbedTask(self.config, self.tokenizer, self.settings)
        encoded = embedder.encode([(text,) for text in texts])
        vectors = ranking.unit(
            np.array(embedder.predict(runner, encoded, title="Embedding").results)
        )
        if (count := min(_NEIGHBOURS, len(texts) // len(self.labels) // 4)) < 1:
            return np.asarray(
                special.softmax(_COSINE_SCALE * vectors @ self.label_vectors.T, axis=1)
            )
        vectors, names = (ranking.unit(x - x.mean(axis=0)) for x in (vectors, self.label_vectors))
        nearest = ranking.rank(vectors, ranking.in_blocks(vectors), count).indexes.ravel()
        links = sparse.coo_array(
            (np.ones(len(nearest)), (np.arange(len(nearest)) // count, nearest)), (len(texts),) * 2
        )
        links = (links + links.T).tocsr()

        def shared(centres: np.ndarray) -> np.ndarray:
            probabilities = special.softmax(_COSINE_SCALE * vectors @ centres.T, axis=1)
            for _ in range(_HOPS):
                probabilities = links @ probabilities / links.sum(axis=1)[:, None]
            return np.asarray(probabilities)

        centres = names
        for _ in range(_ROUNDS):
            centres = ranking.unit(names + ranking.unit(shared(centres).T @ vectors))
        return shared(centres)


@dataclasses.dataclass(frozen=True, eq=False)
class EntailedLabel(ClassifyTask):
    """Reads a text with a statement for each label. `in_scope` is the likeliest's probability."""

    statements: Mapping[str, str] = dataclasses.field(default_factory=dict)
    entailment: str = ""  # The model's own label for that.

    text_fields = ("text",)  # type: ignore[assignment]

    @classmethod
    def of(cls, task: ClassifyTask, labels: Mapping[str, str]) -> Self | None:
        """Returns None for a classifier of anything else. A whole sentence is its own statement."""
        if not (own := entailment_label(task)):
            return None
        statements = {
            name: text if text.rstrip().endswith((".", "。", "!")) else _STATEMENT.format(text)
            for name, text in labels.items()
        }
        if task.long_text == "whole":  # Every window needs the whole statement.
            task = task.with_settings(long_text="windows")
        fields = {field.name: getattr(task, field.name) for field in dataclasses.fields(task)}
        return cls(**fields, statements=statements, entailment=own)

    @property
    def text_columns(self) -> Sequence[str]:
        return ("",)

    def example_of(self, given: Any, name: str) -> LabelledTexts:
        return LabelledTexts((as_text(given, name),))

    def encode(self, examples: Sequence[LabelledTexts], title: str | None = None) -> Encoded:
        pairs = [
            LabelledTexts((*x.texts, each)) for x in examples for each in self.statements.values()
        ]
        return super().encode(pairs, title)

    def predict(
        self,
        runner: Runner,
        encoded: Encoded,
        batch_size: int | None = None,
        title: str | None = None,
    ) -> Predictions:
        from scipy import special

        outputs, names = runner.run(encoded.sequences, batch_size, title), list(self.statements)
        log_odds = self.best_log_odds(encoded, outputs, self.entailment).reshape(-1, len(names))
        rows = zip(log_odds, chunked(encoded.details, len(names)), strict=True)
        results = [
            _classification(names, row, float(special.expit(row.max())), any(cut))
            for row, cut in rows
        ]
        return Predictions(results, outputs)

    def guess(self, runner: Runner, texts: Sequence[str]) -> np.ndarray:
        """Returns probabilities [texts, labels]."""
        encoded = self.encode([LabelledTexts((text,)) for text in texts])
        results = self.predict(runner, encoded, title="Labelling").results
        return np.array([list(each.probabilities.values()) for each in results])
