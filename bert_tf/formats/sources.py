"""Where examples come from: a file, or rows in memory.

Rows are a list of dicts, a pandas or Polars frame, or a Hugging Face dataset. Those libraries are
never imported: each of their tables is known by the method that lists its rows.
"""

import dataclasses
import functools
import glob
import os
from collections.abc import Iterable, Mapping, Sequence, Sized
from pathlib import Path
from typing import Any, Generic, Self, TypeVar

from bert_tf.base import files
from bert_tf.base.errors import UserError, name_some
from bert_tf.base.options import PathName, Patterns, option

_Example = TypeVar("_Example")

# What `train` and `evaluate` take. Frames and datasets are iterables too.
Data = Patterns | Iterable[Any]

# Messages about a `data` argument are written with this flag, which Python users see as `data`.
DATA_FLAG = "train_file"
JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
_TABLE_SUFFIXES = (".csv", ".tsv", *JSON_SUFFIXES, ".parquet", ".xlsx", ".xls")
_KINDS = "a path, a list of dicts, a pandas or Polars frame, or a Hugging Face dataset"


@dataclasses.dataclass(frozen=True)
class Rows:
    """Data in memory, from the argument `name`. A value is plain Python, or None if missing."""

    name: str
    records: list[dict[str, Any]] = dataclasses.field(repr=False)
    # A Hugging Face dataset's classes for each column that has them, in the order of their numbers.
    classes: Mapping[str, Sequence[str]] = dataclasses.field(default_factory=dict)

    def __str__(self) -> str:
        return f"`{self.name}`"


Source = Path | Rows
# Records with named fields, each with its line or its row's number.
Objects = Sequence[tuple[int, dict[str, Any]]]


@dataclasses.dataclass(frozen=True)
class Examples(Generic[_Example]):
    """What a reader returns: the examples of one source, or those at some of its `positions`.

    `lines` and `other_columns` go by position: each example's line, and its unread cells.
    """

    source: Source
    items: list[_Example]
    lines: Sequence[int] = ()
    other_columns: Sequence[tuple[str, Sequence[str]]] = ()
    positions: Sequence[int] | None = None

    def __len__(self) -> int:
        return len(self.items)

    def take(self, chosen: Sequence[int]) -> Self:
        items = [self.items[index] for index in chosen]
        return dataclasses.replace(self, items=items, positions=list(map(self.position, chosen)))

    def position(self, index: int) -> int:
        """Where an item stands among all the examples of its source, from 0."""
        return index if self.positions is None else self.positions[index]


def source_location(source: Source, number: int) -> str:
    """Names a file's line, counted from 1, or a row in memory, counted from 0 as Python does."""
    return f"{source}, row {number}" if isinstance(source, Rows) else f"{source}, line {number}"


def one_source(given: PathName | Rows, flag: str) -> Source:
    """The rows, or the one file that a flag's name or pattern matches."""
    if isinstance(given, Rows):
        return given
    first, *others = files.match_files(given, flag)
    if others:
        raise UserError(f"--{flag} takes one file, but {first} and {others[0]} both match.")
    return first


def file_suffix(path: Path) -> str:
    """The suffix that tells a file's format: ".csv" for DATA.CSV.gz."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def may_be_plain_text(source: Source) -> bool:
    """Whether it is a file whose name does not say that it holds a table."""
    return not isinstance(source, Rows) and file_suffix(source) not in _TABLE_SUFFIXES


def data_option(argument: str, help: str, default: Any = None) -> Any:
    """Declares an option that names files, or in Python gives rows under the name `argument`."""
    return option(default, help, convert=functools.partial(as_rows_or_paths, name=argument))


def as_rows_or_paths(data: Any, name: str) -> Patterns | Rows:
    """Turns a caller's list, frame or dataset into `Rows`. Paths stay as they are."""
    if isinstance(data, str | os.PathLike | Rows):
        return data
    records = _list_rows(data, name)
    if not records:
        raise UserError(f"`{name}` has no rows.")
    if isinstance(data, list | tuple) and all(map(_may_be_a_path, data)):
        return data
    for number, record in enumerate(records):
        if not isinstance(record, Mapping):
            raise UserError(
                f"`{name}`, row {number}: a row must be a dict such as "
                f'{{"text": ..., "label": ...}}, not of type {type(record).__name__}.'
            )
    # What a Hugging Face dataset says of its columns. In a frame, `features` may be just a column.
    features = found if isinstance(found := getattr(data, "features", None), Mapping) else {}
    rows = [
        {str(key): _plain(value, features.get(key)) for key, value in record.items()}
        for record in records
    ]
    return Rows(name, rows, {key: f.names for key, f in features.items() if hasattr(f, "names")})


def _may_be_a_path(item: Any) -> bool:
    """Tells paths from texts: a string with spaces that names no file is a text."""
    if not isinstance(item, str):
        return isinstance(item, os.PathLike)
    is_one_word = len(item.split()) == 1 and len(item.encode()) < 256
    return is_one_word or os.path.exists(item) or bool(glob.glob(item))


def _list_rows(data: Any, name: str) -> list[Any]:
    if isinstance(data, Mapping):
        return _rows_of_columns(data, name)
    if hasattr(type(data), "with_format"):  # A Hugging Face dataset, which may yield arrays.
        return list(data.with_format(None))
    if hasattr(data, "to_dicts"):  # Polars.
        return list(data.to_dicts())
    if hasattr(data, "to_dict") and hasattr(data, "columns"):  # pandas.
        if repeated := [str(column) for column in data.columns[data.columns.duplicated()]]:
            raise UserError(f"`{name}` has the column {repeated[0]!r} twice. Rename one.")
        return list(data.to_dict("records"))
    if isinstance(data, bytes) or not isinstance(data, Iterable):
        raise UserError(f"`{name}` must be {_KINDS}, not of type {type(data).__name__}.")
    return list(data)


def _rows_of_columns(columns: Mapping[Any, Any], name: str) -> list[dict[Any, Any]]:
    """The rows of a dict of columns, such as a slice of a Hugging Face dataset."""
    values = list(columns.values())
    if any(hasattr(value, "features") or hasattr(value, "columns") for value in values):
        splits = name_some([repr(split) for split in columns])
        raise UserError(f"`{name}` holds the splits {splits}. Give one of them.")
    if any(isinstance(value, str | Mapping) or not isinstance(value, Sized) for value in values):
        raise UserError(f"`{name}` must be {_KINDS}, not a single dict.")
    if len(set(map(len, values))) > 1:
        raise UserError(f"The columns of `{name}` differ in length.")
    return [dict(zip(columns, row, strict=True)) for row in zip(*values, strict=True)]


def _plain(value: Any, feature: Any = None) -> Any:
    """The value in Python's own types, with None for every kind of NaN.

    The number of a class becomes the name that its Hugging Face `feature` has, and -1 None.
    """
    if isinstance(value, str):
        return str(value)
    if hasattr(value, "tolist"):  # NumPy's arrays and scalars.
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        items = [_plain(item, getattr(feature, "feature", None)) for item in value]
        return items if isinstance(value, Sequence) else sorted(items, key=str)
    if hasattr(feature, "names") and isinstance(value, int):
        return feature.names[value] if value >= 0 else None
    is_nan = isinstance(value, float) and value != value
    return None if is_nan or type(value).__name__ in ("NAType", "NaTType") else value
