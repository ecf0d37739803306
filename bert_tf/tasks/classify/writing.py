"""Writes a classifier's predictions: the original's `test_results.tsv`, and a CSV for people."""

import csv
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from bert_tf.io import files
from bert_tf.logs import get_logger
from bert_tf.tasks.classify.results import Classification, result_row

_log = get_logger(__name__)


def write_predictions(
    folder: Path,
    suffix: str,
    texts: Sequence[tuple[str, ...]],
    results: Sequence[Classification],
    labels: Sequence[str],
) -> None:
    numbers = [[str(np.float32(value)) for value in result_row(result)] for result in results]
    lines = ("\t".join(row) + "\n" for row in numbers)
    files.write_text(folder / f"test_results{suffix}.tsv", "".join(lines))

    # Excel needs the byte-order mark. It sticks to the first name, so `text` does not come first.
    header = ["row", *("text", "text_pair")[: len(texts[0])], "predicted_label"]
    header += [f"probability_{label}" for label in labels]
    path = folder / f"predictions{suffix}.csv"
    with (
        files.atomic_file(path) as draft,
        draft.open("w", encoding="utf-8-sig", newline="") as file,
    ):
        writer = csv.writer(file)
        writer.writerow(header)
        for index, result in enumerate(results):
            cells = [*texts[index], "|".join(result.labels)] if labels else texts[index]
            writer.writerow([index + 1, *map(_as_text, cells), *numbers[index]])
    _log.info("Wrote %d predictions to %s and test_results%s.tsv.", len(texts), path, suffix)


def _as_text(cell: str) -> str:
    """The apostrophe keeps a spreadsheet from running the cell as a formula."""
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) else cell
