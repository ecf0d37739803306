"""A SavedModel for TensorFlow Serving."""

import inspect
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from bert_tf.export import folders, probes
from bert_tf.export.id_outputs import INPUT_NAMES, from_ids
from bert_tf.inference.model import LoadedModel
from bert_tf.inference.trained import Trained


def export(trained: Trained, folder: Path, from_text: bool) -> probes.Comparison:

    def ids(input_ids: tf.Tensor, input_mask: tf.Tensor, segment_ids: tf.Tensor) -> Any:
        inputs = dict(zip(INPUT_NAMES, (input_ids, input_mask, segment_ids), strict=True))
        return from_ids(trained, inputs)

    root = tf.Module()
    root.weights = [variable.value for variable in trained.keras_model.weights]
    signatures, names = {"ids": _trace(ids, [None, None], tf.int32)}, ["ids"]
    if from_text:
        from bert_tf.export.graph_tokenizer import GraphTokenizer
        from bert_tf.export.text_outputs import TextOutputs

        root.tokenizer = GraphTokenizer(trained.files.tokenizer)
        outputs, names = TextOutputs(trained, root.tokenizer), _text_signatures(trained)
        signatures |= {name: _trace(getattr(outputs, name), [None], tf.string) for name in names}
    signatures["serving_default"] = signatures[names[0]]
    tf.saved_model.save(root, str(folder), signatures)
    folders.write_companions(trained, folder / "assets.extra")

    loaded, comparison = tf.saved_model.load(str(folder)), probes.Comparison()
    for batch in probes.id_batches(trained):
        comparison.add_ids(trained, batch, loaded.signatures["ids"](**batch))
    for name in names if from_text else ():
        _compare_texts(trained, name, loaded.signatures[name], comparison)
    return comparison.verdict()


def _text_signatures(trained: Trained) -> list[str]:
    """The first is the default."""
    if trained.task in ("tag", "answer"):
        return [trained.task, "tokenize"]
    count = trained.texts_per_example or (trained.files.config.type_vocab_size == 1 and 1)
    return [*{1: ["texts"], 2: ["pairs"]}.get(count, ["texts", "pairs"]), "tokenize"]


def _trace(function: Any, shape: list[None], dtype: tf.DType) -> Any:
    specs = [tf.TensorSpec(shape, dtype, name) for name in inspect.signature(function).parameters]
    return tf.function(function, autograph=False).get_concrete_function(*specs)


def _compare_texts(
    trained: Trained, name: str, signature: Any, comparison: probes.Comparison
) -> None:
    keys = {"pairs": ("text", "text_pair"), "answer": ("question", "context")}.get(name, ("text",))
    examples = probes.examples(trained, len(keys))
    columns = zip(keys, zip(*examples, strict=True), strict=True)
    outputs = signature(**{key: tf.constant(column) for key, column in columns})
    arrays = {key: tensor.numpy() for key, tensor in outputs.items()}
    for number, expected in enumerate(_expected(trained, name, examples)):
        found = {key: array[number] for key, array in arrays.items()}
        if "lengths" in found:
            length = found.pop("lengths")
            found = {key: row[:length] for key, row in found.items()}
        if name == "tag":
            found["scores"] = found["probabilities"].max(axis=-1)
        for key, value in found.items():
            if arrays.get(key, np.zeros(0)).dtype == object:
                found[key] = np.char.decode(np.asarray(value, bytes), "utf-8")
        comparison.add(expected, found)


def _expected(trained: Trained, name: str, examples: list[tuple[str, ...]]) -> list[dict[str, Any]]:
    """From the Python API, which shares no tokenizing or windowing code with the graph."""
    model = LoadedModel(trained)
    inputs: list[Any] = [texts[0] if len(texts) == 1 else texts for texts in examples]
    if name == "tokenize":
        return [{"ids": np.array(model.tokenizer.encode(text), int)} for text in inputs]
    if name == "tag":
        fields = {"words": "text", "scores": "score", "starts": "start", "ends": "end"}
        return [
            {key: [getattr(word, field) for word in each.words] for key, field in fields.items()}
            for each in model.tag(inputs)
        ]
    if name == "answer":
        answers = model.answer([pair[0] for pair in examples], [pair[1] for pair in examples])
        return [
            {"answer": fields.pop("text"), **fields} for fields in (dict(vars(a)) for a in answers)
        ]
    if trained.task != "classify":
        both = zip(model.embed(inputs, "mean"), model.embed(inputs, "cls"), strict=True)
        return [{"mean_embedding": mean, "cls_embedding": first} for mean, first in both]
    return [
        {"truncated": each.truncated}
        | (
            {"probabilities": [*each.probabilities.values()]}
            if each.label
            else {"score": each.score}
        )
        for each in model.classify(inputs)
    ]
