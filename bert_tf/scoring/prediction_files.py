"""Writes what a classifier, a tagger or a reader has predicted."""

import csv
import json
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from bert_tf import files
from bert_tf.datasets.tagged import TaggedText
from bert_tf.scoring.answers import Answer
from bert_tf.scoring.classes import decide
from bert_tf.tables.labels import LabelSet

_log = logging.getLogger(__name__)


def write_classes(
    folder: Path,
    suffix: str,
    texts: Sequence[tuple[str, ...]],
    outputs: np.ndarray,
    labels: LabelSet,
) -> None:
    rows = [list(map(str, row)) for row in outputs]
    files.write_text(
        folder / f"test_results{suffix}.tsv", "".join("\t".join(r) + "\n" for r in rows)
    )
    path, decided = folder / f"predictions{suffix}.csv", decide(outputs, labels.problem_type)
    # Excel needs the byte-order mark. It sticks to the first name, so `text` does not come first.
    with (
        files.atomic_file(path) as draft,
        draft.open("w", encoding="utf-8-sig", newline="") as file,
    ):
        writer = csv.writer(file)
        probabilities = [f"probability_{name}" for name in labels.names]
        writer.writerow(
            ["row", *("text", "text_pair")[: len(texts[0])], "predicted_label", *probabilities]
        )
        for number, (example, decision, row) in enumerate(
            zip(texts, decided, rows, strict=True), 1
        ):
            if labels.names:
                multi = labels.problem_type == "multi_label"
                chosen = np.flatnonzero(decision) if multi else [decision]
                row = [_as_text("|".join(labels.names[index] for index in chosen)), *row]
            writer.writerow([number, *map(_as_text, example), *row])
    _log.info("Wrote %d predictions to %s and test_results%s.tsv.", len(texts), path, suffix)


def _as_text(cell: str) -> str:
    """The apostrophe keeps a spreadsheet from running the cell as a formula."""
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) else cell


def write_tags(folder: Path, text: TaggedText, predicted: Sequence[Sequence[str]]) -> None:
    columns, objects = [], []
    for sentence, tags in zip(text.sentences, predicted, strict=True):
        for word, tag in zip(sentence.words, tags, strict=True):
            columns.append(f"{word.translate({9: ' ', 10: ' ', 13: ' '})}\t{tag}\n")
        columns.append("\n")
        objects.append(json.dumps({"tokens": sentence.words, "tags": tags}, ensure_ascii=False))
    files.write_text(folder / "predictions.conll", "".join(columns))
    files.write_text(folder / "predictions.jsonl", "\n".join(objects) + "\n")
    _log.info("Wrote %d sentences to %s and .jsonl.", len(text), folder / "predictions.conll")


def write_answers(folder: Path, answers: Mapping[str, Answer], with_negative: bool) -> None:
    contents: dict[str, dict[str, Any]] = {
        "predictions": {name: answer.text for name, answer in answers.items()},
        "nbest_predictions": {name: answer.n_best() for name, answer in answers.items()},
    }
    if with_negative:
        contents["null_odds"] = {name: answer.null_odds for name, answer in answers.items()}
    for name, content in contents.items():
        files.write_text(folder / f"{name}.json", json.dumps(content, indent=4) + "\n")
    _log.info("Wrote %d answers to %s.", len(answers), folder / "predictions.json")
