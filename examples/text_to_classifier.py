"""From raw text to a classifier: learns a vocabulary, pre-trains a tiny BERT and fine-tunes it.

python examples/text_to_classifier.py my_texts reviews.csv my_run
"""

import argparse
from pathlib import Path

import bert_tf

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("texts", help="a file or folder of raw text")
parser.add_argument("table", help="a table with a column of texts and one of labels")
parser.add_argument("folder", type=Path, help="where to keep the files and the models")
parser.add_argument("--dev", help="a table to score on; by default a tenth is held out")
parser.add_argument("--steps", type=int, default=2000, help="the number of pre-training steps")
given = parser.parse_args()
folder = given.folder

corpus = bert_tf.prepare_corpus(given.texts, folder / "corpus.txt")
vocab = bert_tf.train_vocab(corpus.output_file, folder / "vocab.txt", vocab_size=8000)
records = bert_tf.create_pretraining_data(
    corpus.output_file, folder / "records", vocab.output_file, dupe_factor=2, eval_fraction=0.05
)
print(corpus, vocab, records, sep="\n")
assert records.held_out

pretrained = bert_tf.train(
    "pretrain",
    records.train.files,
    dev=records.held_out.files,
    output_dir=folder / "pretrained",
    bert_size="tiny",
    recipe="fast",
    num_train_steps=given.steps,
)
print(pretrained)

classifier = bert_tf.train(
    "classify",
    given.table,
    dev=given.dev,
    init_checkpoint=folder / "pretrained",
    output_dir=folder / "classifier",
)
print(classifier)
print(classifier.classify("A warm, funny and moving film."))
