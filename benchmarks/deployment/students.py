"""What distilling buys."""

import argparse
import timeit
from functools import partial

import numpy as np
from more_itertools import chunked

import bert_tf
from benchmarks.speed.stopwatch import spread
from bert_tf.formats.tagging import TaggedDataOptions, read_sentences

TEACHER = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
TINY = "google/bert_uncased_L-2_H-128_A-2"
LABELLED = 1000
_SENTENCES_A_TURN = 256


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
    """A teacher in TensorFlow and its student in int8 take turns, from sentences to entities."""
    sentences = read_sentences(arguments.dev_file, TaggedDataOptions(), labelled=True).items
    words = [each.words for each in sentences]
    teacher = bert_tf.load(arguments.teacher, engine="tensorflow")
    student = bert_tf.load(arguments.student, precision="int8")
    for model in (teacher, student):
        model.tag(words[:8])
    turns = [
        [timeit.timeit(partial(model.tag, part), number=1) for model in (teacher, student)]
        for part in chunked(words, _SENTENCES_A_TURN)
    ]
    slow, fast = np.sum(turns, axis=0)
    ratios = [first / second for first, second in turns]
    print(f"Teacher {slow:.1f} s, student {fast:.1f} s: {slow / fast:.2f} times as fast.")
    print(f"By turn: {spread(ratios)}")
    print(f"The student's F1 in int8: {student.evaluate(arguments.dev_file)['eval_f1']:.4f}")
