"""Adapts a published model to a domain's texts with the defaults, and fine-tunes both models."""

import argparse
from pathlib import Path

import bert_tf
from benchmarks.learning.tasks import GOOGLE_TINY, fine_tune, split_banking77

_DOMAINS = ("banking77", "scifact")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="has banking77 and scifact")
    parser.add_argument("work", type=Path, help="for the runs; a finished one is not run again")
    parser.add_argument("--only", nargs="+", choices=_DOMAINS, default=_DOMAINS)
    arguments = parser.parse_args()
    data, work = arguments.data, arguments.work
    texts = {"banking77": split_banking77(data, work)[0], "scifact": data / "scifact/corpus.jsonl"}
    print("| Domain | Published | Adapted |")
    for domain in arguments.only:
        adapted = work / f"adapted-{domain}"
        if not (adapted / "eval_results.txt").exists():
            bert_tf.adapt(input_file=texts[domain], init_checkpoint=GOOGLE_TINY, output_dir=adapted)
        before = fine_tune(data, work, domain, "google", init_checkpoint=GOOGLE_TINY)
        after = fine_tune(data, work, domain, "adapted", init_checkpoint=adapted)
        print(f"| {domain} | {before} | {after} |", flush=True)


if __name__ == "__main__":
    main()
