"""A corpus's vectors on disk: a NumPy file, and a JSON file that says what they were made of."""

import dataclasses
import hashlib
import os
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from bert_tf.errors import UserError
from bert_tf.io import files

FORMAT_VERSION = 1


@dataclasses.dataclass(frozen=True)
class Origin:
    """`model` and `corpus` are fingerprints. `model_name` is only for messages."""

    model: str
    corpus: str
    prompt: str
    shape: tuple[int, int]
    model_name: str

    @property
    def cache_file(self) -> Path:
        name = hashlib.sha256(repr((self.model, self.corpus, self.prompt)).encode()).hexdigest()
        cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        return cache / "bert-tf" / "vectors" / f"{name[:24]}.npy"


def read(path: Path, origin: Origin) -> np.ndarray:
    """They stay on disk until they are used."""
    note_file = files.with_ending(path, ".json")
    way_out = "Remove it, or name another --vectors_file."
    if not note_file.exists():
        raise UserError(f"{path} has no {note_file.name} to say what it was made of. {way_out}")
    note = files.read_json(note_file)
    if note.get("format_version") != FORMAT_VERSION:
        raise UserError(f"{note_file} is from a newer bert-tf. Upgrade to read it.")
    differences = {
        "model": f"by another model, or with other settings ({note.get('model_name')})",
        "corpus": "of another corpus",
        "prompt": f"with the --document_prompt {note.get('prompt')!r}",
    }
    for key, how in differences.items():
        if note.get(key) != getattr(origin, key):
            raise UserError(f"The vectors in {path} were made {how}. {way_out}")
    try:
        vectors: np.ndarray = np.load(path, mmap_mode="r")
    except (EOFError, ValueError):
        raise UserError(f"{path} is damaged. {way_out}") from None
    if vectors.shape != origin.shape:
        raise UserError(f"{path} is damaged. {way_out}")
    return vectors


def write(path: Path, origin: Origin, blocks: Iterable[np.ndarray]) -> None:
    """The vectors come last, so that a run that is killed leaves none."""
    header = {"descr": "<f4", "fortran_order": False, "shape": origin.shape}
    with files.claimed(path), files.atomic_file(path) as draft, draft.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, header)
        for block in blocks:
            file.write(block.astype("<f4").tobytes())
        note = {"format_version": FORMAT_VERSION, **dataclasses.asdict(origin)}
        files.write_json(files.with_ending(path, ".json"), note)
