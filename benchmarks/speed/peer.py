"""The transformers side. It runs in an environment of its own, without TensorFlow."""

import argparse
import json
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers


def autocast(arguments: argparse.Namespace) -> Any:
    return torch.autocast("cpu", torch.bfloat16, enabled=arguments.precision == "bfloat16")


def train(arguments: argparse.Namespace) -> None:
    """The batches come ready, padded to their longest example: reading costs the peer nothing."""
    batches = json.loads(arguments.data.read_text())
    pretraining = "next_sentence_label" in batches[0]
    kind = (
        transformers.BertForPreTraining
        if pretraining
        else transformers.BertForSequenceClassification
    )
    if arguments.model.endswith(".json"):
        config = transformers.BertConfig.from_json_file(arguments.model)
        config.hidden_act = "gelu_pytorch_tanh"  # The same function as gelu_new, in one kernel.
        model = kind._from_config(config, attn_implementation="sdpa")
    else:
        model = kind.from_pretrained(arguments.model, attn_implementation="sdpa")
    optimizer = torch.optim.AdamW(model.train().parameters(), 2e-5, eps=1e-6, fused=True)
    forward = torch.compile(model, dynamic=True) if arguments.compile else model
    batches = (batches if arguments.compile else batches[:1]) + batches
    for step, batch in enumerate(batches, 1):
        with autocast(arguments):
            loss = forward(**{name: torch.tensor(rows) for name, rows in batch.items()}).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        print(f"Step {step} of {len(batches)}: loss {loss.item():.4f}", flush=True)


def seconds(call: Callable[[], object], repeats: int) -> float:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return float(np.median(times))


@torch.inference_mode()
def predict(arguments: argparse.Namespace) -> None:
    data = json.loads(arguments.data.read_text())
    tokenizer = transformers.AutoTokenizer.from_pretrained(arguments.model)
    model = transformers.BertForSequenceClassification.from_pretrained(
        arguments.model, attn_implementation="sdpa", dtype=getattr(torch, arguments.precision)
    )

    def one() -> object:
        return model(**tokenizer(data["text"], return_tensors="pt")).logits.softmax(-1)

    def all_pairs() -> None:
        encoded = [tokenizer(*pair, truncation=True, max_length=128) for pair in data["pairs"]]
        encoded.sort(key=lambda example: len(example["input_ids"]))
        for start in range(0, len(encoded), 32):
            batch = tokenizer.pad(encoded[start : start + 32], return_tensors="pt")
            model(**batch).logits.softmax(-1)

    seconds(one, 5)
    print(json.dumps({"text": seconds(one, 100), "pairs": seconds(all_pairs, 3)}))


def quantize(arguments: argparse.Namespace) -> None:
    """As ONNX Runtime's guide has it: export, fuse for BERT, and quantise dynamically."""
    from onnxruntime.quantization import quantize_dynamic
    from onnxruntime.transformers.optimizer import optimize_model

    model = transformers.BertForSequenceClassification.from_pretrained(
        arguments.model, attn_implementation="eager"
    )
    names, ids = (
        ["input_ids", "attention_mask", "token_type_ids"],
        torch.ones(2, 24, dtype=torch.long),
    )
    plain = arguments.data.with_suffix(".float32.onnx")
    torch.onnx.export(
        *(model, (ids, ids.clone(), 0 * ids), plain),
        input_names=names,
        dynamic_axes={name: {0: "batch", 1: "length"} for name in names},
        dynamo=False,
    )
    sizes = model.config.num_attention_heads, model.config.hidden_size
    optimize_model(str(plain), "bert", *sizes).save_model_to_file(str(plain))
    quantize_dynamic(plain, arguments.data, extra_options={"DefaultTensorType": 1})
    plain.unlink()


def main() -> None:
    actions = {action.__name__: action for action in (train, predict, quantize)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=actions)
    parser.add_argument("model")
    parser.add_argument("data", type=Path)
    parser.add_argument("--precision", default="float32")
    parser.add_argument("--compile", action="store_true")
    arguments = parser.parse_args()
    actions[arguments.action](arguments)


if __name__ == "__main__":
    main()
