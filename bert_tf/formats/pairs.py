"""Reads data for embeddings and rerankers: pairs, triplets, scores, labelled texts, judgements."""

import collections
import dataclasses
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from more_itertools import map_reduce

from bert_tf.base.errors import UserError, name_some
from bert_tf.base.logs import get_logger
from bert_tf.base.options import Options, PathName, group, option
from bert_tf.formats import columns
from bert_tf.formats.columns import FIRST_NAMES, LABEL, TEXT, TEXT_NAMES, TEXT_PAIR, Column, Role
from bert_tf.formats.documents import DocumentOptions, Documents, own_documents, read_qrels
from bert_tf.formats.labels import LabelColumn, LabelSet, label_key
from bert_tf.formats.records import read_table
from bert_tf.formats.sources import Examples, Rows, Source, data_option
from bert_tf.formats.table import Columns, Row, Table, is_number, joined, listed, plain_name

_log = get_logger(__name__)

_QUERY_NAMES = (f"(anchor|query|question)(text)?|{FIRST_NAMES}", "text", TEXT_NAMES, "prompt")
_POSITIVE_NAMES = (
    "pos(itive)?(s|ctxs|passages)?|chosen",
    columns.SECOND_NAMES,
    "(answer|response|reply|document|passage|context)(text)?",
    "text|sentence",
)
_NEGATIVE_NAMES = (r"(hard)?neg(ative)?(s|ctxs|passages)?\d*|rejected",)
_SCORE_NAMES = (
    columns.LABEL_NAMES,
    "(similarity|relatedness|relevance)?score|similarity|relevan(ce|t)|isduplicate|quality",
)
_QUERY = TEXT.replace(names=_QUERY_NAMES)
_POSITIVE = TEXT_PAIR.optional.replace(names=_POSITIVE_NAMES, is_awaited=True)
_NEGATIVE = Role("the negatives", "text", "negative_column", _NEGATIVE_NAMES, is_plural=True)
_NEGATIVE = _NEGATIVE.optional.replace(is_awaited=True, is_input=False)
_SCORE = LABEL.optional.replace(title="a score or a label", names=_SCORE_NAMES, is_awaited=True)
# Retrieval data made of questions keeps their short answers beside the passages.
_SHORT_ANSWERS = Role("unread answers", "text", None, ("answers",), is_required=False)
_LABEL_FLAGS = ("positive_label", "negative_label")
_COLUMN_FLAGS = ("text_column", "text_pair_column", "negative_column", "label_column")


class Query(NamedTuple):
    """A text with all that are known to go with it, or not. They are held out together.

    One that was judged against a `corpus` has the `relevance` of documents, by their positions,
    and may be one of them `itself`. `grades` say how relevant each positive is, from 0 to 1.
    """

    text: str
    positives: tuple[str, ...]
    negatives: tuple[str, ...] = ()
    corpus: Documents | None = None
    relevance: dict[int, float] | None = None
    itself: int | None = None
    grades: tuple[float, ...] = ()

    @property
    def relevances(self) -> dict[str, float]:
        """The grade of each distinct text. One that is a positive too is no negative."""
        grades = self.grades or [1.0] * len(self.positives)
        return dict.fromkeys(self.negatives, 0.0) | dict(zip(self.positives, grades, strict=True))


class ScoredPair(NamedTuple):
    """Two texts, which are the more alike the higher their score. Only the scores' order counts."""

    text: str
    other: str
    score: float


class LabelledText(NamedTuple):
    """A text and its class. One with several labels is an example of each."""

    text: str
    label: str


EmbeddingExample = Query | ScoredPair | LabelledText


def duplicate_key(text: str) -> str:
    """What texts that count as duplicates have in common."""
    return " ".join(text.casefold().split())


@dataclasses.dataclass(frozen=True, kw_only=True)
class PairOptions(Options):
    """Which texts belong together: by the columns of a table, or by judgements of a corpus."""

    text_column: Column | None = option(
        None, "The column of the query or the first text, or of the documents in --corpus."
    )
    text_pair_column: Column | None = option(
        None, "The column of the positives: texts that go with the query."
    )
    negative_column: Column | None = option(
        None, "The columns of hard negatives: texts that do not go with the query."
    )
    label_column: Column | None = option(
        None, "The column of a pair's score, or of a label. With none, all pairs belong together."
    )
    positive_label: str | None = option(
        None, "The label of the pairs that belong together. By default it is entailment."
    )
    negative_label: str | None = option(
        None, "The label of the pairs that serve as hard negatives. By default it is contradiction."
    )
    corpus: PathName | Rows | None = data_option(
        "corpus", "Documents with ids. With them the data is relevance judgements, as in BEIR."
    )
    queries: PathName | Rows | None = data_option("queries", "The queries for --corpus, with ids.")
    documents: DocumentOptions = group(DocumentOptions)

    def check(self) -> None:
        if bool(self.corpus) != bool(self.queries):
            raise UserError("--corpus and --queries go together.")
        if self.negative_label and not self.positive_label:
            raise UserError("--negative_label needs --positive_label.")


class PairReader:
    """Reads a run's tables. Its flags for columns and labels hold for those like the first."""

    def __init__(self, options: PairOptions) -> None:
        self._options, self._judged = options, None
        self._first_layout: set[str] | int | None = None
        if options.queries and options.corpus:
            corpus = Documents(options.corpus, "corpus", options.documents)
            self._judged = Documents(options.queries, "queries", options.documents), corpus

    def read(self, source: Source) -> Examples[EmbeddingExample]:
        options, table_options = self._options, self._options.documents.table
        if self._judged:
            return Examples(source, list(self._queries(source, *self._judged)))
        roles = [role.asked(options) for role in (_QUERY, _POSITIVE, _NEGATIVE, _SCORE, LABEL)]
        table = read_table(source, table_options, True, roles)
        layout = set(map(plain_name, table.header or ())) or table.width
        self._first_layout = self._first_layout or layout
        if layout != self._first_layout:
            options = options.replace(**dict.fromkeys((*_COLUMN_FLAGS, *_LABEL_FLAGS)))
        return Examples(source, _examples_of(table.without_empty_rows(), options))

    def _queries(self, qrels: Source, queries: Documents, corpus: Documents) -> Iterator[Query]:
        judgements = read_qrels(qrels, queries, corpus, self._options.documents.table.encoding)
        own = own_documents(queries, corpus, judgements)
        highest = max(max(judged.values()) for judged in judgements.values())
        for n, judged in judgements.items():
            if max(judged.values()) > 0:
                relevant = [at for at in judged if at >= 0 and judged[at] > 0]
                positives = tuple(corpus[at] for at in relevant)
                grades = tuple(judged[at] / highest for at in relevant)
                negatives = tuple(corpus[at] for at in judged if at >= 0 and judged[at] <= 0)
                yield Query(queries[n], positives, negatives, corpus, judged, own.get(n), grades)


def as_queries(examples: Examples[EmbeddingExample]) -> Examples[Query]:
    """Groups scored pairs by their first text. Those with the lowest score are its negatives."""
    items: list[Any] = examples.items
    if isinstance(items[0], LabelledText):
        raise UserError(f"{examples.source} has texts with labels, but a reranker needs pairs.")
    if isinstance(items[0], Query):
        return Examples(examples.source, items)
    low, high = min(pair.score for pair in items), max(pair.score for pair in items)
    if low == high:
        raise UserError(f"{examples.source}: all pairs have one score. Give --label_column=none.")
    queries = []
    for own in map_reduce(items, lambda pair: duplicate_key(pair.text)).values():
        yes = {pair.other: (pair.score - low) / (high - low) for pair in own if pair.score > low}
        no = tuple(pair.other for pair in own if pair.score == low)
        queries.append(Query(own[0].text, tuple(yes), no, grades=tuple(yes.values())))
    return Examples(examples.source, queries)


def _find_columns(table: Table, options: PairOptions) -> list[Columns]:
    """The columns of the query, the positives, the negatives, and the score or the label."""
    texts = [role.asked(options) for role in (_QUERY, _POSITIVE, _NEGATIVE)]
    named = columns.ColumnResolver(table, texts)
    has_pairs = not table.header or all(named.found[role] for role in texts[:2])
    read = sum(map(bool, named.found.values())) + len(named.candidates("text"))
    if not has_pairs and read > 1 and not (texts[0].given and options.label_column is not None):
        raise UserError(
            f"{table.source} has several columns of text. For pairs give --text_column and "
            "--text_pair_column, and any --negative_column; for labelled texts, --text_column and "
            f"--label_column. {named.listing}"
        )
    roles = [*texts, (_SCORE if has_pairs else LABEL).asked(options)]
    found = columns.find_columns(table, [*roles, _SHORT_ANSWERS] if table.header else roles)[:4]
    _, positives, negatives, labels = found
    if negatives and not positives:
        raise UserError(f"{table.source} has negatives, but no positives. Give --text_pair_column.")
    if negatives and labels:
        raise UserError(
            f"{table.source}: triplets take no score or label, but column {table.title(labels[0])} "
            "holds one. If the first of the two texts is always the right one, give "
            "--label_column=none."
        )
    if not (positives or labels):
        raise UserError(
            f"{table.source} needs pairs or triplets of texts, pairs with scores, or texts with "
            "labels. Name their columns with --text_column, --text_pair_column and --label_column."
        )
    return found


def _examples_of(table: Table, options: PairOptions) -> list[EmbeddingExample]:
    """Makes the kind of example that the table's columns and labels call for."""
    query_columns, positives, negatives, label_columns = _find_columns(table, options)
    queries = table.texts(query_columns)
    for numbers in filter(None, (query_columns, positives, label_columns)):
        for row in table.rows:
            if not any(row.cells[number].strip() for number in numbers):
                raise UserError(f"{table.where(row)}: column {table.title(numbers[0])} is empty.")
    if not label_columns:
        yes = (_passages(table, row, positives) for row in table.rows)
        no = ([p for n in negatives for p in _passages(table, row, (n,))] for row in table.rows)
        return list(_grouped(zip(queries, yes, no, strict=True)))
    labels = LabelColumn(table, label_columns)
    if not positives:
        rows = zip(queries, labels.keys_of_each_row(), strict=True)
        return [LabelledText(text, label) for text, each in rows for label in each]
    pairs = list(zip(queries, table.texts(positives), strict=True))
    names = list(map(label_key, labels.cells))
    if options.positive_label or "entailment" in names:
        return list(_by_label(table.source, pairs, names, options))
    if plain_name(table.name(query_columns)) == "premise" or not any(map(is_number, names)):
        raise UserError(
            f"{table.source} has the labels {name_some(sorted(set(names)))}. Give that of the "
            "pairs that belong together as --positive_label, and any opposite as --negative_label. "
            "If all belong together, give --label_column=none."
        )
    scores = labels.targets(LabelSet("regression", ()))
    return [ScoredPair(a, b, float(score)) for (a, b), score in zip(pairs, scores, strict=True)]


def _passages(table: Table, row: Row, numbers: Columns) -> list[str]:
    """The text that the cells make together, or each item of one cell's list."""
    cell = joined(row.cells[number] for number in numbers)
    value = table.value(row, numbers[0]) if len(numbers) == 1 else cell
    value = listed(value)
    items = [_text_of(item) for item in value] if isinstance(value, list) else _text_of(value)
    return table.listed_texts(row, numbers[0], items)


def _text_of(item: Any) -> Any:
    """The text of a passage that is an object with a text and a title. Others stay as they are."""
    is_passage = isinstance(item, dict) and isinstance(item.get("text"), str)
    return joined([str(item.get("title") or ""), item["text"]]) if is_passage else item


def _by_label(
    source: Source, pairs: list[tuple[str, str]], names: list[str], options: PairOptions
) -> list[Query]:
    """Makes positives of the pairs with one label, and negatives of those with another."""
    given, counts = (options.positive_label, options.negative_label), collections.Counter(names)
    for flag, name in zip(_LABEL_FLAGS, given, strict=True):
        if name and label_key(name) not in counts:
            known = name_some(sorted(counts))
            raise UserError(f"--{flag}: {source} has no label {name!r}, only {known}.")
    yes, no = (label_key(n or "") for n in given) if given[0] else ("entailment", "contradiction")
    queries = _grouped(
        (first, [second] * (name == yes), [second] * (name == no))
        for (first, second), name in zip(pairs, names, strict=True)
    )
    negatives = sum(len(query.negatives) for query in queries)
    found = f"{counts[yes]:,} pairs are {yes!r}. Their first texts have {negatives:,} negatives"
    _log.info("%s: %s; the other rows are not used.", source, found)
    return queries


def _grouped(rows: Iterable[tuple[str, list[str], list[str]]]) -> list[Query]:
    """Makes one query of all rows (text, positives, negatives) that have the same text."""
    groups: dict[str, tuple[str, list[str], list[str]]] = {}
    for text, positives, negatives in rows:
        _, all_positives, all_negatives = groups.setdefault(duplicate_key(text), (text, [], []))
        all_positives += positives
        all_negatives += negatives
    if alone := sum(not positives for _, positives, _ in groups.values()):
        _log.info("Leaving out %s text(s) that have no positive.", f"{alone:,}")
    return [Query(text, tuple(yes), tuple(no)) for text, yes, no in groups.values() if yes]
