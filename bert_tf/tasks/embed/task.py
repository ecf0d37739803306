"""Embeddings: the last layer's vectors, pooled into one for each text."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np

from bert_tf.base.errors import UserError, name_some
from bert_tf.base.logs import get_logger
from bert_tf.batching import packing
from bert_tf.batching.packing import IGNORE_INDEX, Arrays, Shapes
from bert_tf.batching.sequences import SequenceList
from bert_tf.batching.windows import Texts
from bert_tf.checkpoints import names
from bert_tf.checkpoints.sentence_modules import PoolingConfig, default_prompt, with_pooling
from bert_tf.objectives.objective import Tensors
from bert_tf.onnx_graphs import parts
from bert_tf.onnx_graphs.graph import OnnxGraph
from bert_tf.reports.results import Encoded
from bert_tf.runtime.sessions import ExportSession
from bert_tf.tasks.task import Tally, Task, as_text, as_text_or_pair

if TYPE_CHECKING:
    import tensorflow as tf

    from bert_tf.layers.base import BertModel, Mode

_log = get_logger(__name__)

Pooling = Literal["mean", "cls"]


class EmbedTask(Task):
    """Pools as the model's own files say, unless the setting `pooling` asks for a plain way."""

    method, title = "embed", "embeddings"
    head, unused_weights = names.ENCODER, (names.POOLER,)
    text_fields, text_columns = ("text", "text_pair"), None
    # A published model's vectors must fit those that others have made with it.
    default_long_text = "truncate"
    is_fine_tuned = False
    output_kind = "vector"
    json_types = {"embedding": list[float]}

    @property
    def own_pipeline(self) -> PoolingConfig:
        return PoolingConfig.of(self.settings)

    @property
    def pipeline(self) -> PoolingConfig:
        """The pooling that it uses."""
        if pooling := self.settings.get("pooling"):
            return PoolingConfig(pooling=[pooling])
        if reason := self.own_pipeline.unsupported:
            raise UserError(
                "This model's own vectors cannot be made, though --pooling=mean gives others: "
                + reason
            )
        return self.own_pipeline

    def with_pipeline(self, pipeline: PoolingConfig) -> Self:
        return self.replace(settings=with_pooling(self.settings, pipeline))

    @property
    def size(self) -> int:
        """The number of dimensions of its vectors."""
        full = self.pipeline.sizes(self.config.hidden_size)[-1]
        return min(full, self.pipeline.truncate_dim or full)

    # How it reads texts.

    @property
    def max_seq_length(self) -> int:
        own = None if self.settings.get("pooling") else self.own_pipeline.max_seq_length
        positions = self.config.usable_positions
        return int(self.settings.get("max_seq_length", min(own or positions, positions)))

    @property
    def prompt(self) -> str:
        if (given := self.settings.get("prompt")) is not None:
            return str(given)
        return default_prompt(vars(self.pipeline))

    def with_prompt(self, prompt: str | None, prompt_name: str | None = None) -> Self:
        """Returns the task with a given prompt, one of the model's by name, or its default."""
        prompts = self.own_pipeline.prompts
        if prompt is not None and prompt_name is not None:
            raise UserError("Give --prompt or --prompt_name, not both.")
        if prompt_name is not None:
            if prompt_name not in prompts:
                known = name_some(list(map(repr, prompts)), 12) or "none"
                raise UserError(f"--prompt_name: the model has no {prompt_name!r}. It has {known}.")
            prompt = prompts[prompt_name]
        return self.with_settings(prompt=None if prompt is None else as_text(prompt, "prompt"))

    def for_role(self, role: Literal["query", "document"], prompt: str | None = None) -> Self:
        """Returns the task for one side of a search, with that side's length and prompt."""
        own = self.own_pipeline
        known = ("query",) if role == "query" else ("document", "passage", "corpus")
        if prompt is None:
            prompt = next((own.prompts[name] for name in known if name in own.prompts), "")
        task = self.with_settings(long_text=self.settings.get("long_text", "whole"))
        if length := own.query_length if role == "query" else own.document_length:
            longest = self.settings.get("max_seq_length", self.config.usable_positions)
            task = task.with_settings(max_seq_length=min(length, longest))
        return task.with_prompt(prompt)

    @property
    def unpooled_tokens(self) -> int:
        """The number of first tokens to skip: some models pool neither [CLS] nor their prompt."""
        if self.pipeline.include_prompt or not self.prompt:
            return 0
        return 1 + len(self.tokenizer.encode(self.prompt_as_read))

    def as_read(self, examples: Sequence[Texts]) -> list[Texts]:
        spell = str.lower if self.pipeline.do_lower_case else str
        return [tuple(map(spell, texts)) for texts in super().as_read(examples)]

    def windows(
        self, examples: Sequence[Texts], title: str | None = None
    ) -> tuple[SequenceList, list[bool]]:
        """Makes the sequences, and marks the tokens to pool."""
        windows, truncated = super().windows(examples, title)
        cls_is_last = self.tokenizer.vocabulary.template.cls_is_last
        only_last = cls_is_last and self.settings.get("pooling") == "cls"
        windows.mark_tokens_from(self.max_seq_length if only_last else self.unpooled_tokens)
        return windows, truncated

    # From examples to results.

    def encode(self, examples: Sequence[Texts], title: str | None = None) -> Encoded:
        windows, truncated = self.windows(examples, title)
        return Encoded(examples, windows.finish(), truncated)

    def build_model(self, dtype: str, skip_init: bool = False) -> "BertModel":
        from bert_tf.layers.encoder import BertEncoder, DenseEncoder

        if not self.own_pipeline.dense:
            return BertEncoder(self.config, dtype=dtype, skip_init=skip_init)
        sizes = self.own_pipeline.sizes(self.config.hidden_size)
        return DenseEncoder(self.config, sizes, dtype=dtype, skip_init=skip_init)

    def pack(self, examples: Arrays, shapes: Shapes) -> Arrays:
        """Adds each pooled token's sequence [rows, length], and each sequence's first of them."""
        batch = packing.pack(examples, shapes)
        sequence_index, positions = packing.marked_tokens(examples, batch)
        token_owners = np.full(batch["input_ids"].shape, -1, np.int32)
        token_owners.flat[positions] = sequence_index
        first = batch["cls_positions"] + _first_marked(examples)
        return {**batch, "token_owners": token_owners, "first_pooled": first.astype(np.int32)}

    def forward(self, model: Any, batch: Tensors, mode: "Mode") -> dict[str, "tf.Tensor"]:
        from bert_tf.layers.heads import embed_packed

        return {"vectors": embed_packed(model, self.pipeline, batch, mode)}

    def to_onnx(self, graph: OnnxGraph) -> None:
        if list(self.pipeline.pooling) == ["cls"]:  # The last block can skip the other tokens.
            pooled = parts.encoder(graph, graph.input("first_pooled"))
        else:
            hidden = graph.in_rows(parts.encoder(graph), self.config.hidden_size)
            skipped = graph.op("Sub", graph.input("first_pooled"), graph.input("cls_positions"))
            pooled = parts.pool(graph, self.pipeline.pooling, hidden, skipped)
        graph.output("vectors", parts.project(graph, self.pipeline, pooled), [None, None])

    def outputs_of_export(self, session: ExportSession, examples: Arrays) -> Arrays:
        pooling = self.settings.get("pooling")
        name = f"{pooling or 'mean'}_embedding"  # Early exports have only the plain poolings.
        if not pooling and "embedding" in session.outputs:
            name, skipped = "embedding", self.with_settings(prompt=None).unpooled_tokens
            if np.any(_first_marked(examples) != skipped):
                raise UserError(
                    "This model leaves its prompt out of its pooling, so its ONNX export takes "
                    "only the default one. Use the model that it was exported from."
                )
        return {"vectors": session.run(examples, [name])[name]}

    def decode(self, example: Texts, details: bool, outputs: list[Arrays]) -> np.ndarray:
        """Averages the vectors of a text's windows."""
        vector = np.concatenate([window["vectors"] for window in outputs]).mean(axis=0)
        if len(outputs) > 1 and self.pipeline.gives_unit_vectors:
            vector /= np.linalg.norm(vector)
        return np.asarray(vector)

    # Inputs from users, and results for them.

    def example_of(self, given: Any, name: str) -> Texts:
        return as_text_or_pair(given, name)

    def count_problems(self, encoded: Encoded, results: Sequence[np.ndarray]) -> Mapping[Any, int]:
        return {"cut": sum(encoded.details)}  # A vector has no place to say so.

    def warn(self, tally: Tally) -> None:
        if tally["cut"]:
            _log.warning(
                "%d of %d text(s) are cut to %d tokens. With --long_text=whole all is read.",
                tally["cut"],
                tally["examples"],
                self.max_seq_length,
            )

    def as_json(self, result: np.ndarray) -> dict[str, Any]:
        return {"embedding": result.tolist()}


def _first_marked(examples: Arrays) -> np.ndarray:
    return np.asarray(np.argmax(examples["token_targets"] != IGNORE_INDEX, axis=1))
