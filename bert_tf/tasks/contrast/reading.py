"""Reads pairs, triplets, scored pairs, labelled texts and judged queries."""

import collections
from collections.abc import Iterable, Sequence

from bert_tf.data.examples import Examples
from bert_tf.data.rows import Source, place
from bert_tf.data.tables import columns
from bert_tf.data.tables import table as tables
from bert_tf.data.tables.columns import ColumnNames
from bert_tf.data.tables.reading import read_table
from bert_tf.data.tables.table import Table, plain_name
from bert_tf.errors import UserError, name_some
from bert_tf.logs import get_logger
from bert_tf.retrieval.documents import Documents
from bert_tf.retrieval.qrels import read_qrels
from bert_tf.tasks.classify import labels
from bert_tf.tasks.contrast.examples import Example, LabelledText, Query, ScoredPair, identity
from bert_tf.tasks.contrast.options import ContrastDataOptions

_log = get_logger(__name__)

_PAIR_NAMES = [
    *(("anchor", "positive"), ("query", "positive"), ("query", "pos"), ("question", "answer")),
    *(("query", "document"), ("query", "passage"), ("query", "answer")),
    *tables.PAIR_NAMES,
]
_NEGATIVE_NAMES = ("negative", "neg", "hardnegative")
_COLUMN_FLAGS = ("text_column", "text_pair_column", "negative_column", "label_column")
_FOR_ONE_LAYOUT = dict.fromkeys((*_COLUMN_FLAGS, "positive_label", "negative_label"))


class ExampleReader:
    """The flags for columns and labels hold for the first table, and for others like it."""

    def __init__(self, options: ContrastDataOptions) -> None:
        self._options, self._judged = options, None
        self._first_layout: list[str] | int | None = None
        if options.queries and options.corpus:
            text_column = ColumnNames.of(options).text_column
            corpus = Documents(options.corpus, "corpus", options, text_column)
            self._judged = Documents(options.queries, "queries", options), corpus

    def read(self, source: Source) -> Examples[Example]:
        if self._judged:
            return Examples(source, self._judged_queries(source, *self._judged))
        options = self._options
        named = [str(getattr(options, flag)) for flag in options.given & set(_COLUMN_FLAGS)]
        names = [name for name in named if not name.isdecimal()]
        names += [*(name for pair in _PAIR_NAMES for name in pair), *_NEGATIVE_NAMES]
        table = read_table(source, options.replace(names=tuple(names)), labelled=True)
        layout = table.header or table.width
        self._first_layout = self._first_layout or layout
        if layout != self._first_layout:
            options = options.replace(**_FOR_ONE_LAYOUT)
        return Examples(source, _examples_of(table, options))

    def _judged_queries(
        self, source: Source, queries: Documents, corpus: Documents
    ) -> list[Example]:
        return [
            Query(
                queries[number],
                tuple(corpus[n] for n, relevance in judged.items() if relevance > 0),
                tuple(corpus[n] for n, relevance in judged.items() if relevance <= 0),
                corpus,
                judged,
            )
            for number, judged in read_qrels(
                source, queries, corpus, self._options.encoding
            ).items()
        ]


def _examples_of(table: Table, options: ContrastDataOptions) -> list[Example]:
    texts, label = _choose_columns(table, options)
    table.check_cells(texts, [] if label is None else [label])
    _log.info(
        "%s: %s rows; text in column %s%s.",
        table.source,
        f"{len(table.rows):,}",
        " and ".join(map(table.title, texts)),
        "" if label is None else f"; label in {table.title(label)}",
    )
    needed = [*texts[:2], *([] if label is None else [label])]  # A triplet may lack its negative.
    rows = [row for row in table.rows if row.filled]
    for row in rows:
        if empty := [number for number in needed if not row.cells[number].strip()]:
            raise UserError(f"{place(table.source, row.line)}: {table.title(empty[0])} is empty.")
    cells = [[row.cells[number] for number in texts] for row in rows]
    if label is None:
        return _grouped((first, [second], others) for first, second, *others in cells)
    names = [row.cells[label].strip() for row in rows]
    if len(texts) == 1:
        return [LabelledText(text, name) for (text,), name in zip(cells, names, strict=True)]
    if options.positive_label or "entailment" in map(str.lower, names):
        return _by_label(cells, names, table, options)
    is_inference = bool(table.header and plain_name(table.header[texts[0]]) == "premise")
    if is_inference or not any(map(tables.is_number, names)):
        raise UserError(
            f"{table.source} has the labels {name_some(sorted(set(names)))}. Give that of the "
            "pairs that belong together as --positive_label, and any opposite as --negative_label."
        )
    filled = Table(table.source, table.header, rows, table.separator)
    scores = labels.to_targets(
        labels.label_cells(filled, [label]), labels.LabelSet("regression", ())
    )
    return [ScoredPair(a, b, float(score)) for (a, b), score in zip(cells, scores, strict=True)]


def _choose_columns(table: Table, options: ContrastDataOptions) -> tuple[list[int], int | None]:
    """The columns of one, two or three texts, and that of the label or score."""
    asked = {
        flag: columns.find_column(table, str(name), flag)
        for flag in _COLUMN_FLAGS
        if (name := getattr(options, flag)) is not None
    }
    if len(set(asked.values())) < len(asked):
        raise UserError(f"{table.source}: one column is named twice. Check --text_column.")
    label, header = asked.pop("label_column", None), list(map(plain_name, table.header or ()))
    texts = list(asked.values()) or _infer_texts(table, header, label)
    if len(texts) == 2 and label is None:
        named = [n for kind in tables.LABEL_NAMES for n, name in enumerate(header) if name in kind]
        others = [n for n in range(table.width) if n not in texts]
        unnamed = [n for n in others if not header and columns.may_hold_labels(table.column(n))]
        label = next((number for number in named + unnamed if number in others), None)
        unread = [n for n in others if n != label and columns.holds_texts(table.column(n))]
        if unread and not asked:
            _log.warning("%s: column %s is not read.", table.source, table.title(unread[0]))
    if len(texts) == 3 and label is not None:
        raise UserError(f"{table.source}: triplets take no --label_column.")
    if len(texts) == 1 and label is None:
        if table.width == 1:
            raise UserError(
                f"{table.source} has one column. It needs pairs or triplets of texts, pairs with "
                "scores, or texts with labels."
            )
        label = columns.infer_label(table, tuple(texts))
    return texts, label


def _infer_texts(table: Table, header: Sequence[str], label: int | None) -> list[int]:
    negatives = [number for number, name in enumerate(header) if name in _NEGATIVE_NAMES]
    for pair in _PAIR_NAMES:
        if set(pair) <= set(header):
            return [*map(header.index, pair), *negatives[:1]]
    found = [n for n in range(table.width) if n != label and columns.holds_texts(table.column(n))]
    named = [number for number, name in enumerate(header) if name in tables.TEXT_NAMES]
    if len(found := found or named[:1]) not in (1, 2, 3):
        raise UserError(
            f"{table.source}: cannot tell which columns hold the texts. Give --text_column and "
            "--text_pair_column."
        )
    return found


def _by_label(
    pairs: list[list[str]], names: list[str], table: Table, options: ContrastDataOptions
) -> list[Example]:
    wanted = options.positive_label, options.negative_label
    if not options.positive_label:
        wanted, names = ("entailment", "contradiction"), list(map(str.lower, names))
    counts = collections.Counter(names)
    for flag in ("positive_label", "negative_label"):
        if (name := getattr(options, flag)) and name not in counts:
            known = name_some(sorted(counts))
            raise UserError(f"--{flag}: {table.source} has no label {name!r}, only {known}.")
    queries = _grouped(
        (first, [second] * (name == wanted[0]), [second] * (name == wanted[1]))
        for (first, second), name in zip(pairs, names, strict=True)
    )
    _log.info(
        "%s: %s pairs are %r. Their first texts have %s negatives; the other rows are not used.",
        table.source,
        f"{counts[str(wanted[0])]:,}",
        wanted[0],
        f"{sum(len(query.negatives) for query in queries if isinstance(query, Query)):,}",
    )
    return queries


def _grouped(rows: Iterable[tuple[str, list[str], list[str]]]) -> list[Example]:
    """Takes a text with positives and negatives. Rows with the same text become one query."""
    groups: dict[str, tuple[str, list[str], list[str]]] = {}
    for text, positives, negatives in rows:
        _, all_positives, all_negatives = groups.setdefault(identity(text), (text, [], []))
        all_positives += positives
        all_negatives += filter(str.strip, negatives)
    return [Query(text, tuple(yes), tuple(no)) for text, yes, no in groups.values() if yes]
