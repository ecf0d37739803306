"""`bert_tf.extract_features`: writes each token's vectors, as the original's script does."""

import dataclasses

from bert_tf.base import decoding, files, guard
from bert_tf.base.errors import UserError
from bert_tf.base.logs import get_logger, progress_bar
from bert_tf.base.options import REQUIRED, PathName, option
from bert_tf.commands.signatures import takes
from bert_tf.inference.loading import ModelFileOptions
from bert_tf.inference.model import GivenModel, LoadedModel, Numbers, model_option, read_numbers

_log = get_logger(__name__)


@dataclasses.dataclass(frozen=True)
class FeatureOptions(ModelFileOptions, decoding.EncodingOptions):
    input_file: PathName = option(REQUIRED, "A text a line, or a pair separated by ' ||| '.")
    output_file: PathName = guard.output_option(REQUIRED, "The JSON Lines to write.")
    init_checkpoint: PathName | LoadedModel = model_option()
    _: dataclasses.KW_ONLY
    layers: Numbers = option(
        "-1,-2,-3,-4", "The layers to write, counted from 0, or from -1 at the top."
    )
    max_seq_length: int = option(128, "The most tokens of a line that are read.", 5)
    batch_size: int = option(32, "The number of lines that are held at once.", 1)
    use_tpu: bool = option(False, "Has no effect: features are made on this machine.")
    master: str | None = option(None, "Has no effect: no TPU is used.")
    num_tpu_cores: int = option(8, "Has no effect: no TPU is used.", 1)
    use_one_hot_embeddings: bool = option(False, "Has no effect: the result would be the same.")


@takes(FeatureOptions)
def extract_features(options: FeatureOptions) -> int:
    """Writes a JSON object with the tokens' vectors for each line, and returns their number."""
    source, target = files.named_path(options.input_file), files.named_path(options.output_file)
    encoding = options.encoding or decoding.detect_encoding(source)
    if options.use_tpu:
        _log.warning("--use_tpu has no effect: features are made on this machine.")
    model = GivenModel(options.init_checkpoint, "init_checkpoint", options)
    positions, depth = model.config.usable_positions, model.config.num_hidden_layers
    options = options.with_defaults(
        max_seq_length=min(options.max_seq_length, positions), layers=[-1, -2, -3, -4][:depth]
    )
    if options.max_seq_length > positions:
        raise UserError(f"--max_seq_length is above the model's {positions} positions.")
    layers = read_numbers(options.layers, "layers", depth)
    encoder = model.load().encoder
    from bert_tf.commands.features import FeatureWriter

    writer = FeatureWriter(encoder, model.tokenizer, options.max_seq_length, layers)
    lines = (line for _, line in decoding.read_lines(source, encoding))
    with files.atomic_file(target) as draft, draft.open("w", encoding="utf-8") as file:
        objects = writer.json_lines(lines, options.batch_size)
        file.writelines(progress_bar("Extracting", objects, unit="line"))
        if not writer.written:
            raise UserError(f"{source} is empty.")
    if writer.truncated:
        _log.warning("--max_seq_length cuts %d of %d lines.", writer.truncated, writer.written)
    _log.info("Wrote the features of %d lines to %s.", writer.written, target)
    return writer.written
