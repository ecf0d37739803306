"""The transformers side: the same model and examples, padded to each batch's longest."""

import argparse
from pathlib import Path

import torch
import transformers

from benchmarks.gpu import turns
from benchmarks.gpu.exchange import Lowered


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", type=Path)
    parser.add_argument("--mode", help="of torch.compile")
    arguments = parser.parse_args()
    lowered = Lowered.read(arguments.workload)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    batches = [
        {name: torch.tensor(rows, device=device) for name, rows in batch.items()}
        for batch in lowered.padded_batches
    ]
    kind = transformers.BertForSequenceClassification
    if "next_sentence_label" in batches[0]:
        kind = transformers.BertForPreTraining
    # The same function as gelu_new, in one kernel.
    config = transformers.BertConfig(**{**lowered.config, "hidden_act": "gelu_pytorch_tanh"})
    model = kind._from_config(config, attn_implementation="sdpa").to(device).train()
    parameters = list(model.parameters())
    optimizer = torch.optim.AdamW(parameters, lowered.factors[1], eps=1e-6, fused=True)
    forward = model
    if arguments.mode:
        lengths = {batch["input_ids"].shape for batch in batches}
        forward = torch.compile(model, dynamic=len(lengths) > 1, mode=arguments.mode)

    def run_all() -> None:
        for batch in batches:
            torch.compiler.cudagraph_mark_step_begin()
            with torch.autocast(device, torch.bfloat16, enabled=lowered.precision == "bfloat16"):
                loss = forward(**batch).loss
            loss.backward()
            torch.nn.utils.clip_grad_norm_(parameters, 1.0)
            optimizer.step()
            optimizer.zero_grad()
        parameters[-1].sum().item()  # Waits for the last update.

    turns.serve(run_all, len(batches))


if __name__ == "__main__":
    main()
