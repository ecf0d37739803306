"""Makes TensorFlow's own readers and writers take paths, and fail, as Python's do."""

import contextlib
import errno
import glob
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

import tensorflow as tf

from bert_tf.io.remote import RemotePath

_KNOWN_CAUSES = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EACCES, errno.EROFS)


@contextlib.contextmanager
def without_wildcards(path: Path) -> Iterator[Path]:
    """Another name for a checkpoint's prefix or a local folder, if its own looks like a glob.

    TensorFlow looks for a checkpoint by globbing its path, and then opens that path as it stands,
    so escaping does not help.
    """
    if not re.search(r"[*?\[\\]", str(path)):
        yield path
        return
    with tempfile.TemporaryDirectory(prefix="bert-tf-") as folder:
        plain = Path(folder, "model")
        for ending in ("", ".index", ".data-*"):
            for found in path.parent.glob(glob.escape(path.name) + ending):
                alias = plain.with_name(plain.name + found.name.removeprefix(path.name))
                if not isinstance(found, RemotePath):
                    alias.symlink_to(found.absolute())
                elif ending:
                    with found.open("rb") as remote, alias.open("wb") as copy:
                        shutil.copyfileobj(remote, copy)
        yield plain


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turns TensorFlow's errors into an OSError that names `path`."""
    try:
        yield
    except tf.errors.OpError as error:
        code = next((c for c in _KNOWN_CAUSES if os.strerror(c) in error.message), errno.EIO)
        reason = error.message.partition("\n")[0] if code == errno.EIO else os.strerror(code)
        raise OSError(code, reason, str(path)) from error
