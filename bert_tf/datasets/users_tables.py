"""Reads the training, dev and test tables of one classifier, so that they agree."""

import dataclasses
import logging
from collections.abc import Sequence
from pathlib import Path

from bert_tf.datasets.examples import Examples
from bert_tf.errors import UserError
from bert_tf.tables import labels
from bert_tf.tables.columns import ColumnOptions, choose_columns
from bert_tf.tables.labels import LabelSet
from bert_tf.tables.reading import read_table
from bert_tf.tables.table import TableOptions

_log = logging.getLogger(__name__)


@dataclasses.dataclass
class TableReader:
    """The first labelled file settles `label_set` and `text_columns`, unless a model has."""

    table_options: TableOptions
    column_options: ColumnOptions
    problem_type: str | None = None
    # Those of the model that training starts from.
    earlier_labels: Sequence[str] | None = None
    label_set: LabelSet | None = None
    text_columns: list[str] | None = None

    def read(self, path: Path, labelled: bool) -> Examples:
        mentioned = [*filter(None, vars(self.column_options).values()), *(self.text_columns or [])]
        names = [part for name in mentioned for part in name.split(",") if not part.isdecimal()]
        table = read_table(path, dataclasses.replace(self.table_options, names=(*names,)), labelled)
        if labelled:
            table = dataclasses.replace(table, rows=[row for row in table.rows if row.filled])
            if table.width == 1:
                raise UserError(f"{path} has one column, and so no labels. Check --separator.")
        columns = choose_columns(table, self.column_options, labelled, self.text_columns)
        if self.text_columns is None:
            self.text_columns = [table.header[n] if table.header else "" for n in columns.texts]
        texts = [tuple(row.cells[number] for number in columns.texts) for row in table.rows]
        empty = [
            row.line
            for row, each in zip(table.rows, texts, strict=True)
            if not all(map(str.strip, each))
        ]
        if len(empty) == len(texts) > 1:
            raise UserError(f"{path}: every row has an empty text. Check --text_column.")
        if empty:
            _log.warning("%s: %d empty text(s), the first on line %d.", path, len(empty), empty[0])
        if not labelled:
            return Examples(path, texts, None)
        cells = labels.label_cells(table, columns.labels)
        if self.label_set is None:
            found = labels.find_labels(cells, self.problem_type)
            adopted = found.names and labels.adopt_order(found.names, self.earlier_labels)
            self.label_set = LabelSet(found.problem_type, adopted)
        return Examples(path, texts, labels.to_targets(cells, self.label_set))
