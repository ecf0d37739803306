"""The engines that hold a model's weights and run them: Keras, or ONNX Runtime for an export.

An engine finds the model's `task` from its head, and gives the `runner` for it or for embedding.
"""

import hashlib
import zlib
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from bert_tf.base import startup
from bert_tf.base.errors import UserError, name_some
from bert_tf.base.logs import get_logger
from bert_tf.checkpoints import names, source
from bert_tf.checkpoints.model_files import ModelFiles
from bert_tf.runtime.runner import OnnxRunner, Runner, Session
from bert_tf.tasks import registry
from bert_tf.tasks.embed.task import EmbedTask
from bert_tf.tasks.task import Task

if TYPE_CHECKING:
    from bert_tf.layers.encoder import BertEncoder

_log = get_logger(__name__)

_KEPT_FROM_CONFIG = ("finetuning_task", "sbert_ce_default_activation_function")
_HEAD_KEYS = ("architectures", "id2label", "label2id", "problem_type")
_LORA_VARIABLES = ("lora_kernel_a", "lora_kernel_b")


class KerasEngine:
    """A Keras model, and all that saving it again needs. Its files may be removed afterwards."""

    def __init__(self, files: ModelFiles, precision: str) -> None:
        startup.start_tensorflow()
        from bert_tf.checkpoints import loading
        from bert_tf.layers.base import seeded_initializers

        stored, name = files.source, files.source.name
        weights = loading.read_weights(stored, registry.known_heads())
        task = registry.task_of(stored, weights)(files.config, files.tokenizer, files.settings)
        self.task = task.with_head(stored, weights)
        if self.task.labels and not stored.labels():
            _log.warning("%s does not name its labels, so they go by number.", name)
        with seeded_initializers():
            self.model = self.task.build_model(precision, skip_init=True)
        self._variables = self.model.named_variables()
        self._loaded = {
            n: variable
            for n, variable in self._variables.items()
            if n in weights or not n.startswith(self.task.unused_weights)
        }
        loading.assign(self._loaded, weights, name)

        # What a saved copy carries along, though the Keras model does not hold it.
        self._left_over = _left_over_weights(weights, self._variables, name)
        self._unrounded = {n: weights[n] for n, v in self._loaded.items() if v.dtype != "float32"}
        self._stored_config = stored.head_config()
        self.step = loading.stored_step(stored)
        self.card, self.unread_files = stored.card(), stored.unread_files()

        self._runners: dict[tuple[object, ...], Runner] = {}
        self._checksums: dict[str, int] = {}  # Of the weights as loaded, once a user has them.

    @property
    def encoder(self) -> "BertEncoder":
        return names.encoder_of(self.model)

    def runner(self, task: Task) -> Runner:
        """Returns the runner for the model's own task, or for embedding with its encoder."""
        # A runner traces its graph once, so it must not outlive Keras's `enable_lora`.
        weights = len(self.model.weights) if self._checksums else len(self._variables)
        key = (task.method, task.settings.get("pooling"), weights)
        if key not in self._runners:
            self._runners[key] = Runner(task, self.model if task is self.task else self.encoder)
        return self._runners[key]

    def watch_for_changes(self) -> Self:
        """Notes the weights' checksums, before the layers go to someone who may train them."""
        if not self._checksums:
            self._checksums = {name: _checksum(v) for name, v in self._variables.items()}
        return self

    def changed_weights(self) -> set[str]:
        """Returns the names of the weights that differ from those that were loaded."""
        now = self.model.named_weights()
        return {name for name, before in self._checksums.items() if _checksum(now[name]) != before}

    def frozen_weights(self) -> list[str]:
        """Returns the names of the weights that the user has frozen, other than by LoRA."""
        saved, now = self._loaded.keys() | self.changed_weights(), self.model.named_weights()
        plain = {name: v for name, v in self._variables.items() if now[name] is v}
        return sorted(name for name, v in plain.items() if name in saved and not v.trainable)

    def weights(self) -> names.Weights:
        """Returns the weights to save, in float32: all that were loaded or have been trained."""
        known = set(map(id, self._variables.values()))
        added = [v for v in self.model.weights if id(v) not in known]
        if unnamed := [v.path for v in added if v.name not in _LORA_VARIABLES]:
            raise UserError(
                f"A model folder has no place for the added weights {name_some(unnamed)}. Save "
                'the model with Keras: model.keras_model.save_weights("model.weights.h5").'
            )
        changed = self.changed_weights()
        arrays = {
            name: tensor.numpy()
            for name, tensor in self.model.named_weights().items()
            if name in self._loaded or name in changed
        }
        arrays |= {name: array for name, array in self._unrounded.items() if name not in changed}
        return {
            name: array if array.dtype.kind in "biu" else array.astype(np.float32, copy=False)
            for name, array in (arrays | dict(self._left_over)).items()
        }

    def head_config(self) -> dict[str, Any]:
        """Returns what a saved copy's config.json says beyond the encoder."""
        content, kept = self.task.head_config(), list(_KEPT_FROM_CONFIG)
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
        now = self.model.named_weights()
        used = (v for n, v in now.items() if not n.startswith(self.task.unused_weights))
        return _digest(repr(list(map(_checksum, used))).encode())

    def fingerprint(self, task: EmbedTask) -> str:
        """Hashes all that decides the vectors that `task` makes. Stored vectors are named by it."""
        now = self.model.named_weights()
        used = {n: v for n, v in now.items() if n.startswith(("bert/", names.EMBEDDING))}
        weights = {n: _checksum(v) for n, v in used.items() if not n.startswith(names.POOLER)}
        settings = (task.pipeline.pooling, task.pipeline.normalize, task.pipeline.do_lower_case)
        reading = (task.tokenizer, task.tokenizer.vocabulary.fingerprint, task.length_rule.name)
        facts = (weights, list(map(repr, (*settings, *reading))), task.max_seq_length)
        return _digest(repr(facts).encode())


class OnnxEngine:
    """An ONNX export. It predicts without TensorFlow, and has neither layers nor losses."""

    def __init__(self, files: ModelFiles) -> None:
        self._path, config = files.source.folder / source.ONNX_FILE, files.source.head_config()
        self._session = Session(self._path)
        named = (task for task in registry.by_method().values() if task.head.is_named_by(config))
        # A pre-trained model is exported as its encoder.
        task_class = EmbedTask if "sequence_output" in self._session.outputs else next(named, None)
        if task_class is None:
            raise UserError(f"{files.source.config_file} names no known head. Export it again.")
        task = task_class(files.config, files.tokenizer, files.settings)
        self.task = task.with_head(files.source, None)
        self.step = int(config.get(names.STEP_NAME, 0))

    def runner(self, task: Task) -> Runner:
        return OnnxRunner(task, self._session)

    def fingerprint(self, task: EmbedTask) -> str:
        """Hashes all that decides the vectors that `task` makes. Stored vectors are named by it."""
        facts = (task.tokenizer, task.length_rule.name, task.max_seq_length)
        return _digest(self._path.read_bytes() + repr(facts).encode())


def _left_over_weights(weights: names.Weights, used: Mapping[str, Any], name: str) -> names.Weights:
    """Returns the weights of other heads and of unknown layers. A block too many is an error."""
    # An optimiser names its state after the weight that it belongs to.
    left_over = sorted(n for n in weights if n not in used and n.rpartition("/")[0] not in weights)
    known = [n for n in left_over if names.is_known(n, registry.known_heads())]
    if deeper := [n for n in known if not names.is_head(n.removeprefix(names.DECODER))]:
        raise UserError(f"{name} has more layers than its config says: {name_some(deeper, 1)}.")
    if unknown := [n for n in left_over if n not in known]:
        _log.warning("%s: not used by this model: %s.", name, name_some(unknown))
    return {n: weights[n] for n in left_over}


def _checksum(variable: Any) -> int:
    return zlib.crc32(variable.numpy().tobytes())


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]
