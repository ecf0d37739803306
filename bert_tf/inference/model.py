"""`bert_tf.load`, and the model that it and `bert_tf.train` return."""

import functools
import itertools
import numbers
import typing
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set, Sized
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, TypeVar

import numpy as np
from more_itertools import chunked

from bert_tf.base import logs
from bert_tf.base.errors import UserError, name_some
from bert_tf.base.options import PathName
from bert_tf.checkpoints.model_files import ModelFileOptions
from bert_tf.formats.sources import Data, as_rows_or_paths
from bert_tf.inference import explaining, exporting
from bert_tf.inference.explaining import Explanation
from bert_tf.inference.exporting import ExportSummary, FormatOptions
from bert_tf.inference.loading import InferenceModel, LoadOptions, open_model
from bert_tf.inference.searching import CrossEncoder, Index, Searcher
from bert_tf.reports import evaluation
from bert_tf.reports.results import Hit
from bert_tf.runtime.runner import Runner
from bert_tf.tasks import registry
from bert_tf.tasks.answer.task import Answer
from bert_tf.tasks.classify.task import Classification, ClassifyTask
from bert_tf.tasks.classify.zero_shot import Labels
from bert_tf.tasks.embed.task import Pooling
from bert_tf.tasks.generate.task import Generation, GenerationOptions
from bert_tf.tasks.pretrain.task import USUAL_TOP_K, Filling
from bert_tf.tasks.relate.task import Relations
from bert_tf.tasks.tag.task import Entity, Tagging
from bert_tf.tasks.task import Tally, Task, as_text

if TYPE_CHECKING:
    import keras

    from bert_tf.layers.encoder import BertEncoder

_log = logs.get_logger(__name__)

_T = TypeVar("_T")
# docs/generate.py spells out a method that has it, as overloads in bert_tf/__init__.pyi.
OneOrMany: TypeAlias = _T | Iterable[_T]
TextOrPair = str | tuple[str, str]
Entities = Tagging | Iterable[Entity | Sequence[Any] | Mapping[str, Any]]
_Predict = Callable[[Runner, Any], Any]

_READ_AHEAD = 256  # The most inputs that are taken from an iterator before their results.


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
    def engine(self) -> str:
        """What predicts: "onnxruntime", "openvino" or "tensorflow"."""
        return self._model.runners.engine

    @property
    def keras_model(self) -> "keras.Model":
        """The whole Keras model. If you train it, predictions and `save` use the new weights."""
        return self._model.weights("show its layers", to_lend=True).model

    @property
    def encoder(self) -> "BertEncoder":
        """The Keras model without its head, to build on."""
        return self._model.weights("show its layers", to_lend=True).encoder

    def encoder_inputs(self, texts: Iterable[TextOrPair]) -> dict[str, np.ndarray]:
        """Gives the `encoder`'s padded `input_ids`, `input_mask` and `segment_ids`, a row a text.

        A text that is longer than `max_seq_length` is cut, with a warning.
        """
        task = self._model.embedder("mean").with_settings(
            max_seq_length=self.max_seq_length, long_text="truncate"
        )
        _check_collection(texts := [texts] if isinstance(texts, str) else texts)
        if not (examples := [task.example_of(each, f"Item {n}") for n, each in enumerate(texts)]):
            raise UserError("`texts` is empty.")
        encoded = task.encode(examples)
        if cut := sum(encoded.details):
            _log.warning("%d text(s) are cut to %d tokens.", cut, self.max_seq_length)
        batch = encoded.sequences.take(np.arange(len(examples)))
        return {n: batch[n].astype(np.int32) for n in ("input_ids", "input_mask", "segment_ids")}

    def predict(self, inputs: Any) -> Any:
        """Does the model's own `task`, whichever that is. A reader takes (question, context)."""
        return self._run(self.task, inputs)

    def classify(
        self, texts: OneOrMany[TextOrPair], labels: Labels | None = None
    ) -> OneOrMany[Classification]:
        """Classifies or scores a text, or a pair as a tuple of two texts.

        An embedding or an entailment model needs `labels`: names, or a description for each name.
        """
        if labels is None:
            return self._run("classify", texts)
        return _results(self._model, self._model.zero_shot(labels), texts)

    def explain(
        self, texts: OneOrMany[TextOrPair], label: str | None = None
    ) -> OneOrMany[Explanation]:
        """Says how far each word pushes a classifier to `label`, by default to its own answer."""
        task = self._model.serving(ClassifyTask)
        explain = functools.partial(explaining.explain, task, label=label)
        return _results(self._model, task, texts, explain)

    def tag(self, texts: OneOrMany[str]) -> OneOrMany[Tagging]:
        """Tags each word, and finds the entities.

        An item of a list may be a list of words. Its offsets count one space between them.
        """
        return self._run("tag", texts)

    def relate(
        self, text: OneOrMany[str | Tagging], entities: OneOrMany[Entities] | None = None
    ) -> OneOrMany[Relations]:
        """Finds the relations among `entities`: a tagger's result, or spans as (start, end, type).

        Without them, `text` is itself a tagger's result, or has one pair in <e1> and <e2>.
        """
        if entities is None:
            return self._run("relate", text)
        if isinstance(text, str | Tagging):
            return self._run("relate", (text if isinstance(text, str) else text.text, entities))
        pairs = _zip_inputs(text, entities, "texts as lists of entities")
        return self._run("relate", pairs)

    def answer(
        self, question: OneOrMany[str], context: OneOrMany[str], top_k: int | None = None
    ) -> OneOrMany[Answer]:
        """Finds the answer in the context. One text on either side goes with all on the other.

        With `top_k`, each question gets a list of up to so many answers, the best first.
        """
        if top_k is not None:
            check_top_k(top_k)
        if isinstance(question, str) and isinstance(context, str):
            return self._run("answer", (question, context), top_k=top_k)
        pairs = _zip_inputs(question, context, "questions as contexts, or one of either")
        return self._run("answer", pairs, top_k=top_k)

    def generate(
        self,
        texts: OneOrMany[str],
        num_beams: int | None = None,
        max_length: int | None = None,
        *,
        length_penalty: float | None = None,
        no_repeat_ngram_size: int | None = None,
    ) -> OneOrMany[Generation]:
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

    def fill_mask(self, text: OneOrMany[str], top_k: int = USUAL_TOP_K) -> OneOrMany[list[Filling]]:
        """Lists the `top_k` likeliest tokens for the first [MASK], then for the next, and so on."""
        check_top_k(top_k)
        return self._run("fill_mask", text, top_k=top_k)

    def embed(
        self,
        texts: OneOrMany[TextOrPair],
        pooling: Pooling | None = None,
        *,
        prompt: str | None = None,
        prompt_name: str | None = None,
    ) -> OneOrMany[np.ndarray]:
        """Gives the model's own vectors, or else the last layer's mean. A list gives [texts, size].

        `pooling` asks for the plain mean or the [CLS] vector, whatever the model says. `prompt` is
        put before each text, and `prompt_name` picks one of the model's own.
        """
        if pooling not in (None, *typing.get_args(Pooling)):
            raise UserError(f"pooling is {' or '.join(typing.get_args(Pooling))}, not {pooling!r}.")
        task = self._model.embedder(pooling)
        size = task.size
        vectors = _results(self._model, task.with_prompt(prompt, prompt_name), texts)
        if isinstance(vectors, list):
            return np.array(vectors, np.float32).reshape(-1, size)
        return vectors

    def search(
        self,
        queries: OneOrMany[str],
        corpus: Iterable[str] | Index | np.ndarray,
        top_k: int = 10,
        *,
        query_prompt: str | None = None,
        document_prompt: str | None = None,
    ) -> OneOrMany[list[Hit]]:
        """Finds each query's `top_k` hits, best first. The prompts are by default the model's own.

        `corpus` is texts or, to search them more than once, their `index`. It may be vectors too.
        """
        searcher = Searcher(self._model, query_prompt, document_prompt)
        check_top_k(top_k)
        asked = [queries] if isinstance(queries, str) else as_texts(queries, "`queries`")
        found = searcher.search(asked, _as_index(corpus, searcher), top_k)
        return found[0] if isinstance(queries, str) else found

    def index(self, texts: Iterable[str], *, document_prompt: str | None = None) -> Index:
        """Embeds a corpus, with every window of its long texts, for many calls of `search`."""
        return _as_index(texts, Searcher(self._model, None, document_prompt))

    def rerank(self, query: str, texts: Iterable[str], *, label: str | None = None) -> list[Hit]:
        """Gives a hit for each text, the best first. A cross-encoder reads the query with each.

        `label` is the class that means relevant, for a classifier whose labels are not 0 and 1.
        A model that is no classifier compares vectors.
        """
        query, texts = as_text(query, "`query`"), as_texts(texts, "`texts`")
        if self.task == ClassifyTask.method:
            return CrossEncoder(self._model, label, "`label`").rerank(query, texts)
        if label is not None:
            raise UserError(f"`label` is for a classifier, and {self._model.name} is none.")
        searcher = Searcher(self._model)
        return searcher.search([query], searcher.index(texts), len(texts))[0] if texts else []

    def evaluate(self, data: Data, **options: Any) -> dict[str, float]:
        """Scores the model as it is now on labelled `data`, with the keys of eval_results.txt.

        `data` is what `train` takes. `options` are those of `train` that say how it is read and
        scored, such as `label_column`. After `train` they are by default as in that call.
        """
        options = self._evaluation_defaults | options
        with logs.showing_progress():
            by_set = self._model.evaluate(as_rows_or_paths(data, "data"), options)
            evaluation.log_remarks(by_set)
        return evaluation.as_reported(evaluation.all_scores(by_set), self._model.runners.step)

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
        task = self._model.serving(registry.by_method()[method])
        return _results(self._model, task.with_settings(**settings), given)


def given_model(
    given: PathName | LoadedModel, flag: str, options: LoadOptions | ModelFileOptions | None = None
) -> InferenceModel:
    """Opens the model that an argument names, unless the argument is one that is loaded."""
    if not isinstance(given, LoadedModel):
        return open_model(given, flag, options)
    if options and (too_late := sorted(options.arguments(LoadOptions))):
        raise UserError(f"The model is already loaded. Give --{too_late[0]} to `load`.")
    return given._model


def _results(model: InferenceModel, task: Task, given: Any, predict: _Predict | None = None) -> Any:
    """Returns a result for one input, a list for a collection, and an iterator for an iterator.

    `predict` stands in for the task's own results. It gets a runner and one example.
    """
    tally = Tally()

    def results(examples: Iterable[Any]) -> Iterator[Any]:
        try:
            for batch in chunked(examples, _READ_AHEAD):
                runner = model.runner(task)  # The weights may change while an iterator is open.
                if predict:
                    yield from (predict(runner, example) for example in batch)
                else:
                    yield from task.results(runner, batch, tally)
        finally:  # The caller may drop an iterator before its end.
            task.warn(tally)

    if task.is_one_input(given):
        [result] = results([task.example_of(given, "The input")])
        return result
    _check_collection(given)
    examples = (task.example_of(each, f"Item {number}") for number, each in enumerate(given))
    return list(results(list(examples))) if isinstance(given, Sized) else results(examples)


def _zip_inputs(firsts: Any, seconds: Any, as_many: str) -> Iterable[tuple[Any, Any]]:
    """Pairs up two arguments. One text on either side goes with all on the other.

    `as_many` ends the error for sides that differ in length.
    """
    many = [side for side in (firsts, seconds) if not isinstance(side, str)]
    for side in many:
        _check_collection(side)

    def pairs() -> Iterator[tuple[Any, Any]]:
        ended = object()
        for found in itertools.zip_longest(*many, fillvalue=ended):
            if any(each is ended for each in found):
                raise UserError(f"There must be as many {as_many}.")
            yield (
                firsts if isinstance(firsts, str) else found[0],
                seconds if isinstance(seconds, str) else found[-1],
            )

    return list(pairs()) if all(isinstance(side, Sized) for side in many) else pairs()


def as_texts(given: Any, name: str) -> list[str]:
    """Checks a collection of texts. `name` is what to call it in an error."""
    if isinstance(given, str):
        raise UserError(f"{name} must be a list of texts, not one text.")
    _check_collection(given)
    return [as_text(text, f"Item {number} of {name}") for number, text in enumerate(given)]


def _as_index(corpus: Any, searcher: Searcher) -> Index:
    """Checks a caller's corpus, and embeds it if it is texts."""
    if isinstance(corpus, np.ndarray) and corpus.dtype.kind == "f":
        corpus = Index(corpus)
    given = corpus.vectors if isinstance(corpus, Index) else as_texts(corpus, "`corpus`")
    if not len(given):
        raise UserError("`corpus` is empty.")
    if isinstance(given, list):
        return searcher.index(given)
    if given.shape[1:] != (searcher.for_vectors.size,):
        raise UserError(
            f"`corpus` has the shape {given.shape}, but this model's vectors have "
            f"{searcher.for_vectors.size} numbers each. Make them with its `index`."
        )
    return corpus


def _check_collection(given: Any) -> None:
    # A dict or a data frame would yield its column names, and a set has no order to keep.
    unsuited = isinstance(given, bytes | Mapping | Set) or hasattr(given, "columns")
    if unsuited or not isinstance(given, Iterable):
        raise UserError(
            f"Give a text, or a list or iterator of them, not a {type(given).__name__}."
        )


def check_top_k(top_k: Any) -> None:
    if isinstance(top_k, bool) or not isinstance(top_k, numbers.Integral) or top_k < 1:
        raise UserError(f"top_k must be a whole number above 0, not {top_k!r}.")
