"""A trained model in memory: its task, its Keras model, and all that saving it again needs."""

import dataclasses
import hashlib
import os
import zlib
from collections.abc import Mapping
from typing import Any, Literal, NoReturn

import numpy as np

from bert_tf.base import files, startup
from bert_tf.base.errors import UserError, name_some
from bert_tf.base.logs import get_logger
from bert_tf.base.options import Options, PathName, Patterns, option
from bert_tf.batching.windows import LongText
from bert_tf.checkpoints import model_files, names, source
from bert_tf.checkpoints.source import ModelSource
from bert_tf.families.config import BertConfig
from bert_tf.formats.sources import Rows
from bert_tf.reports.evaluation import Evaluation
from bert_tf.runtime.runner import OnnxRunner, Runner, Session
from bert_tf.tasks import registry
from bert_tf.tasks.embed.task import EmbedTask
from bert_tf.tasks.embed.training import ContrastTask
from bert_tf.tasks.generate.training import GenerationOptions
from bert_tf.tasks.task import Task, TrainableTask
from bert_tf.tokenization import tokenizer_files
from bert_tf.tokenization.wordpiece import Tokenizer

_log = get_logger(__name__)

_KEPT_FROM_CONFIG = ("finetuning_task", "sbert_ce_default_activation_function")
_HEAD_KEYS = ("architectures", "id2label", "label2id", "problem_type")
_KERAS_ADAPTER = ("lora_kernel_a", "lora_kernel_b")


@dataclasses.dataclass(frozen=True)
class ModelFiles:
    """All that is stored of a model but its weights. `settings` are for its task."""

    source: ModelSource
    config: BertConfig
    tokenizer: Tokenizer
    settings: Mapping[str, Any]


class InferenceModel:
    """It needs none of its files once it is made."""

    _checksums: Mapping[str, int] = {}  # Of the weights as loaded, once a user has the layers.

    def __init__(self, found: ModelFiles, precision: str = "float32") -> None:
        startup.start_tensorflow()
        from bert_tf.checkpoints import loading
        from bert_tf.layers.base import building

        self.name, self.precision = found.source.name, precision
        heads = registry.known_heads()
        weights = loading.read_weights(found.source, heads)
        task_class = registry.task_of(found.source, weights)
        self.task = task_class(found.config, found.tokenizer, found.settings)
        self.task.adopt_head(found.source, weights)
        if self.task.labels and not found.source.labels():
            _log.warning("%s does not name its labels, so they go by number.", self.name)
        with building(to_be_loaded=True):
            self.model = self.task.build_model(precision)
        self._variables = names.named_variables(self.model, self.task.head)
        stored = {
            name: variable
            for name, variable in self._variables.items()
            if name in weights or not name.startswith(self.task.unused_weights)
        }
        loading.check_fit(stored, weights, self.name)
        loading.assign(stored, weights, self.name)
        self._unused = self._unused_weights(weights)
        self._unrounded = {n: weights[n] for n, v in stored.items() if v.dtype != "float32"}

        self.runner, self._traced_weights = Runner(self.task, self.model), len(self.model.weights)
        self.step = loading.stored_step(found.source)
        self.card = found.source.card()
        self.unread_files = found.source.unread_files()
        self._stored_config, self._stored_names = found.source.head_config(), set(stored)
        self._embedders: dict[str | None, tuple[EmbedTask, Runner]] = {}

    def _unused_weights(self, weights: names.Weights) -> names.Weights:
        """Those of other heads and of unknown layers, which a saved copy carries along."""
        # An optimiser names its state after the weight that it belongs to.
        unused = sorted(
            n for n in weights if n not in self._variables and n.rpartition("/")[0] not in weights
        )
        known = [name for name in unused if names.is_known(name, registry.known_heads())]
        if deeper := [
            name for name in known if not names.is_head(name.removeprefix(names.DECODER))
        ]:
            raise UserError(
                f"{self.name} has more layers than its config says: {name_some(deeper, 1)}."
            )
        if unknown := [name for name in unused if name not in known]:
            _log.warning("%s: not used by this model: %s.", self.name, name_some(unknown))
        return {name: weights[name] for name in unused}

    @property
    def runner(self) -> Runner:
        self._drop_stale_graphs()
        return self._runner

    @runner.setter
    def runner(self, runner: Runner) -> None:
        self._runner = runner

    def _drop_stale_graphs(self) -> None:
        """A graph that was traced before Keras's `enable_lora` would leave the adapters out."""
        if self._checksums and (count := len(self.model.weights)) != self._traced_weights:
            self.runner, self._traced_weights = Runner(self.task, self.model), count
            self._embedders = {}

    @property
    def encoder(self) -> Any:
        return names.encoder_of(self.model)

    def embedder(self, pooling: str | None = None) -> tuple[EmbedTask, Runner]:
        """A runner traces its task, so each way of pooling has one of its own."""
        self._drop_stale_graphs()
        if pooling not in self._embedders:
            task = EmbedTask(self.task.config, self.task.tokenizer, self.task.settings)
            task = task.with_settings(pooling=pooling)
            self._embedders[pooling] = task, Runner(task, self.encoder)
        return self._embedders[pooling]

    def serving(self, method: str) -> tuple[Task, Runner]:
        """Every model serves the task of its head, and embeds."""
        if method == self.task.method:
            return self.task, self.runner
        if method == EmbedTask.method:
            return self.embedder()
        wanted = registry.by_method()[method]
        serves = " and ".join(dict.fromkeys((self.task.method, EmbedTask.method)))
        advice = ""
        if issubclass(wanted, TrainableTask):
            advice = f' {wanted.command} or bert_tf.train("{wanted.name}", ...) trains one.'
        raise UserError(f"{self.name} has no trained head to {method}; it serves {serves}.{advice}")

    @property
    def scorer(self) -> TrainableTask:
        """The task that reads and scores labelled data. An encoder alone goes by its vectors."""
        task = self.task
        if isinstance(task, TrainableTask):
            return task
        return ContrastTask(task.config, task.tokenizer, task.settings)

    def evaluate(self, data: Patterns | Rows, options: Mapping[str, Any]) -> dict[str, Evaluation]:
        checked = self.scorer.evaluation_options.from_arguments(options)
        return self.scorer.evaluate(self.runner, data, checked)

    def require_weights(self, purpose: str) -> None:
        """An export that has none refuses here."""

    def watch_for_changes(self) -> None:
        """Call it before the layers are handed to someone who may train them."""
        if not self._checksums:
            self._checksums = {name: _checksum(v) for name, v in self._variables.items()}

    def _merged_weights(self) -> dict[str, Any]:
        """The model's tensors by name. Keras adds a layer's LoRA adapter to its `kernel`."""
        return names.named_variables(self.model, self.task.head)

    def changed_weights(self) -> set[str]:
        now = self._merged_weights()
        return {name for name, before in self._checksums.items() if _checksum(now[name]) != before}

    def frozen_weights(self) -> list[str]:
        """The names of the weights that the user has made untrainable, other than by LoRA."""
        saved, now = self._stored_names | self.changed_weights(), self._merged_weights()
        plain = {name: v for name, v in self._variables.items() if now[name] is v}
        return sorted(name for name, v in plain.items() if name in saved and not v.trainable)

    def weights(self) -> names.Weights:
        """As they are now, in float32. One that was neither stored nor trained is left out."""
        self._check_all_can_be_saved()
        changed = self.changed_weights()
        own = {
            name: tensor.numpy()
            for name, tensor in self._merged_weights().items()
            if name in self._stored_names or name in changed
        }
        own |= {name: array for name, array in self._unrounded.items() if name not in changed}
        return {name: _widened(array) for name, array in {**own, **self._unused}.items()}

    def _check_all_can_be_saved(self) -> None:
        loaded = set(map(id, self._variables.values()))
        added = [v for v in self.model.weights if id(v) not in loaded]
        if unnamed := [v.path for v in added if v.name not in _KERAS_ADAPTER]:
            raise UserError(
                f"A model folder has no place for the added weights {name_some(unnamed)}. Save "
                'the model with Keras: model.keras_model.save_weights("model.weights.h5").'
            )

    def fingerprint(self, task: EmbedTask) -> str:
        """Of all that decides the vectors that `task` makes with it."""
        now = self._merged_weights()
        used = {n: v for n, v in now.items() if n.startswith(("bert/", names.EMBEDDING))}
        weights = {n: _checksum(v) for n, v in used.items() if not n.startswith(names.POOLER)}
        settings = (task.pipeline.pooling, task.pipeline.normalize, task.pipeline.do_lower_case)
        reading = (task.tokenizer, task.tokenizer.vocabulary.fingerprint, task.length_rule.name)
        facts = (weights, list(map(repr, (*settings, *reading))), task.max_seq_length)
        return hashlib.sha256(repr(facts).encode()).hexdigest()[:16]

    def checksum(self) -> str:
        """Of all its weights but those that no result depends on, which may be random."""
        now = self._merged_weights()
        used = (v for n, v in now.items() if not n.startswith(self.task.unused_weights))
        return hashlib.sha256(repr(list(map(_checksum, used))).encode()).hexdigest()[:16]

    def head_config(self) -> dict[str, Any]:
        content = self.task.head_config()
        kept = list(_KEPT_FROM_CONFIG)
        if self._unused and self.task.method == EmbedTask.method:
            kept += _HEAD_KEYS  # They describe a head that we cannot run, and that a copy keeps.
        if not self.changed_weights():
            kept.append(source.BEST_OF_RUN)
        content |= {key: self._stored_config[key] for key in kept if key in self._stored_config}
        if self.step:
            content[names.STEP_NAME] = self.step
        return content


def _widened(array: np.ndarray) -> np.ndarray:
    return array if array.dtype.kind in "biu" else array.astype(np.float32, copy=False)


def _checksum(variable: Any) -> int:
    return zlib.crc32(variable.numpy().tobytes())


# JOINED: An ONNX export in memory. It predicts as a trained model does, without TensorFlow.


def open_model(found: ModelFiles, precision: str = "float32") -> InferenceModel:
    if not found.source.is_onnx:
        return InferenceModel(found, precision)
    if precision != "float32":
        raise UserError(f"--precision has no effect on {found.source.name}, an ONNX export.")
    return Exported(found)


class Exported(InferenceModel):
    """It has no Keras model, and so refuses whatever needs the layers or the weights."""

    def __init__(self, found: ModelFiles) -> None:
        self.name, self.precision = found.source.name, "float32"
        self._path = found.source.folder / source.ONNX_FILE
        self._session, config = Session(self._path), found.source.head_config()
        named = (task for task in registry.TASKS if task.head.is_named_by(config))
        # A pre-trained model is exported as its encoder.
        has_head = "sequence_output" not in self._session.outputs
        task_class = next(named, None) if has_head else EmbedTask
        if task_class is None:
            raise UserError(f"{found.source.config_file} names no known head. Export it again.")
        self.task = task_class(found.config, found.tokenizer, found.settings)
        self.task.adopt_head(found.source, None)
        self.runner = OnnxRunner(self.task, self._session)
        self.step = int(config.get(names.STEP_NAME, 0))

    def embedder(self, pooling: str | None = None) -> tuple[EmbedTask, Runner]:
        if not isinstance(self.task, EmbedTask):
            self.require_weights("give vectors")
        task = self.task.with_settings(pooling=pooling)
        return task, OnnxRunner(task, self._session)

    def evaluate(self, data: Patterns | Rows, options: Mapping[str, Any]) -> dict[str, Evaluation]:
        by_set = super().evaluate(data, options)
        for evaluation in by_set.values():  # The graph computes no loss.
            for name in ("loss", "eval_loss"):
                evaluation.scores.pop(name, None)
        return by_set

    def fingerprint(self, task: EmbedTask) -> str:
        facts = repr((task.tokenizer, task.length_rule.name, task.max_seq_length)).encode()
        return hashlib.sha256(self._path.read_bytes() + facts).hexdigest()[:16]

    def require_weights(self, purpose: str) -> NoReturn:
        raise UserError(
            f"{self.name} is an ONNX export for {self.task.title}, and cannot {purpose}. Give the "
            "model that it was made from."
        )

    @property
    def encoder(self) -> Any:
        self.require_weights("show its layers")

    def watch_for_changes(self) -> None:
        self.require_weights("show its layers")


# JOINED: Finds a trained model's config, tokenizer and settings, without importing TensorFlow.

_SHORTEST_SEQUENCE = 8
# Published tables of embeddings are rounded up by less than this.
_VOCAB_PADDING = 128


@dataclasses.dataclass(frozen=True, kw_only=True)
class ModelFileOptions(Options):
    bert_config_file: PathName | None = option(
        None, "The model's config, for a checkpoint that comes without one."
    )
    vocab_file: PathName | None = option(
        None, "The model's vocabulary, for a checkpoint that comes without one."
    )
    do_lower_case: bool | None = option(
        None, "Lower-case the text. By default as the model has it."
    )
    normalize_nfc: bool | None = model_files.nfc_option()


@dataclasses.dataclass(frozen=True, kw_only=True)
class SettingOptions(GenerationOptions):
    """Each overrides the setting that a model was trained with."""

    max_seq_length: int | None = option(
        None, "The most tokens in a sequence. By default as in training.", 1
    )
    long_text: LongText | None = option(
        None,
        "How to read a text that is too long. By default as in training, or else whole; `embed` "
        "keeps a published model's length.",
    )
    version_2_with_negative: bool | None = option(
        None, "Let a reader give no answer. By default as in training."
    )
    null_score_diff_threshold: float | None = option(
        None,
        "A reader gives no answer if that scores more than this above its best span. By default "
        "as in training.",
    )
    max_answer_length: int | None = option(
        None, "The most tokens in a reader's answer. By default as in training.", 1
    )
    max_distance: int | None = option(
        None, "The most tokens between two entities to relate. By default as in training.", 0
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class LoadOptions(SettingOptions, ModelFileOptions):
    precision: Literal["float32", "bfloat16"] = option(
        "float32", "The number format. bfloat16 is rougher, and pays only where it is native."
    )


def find_files(name: PathName, flag: str | None, options: ModelFileOptions) -> ModelFiles:
    """`flag` is the option that gave the name, if one did."""
    if not isinstance(name, str | os.PathLike) or not os.fspath(name):
        raise UserError(f"A model is given by its name or folder, not as {name!r}.")
    model = source.locate_to_predict(name, flag)
    _check_run_folder(model, named_as_folder=files.named_path(name).is_dir())
    config_file = options.bert_config_file or model.config_file
    if config_file is None:
        raise UserError(f"{model.name} has no config. Restore it, or give --bert_config_file.")
    config = BertConfig.from_file(config_file)
    tokenizer = _find_tokenizer(model, config, options)

    settings = model.task_settings()
    is_embedder = model.head_config().get("finetuning_task") == "embeddings"
    if is_embedder and settings.get("long_text") == "truncate":
        del settings["long_text"]  # How an early run_embedding trained. Nobody chose it for search.
    if isinstance(options, SettingOptions):
        settings |= {
            n: getattr(options, n) for n in SettingOptions.describe() if n in options.given
        }
        length, positions = options.max_seq_length, config.usable_positions
        if length is not None and not _SHORTEST_SEQUENCE <= length <= positions:
            raise UserError(
                f"--max_seq_length is {length}, but this model takes {_SHORTEST_SEQUENCE} to "
                f"{positions} tokens."
            )
    return ModelFiles(model, config, tokenizer, settings)


def _check_run_folder(model: ModelSource, named_as_folder: bool) -> None:
    """Falling back on another checkpoint, or on labels by number, would give other answers."""
    if model.prefix is None:
        return
    finished = model.folder / source.MODEL_FOLDER
    if named_as_folder and finished.is_dir() and source.finished_model_step(model.folder) is None:
        raise UserError(f"{finished} has no weights. Restore them, or name {model.prefix}.")
    if (model.folder / "run.flags").exists() and not (
        state := source.state_file(model.prefix)
    ).exists():
        raise UserError(f"{state} is missing. It has the labels and settings: restore it.")


def _find_tokenizer(model: ModelSource, config: BertConfig, options: ModelFileOptions) -> Tokenizer:
    head, path = model.head_config(), model.vocab_file
    is_ours = bool({"global_step", source.VOCAB_TOKENS} & head.keys() or (model.prefix and head))
    if options.vocab_file:
        path = model_files.find_vocab_file(options.vocab_file)
    if path is None:
        raise UserError(
            f"{model.name} has no vocab.txt or tokenizer.json. Restore it, or give --vocab_file."
        )
    beside = model.folder / "vocab.txt"
    casing_file = tokenizer_files.casing_file(beside)
    if is_ours and beside.exists() and options.do_lower_case is None and not casing_file.exists():
        raise UserError(f"{casing_file} is missing. Restore it, or give --do_lower_case.")
    stored = tokenizer_files.stored_casing(model.vocab_file) if model.vocab_file else None
    asked = tokenizer_files.Casing(options.do_lower_case, normalize_nfc=options.normalize_nfc)
    tokenizer = tokenizer_files.load_tokenizer(path, asked, stored)

    tokens = len(tokenizer.vocabulary)
    trusted = is_ours or model.downloaded
    least = head.get(source.VOCAB_TOKENS, 0 if trusted else config.vocab_size - _VOCAB_PADDING)
    if tokens > config.vocab_size or (tokens < least and not options.vocab_file):
        raise UserError(
            f"{path} has {tokens:,} tokens, but the model has "
            f"{head.get(source.VOCAB_TOKENS, config.vocab_size):,}. Give the --vocab_file "
            "that belongs to it, even if that is this one."
        )
    if tokens < head.get(source.VOCAB_TOKENS, config.vocab_size):
        _log.warning(
            "%s has %d tokens, and the model room for %d.", path, tokens, config.vocab_size
        )
    return tokenizer
