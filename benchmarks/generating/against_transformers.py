"""The Multi30k model here and in transformers: its results, and the time to search and to train."""

import json
import sys
import tempfile
import time
from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np

import bert_tf
from benchmarks.generating.scores import lines
from benchmarks.speed.stopwatch import watch
from bert_tf.tokenization.spacing import Detokenizer

_BATCH_SIZE, _BATCHES = 64, 20
_COMPARED = 8


def _run_peer(arguments: Namespace, part: str, **job: Any) -> dict[str, Any]:
    with tempfile.NamedTemporaryFile("w") as file:
        json.dump({"model": str(arguments.run / "model"), **job}, file)
        file.flush()
        return watch(
            arguments.peer_python, Path(__file__).with_name("peer.py"), part, file.name
        ).figures


def search(arguments: Namespace) -> None:
    """The peer sorts its sources too, and its best batch size counts."""
    model, sources = bert_tf.load(arguments.run), lines(arguments, "multi30k/val.en")
    detokenizer = Detokenizer(model.tokenizer.vocabulary)
    theirs = _run_peer(arguments, "logits", sources=sources[:_COMPARED])
    inputs = {key: np.array(ids, np.int32) for key, ids in theirs["inputs"].items()}
    gap = np.abs(model.keras_model(inputs) - np.array(theirs["logits"]))[inputs["input_mask"] != 0]
    print(f"Logits differ by at most {gap.max():.1e}.")
    model.generate(sources[:_COMPARED])
    for beams in (1, *[4] * arguments.rounds):
        start = time.perf_counter()
        ours = [each.text for each in model.generate(sources, beams)]
        seconds = time.perf_counter() - start
        peer = _run_peer(
            arguments, "search", sources=sources, num_beams=beams, batch_sizes=[32, 128]
        )
        same = sum(a == detokenizer.text(b) for a, b in zip(ours, peer["ids"], strict=True))
        print(f"{beams} beam(s): {same} of {len(ours)} outputs are the same.", end=" ")
        ratio = peer["seconds"] / seconds
        print(f"{seconds:.2f} s, the peer {peer['seconds']:.2f} s: {ratio:.2f} times.")


def training(arguments: Namespace) -> None:
    """Both go over the same batches twice, and the second pass is timed."""
    chosen = np.random.default_rng(0).choice(29_000, _BATCH_SIZE * _BATCHES, replace=False)
    sources, targets = (
        np.array(lines(arguments, f"multi30k/train.{ending}"))[chosen].tolist()
        for ending in ("en", "de")
    )
    for _ in range(arguments.rounds):
        with tempfile.TemporaryDirectory() as folder:
            for name, texts in (("sources", sources), ("targets", targets)):
                Path(folder, name).write_text("\n".join(texts), "utf-8")
            ours = watch(
                *(
                    sys.executable,
                    "-m",
                    "bert_tf",
                    "run_seq2seq",
                    f"--init_checkpoint={arguments.run}",
                ),
                *(f"--train_file={folder}/sources", f"--train_target_file={folder}/targets"),
                *(
                    f"--output_dir={folder}/run",
                    f"--train_batch_size={_BATCH_SIZE}",
                    "--log_steps=1",
                ),
                *(
                    "--num_train_epochs=2",
                    "--shuffle=false",
                    "--dev_fraction=0",
                    "--precision=bfloat16",
                ),
            ).seconds_a_step(_BATCHES - 1)
        peer = _run_peer(
            arguments, "train", sources=sources, targets=targets, batch_size=_BATCH_SIZE
        )
        print(
            f"An update: {ours:.3f} s.",
            *(f"{n}: {s:.3f} s, {s / ours:.2f} times." for n, s in peer.items()),
        )
