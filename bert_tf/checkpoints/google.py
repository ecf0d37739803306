"""The original's name-based TensorFlow checkpoints."""

import contextlib
import errno
import glob
import os
import re
import tempfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import tensorflow as tf

from bert_tf.base import files
from bert_tf.checkpoints.names import Weights
from bert_tf.checkpoints.source import DamagedCheckpointError, state_file

_DATA_SUFFIX = ".data-00000-of-00001"
_KNOWN_CAUSES = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EACCES, errno.EROFS)


def read(prefix: Path, wanted: Callable[[str], bool] = lambda name: True) -> Weights:
    """Reads the wanted tensors, which TensorFlow checks against their stored checksums."""
    with for_tensorflow(prefix) as plain:  # A fault in fetching it is no damage.
        try:
            reader = tf.compat.v1.train.NewCheckpointReader(str(plain))
            names = reader.get_variable_to_shape_map()
            return {name: reader.get_tensor(name) for name in sorted(names) if wanted(name)}
        except (tf.errors.OpError, RuntimeError, ValueError, IndexError) as error:
            reason = str(error).partition("\n")[0][:120]
            raise DamagedCheckpointError(
                f"The checkpoint {prefix} is damaged ({reason})."
            ) from None


def write(prefix: Path, tensors: Mapping[str, Any]) -> None:
    """Writes a checkpoint. The index file comes last: the checkpoint exists once that does."""
    with files.scratch_folder(prefix) as scratch:
        draft = scratch / prefix.name
        with writing(prefix), tf.device("CPU:0"):
            tf.raw_ops.SaveV2(
                prefix=str(draft),
                tensor_names=list(tensors),
                shape_and_slices=[""] * len(tensors),
                tensors=list(tensors.values()),
            )
        files.with_ending(prefix, ".index").unlink(missing_ok=True)
        for suffix in (_DATA_SUFFIX, ".index"):
            files.flush_to_disk(files.with_ending(draft, suffix))
            files.move(files.with_ending(draft, suffix), files.with_ending(prefix, suffix))


def remove(prefix: Path) -> None:
    """Deletes a checkpoint. Its state file goes last, since that marks the rest as ours."""
    for ending in (".index", _DATA_SUFFIX):
        files.with_ending(prefix, ending).unlink(missing_ok=True)
    state_file(prefix).unlink(missing_ok=True)


def write_listing(folder: Path, prefixes: list[Path]) -> None:
    """Writes the `checkpoint` file, with relative names so that the folder can be moved."""
    lines = [f'model_checkpoint_path: "{prefixes[-1].name}"']
    lines += [f'all_model_checkpoint_paths: "{prefix.name}"' for prefix in prefixes]
    files.write_text(folder / "checkpoint", "\n".join(lines) + "\n")


@contextlib.contextmanager
def for_tensorflow(path: Path) -> Iterator[Path]:
    """Yields a local name, which looks like no glob, for a checkpoint's prefix or a local folder.

    TensorFlow looks for a checkpoint by globbing its path, and then opens that path as it stands,
    so escaping does not help.
    """
    if not files.is_remote(path) and not re.search(r"[*?\[\\]", str(path)):
        yield path
        return
    with tempfile.TemporaryDirectory(prefix="bert-tf-") as folder:
        plain = Path(folder, "model")
        for ending in ("", ".index", ".data-*"):
            for found in path.parent.glob(glob.escape(path.name) + ending):
                alias = plain.with_name(plain.name + found.name.removeprefix(path.name))
                if not files.is_remote(found):
                    alias.symlink_to(found.absolute())
                elif ending:
                    found.download(alias)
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
