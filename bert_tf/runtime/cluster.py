"""The devices that train together: their strategy, and how workers keep in step."""

import contextlib
import functools
import hashlib
import os
import signal
from collections.abc import Iterator, Mapping

import numpy as np
import tensorflow as tf

from bert_tf import startup
from bert_tf.errors import UserError
from bert_tf.logs import get_logger
from bert_tf.runtime.devices import DeviceOptions
from bert_tf.runtime.signals import handling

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
