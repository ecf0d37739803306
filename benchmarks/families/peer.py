"""The transformers side. It runs in an environment of its own, without TensorFlow."""

import json
import sys
import time
from pathlib import Path

import numpy as np
import sentence_transformers
import torch
import transformers

from benchmarks.families import cases


def outputs(name: str, target: Path) -> None:
    """Writes each case's ids, with the head's logits and the mean of the last layer."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    config = transformers.AutoConfig.from_pretrained(name)
    model = getattr(transformers, config.architectures[0]).from_pretrained(name).eval()
    embedder = sentence_transformers.SentenceTransformer(name) if name == cases.EMBEDDER else None
    found = []
    for texts in cases.TEXTS + cases.PAIRS:
        inputs = tokenizer(*texts, truncation=True, return_tensors="pt")
        result = model(**inputs)
        case = {key: ids[0].tolist() for key, ids in inputs.items()}
        case["mean"] = model.base_model(**inputs).last_hidden_state[0].mean(0).tolist()
        if embedder:
            case["vector"] = embedder.encode([texts if texts[1:] else texts[0]])[0].tolist()
        elif "ForMaskedLM" in config.architectures[0]:
            case["logits"] = result.logits[0, 2].tolist()
        elif "logits" in result:
            case["logits"] = result.logits[0].tolist()
        else:
            case["logits"] = torch.cat([result.start_logits, result.end_logits]).tolist()
        found.append(case)
    target.write_text(json.dumps(found))


def long_vector(name: str, target: Path) -> None:
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    model = transformers.AutoModel.from_pretrained(name, attn_implementation="sdpa").eval()
    model(**tokenizer("A short text first.", return_tensors="pt"))
    started = time.perf_counter()
    inputs = tokenizer(cases.long_text(1000), truncation=True, return_tensors="pt")
    vector = model(**inputs).last_hidden_state[0].mean(0)
    seconds = time.perf_counter() - started
    np.save(target, vector.numpy())
    print(json.dumps({"seconds": seconds, "tokens": inputs["input_ids"].shape[1]}))


if __name__ == "__main__":
    with torch.inference_mode():
        {"outputs": outputs, "long_vector": long_vector}[sys.argv[1]](
            sys.argv[2], Path(sys.argv[3])
        )
