"""transformers' side. It runs in its own environment, and prints its figures as JSON.

python peer.py PART JOB.json
"""

import json
import sys
import time
from pathlib import Path
from typing import Any

import torch
import transformers


def _encode(texts: list[str]) -> Any:
    return TOKENIZER(texts, padding=True, return_tensors="pt", return_token_type_ids=False)


def logits(job: dict[str, Any]) -> dict[str, Any]:
    """The sources serve as targets too."""
    batch = _encode(job["sources"])
    ids, mask = batch.input_ids.tolist(), batch.attention_mask.tolist()
    with torch.no_grad():
        found = MODEL(**batch, decoder_input_ids=batch.input_ids).logits
    inputs = {"input_ids": ids, "input_mask": mask, "decoder_input_ids": ids}
    return {"inputs": inputs, "logits": found.tolist()}


def search(job: dict[str, Any]) -> dict[str, Any]:
    sources = job["sources"]
    MODEL.generate(**_encode(sources[:8]))
    times = []
    ids: dict[int, list[int]] = {}
    for size in job["batch_sizes"]:
        start = time.perf_counter()
        order = sorted(range(len(sources)), key=lambda n: len(TOKENIZER.tokenize(sources[n])))
        for chosen in (order[n : n + size] for n in range(0, len(order), size)):
            batch = _encode([sources[n] for n in chosen])
            found = MODEL.generate(**batch, num_beams=job["num_beams"])
            ids.update(zip(chosen, found.tolist(), strict=True))
        times.append(time.perf_counter() - start)
    return {"seconds": min(times), "ids": [ids[n] for n in range(len(sources))]}


def train(job: dict[str, Any]) -> dict[str, Any]:
    """With one table of words, as we have. Each batch is padded to its longest example."""
    words = MODEL.encoder.get_input_embeddings()
    words.weight = MODEL.decoder.get_input_embeddings().weight
    optimizer, size = (
        torch.optim.AdamW(MODEL.train().parameters(), 1e-4, fused=True),
        job["batch_size"],
    )
    batches = [
        (_encode(job["sources"][n : n + size]), _encode(job["targets"][n : n + size]).input_ids)
        for n in range(0, len(job["sources"]), size)
    ]

    def run(some: list[tuple[Any, torch.Tensor]]) -> None:
        for sources, targets in some:
            with torch.autocast("cpu", torch.bfloat16):
                found = MODEL(**sources, decoder_input_ids=targets[:, :-1], use_cache=False).logits
                loss = torch.nn.functional.cross_entropy(
                    found.flatten(0, 1),
                    targets[:, 1:].flatten(),
                    ignore_index=TOKENIZER.pad_token_id,
                    label_smoothing=0.1,
                )
            loss.backward()
            torch.nn.utils.clip_grad_norm_(MODEL.parameters(), 1.0)
            optimizer.step()
            optimizer.zero_grad()

    run(batches)
    start = time.perf_counter()
    run(batches[1:])
    return {"transformers": (time.perf_counter() - start) / (len(batches) - 1)}


if __name__ == "__main__":
    JOB = json.loads(Path(sys.argv[2]).read_text())
    TOKENIZER = transformers.AutoTokenizer.from_pretrained(JOB["model"])
    MODEL = transformers.EncoderDecoderModel.from_pretrained(JOB["model"]).eval()
    print("\n" + json.dumps({"logits": logits, "search": search, "train": train}[sys.argv[1]](JOB)))
