"""Reads the training, dev and test tables of one classifier, so that they agree."""

import dataclasses
import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from bert_tf.base import decoding, files, startup
from bert_tf.base.errors import UserError
from bert_tf.base.logs import get_logger
from bert_tf.formats import labels
from bert_tf.formats.columns import LABEL, ColumnNames, Role, find_columns, text_roles, with_names
from bert_tf.formats.labels import LabelSet
from bert_tf.formats.records import read_table
from bert_tf.formats.sources import Examples, Rows, Source, place
from bert_tf.formats.table import Table, TableOptions
from bert_tf.tasks.splits import Splits

if TYPE_CHECKING:
    from bert_tf.tasks.classify.training import ClassifyOptions


_log = get_logger(__name__)


class LabelledTexts(NamedTuple):
    """A text or a pair. `target` is a class's number, a score, or a row of 0s and 1s."""

    texts: tuple[str, ...]
    target: np.ndarray | float | None = None


@dataclasses.dataclass
class TableReader:
    """The first labelled table settles `label_set` and `text_columns`, unless a model has."""

    options: TableOptions
    problem_type: str | None = None
    # Those of the model that training starts from.
    earlier_labels: Sequence[str] | None = None
    label_set: LabelSet | None = None
    text_columns: Sequence[str] | None = None
    # What a trained model's labels were read from. It holds for any table that has that column.
    label_column: str | None = None

    @property
    def columns(self) -> ColumnNames:
        return ColumnNames.of(self.options)

    @startup.collection_paused()
    def read(self, source: Source, labelled: bool) -> Examples[LabelledTexts]:
        label = LABEL.asked(self.columns).replace(stored=self.label_column)
        roles = [*text_roles(self.columns, self.text_columns), label]
        table = read_table(source, with_names(self.options, roles), labelled)
        if labelled:
            table = _without_empty_rows(table)
        else:
            roles = [*_for_test_table(roles[:-1], table), LABEL.optional]
        *found, label_columns = find_columns(table, roles)
        text_columns = list(filter(None, found))
        if self.text_columns is None:
            self.text_columns = list(map(table.name, text_columns))
        texts = list(zip(*map(table.texts, text_columns), strict=True))
        _check_for_empty_texts(table, texts)
        lines = [row.line for row in table.rows]
        others = table.other_columns([*text_columns, label_columns if labelled else ()])
        if not labelled:
            return Examples(source, [LabelledTexts(each) for each in texts], lines, others)
        cells = labels.label_cells(table, label_columns)
        if self.label_set is None:
            seen = labels.find_labels(cells, self.problem_type)
            # A model's own order keeps its head. A dataset's keeps the meaning of its numbers.
            classes = source.classes.get(cells.title) if isinstance(source, Rows) else None
            in_order = labels.adopt_order(seen.names, classes)
            if self.earlier_labels:
                in_order = labels.adopt_order(in_order, self.earlier_labels)
            adopted = in_order if seen.names else ()
            self.label_set = LabelSet(seen.problem_type, adopted)
        targets = labels.to_targets(cells, self.label_set)
        return Examples(source, list(map(LabelledTexts, texts, targets)), lines, others)


def _without_empty_rows(table: Table) -> Table:
    """A spreadsheet leaves some. In memory such a row is a mistake, which will be named."""
    if isinstance(table.source, Rows):
        return table
    filled = [row for row in table.rows if row.cells[0].strip() or row.filled]
    return dataclasses.replace(table, rows=filled)


def _for_test_table(roles: Sequence[Role], table: Table) -> list[Role]:
    """The flags describe the training table. This one may lack its header, or its labels."""
    asked = [role.given for role in roles if role.given]
    if all(role.stored in (table.header or ()) and role.stored for role in roles):
        return [role.replace(given=None) for role in roles]
    if all(map(str.isdecimal, asked)) and len(asked) == table.width:
        places = sorted(asked, key=int)
        return [role.replace(given=role.given and str(places.index(role.given))) for role in roles]
    if table.header or all(name.replace(",", "").isdecimal() for name in asked):
        return list(roles)
    return [role.replace(given=None) for role in roles]


def _check_for_empty_texts(table: Table, texts: Sequence[tuple[str, ...]]) -> None:
    rows = zip(table.rows, texts, strict=True)
    empty = [row.line for row, each in rows if not all(map(str.strip, each))]
    if len(empty) == len(texts) > 1:
        raise UserError(f"{table.source}: every row has an empty text. Check --text_column.")
    if empty:
        first = place(table.source, empty[0])
        _log.warning("%s: the first of %d empty text(s).", first, len(empty))


# JOINED: GLUE, XNLI and PAWS-X: where their files keep texts and labels, and a reader for them.


@dataclasses.dataclass(frozen=True)
class Split:
    """One tab-separated file. Columns count from 0, and -1 is the last."""

    file: str
    texts: tuple[int, ...]
    label: int | None = None
    language: int | None = None
    # What tells a second dev or test set's results from the first's. That set may be absent.
    suffix: str = ""
    may_have_header: bool = True
    # Read instead when only its file exists.
    alternative: "Split | None" = None


@dataclasses.dataclass(frozen=True)
class GlueTask:
    """`labels` is empty for regression. The first metric picks the best model."""

    labels: tuple[str, ...]
    metrics: tuple[str, ...]
    train: Split
    dev: tuple[Split, ...]
    test: tuple[Split, ...]


def _usual_layout(
    labels: tuple[str, ...],
    metrics: tuple[str, ...],
    texts: tuple[int, ...],
    label: int,
    test_texts: tuple[int, ...] | None = None,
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
    """A key of `TASKS`, from any letter case, with or without the hyphen."""
    for known in GLUE_TASKS:
        if known.replace("-", "").lower() == name.replace("-", "").lower():
            return known
    raise UserError(f"--task_name must be one of {', '.join(GLUE_TASKS)}, not {name!r}.")


def read_splits(task: GlueTask, options: "ClassifyOptions") -> Splits:
    """The sets that the run needs."""
    data_dir, language = files.named_path(options.data_dir or ""), options.language

    def read(splits: Sequence[Split]) -> dict[str, Examples[LabelledTexts]]:
        found = {}
        for split in (present(each, data_dir, language) for each in splits):
            path = split_path(split, data_dir, language)
            if path.is_file():
                found[split.suffix] = read_split(task, split, data_dir, language, options.encoding)
            elif split.suffix:
                _log.warning("%s does not exist, so it is left out.", path)
            else:
                raise UserError(f"--data_dir: {path} does not exist.")
        return found

    return Splits(
        train=read([task.train])[""] if options.do_train else None,
        dev=read(task.dev) if options.evaluates else {},
        test=read(task.test) if options.do_predict else {},
    )


def split_path(split: Split, data_dir: Path, language: str) -> Path:
    return data_dir / split.file.format(language=language)


def present(split: Split, data_dir: Path, language: str) -> Split:
    layouts = filter(None, (split, split.alternative))
    return next((s for s in layouts if split_path(s, data_dir, language).is_file()), split)


def read_split(
    task: GlueTask, split: Split, data_dir: Path, language: str, encoding: str | None = None
) -> Examples[LabelledTexts]:
    path = split_path(split, data_dir, language)
    rows = _read_rows(path, encoding, max(*split.texts, split.label or 0) + 1)
    if rows and split.may_have_header and _is_header(task, split, rows[0][1]):
        number, header = rows.pop(0)
        _log.info("%s: line %d is the header (%.60s).", path, number, ", ".join(header))
    if split.language is not None:
        rows = [row for row in rows if row[1][split.language].strip() == language]
    if not rows:
        which = "" if split.language is None else f" in --language={language}"
        raise UserError(f"{path} has no examples{which}.")

    targets = []
    if split.label is not None:
        for number, fields in rows:
            target = _target(task, fields[split.label])
            if target is None:
                expected = f"one of {', '.join(task.labels)}" if task.labels else "a number"
                raise UserError(
                    f"{path}, line {number}: the label is {fields[split.label][:40]!r}, "
                    f"but must be {expected}. Mend the line, or check --task_name."
                )
            targets.append(target)
    texts = [tuple(fields[column] for column in split.texts) for _, fields in rows]
    if not targets:
        return Examples(path, [LabelledTexts(each) for each in texts])
    return Examples(path, list(map(LabelledTexts, texts, np.array(targets, np.float32))))


def _read_rows(path: Path, encoding: str | None, needed: int) -> list[tuple[int, list[str]]]:
    """Line numbers and fields. Quotes are text: GLUE's do not balance."""
    rows = [
        (number, line.split("\t"))
        for number, line in decoding.read_lines(path, encoding)
        if line.strip()
    ]
    if not rows:
        return rows
    while all(len(fields) > needed and not fields[-1].strip() for _, fields in rows):
        for _, fields in rows:  # An empty last column, as spreadsheets leave.
            fields.pop()
    first_line, width = rows[0][0], len(rows[0][1])
    for number, fields in rows:
        while len(fields) > width and not fields[-1].strip():
            fields.pop()
        if len(fields) < needed or len(fields) != width:
            expected = f"the task needs {needed}"
            if len(fields) >= needed:
                expected = f"line {first_line} has {width}"
            raise UserError(
                f"{path}, line {number}: {len(fields)} tab-separated fields, but {expected}. "
                "Mend the line, or check --task_name."
            )
    if _quoted_by_a_spreadsheet([field for _, fields in rows for field in fields]):
        _log.info("%s is quoted as spreadsheets do it; removing that quoting.", path)
        rows = [(number, [_unquote(field) for field in fields]) for number, fields in rows]
    return rows


_QUOTED = re.compile(r'"(?:[^"]|"")*+"')


def _quoted_by_a_spreadsheet(fields: list[str]) -> bool:
    """Every quote follows CSV's rules, and not just because some text is a quotation."""
    quoted = [field for field in fields if '"' in field]
    return all(_QUOTED.fullmatch(field) for field in quoted) and (
        any('""' in field[1:-1] for field in quoted) or 2 * len(quoted) > len(fields)
    )


def _unquote(field: str) -> str:
    return field[1:-1].replace('""', '"') if field.startswith('"') else field


def _is_header(task: GlueTask, split: Split, fields: list[str]) -> bool:
    """People rename or drop the header, so it is known by what an example has and it lacks."""
    if split.label is None:
        first = fields[0].strip()
        return not (first.isdigit() or (split.language is not None and len(first) == 2))
    label = fields[split.label].strip()
    names_not_texts = all(len(fields[column].split()) <= 3 for column in split.texts)
    return _target(task, label) is None and names_not_texts


def _target(task: GlueTask, field: str) -> float | None:
    label = field.strip().lower()
    label = _OTHER_SPELLINGS.get(label, label)
    if task.labels:
        label = re.sub(r"(?<=\d)[.,]0+$", "", label)
        return task.labels.index(label) if label in task.labels else None
    if re.fullmatch(r"-?\d+,\d+", label):  # Scores run from 0 to 5: this is no thousands mark.
        label = label.replace(",", ".")
    try:
        return float(label) if math.isfinite(float(label)) else None
    except ValueError:
        return None
