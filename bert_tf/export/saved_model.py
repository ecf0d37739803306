"""A SavedModel for TensorFlow Serving."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from bert_tf.checkpoints import google
from bert_tf.export.exporter import (
    INPUT_NAMES,
    Comparison,
    Exporter,
    Outputs,
    probe_batches,
    probe_texts,
)


def export(exporter: Exporter, folder: Path, from_text: bool) -> Comparison:
    def ids(input_ids: tf.Tensor, input_mask: tf.Tensor, segment_ids: tf.Tensor) -> Outputs:
        inputs = dict(zip(INPUT_NAMES, (input_ids, input_mask, segment_ids), strict=True))
        return exporter.from_ids(inputs)

    root = tf.Module()
    root.weights = [variable.value for variable in exporter.model.weights]
    signatures = {"ids": _trace(ids, [None, None], tf.int32)}
    functions = exporter.text_signatures() if from_text else []
    if from_text:
        root.tokenizer = exporter.graph_tokenizer
        for function in (*functions, exporter.tokenize):
            signatures[function.__name__] = _trace(function, [None], tf.string)
    signatures["serving_default"] = signatures[functions[0].__name__ if from_text else "ids"]
    with google.without_wildcards(folder) as plain:
        with google.writing(folder):
            tf.saved_model.save(root, str(plain), signatures)
        loaded = tf.saved_model.load(str(plain))

    comparison = Comparison()
    for batch in probe_batches(exporter):
        comparison.add_ids(exporter, batch, loaded.signatures["ids"](**batch))
    for function in functions:
        examples = probe_texts(exporter, len(inspect.signature(function).parameters))
        found = _run(loaded, function, examples)
        for expected, outputs in zip(exporter.expected(examples), found, strict=True):
            comparison.add(expected, exporter.comparable(outputs))
    if from_text:
        examples = probe_texts(exporter, 1)
        found = _run(loaded, exporter.tokenize, examples)
        for (text,), outputs in zip(examples, found, strict=True):
            comparison.add({"ids": np.array(exporter.task.tokenizer.encode(text), int)}, outputs)
    return comparison.verdict()


def _trace(function: Callable[..., Outputs], shape: list[None], dtype: tf.DType) -> Any:
    specs = [tf.TensorSpec(shape, dtype, name) for name in inspect.signature(function).parameters]
    return tf.function(function, autograph=False).get_concrete_function(*specs)


def _run(
    loaded: Any, function: Callable[..., Outputs], examples: list[tuple[str, ...]]
) -> list[dict[str, np.ndarray]]:
    """Each example's outputs from the signature that `function` became, unpadded and decoded."""
    columns = zip(inspect.signature(function).parameters, zip(*examples, strict=True), strict=True)
    outputs = loaded.signatures[function.__name__](**{key: tf.constant(c) for key, c in columns})
    arrays = {}
    for name, tensor in outputs.items():
        is_text = tensor.dtype == tf.string
        arrays[name] = np.char.decode(tensor.numpy().astype(bytes)) if is_text else tensor.numpy()
    lengths = arrays.pop("lengths", None)
    rows = [{name: array[n] for name, array in arrays.items()} for n in range(len(examples))]
    if lengths is None:
        return rows
    return [
        {name: values[:length] for name, values in row.items()}
        for row, length in zip(rows, lengths, strict=True)
    ]
