"""Turns label cells into targets: one class, several classes, or a score."""

import collections
import contextlib
import dataclasses
import json
import math
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from bert_tf.base.errors import UserError, name_some
from bert_tf.base.logs import get_logger
from bert_tf.formats.annotation_tools import choices_as_lists
from bert_tf.formats.columns import CLASS_NAMES, SCORE_NAMES
from bert_tf.formats.sources import Rows, Source
from bert_tf.formats.table import Columns, Table, is_number, plain_name

_log = get_logger(__name__)

_MOST_NUMBERED_CLASSES = 20  # More whole numbers than this may as well be scores.
# As JSON or Python prints one, alone or in a list.
_OBJECT = re.compile(r"""\s*(\[\s*)?\{\s*(\}|["'][^"']*["']\s*:)""")
_MARKS = {"1": True, "true": True, "yes": True, "x": True, "0": False, "false": False, "no": False}


@dataclasses.dataclass(frozen=True)
class LabelSet:
    """A classifier's kind of problem, and its labels in order. Regression has none."""

    problem_type: str
    names: tuple[str, ...]

    def spell(self, target: np.ndarray) -> str:
        """Names a class by its number, or joins by bars the labels that 0s and 1s mark."""
        numbers = np.flatnonzero(target) if target.ndim else [int(target)]
        return "|".join(self.names[number] for number in numbers)


class LabelColumn:
    """A table's labels. Several columns of 0s and 1s become one, with lists of their names."""

    def __init__(self, table: Table, columns: Columns) -> None:
        table.check_cells((), columns)
        self.table, self.source = table, table.source
        names = [table.header[number] if table.header else str(number) for number in columns]
        self.title = names[0] if len(columns) == 1 else "labels"
        if len(columns) == 1:
            self.cells = _from_vectors(choices_as_lists(table.column(*columns)))
        else:
            self.cells = _from_marks(table, columns, names)
        # The distinct cells, in the order of their first rows. Most columns have only a few.
        self._counts = collections.Counter(self.cells)
        for cell in filter(_OBJECT.match, self._counts):
            raise self._refusal(
                cell,
                f"the column {self.title!r} holds {cell[:40]!r}, which is an object and not a "
                "label. Check --label_column.",
            )

    def find_labels(self, problem_type: str | None, earlier: Sequence[str] | None) -> LabelSet:
        """The labels that occur, and unless it is given, the kind of problem that they pose.

        If a model's `earlier` labels include them all, those are returned, which keeps its head.
        """
        is_stated, problem_type = bool(problem_type), problem_type or self._find_problem_type()
        source = self.source
        if problem_type == "regression":
            _log.info("%s: the labels are scores (--problem_type=regression).", source)
            return LabelSet(problem_type, ())
        counts = _merge_spellings(self._count_labels(problem_type == "multi_label"), source)
        numbered = all(re.fullmatch(r"-?\d+", name) for name in counts)
        names = sorted(counts, key=lambda name: (int(name) if numbered else 0, label_key(name)))
        shown = name_some([f"{name[:30]} ({counts[name]:,})" for name in names], 12)
        if len(names) < 2:
            raise UserError(f"{source} has fewer than two labels: {shown}. Check --label_column.")
        if len(names) > max(100, len(self.cells) // 2) and problem_type == "single_label":
            raise UserError(f"{source}: nearly every row has its own label. Check --label_column.")
        # Beside 1 alone, or if it is common, -1 is a class.
        usual_count = sum(counts.values()) / len(counts)
        is_rare = {"-1", "0"} <= counts.keys() and 2 * counts["-1"] < usual_count
        if is_rare and numbered and not is_stated and problem_type == "single_label":
            raise self._refusal(
                next(cell for cell in self._counts if _tidy(cell) == "-1"),
                f'{counts["-1"]} row(s) have the label -1. So rare a -1 usually means "no label". '
                "Remove those rows, or give --problem_type=single_label if it is a class.",
            )
        _log.info("%s: --problem_type=%s, with %s.", source, problem_type, shown)
        if single := [name for name in names if counts[name] == 1]:
            _log.warning("%s: only one row has the label %s.", source, name_some(single))
        # A dataset's own order keeps the meaning of its numbers.
        classes = source.classes.get(self.title) if isinstance(source, Rows) else None
        for stored in filter(None, (classes, earlier)):
            if set(map(label_key, names)) <= set(map(label_key, stored)):
                names = list(stored)
        return LabelSet(problem_type, tuple(names))

    def keys_of_each_row(self) -> list[list[str]]:
        """The `label_key` of each row's label, or of its labels if the cells list several."""
        distinct = set(self._count_labels())
        are_several = _are_lists(distinct) or _combine_labels(distinct)
        return [list(map(label_key, _split(c) if are_several else [c])) for c in self.cells]

    def targets(self, labels: LabelSet) -> np.ndarray:
        """Class numbers [rows], 0s and 1s [rows, labels], or scores [rows]."""
        multi = labels.problem_type == "multi_label"
        for cell in (cell for cell in self._counts if not (multi or _tidy(cell))):
            raise self._refusal(cell, "the label is missing. Fill it in, or remove the row.")
        if labels.problem_type == "regression":
            return self._scores()
        listed = {cell: _split(cell) if multi else [cell] for cell in self._counts}
        numbers = {label_key(name): number for number, name in enumerate(labels.names)}
        places = {str(number): number for number in range(len(labels.names))}
        shown = name_some(labels.names, 12)
        keys = {label_key(label) for row in listed.values() for label in row}
        if keys <= places.keys() and not any(map(is_number, numbers)):
            meaning = f"From 0, they stand for {shown}"
            _log.warning("%s has numbers for labels. %s.", self.source, meaning)
            numbers = places
        # Each distinct cell gets its target once.
        targets = np.zeros((len(listed), len(labels.names)) if multi else len(listed), np.float32)
        for index, (cell, row) in enumerate(listed.items()):
            for label in row:
                if (number := numbers.get(label_key(label))) is None:
                    unknown = f"the label {label[:40]!r} is not one of the model's: {shown}"
                    raise self._refusal(cell, f"{unknown}. Mend it, or check --label_column.")
                if multi:
                    targets[index, number] = 1
                else:
                    targets[index] = number
        indexes = {cell: index for index, cell in enumerate(listed)}
        return targets[[indexes[cell] for cell in self.cells]]

    def _scores(self) -> np.ndarray:
        spelt = {cell: cell.strip().replace("−", "-") for cell in self._counts}
        with_commas = [cell for cell in spelt if "," in cell]
        in_thousands = all(re.fullmatch(r"-?[1-9]\d{0,2}(,\d{3})+", spelt[c]) for c in with_commas)
        if with_commas and (in_thousands or any("." in cell for cell in spelt)):
            raise self._refusal(
                with_commas[0],
                f"the comma in {spelt[with_commas[0]]} may mark decimals or thousands. Write the "
                "scores with a decimal point alone.",
            )
        scores = {cell: as_score(text) for cell, text in spelt.items()}
        for cell in (cell for cell, score in scores.items() if not abs(score) < 1e18):
            raise self._refusal(cell, f"the score {spelt[cell][:40]!r} is not a number. Mend it.")
        return np.array([scores[cell] for cell in self.cells], np.float32)

    def _count_labels(self, are_several: bool = False) -> collections.Counter[str]:
        """How many rows have each label. Blank cells have none."""
        counts = collections.Counter[str]()
        for cell, count in self._counts.items():
            for label in _split(cell) if are_several else filter(None, [_tidy(cell)]):
                counts[label] += count
        return counts

    def _find_problem_type(self) -> str:
        """Tells classes, lists of them and scores apart, or refuses labels that may be either."""
        values = self._count_labels()
        distinct, title = set(values), plain_name(self.title)
        if _are_lists(distinct):
            return "multi_label"
        combines_labels, numbers = _combine_labels(distinct), set(filter(is_number, distinct))
        only_joined = combines_labels and any(re.search("[;|]", value) for value in distinct)
        if only_joined or sum(values[number] for number in numbers) < 0.8 * values.total():
            return "multi_label" if combines_labels else "single_label"

        whole = all(re.fullmatch(r"[-+]?\d+", number) for number in numbers)
        if whole and len(numbers) <= _MOST_NUMBERED_CLASSES:
            with_commas = [cell for cell in self._counts if re.fullmatch(r"\s*\d+,0\s*", cell)]
            # No list has the same label twice, so 0,0 shows that the comma marks decimals.
            if with_commas and "0,0" not in with_commas and not re.fullmatch(SCORE_NAMES, title):
                raise self._doubt(with_commas, "numbers or lists", "single_label or multi_label")
            return "single_label"
        if re.fullmatch(SCORE_NAMES, title):
            return "regression"
        examples = sorted(numbers, key=lambda number: (-len(number), number))
        if whole or combines_labels:
            kind = "single_label" if whole else "multi_label"
            raise self._doubt(examples, "scores or classes", f"regression or {kind}")
        codes = examples if re.fullmatch(f"{CLASS_NAMES}|code", title) else _dotted_codes(numbers)
        if codes:
            raise self._doubt(codes, "scores or classes", "regression or single_label")
        return "regression"

    def _doubt(self, examples: Sequence[str], kinds: str, choices: str) -> UserError:
        return UserError(
            f"{self.source}: labels such as {name_some([repr(each) for each in examples], 3)} may "
            f"be {kinds}. Give --problem_type={choices}."
        )

    def _refusal(self, cell: str, problem: str) -> UserError:
        """The error for the first row that has this cell."""
        row = self.table.rows[self.cells.index(cell)]
        where = self.table.where(row)
        if sum(other.line == row.line for other in self.table.rows) > 1:  # JSON on one line.
            where += f", in the row with {name_some([repr(each[:30]) for each in row.cells], 2)}"
        return UserError(f"{where}: {problem}")


def _from_marks(table: Table, columns: Columns, names: Sequence[str]) -> list[str]:
    """For each row, the list of those `names` whose columns have a 1."""
    cells = []
    for row in table.rows:
        marks = [_MARKS.get(label_key(row.cells[number]) or "0") for number in columns]
        if None in marks:
            name = names[marks.index(None)]
            raise UserError(f"{table.where(row)}: column {name} must be 0 or 1.")
        cells.append(json.dumps([name for name, mark in zip(names, marks, strict=True) if mark]))
    return cells


def _from_vectors(cells: list[str]) -> list[str]:
    """Turns cells like [1, 0, 1], which mark labels by their places, into lists like [0, 2]."""
    vectors = {cell: list(map(_tidy, _as_list(cell) or ())) for cell in set(cells)}
    distinct = set(map(tuple, vectors.values()))
    marks_only = {mark for vector in distinct for mark in vector} <= {"0", "1"}
    if not marks_only or len(set(map(len, distinct))) > 1 or len(distinct.pop()) < 2:
        return cells
    return [str([n for n, mark in enumerate(vectors[cell]) if mark == "1"]) for cell in cells]


def _as_list(cell: str) -> list[str] | None:
    """The items of a list as JSON, Python or NumPy prints it. None for any other cell."""
    cell = cell.strip()
    if not (cell.startswith("[") and cell.endswith("]")):
        return None
    with contextlib.suppress(ValueError, RecursionError):
        return [str(label) for label in json.loads(cell)]
    if quoted := re.findall(r"""(['"])(.*?)\1""", cell):
        return [label for _, label in quoted]
    return re.split("," if "," in cell else r"\s+", cell[1:-1].strip())


def _split(cell: str) -> list[str]:
    """The labels in a cell, which is a list or joins them by commas, semicolons or bars."""
    parts = _as_list(cell)
    return list(filter(None, map(_tidy, re.split("[,;|]", cell) if parts is None else parts)))


def _are_lists(values: set[str]) -> bool:
    return bool(values) and all(_as_list(value) is not None for value in values)


def _combine_labels(values: set[str]) -> bool:
    """Whether some join several labels, most of which also occur alone or in another order."""
    joined = [_split(value) for value in values if re.search(r"\w\s*[,;|]\s*\w", value)]
    parts = [part for each in joined for part in each]
    keys = set(map(label_key, values))
    is_reordered = len({frozenset(each) for each in joined}) < len(set(map(tuple, joined)))
    are_alone_too = 2 * sum(label_key(part) in keys for part in parts) > len(parts)
    return are_alone_too or (is_reordered and not all(map(is_number, values)))


def _dotted_codes(numbers: set[str]) -> list[str]:
    """The codes that a score would lose or merge: 1.2.3, or 1.10 beside 1.1."""
    return sorted(
        code
        for number in numbers
        if number.count(".") > 1 or (re.fullmatch(r"\d+\.\d+0", number) and number[:-1] in numbers)
        for code in {number, number.removesuffix("0")} & numbers
    )


def as_score(text: str) -> float:
    """The number that is written with a decimal point or comma, or NaN."""
    try:
        return float(text.replace(",", "."))
    except ValueError:
        return math.nan


def _tidy(label: str) -> str:
    """Undoes what a spreadsheet does: it turns 1 into 1.0, and keeps spaces that nobody sees."""
    label = " ".join(unicodedata.normalize("NFC", label).replace("\u200b", "").split())
    return re.sub(r"^(-?\d+)[.,]0{1,2}$", r"\1", label)


def label_key(label: str) -> str:
    """What all spellings of a label have in common."""
    return re.sub(r"(?<=\w)\.$", "", _tidy(unicodedata.normalize("NFKC", label))).casefold()


def _merge_spellings(counts: Mapping[str, int], source: Source) -> dict[str, int]:
    """Counts each label under its most common spelling."""
    spellings: dict[str, collections.Counter[str]] = collections.defaultdict(collections.Counter)
    for label, count in counts.items():
        spellings[label_key(label)][label] = count
    if mixed := [" = ".join(sorted(each)) for each in spellings.values() if len(each) > 1]:
        _log.warning("%s spells labels in several ways: %s.", source, name_some(mixed))
    return {max(each, key=lambda s: (each[s], s)): each.total() for each in spellings.values()}


def usual_spellings(labels: Iterable[str], source: Source, known: Sequence[str]) -> dict[str, str]:
    """Maps each label to its most common spelling, unless a model has `known` spellings apart."""
    counts = collections.Counter(labels)
    if len(set(map(label_key, known))) < len(set(known)):
        return {label: label for label in counts}
    usual = {label_key(label): label for label in _merge_spellings(counts, source)}
    return {label: usual[label_key(label)] for label in counts}


def balanced_weights(targets: np.ndarray, labels: LabelSet) -> np.ndarray:
    """Weights that give every class, or each label's yes and no, the same share of the loss."""
    if labels.problem_type == "multi_label":
        positives = np.maximum(targets.sum(axis=0), 1)
        return np.asarray(np.maximum(len(targets) - positives, 1) / positives, np.float32)
    counts = np.bincount(targets.astype(int), minlength=len(labels.names))
    return np.asarray(len(targets) / np.count_nonzero(counts) / np.maximum(counts, 1), np.float32)
