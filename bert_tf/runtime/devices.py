"""The options that say which devices train. Importing this does not import TensorFlow."""

import dataclasses
import json
import os
import re
from typing import Literal, NamedTuple

from bert_tf.base.errors import UserError
from bert_tf.base.logs import get_logger
from bert_tf.base.options import Options, option

_log = get_logger(__name__)

_JOBS = ("chief", "worker")
_EXAMPLE = '{"cluster": {"worker": ["a:2222", "b:2222"]}, "task": {"type": "worker", "index": 0}}'


class Worker(NamedTuple):
    """This process among several: `addresses[number]` is its own, and the first is the chief's."""

    addresses: tuple[str, ...]
    number: int


@dataclasses.dataclass(frozen=True, kw_only=True)
class DeviceOptions(Options):
    """The devices that train, and how they compute."""

    precision: Literal["auto", "float32", "bfloat16", "float16"] = option(
        "auto",
        "The number format of training. auto takes bfloat16 where it is native.",
        tag="learning",
    )
    compile: Literal["auto", "whole_step", "kernels"] = option(
        "auto",
        "What XLA compiles in training: each whole step, or the kernels between the matrix "
        "products. auto takes whole_step on GPUs and TPUs, and kernels on CPUs.",
    )
    distribution_strategy: Literal["auto", "one_device", "mirrored", "multi_worker", "tpu"] = (
        option("auto", "auto takes all local GPUs, and the workers in TF_CONFIG when that is set.")
    )
    deterministic: bool = option(
        False, "Use only operations that repeat to the bit on a GPU too. It may be slower."
    )
    num_cpu_replicas: int = option(1, "Split the CPU in so many parts, to try replication.", 1)
    use_tpu: bool = option(False, "The same as --distribution_strategy=tpu.")
    tpu_name: str | None = option(
        None, "The TPU's name or grpc:// address. By default it is this machine's."
    )
    tpu_zone: str | None = option(None, "The TPU's zone.")
    gcp_project: str | None = option(None, "The TPU's project.")
    master: str | None = option(None, "The TPU's grpc:// address, in place of --tpu_name.")
    iterations_per_loop: int = option(
        1000, "The most steps that a TPU runs before the host waits for it.", 1
    )

    @property
    def on_tpu(self) -> bool:
        return self.use_tpu or self.distribution_strategy == "tpu"

    @property
    def worker(self) -> Worker | None:
        """This process's place in TF_CONFIG, or None unless several train together."""
        if self.on_tpu or self.distribution_strategy not in ("auto", "multi_worker"):
            return None
        return _read_tf_config()

    @property
    def is_chief(self) -> bool:
        """Whether this is the one process that evaluates and writes."""
        return self.worker is None or self.worker.number == 0

    def check(self) -> None:
        strategy = self.distribution_strategy
        if self.use_tpu and strategy not in ("auto", "tpu"):
            raise UserError(f"--use_tpu cannot go with --distribution_strategy={strategy}.")
        if self.worker is None and strategy == "multi_worker":
            raise UserError("--distribution_strategy=multi_worker needs a cluster in TF_CONFIG.")
        may_split = strategy in ("auto", "mirrored") and not (self.worker or self.on_tpu)
        if self.num_cpu_replicas > 1 and not may_split:
            raise UserError("--num_cpu_replicas needs --distribution_strategy=mirrored.")
        if self.on_tpu and self.precision == "float16":
            raise UserError("A TPU has no float16. Give --precision=bfloat16 or float32.")
        if self.on_tpu and self.compile == "kernels":
            raise UserError("A TPU compiles whole steps. Leave out --compile=kernels.")
        for name in ("tpu_name", "tpu_zone", "gcp_project", "master"):
            if getattr(self, name) and not self.on_tpu:
                _log.warning("--%s has no effect without --use_tpu.", name)


def _read_tf_config() -> Worker | None:
    """Reads and checks TF_CONFIG. TensorFlow would meet most mistakes in it by waiting for ever."""
    try:
        content = json.loads(os.environ.get("TF_CONFIG", "").strip() or "{}")
        cluster, task = content.get("cluster"), content.get("task")
        if not cluster:
            return None
        if others := sorted(cluster.keys() - set(_JOBS)):
            raise UserError(f"TF_CONFIG may list only chief and worker jobs, not {others[0]}.")
        tasks = {
            (job, index): address
            for job in _JOBS
            for index, address in enumerate(cluster.get(job, []))
        }
        own = task["type"], int(task.get("index", 0))
        well_formed = all(re.fullmatch(r"\S+:\d+", address) for address in tasks.values())
    except UserError:
        raise
    except (AttributeError, KeyError, TypeError, ValueError):
        raise UserError(f"TF_CONFIG must be JSON like {_EXAMPLE}") from None
    if not well_formed or len(set(tasks.values())) < len(tasks):
        raise UserError("TF_CONFIG: every worker needs a host:port of its own.")
    if own not in tasks:
        raise UserError(f"TF_CONFIG: the cluster has no {own[0]} {own[1]}. Indexes count from 0.")
    return Worker(tuple(tasks.values()), list(tasks).index(own))
