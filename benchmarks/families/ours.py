"""Our side. Each action runs in a process of its own, and prints its figures as JSON."""

import json
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np

import bert_tf
from benchmarks.families import cases
from bert_tf.batching.packing import IGNORE_INDEX
from bert_tf.batching.windows import LengthRule, make_windows
from bert_tf.tasks.embed.task import EmbedTask


def compare(name: str, peers: Path, engine: Any) -> dict[str, float]:
    """Returns the number of cases with other ids, and the largest difference in each output."""
    model = bert_tf.load(name, engine=engine, precision="float32", long_text="truncate")
    runner, length = model._model.runner(), min(model.config.usable_positions, cases.LONGEST)
    plain = EmbedTask(model.config, model.tokenizer, {"pooling": "mean"})
    gaps: dict[str, list[float]] = {"other ids": [0]}
    for texts, theirs in zip(cases.TEXTS + cases.PAIRS, json.loads(peers.read_text()), strict=True):
        windows, _ = make_windows([texts], model.tokenizer, length, LengthRule("truncate"))
        windows.mark_tokens_from(0)
        padded = windows.finish().take(np.arange(1))
        same = padded["input_ids"][0].tolist() == theirs["input_ids"]
        if model.config.family.reads_segments:
            same &= bool(np.all(padded["segment_ids"] == theirs.get("token_type_ids", 0)))
        gaps["other ids"][0] += not same

        ours = {"mean": model._model.runner(plain).run_padded(padded)["vectors"][0]}
        if "vector" in theirs:
            ours["vector"] = model.embed([(texts[0], texts[-1]) if texts[1:] else texts[0]])[0]
        else:
            padded["token_targets"] = np.where(
                np.arange(padded["input_ids"].size) == 2, 0, IGNORE_INDEX
            )[None]
            padded["targets"] = np.zeros((1, 2) if model.task == "answer" else 1, np.float32)
            ours["logits"] = runner.run_padded(padded)["logits"][0]
        for key, found in ours.items():
            gaps.setdefault(key, []).append(float(np.abs(found - theirs[key]).max()))
    return {key: max(values) for key, values in gaps.items()}


def long_vector(name: str, peers: Path, engine: Any) -> dict[str, float]:
    model = bert_tf.load(name, engine=engine, precision="float32")
    model.embed("A short text first.")
    started = time.perf_counter()
    vector = model.embed(cases.long_text(1000))
    seconds = time.perf_counter() - started
    return {"seconds": seconds, "difference": float(np.abs(vector - np.load(peers)).max())}


if __name__ == "__main__":
    action = {"compare": compare, "long_vector": long_vector}[sys.argv[1]]
    print(json.dumps(action(sys.argv[2], Path(sys.argv[3]), sys.argv[4])))
