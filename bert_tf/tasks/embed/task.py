"""The embedding task: the last layer's vectors, pooled for each text."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from bert_tf.checkpoints import names
from bert_tf.data import packing, text_windows
from bert_tf.data.packing import Arrays, Shapes
from bert_tf.data.text_windows import Texts
from bert_tf.logs import get_logger
from bert_tf.runtime.runner import Runner
from bert_tf.tasks import inputs
from bert_tf.tasks.task import Encoded, Task

if TYPE_CHECKING:
    import tensorflow as tf

    from bert_tf.export.exporter import Exporter

_log = get_logger(__name__)

Pooling = Literal["mean", "cls"]


class EmbedTask(Task):
    method = "embed"
    title = "embeddings"
    head = names.Head(architectures=("BertModel",))
    idle_weights = (names.POOLER,)
    text_fields = ("text", "text_pair")
    # Each call counts in a copy of the task, which `with_settings` makes.
    _texts = _cut_texts = 0

    def encode(self, examples: Sequence[Texts], title: str | None = None) -> Encoded:
        """The tokens that it marks are the ones to average."""
        if any(len(texts) == 2 for texts in examples):
            text_windows.check_pairs(self.config)
        windows, truncated = text_windows.make_windows(
            examples, self.tokenizer, self.max_seq_length, self.long_text, title
        )
        if self.settings.get("pooling") == "cls":
            windows.mark_first_tokens()
        else:
            windows.mark_all_tokens()
        return Encoded(examples, windows.finish(), truncated)

    def results(self, runner: Runner, examples: Sequence[Texts]) -> list[np.ndarray]:
        encoded = self.encode(examples)
        self._texts += len(examples)
        self._cut_texts += sum(encoded.details)
        return self.predict(runner, encoded).results

    def finish_call(self) -> None:
        if self._cut_texts:  # A vector has no place to say so.
            _log.warning(
                "%d of %d text(s) are cut to %d tokens. With --long_text=windows all is read.",
                self._cut_texts,
                self._texts,
                self.max_seq_length,
            )

    def build_model(self, dtype: str) -> Any:
        from bert_tf.modeling.encoder import BertEncoder

        return BertEncoder(self.config, dtype=dtype)

    def pack(self, examples: Arrays, shapes: Shapes) -> Arrays:
        batch = packing.pack(examples, shapes)
        owners, positions = packing.marked_tokens(examples, batch)
        return {**batch, "positions": positions, "owners": owners}

    def outputs(
        self, model: Any, batch: Mapping[str, "tf.Tensor"], seed: "tf.Tensor | None"
    ) -> dict[str, "tf.Tensor"]:
        import tensorflow as tf

        from bert_tf.modeling.encoder import model_inputs

        vectors = model(model_inputs(batch), batch["positions"])["sequence_output"]
        return {"vectors": tf.math.segment_mean(tf.cast(vectors, tf.float32), batch["owners"])}

    def decode(self, example: Texts, details: bool, outputs: list[Arrays]) -> np.ndarray:
        return np.asarray(np.concatenate([window["vectors"] for window in outputs]).mean(axis=0))

    @property
    def text_columns(self) -> None:
        return None

    def is_one_input(self, given: Any) -> bool:
        return inputs.is_text_or_pair(given)

    def example_of(self, given: Any, name: str) -> Texts:
        return inputs.as_text_or_pair(given, name)

    def as_json(self, result: np.ndarray) -> dict[str, Any]:
        return {"embedding": result.tolist()}

    def exporter(self, runner: Runner) -> "Exporter":
        from bert_tf.tasks.embed.export import EmbeddingExporter

        return EmbeddingExporter(self, runner)
