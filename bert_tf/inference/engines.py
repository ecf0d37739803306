"""Chooses the engine that runs a loaded model, and makes a runner on it for each task."""

import importlib.util
import threading
from typing import Literal

from bert_tf.base import startup
from bert_tf.base.errors import UserError
from bert_tf.base.logs import get_logger
from bert_tf.checkpoints import names, source
from bert_tf.checkpoints.model_files import ModelFiles
from bert_tf.inference.weights import ModelWeights, digest
from bert_tf.onnx_graphs.graph import PackedGraph
from bert_tf.runtime import sessions
from bert_tf.runtime.runner import EngineRunner, ExportRunner, Runner
from bert_tf.tasks import registry
from bert_tf.tasks.embed.task import EmbedTask
from bert_tf.tasks.task import Task

_log = get_logger(__name__)

Engine = Literal["auto", "onnxruntime", "openvino", "tensorflow"]
Precision = Literal["float32", "bfloat16", "int8"]

# The engines that have each precision, the fastest on a CPU first.
_ENGINES = {
    "float32": ("onnxruntime", "openvino", "tensorflow"),
    "bfloat16": ("openvino", "tensorflow"),
    "int8": ("onnxruntime",),
}


def installed_engines(asked: Engine, precision: Precision) -> list[str]:
    """Lists the engines that may run a model, the fastest first. Raises if there is none."""
    able = _ENGINES[precision]
    if asked not in ("auto", *able):
        raise UserError(
            f"--engine={asked} cannot compute in {precision}. Give --engine={able[0]}, or another "
            "--precision."
        )
    wanted = able if asked == "auto" else (asked,)
    if not (installed := [name for name in wanted if importlib.util.find_spec(name)]):
        flag = f"--precision={precision}" if asked == "auto" else f"--engine={asked}"
        raise UserError(f"{flag} needs one more package: pip install {wanted[0]}")
    return installed


class Runners:
    """Runs a model's own weights. `engine` names the engine that does."""

    def __init__(self, files: ModelFiles, asked: Engine, precision: Precision) -> None:
        self._name, self._precision = files.source.name, precision
        self._installed = installed_engines(asked, precision)
        self.weights = ModelWeights(files, precision)
        self.task, self.step = self.weights.task, self.weights.step
        self._runners: dict[tuple[object, ...], tuple[object, Runner]] = {}
        self._lock = threading.Lock()
        self._first_choice = self._choose(asked)
        if self._first_choice == "tensorflow":
            _ = self.weights.model

    def _choose(self, asked: Engine) -> str:
        fastest, reason = self._installed[0], None
        if not self.weights.has_graph:
            reason = f"no other engine runs a model for {self.task.title}"
            if "tensorflow" not in self._installed:
                flag = f"--precision={self._precision}" if asked == "auto" else f"--engine={asked}"
                raise UserError(
                    f"Only TensorFlow runs {self._name}, a model for {self.task.title}. Leave out "
                    f"{flag}."
                )
        elif asked != "auto" or "tensorflow" not in self._installed:
            return fastest
        elif startup.has_gpu():
            reason = "there is a GPU"
        elif fastest == "tensorflow":
            reason = f"a faster engine is missing (pip install {_ENGINES[self._precision][0]})"
        if reason and asked == "auto":
            _log.info("TensorFlow runs %s, since %s.", self._name, reason)
        return "tensorflow" if reason else fastest

    @property
    def engine(self) -> str:
        """TensorFlow takes over once the user has the layers: it needs no check for changes."""
        takes_over = self.weights.may_change and "tensorflow" in self._installed
        return "tensorflow" if takes_over else self._first_choice

    def runner(self, task: Task, with_losses: bool = False) -> Runner:
        """Returns the runner for the model's own task, or for embedding with its encoder."""
        engine = "tensorflow" if with_losses and self._precision != "int8" else self.engine
        version: object = None
        if engine == "tensorflow":  # A trace follows the variables, but not Keras's `enable_lora`.
            version = self.weights.may_change and len(self.weights.model.weights)
        elif self.weights.may_change:
            version = self.weights.checksums()
        key = (engine, task.method, task.settings.get("pooling"))
        with self._lock:
            if key not in self._runners or self._runners[key][0] != version:
                self._runners[key] = version, self._make_runner(task, engine)
            return self._runners[key][1]

    def _make_runner(self, task: Task, engine: str) -> Runner:
        if engine == "tensorflow":
            return Runner(task, self.weights.model if task is self.task else self.weights.encoder)
        fused = engine == "onnxruntime"  # OpenVINO fuses attention by itself.
        graph = PackedGraph(task.config, self.weights.arrays(), self._precision == "int8", fused)
        task.to_onnx(graph)
        if engine == "onnxruntime":
            return EngineRunner(task, sessions.in_onnx_runtime(graph))
        return EngineRunner(task, sessions.in_openvino(graph, self._precision == "bfloat16"))

    def fingerprint(self, task: EmbedTask) -> str:
        return self.weights.fingerprint(task)


class ExportRunners:
    """Runs an ONNX export, which has neither layers nor losses."""

    engine = "onnxruntime"

    def __init__(self, files: ModelFiles) -> None:
        self._path, config = files.source.folder / source.ONNX_FILE, files.source.head_config()
        self._session = sessions.ExportSession(self._path)
        named = (task for task in registry.by_method().values() if task.head.is_named_by(config))
        # A pre-trained model is exported as its encoder.
        task_class = EmbedTask if "sequence_output" in self._session.outputs else next(named, None)
        if task_class is None:
            raise UserError(f"{files.source.config_file} names no known head. Export it again.")
        task = task_class(files.config, files.tokenizer, files.settings)
        self.task = task.with_head(files.source, None)
        self.step = int(config.get(names.STEP_NAME, 0))

    def runner(self, task: Task, with_losses: bool = False) -> Runner:
        return ExportRunner(task, self._session)

    def fingerprint(self, task: EmbedTask) -> str:
        """Hashes all that decides the vectors that `task` makes. Stored vectors are named by it."""
        facts = (task.tokenizer, task.length_rule.name, task.max_seq_length)
        return digest(facts, self._path.read_bytes())
