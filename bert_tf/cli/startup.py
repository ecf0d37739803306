"""Starts TensorFlow without its chatter. Commands do this once their flags are checked."""

import contextlib
import gc
import logging
import os
import sys
import tempfile
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from bert_tf import environment
from bert_tf.errors import UserError
from bert_tf.training.options import DeviceOptions

if TYPE_CHECKING:
    from bert_tf.training.cluster import Cluster

# Keras imports these if it finds them, for features that no command uses. That takes seconds.
_UNUSED_BY_US = ("matplotlib", "pandas", "scipy", "sklearn")


def prepare_environment() -> None:
    """TensorFlow reads these when it is imported."""
    os.environ["KERAS_BACKEND"] = "tensorflow"
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    environment.prefer_fast_kernels()


@contextlib.contextmanager
def importing_tensorflow() -> Iterator[None]:
    """With TF_CPP_MIN_LOG_LEVEL set by the user, TensorFlow says what that level allows."""
    prepare_environment()
    quiet = os.environ["TF_CPP_MIN_LOG_LEVEL"] == "3"
    with _hold_back_standard_error() if quiet else contextlib.nullcontext():
        with _hiding(_UNUSED_BY_US), _kept_from_the_collector():
            import tensorflow as tf

        if quiet:
            tf.get_logger().setLevel(logging.ERROR)
        yield


def start_tensorflow(devices: DeviceOptions | None = None) -> "Cluster":
    with importing_tensorflow():
        import tensorflow as tf

        from bert_tf.training.cluster import Cluster

        cluster = Cluster(devices or DeviceOptions())
        # The first device and the first compilation log from C++, whatever the level.
        tf.function(tf.square, jit_compile=True, autograph=False)(tf.constant(1.0))
        return cluster


@contextlib.contextmanager
def _hiding(packages: Sequence[str]) -> Iterator[None]:
    hidden = [name for name in packages if name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    try:
        yield
    finally:
        for name in hidden:
            del sys.modules[name]


@contextlib.contextmanager
def _kept_from_the_collector() -> Iterator[None]:
    """TensorFlow's modules live for ever, and every search for garbage would walk through them."""
    if "tensorflow" in sys.modules or not gc.isenabled():
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


@contextlib.contextmanager
def _hold_back_standard_error() -> Iterator[None]:
    """What was written is shown only if the block fails for a reason that we cannot name."""
    sys.stderr.flush()
    screen = os.dup(2)
    with tempfile.TemporaryFile() as held:
        os.dup2(held.fileno(), 2)
        try:
            yield
        except UserError:
            raise
        except Exception:
            held.seek(0)
            os.write(screen, held.read())
            raise
        finally:
            sys.stderr.flush()
            os.dup2(screen, 2)
            os.close(screen)
