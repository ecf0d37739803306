"""Writes a tagger's predictions, as CoNLL columns and as JSON Lines."""

import json
from collections.abc import Sequence
from pathlib import Path

from bert_tf.io import files
from bert_tf.logs import get_logger

_log = get_logger(__name__)

_BREAKS_TO_SPACES = str.maketrans("\t\n\r", "   ")


def write_predictions(
    folder: Path, sentences: Sequence[Sequence[str]], predicted: Sequence[Sequence[str]]
) -> None:
    columns, objects = [], []
    for words, tags in zip(sentences, predicted, strict=True):
        for word, tag in zip(words, tags, strict=True):
            columns.append(f"{word.translate(_BREAKS_TO_SPACES)}\t{tag}\n")
        columns.append("\n")
        objects.append(json.dumps({"tokens": words, "tags": tags}, ensure_ascii=False))
    files.write_text(folder / "predictions.conll", "".join(columns))
    files.write_text(folder / "predictions.jsonl", "\n".join(objects) + "\n")
    _log.info("Wrote %d sentences to %s and .jsonl.", len(sentences), folder / "predictions.conll")
