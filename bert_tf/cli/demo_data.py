"""The demo's data: the docstrings of Python's standard library, read without importing it."""

import ast
import collections
import csv
import io
import json
import random
import sysconfig
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path

from bert_tf.corpus.sentences import SentenceSplitter
from bert_tf.errors import UserError
from bert_tf.io import files

_SKIPPED_FOLDERS = {"site-packages", "dist-packages", "test", "tests", "idlelib", "lib2to3"}
_DOCUMENTED = (ast.Module, ast.ClassDef, ast.FunctionDef, ast.AsyncFunctionDef)


def write_demo_data(folder: Path, packages: Sequence[str]) -> list[tuple[str, str]]:
    """Writes `docstrings.jsonl`, `train.csv` and `dev.csv`. Returns the held-out examples.

    A module is a document. A fifth of the docstrings of `packages` is held out, also from those.
    """
    found = list(_docstrings(Path(sysconfig.get_path("stdlib"))))
    lots = random.Random(0).sample(range(len(found)), len(found))
    splitter = SentenceSplitter("en")
    modules: dict[Path, list[str]] = collections.defaultdict(list)
    train: dict[str, str] = {}
    held_out: dict[str, str] = {}
    for lot, (package, module, paragraphs) in zip(lots, found, strict=True):
        side = held_out if package in packages and lot % 5 == 0 else train
        if side is train:
            modules[module] += paragraphs
        for paragraph in paragraphs if package in packages else ():
            for sentence in splitter.feed(paragraph + "\n"):
                if 5 <= len(sentence.split()) <= 40:
                    side[sentence] = package
    unseen = [example for example in held_out.items() if example[0] not in train]
    if not unseen:
        raise UserError("This Python comes without the source of its standard library.")

    random.Random(0).shuffle(unseen)
    corpus = (json.dumps({"text": "\n".join(text)}) + "\n" for text in modules.values())
    files.write_text(folder / "docstrings.jsonl", "".join(corpus))
    for name, rows in (("train.csv", list(train.items())), ("dev.csv", unseen)):
        table = io.StringIO()
        csv.writer(table).writerows([("text", "label"), *rows])
        files.write_text(folder / name, table.getvalue())
    return unseen


def _docstrings(library: Path) -> Iterator[tuple[str, Path, list[str]]]:
    """Each one's top-level package, its module, and its paragraphs of prose."""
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
                    yield top.stem, path, prose


def _is_prose(paragraph: str) -> bool:
    return paragraph.isascii() and paragraph.endswith(".") and ">>>" not in paragraph
