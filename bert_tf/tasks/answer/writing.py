"""Writes a reader's predictions in the original's three files."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from bert_tf.io import files
from bert_tf.logs import get_logger
from bert_tf.tasks.answer.spans import Ranking

_log = get_logger(__name__)


def write_predictions(folder: Path, by_id: Mapping[str, Ranking], with_negative: bool) -> None:
    contents: dict[str, dict[str, Any]] = {
        "predictions": {name: ranking.answer.text for name, ranking in by_id.items()},
        "nbest_predictions": {name: ranking.n_best() for name, ranking in by_id.items()},
    }
    if with_negative:
        contents["null_odds"] = {name: ranking.null_odds for name, ranking in by_id.items()}
    for name, content in contents.items():
        files.write_text(folder / f"{name}.json", json.dumps(content, indent=4) + "\n")
    _log.info("Wrote %d answers to %s.", len(by_id), folder / "predictions.json")
