"""Reads a classifier's data: labelled tables, and the files of GLUE, XNLI and PAWS-X."""

import dataclasses
import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from bert_tf.base import decoding
from bert_tf.base.errors import UserError
from bert_tf.base.logs import get_logger
from bert_tf.base.options import Options, group, option
from bert_tf.base.startup import collection_paused
from bert_tf.formats.columns import LABEL, Column, ColumnNames, Role, find_columns, text_roles
from bert_tf.formats.delimited import QUOTED_CELL, unquoted
from bert_tf.formats.labels import LabelColumn, LabelSet, as_score
from bert_tf.formats.records import read_table
from bert_tf.formats.sources import Examples, Rows, Source
from bert_tf.formats.table import Columns, Row, Table, TableOptions

_log = get_logger(__name__)


class LabelledTexts(NamedTuple):
    """A text or a pair. `target` is a class's number, a score, or a row of 0s and 1s."""

    texts: tuple[str, ...]
    target: np.ndarray | float | None = None


@dataclasses.dataclass(frozen=True, kw_only=True)
class LabelledTableOptions(Options):
    """Which columns of a table hold the texts and the labels."""

    text_column: Column | None = option(
        None, "The text's column, by name or by number from 0. By default it is inferred."
    )
    text_pair_column: Column | None = option(None, "The second text's column, for pairs of texts.")
    label_column: Column | Sequence[Column] | None = option(
        None, "The label's column, or several columns of 0s and 1s. By default it is inferred."
    )
    table: TableOptions = group(TableOptions)


@dataclasses.dataclass
class TableReader:
    """Reads the training, dev and test tables of one classifier, so that they agree.

    The first labelled table settles `label_set` and `text_columns`, unless a model has.
    """

    options: LabelledTableOptions
    problem_type: str | None = None
    # The labels of the model that training starts from.
    earlier_labels: Sequence[str] | None = None
    label_set: LabelSet | None = None
    text_columns: Sequence[str] | None = None
    # What a trained model's labels were read from. It holds for any table that has that column.
    label_column: str | None = None

    @collection_paused()
    def read(self, source: Source, labelled: bool) -> Examples[LabelledTexts]:
        """Reads a table's texts, and if it is `labelled`, their targets."""
        roles = text_roles(ColumnNames.of(self.options), self.text_columns)
        label = LABEL.asked(self.options).replace(stored=self.label_column)
        table = read_table(source, self.options.table, labelled, [*roles, label])
        if not labelled:
            roles, label = _for_test_table(roles, table), LABEL.optional
        elif not isinstance(source, Rows):  # In memory an empty row is a mistake, and is named.
            table = table.without_empty_rows()
        *found, label_columns = find_columns(table, [*roles, label])
        text_columns = list(filter(None, found))
        if self.text_columns is None:
            self.text_columns = list(map(table.name, text_columns))
        texts = list(zip(*map(table.texts, text_columns), strict=True))
        rows = zip(table.rows, texts, strict=True)
        if empty := [row for row, each in rows if not all(map(str.strip, each))]:
            if len(empty) == len(texts) > 1:
                raise UserError(f"{source}: every row has an empty text. Check --text_column.")
            _log.warning("%s: the first of %d empty text(s).", table.where(empty[0]), len(empty))
        lines = [row.line for row in table.rows]
        others = table.other_columns([*text_columns, label_columns if labelled else ()])
        if not labelled:
            return Examples(source, list(map(LabelledTexts, texts)), lines, others)
        column = LabelColumn(table, label_columns)
        if not self.label_set:
            self.label_set = column.find_labels(self.problem_type, self.earlier_labels)
        targets = column.targets(self.label_set)
        return Examples(source, list(map(LabelledTexts, texts, targets)), lines, others)


def _for_test_table(roles: Sequence[Role], table: Table) -> list[Role]:
    """Fits the flags, which describe the training table, to one without its header or labels."""
    asked = [role.given for role in roles if role.given]
    if all(role.stored in (table.header or ()) and role.stored for role in roles):
        return [role.replace(given=None) for role in roles]
    if all(map(str.isdecimal, asked)) and len(asked) == table.width:
        places = sorted(asked, key=int)
        return [role.replace(given=role.given and str(places.index(role.given))) for role in roles]
    if table.header or all(name.replace(",", "").isdecimal() for name in asked):
        return list(roles)
    return [role.replace(given=None) for role in roles]


# GLUE, XNLI and PAWS-X.

_Names = tuple[str, ...]


class Split(NamedTuple):
    """One tab-separated file of a benchmark. Columns count from 0, and -1 is the last."""

    file: str
    texts: Columns
    label: int | None = None
    language: int | None = None
    # What tells a second dev or test set's results from the first's. That set may be absent.
    suffix: str = ""
    may_have_header: bool = True
    # Read instead when only its file exists.
    alternative: "Split | None" = None

    def path(self, data_dir: Path, language: str) -> Path:
        return data_dir / self.file.format(language=language)


class GlueTask(NamedTuple):
    """A benchmark's labels (none for regression), metrics and files. The first metric leads."""

    labels: _Names
    metrics: _Names
    train: Split
    dev: tuple[Split, ...]
    test: tuple[Split, ...]


def _usual_layout(
    labels: _Names, metrics: _Names, texts: Columns, label: int, test_texts: Columns = ()
) -> GlueTask:
    train, dev = Split("train.tsv", texts, label), Split("dev.tsv", texts, label)
    return GlueTask(labels, metrics, train, (dev,), (Split("test.tsv", test_texts or texts),))


def _both_genres(name: str, label: int | None) -> tuple[Split, ...]:
    return (
        Split(f"{name}_matched.tsv", (8, 9), label),
        Split(f"{name}_mismatched.tsv", (8, 9), label, suffix="_mismatched"),
    )


def _xtreme(name: str) -> Split:
    """The XTREME benchmark's layout: a file for each language, without a header."""
    label = None if name == "test" else 2
    return Split(f"{name}-{{language}}.tsv", (0, 1), label, may_have_header=False)


_BINARY = ("0", "1")
_ENTAILED = ("entailment", "not_entailment")
_INFERENCE = ("contradiction", "entailment", "neutral")
_OTHER_SPELLINGS = {"contradictory": "contradiction"}

GLUE_TASKS = {
    "CoLA": _usual_layout(_BINARY, ("mcc", "accuracy"), (3,), 1, (1,)),
    "SST-2": _usual_layout(_BINARY, ("accuracy",), (0,), 1, (1,)),
    "MRPC": _usual_layout(_BINARY, ("accuracy", "f1"), (3, 4), 0),
    "STS-B": _usual_layout((), ("spearman", "pearson"), (7, 8), 9),
    "QQP": _usual_layout(_BINARY, ("accuracy", "f1"), (3, 4), 5, (1, 2)),
    "MNLI": GlueTask(
        _INFERENCE,
        ("accuracy",),
        Split("train.tsv", (8, 9), -1),
        _both_genres("dev", -1),
        _both_genres("test", None),
    ),
    "QNLI": _usual_layout(_ENTAILED, ("accuracy",), (1, 2), 3),
    "RTE": _usual_layout(_ENTAILED, ("accuracy",), (1, 2), 3),
    "WNLI": _usual_layout(_BINARY, ("accuracy",), (1, 2), 3),
    "XNLI": GlueTask(
        _INFERENCE,
        ("accuracy",),
        Split("multinli/multinli.train.{language}.tsv", (0, 1), 2, alternative=_xtreme("train")),
        (Split("xnli.dev.tsv", (6, 7), 1, language=0, alternative=_xtreme("dev")),),
        (Split("xnli.test.tsv", (6, 7), language=0, alternative=_xtreme("test")),),
    ),
    "PAWS-X": GlueTask(
        _BINARY, ("accuracy", "f1"), _xtreme("train"), (_xtreme("dev"),), (_xtreme("test"),)
    ),
}


def glue_name(name: str) -> str:
    """A key of `GLUE_TASKS`, from any letter case, with or without the hyphen."""
    for known in GLUE_TASKS:
        if known.replace("-", "").lower() == name.replace("-", "").lower():
            return known
    raise UserError(f"--task_name must be one of {', '.join(GLUE_TASKS)}, not {name!r}.")


def read_glue(
    task: GlueTask, splits: Sequence[Split], data_dir: Path, language: str, encoding: str | None
) -> dict[str, Examples[LabelledTexts]]:
    """Reads some of a benchmark's splits, and returns them by their suffixes."""
    found = {}
    for split in splits:
        layouts = filter(None, (split, split.alternative))
        if present := next((s for s in layouts if s.path(data_dir, language).is_file()), None):
            found[split.suffix] = read_split(task, present, data_dir, language, encoding)
        elif split.suffix:
            _log.warning("%s does not exist, so it is left out.", split.path(data_dir, language))
        else:
            raise UserError(f"--data_dir: {split.path(data_dir, language)} does not exist.")
    return found


def read_split(
    task: GlueTask, split: Split, data_dir: Path, language: str, encoding: str | None = None
) -> Examples[LabelledTexts]:
    """Reads one file of a benchmark, whose columns are known."""
    path = split.path(data_dir, language)
    rows = _read_rows(path, encoding, max(*split.texts, split.label or 0) + 1)
    if rows and split.may_have_header and _is_header(task, split, rows[0].cells):
        header = rows.pop(0)
        _log.info("%s: line %d is the header (%.60s).", path, header.line, ", ".join(header.cells))
    if split.language is not None:
        rows = [row for row in rows if row.cells[split.language].strip() == language]
    if not rows:
        which = "" if split.language is None else f" in --language={language}"
        raise UserError(f"{path} has no examples{which}.")
    texts = [tuple(row.cells[column] for column in split.texts) for row in rows]
    if split.label is None:
        return Examples(path, list(map(LabelledTexts, texts)))
    targets = [_target(task, row.cells[split.label]) for row in rows]
    if None in targets:
        row = rows[targets.index(None)]
        expected = f"one of {', '.join(task.labels)}" if task.labels else "a number"
        raise UserError(
            f"{path}, line {row.line}: the label is {row.cells[split.label][:40]!r}, but must be "
            f"{expected}. Mend the line, or check --task_name."
        )
    return Examples(path, list(map(LabelledTexts, texts, np.array(targets, np.float32))))


def _read_rows(path: Path, encoding: str | None, needed: int) -> list[Row]:
    """Splits the lines at tabs. Quotes are text, since GLUE's do not balance."""
    lines = decoding.read_lines(path, encoding)
    rows = [Row(number, line.split("\t")) for number, line in lines if line.strip()]
    while rows and all(len(row.cells) > needed and not row.cells[-1].strip() for row in rows):
        for row in rows:  # An empty last column, as spreadsheets leave.
            row.cells.pop()
    for line, cells, _ in rows:
        width = len(rows[0].cells)
        while len(cells) > width and not cells[-1].strip():
            cells.pop()
        if len(cells) < needed or len(cells) != width:
            expected = f"the task needs {needed}"
            if len(cells) >= needed:
                expected = f"line {rows[0].line} has {width}"
            raise UserError(
                f"{path}, line {line}: {len(cells)} tab-separated fields, but {expected}. Mend "
                "the line, or check --task_name."
            )
    # Every quote may also follow CSV's rules just because some texts are quotations.
    all_cells = [cell for row in rows for cell in row.cells]
    quoted = [cell for cell in all_cells if '"' in cell]
    is_telling = any('""' in cell[1:-1] for cell in quoted) or 2 * len(quoted) > len(all_cells)
    if not (is_telling and all(map(QUOTED_CELL.fullmatch, quoted))):
        return rows
    _log.info("%s is quoted as spreadsheets do it; removing that quoting.", path)
    return [Row(row.line, list(map(unquoted, row.cells))) for row in rows]


def _is_header(task: GlueTask, split: Split, cells: list[str]) -> bool:
    """Whether a row lacks what an example has. People rename the header, or drop it."""
    if split.label is None:
        first = cells[0].strip()
        return not (first.isdigit() or (split.language is not None and len(first) == 2))
    names_not_texts = all(len(cells[column].split()) <= 3 for column in split.texts)
    return _target(task, cells[split.label]) is None and names_not_texts


def _target(task: GlueTask, cell: str) -> float | None:
    """A label's number or a score. None if the cell is neither."""
    label = cell.strip().lower()
    if task.labels:
        label = re.sub(r"(?<=\d)[.,]0+$", "", _OTHER_SPELLINGS.get(label, label))
        return task.labels.index(label) if label in task.labels else None
    score = as_score(label)  # Scores run from 0 to 5, so a comma is no thousands mark.
    return score if math.isfinite(score) else None
