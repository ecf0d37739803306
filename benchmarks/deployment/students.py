"""What distilling buys."""

import argparse
import statistics
import time

import numpy as np

import bert_tf
from bert_tf.formats.tagging import TaggedDataOptions, read_sentences

TEACHER = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
TINY = "google/bert_uncased_L-2_H-128_A-2"
LABELLED = 1000


def sst2(arguments: argparse.Namespace) -> None:
    """The tiny model on 1,000 labelled rows, alone and with a teacher for all the others."""
    lines = (arguments.data / "train.tsv").read_text("utf-8").splitlines()[1:]
    rows = [lines[n].split("\t") for n in np.random.default_rng(0).permutation(len(lines))]
    labelled = [{"sentence": text, "label": label} for text, label in rows[:LABELLED]]
    dev = arguments.data / "dev.tsv"
    alone = bert_tf.train(
        "classify", labelled, dev=dev, init_checkpoint=TINY, output_dir=arguments.runs / "alone"
    )
    student = bert_tf.distill(
        TEACHER,
        arguments.runs / "student",
        student=TINY,
        train_file=labelled,
        unlabelled_file=[{"sentence": text} for text, _ in rows[LABELLED:]],
        dev_file=dev,
    )
    print(f"alone {alone.scores['eval_accuracy']:.4f}")
    print(f"student {student.scores['eval_accuracy']:.4f}")


def speed(arguments: argparse.Namespace) -> None:
    """The seconds that taggers take from sentences to entities. They take turns."""
    sentences = read_sentences(arguments.dev_file, TaggedDataOptions(), labelled=True).items
    words = [each.words for each in sentences]
    models = {name: bert_tf.load(name) for name in arguments.models}
    seconds: dict[str, list[float]] = {name: [] for name in models}
    for _ in range(arguments.rounds):
        for name, model in models.items():
            model.tag(words[:8])
            started = time.perf_counter()
            model.tag(words)
            seconds[name].append(time.perf_counter() - started)
    first = statistics.median(seconds[arguments.models[0]])
    for name, each in seconds.items():
        median = statistics.median(each)
        spread = f"{min(each):.1f} to {max(each):.1f}"
        print(f"{name}: {median:.1f} s ({spread}), {first / median:.1f} times as fast")
