"""The steps from raw text to pre-training records. Each returns a summary of what it wrote."""

from bert_tf.api.signatures import takes
from bert_tf.corpus import preparing, vocab_training
from bert_tf.corpus.preparing import CorpusOptions, CorpusSummary
from bert_tf.corpus.vocab_training import VocabOptions, VocabSummary
from bert_tf.records.making import make_records
from bert_tf.records.options import RecordOptions
from bert_tf.records.summary import RecordsSummary


@takes(CorpusOptions)
def prepare_corpus(options: CorpusOptions) -> CorpusSummary:
    """Turns raw text into a sentence a line, with a blank line after each document."""
    return preparing.prepare(options)


@takes(VocabOptions)
def train_vocab(options: VocabOptions) -> VocabSummary:
    """Learns a WordPiece vocabulary from a corpus."""
    return vocab_training.train_vocab(options)


@takes(RecordOptions)
def create_pretraining_data(options: RecordOptions) -> RecordsSummary:
    """Turns a corpus into pre-training records."""
    return make_records(options)
