"""Starts TensorFlow. Callers do this late, once their input is checked.

A command owns its process, and may set its environment and silence TensorFlow's C++ log. A library
call is a guest in the user's process, and does neither.
"""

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
from collections.abc import Iterator, Set

from bert_tf.base.errors import UserError
from bert_tf.base.logs import get_logger

_log = get_logger(__name__)

_LOG_LEVEL = "TF_CPP_MIN_LOG_LEVEL"
_ONEDNN = "TF_ENABLE_ONEDNN_OPTS"  # TensorFlow reads it once, as it is imported.
_USERS_ONEDNN = os.environ.get(_ONEDNN)
# TensorFlow leaves oneDNN off on many such CPUs, and then maps each large tensor afresh.
_PREFERS_ONEDNN = (sys.platform, platform.machine()) == ("linux", "x86_64")
# Keras imports these if it finds them, for features that no command uses. That takes seconds.
_UNUSED_BY_KERAS = {"matplotlib", "pandas", "scipy", "sklearn"}
_STANDARD_ERROR = threading.RLock()
_is_command = False


def take_over_the_process() -> None:
    """Declares that this process runs a command, and sets its environment for TensorFlow."""
    global _is_command
    _is_command = True
    os.environ["KERAS_BACKEND"] = "tensorflow"
    os.environ.setdefault(_LOG_LEVEL, "3")
    if _PREFERS_ONEDNN:
        os.environ.setdefault(_ONEDNN, "1")


def prefer_flat_memory() -> None:
    """Leaves oneDNN off, unless the user has asked for it. Call it before TensorFlow is imported.

    Each thread keeps a compiled kernel for each shape of each operation, up to 1,024 of a kind, and
    no setting lowers that. A process that meets ever new shapes grows by hundreds of megabytes.
    """
    os.environ[_ONEDNN] = _USERS_ONEDNN or "0"


@functools.cache
def import_tensorflow() -> None:
    """Imports TensorFlow and Keras. No device is touched, so a cluster can still be set up."""
    # One of the packages that Keras imports draws a random number.
    with quietly(), keeping_random_state(), collection_paused(), contextlib.ExitStack() as restore:
        if _PREFERS_ONEDNN and _ONEDNN not in os.environ:
            os.environ[_ONEDNN] = "1"
            restore.callback(os.environ.pop, _ONEDNN)
        restore.enter_context(hiding_modules(_UNUSED_BY_KERAS if _is_command else set()))
        import keras
        import tensorflow  # noqa: F401

        if _is_command:  # Or each collection would walk through all their modules.
            gc.freeze()
    if keras.backend.backend() != "tensorflow":
        raise UserError("bert-tf needs Keras on TensorFlow. Set KERAS_BACKEND=tensorflow.")


@functools.cache
def start_tensorflow() -> None:
    """Imports TensorFlow, and starts this machine's default device."""
    import_tensorflow()
    import tensorflow as tf

    set_up_gpus()
    with quietly():
        tf.constant(0)  # The first device logs from C++, whatever the level.


@functools.cache
def set_up_gpus() -> None:
    """Has a command take GPU memory only as it needs it, and warns of a GPU that is not seen."""
    import tensorflow as tf

    with quietly():
        gpus = tf.config.list_physical_devices("GPU")
    if not gpus and _has_nvidia_driver():
        _log.warning(
            "This machine has an NVIDIA driver, but TensorFlow sees no GPU and will use the CPU. "
            "Install CUDA's libraries with: pip install 'tensorflow[and-cuda]'"
        )
    for gpu in gpus if _is_command else ():
        with contextlib.suppress(RuntimeError, ValueError):  # The GPU may have started already.
            tf.config.experimental.set_memory_growth(gpu, True)


def has_gpu() -> bool:
    """Tells whether TensorFlow would use a GPU. With no sign of one, it is not imported to ask."""
    if "tensorflow" not in sys.modules and not _has_nvidia_driver():
        return False
    import_tensorflow()
    import tensorflow as tf

    set_up_gpus()
    return bool(tf.config.get_visible_devices("GPU"))


def _has_nvidia_driver() -> bool:
    are_hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    return not are_hidden and bool(shutil.which("nvidia-smi"))


@contextlib.contextmanager
def hiding_modules(names: Set[str]) -> Iterator[None]:
    """Makes the import of these modules fail meanwhile, unless they have been imported."""
    hidden = names - sys.modules.keys()
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    try:
        yield
    finally:
        for name in hidden:
            del sys.modules[name]


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """In a command, holds back standard error, to which TensorFlow logs as it starts.

    What was written is shown only if the block fails for a reason that we cannot name. With
    TF_CPP_MIN_LOG_LEVEL set lower by the user, nothing is held back.
    """
    if not _is_command or os.environ.get(_LOG_LEVEL) != "3":
        yield
        return
    with _STANDARD_ERROR, tempfile.TemporaryFile() as held:
        sys.stderr.flush()
        screen = os.dup(2)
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


@contextlib.contextmanager
def keeping_random_state() -> Iterator[None]:
    """Restores Python's random generator afterwards, since it is the user's."""
    state = random.getstate()
    try:
        yield
    finally:
        random.setstate(state)


@contextlib.contextmanager
def collection_paused() -> Iterator[None]:
    """Pauses the garbage collector, which would walk millions of new, lasting objects in vain."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
