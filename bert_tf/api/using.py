"""What the functions that use a trained model share."""

from collections.abc import Sequence
from typing import Any

from bert_tf.api.model import LoadedModel
from bert_tf.api.model_files import LoadOptions, ModelFileOptions, find_files
from bert_tf.config import BertConfig
from bert_tf.errors import UserError
from bert_tf.options import REQUIRED, PathName, option
from bert_tf.tasks.exported import open_model
from bert_tf.tasks.trained import Trained
from bert_tf.text.tokenizer import Tokenizer

# Numbers of layers or heads: in a list, or in one string and joined by commas.
Numbers = str | int | Sequence[int]


def model_option() -> Any:
    return option(
        REQUIRED, "The model: an output_dir, a Google checkpoint, or a Hugging Face folder or name."
    )


class GivenModel:
    """A model that is already loaded, or one whose weights are read only once they are needed."""

    config: BertConfig
    tokenizer: Tokenizer

    def __init__(self, model: PathName | LoadedModel, flag: str, options: ModelFileOptions) -> None:
        self._model = model
        self._precision = options.precision if isinstance(options, LoadOptions) else "float32"
        if isinstance(model, LoadedModel):
            loading = LoadOptions if isinstance(options, LoadOptions) else ModelFileOptions
            if too_late := sorted(options.given & loading.describe().keys()):
                raise UserError(f"The model is already loaded. Give --{too_late[0]} to `load`.")
            self.config, self.tokenizer = model.config, model.tokenizer
        else:
            self._files = find_files(model, flag, options)
            self.config, self.tokenizer = self._files.config, self._files.tokenizer

    def load(self) -> Trained:
        if isinstance(self._model, LoadedModel):
            return self._model._trained
        return open_model(self._files, self._precision)


def read_numbers(given: Numbers | None, flag: str, count: int) -> list[int]:
    """With nothing given, all `count` of them."""
    if given is None:
        return list(range(count))
    text = str(given) if isinstance(given, str | int) else ",".join(map(str, given))
    try:
        numbers = [int(part) for part in text.split(",")]
    except ValueError:
        numbers = []
    if not numbers or not all(-count <= number < count for number in numbers):
        raise UserError(
            f"--{flag}={text}: this model has {count}. Give numbers from 0 to {count - 1}, or "
            f"from -1 for the last to -{count}, joined by commas."
        )
    return numbers
