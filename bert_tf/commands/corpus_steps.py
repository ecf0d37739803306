"""The steps from raw text to pre-training records. Each returns a summary of what it wrote."""

from typing import Any

from bert_tf.base import logs
from bert_tf.base.options import PathName, Patterns
from bert_tf.pretraining_data import corpus, vocabulary
from bert_tf.pretraining_data.corpus import CorpusOptions, CorpusSummary
from bert_tf.pretraining_data.making import RecordsSummary, make_records
from bert_tf.pretraining_data.options import RecordOptions
from bert_tf.pretraining_data.vocabulary import VocabOptions, VocabSummary


def prepare_corpus(input_file: Patterns, output_file: PathName, **options: Any) -> CorpusSummary:
    """Turns raw text into a sentence a line, with a blank line after each document."""
    checked = CorpusOptions.from_arguments(options, input_file=input_file, output_file=output_file)
    with logs.showing_progress():
        return corpus.prepare(checked)


def train_vocab(input_file: Patterns, output_file: PathName, **options: Any) -> VocabSummary:
    """Learns a WordPiece vocabulary from a corpus."""
    checked = VocabOptions.from_arguments(options, input_file=input_file, output_file=output_file)
    with logs.showing_progress():
        return vocabulary.train_vocab(checked)


def create_pretraining_data(
    input_file: Patterns, output_file: Patterns, vocab_file: PathName, **options: Any
) -> RecordsSummary:
    """Turns a corpus into pre-training records."""
    checked = RecordOptions.from_arguments(
        options, input_file=input_file, output_file=output_file, vocab_file=vocab_file
    )
    with logs.showing_progress():
        return make_records(checked)
