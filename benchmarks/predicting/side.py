"""One side of the comparison, in a process and an environment of its own.

It loads a model, and then answers each line on standard input with a line of timings.
"""

import argparse
import json
import os
import statistics
import sys
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

Embed = Callable[[list[str]], Any]

BATCH = 16  # The peers get their texts sorted by length, in batches of so many.
_SINGLE_CALLS = 30


def bert_tf(folder: Path, engine: str, precision: str) -> Embed:
    import bert_tf

    return bert_tf.load(folder, engine=engine, precision=precision).embed  # type: ignore[arg-type]


def transformers(folder: Path, engine: str, precision: str) -> Embed:
    import torch
    from transformers import AutoModel, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(folder)
    model = AutoModel.from_pretrained(
        folder, attn_implementation="sdpa", dtype=getattr(torch, precision), add_pooling_layer=False
    )

    @torch.inference_mode()
    def embed(texts: list[str]) -> np.ndarray:
        ids = tokenizer(texts)["input_ids"]
        order = np.argsort(list(map(len, ids)))
        vectors = np.zeros((len(texts), model.config.hidden_size), np.float32)
        for chosen in np.split(order, range(BATCH, len(order), BATCH)):
            batch = tokenizer.pad({"input_ids": [ids[n] for n in chosen]}, return_tensors="pt")
            hidden, mask = model(**batch).last_hidden_state, batch["attention_mask"][..., None]
            vectors[chosen] = (hidden.float() * mask).sum(1) / mask.sum(1)
        return vectors

    return embed


def sentence_transformers(folder: Path, engine: str, precision: str) -> Embed:
    """Exports and quantises as its guide says, into a folder beside the model's."""
    import sentence_transformers as library

    exported = folder.with_name(f"{folder.name}-{engine}")
    if not exported.exists():
        library.SentenceTransformer(str(folder), backend=engine).save_pretrained(str(exported))
    options: dict[str, Any] = {"file_name": "onnx/model.onnx"}
    if engine == "openvino":
        hint = "bf16" if precision == "bfloat16" else "f32"
        options = {"file_name": "openvino/openvino_model.xml"}
        options["ov_config"] = {"INFERENCE_PRECISION_HINT": hint}
    model = library.SentenceTransformer(str(exported), backend=engine, model_kwargs=options)
    if precision == "int8":
        quantize = _quantize_openvino if engine == "openvino" else _quantize_onnx
        options["file_name"] = quantize(model, exported)
        model = library.SentenceTransformer(str(exported), backend=engine, model_kwargs=options)
    return lambda texts: model.encode(texts, batch_size=BATCH)


def _quantize_onnx(model: Any, folder: Path) -> str:
    """Takes signed weights, which ONNX Runtime runs faster than those of the "avx2" setting."""
    from sentence_transformers import export_dynamic_quantized_onnx_model

    if not (folder / (name := "onnx/model_int8.onnx")).exists():
        export_dynamic_quantized_onnx_model(model, "avx512_vnni", str(folder), file_suffix="int8")
    return name


def _quantize_openvino(model: Any, folder: Path) -> str:
    """Quantises statically, as the library does, but calibrates on our texts and not a download."""
    import nncf
    import openvino

    if not (folder / (name := "openvino/openvino_model_int8.xml")).exists():
        texts = json.loads((folder.parent / "texts.json").read_text())[:BATCH]
        samples = nncf.Dataset([dict(model.tokenizer([t], return_tensors="np")) for t in texts])
        source = openvino.Core().read_model(folder / "openvino/openvino_model.xml")
        quantized = nncf.quantize(source, samples, model_type=nncf.ModelType.TRANSFORMER)
        openvino.save_model(quantized, folder / name)
    return name


def main() -> None:
    loaders = {each.__name__: each for each in (bert_tf, transformers, sentence_transformers)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("library", choices=loaders)
    parser.add_argument("engine")
    parser.add_argument("precision")
    arguments = parser.parse_args()
    # Neither engine may report its use.
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    answers, sys.stdout = sys.stdout, sys.stderr
    embed = loaders[arguments.library](arguments.folder, arguments.engine, arguments.precision)
    for line in sys.stdin:
        text, texts = json.loads(line)
        vector = embed([text])[0]
        one = timeit.repeat(partial(embed, [text]), number=1, repeat=_SINGLE_CALLS)
        bulk = timeit.timeit(partial(embed, texts), number=1)
        figures = {"one": statistics.median(one), "bulk": bulk, "vector": vector.tolist()}
        print(json.dumps(figures), file=answers, flush=True)


if __name__ == "__main__":
    main()
