"""`extract_features`: writes each token's vectors, in the format of the original's script."""

import dataclasses
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from more_itertools import chunked

from bert_tf.base import decoding, files, guard, logs
from bert_tf.base.errors import UserError
from bert_tf.base.options import (
    IGNORED_FLAGS,
    REQUIRED,
    Numbers,
    Options,
    PathName,
    group,
    option,
    read_numbers,
)
from bert_tf.batching import packing
from bert_tf.batching.packing import Arrays, Shapes
from bert_tf.batching.windows import Texts, check_pairs, make_windows
from bert_tf.checkpoints.model_files import ModelFileOptions
from bert_tf.inference.loading import InferenceModel, model_option
from bert_tf.inference.model import LoadedModel, given_model
from bert_tf.runtime.runner import Runner

if TYPE_CHECKING:
    import tensorflow as tf

    from bert_tf.layers.base import Mode


_log = logs.get_logger(__name__)


@dataclasses.dataclass(frozen=True, kw_only=True)
class FeatureOptions(Options):
    ignored_flags = IGNORED_FLAGS

    input_file: PathName = option(REQUIRED, "A text a line, or a pair separated by ' ||| '.")
    output_file: PathName = guard.output_option(REQUIRED, "The JSON Lines to write.")
    init_checkpoint: PathName | LoadedModel = model_option()
    layers: Numbers = option(
        "-1,-2,-3,-4", "The layers to write, counted from 0, or from -1 at the top."
    )
    max_seq_length: int = option(128, "The most tokens of a line that are read.", 5)
    batch_size: int = option(32, "The number of lines whose vectors are in memory at once.", 1)
    reading: decoding.EncodingOptions = group(decoding.EncodingOptions)
    files: ModelFileOptions = group(ModelFileOptions)


def extract_features(
    input_file: PathName,
    output_file: PathName,
    init_checkpoint: PathName | LoadedModel,
    **options: Any,
) -> int:
    """Writes a JSON object with the tokens' vectors for each line, and returns their number."""
    checked = FeatureOptions.from_arguments(
        options, input_file=input_file, output_file=output_file, init_checkpoint=init_checkpoint
    )
    with logs.showing_progress():
        return write_features(checked)


def write_features(options: FeatureOptions) -> int:
    source, target = files.named_path(options.input_file), files.named_path(options.output_file)
    encoding = options.reading.encoding or decoding.detect_encoding(source)
    model = given_model(options.init_checkpoint, "init_checkpoint", options.files)
    positions, depth = model.config.usable_positions, model.config.num_hidden_layers
    options = options.with_defaults(
        max_seq_length=min(options.max_seq_length, positions), layers=[-1, -2, -3, -4][:depth]
    )
    if options.max_seq_length > positions:
        raise UserError(f"--max_seq_length is above the model's {positions} positions.")
    layers = read_numbers(options.layers, "layers", depth)

    examples = (_as_texts(line, model) for _, line in decoding.read_lines(source, encoding))
    found = _features(model, examples, layers, options)
    written = truncated = 0
    with files.atomic_file(target) as draft, draft.open("w", encoding="utf-8") as file:
        for features, is_cut in logs.progress_bar("Extracting", found, unit="line"):
            # The misspelt key is the original's.
            file.write(json.dumps({"linex_index": written, "features": features}) + "\n")
            written, truncated = written + 1, truncated + is_cut
        if not written:
            raise UserError(f"{source} is empty.")
    if truncated:
        _log.warning("--max_seq_length cuts %d of %d lines.", truncated, written)
    _log.info("Wrote the features of %d lines to %s.", written, target)
    return written


def _as_texts(line: str, model: InferenceModel) -> Texts:
    """Splits a pair. As in the original, a second text that gives no tokens is no second text."""
    pair = re.fullmatch(r"(.*) \|\|\| (.*)", line.strip())
    if pair is None:
        return (line,)
    if not model.tokenizer.encode(pair[2]):
        return (pair[1],)
    check_pairs(model.config, model.tokenizer)
    return pair.groups()


def _features(
    model: InferenceModel, examples: Iterable[Texts], layers: list[int], options: FeatureOptions
) -> Iterator[tuple[list[dict[str, Any]], bool]]:
    """Yields each example's tokens with their vectors, and whether the example was cut."""
    runner = Runner(_LayerOutputs(layers), model.weights("show its layers").encoder)
    tokens = model.tokenizer.vocabulary.tokens

    def describe(token_id: int, vectors: np.ndarray) -> dict[str, Any]:
        rounded = vectors.astype(np.float64).round(6).tolist()
        by_layer = [{"index": n, "values": row} for n, row in zip(layers, rounded, strict=True)]
        return {"token": tokens[token_id], "layers": by_layer}

    for batch in chunked(examples, options.batch_size):
        windows, cut = make_windows(batch, model.tokenizer, options.max_seq_length, "truncate")
        windows.mark_tokens_from(0)
        outputs = runner.run(windows.finish())
        for token_ids, output, is_cut in zip(windows.token_ids, outputs, cut, strict=True):
            yield list(map(describe, token_ids, output["vectors"])), is_cut


@dataclasses.dataclass
class _LayerOutputs:
    """A runner's forward pass that gives `vectors`, as [tokens, layers, hidden]."""

    layers: Sequence[int]
    by_token: bool = True

    def pack(self, examples: Arrays, shapes: Shapes) -> Arrays:
        batch = packing.pack(examples, shapes)
        return {**batch, "positions": packing.marked_tokens(examples, batch)[1]}

    def outputs(
        self, model: Any, batch: Mapping[str, "tf.Tensor"], mode: "Mode"
    ) -> dict[str, "tf.Tensor"]:
        import tensorflow as tf

        from bert_tf.layers.blocks import gather_tokens

        _, *by_block = model.hidden_states(batch, mode=mode)
        chosen = [gather_tokens(by_block[number], batch["positions"]) for number in self.layers]
        return {"vectors": tf.stack(chosen, 1)}
