"""What `bert_tf.load` and `bert_tf.train` return."""

import functools
import typing
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, overload

import numpy as np

from bert_tf.base import logs
from bert_tf.base.errors import UserError, name_some
from bert_tf.base.options import REQUIRED, PathName, option
from bert_tf.families.config import BertConfig
from bert_tf.formats.sources import Data, as_rows_or_paths
from bert_tf.inference import arguments, explaining, exporting, searching
from bert_tf.inference.explaining import Explanation
from bert_tf.inference.exporting import ExportSummary, FormatOptions
from bert_tf.inference.loading import (
    Exported,
    InferenceModel,
    LoadOptions,
    ModelFileOptions,
    find_files,
    open_model,
)
from bert_tf.reports import evaluation
from bert_tf.reports.results import Hit
from bert_tf.runtime.runner import Runner
from bert_tf.tasks.answer.encoding import Answer
from bert_tf.tasks.classify.encoding import Classification
from bert_tf.tasks.classify.task import ClassifyTask
from bert_tf.tasks.embed.task import Pooling
from bert_tf.tasks.generate.encoding import Generation
from bert_tf.tasks.generate.training import GenerationOptions
from bert_tf.tasks.pretrain.task import Filling
from bert_tf.tasks.relate.encoding import Relations
from bert_tf.tasks.tag.encoding import Entity, Tagging
from bert_tf.tasks.task import Task
from bert_tf.tokenization.wordpiece import Tokenizer

if TYPE_CHECKING:
    import keras

    from bert_tf.layers.encoder import BertEncoder


_Text = str | tuple[str, str]
_Words = str | list[str]
_Entities = Tagging | Iterable[Entity | Sequence[Any] | Mapping[str, Any]]


class LoadedModel:
    """A trained model, which several threads may call at once.

    Each method that predicts gives one result for one input, a list for a list, and an iterator
    for an iterator. `scores` holds the held-out scores of a model that `train` has just made.
    """

    def __init__(
        self,
        trained: InferenceModel,
        scores: Mapping[str, float] | None = None,
        evaluation_defaults: Mapping[str, Any] | None = None,
    ) -> None:
        if not isinstance(trained, Exported):
            from bert_tf.api import layers  # noqa: F401  (so that Keras can load any of our models)

        self._trained, self._evaluation_defaults = trained, evaluation_defaults or {}
        self.scores: dict[str, float] = dict(scores or {})
        self.task: str = trained.task.method
        self.labels: tuple[str, ...] = trained.task.labels
        self.max_seq_length: int = trained.task.max_seq_length
        self.config: BertConfig = trained.task.config
        self.tokenizer: Tokenizer = trained.task.tokenizer

    @functools.cached_property
    def keras_model(self) -> "keras.Model":
        self._trained.watch_for_changes()
        return self._trained.model

    @functools.cached_property
    def encoder(self) -> "BertEncoder":
        self._trained.watch_for_changes()
        encoder: BertEncoder = self._trained.encoder
        return encoder

    def __repr__(self) -> str:
        facts = [self.task, f"{self.config.num_hidden_layers} layers of {self.config.hidden_size}"]
        if self.labels:
            facts.append(f"labels {name_some(self.labels)}")
        shown = [(n, s) for n, s in self.scores.items() if not n.endswith(("loss", "step"))]
        facts += [f"{name} {score:.4f}" for name, score in shown[:4]]
        return f"<LoadedModel {self._trained.name!r}: {'; '.join(facts)}>"

    def predict(self, inputs: Any) -> Any:
        """Does the model's own `task`, whichever that is. A reader takes (question, context)."""
        return self._serve(self.task, inputs)

    @overload
    def classify(self, texts: _Text) -> Classification: ...  # type: ignore[overload-overlap]
    @overload
    def classify(self, texts: Iterator[_Text]) -> Iterator[Classification]: ...
    @overload
    def classify(self, texts: Collection[_Text]) -> list[Classification]: ...
    def classify(self, texts: Any) -> Any:
        """A pair is a tuple of two texts."""
        return self._serve("classify", texts)

    @overload
    def explain(self, texts: _Text, label: str | None = None) -> Explanation: ...  # type: ignore[overload-overlap]
    @overload
    def explain(
        self, texts: Iterator[_Text], label: str | None = None
    ) -> Iterator[Explanation]: ...
    @overload
    def explain(self, texts: Collection[_Text], label: str | None = None) -> list[Explanation]: ...
    def explain(self, texts: Any, label: str | None = None) -> Any:
        """How far each word pushes a classifier to `label`, by default to its own answer."""
        task, runner = self._trained.serving("classify")
        assert isinstance(task, ClassifyTask)

        def explain_all(examples: list[Any]) -> list[Explanation]:
            return [explaining.explain(task, runner, example, label) for example in examples]

        return arguments.serve(texts, task.is_one_input(texts), task.example_of, explain_all)

    @overload
    def tag(self, texts: str) -> Tagging: ...  # type: ignore[overload-overlap]
    @overload
    def tag(self, texts: Iterator[_Words]) -> Iterator[Tagging]: ...
    @overload
    def tag(self, texts: Collection[_Words]) -> list[Tagging]: ...
    def tag(self, texts: Any) -> Any:
        """An item of a list may be a list of words; its offsets count one space between them."""
        return self._serve("tag", texts)

    @overload
    def relate(self, text: str | Tagging, entities: _Entities | None = None) -> Relations: ...  # type: ignore[overload-overlap]
    @overload
    def relate(
        self, text: Iterator[str | Tagging], entities: Iterable[_Entities] | None = None
    ) -> Iterator[Relations]: ...
    @overload
    def relate(
        self, text: Collection[str | Tagging], entities: Iterable[_Entities] | None = None
    ) -> list[Relations]: ...
    def relate(self, text: Any, entities: Any = None) -> Any:
        """The relations among `entities`: a tagger's result, or spans as (start, end, type).

        Without them, `text` is itself a tagger's result, or has one pair in <e1> and <e2>.
        """
        if entities is None:
            return self._serve("relate", text)
        if isinstance(text, str | Tagging):
            return self._serve("relate", (text if isinstance(text, str) else text.text, entities))
        return self._serve(
            "relate", arguments.in_step(text, entities, "texts as lists of entities")
        )

    @overload
    def answer(self, question: str, context: str) -> Answer: ...  # type: ignore[overload-overlap]
    @overload
    def answer(self, question: Collection[str], context: Collection[str]) -> list[Answer]: ...
    @overload
    def answer(self, question: Iterable[str], context: Iterable[str]) -> Iterable[Answer]: ...
    def answer(self, question: Any, context: Any) -> Any:
        """Either may be one text, which then goes with each of the others."""
        if isinstance(question, str) and isinstance(context, str):
            return self._serve("answer", (question, context))
        pairs = arguments.in_step(question, context, "questions as contexts, or one of either")
        return self._serve("answer", pairs)

    @overload
    def generate(  # type: ignore[overload-overlap]
        self,
        texts: str,
        num_beams: int | None = None,
        max_length: int | None = None,
        *,
        length_penalty: float | None = None,
        no_repeat_ngram_size: int | None = None,
    ) -> Generation: ...
    @overload
    def generate(
        self,
        texts: Iterator[str],
        num_beams: int | None = None,
        max_length: int | None = None,
        *,
        length_penalty: float | None = None,
        no_repeat_ngram_size: int | None = None,
    ) -> Iterator[Generation]: ...
    @overload
    def generate(
        self,
        texts: Collection[str],
        num_beams: int | None = None,
        max_length: int | None = None,
        *,
        length_penalty: float | None = None,
        no_repeat_ngram_size: int | None = None,
    ) -> list[Generation]: ...
    def generate(
        self,
        texts: Any,
        num_beams: int | None = None,
        max_length: int | None = None,
        *,
        length_penalty: float | None = None,
        no_repeat_ngram_size: int | None = None,
    ) -> Any:
        """The best output that a search with `num_beams` finds, of up to `max_length` tokens.

        What is not given is as the model was saved: usually 4 beams, and a length that fits its
        training targets.
        """
        options = GenerationOptions.from_arguments(
            {
                "num_beams": num_beams,
                "max_target_length": max_length,
                "length_penalty": length_penalty,
                "no_repeat_ngram_size": no_repeat_ngram_size,
            }
        )
        return self._serve("generate", texts, **options.search_settings)

    @overload
    def fill_mask(self, text: str, top_k: int = 5) -> list[Filling]: ...  # type: ignore[overload-overlap]
    @overload
    def fill_mask(self, text: Iterator[str], top_k: int = 5) -> Iterator[list[Filling]]: ...
    @overload
    def fill_mask(self, text: Collection[str], top_k: int = 5) -> list[list[Filling]]: ...
    def fill_mask(self, text: Any, top_k: int = 5) -> Any:
        """The `top_k` likeliest tokens for the first [MASK], best first; then for the next."""
        searching.check_top_k(top_k)
        return self._serve("fill_mask", text, top_k=top_k)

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
        """The model's own vectors, or else the last layer's mean. A list gives one array.

        `pooling` asks for the plain mean or the [CLS] vector, whatever the model says. `prompt` is
        put before each text, and `prompt_name` picks one of the model's own.
        """
        if pooling not in (None, *typing.get_args(Pooling)):
            raise UserError(f"pooling is {' or '.join(typing.get_args(Pooling))}, not {pooling!r}.")
        task, runner = self._trained.embedder(pooling)
        size = task.size
        vectors = self._serve_with(task.with_prompt(prompt, prompt_name), runner, texts)
        if isinstance(vectors, list):
            return np.array(vectors, np.float32).reshape(-1, size)
        return vectors

    @overload
    def search(  # type: ignore[overload-overlap]
        self,
        queries: str,
        corpus: Iterable[str] | searching.Index | np.ndarray,
        top_k: int = 10,
        *,
        query_prompt: str | None = None,
        document_prompt: str | None = None,
    ) -> list[Hit]: ...
    @overload
    def search(
        self,
        queries: Iterable[str],
        corpus: Iterable[str] | searching.Index | np.ndarray,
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
        """Each query's `top_k` hits, the best first. The prompts are by default the model's own.

        `corpus` is texts or, to search them more than once, their `index`. It may be vectors too.
        """
        searcher = searching.Searcher(self._trained, query_prompt, document_prompt)
        return searching.search(searcher, queries, corpus, top_k)

    def index(self, texts: Iterable[str], *, document_prompt: str | None = None) -> searching.Index:
        """Embeds a corpus, with every window of its long texts, for many calls of `search`."""
        return searching.Searcher(self._trained, None, document_prompt).index(texts)

    def rerank(self, query: str, texts: Iterable[str], *, label: str | None = None) -> list[Hit]:
        """A hit for each text, the best first. A cross-encoder reads the query with each.

        `label` is the class that means relevant, for a classifier whose labels are not 0 and 1.
        """
        return searching.rerank(self._trained, query, texts, label)

    def _serve(self, method: str, given: Any, **settings: Any) -> Any:
        task, runner = self._trained.serving(method)
        return self._serve_with(task.with_settings(**settings), runner, given)

    def _serve_with(self, task: Task, runner: Runner, given: Any) -> Any:
        predict = functools.partial(task.results, runner)
        return arguments.serve(
            given, task.is_one_input(given), task.example_of, predict, task.finish_call
        )

    def evaluate(self, data: Data, **options: Any) -> dict[str, float]:
        """Scores the model as it is now on labelled `data`, with the keys of eval_results.txt.

        `data` is what `train` takes. `options` are those of `train` that say how it is read and
        scored, such as `label_column`. After `train` they are by default as in that call.
        """
        options = {**self._evaluation_defaults, **options}
        with logs.showing_progress():
            by_set = self._trained.evaluate(as_rows_or_paths(data, "data"), options)
            evaluation.log_remarks(by_set)
        return evaluation.as_reported(evaluation.all_scores(by_set), self._trained.step)

    def save(self, output_dir: PathName) -> Path:
        """Writes what a run's `model/` holds, with the weights as they are now.

        The folder must be new or empty, or hold only an earlier saved model, which is replaced.
        """
        with logs.quiet_libraries():
            return exporting.save(self._trained, output_dir)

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
        if dev_file is not None:
            dev_options = {**self._evaluation_defaults, **dev_options}
        options = FormatOptions.from_arguments(
            {
                "output_dir": output_dir,
                "format": format,
                "inputs": inputs,
                "quantize": quantize,
                "dev_file": dev_file,
                "max_score_loss": max_score_loss,
                **dev_options,
            }
        )
        with logs.quiet_libraries():
            return exporting.export(self._trained, options)


# JOINED: Opens a trained model. Whatever can be refused without TensorFlow is refused first.


def load(
    name_or_folder: PathName,
    *,
    max_seq_length: int | None = None,
    long_text: Literal["whole", "windows", "truncate", "head_tail"] | None = None,
    version_2_with_negative: bool | None = None,
    null_score_diff_threshold: float | None = None,
    max_answer_length: int | None = None,
    max_distance: int | None = None,
    max_target_length: int | None = None,
    num_beams: int | None = None,
    length_penalty: float | None = None,
    no_repeat_ngram_size: int | None = None,
    precision: Literal["float32", "bfloat16"] = "float32",
    bert_config_file: PathName | None = None,
    vocab_file: PathName | None = None,
    do_lower_case: bool | None = None,
    normalize_nfc: bool | None = None,
) -> LoadedModel:
    """Loads an output_dir, a Google checkpoint, a Hugging Face folder or name, or an ONNX export.

    The options before `precision`, and the last, are as in training unless given. The three after
    it are for a checkpoint that comes without those files.
    """
    options = LoadOptions.from_arguments(
        {
            "max_seq_length": max_seq_length,
            "long_text": long_text,
            "version_2_with_negative": version_2_with_negative,
            "null_score_diff_threshold": null_score_diff_threshold,
            "max_answer_length": max_answer_length,
            "max_distance": max_distance,
            "max_target_length": max_target_length,
            "num_beams": num_beams,
            "length_penalty": length_penalty,
            "no_repeat_ngram_size": no_repeat_ngram_size,
            "precision": precision,
            "bert_config_file": bert_config_file,
            "vocab_file": vocab_file,
            "do_lower_case": do_lower_case,
            "normalize_nfc": normalize_nfc,
        }
    )
    with logs.quiet_libraries():
        return LoadedModel(open_model(find_files(name_or_folder, None, options), options.precision))


# JOINED: What the functions that use a trained model share.

# Numbers of layers or heads: in a list, or in one string and joined by commas.
Numbers = str | int | Sequence[int]


def model_option() -> Any:
    return option(
        REQUIRED, "The model: an output_dir, a Google checkpoint, or a Hugging Face folder or name."
    )


class GivenModel:
    """A model that is already loaded, or one whose weights are read only once they are needed."""

    config: BertConfig
    tokenizer: Tokenizer

    def __init__(self, model: PathName | LoadedModel, flag: str, options: ModelFileOptions) -> None:
        self._model = model
        self._precision = options.precision if isinstance(options, LoadOptions) else "float32"
        if isinstance(model, LoadedModel):
            loading = LoadOptions if isinstance(options, LoadOptions) else ModelFileOptions
            if too_late := sorted(options.given & loading.describe().keys()):
                raise UserError(f"The model is already loaded. Give --{too_late[0]} to `load`.")
            self.config, self.tokenizer = model.config, model.tokenizer
        else:
            self._files = find_files(model, flag, options)
            self.config, self.tokenizer = self._files.config, self._files.tokenizer

    def load(self) -> InferenceModel:
        if isinstance(self._model, LoadedModel):
            return self._model._trained
        return open_model(self._files, self._precision)


def read_numbers(given: Numbers | None, flag: str, count: int) -> list[int]:
    """With nothing given, all `count` of them."""
    if given is None:
        return list(range(count))
    text = str(given) if isinstance(given, str | int) else ",".join(map(str, given))
    try:
        numbers = [int(part) for part in text.split(",")]
    except ValueError:
        numbers = []
    if not numbers or not all(-count <= number < count for number in numbers):
        raise UserError(
            f"--{flag}={text}: this model has {count}. Give numbers from 0 to {count - 1}, or "
            f"from -1 for the last to -{count}, joined by commas."
        )
    return numbers
