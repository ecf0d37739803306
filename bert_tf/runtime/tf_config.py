"""This process's place among several workers, from the TF_CONFIG environment variable."""

import dataclasses
import json
import os
import re

from bert_tf.errors import UserError

_JOBS = ("chief", "worker")
_EXAMPLE = '{"cluster": {"worker": ["a:2222", "b:2222"]}, "task": {"type": "worker", "index": 0}}'


@dataclasses.dataclass(frozen=True)
class WorkerPlace:
    """`addresses` starts with the chief's, and `number` says which is this process's."""

    addresses: tuple[str, ...]
    number: int


def read_worker_place() -> WorkerPlace | None:
    """None without a cluster. TensorFlow meets most mistakes here by waiting for ever."""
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
    return WorkerPlace(tuple(tasks.values()), list(tasks).index(own))
