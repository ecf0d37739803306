"""Scores a tagger's ONNX export on a tagged file, sentence by sentence, as `run_tagging` does."""

import argparse
import json
from pathlib import Path

import numpy as np
import onnxruntime

from bert_tf.checkpoints.tokenizer_files import Casing, load_tokenizer
from bert_tf.data.packing import NOT_READ
from bert_tf.data.tables.columns import ColumnNames
from bert_tf.tasks.tag import scores as tags
from bert_tf.tasks.tag.reading import read_tagged
from bert_tf.tasks.tag.windows import encode_words


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("export", type=Path, help="the folder with model.onnx")
    parser.add_argument("dev_file", type=Path)
    arguments = parser.parse_args()
    labels = list(json.loads((arguments.export / "config.json").read_text())["id2label"].values())
    tokenizer = load_tokenizer(arguments.export / "vocab.txt", Casing())
    sentences = read_tagged(arguments.dev_file, ColumnNames(), True, None).items
    session = onnxruntime.InferenceSession(arguments.export / "model.onnx")

    numbers = []
    sequences, _ = encode_words(sentences, labels, tokenizer, 256, document_context=False)
    for batch in sequences.once(1):
        inputs = {each.name: batch[each.name].astype(np.int64) for each in session.get_inputs()}
        [logits] = session.run(["logits"], inputs)
        numbers += logits[batch["token_targets"] != NOT_READ].argmax(-1).tolist()
    found = (labels[number] for number in numbers)
    predicted = [[next(found) for _ in sentence.words] for sentence in sentences]
    print(tags.score(sentences, predicted, True).scores)


if __name__ == "__main__":
    main()
