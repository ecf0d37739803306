"""The task of a pre-trained model, which proposes tokens for each [MASK] in a text."""

import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from bert_tf.base.errors import UserError
from bert_tf.batching import packing
from bert_tf.batching.packing import IGNORE_INDEX, Arrays, Shapes
from bert_tf.batching.sequences import SequenceList, count_work
from bert_tf.batching.windows import Texts
from bert_tf.checkpoints import names
from bert_tf.checkpoints.source import OBJECTIVE, ModelSource
from bert_tf.families.config import BertConfig
from bert_tf.families.family import DISCRIMINATOR, UNTIED_WORDS
from bert_tf.families.registry import bert_classes
from bert_tf.objectives.masked_lm import MaskedLM
from bert_tf.objectives.next_sentence import NextSentence
from bert_tf.objectives.objective import Objectives, Tensors
from bert_tf.objectives.permuted_lm import PermutedLM
from bert_tf.objectives.replaced_tokens import RandomReplacements
from bert_tf.objectives.sentence_order import SentenceOrder
from bert_tf.onnx_graphs import parts
from bert_tf.onnx_graphs.graph import OnnxGraph
from bert_tf.reports.results import Encoded, Result
from bert_tf.tasks.task import Task, as_text
from bert_tf.tokenization.wordpiece import MASK, Token

if TYPE_CHECKING:
    import tensorflow as tf

    from bert_tf.layers.base import BertModel, Mode

USUAL_TOP_K = 5
# All of a call's logits are held at once, so this many count as the work of one token.
_LOGITS_FOR_A_TOKEN = 256


@dataclasses.dataclass(frozen=True, repr=False)
class Filling(Result):
    """A token for the text's [MASK] number `mask`, counted from 0.

    `truncated` says that the text is too long for one sequence, so that only the part round the
    mask was read.
    """

    token: str
    score: float
    mask: int
    start: int
    end: int
    truncated: bool = False


@dataclasses.dataclass(frozen=True, eq=False)
class PretrainTask(Task):
    """Runs the masked LM, on texts with masks to fill or on pre-training records."""

    objective: str | None = None  # What it is, or was, trained with.
    uses_next_sentence: bool = False
    # Replaces the config's rates, which are saved for whoever fine-tunes the model.
    dropout: float | None = None
    has_next_sentence_head: bool = True

    method = "fill_mask"
    title = "pretraining"
    head = names.PRETRAINING
    by_token = True
    sample = ("London is the [MASK] of England.",)
    json_types = {"fillings": list[Filling], "truncated": bool}
    is_fine_tuned = False

    @property
    def unused_weights(self) -> tuple[str, ...]:
        unused = (*names.unused_by_token_heads(self.config.family), names.NEXT_SENTENCE)
        return (names.SPARE_BIAS,) + (() if self.uses_next_sentence else unused)

    # From examples to results.

    def encode(self, examples: Sequence[str], title: str | None = None) -> Encoded:
        """Marks the masks. In a text that is too long, each gets the window around it."""
        vocabulary, room = self.tokenizer.vocabulary, self.max_seq_length - 2
        windows, details = SequenceList(vocabulary), []
        for number, text in enumerate(examples):
            tokens = self.tokenizer.tokenize_with_masks(text)
            ids = [token.id for token in tokens]
            places = [place for place, id_ in enumerate(ids) if id_ == vocabulary.mask_id]
            details.append(([tokens[place] for place in places], len(ids) > room))
            count_work(len(places) * len(vocabulary) // _LOGITS_FOR_A_TOKEN)
            starts = np.clip(np.array(places) - room // 2, 0, max(len(ids) - room, 0)).tolist()
            for start, group in itertools.groupby(zip(starts, places, strict=True), lambda p: p[0]):
                window = ids[start : start + room]
                marks = np.full(len(window) + 2, IGNORE_INDEX)
                marks[[place - start + 1 for _, place in group]] = 0
                windows.add(number, [window], marks)
        return Encoded(examples, windows.finish(), details)

    def build_model(self, dtype: str, skip_init: bool = False) -> "BertModel":
        from bert_tf.layers.models import BertPretrainer

        return BertPretrainer(self._config_with_dropout(), dtype=dtype, skip_init=skip_init)

    def _config_with_dropout(self) -> BertConfig:
        if (rate := self.dropout) is None:
            return self.config
        return dataclasses.replace(
            self.config, hidden_dropout_prob=rate, attention_probs_dropout_prob=rate
        )

    def pack(self, examples: Arrays, shapes: Shapes) -> Arrays:
        """Packs texts with their masks, or records, whose masks `MaskedLM.pack` adds."""
        batch = packing.pack(examples, shapes)
        if "token_targets" in examples:
            _, batch["masked_lm_positions"] = packing.marked_tokens(examples, batch)
        if self.config.family.has_query_stream and "turns" not in examples:
            positions = batch.get("masked_lm_positions")
            if positions is None:
                positions = examples["masked_lm_positions"] + batch["cls_positions"][:, None]
                positions = positions[examples["masked_lm_weights"] != 0]
            batch["is_query"] = np.zeros_like(batch["input_ids"])
            batch["is_query"].flat[positions] = 1
        return batch

    def forward(self, model: Any, batch: Tensors, mode: "Mode") -> dict[str, "tf.Tensor"]:
        """Gives `logits` [masks, vocabulary], and for labelled pairs `next_sentence_logits`."""
        from bert_tf.layers.encoder import model_inputs

        extra = batch.keys() & {"masked_lm_positions", "is_query", "target_order"}
        found = model(model_inputs(batch, *extra), mode=mode)
        outputs = {"logits": found["masked_lm_logits"]}
        if "pair_labels" in batch:
            outputs["next_sentence_logits"] = found["next_sentence_logits"]
        return outputs

    def outputs(self, model: Any, batch: Tensors, mode: "Mode") -> dict[str, "tf.Tensor"]:
        """Adds each loss whose targets the batch has, so that one `Runner` serves all uses."""
        by_targets = {
            "masked_lm_weights": PermutedLM() if "target_order" in batch else MaskedLM(),
            "next_sentence_weights": NextSentence(),
            "sentence_order_weights": SentenceOrder(),
        }
        objectives = [objective for key, objective in by_targets.items() if key in batch]
        return Objectives(self, objectives).outputs(model, batch, mode)

    def to_onnx(self, graph: OnnxGraph) -> None:
        if self.config.family.has_query_stream:
            graph.is_query = graph.input("is_query", 2)
        masks = parts.head_inputs(graph, graph.input("masked_lm_positions"))
        graph.output("logits", parts.masked_lm(graph, masks), [None, None])

    def decode(
        self, example: str, details: tuple[list[Token], bool], outputs: list[Arrays]
    ) -> list[Filling]:
        from scipy import special

        masks, truncated = details
        if not masks:
            return []
        logits = np.concatenate([window["logits"] for window in outputs])
        # The model may have room for more tokens than there are.
        rows = special.softmax(logits, axis=1)[:, : len(self.tokenizer.vocabulary)]
        top_k, fillings = self.settings.get("top_k") or USUAL_TOP_K, []
        for number, (mask, row) in enumerate(zip(masks, rows, strict=True)):
            best = np.argpartition(-row, min(top_k, len(row)) - 1)[:top_k]
            for token_id in best[np.argsort(-row[best])]:
                token, score = self.tokenizer.spell(token_id), float(row[token_id])
                fillings.append(Filling(token, score, number, mask.start, mask.end, truncated))
        return fillings

    # Inputs from users, and results for them.

    def example_of(self, given: Any, name: str) -> str:
        if not self._has_mask(as_text(given, name)):
            raise UserError(f"{name} has no {MASK} to fill.")
        return str(given)

    def example_of_row(self, texts: Texts, location: str) -> str:
        """A blank line gets no fillings, so that the output keeps in step with the input."""
        if texts[0].strip() and not self._has_mask(texts[0]):
            raise UserError(f"{location}: no {MASK} to fill. For vectors, give --task=embed.")
        return texts[0]

    def _has_mask(self, text: str) -> bool:
        return MASK in text or self.tokenizer.spell(self.tokenizer.vocabulary.mask_id) in text

    def as_json(self, result: list[Filling]) -> dict[str, Any]:
        truncated = any(filling.truncated for filling in result)
        return {"fillings": list(map(dataclasses.asdict, result)), "truncated": truncated}

    # The stored model.

    @classmethod
    def unsupported_head(cls, head_config: Mapping[str, Any], weights: names.Weights) -> str | None:
        is_untied = UNTIED_WORDS in weights
        return "an output layer apart from the embeddings" if is_untied else None

    def with_head(self, model: ModelSource, weights: names.Weights | None) -> Self:
        stated, family = model.head_config(), self.config.family
        # A checkpoint always holds that head, but in a later family it is trained only on request.
        is_meant = family.has_next_sentence or "BertForPreTraining" in bert_classes(stated)
        has_head = is_meant and f"{names.NEXT_SENTENCE}output_bias" in (weights or ())
        return self.replace(has_next_sentence_head=has_head, objective=stated.get(OBJECTIVE))

    @property
    def architecture(self) -> str:
        has_head = self.has_next_sentence_head and self.config.family.has_pair_head
        return "BertForPreTraining" if has_head else "BertForMaskedLM"

    def head_config(self) -> dict[str, Any]:
        is_stated = self.objective not in (None, "mlm+nsp")
        return super().head_config() | ({OBJECTIVE: self.objective} if is_stated else {})


@dataclasses.dataclass(frozen=True, eq=False)
class DetectionTask(PretrainTask):
    """Runs a discriminator on records. It cannot fill masks, so its model is loaded to embed."""

    title = "replaced-token detection"

    def build_model(self, dtype: str, skip_init: bool = False) -> "BertModel":
        from bert_tf.layers.models import Discriminator

        return Discriminator(self._config_with_dropout(), dtype=dtype, skip_init=skip_init)

    @property
    def unused_weights(self) -> tuple[str, ...]:
        return (names.POOLER,)

    def pack(self, examples: Arrays, shapes: Shapes) -> Arrays:
        return packing.pack(examples, shapes)

    def forward(self, model: Any, batch: Tensors, mode: "Mode") -> dict[str, "tf.Tensor"]:
        """Gives `logits` [rows, length]."""
        return Task.forward(self, model, batch, mode)

    def outputs(self, model: Any, batch: Tensors, mode: "Mode") -> dict[str, "tf.Tensor"]:
        return Objectives(self, [RandomReplacements()]).outputs(model, batch, mode)

    @property
    def architecture(self) -> str:
        return DISCRIMINATOR
