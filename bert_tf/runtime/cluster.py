"""The devices that train together: their strategy, and how workers keep in step."""

import contextlib
import functools
import hashlib
import os
import signal
import threading
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from bert_tf.base import startup
from bert_tf.base.errors import UserError
from bert_tf.base.logs import get_logger
from bert_tf.checkpoints.names import encoder_of
from bert_tf.runtime.devices import DeviceOptions

_log = get_logger(__name__)

# Which of these a collective raises depends on where the other side was when it went.
_LOST_WORKER = (
    tf.errors.UnavailableError,
    tf.errors.AbortedError,
    tf.errors.CancelledError,
    tf.errors.DeadlineExceededError,
    tf.errors.FailedPreconditionError,
    tf.errors.InternalError,
    tf.errors.UnknownError,
)
_ONLY_AT_THE_START = "must be set up before TensorFlow does anything else. Start a new process."


class Cluster:
    """Make it before TensorFlow's first operation. With workers, that waits for all of them."""

    def __init__(self, options: DeviceOptions) -> None:
        self.options, self.is_chief = options, options.is_chief
        if place := options.worker:
            _log.info(
                "One of %d workers, at %s: waiting for the others. %s writes the results.",
                len(place.addresses),
                place.addresses[place.number],
                "This one" if self.is_chief else place.addresses[0],
            )
        startup.set_up_gpus()
        if options.deterministic:
            tf.config.experimental.enable_op_determinism()
        with startup.quietly():
            self.strategy = _choose_strategy(options)
            _compile_something()
        self.replicas: int = self.strategy.num_replicas_in_sync
        has_accelerator = options.on_tpu or bool(tf.config.get_visible_devices("GPU"))
        self.compiles_whole_steps = options.compile == "whole_step" or (
            options.compile == "auto" and has_accelerator and options.num_cpu_replicas == 1
        )
        self._gather = tf.function(self._gather_rows, autograph=False)

    @property
    def device_kinds(self) -> str:
        """Those of this machine, for the log."""
        if self.options.on_tpu:
            return "TPU"
        gpus = tf.config.get_visible_devices("GPU") if self.options.num_cpu_replicas == 1 else []
        details = map(tf.config.experimental.get_device_details, gpus[: self.replicas])
        return ", ".join(sorted({each.get("device_name", "GPU") for each in details})) or "CPU"

    def share(self, *numbers: int) -> np.ndarray:
        """Every replica's `numbers` as rows, the chief's first. It waits for all workers."""
        if not self.options.worker:
            return np.array([numbers])
        return np.asarray(self._gather(tf.constant(numbers, tf.int64)))

    def _gather_rows(self, numbers: tf.Tensor) -> tf.Tensor:
        @tf.autograph.experimental.do_not_convert
        def on_replica() -> tf.Tensor:
            context = tf.distribute.get_replica_context()
            own_row = tf.one_hot(context.replica_id_in_sync_group, self.replicas, dtype=tf.int64)
            return context.all_reduce("SUM", own_row[:, None] * numbers)

        return self.strategy.experimental_local_results(self.strategy.run(on_replica))[0]

    def wait_for_all(self) -> None:
        self.share(0)

    def disagreements(self, facts: Mapping[str, object]) -> list[str]:
        """The names of the facts that are not the same on every worker."""
        digests = [hashlib.sha256(repr(fact).encode()).digest()[:7] for fact in facts.values()]
        rows = self.share(*map(int.from_bytes, digests))
        return [name for name, column in zip(facts, rows.T, strict=True) if len(set(column)) > 1]

    @contextlib.contextmanager
    def explaining_losses(self) -> Iterator[None]:
        """Turns the loss of another machine into a message that says how to go on."""
        try:
            yield
        except _LOST_WORKER as error:
            if self.options.worker and "ollective" in error.message:
                raise UserError(
                    "Another worker has stopped or cannot be reached; its log may say why. Start "
                    "all workers again, and they go on from the last checkpoint."
                ) from None
            if self.options.on_tpu and isinstance(error, _LOST_WORKER[:2]):
                raise UserError(
                    "The TPU has stopped or cannot be reached. Once it is back, start the run "
                    "again, and it goes on from the last checkpoint."
                ) from None
            raise


@functools.cache
def _compile_something() -> None:
    """The first device and the first compilation log from C++, whatever the level."""
    tf.function(tf.square, jit_compile=True, autograph=False)(tf.constant(1.0))


def _choose_strategy(options: DeviceOptions) -> tf.distribute.Strategy:
    if options.on_tpu:
        return _connect_to_tpu(options)
    if options.worker:
        return _join_workers(options.worker.addresses[options.worker.number])
    if options.num_cpu_replicas > 1:
        split_cpu(options.num_cpu_replicas)
        parts = [device.name for device in tf.config.list_logical_devices("CPU")]
        return tf.distribute.MirroredStrategy(parts, tf.distribute.ReductionToOneDevice())
    devices = tf.config.list_logical_devices("GPU") or tf.config.list_logical_devices("CPU")[:1]
    wanted = options.distribution_strategy
    if wanted == "one_device" or (wanted == "auto" and len(devices) == 1):
        return tf.distribute.get_strategy()
    return tf.distribute.MirroredStrategy([device.name for device in devices])


def split_cpu(parts: int) -> None:
    cpu = tf.config.list_physical_devices("CPU")[0]
    try:
        tf.config.set_logical_device_configuration(
            cpu, [tf.config.LogicalDeviceConfiguration()] * parts
        )
    except RuntimeError:
        raise UserError(f"--num_cpu_replicas={parts} {_ONLY_AT_THE_START}") from None


def _join_workers(own_address: str) -> tf.distribute.Strategy:
    # Left to itself, TensorFlow sends even GPUs' gradients round a ring through the hosts.
    kinds = tf.distribute.experimental.CommunicationImplementation
    communication = tf.distribute.experimental.CommunicationOptions(
        implementation=kinds.NCCL if tf.config.get_visible_devices("GPU") else kinds.AUTO
    )
    # Python's handlers cannot run during the wait, and TensorFlow takes SIGTERM for itself.
    with handling(signal.SIG_DFL):
        try:
            return tf.distribute.MultiWorkerMirroredStrategy(communication_options=communication)
        except RuntimeError:
            raise UserError(f"The cluster in TF_CONFIG {_ONLY_AT_THE_START}") from None
        except tf.errors.OpError as error:
            raise UserError(
                f"Could not join the workers in TF_CONFIG ({error.message.splitlines()[0]}). "
                f"Check that the port of {own_address} is free, and start all workers together."
            ) from None


def _connect_to_tpu(options: DeviceOptions) -> tf.distribute.Strategy:
    name = options.tpu_name or options.master or os.environ.get("TPU_NAME") or "local"
    try:
        resolver = tf.distribute.cluster_resolver.TPUClusterResolver.connect(
            name, options.tpu_zone, options.gcp_project
        )
        strategy = tf.distribute.TPUStrategy(resolver)
    except (tf.errors.OpError, ImportError, RuntimeError, ValueError) as error:
        raise UserError(
            f"Could not connect to the TPU {name!r} ({str(error).strip().splitlines()[0][:200]}). "
            "The usual tensorflow package has no TPU kernels. A TPU needs a build of the same "
            "version that has them, and bert-tf has been tried with none. With such a build, "
            "check --tpu_name, --tpu_zone and --gcp_project."
        ) from None
    return strategy


# JOINED: What this machine offers: devices, number formats and memory.

LESS_MEMORY = (
    "Raise --gradient_accumulation_steps, which splits the batch, or give "
    "--recompute_activations. Both give the same update."
)


def choose_policy(precision: str, on_tpu: bool) -> str:
    """The Keras dtype policy for training. Weights stay float32 under all of them."""
    if precision == "auto":
        precision = "bfloat16" if on_tpu or _has_native_bfloat16() else "float32"
    return "float32" if precision == "float32" else f"mixed_{precision}"


def _has_native_bfloat16() -> bool:
    if gpus := tf.config.get_visible_devices("GPU"):
        details = map(tf.config.experimental.get_device_details, gpus)
        return all(detail.get("compute_capability", (0, 0)) >= (8, 0) for detail in details)
    if os.environ.get("TF_ENABLE_ONEDNN_OPTS") == "0":  # Only oneDNN uses those instructions.
        return False
    with contextlib.suppress(OSError):
        return bool({"avx512_bf16", "amx_bf16"} & set(Path("/proc/cpuinfo").read_text().split()))
    return False


@contextlib.contextmanager
def graphs_as_traced() -> Iterator[None]:
    """On a CPU, TensorFlow's graph optimiser costs seconds and makes an update no faster."""
    before = tf.config.optimizer.get_experimental_options()["disable_meta_optimizer"]
    skip = before or not tf.config.get_visible_devices("GPU")
    tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": skip})
    try:
        yield
    finally:
        tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": before})


def check_memory(model: Any, rows: int, length: int) -> None:
    """A CPU run that outgrows memory is killed without a word, so refuse what cannot fit."""
    limit = _memory_limit()
    if limit is None or tf.config.get_visible_devices("GPU"):
        return
    config, bytes_per_value = model.config, tf.as_dtype(model.compute_dtype).size
    # A lower bound: what the backward pass needs from each layer's forward pass.
    per_token = 8 * config.hidden_size + 2 * config.intermediate_size
    per_token += 2 * config.num_attention_heads * length
    layers = 1 if encoder_of(model).recompute_activations else config.num_hidden_layers
    needed = rows * length * per_token * (layers - 0.5) * bytes_per_value
    if needed > limit:
        raise UserError(
            f"A batch needs over {needed / 1e9:.0f} GB, and this machine has {limit / 1e9:.0f} GB. "
            + LESS_MEMORY
        )


@functools.cache
def _memory_limit() -> int | None:
    limits = []
    with contextlib.suppress(AttributeError, ValueError):
        limits.append(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))
    for container_limit in ("memory.max", "memory/memory.limit_in_bytes"):
        with contextlib.suppress(OSError, ValueError):
            limits.append(int(Path("/sys/fs/cgroup", container_limit).read_text()))
    return min(limits, default=None)


# JOINED: What SIGTERM and Ctrl-C do while a run cannot simply be unwound.


@contextlib.contextmanager
def handling(handler: Any) -> Iterator[None]:
    on_main_thread = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if on_main_thread else ()
    earlier = {number: signal.signal(number, handler) for number in numbers}
    try:
        yield
    finally:
        for number, earlier_handler in earlier.items():
            signal.signal(number, earlier_handler)


@contextlib.contextmanager
def deferred() -> Iterator[list[int]]:
    """Collects the signals, so that the step can end and be saved. A second Ctrl-C quits."""
    received: list[int] = []

    def defer(number: int, frame: object) -> None:
        if received and number == signal.SIGINT:
            raise KeyboardInterrupt
        received.append(number)

    with handling(defer):
        yield received
