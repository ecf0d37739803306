"""Shows each part of a batch the others' vectors, for a loss that compares all its sequences.

A first pass, without gradients and with the same dropout, makes every part's vectors. Each part
then runs again and takes the others as constants, so the parts' gradients add up to the whole
batch's (Gao et al., 2021). A batch in one part needs none of this.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from bert_tf.batching.packing import Arrays
from bert_tf.objectives.objective import TrainedTask
from bert_tf.runtime.runner import signature


class GradCache:
    """The task's `outputs` has `vectors`, and a loss only for a batch that has `targets`."""

    def __init__(
        self, task: TrainedTask, model: Any, strategy: tf.distribute.Strategy, compiles: bool
    ) -> None:
        self._task, self._model, self._strategy, self._compiles = task, model, strategy, compiles
        self._gather: Any = None

    def share(self, parts: Sequence[Arrays]) -> list[Arrays]:
        """Each part gets all `targets`, `all_vectors`, and its own `rows` among them."""
        replicas = self._strategy.num_replicas_in_sync
        inputs = [{key: part[key] for key in part if key != "targets"} for part in parts]
        if self._gather is None:
            is_tpu = isinstance(self._strategy, tf.distribute.TPUStrategy)
            specs = None if is_tpu else [[signature(inputs[0])] * replicas]
            self._gather = tf.function(self._run_replicas, specs, autograph=False)
        vectors = [self._gather(inputs[n : n + replicas]) for n in range(0, len(parts), replicas)]
        targets = np.concatenate([part["targets"] for part in parts])
        ends = np.cumsum([len(part["targets"]) for part in parts])
        all_rows = np.split(np.arange(len(targets), dtype=np.int32), ends[:-1])
        shared = {"targets": targets, "all_vectors": tf.concat(vectors, 0)}
        return [
            {**part, **shared, "rows": rows} for part, rows in zip(parts, all_rows, strict=True)
        ]

    def _run_replicas(self, inputs: Sequence[Mapping[str, tf.Tensor]]) -> tf.Tensor:
        batches = self._strategy.experimental_distribute_values_from_function(
            lambda context: inputs[context.replica_id_in_sync_group]
        )
        return self._strategy.gather(self._strategy.run(self._on_replica, (batches,)), axis=0)

    @tf.autograph.experimental.do_not_convert
    def _on_replica(self, batch: Mapping[str, tf.Tensor]) -> tf.Tensor:
        def vectors(batch: Mapping[str, tf.Tensor]) -> tf.Tensor:
            return self._task.outputs(self._model, batch, batch["seed"])["vectors"]

        if self._compiles:
            return tf.identity(tf.function(vectors, jit_compile=True, autograph=False)(batch))
        return vectors(batch)


def with_other_parts(vectors: tf.Tensor, batch: Mapping[str, tf.Tensor]) -> tf.Tensor:
    """The whole batch's vectors, given this part's."""
    if "all_vectors" not in batch:
        return vectors
    return tf.tensor_scatter_nd_update(batch["all_vectors"], batch["rows"][:, None], vectors)
