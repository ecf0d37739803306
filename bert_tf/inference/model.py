"""`bert_tf.load`, and the model that it and `bert_tf.train` return."""

import functools
import typing
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, overload

import numpy as np

from bert_tf.base import logs
from bert_tf.base.errors import UserError, name_some
from bert_tf.base.options import PathName
from bert_tf.checkpoints.model_files import ModelFileOptions
from bert_tf.formats.sources import Data, as_rows_or_paths
from bert_tf.inference import arguments, explaining, exporting, searching
from bert_tf.inference.arguments import one_or_many
from bert_tf.inference.engines import KerasEngine
from bert_tf.inference.explaining import Explanation
from bert_tf.inference.exporting import ExportSummary, FormatOptions
from bert_tf.inference.loading import InferenceModel, LoadOptions, open_model
from bert_tf.inference.searching import Index, Searcher
from bert_tf.reports import evaluation
from bert_tf.reports.results import Hit
from bert_tf.runtime.runner import Runner
from bert_tf.tasks import registry
from bert_tf.tasks.answer.encoding import Answer
from bert_tf.tasks.classify.encoding import Classification
from bert_tf.tasks.classify.task import ClassifyTask
from bert_tf.tasks.embed.task import Pooling
from bert_tf.tasks.generate.encoding import Generation
from bert_tf.tasks.generate.task import GenerationOptions
from bert_tf.tasks.pretrain.task import USUAL_TOP_K, Filling
from bert_tf.tasks.relate.encoding import Relations
from bert_tf.tasks.tag.encoding import Entity, Tagging
from bert_tf.tasks.task import Tally, Task

if TYPE_CHECKING:
    import keras

    from bert_tf.layers.encoder import BertEncoder

_Text = str | tuple[str, str]
_Entities = Tagging | Iterable[Entity | Sequence[Any] | Mapping[str, Any]]


def load(name_or_folder: PathName, **options: Any) -> "LoadedModel":
    """Loads an output_dir, a Google checkpoint, a Hugging Face folder or name, or an ONNX export.

    Its settings, such as `max_seq_length` or `num_beams`, are as in training unless they are given.
    """
    with logs.quiet_libraries():
        return LoadedModel(open_model(name_or_folder, None, LoadOptions.from_arguments(options)))


class LoadedModel:
    """A trained model, which several threads may call at once.

    Each method that predicts gives one result for one input, a list for a list, and an iterator
    for an iterator. `scores` holds the held-out scores of a model that `train` has just made.
    """

    def __init__(
        self,
        model: InferenceModel,
        scores: Mapping[str, float] | None = None,
        evaluation_defaults: Mapping[str, Any] | None = None,
    ) -> None:
        self._model, self._evaluation_defaults = model, dict(evaluation_defaults or {})
        self.scores = dict(scores or {})
        self.task: str = model.task.method
        self.labels: tuple[str, ...] = model.task.labels
        self.max_seq_length: int = model.task.max_seq_length
        self.config, self.tokenizer = model.config, model.tokenizer

    def __repr__(self) -> str:
        facts = [self.task, f"{self.config.num_hidden_layers} layers of {self.config.hidden_size}"]
        if self.labels:
            facts.append(f"labels {name_some(self.labels)}")
        shown = [(n, s) for n, s in self.scores.items() if not n.endswith(("loss", "step"))]
        facts += [f"{name} {score:.4f}" for name, score in shown[:4]]
        return f"<LoadedModel {self._model.name!r}: {'; '.join(facts)}>"

    @property
    def keras_model(self) -> "keras.Model":
        """The whole Keras model. If you train it, predictions and `save` use the new weights."""
        return self._watched_engine().model

    @property
    def encoder(self) -> "BertEncoder":
        """The Keras model without its head, to build on."""
        return self._watched_engine().encoder

    def predict(self, inputs: Any) -> Any:
        """Does the model's own `task`, whichever that is. A reader takes (question, context)."""
        return self._run(self.task, inputs)

    @one_or_many
    def classify(self, texts: _Text) -> Classification:
        """Classifies or scores a text, or a pair as a tuple of two texts."""
        return self._run("classify", texts)

    @one_or_many
    def explain(self, texts: _Text, label: str | None = None) -> Explanation:
        """Says how far each word pushes a classifier to `label`, by default to its own answer."""
        task, runner = self._model.serving(ClassifyTask)
        explain = functools.partial(explaining.explain, task, runner, label=label)
        return arguments.map_inputs(texts, task, lambda examples: map(explain, examples))

    @one_or_many
    def tag(self, texts: str) -> Tagging:
        """Tags each word, and finds the entities.

        An item of a list may be a list of words. Its offsets count one space between them.
        """
        return self._run("tag", texts)

    @one_or_many
    def relate(
        self, text: str | Tagging, entities: _Entities | Iterable[_Entities] | None = None
    ) -> Relations:
        """Finds the relations among `entities`: a tagger's result, or spans as (start, end, type).

        Without them, `text` is itself a tagger's result, or has one pair in <e1> and <e2>.
        """
        if entities is None:
            return self._run("relate", text)
        if isinstance(text, str | Tagging):
            return self._run("relate", (text if isinstance(text, str) else text.text, entities))
        pairs = arguments.zip_inputs(text, entities, "texts as lists of entities")
        return self._run("relate", pairs)

    @overload
    def answer(self, question: str, context: str) -> Answer: ...  # type: ignore[overload-overlap]
    @overload
    def answer(self, question: Collection[str], context: Collection[str]) -> list[Answer]: ...
    @overload
    def answer(self, question: Iterable[str], context: Iterable[str]) -> Iterable[Answer]: ...
    def answer(self, question: Any, context: Any) -> Any:
        """Finds the answer in the context. One text on either side goes with all on the other."""
        if isinstance(question, str) and isinstance(context, str):
            return self._run("answer", (question, context))
        pairs = arguments.zip_inputs(question, context, "questions as contexts, or one of either")
        return self._run("answer", pairs)

    @one_or_many
    def generate(
        self,
        texts: str,
        num_beams: int | None = None,
        max_length: int | None = None,
        *,
        length_penalty: float | None = None,
        no_repeat_ngram_size: int | None = None,
    ) -> Generation:
        """Generates an output of up to `max_length` tokens, by a search with `num_beams`.

        What is not given is as the model was saved: usually 4 beams, and a length that fits its
        training targets.
        """
        search = GenerationOptions.from_arguments(
            {"num_beams": num_beams, "max_target_length": max_length},
            length_penalty=length_penalty,
            no_repeat_ngram_size=no_repeat_ngram_size,
        )
        return self._run("generate", texts, **search.arguments())

    @one_or_many
    def fill_mask(self, text: str, top_k: int = USUAL_TOP_K) -> list[Filling]:
        """Lists the `top_k` likeliest tokens for the first [MASK], then for the next, and so on."""
        arguments.check_top_k(top_k)
        return self._run("fill_mask", text, top_k=top_k)

    @overload
    def embed(
        self,
        texts: Iterator[_Text],
        pooling: Pooling | None = None,
        *,
        prompt: str | None = None,
        prompt_name: str | None = None,
    ) -> Iterator[np.ndarray]: ...
    @overload
    def embed(
        self,
        texts: _Text | Collection[_Text],
        pooling: Pooling | None = None,
        *,
        prompt: str | None = None,
        prompt_name: str | None = None,
    ) -> np.ndarray: ...
    def embed(
        self,
        texts: Any,
        pooling: Pooling | None = None,
        *,
        prompt: str | None = None,
        prompt_name: str | None = None,
    ) -> Any:
        """Gives the model's own vectors, or else the last layer's mean. A list gives [texts, size].

        `pooling` asks for the plain mean or the [CLS] vector, whatever the model says. `prompt` is
        put before each text, and `prompt_name` picks one of the model's own.
        """
        if pooling not in (None, *typing.get_args(Pooling)):
            raise UserError(f"pooling is {' or '.join(typing.get_args(Pooling))}, not {pooling!r}.")
        task, runner = self._model.embedder(pooling)
        size = task.size
        vectors = _results(task.with_prompt(prompt, prompt_name), runner, texts)
        if isinstance(vectors, list):
            return np.array(vectors, np.float32).reshape(-1, size)
        return vectors

    @overload
    def search(  # type: ignore[overload-overlap]
        self,
        queries: str,
        corpus: Iterable[str] | Index | np.ndarray,
        top_k: int = 10,
        *,
        query_prompt: str | None = None,
        document_prompt: str | None = None,
    ) -> list[Hit]: ...
    @overload
    def search(
        self,
        queries: Iterable[str],
        corpus: Iterable[str] | Index | np.ndarray,
        top_k: int = 10,
        *,
        query_prompt: str | None = None,
        document_prompt: str | None = None,
    ) -> list[list[Hit]]: ...
    def search(
        self,
        queries: Any,
        corpus: Any,
        top_k: int = 10,
        *,
        query_prompt: str | None = None,
        document_prompt: str | None = None,
    ) -> Any:
        """Finds each query's `top_k` hits, best first. The prompts are by default the model's own.

        `corpus` is texts or, to search them more than once, their `index`. It may be vectors too.
        """
        searcher = Searcher(self._model, query_prompt, document_prompt)
        arguments.check_top_k(top_k)
        if isinstance(queries, str):
            return searcher.search([queries], searcher.index(corpus), top_k)[0]
        queries = arguments.as_texts(queries, "`queries`")
        return searcher.search(queries, searcher.index(corpus), top_k)

    def index(self, texts: Iterable[str], *, document_prompt: str | None = None) -> Index:
        """Embeds a corpus, with every window of its long texts, for many calls of `search`."""
        return Searcher(self._model, None, document_prompt).index(texts)

    def rerank(self, query: str, texts: Iterable[str], *, label: str | None = None) -> list[Hit]:
        """Gives a hit for each text, the best first. A cross-encoder reads the query with each.

        `label` is the class that means relevant, for a classifier whose labels are not 0 and 1.
        """
        return searching.rerank(self._model, query, texts, label)

    def evaluate(self, data: Data, **options: Any) -> dict[str, float]:
        """Scores the model as it is now on labelled `data`, with the keys of eval_results.txt.

        `data` is what `train` takes. `options` are those of `train` that say how it is read and
        scored, such as `label_column`. After `train` they are by default as in that call.
        """
        options = self._evaluation_defaults | options
        with logs.showing_progress():
            by_set = self._model.evaluate(as_rows_or_paths(data, "data"), options)
            evaluation.log_remarks(by_set)
        return evaluation.as_reported(evaluation.all_scores(by_set), self._model.step)

    def save(self, output_dir: PathName) -> Path:
        """Writes what a run's `model/` holds, with the weights as they are now.

        The folder must be new or empty, or hold only an earlier saved model, which is replaced.
        """
        with logs.quiet_libraries():
            return exporting.save(self._model, output_dir)

    def export(
        self,
        output_dir: PathName,
        format: Literal["saved_model", "onnx", "huggingface", "google"] = "saved_model",
        *,
        inputs: Literal["text", "ids"] | None = None,
        quantize: Literal["none", "int8"] = "none",
        dev_file: Data | None = None,
        max_score_loss: float | None = None,
        **dev_options: Any,
    ) -> ExportSummary:
        """Writes the model for another program, loads that back, and compares it with this one.

        `inputs="ids"` leaves the tokenizer out of a SavedModel. The other options are for ONNX.
        With `dev_file` both are scored, and the export is refused if it loses more than
        `max_score_loss`. `dev_options` say how that data is read, as for `evaluate`.
        """
        options = FormatOptions.from_arguments(
            dev_options if dev_file is None else self._evaluation_defaults | dev_options,
            output_dir=output_dir,
            format=format,
            inputs=inputs,
            quantize=quantize,
            dev_file=dev_file,
            max_score_loss=max_score_loss,
        )
        with logs.quiet_libraries():
            return exporting.export(self._model, options)

    def _run(self, method: str, given: Any, **settings: Any) -> Any:
        task, runner = self._model.serving(registry.by_method()[method])
        return _results(task.with_settings(**settings), runner, given)

    def _watched_engine(self) -> KerasEngine:
        engine = self._model.keras("show its layers")
        engine.watch_for_changes()
        return engine


def _results(task: Task, runner: Runner, given: Any) -> Any:
    tally = Tally()
    predict = functools.partial(task.results, runner, tally=tally)
    return arguments.map_inputs(given, task, predict, finish=lambda: task.warn(tally))


def given_model(
    given: PathName | LoadedModel, flag: str, options: LoadOptions | ModelFileOptions | None = None
) -> InferenceModel:
    """Opens the model that an argument names, unless the argument is one that is loaded."""
    if not isinstance(given, LoadedModel):
        return open_model(given, flag, options)
    if options and (too_late := sorted(options.arguments(LoadOptions))):
        raise UserError(f"The model is already loaded. Give --{too_late[0]} to `load`.")
    return given._model
