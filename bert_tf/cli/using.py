"""What the commands that use a trained model share."""

from typing import TYPE_CHECKING, Any

from absl import flags

from bert_tf.cli.parsing import Definer, from_flags
from bert_tf.cli.startup import importing_tensorflow
from bert_tf.errors import UserError
from bert_tf.inference.opening import ModelFiles, OpenOptions, find_files
from bert_tf.inputs.text_windows import LONG_TEXT_CHOICES

if TYPE_CHECKING:
    from bert_tf.inference.trained import Trained


def define_model(define: Definer, flag: str = "model") -> None:
    define.required(flag, "An output_dir, a Google checkpoint, or a Hugging Face folder or name.")
    define.text("bert_config_file", None, "For a checkpoint that comes without one.")
    define.text("vocab_file", None, "Likewise.")
    define.switch("do_lower_case", None, "Lower-case the text. By default as the model has it.")


def define_reading(define: Definer) -> None:
    define.count("max_seq_length", None, "Tokens in a sequence. By default as in training.")
    define.choice("long_text", None, LONG_TEXT_CHOICES, "What to classify of a text too long.")
    define.switch("version_2_with_negative", None, "A reader may give no answer.")
    define.number("null_score_diff_threshold", None, "As for run_squad.", least=None)
    define.count("max_answer_length", None, "Likewise.")


def find_model(values: flags.FlagValues, flag: str = "model", **given: Any) -> ModelFiles:
    return find_files(getattr(values, flag), flag, from_flags(OpenOptions, values, **given))


def start() -> None:
    with importing_tensorflow():
        import tensorflow as tf

        tf.constant(0)  # The first device logs from C++, whatever the level.


def build(found: ModelFiles) -> "Trained":
    start()
    from bert_tf.inference import trained

    return trained.build(found)


def read_numbers(values: flags.FlagValues, flag: str, count: int) -> list[int]:
    """Layers or heads, as in "0,5,-1". With no value, all."""
    if getattr(values, flag) is None:
        return list(range(count))
    try:
        numbers = [int(part) for part in getattr(values, flag).split(",")]
    except ValueError:
        numbers = []
    if not numbers or not all(-count <= number < count for number in numbers):
        raise UserError(
            f"--{flag}={getattr(values, flag)}: this model has {count}. Give numbers from 0 to "
            f"{count - 1}, or from -1 for the last to -{count}, joined by commas."
        )
    return numbers
