"""The devices that train together: their strategy, number format and memory, and their signals."""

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
from bert_tf.runtime import loopback
from bert_tf.runtime.devices import DeviceOptions, Worker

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
    """The devices and workers of a run. Make it before TensorFlow's first operation."""

    def __init__(self, options: DeviceOptions) -> None:
        self.options, self.is_chief = options, options.is_chief
        startup.set_up_gpus()
        if options.deterministic:
            tf.config.experimental.enable_op_determinism()  # TensorFlow has no public way back.
        joined = _join_workers(options.worker) if options.worker else None
        with startup.quietly():
            self.strategy = joined or _choose_strategy(options)
            _compile_something()
        self._has_workers = joined is not None
        self.replicas: int = self.strategy.num_replicas_in_sync
        self.policy = choose_policy(options.precision, options.on_tpu)
        has_accelerator = options.on_tpu or bool(_gpus())
        # The bytes that CPU replicas share. Other devices report it when they run out.
        self.memory_limit = None if has_accelerator else _host_memory()
        self.compiles_whole_steps = options.compile == "whole_step" or (
            options.compile == "auto" and has_accelerator and options.num_cpu_replicas == 1
        )
        self._gather = tf.function(self._gather_rows, autograph=False)

    @property
    def device_kinds(self) -> str:
        """Names this machine's devices, for the log."""
        if self.options.on_tpu:
            return "TPU"
        gpus = _gpus()[: self.replicas] if self.options.num_cpu_replicas == 1 else []
        details = map(tf.config.experimental.get_device_details, gpus)
        return ", ".join(sorted({each.get("device_name", "GPU") for each in details})) or "CPU"

    def share(self, *numbers: int) -> np.ndarray:
        """Waits for all workers, and returns everyone's numbers as [replicas, numbers]."""
        if not self._has_workers:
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
        """Returns the names of the facts that are not the same on every worker."""
        names = sorted(facts)
        digests = [hashlib.sha256(repr(facts[name]).encode()).digest()[:7] for name in names]
        rows = self.share(*map(int.from_bytes, digests))
        return [name for name, column in zip(names, rows.T, strict=True) if len(set(column)) > 1]

    @contextlib.contextmanager
    def explaining_lost_machines(self) -> Iterator[None]:
        """Turns the loss of a worker or a TPU into a message that says how to go on."""
        try:
            yield
        except _LOST_WORKER as error:
            if self._has_workers and "ollective" in error.message:
                raise UserError(
                    "Another worker has stopped or cannot be reached; its log may say why. Start "
                    "all workers again, and they go on from the last checkpoint."
                ) from None
            if self.options.on_tpu and isinstance(error, _LOST_WORKER[:2]):
                _connect_to_tpu.cache_clear()
                raise UserError(
                    "The TPU has stopped or cannot be reached. Once it is back, start the run "
                    "again, and it goes on from the last checkpoint."
                ) from None
            raise


def _gpus() -> list[tf.config.PhysicalDevice]:
    return list(tf.config.get_visible_devices("GPU"))


@functools.cache
def _compile_something() -> None:
    """Runs a first compilation, whose log lines from C++ the caller can then silence."""
    tf.function(tf.square, jit_compile=True, autograph=False)(tf.constant(1.0))


def _choose_strategy(options: DeviceOptions) -> tf.distribute.Strategy:
    if options.on_tpu:
        name = options.tpu_name or options.master or os.environ.get("TPU_NAME") or "local"
        return _connect_to_tpu(name, options.tpu_zone, options.gcp_project)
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
    """Makes so many logical devices of the CPU."""
    cpu = tf.config.list_physical_devices("CPU")[0]
    logical_devices = [tf.config.LogicalDeviceConfiguration()] * parts
    try:
        tf.config.set_logical_device_configuration(cpu, logical_devices)
    except RuntimeError:
        raise UserError(f"--num_cpu_replicas={parts} {_ONLY_AT_THE_START}") from None


@functools.cache
def _join_workers(worker: Worker) -> tf.distribute.Strategy:
    """Waits for all workers. A process can join them only once."""
    address = worker.addresses[worker.number]
    _log.info(
        "One of %d workers, at %s: waiting for the others. %s writes the results.",
        len(worker.addresses),
        address,
        worker.addresses[0] if worker.number else "This one",
    )
    # Left to itself, TensorFlow sends even GPUs' gradients round a ring through the hosts.
    kinds = tf.distribute.experimental.CommunicationImplementation
    communication = tf.distribute.experimental.CommunicationOptions(
        implementation=kinds.NCCL if _gpus() else kinds.AUTO
    )
    # Python's handlers cannot run during the wait, and TensorFlow takes SIGTERM for itself.
    with startup.quietly(), _handling_signals(signal.SIG_DFL):
        try:
            with loopback.confining(worker):
                return tf.distribute.MultiWorkerMirroredStrategy(
                    communication_options=communication
                )
        except RuntimeError:
            raise UserError(f"The cluster in TF_CONFIG {_ONLY_AT_THE_START}") from None
        except (tf.errors.OpError, OSError) as error:
            raise UserError(
                f"Could not join the workers in TF_CONFIG ({str(error).splitlines()[0]}). "
                f"Check that the port of {address} is free, and start all workers together."
            ) from None


@functools.cache
def _connect_to_tpu(name: str, zone: str | None, project: str | None) -> tf.distribute.Strategy:
    try:
        resolver = tf.distribute.cluster_resolver.TPUClusterResolver.connect(name, zone, project)
        return tf.distribute.TPUStrategy(resolver)
    except (tf.errors.OpError, ImportError, RuntimeError, ValueError) as error:
        raise UserError(
            f"Could not connect to the TPU {name!r} ({str(error).strip().splitlines()[0][:200]}). "
            "The usual tensorflow package has no TPU kernels. A TPU needs a build of the same "
            "version that has them, and bert-tf has been tried with none. With such a build, "
            "check --tpu_name, --tpu_zone and --gcp_project."
        ) from None


def choose_policy(precision: str, on_tpu: bool) -> str:
    """Returns the Keras dtype policy for training. Weights stay float32 under all of them."""
    if precision == "auto":
        precision = "bfloat16" if on_tpu or _has_native_bfloat16() else "float32"
    return "float32" if precision == "float32" else f"mixed_{precision}"


def _has_native_bfloat16() -> bool:
    if gpus := _gpus():
        details = map(tf.config.experimental.get_device_details, gpus)
        return all(detail.get("compute_capability", (0, 0)) >= (8, 0) for detail in details)
    if os.environ.get("TF_ENABLE_ONEDNN_OPTS") == "0":  # Only oneDNN uses those instructions.
        return False
    with contextlib.suppress(OSError):
        return bool({"avx512_bf16", "amx_bf16"} & set(Path("/proc/cpuinfo").read_text().split()))
    return False


def _host_memory() -> int | None:
    """The bytes of this machine's memory, or its container's limit if that is lower."""
    limits = []
    with contextlib.suppress(AttributeError, ValueError):
        limits.append(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))
    for container_limit in ("memory.max", "memory/memory.limit_in_bytes"):
        with contextlib.suppress(OSError, ValueError):
            limits.append(int(Path("/sys/fs/cgroup", container_limit).read_text()))
    return min(limits, default=None)


@contextlib.contextmanager
def without_grappler() -> Iterator[None]:
    """Skips TensorFlow's graph optimiser on a CPU, where it costs seconds and gains nothing."""
    before = tf.config.optimizer.get_experimental_options()["disable_meta_optimizer"]
    tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": before or not _gpus()})
    try:
        yield
    finally:
        tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": before})


@contextlib.contextmanager
def deferring_signals() -> Iterator[list[int]]:
    """Collects SIGTERM and Ctrl-C, so that a step can end and be saved. A second Ctrl-C quits."""
    received: list[int] = []

    def defer(number: int, frame: object) -> None:
        if received and number == signal.SIGINT:
            raise KeyboardInterrupt
        received.append(number)

    with _handling_signals(defer):
        yield received


@contextlib.contextmanager
def _handling_signals(handler: Any) -> Iterator[None]:
    with contextlib.ExitStack() as restore:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                restore.callback(signal.signal, number, signal.signal(number, handler))
        yield
