"""The three kinds of examples that embeddings learn from."""

import ast
import collections
import contextlib
import dataclasses
import json
import re
import reprlib
from collections.abc import Iterable
from typing import Any, NamedTuple

from bert_tf.base.errors import UserError, name_some
from bert_tf.base.logs import get_logger
from bert_tf.formats import columns, labels
from bert_tf.formats.columns import Choice, Columns, Role, find_columns
from bert_tf.formats.documents import Documents, own_documents, read_qrels
from bert_tf.formats.records import read_table
from bert_tf.formats.sources import Examples, Source, place
from bert_tf.formats.table import Row, Table, is_number, joined, plain_name
from bert_tf.tasks.contrast.options import EmbedDataOptions


class Query(NamedTuple):
    """A text with all that are known to go with it, or not. They are held out together.

    One that was judged against a `corpus` has the `relevance` of documents, by their positions,
    and may be one of them `itself`.
    """

    text: str
    positives: tuple[str, ...]
    negatives: tuple[str, ...] = ()
    corpus: Documents | None = None
    relevance: dict[int, float] | None = None
    itself: int | None = None


class ScoredPair(NamedTuple):
    """Only the order of the scores counts. The higher, the more alike."""

    text: str
    other: str
    score: float


class LabelledText(NamedTuple):
    """A text with several labels is an example of each."""

    text: str
    label: str


EmbeddingExample = Query | ScoredPair | LabelledText


def duplicate_key(text: str) -> str:
    """Texts that agree in this are duplicates."""
    return " ".join(text.casefold().split())


# JOINED: Reads pairs, triplets, scored pairs, labelled texts and judged queries.

_log = get_logger(__name__)

_QUOTED = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\"""")
_LISTS = "(s|ctxs|passages)?"
_QUERY = columns.TEXT.replace(
    names=(
        f"(anchor|query|question)(text)?|{columns.FIRST_NAMES}",
        "text",
        columns.TEXT_NAMES,
        "prompt",
    )
)
_POSITIVE = columns.TEXT_PAIR.optional.replace(
    names=(
        f"pos(itive)?{_LISTS}|chosen",
        columns.SECOND_NAMES,
        "(answer|response|reply|document|passage|context)(text)?",
        "text|sentence",
    ),
    is_awaited=True,
)
_NEGATIVE = Role(
    "the negatives",
    "text",
    "negative_column",
    (rf"(hard)?neg(ative)?{_LISTS}\d*|rejected",),
    is_required=False,
    is_plural=True,
    is_awaited=True,
    is_input=False,
)
_SCORE = columns.LABEL.optional.replace(
    title="a score or a label",
    names=(
        columns.LABEL_NAMES,
        "(similarity|relatedness|relevance)?score|similarity|relevan(ce|t)|isduplicate|quality",
    ),
    is_awaited=True,
)
# Retrieval data made of questions keeps their short answers beside the passages.
_SHORT_ANSWERS = Role("unread answers", "text", None, ("answers",), is_required=False)
_FOR_ONE_LAYOUT = dict.fromkeys(
    ("text_column", "text_pair_column", "negative_column", "label_column")
    + ("positive_label", "negative_label")
)


class PairReader:
    """The flags for columns and labels hold for the first table, and for others like it."""

    def __init__(self, options: EmbedDataOptions) -> None:
        self._options, self._judged = options, None
        self._first_layout: set[str] | int | None = None
        if options.queries and options.corpus:
            corpus = Documents(options.corpus, "corpus", options)
            self._judged = Documents(options.queries, "queries", options), corpus

    def read(self, source: Source) -> Examples[EmbeddingExample]:
        if self._judged:
            return Examples(source, self._judged_queries(source, *self._judged))
        options = self._options
        known = [
            role.asked(options) for role in (_QUERY, _POSITIVE, _NEGATIVE, _SCORE, columns.LABEL)
        ]
        table = read_table(source, columns.with_names(options, known), labelled=True)
        layout = set(map(plain_name, table.header or ())) or table.width
        self._first_layout = self._first_layout or layout
        if layout != self._first_layout:
            options = options.replace(**_FOR_ONE_LAYOUT)
        filled = dataclasses.replace(table, rows=[row for row in table.rows if row.filled])
        return Examples(source, _examples_of(filled, options))

    def _judged_queries(
        self, source: Source, queries: Documents, corpus: Documents
    ) -> list[EmbeddingExample]:
        judgements = read_qrels(source, queries, corpus, self._options.encoding)
        own = own_documents(queries, corpus, judgements)
        return [
            Query(
                queries[number],
                tuple(corpus[n] for n, relevance in judged.items() if n >= 0 and relevance > 0),
                tuple(corpus[n] for n, relevance in judged.items() if n >= 0 and relevance <= 0),
                corpus,
                judged,
                own.get(number),
            )
            for number, judged in judgements.items()
            if max(judged.values()) > 0
        ]


def _find_columns(table: Table, options: EmbedDataOptions) -> list[Columns]:
    """Those of the query, the positives, the negatives, and the score or the label."""
    texts = [role.asked(options) for role in (_QUERY, _POSITIVE, _NEGATIVE)]
    named = Choice(table, texts)
    has_pairs = not table.header or all(named.found[role] for role in texts[:2])
    read = sum(map(bool, named.found.values())) + len(named.candidates("text"))
    if not has_pairs and read > 1 and not (texts[0].given and options.label_column is not None):
        raise UserError(
            f"{table.source} has several columns of text. For pairs give --text_column and "
            "--text_pair_column, and any --negative_column; for labelled texts, --text_column and "
            f"--label_column. {named.listing}"
        )
    label = (_SCORE if has_pairs else columns.LABEL).asked(options)
    found = find_columns(
        table, [*texts, label, _SHORT_ANSWERS] if table.header else [*texts, label]
    )
    _, positives, negatives, label_columns = found[:4]
    if negatives and not positives:
        raise UserError(f"{table.source} has negatives, but no positives. Give --text_pair_column.")
    if negatives and label_columns:
        raise UserError(
            f"{table.source}: triplets take no score or label, but column "
            f"{table.title(label_columns[0])} holds one. If the first of the two texts is always "
            "the right one, give --label_column=none."
        )
    if not (positives or label_columns):
        raise UserError(
            f"{table.source} needs pairs or triplets of texts, pairs with scores, or texts with "
            "labels. Name their columns with --text_column, --text_pair_column and --label_column."
        )
    return found[:4]


def _examples_of(table: Table, options: EmbedDataOptions) -> list[EmbeddingExample]:
    query_columns, positive_columns, negative_columns, label_columns = _find_columns(table, options)
    queries = table.texts(query_columns)
    for columns in filter(None, (query_columns, positive_columns, label_columns)):  # noqa: F402
        for row in table.rows:
            if not any(row.cells[number].strip() for number in columns):
                where = place(table.source, row.line)
                raise UserError(f"{where}: column {table.title(columns[0])} is empty.")
    if not label_columns:
        return _grouped(
            (
                query,
                _passages(table, row, positive_columns),
                _negatives(table, row, negative_columns),
            )
            for query, row in zip(queries, table.rows, strict=True)
        )
    cells = labels.label_cells(table, label_columns)
    if not positive_columns:
        rows = zip(queries, labels.labels_of_each_row(cells), strict=True)
        return [LabelledText(text, label) for text, each in rows for label in each]
    pairs = list(zip(queries, table.texts(positive_columns), strict=True))
    names = list(map(labels.label_key, cells.cells))
    if options.positive_label or "entailment" in names:
        return _by_label(pairs, names, table, options)
    if plain_name(table.name(query_columns)) == "premise" or not any(map(is_number, names)):
        raise UserError(
            f"{table.source} has the labels {name_some(sorted(set(names)))}. Give that of the "
            "pairs that belong together as --positive_label, and any opposite as --negative_label. "
            "If all belong together, give --label_column=none."
        )
    scores = labels.to_targets(cells, labels.LabelSet("regression", ()))
    return [ScoredPair(a, b, float(score)) for (a, b), score in zip(pairs, scores, strict=True)]


def _negatives(table: Table, row: Row, columns: Columns) -> list[str]:
    return [text for number in columns for text in _passages(table, row, (number,))]


def _passages(table: Table, row: Row, columns: Columns) -> list[str]:
    """The text that the cells make together, or each item of one cell's list."""
    cell = joined(row.cells[number] for number in columns)
    value: Any = cell
    with contextlib.suppress(ValueError, SyntaxError, RecursionError):
        if columns[0] in table.nested and cell[:1] in ("[", "{"):
            value = json.loads(cell)
        elif re.fullmatch(r"\[[\s,]*\]", _QUOTED.sub("", cell)):  # As pandas writes lists in a CSV.
            value = list(map(ast.literal_eval, _QUOTED.findall(cell)))
        elif re.match(r"""\[\{['"]""", cell):
            value = ast.literal_eval(cell)
    items = [_text_of(item) for item in (value if isinstance(value, list) else [value])]
    if None in items:
        raise UserError(
            f"{place(table.source, row.line)}: column {table.title(columns[0])} holds "
            f"{reprlib.repr(value)}, which is neither a text nor a list of texts."
        )
    return [text for text in items if text and text.strip()]


def _text_of(item: Any) -> str | None:
    """A passage may be an object with a text and its title."""
    if isinstance(item, dict) and isinstance(item.get("text"), str):
        return joined([str(item.get("title") or ""), item["text"]])
    return item if isinstance(item, str) else None


def _by_label(
    pairs: list[tuple[str, str]], names: list[str], table: Table, options: EmbedDataOptions
) -> list[EmbeddingExample]:
    wanted = [labels.label_key(n or "") for n in (options.positive_label, options.negative_label)]
    if not options.positive_label:
        wanted = ["entailment", "contradiction"]
    counts = collections.Counter(names)
    for flag in ("positive_label", "negative_label"):
        if (name := getattr(options, flag)) and labels.label_key(name) not in counts:
            known = name_some(sorted(counts))
            raise UserError(f"--{flag}: {table.source} has no label {name!r}, only {known}.")
    queries = _grouped(
        (first, [second] * (name == wanted[0]), [second] * (name == wanted[1]))
        for (first, second), name in zip(pairs, names, strict=True)
    )
    _log.info(
        "%s: %s pairs are %r. Their first texts have %s negatives; the other rows are not used.",
        table.source,
        f"{counts[wanted[0]]:,}",
        wanted[0],
        f"{sum(len(query.negatives) for query in queries if isinstance(query, Query)):,}",
    )
    return queries


def _grouped(rows: Iterable[tuple[str, list[str], list[str]]]) -> list[EmbeddingExample]:
    """Takes a text with positives and negatives. Rows with the same text become one query."""
    groups: dict[str, tuple[str, list[str], list[str]]] = {}
    for text, positives, negatives in rows:
        _, all_positives, all_negatives = groups.setdefault(duplicate_key(text), (text, [], []))
        all_positives += positives
        all_negatives += negatives
    if alone := sum(not positives for _, positives, _ in groups.values()):
        _log.info("Leaving out %s text(s) that have no positive.", f"{alone:,}")
    return [Query(text, tuple(yes), tuple(no)) for text, yes, no in groups.values() if yes]
