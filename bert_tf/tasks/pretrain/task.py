"""The pre-training task. It learns from records, and a loaded model fills masks in texts."""

import dataclasses
import functools
import itertools
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from bert_tf.base import files
from bert_tf.base.errors import UserError
from bert_tf.base.logs import get_logger
from bert_tf.base.options import Patterns
from bert_tf.batching import packing, sequences
from bert_tf.batching.packing import IGNORE_INDEX, Arrays, Shapes
from bert_tf.batching.sequences import SequenceList, Sequences
from bert_tf.checkpoints import names
from bert_tf.checkpoints.plan import ModelPlan
from bert_tf.checkpoints.source import ModelSource
from bert_tf.formats.sources import DATA_FLAG, Rows
from bert_tf.objectives.next_sentence import has_next_sentence
from bert_tf.objectives.objective import LossTerm
from bert_tf.pretraining_data.from_texts import RecordMaker
from bert_tf.pretraining_data.options import RecordOptions
from bert_tf.reports.evaluation import Evaluation
from bert_tf.reports.results import Encoded, Result
from bert_tf.runtime.runner import Runner
from bert_tf.tasks import task
from bert_tf.tasks.embed.task import EmbedTask
from bert_tf.tasks.pretrain import training
from bert_tf.tasks.pretrain.options import PretrainEvaluationOptions, PretrainOptions
from bert_tf.tasks.task import Setup, TrainableTask
from bert_tf.tokenization.wordpiece import MASK, Token, Tokenizer
from bert_tf.training.run import Validation

if TYPE_CHECKING:
    import tensorflow as tf

    from bert_tf.export.exporter import Exporter
    from bert_tf.pretraining_data.reading import Records


_log = get_logger(__name__)

USUAL_TOP_K = 5
# Training compiles kernels for each number of predictions, so that number comes in steps.
_PREDICTION_STEP = 32
_MASKED_LM_LOSS = {"masked_lm_loss": LossTerm("masked_lm_weights", epsilon=1e-5)}
_MASKED_LM_SCORES = ("masked_lm_loss", "masked_lm_accuracy")


# JOINED: What filling a mask gives.


@dataclasses.dataclass(frozen=True, repr=False)
class Filling(Result):
    """A token for the text's [MASK] number `mask`, counted from 0."""

    token: str
    score: float
    mask: int
    start: int
    end: int


class PretrainTask(TrainableTask):
    name = "pretrain"
    method = "fill_mask"
    title = "pretraining"
    command = "run_pretraining"
    summary = "Pre-train a BERT, or go on pre-training one."
    run_options, evaluation_options = PretrainOptions, PretrainEvaluationOptions
    data_options = {"data": "input_file", "dev": "eval_file"}
    head = names.Head(
        architectures=("BertForPreTraining", "BertForMaskedLM"),
        names=(
            *names.MASKED_LM,
            *names.output_names("next_sentence", names.NEXT_SENTENCE, "cls.seq_relationship"),
        ),
    )
    by_token = True
    # Filling masks needs no more than these. `with_next_sentence` adds that task.
    loss_terms: Mapping[str, LossTerm] = _MASKED_LM_LOSS
    unused_weights: tuple[str, ...] = (names.POOLER, names.NEXT_SENTENCE)
    _has_next_sentence_head = True
    # In place of the config's rates, which are saved for whoever fine-tunes the model.
    _dropout: float | None = None

    def with_next_sentence(self, nsp_weight: float) -> "PretrainTask":
        task = self.with_settings()
        if nsp_weight:
            term = LossTerm("next_sentence_weights", nsp_weight)
            task.loss_terms = {**_MASKED_LM_LOSS, "next_sentence_loss": term}
            task.unused_weights = ()
        return task

    # The stored model.

    @classmethod
    def unsupported_head(cls, head_config: Mapping[str, Any], weights: names.Weights) -> str | None:
        is_untied = "cls.predictions.decoder.weight" in weights
        return "an output layer apart from the embeddings" if is_untied else None

    def adopt_head(self, model: ModelSource, weights: names.Weights | None) -> None:
        self._has_next_sentence_head = f"{names.NEXT_SENTENCE}output_bias" in (weights or ())

    @property
    def architecture(self) -> str:
        return self.head.architectures[0 if self._has_next_sentence_head else 1]

    # Records.

    @classmethod
    def prepare(
        cls, options: PretrainOptions, scratch: Path, start_devices: Callable[[], object]
    ) -> Setup:
        options, plan, paths = training.find_records(options, scratch)
        from_scratch = training.starts_from_scratch(plan, options.folder)
        options = training.with_recipe(options, plan, from_scratch)
        task = cls(plan.config, plan.tokenizer, {}).with_next_sentence(options.nsp_weight)
        task._dropout = options.dropout
        start_devices()
        records, held_out = training.open_both(options, plan, paths.train, paths.to_evaluate)
        counts = task._count_tokens(paths.counted)
        baselines = training.frequency_scores(counts, held_out, options)
        validation = task._validation(held_out, baselines, options) if held_out else None
        if not records:
            return Setup(task, options, plan, None, validation)

        if from_scratch:
            training.warn_if_little_text(counts)
        elif validation:
            validation = dataclasses.replace(validation, initial_metrics=_MASKED_LM_SCORES)
        return Setup(
            task,
            options,
            plan,
            training.training_data(options, plan, records, held_out, baselines),
            validation,
            initialize=functools.partial(training.initialize, options, paths.train, counts),
            review=lambda found, _: training.warn_if_stalled(
                options, from_scratch, baselines, found
            ),
        )

    def _count_tokens(self, paths: Sequence[Path]) -> np.ndarray:
        from bert_tf.pretraining_data.reading import count_tokens

        return count_tokens(paths, self.config.vocab_size)

    def _validation(
        self, records: "Records", baselines: Mapping[str, float], options: PretrainEvaluationOptions
    ) -> Validation:
        limits = options.eval_batch_size, options.max_eval_steps
        evaluated = min(options.eval_batch_size * options.max_eval_steps, len(records))
        _log.info("Evaluation takes %d of %d records.", evaluated, len(records))

        def evaluate(runner: Runner) -> dict[str, Evaluation]:
            return {"": Evaluation({**training.score(self, runner, records, *limits), **baselines})}

        fingerprint = f"{records.fingerprint} {evaluated} {options.nsp_weight}"
        return Validation(evaluate, "loss", fingerprint)

    def evaluate(
        self, runner: Runner, data: Patterns | Rows, options: PretrainEvaluationOptions
    ) -> dict[str, Evaluation]:
        if not (self._has_next_sentence_head and has_next_sentence(self.config, self.tokenizer)):
            options = options.with_defaults(nsp_weight=0.0)
            if options.nsp_weight:
                raise UserError("The model has no next-sentence head. Give --nsp_weight=0.")
        plan = ModelPlan(self.config, self.tokenizer, init=None)
        with tempfile.TemporaryDirectory() as scratch:
            if isinstance(data, Rows):
                length = min(RecordOptions.max_seq_length, self.max_seq_length)
                has_pairs = bool(options.nsp_weight)
                maker = RecordMaker(Path(scratch), self.tokenizer, length, None, has_pairs)
                paths = maker.make(data, for_training=False)
            else:
                paths = files.match_all(data, DATA_FLAG)
                training.check_tokenizer(self.tokenizer, paths)
            records = training.open_records(
                paths, DATA_FLAG, plan, options.nsp_weight, Path(scratch)
            )
            task = self.with_next_sentence(options.nsp_weight)
            baselines = training.frequency_scores(self._count_tokens(paths), records, options)
            return task._validation(records, baselines, options).evaluate(runner)

    # From examples to results.

    def encode(self, examples: Sequence[str], title: str | None = None) -> Encoded:
        sequences, all_masks = encode_masks(examples, self.tokenizer, self.max_seq_length)
        return Encoded(examples, sequences, all_masks)

    def build_model(self, dtype: str) -> Any:
        from bert_tf.layers.models import BertPretrainer

        config, rate = self.config, self._dropout
        if rate is not None:
            config = dataclasses.replace(
                config, hidden_dropout_prob=rate, attention_probs_dropout_prob=rate
            )
        return BertPretrainer(config, dtype=dtype)

    def pack(self, examples: Arrays, shapes: Shapes) -> Arrays:
        """Takes a batch of records, or of the sequences that `encode` makes."""
        if "token_targets" in examples:
            examples = as_records(examples)
        batch = packing.pack(examples, shapes)
        used = examples["masked_lm_weights"] != 0
        size = shapes.slots(int(used.sum()), _PREDICTION_STEP)
        positions = examples["masked_lm_positions"] + batch["cls_positions"][:, None]
        batch["masked_lm_positions"] = packing.in_slots(positions[used], size, np.int32)
        for name, dtype in (("masked_lm_ids", np.int32), ("masked_lm_weights", np.float32)):
            batch[name] = packing.in_slots(examples[name][used], size, dtype)
        if "next_sentence_loss" in self.loss_terms:
            batch["next_sentence_ids"] = examples["next_sentence_labels"][:, 0].astype(np.int32)
            batch["next_sentence_weights"] = np.ones(len(used), np.float32)
        return batch

    def outputs(
        self, model: Any, batch: Mapping[str, "tf.Tensor"], seed: "tf.Tensor | None"
    ) -> dict[str, "tf.Tensor"]:
        from bert_tf.objectives.task_outputs import pretrain_outputs

        return pretrain_outputs(model, batch, seed)

    def decode(self, example: str, details: list[Token], outputs: list[Arrays]) -> list[Filling]:
        if not details:
            return []
        logits = np.concatenate([window["logits"] for window in outputs])
        top_k = self.settings.get("top_k", USUAL_TOP_K)
        return fillings_of(details, logits, self.tokenizer, top_k)

    # Inputs from users, and results for them.

    def _has_mask(self, text: str) -> bool:
        return MASK in text or self.tokenizer.spell(self.tokenizer.vocabulary.mask_id) in text

    def example_of(self, given: Any, name: str) -> str:
        if not self._has_mask(task.as_text(given, name)):
            raise UserError(f"{name} has no {MASK} to fill.")
        return str(given)

    def example_of_row(self, texts: tuple[str, ...], place: str) -> str:
        """A blank line gets no fillings, so that the output keeps in step with the input."""
        if texts[0].strip() and not self._has_mask(texts[0]):
            raise UserError(f"{place}: no {MASK} to fill. For vectors, give --task=embed.")
        return texts[0]

    def as_json(self, result: list[Filling]) -> dict[str, Any]:
        return {"fillings": list(map(dataclasses.asdict, result))}

    def exporter(self, runner: Runner) -> "Exporter":
        """A pre-trained model is exported as its encoder, which gives vectors."""
        task = EmbedTask(self.config, self.tokenizer, self.settings)
        return task.exporter(Runner(task, runner.model.encoder))


# JOINED: Proposes tokens for each [MASK] in a text.

# A mask has a logit for each token of the vocabulary, and all of a call's are held at once.
_LOGITS_FOR_A_TOKEN = 256


def encode_masks(
    texts: Sequence[str], tokenizer: Tokenizer, max_seq_length: int
) -> tuple[Sequences, list[list[Token]]]:
    """Sequences in which the masks are marked, and each text's masks."""
    windows, all_masks, room = SequenceList(tokenizer.vocabulary), [], max_seq_length - 2
    for number, text in enumerate(texts):
        tokens = tokenizer.tokenize_with_masks(text)
        ids = [token.id for token in tokens]
        places = [place for place, id_ in enumerate(ids) if id_ == tokenizer.vocabulary.mask_id]
        all_masks.append([tokens[place] for place in places])
        sequences.count_work(len(places) * len(tokenizer.vocabulary) // _LOGITS_FOR_A_TOKEN)
        # In a text that is too long, each mask gets the window around it.
        starts = np.clip(np.array(places) - room // 2, 0, max(len(ids) - room, 0)).tolist()
        for start, group in itertools.groupby(zip(starts, places, strict=True), lambda p: p[0]):
            window = ids[start : start + room]
            marks = np.full(len(window) + 2, IGNORE_INDEX)
            marks[[place - start + 1 for _, place in group]] = 0
            windows.add(number, [window], marks)
    return windows.finish(), all_masks


def as_records(examples: Arrays) -> Arrays:
    """Gives such sequences the masked-LM features of records, with a slot for every position."""
    is_mask = examples["token_targets"] != IGNORE_INDEX
    return {
        **examples,
        "masked_lm_positions": np.broadcast_to(np.arange(is_mask.shape[1]), is_mask.shape),
        "masked_lm_ids": examples["input_ids"],
        "masked_lm_weights": is_mask,
    }


def fillings_of(
    masks: Sequence[Token], logits: np.ndarray, tokenizer: Tokenizer, top_k: int
) -> list[Filling]:
    """`logits` is [masks, vocab_size]. The model may have room for more tokens than there are."""
    from scipy import special

    fillings = []
    rows = special.softmax(logits, axis=1)[:, : len(tokenizer.vocabulary)]
    for number, (mask, row) in enumerate(zip(masks, rows, strict=True)):
        best = np.argpartition(-row, min(top_k, len(row)) - 1)[:top_k]
        for token_id in best[np.argsort(-row[best])]:
            token, score = tokenizer.spell(token_id), float(row[token_id])
            fillings.append(Filling(token, score, number, mask.start, mask.end))
    return fillings
