"""What this machine offers: devices, number formats and memory."""

import contextlib
import functools
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import tensorflow as tf

from bert_tf.checkpoints.names import encoder_of
from bert_tf.errors import UserError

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
