"""Reads the training, dev and test tables of one classifier, so that they agree."""

import dataclasses
from collections.abc import Sequence

from bert_tf import garbage
from bert_tf.data.examples import Examples
from bert_tf.data.rows import Rows, Source, place
from bert_tf.data.tables.columns import ColumnNames, Columns, choose_columns, has_columns
from bert_tf.data.tables.reading import read_table
from bert_tf.data.tables.table import Table, TableOptions
from bert_tf.errors import UserError
from bert_tf.logs import get_logger
from bert_tf.tasks.classify import labels
from bert_tf.tasks.classify.labels import LabelSet
from bert_tf.tasks.classify.results import LabelledTexts

_log = get_logger(__name__)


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

    @garbage.collection_paused()
    def read(self, source: Source, labelled: bool) -> Examples[LabelledTexts]:
        table, asked = self._read_table(source, labelled), self.columns
        if not asked.label_column and self.label_column and has_columns(table, self.label_column):
            asked = dataclasses.replace(asked, label_column=self.label_column)
        columns = choose_columns(table, asked, labelled, self.text_columns)
        if self.text_columns is None:
            self.text_columns = [table.header[n] if table.header else "" for n in columns.texts]
        texts = list(zip(*map(table.column, columns.texts), strict=True))
        _check_for_empty_texts(table, texts)
        lines, others = [row.line for row in table.rows], _other_columns(table, columns)
        if not labelled:
            return Examples(source, [LabelledTexts(each) for each in texts], lines, others)
        cells = labels.label_cells(table, columns.labels)
        if self.label_set is None:
            found = labels.find_labels(cells, self.problem_type)
            # A model's own order keeps its head. A dataset's keeps the meaning of its numbers.
            classes = source.classes.get(cells.title) if isinstance(source, Rows) else None
            in_order = labels.adopt_order(found.names, classes)
            if self.earlier_labels:
                in_order = labels.adopt_order(in_order, self.earlier_labels)
            adopted = in_order if found.names else ()
            self.label_set = LabelSet(found.problem_type, adopted)
        targets = labels.to_targets(cells, self.label_set)
        return Examples(source, list(map(LabelledTexts, texts, targets)), lines, others)

    def _read_table(self, source: Source, labelled: bool) -> Table:
        mentioned = [*filter(None, vars(self.columns).values()), *(self.text_columns or [])]
        names = [part for name in mentioned for part in name.split(",") if not part.isdecimal()]
        table = read_table(source, self.options.replace(names=tuple(names)), labelled)
        if not labelled:
            return table
        if isinstance(source, Rows):
            if table.width == 1:
                raise UserError(
                    f"{source} has only the column {table.title(0)}. It needs one of texts and "
                    "one of labels."
                )
            return table
        if table.width == 1:
            raise UserError(f"{source} has one column, and so no labels. Check --separator.")
        filled = [row for row in table.rows if row.cells[0].strip() or row.filled]
        return dataclasses.replace(table, rows=filled)


def _other_columns(table: Table, used: Columns) -> list[tuple[str, list[str]]]:
    names = table.header or [""] * table.width
    return [
        (names[number] or f"column_{number}", table.column(number))
        for number in range(table.width)
        if number not in (*used.texts, *used.labels)
    ]


def _check_for_empty_texts(table: Table, texts: Sequence[tuple[str, ...]]) -> None:
    rows = zip(table.rows, texts, strict=True)
    empty = [row.line for row, each in rows if not all(map(str.strip, each))]
    if len(empty) == len(texts) > 1:
        raise UserError(f"{table.source}: every row has an empty text. Check --text_column.")
    if empty:
        first = place(table.source, empty[0])
        _log.warning("%s: the first of %d empty text(s).", first, len(empty))
