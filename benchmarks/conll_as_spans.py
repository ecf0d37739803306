"""Rewrites a file of tagged words as texts with character spans, a sentence a record."""

import argparse
import itertools
from pathlib import Path

from bert_tf.formats import annotation_tools
from bert_tf.formats.annotation_tools import USUAL_LAYOUTS
from bert_tf.formats.sentences import Sentence
from bert_tf.formats.spans import Annotation, Span, spans_of_tags
from bert_tf.formats.tagging import TaggedDataOptions, read_sentences


def annotation_of(sentence: Sentence) -> Annotation:
    starts = list(itertools.accumulate((len(word) + 1 for word in sentence.words), initial=0))
    found = spans_of_tags(sentence.tags)
    spans = tuple(Span(starts[first], starts[end] - 1, label) for first, end, label in found)
    return Annotation(" ".join(sentence.words), spans)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("columns", type=Path)
    parser.add_argument("output", type=Path, help="the JSON Lines to write")
    arguments = parser.parse_args()
    sentences = read_sentences(arguments.columns, TaggedDataOptions(), labelled=True).items
    lines = annotation_tools.as_tool_json(map(annotation_of, sentences), USUAL_LAYOUTS["triples"])
    arguments.output.write_bytes(b"".join(lines))


if __name__ == "__main__":
    main()
