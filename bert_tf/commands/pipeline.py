"""The steps from raw text to pre-training records. Each returns a summary of what it wrote."""

from bert_tf.commands.signatures import takes
from bert_tf.pretraining_data import corpus, vocabulary
from bert_tf.pretraining_data.corpus import CorpusOptions, CorpusSummary
from bert_tf.pretraining_data.making import make_records
from bert_tf.pretraining_data.options import RecordOptions
from bert_tf.pretraining_data.summary import RecordsSummary
from bert_tf.pretraining_data.vocabulary import VocabOptions, VocabSummary


@takes(CorpusOptions)
def prepare_corpus(options: CorpusOptions) -> CorpusSummary:
    """Turns raw text into a sentence a line, with a blank line after each document."""
    return corpus.prepare(options)


@takes(VocabOptions)
def train_vocab(options: VocabOptions) -> VocabSummary:
    """Learns a WordPiece vocabulary from a corpus."""
    return vocabulary.train_vocab(options)


@takes(RecordOptions)
def create_pretraining_data(options: RecordOptions) -> RecordsSummary:
    """Turns a corpus into pre-training records."""
    return make_records(options)
