"""The peers' side. It runs in their environment, and prints its figures as JSON.

python peer.py PART JOB.json
"""

import json
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch


def outputs(job: dict[str, Any]) -> dict[str, float]:
    """Writes each input's ids and the model's outputs for it."""
    import transformers

    config = transformers.AutoConfig.from_pretrained(job["model"])
    model = getattr(transformers, config.architectures[0]).from_pretrained(job["model"]).eval()
    tokenizer, arrays = transformers.AutoTokenizer.from_pretrained(job["model"]), {}
    for number, texts in enumerate(job["inputs"]):
        batch = tokenizer(*texts, return_tensors="pt")
        arrays[f"ids{number}"] = batch["input_ids"].numpy()
        with torch.no_grad():
            arrays[f"outputs{number}"] = model(**batch)[0].numpy()
    if job["embeds"]:
        from sentence_transformers import SentenceTransformer

        arrays["vectors"] = SentenceTransformer(job["model"]).encode(job["texts"])
    np.savez(job["file"], **arrays)
    return {"inputs": len(job["inputs"])}


def search(job: dict[str, Any]) -> dict[str, float]:
    from sentence_transformers import SentenceTransformer, util

    model = SentenceTransformer(job["model"], model_kwargs={"dtype": getattr(torch, job["dtype"])})
    queries = model.encode(job["queries"])
    start = time.perf_counter()
    corpus = model.encode(job["corpus"], batch_size=job["batch_size"])
    seconds = time.perf_counter() - start
    hits = util.semantic_search(queries, corpus, top_k=10)
    Path(job["file"]).write_text(json.dumps([[hit["corpus_id"] for hit in each] for each in hits]))
    return {"seconds": seconds}


def train(job: dict[str, Any]) -> dict[str, float]:
    import sentence_transformers as library
    from datasets import Dataset
    from scipy import stats
    from sentence_transformers.sentence_transformer import losses

    torch.manual_seed(job["seed"])
    model = library.SentenceTransformer(job["model"])
    model.max_seq_length = 128
    with tempfile.TemporaryDirectory() as folder:
        arguments = library.SentenceTransformerTrainingArguments(
            folder,
            num_train_epochs=job["epochs"],
            per_device_train_batch_size=32,
            learning_rate=job["rate"],
            warmup_steps=0.1,
            weight_decay=0.01,
            batch_sampler="no_duplicates",
            bf16=job["dtype"] == "bfloat16",
            use_cpu=True,
            seed=job["seed"],
            save_strategy="no",
            disable_tqdm=True,
        )
        data, loss = Dataset.from_list(job["rows"]), losses.MultipleNegativesRankingLoss(model)
        trainer = library.SentenceTransformerTrainer(model, arguments, data, loss=loss)
        seconds = trainer.train().metrics["train_runtime"]
        model.save(folder, create_model_card=False)
    first, second, scores = zip(*job["dev"], strict=True)
    cosines = model.similarity_pairwise(model.encode(list(first)), model.encode(list(second)))
    return {"spearman": stats.spearmanr(scores, cosines).statistic, "steps_seconds": seconds}


if __name__ == "__main__":
    part = {"outputs": outputs, "search": search, "train": train}[sys.argv[1]]
    print("\n" + json.dumps(part(json.loads(Path(sys.argv[2]).read_text()))))
