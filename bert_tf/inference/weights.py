"""A loaded model's weights: arrays for an inference engine, and a Keras model if one is needed."""

import hashlib
import threading
import zlib
from collections.abc import Collection
from typing import TYPE_CHECKING, Any

import numpy as np

from bert_tf.base import startup
from bert_tf.base.errors import UserError, name_some
from bert_tf.base.logs import get_logger
from bert_tf.checkpoints import loading, names, source
from bert_tf.checkpoints.model_files import ModelFiles
from bert_tf.onnx_graphs.graph import PackedGraph
from bert_tf.tasks import registry
from bert_tf.tasks.embed.task import EmbedTask
from bert_tf.tasks.task import Task

if TYPE_CHECKING:
    from bert_tf.layers.base import BertModel
    from bert_tf.layers.encoder import BertEncoder

_log = get_logger(__name__)

_KEPT_FROM_CONFIG = ("finetuning_task", "sbert_ce_default_activation_function", source.OBJECTIVE)
_HEAD_KEYS = ("architectures", "id2label", "label2id", "problem_type")
_LORA_VARIABLES = ("lora_kernel_a", "lora_kernel_b")
_BUILDING = threading.Lock()


class ModelWeights:
    """The checked weights, the `task` of their head, and all that saving them again needs.

    Their files may be removed afterwards. Only the Keras `model` imports TensorFlow, and for a
    checkpoint in Google's format, reading it.
    """

    def __init__(self, files: ModelFiles, precision: str) -> None:
        stored = files.source
        self._name, self._precision = stored.name, precision
        read = loading.read_weights(stored, registry.known_heads())
        task = registry.task_of(stored, read)(files.config, files.tokenizer, files.settings)
        self.task = task.with_head(stored, read)
        if self.task.labels and not stored.labels():
            _log.warning("%s does not name its labels, so they go by number.", self._name)
        self._stored_config = stored.head_config()
        self.step = loading.stored_step(stored)
        self.card, self.unread_files = stored.card(), stored.unread_files()

        # An optimiser names its state after the weight that it belongs to.
        own = {n: array for n, array in read.items() if n.rpartition("/")[0] not in read}
        self._arrays = {name: _as_saved(array) for name, array in own.items()}
        self._stored_names = set(self._arrays)
        self._model: BertModel | None = None
        self._variables: dict[str, Any] = {}
        self._checksums: dict[str, int] = {}  # Of the variables as loaded, once a user has them.

        shapes = _graph_shapes(self.task)
        self.has_graph = bool(shapes)  # If not, only TensorFlow can run it.
        loading.check_weights(shapes, self._arrays, self._name)
        self._left_over = self._find_left_over(shapes or self.model.named_variables())

    def _find_left_over(self, used: Collection[str]) -> list[str]:
        """Names the weights of other heads and of unknown layers. A block too many is an error."""
        spare = self._stored_names.difference(used)
        left_over = sorted(name for name in spare if not name.startswith(self.task.unused_weights))
        known = [name for name in left_over if names.is_known(name, registry.known_heads())]
        if deeper := [name for name in known if "bert/encoder/layer_" in name]:
            raise UserError(
                f"{self._name} has more layers than its config says: {name_some(deeper, 1)}."
            )
        of_heads = [n for n in known if names.is_head(n.removeprefix(names.DECODER))]
        if unknown := [name for name in left_over if name not in of_heads]:
            _log.warning("%s: not used by this model: %s.", self._name, name_some(unknown))
        return left_over

    @property
    def model(self) -> "BertModel":
        """The Keras model. Once it is built, its variables take the place of the arrays."""
        with _BUILDING:
            if self._model is None:
                self._model = self._build_model()
            return self._model

    @property
    def encoder(self) -> "BertEncoder":
        return names.encoder_of(self.model)

    def _build_model(self) -> "BertModel":
        startup.start_tensorflow()
        from bert_tf.layers.base import seeded_initializers

        dtype = "bfloat16" if self._precision == "bfloat16" else "float32"
        with seeded_initializers():
            model = self.task.build_model(dtype, skip_init=True)
        variables = model.named_variables()
        loaded = {
            name: variable
            for name, variable in variables.items()
            if name in self._arrays or not name.startswith(self.task.unused_weights)
        }
        loading.assign(loaded, self._arrays, self._name)
        self._variables = variables
        # An array that its variable has rounded stays, so that a saved copy is exact.
        held = {name for name, variable in loaded.items() if variable.dtype == "float32"}
        self._arrays = {name: each for name, each in self._arrays.items() if name not in held}
        return model

    # What the user does to the Keras model.

    @property
    def may_change(self) -> bool:
        return bool(self._checksums)

    def watch_for_changes(self) -> None:
        """Notes the weights' checksums, before the layers go to someone who may train them."""
        self._checksums = self._checksums or self.checksums()

    def checksums(self) -> dict[str, int]:
        """Computes a checksum of each of the Keras model's weights as it is now."""
        return {name: _checksum(each.numpy()) for name, each in self.model.named_weights().items()}

    def changed_weights(self) -> set[str]:
        """Returns the names of the weights that differ from those that were loaded."""
        now = self.checksums() if self.may_change else {}
        return {name for name, before in self._checksums.items() if now[name] != before}

    def frozen_weights(self) -> list[str]:
        """Returns the names of the weights that the user has frozen, other than by LoRA."""
        if not self.may_change:
            return []
        saved, now = self._stored_names | self.changed_weights(), self.model.named_weights()
        plain = {name: v for name, v in self._variables.items() if now[name] is v}
        return sorted(name for name, v in plain.items() if name in saved and not v.trainable)

    def arrays(self) -> names.Weights:
        """Returns the weights as they are now, in float32: all that were loaded or trained."""
        with _BUILDING:
            if self._model is None:
                return dict(self._arrays)
        known = set(map(id, self._variables.values()))
        added = [v for v in self.model.weights if id(v) not in known]
        if unnamed := [v.path for v in added if v.name not in _LORA_VARIABLES]:
            raise UserError(
                f"A model folder has no place for the added weights {name_some(unnamed)}. Save "
                'the model with Keras: model.keras_model.save_weights("model.weights.h5").'
            )
        in_keras = (self._stored_names - self._arrays.keys()) | self.changed_weights()
        now = self.model.named_weights()
        return self._arrays | {name: _as_saved(now[name].numpy()) for name in sorted(in_keras)}

    # What is stored of them.

    def head_config(self) -> dict[str, Any]:
        """Returns what a saved copy's config.json says beyond the encoder."""
        task = self.task.for_other_weights() if self.changed_weights() else self.task
        content, kept = task.head_config(), list(_KEPT_FROM_CONFIG)
        if self._left_over and self.task.method == EmbedTask.method:
            kept += _HEAD_KEYS  # They describe a head that we cannot run, and that a copy keeps.
        if not self.changed_weights():
            kept.append(source.BEST_OF_RUN)
        content |= {key: self._stored_config[key] for key in kept if key in self._stored_config}
        if self.step:
            content[names.STEP_NAME] = self.step
        return content

    def checksum(self) -> str:
        """Hashes the weights that results depend on. The others may be random."""
        unused = self.task.unused_weights
        return digest([each for n, each in self.checksums().items() if not n.startswith(unused)])

    def fingerprint(self, task: EmbedTask) -> str:
        """Hashes all that decides the vectors that `task` makes. Stored vectors are named by it."""
        arrays = self.arrays()
        used = {name: arrays[name] for name in _graph_shapes(task)}
        if self._precision == "bfloat16":
            from ml_dtypes import bfloat16

            used |= {n: used[n].astype(bfloat16) for n in used if n.endswith(("/kernel", "/bias"))}
        weights = {name: _checksum(array) for name, array in used.items()}
        settings = (task.pipeline.pooling, task.pipeline.normalize, task.pipeline.do_lower_case)
        reading = (task.tokenizer, task.tokenizer.vocabulary.fingerprint, task.length_rule.name)
        facts = (weights, list(map(repr, (*settings, *reading))), task.max_seq_length)
        return digest((facts, "int8") if self._precision == "int8" else facts)


def _graph_shapes(task: Task) -> dict[str, tuple[int, ...]]:
    """Returns the shape of each weight that the task's graph needs. It may have no graph."""
    if isinstance(task, EmbedTask) and task.own_pipeline.unsupported:
        task = task.with_settings(pooling="mean")
    graph = PackedGraph(task.config, weights={})
    task.to_onnx(graph)
    return graph.shapes


def _as_saved(array: np.ndarray) -> np.ndarray:
    return array if array.dtype.kind in "biu" else array.astype(np.float32, copy=False)


def _checksum(array: np.ndarray) -> int:
    return zlib.crc32(array.tobytes())


def digest(facts: object, content: bytes = b"") -> str:
    return hashlib.sha256(content + repr(facts).encode()).hexdigest()[:16]
