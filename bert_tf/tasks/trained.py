"""A trained model in memory: its task, its Keras model, and all that saving it again needs."""

import dataclasses
import hashlib
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from bert_tf import startup
from bert_tf.checkpoints import names, source
from bert_tf.checkpoints.source import ModelSource
from bert_tf.config import BertConfig
from bert_tf.data.rows import Rows
from bert_tf.errors import UserError, name_some
from bert_tf.logs import get_logger
from bert_tf.options import Patterns
from bert_tf.runtime.runner import Runner
from bert_tf.tasks import registry
from bert_tf.tasks.contrast.task import ContrastTask
from bert_tf.tasks.embed.task import EmbedTask
from bert_tf.tasks.task import Task, TrainableTask
from bert_tf.text.tokenizer import Tokenizer
from bert_tf.training.evaluation import Evaluation

_log = get_logger(__name__)

_KEPT_FROM_CONFIG = ("finetuning_task", "sbert_ce_default_activation_function")


@dataclasses.dataclass(frozen=True)
class ModelFiles:
    """All that is stored of a model but its weights. `settings` are for its task."""

    source: ModelSource
    config: BertConfig
    tokenizer: Tokenizer
    settings: Mapping[str, Any]


class Trained:
    """It needs none of its files once it is made."""

    def __init__(self, found: ModelFiles, precision: str = "float32") -> None:
        startup.start_tensorflow()
        from bert_tf.checkpoints import loading
        from bert_tf.modeling.base import building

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
            if name in weights or not name.startswith(self.task.idle_weights)
        }
        loading.check_fit(stored, weights, self.name)
        self._other_heads = self._sort_out_unused(weights)
        loading.assign(stored, weights, self.name)

        self.runner = Runner(self.task, self.model)
        self.step = loading.stored_step(found.source)
        self.card = found.source.card()
        self._stored_config, self._stored_names = found.source.head_config(), set(stored)
        self._checksums: dict[str, int] = {}
        self._embedders: dict[str | None, tuple[EmbedTask, Runner]] = {}

    def _sort_out_unused(self, weights: names.Weights) -> names.Weights:
        """Returns the weights of other heads, which a saved copy carries along."""
        unused = sorted(weights.keys() - self._variables.keys())
        known = [name for name in unused if names.is_known(name, registry.known_heads())]
        if deeper := [
            name for name in known if not names.is_head(name.removeprefix(names.DECODER))
        ]:
            raise UserError(
                f"{self.name} has more layers than its config says: {name_some(deeper, 1)}."
            )
        # Beside an encoder alone lies only a head that we cannot run. It would be misread later.
        kept = [] if self.task.method == EmbedTask.method else known
        self.left_out = [name for name in unused if name not in kept]
        if unknown := [name for name in unused if name not in known]:
            _log.warning("%s: not used by this model: %s.", self.name, name_some(unknown))
        return {name: weights[name].astype(np.float32) for name in kept}

    @property
    def encoder(self) -> Any:
        return names.encoder_of(self.model)

    def embedder(self, pooling: str | None = None) -> tuple[EmbedTask, Runner]:
        """A runner traces its task, so each way of pooling has one of its own."""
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

    def changed_weights(self) -> set[str]:
        checksums = self._checksums.items()
        return {name for name, before in checksums if _checksum(self._variables[name]) != before}

    def weights(self) -> names.Weights:
        """As they are now, in float32. One that was neither stored nor trained is left out."""
        wanted = self._stored_names | self.changed_weights()
        own = {
            name: variable.numpy().astype(np.float32, copy=False)
            for name, variable in self._variables.items()
            if name in wanted
        }
        return {**own, **self._other_heads}

    def fingerprint(self) -> str:
        """Of all that decides its vectors."""
        task, _ = self.embedder()
        used = {
            n: v for n, v in self._variables.items() if n.startswith(("bert/", names.EMBEDDING))
        }
        weights = {n: _checksum(v) for n, v in used.items() if not n.startswith(names.POOLER)}
        settings = (task.pipeline.pooling, task.pipeline.normalize, task.pipeline.do_lower_case)
        reading = (task.tokenizer, task.tokenizer.vocabulary.fingerprint, task.long_text)
        facts = (weights, list(map(repr, (*settings, *reading))), task.max_seq_length)
        return hashlib.sha256(repr(facts).encode()).hexdigest()[:16]

    def checksum(self) -> str:
        """Of all its weights but those that no result depends on, which may be random."""
        used = (v for n, v in self._variables.items() if not n.startswith(self.task.idle_weights))
        return hashlib.sha256(repr(list(map(_checksum, used))).encode()).hexdigest()[:16]

    def head_config(self) -> dict[str, Any]:
        content = self.task.head_config()
        kept = list(_KEPT_FROM_CONFIG)
        if not self.changed_weights():
            kept.append(source.BEST_OF_RUN)
        content |= {key: self._stored_config[key] for key in kept if key in self._stored_config}
        if self.step:
            content[names.STEP_NAME] = self.step
        return content


def _checksum(variable: Any) -> int:
    return zlib.crc32(variable.numpy().tobytes())
