"""The transformers side. It runs in an environment of its own, without TensorFlow."""

import argparse
import json
from pathlib import Path
from typing import Any

import torch
import transformers


def autocast(arguments: argparse.Namespace) -> Any:
    return torch.autocast("cpu", torch.bfloat16, enabled=arguments.precision == "bfloat16")


def train(arguments: argparse.Namespace) -> None:
    """The batches come ready, padded to their longest example: reading costs the peer nothing."""
    batches = json.loads(arguments.data.read_text())
    if "next_sentence_label" in batches[0]:
        config = transformers.BertConfig.from_json_file(arguments.model)
        config.hidden_act = "gelu_pytorch_tanh"  # The same function as gelu_new, in one kernel.
        model = transformers.BertForPreTraining._from_config(config, attn_implementation="sdpa")
    else:  # It takes SDPA wherever the family has it.
        model = transformers.AutoModelForSequenceClassification.from_pretrained(
            arguments.model, num_labels=2, ignore_mismatched_sizes=True, dtype=torch.float32
        )
        if not getattr(model.config, "type_vocab_size", 0):
            batches = [{k: v for k, v in b.items() if k != "token_type_ids"} for b in batches]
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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("data", type=Path)
    parser.add_argument("--precision", default="float32")
    parser.add_argument("--compile", action="store_true")
    train(parser.parse_args())


if __name__ == "__main__":
    main()
