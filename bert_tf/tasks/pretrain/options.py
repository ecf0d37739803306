"""The options of `run_pretraining`, and the defaults of `--recipe=fast`."""

import dataclasses
from typing import Literal, Self

from bert_tf.base import files
from bert_tf.base.errors import UserError
from bert_tf.base.options import REQUIRED, Options, Patterns, group, option
from bert_tf.families.config import BertConfig
from bert_tf.families.family import ObjectiveName
from bert_tf.formats.sources import Rows, data_option
from bert_tf.pretraining_data.shards import is_held_out
from bert_tf.tasks.pretrain.initialization import can_attend_to_neighbours
from bert_tf.training.options import EvaluationOptions, RunOptions


@dataclasses.dataclass(frozen=True, kw_only=True)
class PretrainEvaluationOptions(EvaluationOptions):
    """Which losses count, and how many records are scored."""

    max_eval_steps: int = option(100, "The most batches to evaluate.", 1)
    objective: ObjectiveName | None = option(
        None,
        "What the model learns: the masked LM with next sentences, alone, or with sentence order; "
        "replaced-token detection; or the permutation LM. By default mlm+nsp, or mlm in a family "
        "without that task. A model that was trained here with another keeps that one.",
        tag="learning",
    )
    nsp_weight: float = option(
        1.0,
        "The weight of the loss on next sentences or on their order. 0 trains without it.",
        minimum=0,
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class RecipeOptions(Options):
    """How a model is pre-trained: its initial weights, learning rate, dropout and masking."""

    recipe: Literal["original", "fast"] = option(
        "original",
        "fast changes the defaults for the initial weights, the learning rate, dropout and "
        "masking, and learns in far fewer steps. A flag that is given wins.",
        tag="learning",
    )
    initialization: Literal["original", "neighbours"] = option(
        "original",
        "The initial weights of a new model. With neighbours, which --recipe=fast takes where "
        "the family allows it, each token starts by attending to the tokens beside it.",
        tag="learning",
    )
    word_initialization: Literal["original", "context"] = option(
        "original",
        "The initial word embeddings of a new model. With context, which --recipe=fast takes, "
        "tokens that have the same neighbours, and occur in the same texts, start close together.",
        tag="learning",
    )
    decay_proportion: float = option(
        1.0,
        "The last share of the run, over which the learning rate falls to 0. It is 0.4 for a new "
        "model with --recipe=fast.",
        minimum=0.01,
        maximum=1,
    )
    dropout: float | None = option(
        None,
        "The dropout rate of this run alone. By default the config's, or 0 for a new model with "
        "--recipe=fast.",
        minimum=0,
        maximum=0.9,
        tag="learning",
    )
    num_warmup_steps: int = option(
        10_000,
        "The number of steps over which the learning rate rises. With --recipe=fast, a tenth of "
        "the run.",
        minimum=0,
    )
    dynamic_masking: bool = option(
        False,
        "Mask each record afresh on every pass, as --recipe=fast and --objective=mlm+sop do.",
        tag="learning",
    )
    do_whole_word_mask: bool | None = option(
        None,
        "With --dynamic_masking, mask all the pieces of a word together. By default as the records "
        "were made, or else false, and with --objective=mlm+sop true.",
        tag="learning",
    )
    masked_lm_prob: float | None = option(
        None,
        "With --dynamic_masking, the share of tokens to predict. By default as the records were "
        "made, or else 0.15.",
        minimum=0,
        maximum=1,
        tag="learning",
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class PretrainOptions(RunOptions):
    """The records to pre-train on, and for how long."""

    input_file: Patterns | Rows = data_option(
        "data", "The records: names or globs, joined by commas.", default=REQUIRED
    )
    eval_file: Patterns | Rows | None = data_option(
        "dev",
        "The records to evaluate on. By default they are the held-out ones that --input_file "
        "matches, or else all of those.",
    )
    max_seq_length: int | None = option(
        None, "The length of a record. It is read from the records; if given, it must agree.", 1
    )
    max_predictions_per_seq: int | None = option(
        None,
        "The most masked tokens in a record. It is read from the records; if given, it must agree.",
        minimum=1,
    )
    num_train_steps: int = option(100_000, "The step to train up to.", 1)
    pretraining: RecipeOptions = group(RecipeOptions)
    evaluation: PretrainEvaluationOptions = group(PretrainEvaluationOptions)

    def possible_actions(self) -> dict[str, bool]:
        if self.eval_file or isinstance(self.input_file, Rows):
            return {"do_train": True, "do_eval": True}
        has_held_out = any(map(is_held_out, files.match_all(self.input_file, "input_file")))
        return {"do_train": True, "do_eval": has_held_out}

    def with_actions(self) -> Self:
        if not (self.do_train or self.do_eval):
            raise UserError("Nothing to do. Give --do_train or --do_eval.")
        sets_masking = self.given & {"do_whole_word_mask", "masked_lm_prob"}
        is_implied = self.pretraining.recipe == "fast" or self.evaluation.objective == "mlm+sop"
        by_recipe = is_implied and "dynamic_masking" not in self.given
        if self.do_train and sets_masking and not (self.pretraining.dynamic_masking or by_recipe):
            raise UserError(
                "--do_whole_word_mask and --masked_lm_prob need --dynamic_masking here."
            )
        return self

    def with_recipe(self, config: BertConfig, from_scratch: bool) -> Self:
        """Fills in the recipe's defaults. docs/results.md has what each of them buys."""
        if self.pretraining.recipe == "original":  # No records have masked n-grams.
            return self.with_defaults(dynamic_masking=self.evaluation.objective == "mlm+sop")
        options = self.with_defaults(
            num_warmup_steps=self.num_train_steps // 10,
            adam_bias_correction=True,
            dynamic_masking=True,
        )
        if not from_scratch:
            return options.with_defaults(learning_rate=5e-5 * 768 / config.hidden_size)
        rate = 7e-4 if self.evaluation.objective == "rtd" else 2e-3
        return options.with_defaults(
            initialization="neighbours" if can_attend_to_neighbours(config) else "original",
            word_initialization="context",
            learning_rate=rate * 128 / config.hidden_size,
            decay_proportion=0.4,
            dropout=0.0,
        )
