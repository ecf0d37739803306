"""An index's passages in LanceDB, which does the keyword search and the vector search.

One table has a row for each passage. Every change makes a new version of it, and readers see only
the version that has the tag `published`. An update moves that tag last, so it is all or nothing.
"""

import contextlib
import dataclasses
import datetime
import importlib.util
import json
import os
import re
import unicodedata
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, Self, TypeVar

import numpy as np
from more_itertools import chunked

from bert_tf.base import files
from bert_tf.base.errors import UserError
from bert_tf.retrieval import filters, ranking

FORMAT_VERSION = 1
# Up to this many passages, vector search is exact.
MOST_EXACT = 50_000
# The languages whose words are reduced to their stems.
STEMMERS = {
    **{"ar": "Arabic", "da": "Danish", "de": "German", "el": "Greek", "en": "English"},
    **{"es": "Spanish", "fi": "Finnish", "fr": "French", "hu": "Hungarian", "it": "Italian"},
    **{"nl": "Dutch", "no": "Norwegian", "pt": "Portuguese", "ro": "Romanian", "ru": "Russian"},
    **{"sv": "Swedish", "ta": "Tamil", "tr": "Turkish"},
}

_TABLE, _PUBLISHED, _SETTINGS = "passages", "published", "bert_tf"
_PACKAGES = ("lancedb", "inscriptis", "mammoth", "markdown_it", "pypdfium2")
_SHOWN = ["id", "title", "text", "start", "end", "page", "fields"]
_SEARCH_EFFORT = 0.75  # From 0 to 1, which looks into every cluster of vectors.
_MOST_UNINDEXED = 1000  # New passages that a large index searches one by one.
_CACHE_BYTES = 1 << 30

_T = TypeVar("_T")
Row = dict[str, Any]


@dataclasses.dataclass(frozen=True)
class Settings:
    """How an index was made. It is stored with each version of the table."""

    model: str
    loading: Mapping[str, Any]  # The arguments that the model is loaded with.
    fingerprint: str
    size: int
    similarity: Literal["cosine", "dot"]
    query_prompt: str
    document_prompt: str
    passage_length: int
    language: str
    # What a `Collection` notes of its input, and fingerprints of the files that were read whole.
    input: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    files: Sequence[str] = ()
    # The number of passages when the vectors were last clustered.
    clustered: int = 0
    format_version: int = FORMAT_VERSION


def table_folder(folder: Path) -> Path:
    return folder / f"{_TABLE}.lance"


class Store:
    """Reads an index. Each call sees the version that is published by then."""

    def __init__(self, folder: Path) -> None:
        if not all(map(importlib.util.find_spec, _PACKAGES)):
            raise UserError(
                "An index needs more packages. In bert-tf's folder: pip install '.[index]'"
            )
        os.environ.setdefault("LANCEDB_LOG", "error")
        import lancedb

        self.folder = folder
        self._open: tuple[int, Any] | None = None  # A published version, and its table.
        with self.explaining_errors():
            session = lancedb.Session(index_cache_size_bytes=_CACHE_BYTES)
            place = folder if files.is_remote(folder) else folder.resolve()
            self._database = lancedb.connect(str(place), session=session)
            is_there = _TABLE in self._database.list_tables().tables
            self._table: Any = self._database.open_table(_TABLE) if is_there else None

    @contextlib.contextmanager
    def explaining_errors(self) -> Iterator[None]:
        try:
            yield
        except UserError:
            raise
        except (OSError, RuntimeError, ValueError) as error:
            reason = " ".join(str(error).split())[:300]
            raise UserError(f"The index in {self.folder} cannot be used: {reason}") from None

    def _published_version(self) -> int | None:
        tags = self._table.tags.list() if self._table is not None else {}
        return tags[_PUBLISHED]["version"] if _PUBLISHED in tags else None

    def _read(self, read: Callable[[Any], _T]) -> _T:
        """Calls `read` with the published table, and again if an update removes that meanwhile."""
        with self.explaining_errors():
            while (version := self._published_version()) is not None:
                try:
                    if (opened := self._open) is None or opened[0] != version:
                        opened = self._open = (
                            version,
                            self._database.open_table(_TABLE, version=version),
                        )
                    return read(opened[1])
                except (OSError, RuntimeError, ValueError):
                    if self._published_version() == version:
                        raise
        raise UserError(f"{self.folder} holds no finished index. `bert-tf index` makes one.")

    def settings(self) -> Settings:
        return self._read(self._settings_of)

    def _settings_of(self, table: Any) -> Settings:
        stored = json.loads(table.schema.field("vector").metadata[_SETTINGS.encode()])
        if stored["format_version"] != FORMAT_VERSION:
            raise UserError(f"{self.folder} is from a newer bert-tf. Upgrade to read it.")
        return Settings(**stored)

    def count(self, condition: str | None = None) -> int:
        """Counts the passages, or those that meet a condition from `filters`."""
        return self._read(lambda table: int(table.count_rows(condition)))

    def documents(self, *columns: str) -> list[list[Any]]:
        """Returns these columns, each with an entry for each document."""
        return self._read(lambda table: _of_documents(table, columns))

    def document(self, name: str) -> Row | None:
        """Returns the `document`, `title` and `fields` that go with an id."""
        first = f"{filters.as_sql({'id': name})} AND {filters.FIRST_PASSAGES}"
        columns = ["id", "document", "title", "fields"]
        rows = self._read(lambda table: table.search().where(first).select(columns).to_list())
        return next((row for row in rows if row["id"] == name), None)

    def search(
        self,
        keywords: str | None,
        vector: np.ndarray | None,
        settings: Settings,
        condition: str | None,
        count: int,
    ) -> list[Row]:
        """Returns the best passages for keywords, a vector or both, each with its `score`."""
        from lancedb.query import MatchQuery

        depth = max(count, ranking.DEPTH)

        def best(query: Any, column: str) -> dict[int, float]:
            query = query.where(condition) if condition else query
            found = query.select([column]).with_row_id(True).limit(depth).to_arrow()
            return dict(zip(found["_rowid"].to_pylist(), found[column].to_pylist(), strict=True))

        def search(table: Any) -> list[Row]:
            halves = []
            if self._settings_of(table).fingerprint != settings.fingerprint:
                raise UserError(f"{self.folder} now holds another model's index. Open it again.")
            if keywords is not None:
                match = MatchQuery(_without_stop_words(as_keywords(keywords), settings), "keywords")  # type: ignore[call-arg]
                halves.append(best(table.search(match), "_score"))
            if vector is not None:
                query = table.search(vector, "vector").distance_type(settings.similarity)
                # Refining scores the candidates again, by their exact vectors.
                found = best(query.search_effort(_SEARCH_EFFORT).refine_factor(1), "_distance")
                halves.append({row: 1 - distance for row, distance in found.items()})
            scores = ranking.fuse(halves[0], halves[1], depth) if len(halves) == 2 else halves[0]
            if not (chosen := sorted(scores, key=lambda row: (-scores[row], row))[:count]):
                return []
            rows = table.take_row_ids(chosen).with_row_id().select(_SHOWN).to_list()
            by_number = {row.pop("_rowid"): row for row in rows}
            return [{**by_number[number], "score": scores[number]} for number in chosen]

        return self._read(search)


class Draft(Store):
    """Changes an index, unseen until `publish`. Add first and remove last; see `begin`."""

    @classmethod
    @contextlib.contextmanager
    def claiming(cls, folder: Path) -> Iterator[Self]:
        """Opens an index, or a new or empty folder, and keeps a second update out of it."""
        with files.claimed(folder, folder / ".update"):
            yield cls(folder)

    @property
    def is_new(self) -> bool:
        with self.explaining_errors():
            return self._published_version() is None

    def begin(self, settings: Settings, published: Collection[int]) -> set[int]:
        """Returns the digests of the documents in the draft, given those that are published.

        What a killed update has added is kept, and so is not embedded twice.
        """
        with self.explaining_errors():
            if self.is_new and (self._table is None or self._settings_of(self._table) != settings):
                schema = _schema(settings.size, _as_metadata(settings))
                self._table = self._database.create_table(_TABLE, schema=schema, mode="overwrite")
            elif self._table.version != self._published_version():
                if (present := set(_of_documents(self._table, ["digest"])[0])).issuperset(
                    published
                ):
                    return present
                self._table.restore(_PUBLISHED)
            return set(published)

    def known_vectors(self, digests: Collection[int]) -> dict[int, np.ndarray]:
        """Returns the vectors of those passages that it has already, by their texts' digests."""
        with self.explaining_errors():
            query = self._table.search().where(f"text_digest IN ({', '.join(map(str, digests))})")
            found = query.select(["text_digest", "vector"]).to_arrow()
        vectors = found["vector"].to_numpy()
        return dict(zip(found["text_digest"].to_pylist(), vectors, strict=True))

    def add(self, rows: Sequence[Row], vectors: np.ndarray) -> None:
        """Adds all the passages of some documents."""
        import pyarrow as pa

        with self.explaining_errors():
            schema = _schema(vectors.shape[1])
            columns = {name: [row[name] for row in rows] for name in rows[0]}
            vector = pa.FixedSizeListArray.from_arrays(vectors.ravel(), vectors.shape[1])
            self._table.add(pa.table({**columns, "vector": vector}, schema))

    def remove(self, digests: Collection[int]) -> None:
        with self.explaining_errors():
            for some in chunked(digests, 100_000):
                self._table.delete(f"digest IN ({', '.join(map(str, some))})")

    def publish(self, settings: Settings) -> None:
        """Brings the engine's indexes up to date, and then shows the draft to readers."""
        from lancedb.index import IvfRq

        with self.explaining_errors():
            table, indexes = self._table, {each.name: each for each in self._table.list_indices()}
            count = table.count_rows()
            # A small index is quickly made anew, and then counts no removed text in its statistics.
            is_anew = count <= MOST_EXACT or count > 4 * settings.clustered
            is_anew |= len(indexes) < 3  # A killed update has dropped them.
            is_due = (
                is_anew or max(i.num_unindexed_rows for i in indexes.values()) > _MOST_UNINDEXED
            )
            for name in indexes if is_anew else ():
                table.drop_index(name)
            if is_due:
                self._tidy()
            if is_anew:
                self._index_words(settings.language)
                settings = dataclasses.replace(settings, clustered=count * (count > MOST_EXACT))
                if settings.clustered:
                    table.create_index("vector", config=IvfRq(distance_type=settings.similarity))
            table.update_field_metadata({"path": "vector", "metadata": _as_metadata(settings)})
            (table.tags.create if self.is_new else table.tags.update)(_PUBLISHED, table.version)
            if is_due:
                self._tidy()

    def _index_words(self, language: str) -> None:
        from lancedb.index import FTS, LabelList

        words = FTS(
            base_tokenizer="icu/split",  # It has dictionaries for Chinese, Japanese and Thai.
            language=STEMMERS.get(language, "English"),
            stem=language in STEMMERS,
            remove_stop_words=False,  # Its list joins all languages', and so has "war" and "die".
            max_token_length=200,
            memory_limit=512,
        )
        self._table.create_index("keywords", config=words)
        self._table.create_index("terms", config=LabelList())

    def _tidy(self) -> None:
        """Merges small files, indexes new rows, and deletes the versions that nobody sees."""
        with warnings.catch_warnings(action="ignore"):  # Of readers, and ours try again.
            self._table.optimize(
                cleanup_older_than=datetime.timedelta(0),
                delete_unverified=not files.is_remote(self.folder),  # No other writer can be here.
                compaction_options={
                    "target_rows_per_fragment": MOST_EXACT,
                    "materialize_deletions_threshold": 0.0,
                },
            )


def as_keywords(text: str) -> str:
    """Gives letters that are written in parts, full-width forms and ligatures their usual form."""
    return unicodedata.normalize("NFKC", text).replace("\xad", "")


def _without_stop_words(query: str, settings: Settings) -> str:
    """Drops words such as "the", which look rare in a small index, but no name such as "Will"."""
    import lancedb

    def kept(word: re.Match[str]) -> str:
        is_name = word[0].isupper() or (word[0].istitle() and word.start() > 0)
        tokens = lancedb.tokenize(word[0], language=language, max_token_length=None, stem=False)
        return word[0] if is_name or list(tokens) else " "

    if not (language := STEMMERS.get(settings.language, "")):
        return query
    rest = re.sub(r"[^\W_]+", kept, query.strip())
    return rest if any(map(str.isalnum, rest)) else query


def _of_documents(table: Any, columns: Sequence[str]) -> list[list[Any]]:
    found = table.search().where(filters.FIRST_PASSAGES).select(list(columns)).to_arrow()
    return [found[name].to_pylist() for name in columns]


def _as_metadata(settings: Settings) -> dict[str, str]:
    return {_SETTINGS: json.dumps(vars(settings))}


def _schema(size: int, metadata: dict[str, str] | None = None) -> Any:
    import pyarrow as pa

    texts = ("id", "source", "title", "text", "keywords", "document")
    numbers = ("digest", "text_digest", "start", "end", "page")
    vector = pa.list_(pa.float32(), size)
    return pa.schema(
        [
            *((name, pa.string()) for name in texts),
            *((name, pa.int64()) for name in numbers),
            ("is_first", pa.bool_()),  # Only a document's first passage has the whole `document`.
            ("fields", pa.json_()),
            ("terms", pa.list_(pa.string())),
            pa.field("vector", vector, metadata=metadata),
        ]
    )
