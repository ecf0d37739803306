"""Writes a classifier's predictions: the original's `test_results.tsv`, and a CSV for people."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from bert_tf.data.examples import Examples
from bert_tf.io import files, spreadsheet
from bert_tf.logs import get_logger
from bert_tf.tasks.classify.results import Classification, LabelledTexts, result_row

_log = get_logger(__name__)


def write_predictions(
    folder: Path,
    suffix: str,
    examples: Examples[LabelledTexts],
    results: Sequence[Classification],
    labels: Sequence[str],
) -> None:
    numbers = [list(map(np.float32, result_row(result))) for result in results]
    lines = ("\t".join(map(str, row)) + "\n" for row in numbers)
    files.write_text(folder / f"test_results{suffix}.tsv", "".join(lines))

    # The byte-order mark sticks to the first name, so `text` does not come first.
    header = ["row", *text_titles(examples), "predicted_label"]
    header += [f"probability_{label}" for label in labels]
    rows = []
    for index, (example, result) in enumerate(zip(examples.items, results, strict=True)):
        predicted = ["|".join(result.labels)] if labels else []
        rows.append([index + 1, *example.texts, *predicted, *numbers[index]])
    path = folder / f"predictions{suffix}.csv"
    spreadsheet.write_csv(path, *with_other_columns(header, rows, examples, range(len(rows))))
    _log.info("Wrote %d predictions to %s and test_results%s.tsv.", len(rows), path, suffix)


def text_titles(examples: Examples[LabelledTexts]) -> tuple[str, ...]:
    return ("text", "text_pair")[: len(examples.items[0].texts)]


def with_other_columns(
    header: list[str],
    rows: Sequence[Sequence[Any]],
    examples: Examples[Any],
    indexes: Sequence[int],
) -> tuple[list[str], list[list[Any]]]:
    """Adds ids, dates and whatever else stood beside the examples at `indexes`."""
    header, longer = list(header), [list(row) for row in rows]
    for name, cells in examples.other_columns:
        while name in header:
            name = f"input_{name}"
        header.append(name)
        for row, index in zip(longer, indexes, strict=True):
            row.append(spreadsheet.Verbatim(cells[examples.position(index)]))
    return header, longer
