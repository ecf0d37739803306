"""The demo's data: the docstrings of Python's standard library, read without importing it."""

import ast
import json
import random
import sysconfig
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path

from bert_tf import files
from bert_tf.corpus.sentences import SentenceSplitter
from bert_tf.errors import UserError

_SKIPPED_FOLDERS = {"site-packages", "dist-packages", "test", "tests", "idlelib", "lib2to3"}
_DOCUMENTED = (ast.Module, ast.ClassDef, ast.FunctionDef, ast.AsyncFunctionDef)


def write_demo_data(folder: Path, packages: Sequence[str]) -> list[tuple[str, int]]:
    """Writes `docstrings.jsonl`, and `task/` in SST-2's layout. Returns the held-out examples.

    Every fifth docstring of `packages` is held out, also from the text for pre-training.
    """
    found = list(_docstrings(Path(sysconfig.get_path("stdlib"))))
    random.Random(0).shuffle(found)
    splitter, corpus = SentenceSplitter("en"), []
    train: dict[str, int] = {}
    held_out: dict[str, int] = {}
    for number, (package, paragraphs) in enumerate(found):
        side = held_out if package in packages and number % 5 == 0 else train
        if side is train:
            corpus.append(json.dumps({"text": "\n".join(paragraphs)}) + "\n")
        for paragraph in paragraphs if package in packages else ():
            for sentence in splitter.feed(paragraph + "\n"):
                if 5 <= len(sentence.split()) <= 40:
                    side[sentence] = packages.index(package)
    unseen = [example for example in held_out.items() if example[0] not in train]
    if not unseen:
        raise UserError("This Python comes without the source of its standard library.")

    files.write_text(folder / "docstrings.jsonl", "".join(corpus))
    tables: dict[str, list[tuple[object, object]]] = {
        "train": [("sentence", "label"), *train.items()],
        "dev": [("sentence", "label"), *unseen],
        "test": [("index", "sentence"), *enumerate(sentence for sentence, _ in unseen)],
    }
    for name, rows in tables.items():
        files.write_text(folder / "task" / f"{name}.tsv", "".join(f"{a}\t{b}\n" for a, b in rows))
    return unseen


def _docstrings(library: Path) -> Iterator[tuple[str, list[str]]]:
    """Each one's top-level package, and its paragraphs of prose."""
    tops = [path for path in sorted(library.iterdir()) if path.name not in _SKIPPED_FOLDERS]
    for top in tops:
        for path in [top] if top.suffix == ".py" else sorted(top.rglob("*.py")):
            if _SKIPPED_FOLDERS & set(path.relative_to(library).parts):
                continue
            with warnings.catch_warnings(action="ignore"):
                tree = ast.parse(path.read_bytes())
            for node in ast.walk(tree):
                text = ast.get_docstring(node) if isinstance(node, _DOCUMENTED) else None
                paragraphs = [" ".join(part.split()) for part in (text or "").split("\n\n")]
                if prose := [part for part in paragraphs if _is_prose(part)]:
                    yield top.stem, prose


def _is_prose(paragraph: str) -> bool:
    return paragraph.isascii() and paragraph.endswith(".") and ">>>" not in paragraph
