"""An encoder and decoder as a graph, with the beam search inside."""

import dataclasses
from typing import TYPE_CHECKING, Any

import tensorflow as tf

from bert_tf.base.errors import UserError
from bert_tf.batching.windows import Texts
from bert_tf.checkpoints.generation_config import GenerationConfig
from bert_tf.export.exporter import Inputs, Outputs, WholeTextExporter
from bert_tf.layers.beam_search import search
from bert_tf.tokenization.spacing import Detokenizer

if TYPE_CHECKING:
    from bert_tf.layers.onnx_graph import OnnxGraph


@dataclasses.dataclass(eq=False)
class GenerateExporter(WholeTextExporter):
    """Exports the search's `output_ids`, and for a text the fields of a `Generation`."""

    config: GenerationConfig
    detokenizer: Detokenizer

    def from_ids(self, inputs: Inputs) -> Outputs:
        return search(self.runner.model, inputs, self.config)

    def to_onnx(self, graph: "OnnxGraph") -> None:
        raise UserError(
            "An ONNX file cannot hold the search for an output. Give --format=saved_model or "
            "--format=huggingface."
        )

    def merge_windows(self, outputs: Outputs, example_index: tf.Tensor) -> Outputs:
        """Spells the ids as `Detokenizer.text` does. A source has only one window."""
        spellings, outputs = self.detokenizer.spellings, dict(outputs)
        ids = outputs.pop("output_ids")
        ids = tf.ragged.boolean_mask(ids, (ids >= 0) & (ids < len(spellings)))
        text = tf.strings.reduce_join(tf.gather(spellings, ids), 1)
        for pattern, replacement in self.detokenizer.substitutions:
            text = tf.strings.regex_replace(text, pattern, replacement)
        return {**outputs, "text": text}

    def expected(self, probes: list[Texts]) -> list[dict[str, Any]]:
        return list(map(dataclasses.asdict, self.results(probes)))
