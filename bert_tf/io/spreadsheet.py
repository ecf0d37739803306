"""Writes CSV files that people open in a spreadsheet."""

import csv
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from bert_tf.io import files


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Strings are the user's text, and stay text. Excel needs the byte-order mark."""
    with (
        files.atomic_file(path) as draft,
        draft.open("w", encoding="utf-8-sig", newline="") as file,
    ):
        writer = csv.writer(file)
        writer.writerow(map(_as_text, header))
        writer.writerows(map(_as_text, row) for row in rows)


class Verbatim(str):
    """A cell that is copied from another table. If it is a signed number, it stays one."""


def _as_text(cell: object) -> object:
    """The apostrophe keeps a spreadsheet from running the cell as a formula."""
    if isinstance(cell, Verbatim) and re.fullmatch(r"[-+][\d.,]+", cell):
        return cell
    is_formula = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{cell}" if is_formula else cell
