"""The embedding model of an index, which must stay the same for as long as the index lasts."""

import dataclasses
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from bert_tf.base import files
from bert_tf.base.errors import UserError
from bert_tf.base.options import Options, PathName, group, option
from bert_tf.inference import exporting
from bert_tf.inference.engines import Runners
from bert_tf.inference.loading import InferenceModel, LoadOptions, SettingOptions, open_model
from bert_tf.inference.model import LoadedModel, given_model
from bert_tf.retrieval import ranking
from bert_tf.retrieval.collection import Document
from bert_tf.retrieval.passages import split_into_passages
from bert_tf.retrieval.store import Settings

USUAL_PASSAGE_LENGTH = 200
_CHOSEN = ("passage_length", "language", "query_prompt", "document_prompt")
_COPY = "model"  # The folder in an index for a model that is stored nowhere else.


@dataclasses.dataclass(frozen=True, kw_only=True)
class IndexModelOptions(Options):
    """How an index reads and embeds its passages. It keeps these for all its updates."""

    model: PathName | LoadedModel | None = option(
        None, "The embedding model. An index that exists knows its own."
    )
    passage_length: int | None = option(
        None,
        f"The most tokens in a passage. By default {USUAL_PASSAGE_LENGTH}, or as many as the model "
        "reads.",
        16,
    )
    language: str | None = option(
        None, "The code of the language whose words keyword search stems. By default en."
    )
    query_prompt: str | None = option(
        None, "A text to put before each query. By default the model's own."
    )
    document_prompt: str | None = option(
        None, "A text to put before each passage. By default the model's own."
    )
    loading: LoadOptions = group(
        LoadOptions, without=SettingOptions.describe().keys() - {"max_seq_length"}
    )

    def check(self) -> None:
        if self.language is not None and not re.fullmatch("[a-z]{2}", self.language):
            raise UserError(f"--language takes a code such as en, de or zh, not {self.language!r}.")


class IndexModel:
    """Splits documents, and embeds passages and queries, as the index's `settings` say.

    For a new index there are no `earlier` settings, and the options decide them.
    """

    def __init__(self, options: IndexModelOptions, earlier: Settings | None, folder: Path) -> None:
        self._folder = folder
        self._model = model = self._open(options, earlier)
        # Of a text that is too long after all, the mean of all windows counts.
        embedder = model.embedder().with_settings(long_text="whole")
        chosen = {name: options.values()[name] for name in _CHOSEN if name in options.given}
        kept = {name: getattr(earlier, name) for name in _CHOSEN} if earlier else chosen
        for name in (name for name in chosen if chosen[name] != kept[name]):
            raise UserError(
                f"The index in {folder} was made with --{name} {kept[name]!r}. Leave that out, or "
                "make a new index."
            )
        self._runner = model.runner(embedder)
        self._for_queries = embedder.for_role("query", kept.get("query_prompt"))
        self._for_passages = task = embedder.for_role("document", kept.get("document_prompt"))
        self._room = task.max_seq_length - task.tokenizer.sequence_length([task.prompt])
        self.settings = Settings(
            model=_lasting_name(model),
            loading=_load_arguments(model, options),
            fingerprint=model.runners.fingerprint(task),
            size=task.size,
            similarity=ranking.checked_similarity(task.pipeline.similarity),
            query_prompt=self._for_queries.prompt,
            document_prompt=task.prompt,
            passage_length=kept.get("passage_length", min(USUAL_PASSAGE_LENGTH, self._room)),
            language=kept.get("language", "en"),
            clustered=earlier.clustered if earlier else 0,
        )
        if earlier and earlier.fingerprint != self.settings.fingerprint:
            raise UserError(
                f"The index in {folder} was made by another model, or with other settings: "
                f"{earlier.model} as it was then, in {earlier.loading['precision']}. Give that as "
                "--model, or make a new index."
            )
        if self.settings.passage_length > self._room:
            raise UserError(f"--passage_length: this model reads only {self._room} tokens of text.")
        if earlier and _COPY in (earlier.model, self.settings.model):
            self.settings = dataclasses.replace(self.settings, model=earlier.model)

    def _open(self, options: IndexModelOptions, earlier: Settings | None) -> InferenceModel:
        if isinstance(options.model, LoadedModel) or (options.model and not earlier):
            return given_model(options.model, "model", options.loading)
        if not earlier:
            raise UserError("A new index needs an embedding model. Give --model.")
        loading = LoadOptions.from_arguments({**earlier.loading, **options.loading.arguments()})
        if options.model:
            return open_model(options.model, "model", loading)
        try:
            name = self._folder / _COPY if earlier.model == _COPY else earlier.model
            return open_model(name, None, loading)
        except UserError as error:
            advice = f"That is the model of {self._folder}. If it has moved, give it as --model."
            raise UserError(f"{error.shell_message} {advice}") from None

    def keep_copy_if_unsaved(self) -> None:
        if self.settings.model == _COPY:
            exporting.save(self._model, self._folder / _COPY)

    def split(self, document: Document) -> list[tuple[int, int]]:
        """Returns the spans of a document's passages, which leave room for its title if need be."""
        tokenizer, length = self._model.tokenizer, self.settings.passage_length
        beside_title = self._room - len(tokenizer.encode(document.title))
        most_tokens = min(length, max(beside_title, length // 2, 1))
        return split_into_passages(document.text, tokenizer, most_tokens)

    def passage_vectors(self, texts: Sequence[str]) -> np.ndarray:
        vectors = self._for_passages.results(self._runner, [(text,) for text in texts])
        return ranking.checked_vectors(np.array(vectors))

    def query_vector(self, query: str) -> np.ndarray:
        return ranking.checked_vectors(*self._for_queries.results(self._runner, [(query,)]))


def with_title(title: str, passage: str) -> str:
    """Returns what the models and keyword search read: a passage may never name its subject."""
    return passage if passage.startswith(title) else f"{title}\n{passage}"


def _lasting_name(model: InferenceModel) -> str:
    """Returns a name that opens this model from any folder, and after its Hub page has changed."""
    source, runners = model.files.source, model.runners
    is_changed = isinstance(runners, Runners) and runners.weights.changed_weights()
    if is_changed or not files.is_folder(source.folder):
        return _COPY
    if source.revision:
        return f"{source.origin}@{source.revision}"
    return source.origin


def _load_arguments(model: InferenceModel, options: IndexModelOptions) -> dict[str, Any]:
    """Returns the arguments with which `open_model` gives a model that makes the same vectors."""
    arguments = {"max_seq_length": model.task.settings.get("max_seq_length")}
    for name, value in options.loading.files.arguments().items():
        arguments[name] = (
            str(files.absolute(files.named_path(value))) if name.endswith("_file") else value
        )
    return {**arguments, "precision": model.precision}
