"""BLEU on Multi30k as papers give it, and titles for SciTLDR's abstracts from two starts."""

import json
import time
from argparse import Namespace
from typing import Any

import sacrebleu
from sacremoses import MosesPunctNormalizer, MosesTokenizer

import bert_tf
from bert_tf.tasks.generate.evaluation import score_generations

_TINY = "google/bert_uncased_L-2_H-128_A-2"


def lines(arguments: Namespace, name: str) -> list[str]:
    return list((arguments.data / name).read_text("utf-8").rstrip("\n").split("\n"))


def translation(arguments: Namespace) -> None:
    def as_published(text: str) -> str:
        return str(tokenizer.tokenize(normalizer.normalize(text.lower()), return_str=True))

    normalizer, tokenizer = MosesPunctNormalizer("de"), MosesTokenizer("de")
    sources, raw, tokenized = (
        lines(arguments, f"multi30k/val.{ending}") for ending in ("en", "de", "lc.norm.tok.de")
    )
    same = sum(as_published(line) == theirs for line, theirs in zip(raw, tokenized, strict=True))
    print(f"Our tokenizing turns {same} of {len(raw)} raw references into the published ones.")
    outputs = [each.text for each in bert_tf.load(arguments.run).generate(sources)]
    lowered = list(map(as_published, outputs))
    print("Tokenized:", sacrebleu.corpus_bleu(lowered, [tokenized], tokenize="none", force=True))
    print("Raw and cased:", sacrebleu.corpus_bleu(outputs, [raw]))


def titles(arguments: Namespace) -> None:
    dev = list(map(json.loads, lines(arguments, "scitldr/dev.jsonl")))
    first = score_generations(
        [row["source"][0] for row in dev], [[row["title"]] for row in dev], True
    )
    print("The first sentence:", _rounded(first.scores))
    starts: dict[str, dict[str, Any]] = {
        "The tiny BERT": {"init_checkpoint": _TINY},
        "A random start": {"bert_size": "tiny", "do_lower_case": True},
    }
    for name, start in starts.items():
        began = time.perf_counter()
        model = bert_tf.train(
            "generate",
            arguments.data / "scitldr/train.jsonl",
            dev=arguments.data / "scitldr/dev.jsonl",
            source_column="source",
            target_column="title",
            **start,
        )
        print(
            f"{name}, in {time.perf_counter() - began:.0f} s:", _rounded(model.scores), flush=True
        )


def _rounded(scores: dict[str, float]) -> dict[str, float]:
    return {name: round(value, 2) for name, value in scores.items()}
