"""Starts TensorFlow without its chatter. Commands do this once their flags are checked."""

import contextlib
import logging
import os
import sys
import tempfile
from collections.abc import Iterator


def start_tensorflow(num_cpu_replicas: int = 1) -> None:
    """With TF_CPP_MIN_LOG_LEVEL set by the user, TensorFlow says what that level allows."""
    os.environ["KERAS_BACKEND"] = "tensorflow"
    quiet = "TF_CPP_MIN_LOG_LEVEL" not in os.environ
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    with _hold_back_standard_error() if quiet else contextlib.nullcontext():
        import tensorflow as tf

        from bert_tf.training import hardware

        hardware.split_cpu(num_cpu_replicas)
        if quiet:
            tf.get_logger().setLevel(logging.ERROR)
        # The first device and the first compilation log from C++, whatever the level.
        tf.function(tf.square, jit_compile=True, autograph=False)(tf.constant(1.0))


@contextlib.contextmanager
def _hold_back_standard_error() -> Iterator[None]:
    """What was written is shown only if the block fails."""
    sys.stderr.flush()
    screen = os.dup(2)
    with tempfile.TemporaryFile() as held:
        os.dup2(held.fileno(), 2)
        try:
            yield
        except Exception:
            held.seek(0)
            os.write(screen, held.read())
            raise
        finally:
            sys.stderr.flush()
            os.dup2(screen, 2)
            os.close(screen)
