"""The task that generates a text for a text."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from bert_tf.base import files
from bert_tf.base.errors import UserError
from bert_tf.base.logs import get_logger
from bert_tf.batching.packing import Arrays, Shapes
from bert_tf.checkpoints import names, source
from bert_tf.checkpoints.generation_config import NO_END, OTHER_KEYS, GenerationConfig
from bert_tf.checkpoints.source import ModelSource
from bert_tf.families import config
from bert_tf.families.config import BertConfig
from bert_tf.formats import parallel
from bert_tf.formats.parallel import SourceTargets
from bert_tf.formats.sources import Examples, Source
from bert_tf.objectives.objective import LossTerm
from bert_tf.reports.evaluation import Evaluation
from bert_tf.reports.results import Encoded, Predictions
from bert_tf.runtime.runner import Runner
from bert_tf.tasks import defaults, splits, task
from bert_tf.tasks.bridge import FineTuningTask, Role, begun_settings
from bert_tf.tasks.generate import encoding, training
from bert_tf.tasks.generate.encoding import Generation, Pairs
from bert_tf.tasks.generate.evaluation import score_generations, write_predictions
from bert_tf.tasks.generate.training import GenerateOptions, PairEvaluationOptions, PairOptions
from bert_tf.tasks.splits import Splits
from bert_tf.tasks.task import Setup
from bert_tf.tokenization import spacing
from bert_tf.tokenization.spacing import Detokenizer
from bert_tf.tokenization.wordpiece import Tokenizer
from bert_tf.training.options import begun_run

if TYPE_CHECKING:
    import tensorflow as tf

    from bert_tf.export.exporter import Exporter


_log = get_logger(__name__)

_USUAL_TARGET_LENGTH = 128
_SAMPLE_FOR_LENGTH = 1000


class GenerateTask(FineTuningTask):
    name = method = "generate"
    title = "text generation"
    command = "run_seq2seq"
    summary = "Translate or summarise: train an encoder with a decoder."
    run_options, evaluation_options = GenerateOptions, PairEvaluationOptions
    text_fields = ("source",)
    usual_long_text = "truncate"
    head = names.Head((config.ENCODER_DECODER,), tuple(names.in_decoder(names.MASKED_LM)))
    unused_weights = (names.POOLER,)
    loss_terms = {"loss": LossTerm("label_weights")}

    _label_smoothing = 0.0
    _is_new = False
    _served = _cut_off = 0  # Outputs in a user's call, which has its own copy of the task.
    _training: Pairs | None = None
    _test: Mapping[str, Examples[SourceTargets]] = {}

    def __init__(
        self, config: BertConfig, tokenizer: Tokenizer | None, settings: Mapping[str, Any]
    ) -> None:
        super().__init__(config, tokenizer, settings)
        if not config.decoder_layers:
            raise UserError("The model has a decoder's weights, but its config has no decoder.")
        if not self.tokenizer.is_wordpiece:
            raise UserError("Only a model with a WordPiece vocabulary can generate.")
        if self.length_rule.slides:
            raise UserError("A model that generates reads no windows. Leave out --long_text.")
        self.detokenizer = Detokenizer(self.tokenizer.vocabulary)
        self.target_tokenizer = spacing.for_targets(self.tokenizer)

    @property
    def rules(self) -> GenerationConfig:
        vocabulary, positions = self.tokenizer.vocabulary, self.config.usable_positions
        usual = GenerationConfig(vocabulary.cls_id, vocabulary.sep_id, _USUAL_TARGET_LENGTH)
        rules = usual._replace(**{n: self.settings[n] for n in usual._fields if n in self.settings})
        if max(rules.start_id, rules.end_id) >= self.config.vocab_size:
            raise UserError("The model's decoder_start_token_id or eos_token_id is no token's.")
        return rules._replace(
            max_target_length=min(rules.max_target_length, positions),
            length_penalty=float(rules.length_penalty),
            repetition_penalty=float(rules.repetition_penalty),
        )

    @property
    def target_end_id(self) -> int:
        """The token that closes a target. A model that states none never stops by itself."""
        end_id = self.rules.end_id
        return self.tokenizer.vocabulary.sep_id if end_id == NO_END else int(end_id)

    def head_config(self) -> dict[str, Any]:
        rules = self.rules
        return {
            **super().head_config(),
            "architectures": [self.architecture],
            "decoder_start_token_id": rules.start_id,
            "eos_token_id": None if rules.end_id == NO_END else rules.end_id,
            source.INPUTS: {**self.settings, **rules._asdict()},
        }

    # Labelled data.

    @classmethod
    def prepare(cls, options: Any, scratch: Path, start_devices: Callable[[], object]) -> Setup:
        planned = options
        if options.do_train and not source.earlier_run(options.folder):
            # A new run's vocabulary depends on its data.
            train_file = splits.one_source(options, "train_file")
            examples, column = _read_labelled(train_file, "train_target_file", options)
            planned = options.replace(already_read=(examples, column))
            has_vocabulary = options.vocab_file or options.init_checkpoint
            if (options.bert_size or options.bert_config_file) and not has_vocabulary:
                start_devices()
                vocab_file = training.learn_vocabulary(examples.items, options, scratch)
                planned = planned.replace(vocab_file=vocab_file)
        setup = super().prepare(planned, scratch, start_devices)
        assert isinstance(setup.task, GenerateTask)
        options = setup.options.replace(vocab_file=options.vocab_file, already_read=None)
        return dataclasses.replace(setup, options=options, initialize=setup.task._initialize)

    def _initialize(self, model: Any) -> None:
        assert self._training
        training.initialize(model, self._training.targets.token_ids)

    def start_from(self, model: ModelSource | None, options: GenerateOptions) -> Any:
        options = super().start_from(model, options)
        if options.do_train:
            options = self._with_training_settings(options)
        self.settings |= options.search_settings
        self._label_smoothing = options.label_smoothing
        identity = begun_run(options.folder).get("identity", {})  # A run names its start once.
        self._is_new = not (options.init_checkpoint or identity.get("init_checkpoint"))
        return options

    def _with_training_settings(self, options: GenerateOptions) -> GenerateOptions:
        """A model goes on searching as it did. Only a run that goes on also keeps its lengths."""
        begun, earlier = begun_settings(options.folder), self.earlier_model
        stored = begun or (earlier.task_settings() if earlier else {})
        kept = {*GenerationConfig._fields, OTHER_KEYS}
        if begun:
            options = options.with_defaults(max_target_length=begun.get("max_target_length"))
        else:
            kept -= {"max_target_length", "min_target_length"}
            options = options.with_defaults(max_seq_length=self.config.usable_positions)
        self.settings |= {name: value for name, value in stored.items() if name in kept}
        self.settings["max_seq_length"] = options.max_seq_length
        self.settings["end_id"] = self.target_end_id
        return options

    def texts_of(self, example: SourceTargets) -> Sequence[str]:
        return (example.source,)

    def read(self, source: Source, role: Role, options: PairOptions) -> Examples[SourceTargets]:
        if role == "test":
            return parallel.read_sources(source, options, self.text_columns[0])
        flag = f"{role}_target_file"
        if isinstance(options, PairEvaluationOptions):
            flag = "target_file"
            self.settings |= options.search_settings
        early = getattr(options, "already_read", None) if role == "train" else None
        examples, column = early or _read_labelled(source, flag, options)
        if role == "train":
            self.settings["text_columns"] = [column]
        return examples

    def settle_labels(self, data: Splits, options: Any) -> None:
        self._test = data.test
        if len(data.dev) > 1 and getattr(options, "dev_target_file", None):
            raise UserError("--dev_target_file goes with one --dev_file. For several, use tables.")

    def batches(self, encoded: Encoded, options: Any) -> Pairs:
        self._training = self._pairs(encoded, options.max_target_length, "Training data")
        self.settings.setdefault("max_target_length", encoding.roomy_length(self._training.targets))
        return self._training

    def fit_defaults(self, options: Any, train_size: int, dev_size: int) -> Any:
        assert self._training
        lengths = np.diff(self._training.sources.starts)
        sample = lengths[:: len(lengths) // _SAMPLE_FOR_LENGTH + 1].tolist()
        return defaults.fit_generating(
            options, self.config, sample, train_size, dev_size, self._is_new
        )

    # From examples to results.

    def encode(self, examples: Sequence[SourceTargets], title: str | None = None) -> Encoded:
        """The `details` say which sources were cut."""
        sources, cut = encoding.encode_sources(
            examples, self.tokenizer, self.max_seq_length, self.length_rule, title
        )
        return Encoded(examples, sources, cut)

    def _pairs(self, encoded: Encoded, limit: int | None = None, title: str | None = None) -> Pairs:
        """Without a `limit`, targets are cut only where the model's positions end."""
        positions, ends = self.config.usable_positions, (self.rules.start_id, self.target_end_id)
        targets = encoding.encode_targets(
            encoded.examples, self.target_tokenizer, ends, min(limit or positions, positions), title
        )
        return Pairs(encoded.sequences, targets)

    def build_model(self, dtype: str) -> Any:
        from bert_tf.layers.models import BertSeq2Seq

        return BertSeq2Seq(self.config, dtype=dtype)

    def pack(self, examples: Arrays, shapes: Shapes) -> Arrays:
        return encoding.pack_pairs(examples, shapes)

    def outputs(
        self, model: Any, batch: Mapping[str, "tf.Tensor"], seed: "tf.Tensor | None"
    ) -> dict[str, "tf.Tensor"]:
        """A batch with targets gets their losses, and one with rules for a search its result."""
        from bert_tf.layers.beam_search import search
        from bert_tf.objectives.task_outputs import generate_outputs

        if "labels" in batch:
            return generate_outputs(model, batch, seed, self._label_smoothing)
        rules = GenerationConfig(*(batch[name] for name in GenerationConfig._fields))
        return search(model, {key: batch[key] for key in encoding.SOURCE_KEYS}, rules)

    def predict(
        self,
        runner: Runner,
        encoded: Encoded,
        batch_size: int | None = None,
        title: str | None = None,
    ) -> Predictions:
        """Where there are targets, the outputs have each one's loss."""
        found = encoding.search_sources(runner, encoded.sequences, self.rules, batch_size, title)
        results = [
            self.decode(example, cut, [each])
            for example, cut, each in zip(encoded.examples, encoded.details, found, strict=True)
        ]
        has_targets = any(example.targets for example in encoded.examples)
        losses = (
            encoding.target_losses(runner, self._pairs(encoded), batch_size) if has_targets else []
        )
        return Predictions(results, losses)

    def decode(self, example: SourceTargets, details: bool, outputs: list[Arrays]) -> Generation:
        [found] = outputs
        text = self.detokenizer.text(found["output_ids"].astype(int).tolist())
        return Generation(text, float(found["score"]), details, bool(found["reached_max_length"]))

    def results(self, runner: Runner, examples: Sequence[SourceTargets]) -> list[Generation]:
        results = super().results(runner, examples)
        self._served += len(results)
        self._cut_off += sum(result.reached_max_length for result in results)
        return results

    def finish_call(self) -> None:
        if self._cut_off:
            _log.warning("%s", self._cut_off_warning(self._cut_off, self._served))

    def _cut_off_warning(self, count: int, total: int) -> str:
        return (
            f"{count} of {total} output(s) were cut off at {self.rules.max_target_length} tokens. "
            "Raise --max_target_length (`max_length` in `generate`) or, if they repeat themselves, "
            "give --no_repeat_ngram_size."
        )

    @property
    def metric(self) -> str:
        return "eval_chrf"  # Unlike BLEU, it is steady for short outputs and for poor ones.

    def score(self, encoded: Encoded, predictions: Predictions, batch_size: int) -> Evaluation:
        texts = [result.text for result in predictions.results]
        targets = [example.targets for example in encoded.examples]
        evaluation = score_generations(texts, targets, self.tokenizer.do_lower_case)
        losses = np.concatenate([output["loss"] for output in predictions.outputs])
        evaluation.scores["eval_loss"] = float(losses.mean())
        cut_off = sum(result.reached_max_length for result in predictions.results)
        warning = self._cut_off_warning(cut_off, len(texts)) if cut_off else None
        return dataclasses.replace(evaluation, warning=warning)

    def write_predictions(
        self, folder: Path, suffix: str, encoded: Encoded, predictions: Predictions
    ) -> None:
        write_predictions(folder, self._test[suffix], predictions.results)
        if cut_off := sum(result.reached_max_length for result in predictions.results):
            _log.warning("%s", self._cut_off_warning(cut_off, len(predictions.results)))

    # Inputs from users.

    @property
    def text_columns(self) -> Sequence[str]:
        return list(self.settings.get("text_columns") or [""])

    def example_of(self, given: Any, name: str) -> SourceTargets:
        return SourceTargets(task.as_text(given, name))

    def exporter(self, runner: Runner) -> "Exporter":
        from bert_tf.tasks.generate.export import GeneratorExporter

        return GeneratorExporter(self, runner)


def _read_labelled(
    data: Source, flag: str, options: PairOptions
) -> tuple[Examples[SourceTargets], str]:
    """`flag` may name a file of targets. Also returns the name of the sources' column."""
    if not (given := getattr(options, flag)):
        return parallel.read_pairs(data, options, flag)
    targets, *others = files.match_files(given, flag)
    if others:
        raise UserError(f"--{flag} takes one file, but {targets} and {others[0]} both match.")
    return parallel.read_aligned(data, targets, options.encoding), ""
