"""Pauses Python's garbage collector while millions of lasting objects are made."""

import contextlib
import functools
import gc
import os
import platform
import random
import shutil
import sys
import tempfile
import threading
from collections.abc import Iterator

from bert_tf.base.errors import UserError
from bert_tf.base.logs import get_logger


@contextlib.contextmanager
def collection_paused() -> Iterator[None]:
    """Rows and imported modules are no garbage, yet it would walk through them again and again."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


# JOINED: Imports TensorFlow without its chatter. Callers do this late, once their input is
# checked.

_log = get_logger(__name__)

_LOG_LEVEL = "TF_CPP_MIN_LOG_LEVEL"
_ONEDNN = "TF_ENABLE_ONEDNN_OPTS"
_USERS_ONEDNN = os.environ.get(_ONEDNN)
_STANDARD_ERROR = threading.RLock()
_packages_to_hide: tuple[str, ...] = ()


def take_over_the_process() -> None:
    """What a command may do to its own process, and a library may not do to the user's."""
    global _packages_to_hide
    os.environ["KERAS_BACKEND"] = "tensorflow"
    os.environ.setdefault(_LOG_LEVEL, "3")
    _prefer_fast_kernels()
    # Keras imports these if it finds them, for features that no command uses. That takes seconds.
    _packages_to_hide = ("matplotlib", "pandas", "scipy", "sklearn")


def prefer_flat_memory() -> None:
    """Leaves oneDNN off, unless the user has asked for it. Call it before TensorFlow is imported.

    Each thread keeps a compiled kernel for each shape of each operation, up to 1,024 of a kind, and
    no setting lowers that. A process that meets ever new shapes grows by hundreds of megabytes.
    """
    os.environ[_ONEDNN] = _USERS_ONEDNN or "0"


@functools.cache
def import_tensorflow() -> None:
    """It touches no device, so that a cluster can still be set up afterwards."""
    _prefer_fast_kernels()
    # One of the packages that Keras imports draws a random number.
    with quietly(), _hiding(_packages_to_hide), keeping_random_state(), collection_paused():
        import keras
        import tensorflow  # noqa: F401
    if keras.backend.backend() != "tensorflow":
        raise UserError("bert-tf needs Keras on TensorFlow. Set KERAS_BACKEND=tensorflow.")


@functools.cache
def start_tensorflow() -> None:
    """For work on this machine's default device."""
    import_tensorflow()
    import tensorflow as tf

    set_up_gpus()
    with quietly():
        tf.constant(0)  # The first device logs from C++, whatever the level.


@functools.cache
def set_up_gpus() -> None:
    """It starts no device either."""
    import tensorflow as tf

    with quietly():
        gpus = tf.config.list_physical_devices("GPU")
    if gpus:
        # With TF32's 10 bits of mantissa, scores and exports would not be those of float32.
        tf.config.experimental.enable_tensor_float_32_execution(False)
    elif shutil.which("nvidia-smi") and os.environ.get("CUDA_VISIBLE_DEVICES") not in ("", "-1"):
        _log.warning(
            "This machine has an NVIDIA driver, but TensorFlow sees no GPU and will use the CPU. "
            "Install CUDA's libraries with: pip install 'tensorflow[and-cuda]'"
        )
    for gpu in gpus:
        # A program that has started its GPUs, or set their memory, keeps what it chose.
        with contextlib.suppress(RuntimeError, ValueError):
            tf.config.experimental.set_memory_growth(gpu, True)


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """With TF_CPP_MIN_LOG_LEVEL set by the user, TensorFlow says what that level allows."""
    with _STANDARD_ERROR, contextlib.ExitStack() as restore:
        if _LOG_LEVEL not in os.environ:
            os.environ[_LOG_LEVEL] = "3"
            restore.callback(os.environ.pop, _LOG_LEVEL)
        if os.environ[_LOG_LEVEL] == "3":
            restore.enter_context(_holding_back_standard_error())
        yield


@contextlib.contextmanager
def keeping_random_state() -> Iterator[None]:
    """Python's own generator is the user's."""
    state = random.getstate()
    try:
        yield
    finally:
        random.setstate(state)


def _prefer_fast_kernels() -> None:
    if sys.platform == "linux" and platform.machine() == "x86_64":
        # TensorFlow leaves oneDNN off on older CPUs, and then maps each large tensor afresh.
        os.environ.setdefault(_ONEDNN, "1")


@contextlib.contextmanager
def _hiding(packages: tuple[str, ...]) -> Iterator[None]:
    hidden = [name for name in packages if name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    try:
        yield
    finally:
        for name in hidden:
            del sys.modules[name]


@contextlib.contextmanager
def _holding_back_standard_error() -> Iterator[None]:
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
