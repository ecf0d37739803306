"""`--objective`: the losses that each name stands for, and the models and records that it suits."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np

from bert_tf.base.errors import UserError
from bert_tf.base.logs import get_logger
from bert_tf.checkpoints.plan import ModelPlan
from bert_tf.objectives.masked_lm import MaskedLM
from bert_tf.objectives.next_sentence import NextSentence
from bert_tf.objectives.objective import Objective
from bert_tf.objectives.permuted_lm import PermutedLM
from bert_tf.objectives.replaced_tokens import RandomReplacements, ReplacedTokens
from bert_tf.objectives.sentence_order import LONGEST_NGRAM, SentenceOrder
from bert_tf.pretraining_data.masking import Masker
from bert_tf.pretraining_data.reading import PretrainingRecords, count_tokens
from bert_tf.tasks.pretrain.task import DetectionTask, PretrainTask

_log = get_logger(__name__)

_ON_PAIRS = {"mlm+nsp": "next-sentence task", "mlm+sop": "head for sentence order"}
_LACKS = {**_ON_PAIRS, "plm": "query stream"}
_IN_TRAINING = {"plm": PermutedLM, "rtd": ReplacedTokens}
_HELD_OUT = {"plm": PermutedLM, "rtd": RandomReplacements}


def _suitable_for(plan: ModelPlan) -> list[str]:
    """Names the objectives that a model can be trained with, starting with the usual one."""
    family, tokenizer = plan.config.family, plan.tokenizer
    marks_pairs = tokenizer is None or bool(tokenizer.vocabulary.template.second_segment_id)
    suits = {
        "mlm+nsp": marks_pairs and family.has_next_sentence,
        "mlm": True,
        "mlm+sop": marks_pairs and family.has_pair_head,
        "rtd": True,
        "plm": family.has_query_stream,
    }
    return [name for name in suits if suits[name]]


@dataclasses.dataclass(frozen=True)
class Choice:
    """A run's objective. `pair_weight` is `--nsp_weight`, and 0 where no pairs are judged."""

    name: str
    pair_weight: float

    @classmethod
    def settle(cls, plan: ModelPlan, given: Mapping[str, Any], usual: str | None) -> Self:
        """Checks the flags that were `given`. The model's `usual` objective is the default."""
        name, pair_weight = given.get("objective"), given.get("nsp_weight")
        suitable = _suitable_for(plan)
        if name is None and pair_weight:
            name = usual if usual in _ON_PAIRS else "mlm+nsp"
        name = name or (usual if usual in suitable else suitable[0])
        if name not in suitable:
            lack = f"This {plan.config.family.title} has no {_LACKS[name]}"
            if name in _suitable_for(dataclasses.replace(plan, tokenizer=None)):
                lack = f"This tokenizer marks no second text, so the model has no {_LACKS[name]}"
            advice = "" if "objective" in given else " Leave out --nsp_weight."
            raise UserError(
                f"{lack}, which --objective={name} needs. It takes {', '.join(suitable)}.{advice}"
            )
        if name in _ON_PAIRS:
            return cls(name, 1.0 if pair_weight is None else pair_weight)
        if pair_weight not in (None, 0, 1):  # Its default is in every run.flags.
            raise UserError(f"--objective={name} judges no pairs. Leave out --nsp_weight.")
        return cls(name, 0.0)

    @property
    def longest_ngram(self) -> int:
        return LONGEST_NGRAM if self.name == "mlm+sop" else 1

    @property
    def score(self) -> str:
        """What the names of its main held-out scores start with."""
        return _HELD_OUT.get(self.name, MaskedLM).name

    def task(self, plan: ModelPlan, dropout: float | None) -> PretrainTask:
        kind = DetectionTask if self.name == "rtd" else PretrainTask
        return kind(plan.config, plan.tokenizer).replace(
            objective=self.name,
            uses_next_sentence=bool(self.pair_weight),
            has_next_sentence_head=plan.config.family.has_next_sentence or bool(self.pair_weight),
            dropout=dropout,
        )

    def in_training(self, masker: Masker | None, seed: int, counts: np.ndarray) -> list[Objective]:
        return [_IN_TRAINING.get(self.name, MaskedLM)(masker, seed, counts), *self._on_pairs(seed)]

    def held_out(self, records: PretrainingRecords, counts: np.ndarray) -> list[Objective]:
        """The objectives with the records' own masks, and the same draws in every run."""
        if self.name == "rtd":  # Its replacements must not depend on the training records.
            counts = count_tokens([shard.path for shard in records.shards], len(counts))
        return [_HELD_OUT.get(self.name, MaskedLM)(counts=counts), *self._on_pairs(seed=0)]

    def _on_pairs(self, seed: int) -> Sequence[Objective]:
        weight = self.pair_weight
        judge = SentenceOrder(weight, seed) if self.name == "mlm+sop" else NextSentence(weight)
        return [judge] if weight else []

    def check_records(self, records: PretrainingRecords) -> None:
        """Refuses records without the pairs that it needs."""
        if not self.pair_weight:
            return
        first, pairs = records.shards[0].path, sum(shard.pairs for shard in records.shards)
        random_next = sum(shard.random_next for shard in records.shards)
        if not pairs or (self.name == "mlm+sop" and pairs <= random_next):
            raise UserError(
                f"{first} holds no {'consecutive ' if pairs else ''}sentence pairs, which "
                f"--objective={self.name} needs. Use it with --objective=mlm or --nsp_weight=0, or "
                "make records of longer texts with --sentence_pairs."
            )
        share = random_next / len(records)
        if len(records) >= 20 and not (share < 0.9 and (share > 0.1 or self.name == "mlm+sop")):
            _log.warning(
                "%.0f%% of the pairs in %s are random. --nsp_weight=0 trains without that task.",
                100 * share,
                first.name,
            )
