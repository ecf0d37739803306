"""Writes the same batches for our commands and for the peer, and counts their arithmetic."""

import itertools
import json
import random
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.speed.workloads import BASE, BATCH, LENGTH, SEED, TRAINING, Workload
from bert_tf.batching.packing import Arrays
from bert_tf.batching.sequences import Sequences
from bert_tf.batching.windows import make_windows
from bert_tf.checkpoints.model_files import find_vocab_file
from bert_tf.families.config import BertConfig, hugging_face_json
from bert_tf.formats import classification
from bert_tf.formats.classification import LabelledTexts
from bert_tf.tokenization.tokenizer_files import Casing, load_tokenizer


def write_all(data: Path, work: Path, names: list[str]) -> dict[str, float]:
    """Returns the operations in a timed step of each of BERT's workloads, in billions."""
    from bert_tf.pretraining_data.reading import PretrainingRecords, index_shards

    operations = {}
    for name in names:
        workload = TRAINING[name]
        tokenizer = load_tokenizer(find_vocab_file(workload.model), Casing())
        config = BertConfig.from_size(workload.size, len(tokenizer.vocabulary))
        (work / f"{workload.size}.config.json").write_text(json.dumps(hugging_face_json(config)))
        if workload.task:
            folder = _write_task(data / "glue" / workload.task, work / name, workload)
            examples = _read(folder, workload.task, training=True)
            windows, _ = make_windows(
                [each.texts for each in examples], tokenizer, LENGTH, "truncate"
            )
            sequences = windows.finish(np.array([each.target for each in examples]))
            stream = sequences.once(BATCH)
            _write(work / f"{name}.sorted.json", list(_sorted(sequences, workload)))
        else:
            _write_records(work / "wiki.tfrecord", work / name, workload)
            records = PretrainingRecords(index_shards([work / name], work), "input_file")
            stream = records.once(BATCH, workload.batches)
        chosen = list(itertools.islice(stream, workload.batches))
        _write(work / f"{name}.json", chosen)
        if workload.model == BASE:
            operations[name] = float(np.mean([_operations(each, config) for each in chosen])) / 1e9
    return operations


def _with_sample_twice(items: list[bytes], workload: Workload) -> list[bytes]:
    """In file order, the first steps are a random sample, and the next the same again."""
    return random.Random(SEED).sample(items, workload.batches * BATCH) * 2 + items


def _write_task(source: Path, folder: Path, workload: Workload) -> Path:
    header, *rows = (source / "train.tsv").read_bytes().splitlines()
    folder.mkdir(exist_ok=True)
    (folder / "train.tsv").write_bytes(b"\n".join([header, *_with_sample_twice(rows, workload)]))
    return folder


def _write_records(source: Path, path: Path, workload: Workload) -> None:
    import tensorflow as tf

    records = list(tf.data.TFRecordDataset(str(source)).as_numpy_iterator())
    with tf.io.TFRecordWriter(str(path)) as writer:
        for record in _with_sample_twice(records, workload):
            writer.write(record)


def _read(folder: Path, task: str, training: bool) -> list[LabelledTexts]:
    layout = classification.GLUE_TASKS[classification.glue_name(task)]
    split = layout.train if training else layout.dev[0]
    return classification.read_split(layout, split, folder, "en", None).items


def _sorted(sequences: Sequences, workload: Workload) -> Iterator[Arrays]:
    """The whole set sorted by length, and a batch from the middle of each equal share of it."""
    order = np.argsort(np.diff(sequences.starts), kind="stable")
    for middle in (np.arange(workload.batches)[::-1] + 0.5) / workload.batches * len(order):
        yield sequences.take(order[int(middle) - BATCH // 2 :][:BATCH])


def _write(path: Path, batches: list[Arrays]) -> None:
    path.write_text(json.dumps(list(map(for_transformers, batches))))


def for_transformers(batch: Arrays) -> dict[str, Any]:
    longest = batch["input_mask"].sum(axis=1).max()
    names = {
        "input_ids": "input_ids",
        "attention_mask": "input_mask",
        "token_type_ids": "segment_ids",
    }
    theirs = {name: batch[ours][:, :longest] for name, ours in names.items()}
    if "targets" in batch:
        theirs["labels"] = batch["targets"].astype(int)
    else:
        rows, slots = np.nonzero(batch["masked_lm_weights"])
        theirs["labels"] = np.full((BATCH, longest), -100)
        places = rows, batch["masked_lm_positions"][rows, slots]
        theirs["labels"][places] = batch["masked_lm_ids"][rows, slots]
        theirs["next_sentence_label"] = batch["next_sentence_labels"][:, 0]
    return {name: rows.tolist() for name, rows in theirs.items()}


def _operations(batch: Arrays, config: BertConfig) -> float:
    """The matrix products that an update needs: real tokens only, and none that no loss reads."""
    lengths, hidden = batch["input_mask"].sum(axis=1), config.hidden_size
    masked = batch["masked_lm_weights"].sum() if "masked_lm_weights" in batch else 0
    attention = 3 * hidden**2 * lengths.sum() + 2 * hidden * (lengths**2).sum()
    after_attention = hidden**2 + 2 * hidden * config.intermediate_size
    layers = config.num_hidden_layers
    forward = layers * attention + after_attention * ((layers - 1) * lengths.sum() + BATCH + masked)
    forward += hidden**2 * BATCH + masked * hidden * (hidden + config.vocab_size)
    return float(3 * 2 * forward)  # Two more products going back; a multiply and an add.
