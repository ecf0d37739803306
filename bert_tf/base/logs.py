"""What the user sees while we work: log lines and progress bars, in a shell or in a notebook."""

import contextlib
import logging
import os
import sys
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

from bert_tf.base.errors import name_arguments

if TYPE_CHECKING:
    from tqdm import tqdm


def get_logger(name: str) -> logging.Logger:
    """Returns a logger that spells flags as arguments. A record's `shell_message` keeps them."""
    log = logging.getLogger(name)
    log.addFilter(_name_arguments)
    return log


def _name_arguments(record: logging.LogRecord) -> bool:
    record.shell_message = record.getMessage()
    record.msg, record.args = name_arguments(record.getMessage()), ()
    return True


class AboveTheBar(logging.Handler):
    """Writes to standard error without tearing a progress bar."""

    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm

        prefix = "warning: " if record.levelno >= logging.WARNING else ""
        tqdm.write(prefix + self.format(record), sys.stderr)


def progress_bar(title: str, items: Iterable[Any] | None = None, **options: Any) -> "tqdm[Any]":
    """Returns tqdm's bar, which shows in a terminal and in a notebook, but not in a log file."""
    from tqdm import tqdm

    is_watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    return tqdm(items, title, **{"leave": False, "disable": not is_watched, **options})


@contextlib.contextmanager
def showing_progress() -> Iterator[None]:
    """Shows our log meanwhile, unless the program has set up logging of its own."""
    log = logging.getLogger("bert_tf")
    with contextlib.ExitStack() as restore:
        if not log.hasHandlers():
            handler = AboveTheBar()
            log.addHandler(handler)
            restore.callback(log.removeHandler, handler)
            if log.level == logging.NOTSET:
                log.setLevel(logging.INFO)
                restore.callback(log.setLevel, logging.NOTSET)
        with quiet_libraries():
            yield


@contextlib.contextmanager
def quiet_libraries() -> Iterator[None]:
    """Keeps TensorFlow's Python warnings back, and other libraries from setting up logging."""
    root = logging.getLogger()
    with contextlib.ExitStack() as restore:
        if not root.handlers:
            # absl and ONNX Runtime would add a handler for good if they found none.
            placeholder = logging.StreamHandler()
            placeholder.setLevel(logging.WARNING)
            placeholder.addFilter(_is_unhandled)
            root.addHandler(placeholder)
            restore.callback(root.removeHandler, placeholder)
        if os.environ.get("TF_CPP_MIN_LOG_LEVEL", "3") == "3":

            def is_error(record: logging.LogRecord) -> bool:
                return record.levelno >= logging.ERROR

            logging.getLogger("tensorflow").addFilter(is_error)
            restore.callback(logging.getLogger("tensorflow").removeFilter, is_error)
        yield


def _is_unhandled(record: logging.LogRecord) -> bool:
    """Says whether a record meets no handler but the root's. absl's are TensorFlow's chatter."""
    log = logging.getLogger(record.name)
    while log.parent and not log.handlers:
        log = log.parent
    return log.parent is None and record.name != "absl"


@contextlib.contextmanager
def muted(name: str = "bert_tf") -> Iterator[None]:
    """Lets only errors through from this logger and those below it."""
    log = logging.getLogger(name)
    level = log.level
    log.setLevel(max(level, logging.ERROR))
    try:
        yield
    finally:
        log.setLevel(level)
