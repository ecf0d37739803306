"""Scores a tagger's ONNX export on a tagged file, sentence by sentence, as `run_tagging` does."""

import argparse
import json
from pathlib import Path

import numpy as np
import onnxruntime

from bert_tf.checkpoints.tokenizer_files import Casing, load_tokenizer
from bert_tf.datasets.tagged import read_tagged
from bert_tf.inputs.sequences import NOT_READ
from bert_tf.inputs.word_windows import encode_words
from bert_tf.scoring import tags
from bert_tf.tables.columns import ColumnOptions


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("export", type=Path, help="the folder with model.onnx")
    parser.add_argument("dev_file", type=Path)
    arguments = parser.parse_args()
    labels = list(json.loads((arguments.export / "config.json").read_text())["id2label"].values())
    tokenizer = load_tokenizer(arguments.export / "vocab.txt", Casing())
    text = read_tagged(arguments.dev_file, ColumnOptions(), True, None)
    session = onnxruntime.InferenceSession(arguments.export / "model.onnx")

    numbers = []
    for batch in encode_words(text, labels, tokenizer, 256, document_context=False).once(1):
        inputs = {each.name: batch[each.name].astype(np.int64) for each in session.get_inputs()}
        [logits] = session.run(["logits"], inputs)
        numbers += logits[batch["token_targets"] != NOT_READ].argmax(-1).tolist()
    found = (labels[number] for number in numbers)
    predicted = [[next(found) for _ in sentence.words] for sentence in text.sentences]
    print(tags.score([sentence.tags for sentence in text.sentences], predicted, True).scores)


if __name__ == "__main__":
    main()
