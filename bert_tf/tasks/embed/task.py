"""The embedding task: the last layer's vectors, pooled for each text."""

import dataclasses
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
from bert_tf.families.config import BertConfig
from bert_tf.reports.results import Encoded
from bert_tf.runtime.runner import Runner, Session
from bert_tf.tasks import task
from bert_tf.tasks.task import Task
from bert_tf.tokenization.wordpiece import Tokenizer

if TYPE_CHECKING:
    import tensorflow as tf

    from bert_tf.export.exporter import Exporter


_log = get_logger(__name__)

Pooling = Literal["mean", "cls"]


class EmbedTask(Task):
    """It follows the model's own pipeline, unless the setting `pooling` asks for a plain one."""

    method = "embed"
    title = "embeddings"
    head = names.Head(architectures=("BertModel",))
    unused_weights = (names.POOLER,)
    text_fields = ("text", "text_pair")
    # A published model's vectors must fit those that others have made with it.
    usual_long_text = "truncate"
    # Each call counts in a copy of the task, which `with_settings` makes.
    _texts = _cut_texts = 0

    def __init__(
        self, config: BertConfig, tokenizer: Tokenizer | None, settings: Mapping[str, Any]
    ) -> None:
        super().__init__(config, tokenizer, settings)
        self._name_dense_layers()

    def use_pipeline(self, pipeline: PoolingConfig) -> None:
        self.settings = with_pooling(self.settings, pipeline)
        self._name_dense_layers()

    def _name_dense_layers(self) -> None:
        dense = tuple(name for layer in self.own_pipeline.dense_names() for name in layer)
        self.head = dataclasses.replace(self.head, names=dense)

    @property
    def own_pipeline(self) -> PoolingConfig:
        return PoolingConfig.of(self.settings)

    @property
    def pipeline(self) -> PoolingConfig:
        if pooling := self.settings.get("pooling"):
            return PoolingConfig(pooling=[pooling])
        if reason := self.own_pipeline.unsupported:
            raise UserError(
                "This model's own vectors cannot be made, though --pooling=mean gives others: "
                + reason
            )
        return self.own_pipeline

    @property
    def max_seq_length(self) -> int:
        own = None if self.settings.get("pooling") else self.own_pipeline.max_seq_length
        positions = self.config.usable_positions
        return int(self.settings.get("max_seq_length", min(own or positions, positions)))

    @property
    def size(self) -> int:
        full = self.pipeline.sizes(self.config.hidden_size)[-1]
        return min(full, self.pipeline.truncate_dim or full)

    @property
    def prompt(self) -> str:
        if (given := self.settings.get("prompt")) is not None:
            return str(given)
        return default_prompt(vars(self.pipeline))

    def with_prompt(self, prompt: str | None, prompt_name: str | None = None) -> Self:
        prompts = self.own_pipeline.prompts
        if prompt is not None and prompt_name is not None:
            raise UserError("Give --prompt or --prompt_name, not both.")
        if prompt_name is not None:
            if prompt_name not in prompts:
                known = name_some(list(map(repr, prompts)), 12) or "none"
                raise UserError(f"--prompt_name: the model has no {prompt_name!r}. It has {known}.")
            prompt = prompts[prompt_name]
        return self.with_settings(prompt=None if prompt is None else task.as_text(prompt, "prompt"))

    def for_role(self, role: Literal["query", "document"], prompt: str | None = None) -> Self:
        """The task for one side of a search, with its own length and, by default, its prompt."""
        own = self.own_pipeline
        known = ("query",) if role == "query" else ("document", "passage", "corpus")
        if prompt is None:
            prompt = next((own.prompts[name] for name in known if name in own.prompts), "")
        task = self.with_prompt(prompt)
        task.settings.setdefault("long_text", "whole")
        if length := own.query_length if role == "query" else own.document_length:
            longest = self.settings.get("max_seq_length", self.config.usable_positions)
            task.settings["max_seq_length"] = min(length, longest)
        return task

    @property
    def unpooled_tokens(self) -> int:
        """Some models leave the prompt out of their pooling, and [CLS] with it."""
        if self.pipeline.include_prompt or not self.prompt:
            return 0
        return 1 + len(self.tokenizer.encode(self.prompt_as_read))

    def spelt(self, examples: Sequence[Texts]) -> list[Texts]:
        spell = str.lower if self.pipeline.do_lower_case else str
        return [tuple(map(spell, texts)) for texts in examples]

    def as_read(self, examples: Sequence[Texts]) -> list[Texts]:
        return self.spelt(super().as_read(examples))

    def encode(self, examples: Sequence[Texts], title: str | None = None) -> Encoded:
        windows, truncated = self.windows(examples, title)
        return Encoded(examples, windows.finish(), truncated)

    def windows(
        self, examples: Sequence[Texts], title: str | None = None
    ) -> tuple[SequenceList, list[bool]]:
        """The tokens that it marks are the ones to pool."""
        windows, truncated = super().windows(examples, title)
        windows.mark_tokens_from(self.unpooled_tokens)
        return windows, truncated

    def results(self, runner: Runner, examples: Sequence[Texts]) -> list[np.ndarray]:
        encoded = self.encode(examples)
        self._texts += len(examples)
        self._cut_texts += sum(encoded.details)
        return self.predict(runner, encoded).results

    def finish_call(self) -> None:
        if self._cut_texts:  # A vector has no place to say so.
            _log.warning(
                "%d of %d text(s) are cut to %d tokens. With --long_text=whole all is read.",
                self._cut_texts,
                self._texts,
                self.max_seq_length,
            )

    def build_model(self, dtype: str) -> Any:
        from bert_tf.layers.encoder import BertEncoder, DenseEncoder

        if not self.own_pipeline.dense:
            return BertEncoder(self.config, dtype=dtype)
        sizes = self.own_pipeline.sizes(self.config.hidden_size)
        return DenseEncoder(self.config, sizes, dtype=dtype)

    def pack(self, examples: Arrays, shapes: Shapes) -> Arrays:
        return pack_for_pooling(examples, shapes)

    def outputs(
        self, model: Any, batch: Mapping[str, "tf.Tensor"], seed: "tf.Tensor | None"
    ) -> dict[str, "tf.Tensor"]:
        from bert_tf.layers.heads import embed_packed

        return {"vectors": embed_packed(model, self.pipeline, batch, seed)}

    def outputs_of_export(self, session: Session, examples: Arrays) -> Arrays:
        pooling = self.settings.get("pooling")
        # Early exports have only the plain poolings.
        name = f"{pooling or 'mean'}_embedding"
        if not pooling and "embedding" in session.outputs:
            name, skipped = "embedding", self.with_settings(prompt=None).unpooled_tokens
            if np.any(np.argmax(examples["token_targets"] != IGNORE_INDEX, axis=1) != skipped):
                raise UserError(
                    "This model leaves its prompt out of its pooling, so its ONNX export takes "
                    "only the default one. Use the model that it was exported from."
                )
        return {"vectors": session.run(examples, [name])[name]}

    def decode(self, example: Texts, details: bool, outputs: list[Arrays]) -> np.ndarray:
        vector = np.concatenate([window["vectors"] for window in outputs]).mean(axis=0)
        if len(outputs) > 1 and self.pipeline.gives_unit_vectors:
            vector /= np.linalg.norm(vector)
        return np.asarray(vector)

    @property
    def text_columns(self) -> None:
        return None

    def is_one_input(self, given: Any) -> bool:
        return task.is_text_or_pair(given)

    def example_of(self, given: Any, name: str) -> Texts:
        return task.as_text_or_pair(given, name)

    def as_json(self, result: np.ndarray) -> dict[str, Any]:
        return {"embedding": result.tolist()}

    def exporter(self, runner: Runner) -> "Exporter":
        from bert_tf.tasks.embed.export import EmbeddingExporter

        return EmbeddingExporter(self, runner)


def pack_for_pooling(examples: Arrays, shapes: Shapes) -> Arrays:
    """Adds what `model.pool` needs to know of the tokens that `token_targets` marks."""
    batch = packing.pack(examples, shapes)
    example_index, positions = packing.marked_tokens(examples, batch)
    token_owners = np.full(batch["input_ids"].shape, -1, np.int32)
    token_owners.flat[positions] = example_index
    first = batch["cls_positions"] + np.argmax(examples["token_targets"] != IGNORE_INDEX, axis=1)
    return {**batch, "token_owners": token_owners, "first_pooled": first.astype(np.int32)}
