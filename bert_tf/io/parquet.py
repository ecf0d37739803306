"""Reads Parquet files, with the optional pyarrow."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from bert_tf.errors import UserError

_MARK = b"PAR1"
_BATCH_ROWS = 1024


def is_parquet(path: Path) -> bool:
    """By its name, or by the mark at both its ends."""
    if path.suffix.lower() == ".parquet":
        return True
    with path.open("rb") as file:
        if file.read(len(_MARK)) != _MARK:
            return False
        file.seek(-len(_MARK), os.SEEK_END)
        return file.read() == _MARK


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[Any]:
    try:
        import pyarrow
        import pyarrow.parquet
    except ImportError:
        raise UserError(f"{path} is Parquet, which needs pyarrow: pip install pyarrow") from None
    with path.open("rb") as file:
        try:
            yield pyarrow.parquet.ParquetFile(file)
        except (pyarrow.ArrowException, OSError, UnicodeError) as error:
            reason = " ".join(str(error).split())[:120]
            raise UserError(
                f"{path} is not a whole Parquet file ({reason}). Fetch or write it again."
            ) from None


def outline(path: Path) -> tuple[list[str], int]:
    """The columns' names and the number of rows."""
    with _opened(path) as file:
        return file.schema_arrow.names, file.metadata.num_rows


def read_records(path: Path, columns: list[str] | None = None) -> Iterator[dict[str, Any]]:
    with _opened(path) as file:
        for batch in file.iter_batches(_BATCH_ROWS, columns=columns):
            yield from batch.to_pylist()
