"""Turns label cells into targets: one class, several classes, or a score."""

import collections
import contextlib
import dataclasses
import functools
import json
import math
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from bert_tf.base.errors import UserError, name_some
from bert_tf.base.logs import get_logger
from bert_tf.formats import annotation_tools, table
from bert_tf.formats.columns import CLASS_NAMES, SCORE_NAMES
from bert_tf.formats.sources import Source, place

_log = get_logger(__name__)

_MOST_NUMBERED_CLASSES = 20  # More whole numbers than this may as well be scores.
# As JSON or Python prints one, alone or in a list.
_OBJECT = re.compile(r"""\s*(\[\s*)?\{\s*(\}|["'][^"']*["']\s*:)""")
_FLAGS = {"1": True, "true": True, "yes": True, "x": True, "0": False, "false": False, "no": False}


@dataclasses.dataclass(frozen=True)
class LabelSet:
    """`names` is empty for regression."""

    problem_type: str
    names: tuple[str, ...]


@dataclasses.dataclass(frozen=True)
class LabelCells:
    """A table's label column, and the row of each cell."""

    source: Source
    title: str
    rows: Sequence[table.Row]
    cells: list[str]

    @functools.cached_property
    def counts(self) -> collections.Counter[str]:
        """The distinct cells, in the order of their first rows. Most columns have only a few."""
        return collections.Counter(self.cells)

    def refusal_of(self, cell: str, problem: str) -> UserError:
        return self.refusal(self.cells.index(cell), problem)

    def refusal(self, index: int, problem: str) -> UserError:
        row = self.rows[index]
        where = place(self.source, row.line)
        if sum(other.line == row.line for other in self.rows) > 1:  # JSON may be all on one line.
            where += f", in the row with {name_some([repr(cell[:30]) for cell in row.cells], 2)}"
        return UserError(f"{where}: {problem}")


def label_cells(table: table.Table, columns: Sequence[int]) -> LabelCells:
    """Several columns of 0s and 1s become one, with lists of the columns' names."""
    table.check_cells([], columns)
    names = [table.header[number] if table.header else str(number) for number in columns]
    if len(columns) == 1:
        cells = _from_vectors(annotation_tools.choices_as_lists(table.column(columns[0])))
        column = LabelCells(table.source, names[0], table.rows, cells)
        for cell in filter(_OBJECT.match, column.counts):
            raise column.refusal_of(
                cell,
                f"the column {names[0]!r} holds {cell[:40]!r}, which is an object and not a "
                "label. Check --label_column.",
            )
        return column
    cells = []
    for row in table.rows:
        marks = [_FLAGS.get(label_key(row.cells[number]) or "0") for number in columns]
        if None in marks:
            raise UserError(
                f"{place(table.source, row.line)}: column {names[marks.index(None)]} must be "
                "0 or 1."
            )
        cells.append(json.dumps([name for name, mark in zip(names, marks, strict=True) if mark]))
    return LabelCells(table.source, "labels", table.rows, cells)


def _from_vectors(cells: list[str]) -> list[str]:
    """Lists like [1, 0, 1] mark labels by their places."""
    vectors = {cell: list(map(_tidy, _as_list(cell) or ())) for cell in set(cells)}
    distinct = set(map(tuple, vectors.values()))
    marks_only = {mark for vector in distinct for mark in vector} <= {"0", "1"}
    if not marks_only or len(set(map(len, distinct))) > 1 or len(distinct.pop()) < 2:
        return cells
    return [str([n for n, mark in enumerate(vectors[cell]) if mark == "1"]) for cell in cells]


def _tidy(label: str) -> str:
    """A spreadsheet turns 1 into 1.0, and keeps spaces that nobody sees."""
    label = " ".join(unicodedata.normalize("NFC", label).replace("\u200b", "").split())
    return re.sub(r"^(-?\d+)[.,]0{1,2}$", r"\1", label)


def label_key(label: str) -> str:
    """The same for all spellings of a label."""
    return re.sub(r"(?<=\w)\.$", "", _tidy(unicodedata.normalize("NFKC", label))).casefold()


def _as_list(cell: str) -> list[str] | None:
    """A list as JSON, Python or NumPy prints it."""
    cell = cell.strip()
    if not (cell.startswith("[") and cell.endswith("]")):
        return None
    with contextlib.suppress(ValueError, RecursionError):
        return [str(label) for label in json.loads(cell)]
    if quoted := re.findall(r"""(['"])(.*?)\1""", cell):
        return [label for _, label in quoted]
    return re.split("," if "," in cell else r"\s+", cell[1:-1].strip())


def _split(cell: str) -> list[str]:
    parts = _as_list(cell)
    return list(filter(None, map(_tidy, re.split("[,;|]", cell) if parts is None else parts)))


def find_labels(column: LabelCells, problem_type: str | None) -> LabelSet:
    is_stated, problem_type = bool(problem_type), problem_type or _find_problem_type(column)
    if problem_type == "regression":
        _log.info("%s: the labels are scores (--problem_type=regression).", column.source)
        return LabelSet(problem_type, ())
    each = _split if problem_type == "multi_label" else lambda cell: filter(None, [_tidy(cell)])
    spelt = collections.Counter[str]()
    for cell, count in column.counts.items():
        for label in each(cell):
            spelt[label] += count
    counts = merge_spellings(spelt, column.source)
    numbered = all(re.fullmatch(r"-?\d+", name) for name in counts)
    names = sorted(counts, key=lambda name: (int(name) if numbered else 0, label_key(name)))
    shown = name_some([f"{name[:30]} ({counts[name]:,})" for name in names], 12)
    if len(names) < 2:
        raise UserError(
            f"{column.source} has fewer than two labels: {shown}. Check --label_column."
        )
    if len(names) > max(100, len(column.cells) // 2) and problem_type == "single_label":
        raise UserError(
            f"{column.source}: nearly every row has its own label. Check --label_column."
        )
    if numbered and not is_stated and problem_type == "single_label":
        _check_for_a_rare_minus_one(counts, column)
    _log.info("%s: --problem_type=%s, with %s.", column.source, problem_type, shown)
    if single := [name for name in names if counts[name] == 1]:
        _log.warning("%s: only one row has the label %s.", column.source, name_some(single))
    return LabelSet(problem_type, tuple(names))


def _check_for_a_rare_minus_one(counts: Mapping[str, int], column: LabelCells) -> None:
    """Beside 1 alone, or as common as the others, it is a class."""
    if {"-1", "0"} <= counts.keys() and 2 * counts["-1"] < sum(counts.values()) / len(counts):
        raise column.refusal_of(
            next(cell for cell in column.counts if _tidy(cell) == "-1"),
            f'{counts["-1"]} row(s) have the label -1. So rare a -1 usually means "no label". '
            "Remove those rows, or give --problem_type=single_label if it is a class.",
        )


def merge_spellings(labels: Iterable[str], source: Source) -> dict[str, int]:
    """Counts each label under its most common spelling. `labels` may be a Counter."""
    spellings: dict[str, collections.Counter[str]] = collections.defaultdict(collections.Counter)
    for label, count in collections.Counter(labels).items():
        spellings[label_key(label)][label] = count
    if mixed := [" = ".join(sorted(each)) for each in spellings.values() if len(each) > 1]:
        _log.warning("%s spells labels in several ways: %s.", source, name_some(mixed))
    return {
        max(each, key=lambda label: (each[label], label)): each.total()
        for each in spellings.values()
    }


def usual_spellings(labels: Iterable[str], source: Source, known: Sequence[str]) -> dict[str, str]:
    """For each of the labels its most common spelling, unless a model has `known` ones apart."""
    counts = collections.Counter(labels)
    if len(set(map(label_key, known))) < len(set(known)):
        return {label: label for label in counts}
    usual = {label_key(label): label for label in merge_spellings(counts, source)}
    return {label: usual[label_key(label)] for label in counts}


def labels_of_each_row(column: LabelCells) -> list[list[str]]:
    """The keys of each row's label, or of its labels if the cells list several."""
    distinct = set(filter(None, map(_tidy, column.counts)))
    are_several = _are_lists(distinct) or _combine_labels(distinct)
    return [list(map(label_key, _split(cell) if are_several else [cell])) for cell in column.cells]


def _are_lists(values: set[str]) -> bool:
    return bool(values) and all(_as_list(value) is not None for value in values)


def _combine_labels(values: set[str]) -> bool:
    """Whether some join several labels, most of which also occur alone or in another order."""
    joined = [_split(value) for value in values if re.search(r"\w\s*[,;|]\s*\w", value)]
    parts = [part for each in joined for part in each]
    keys = set(map(label_key, values))
    is_reordered = len({frozenset(each) for each in joined}) < len(set(map(tuple, joined)))
    are_numbers = all(map(table.is_number, values))
    are_alone_too = 2 * sum(label_key(part) in keys for part in parts) > len(parts)
    return are_alone_too or (is_reordered and not are_numbers)


def _find_problem_type(column: LabelCells) -> str:
    values = collections.Counter[str]()
    for cell, count in column.counts.items():
        if value := _tidy(cell):
            values[value] += count
    distinct = set(values)
    if _are_lists(distinct):
        return "multi_label"
    combines_labels = _combine_labels(distinct)
    numbers = {value for value in distinct if table.is_number(value)}
    only_joined = combines_labels and any(re.search("[;|]", value) for value in distinct)
    if only_joined or sum(values[number] for number in numbers) < 0.8 * values.total():
        return "multi_label" if combines_labels else "single_label"

    whole = all(re.fullmatch(r"[-+]?\d+", number) for number in numbers)
    title = table.plain_name(column.title)
    if whole and len(numbers) <= _MOST_NUMBERED_CLASSES:
        with_commas = [cell for cell in column.counts if re.fullmatch(r"\s*\d+,0\s*", cell)]
        # No list has the same label twice, so 0,0 shows that the comma marks decimals.
        if with_commas and "0,0" not in with_commas and not re.fullmatch(SCORE_NAMES, title):
            raise _doubt(column, with_commas, "numbers or lists", "single_label or multi_label")
        return "single_label"
    if re.fullmatch(SCORE_NAMES, title):
        return "regression"
    examples = sorted(numbers, key=lambda number: (-len(number), number))
    if whole or combines_labels:
        kind = "single_label" if whole else "multi_label"
        raise _doubt(column, examples, "scores or classes", f"regression or {kind}")
    if codes := examples if re.fullmatch(f"{CLASS_NAMES}|code", title) else _dotted_codes(numbers):
        raise _doubt(column, codes, "scores or classes", "regression or single_label")
    return "regression"


def _dotted_codes(numbers: set[str]) -> list[str]:
    """Those that a score would lose or merge: 1.2.3, or 1.10 beside 1.1."""
    return sorted(
        code
        for number in numbers
        if number.count(".") > 1 or (re.fullmatch(r"\d+\.\d+0", number) and number[:-1] in numbers)
        for code in {number, number.removesuffix("0")} & numbers
    )


def _doubt(column: LabelCells, examples: Sequence[str], kinds: str, choices: str) -> UserError:
    return UserError(
        f"{column.source}: labels such as {name_some([repr(each) for each in examples], 3)} may "
        f"be {kinds}. Give --problem_type={choices}."
    )


def adopt_order(found: Sequence[str], stored: Sequence[str] | None) -> tuple[str, ...]:
    """A model that already knows all these labels keeps its own, and with them its head."""
    knows_all = stored and set(map(label_key, found)) <= set(map(label_key, stored))
    return tuple(stored if stored and knows_all else found)


def to_targets(column: LabelCells, labels: LabelSet) -> np.ndarray:
    """Class numbers [rows], 0s and 1s [rows, labels], or scores [rows]."""
    if labels.problem_type != "multi_label":
        for cell in column.counts:
            if not _tidy(cell):
                raise column.refusal_of(
                    cell, "the label is missing. Fill it in, or remove the row."
                )
    if labels.problem_type == "regression":
        return _scores(column)
    numbers = {label_key(name): number for number, name in enumerate(labels.names)}
    multi = labels.problem_type == "multi_label"
    rows = {cell: _split(cell) if multi else [cell] for cell in column.counts}
    keys = {label_key(label) for row in rows.values() for label in row}
    places = {str(number): number for number in range(len(labels.names))}
    if not any(map(table.is_number, numbers)) and keys <= places.keys():
        _log.warning(
            "%s has numbers for labels. From 0, they stand for %s.",
            column.source,
            name_some(labels.names, 12),
        )
        numbers = places
    chosen = []
    for cell, row in rows.items():
        if unknown := [label for label in row if label_key(label) not in numbers]:
            raise column.refusal_of(
                cell,
                f"the label {unknown[0][:40]!r} is not one of the model's: "
                f"{name_some(labels.names, 12)}. Mend it, or check --label_column.",
            )
        chosen.append([numbers[label_key(label)] for label in row])
    kinds = {cell: kind for kind, cell in enumerate(rows)}
    kind_of_each_row = [kinds[cell] for cell in column.cells]
    if not multi:
        return np.array(chosen, np.float32)[kind_of_each_row, 0]
    targets = np.zeros((len(rows), len(labels.names)), np.float32)
    for index, row_numbers in enumerate(chosen):
        targets[index, row_numbers] = 1
    return targets[kind_of_each_row]


def _scores(column: LabelCells) -> np.ndarray:
    cells = [cell.strip().replace("−", "-") for cell in column.cells]
    with_commas = [index for index, cell in enumerate(cells) if "," in cell]
    if with_commas and (
        any("." in cell for cell in cells)
        or all(re.fullmatch(r"-?[1-9]\d{0,2}(,\d{3})+", cells[index]) for index in with_commas)
    ):
        raise column.refusal(
            with_commas[0],
            f"the comma in {cells[with_commas[0]]} may mark decimals or thousands. "
            "Write the scores with a decimal point alone.",
        )
    scores = []
    for index, cell in enumerate(cells):
        score = math.nan
        with contextlib.suppress(ValueError):
            score = float(cell.replace(",", "."))
        if not abs(score) < 1e18:
            raise column.refusal(index, f"the score {cell[:40]!r} is not a number. Mend it.")
        scores.append(score)
    return np.array(scores, np.float32)


def balanced_weights(targets: np.ndarray, labels: LabelSet) -> np.ndarray:
    """Weights that give every class, or each label's yes and no, the same share of the loss."""
    if labels.problem_type == "multi_label":
        positives = np.maximum(targets.sum(axis=0), 1)
        return np.asarray(np.maximum(len(targets) - positives, 1) / positives, np.float32)
    counts = np.bincount(targets.astype(int), minlength=len(labels.names))
    return np.asarray(len(targets) / np.count_nonzero(counts) / np.maximum(counts, 1), np.float32)
