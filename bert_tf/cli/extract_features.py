"""The `extract_features` command."""

import dataclasses
import logging

import tqdm
from absl import flags

from bert_tf import files
from bert_tf.cli import shared_flags, using
from bert_tf.cli.parsing import Definer
from bert_tf.errors import UserError
from bert_tf.text import decoding

_log = logging.getLogger(__name__)


def define_flags(define: Definer) -> None:
    define.required("input_file", "A text a line, or a pair parted by ' ||| '.")
    define.required("output_file", "For the JSON Lines.")
    using.define_model(define, "init_checkpoint")
    define.text("layers", "-1,-2,-3,-4", "Counted from 0, or from -1 at the top.")
    define.count("max_seq_length", 128, "Longer lines are cut.", least=5)
    define.count("batch_size", 32, "Lines held at once.")
    shared_flags.define_encoding(define)
    define.switch("use_tpu", False, "No effect: features are made on this machine.")
    define.text("master", None, "No effect.")
    define.count("num_tpu_cores", 8, "No effect.")
    define.switch("use_one_hot_embeddings", False, "No effect: the result is the same.")


def run(values: flags.FlagValues) -> None:
    source, target = files.named_path(values.input_file), files.named_path(values.output_file)
    encoding = shared_flags.encoding(values) or decoding.detect_encoding(source)
    files.check_outputs([target], [source])
    if values.use_tpu:
        _log.warning("--use_tpu has no effect: features are made on this machine.")
    found = using.find_model(values, "init_checkpoint", max_seq_length=None)
    positions, depth = found.config.max_position_embeddings, found.config.num_hidden_layers
    if values["max_seq_length"].present and values.max_seq_length > positions:
        raise UserError(f"--max_seq_length is above the model's {positions} positions.")
    if not values["layers"].present:
        values["layers"].value = ",".join(values.layers.split(",")[:depth])
    layers = using.read_numbers(values, "layers", depth)
    inputs = {"max_seq_length": min(values.max_seq_length, positions), "long_text": "truncate"}
    trained = using.build(dataclasses.replace(found, inputs=inputs))
    from bert_tf.inference.features import FeatureWriter

    writer = FeatureWriter(trained, layers)
    lines = (line for _, line in decoding.read_lines(source, encoding))
    with files.atomic_file(target) as draft, draft.open("w", encoding="utf-8") as file:
        made = writer.json_lines(lines, values.batch_size)
        file.writelines(tqdm.tqdm(made, leave=False, unit="line", disable=None))
        if not writer.written:
            raise UserError(f"{source} is empty.")
    if writer.truncated:
        _log.warning("--max_seq_length cuts %d of %d lines.", writer.truncated, writer.written)
    _log.info("Wrote the features of %d lines to %s.", writer.written, target)
