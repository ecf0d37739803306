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
from bert_tf.runtime.runner import EngineRunner, ExportRunner, Int8Runner, Runner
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
_MAKING_A_RUNNER = threading.Lock()


def candidates(asked: Engine, precision: Precision) -> list[str]:
    """Lists the installed engines that the options allow, the fastest first. There must be one."""
    able = _ENGINES[precision]
    if asked not in ("auto", *able):
        raise UserError(
            f"--engine={asked} cannot compute in {precision}. Give --engine={able[0]}, or another "
            "--precision."
        )
    wanted = able if asked == "auto" else (asked,)
    if not (installed := [engine for engine in wanted if not _missing_packages(engine)]):
        missing = _missing_packages(wanted[0])
        raise UserError(f"{_deciding_flag(asked, precision)} needs more: pip install {missing}")
    return installed


def _missing_packages(engine: str) -> str:
    needed = [engine] if engine == "tensorflow" else [engine, "onnx"]
    return " ".join(name for name in needed if not importlib.util.find_spec(name))


def _deciding_flag(asked: Engine, precision: Precision) -> str:
    return f"--precision={precision}" if asked == "auto" else f"--engine={asked}"


class Runners:
    """Runs a model's own weights. `engine` names the engine that does."""

    def __init__(self, files: ModelFiles, asked: Engine, precision: Precision) -> None:
        self._name, self._precision = files.source.name, precision
        self.engine, *others = candidates(asked, precision)
        self._allows_tensorflow = "tensorflow" in (self.engine, *others)
        self.weights = ModelWeights(files, precision)
        self.task, self.step = self.weights.task, self.weights.step
        # Each runner, with the state of the weights that it was made for.
        self._runners: dict[tuple[object, ...], tuple[object, Runner]] = {}

        if not (self.weights.has_graph or self._allows_tensorflow):
            raise UserError(
                f"Only TensorFlow runs {self._name}, a model for {self.task.title}. Leave out "
                f"{_deciding_flag(asked, precision)}."
            )
        if asked == "auto" and self._allows_tensorflow and (reason := self._why_tensorflow()):
            self._switch_to_tensorflow(reason)
        if self.engine == "tensorflow":
            _ = self.weights.model  # So that `load` takes the time, and not the first call.

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "_runners": {}}  # A session cannot be pickled.

    def _why_tensorflow(self) -> str | None:
        if not self.weights.has_graph:
            return f"no other engine runs a model for {self.task.title}"
        if startup.has_gpu():
            return "there is a GPU"
        if self.engine == "tensorflow":
            missing = _missing_packages(_ENGINES[self._precision][0])
            return f"a faster engine is missing (pip install {missing})"
        return None

    def _switch_to_tensorflow(self, reason: str) -> None:
        _log.info("TensorFlow runs %s, since %s.", self._name, reason)
        with _MAKING_A_RUNNER:
            self.engine, self._runners = "tensorflow", {}

    def lend_layers(self) -> ModelWeights:
        """Readies the Keras model for the user. TensorFlow sees its changes without a check."""
        self.weights.watch_for_changes()
        if self.engine != "tensorflow" and self._allows_tensorflow:
            self._switch_to_tensorflow("its layers may be trained")
        return self.weights

    def runner(self, task: Task, with_losses: bool = False) -> Runner:
        """Returns the runner for the model's own task, or for embedding with its encoder."""
        engine = "tensorflow" if with_losses and self._allows_tensorflow else self.engine
        key, state = (engine, task.method, task.settings.get("pooling")), self._state(engine)
        with _MAKING_A_RUNNER:
            if key not in self._runners or self._runners[key][0] != state:
                self._runners[key] = state, self._make_runner(task, engine)
            return self._runners[key][1]

    def _state(self, engine: str) -> object:
        """Returns something that differs whenever the user has made an engine's runner stale."""
        if not self.weights.may_change:
            return None
        if engine == "tensorflow":  # A trace follows the variables, but not Keras's `enable_lora`.
            return len(self.weights.model.weights)
        return self.weights.checksums()

    def _make_runner(self, task: Task, engine: str) -> Runner:
        if engine == "tensorflow":
            is_own = task.method == self.task.method
            return Runner(task, self.weights.model if is_own else self.weights.encoder)
        fused = engine == "onnxruntime"  # OpenVINO fuses attention by itself.
        graph = PackedGraph(task.config, self.weights.arrays(), self._precision == "int8", fused)
        task.to_onnx(graph)
        if graph.int8:
            return Int8Runner(
                task, sessions.in_onnx_runtime(graph), sessions.in_onnx_runtime(graph, threads=1)
            )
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
