"""`run_seq2seq`: trains an encoder with a decoder, from a BERT or from nothing but its data."""

import collections
import dataclasses
import functools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, cast

import numpy as np

from bert_tf.base.errors import UserError
from bert_tf.base.logs import get_logger
from bert_tf.base.options import PathName, group, internal, option
from bert_tf.batching.packing import round_up
from bert_tf.checkpoints import source
from bert_tf.checkpoints.generation_config import OTHER_KEYS, GenerationConfig
from bert_tf.checkpoints.plan import ModelPlan, plan_model
from bert_tf.checkpoints.source import ModelSource
from bert_tf.families.config import BertConfig
from bert_tf.formats import parallel
from bert_tf.formats.parallel import ParallelOptions, SourceTargets
from bert_tf.formats.sources import Examples, Source, one_source
from bert_tf.pretraining_data.vocabulary import learn_vocabulary
from bert_tf.tasks import defaults
from bert_tf.tasks.generate.encoding import Pairs
from bert_tf.tasks.generate.evaluation import GenerateEvaluator
from bert_tf.tasks.generate.task import GenerateTask, GenerationOptions
from bert_tf.tasks.options import FineTuningOptions
from bert_tf.tasks.splits import Sources, Splits
from bert_tf.tasks.training import FineTuning, TrainingSet, sample_for_length
from bert_tf.tokenization import spacing
from bert_tf.tokenization.tokenizer_files import save_wordpiece
from bert_tf.tokenization.wordpiece import Tokenizer
from bert_tf.tokenization.words import WordSplitter, compose
from bert_tf.training.options import EvaluationOptions
from bert_tf.training.run import Run

_log = get_logger(__name__)

# A learnt vocabulary has a token for so many words of the data, within these bounds.
_WORDS_FOR_A_TOKEN = 100
_VOCAB_SIZES = (6000, 32_000)
_LENGTH_STEP = 16

# Examples with their targets, and the name of the sources' column.
_Labelled = tuple[Examples[SourceTargets], str]


@dataclasses.dataclass(frozen=True, kw_only=True)
class GenerateDataOptions(EvaluationOptions):
    """How sources and targets are read, and how outputs are searched for to score them."""

    reading: ParallelOptions = group(ParallelOptions)
    generation: GenerationOptions = group(GenerationOptions)
    target_file: PathName | None = option(None, "The targets, if the data has a source a line.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class GenerateOptions(FineTuningOptions):
    """The targets, and the decoder that learns to write them."""

    train_target_file: PathName | None = option(
        None, "The target for each line of --train_file, which then has a source a line."
    )
    dev_target_file: PathName | None = option(
        None, "The target for each line of --dev_file, which then has a source a line."
    )
    decoder_layers: int | None = option(
        None, "The decoder's depth. By default the encoder's; fewer generate faster.", 1, 1000
    )
    position_embeddings: Literal["learned", "sinusoidal"] | None = option(
        None,
        "Whether a new model learns its position vectors, or has fixed sinusoids, the default "
        "with --bert_size. A trained model keeps its own.",
    )
    vocab_size: int | None = option(
        None, "The size of the vocabulary that a new model learns. By default it fits the data.", 10
    )
    dropout: float | None = option(
        None, "The rate of dropout between layers. By default the config's.", 0, 0.9, tag="learning"
    )
    label_smoothing: float = option(
        0.1,
        "The share of each target token's probability that training spreads over all tokens.",
        minimum=0,
        maximum=0.9,
        tag="learning",
    )
    data: GenerateDataOptions = group(GenerateDataOptions, without=("target_file",))
    # A new run reads its training file first, since its vocabulary depends on it.
    read_early: _Labelled | None = internal(None)

    def check(self) -> None:
        super().check()
        if self.train_target_file and not self.train_file:
            raise UserError("--train_target_file needs --train_file.")
        if self.dev_target_file and not self.dev_file:
            raise UserError("--dev_target_file needs --dev_file.")
        if self.vocab_size and (self.model.vocab_file or self.model.init_checkpoint):
            raise UserError("--vocab_size is for a new model without --vocab_file. Leave it out.")


class GenerateTraining(FineTuning[GenerateTask, GenerateOptions, GenerateDataOptions]):
    """Trains on sources with their targets. A new run's vocabulary grows to spell them."""

    task_class, run_options, evaluation_options = GenerateTask, GenerateOptions, GenerateDataOptions
    name, command = "generate", "run_seq2seq"
    summary = "Translate or summarise: train an encoder with a decoder."
    evaluator, exporter = GenerateEvaluator, "bert_tf.tasks.generate.export:GenerateExporter"

    def prepare(self, options: GenerateOptions, scratch: Path) -> Run:
        if options.do_train and options.train_file and not source.earlier_run(options.folder):
            train_file = one_source(options.train_file, "train_file")
            options = options.replace(read_early=_read_training_file(train_file, options))
        return super().prepare(options, scratch)

    def plan_model(self, options: GenerateOptions, scratch: Path) -> ModelPlan:
        """Adds a decoder, and gives a new run the tokens that its targets need."""
        model, with_decoder = options.model, functools.partial(_with_decoder, options)
        if not options.read_early:
            return plan_model(model, options.folder, adapt_config=with_decoder)
        examples = options.read_early[0].items
        has_vocabulary = model.vocab_file or model.init_checkpoint
        if (model.bert_size or model.bert_config_file) and not has_vocabulary:
            model = model.replace(vocab_file=_learn_vocabulary(examples, options, scratch))

        def extended(tokenizer: Tokenizer) -> Tokenizer:
            targets = (target for example in examples for target in example.targets)
            is_ours = tokenizer.is_wordpiece
            return spacing.with_tokens_for(targets, tokenizer) if is_ours else tokenizer

        return plan_model(
            model, options.folder, extend_tokenizer=extended, adapt_config=with_decoder
        )

    def start(
        self, task: GenerateTask, model: ModelSource | None, options: GenerateOptions
    ) -> tuple[GenerateTask, GenerateOptions]:
        """Keeps a model's generation settings. Only a resumed run also keeps its lengths."""
        if not options.do_train:
            return super().start(task, model, options)
        kept = {*GenerationConfig._fields, OTHER_KEYS}
        if earlier := options.begun_settings():
            options = options.with_defaults(max_target_length=earlier.get("max_target_length"))
        else:
            if model and task.head.is_named_by(model.head_config()):
                earlier = model.task_settings()
            kept -= {"max_target_length", "min_target_length"}
            options = options.with_defaults(max_seq_length=task.config.usable_positions)
        task = task.with_settings(**{name: v for name, v in earlier.items() if name in kept})
        task = task.with_settings(max_seq_length=options.max_seq_length, end_id=task.target_end_id)
        return task, options

    def read_splits(
        self, task: GenerateTask, options: GenerateOptions
    ) -> tuple[GenerateTask, Splits]:
        sources, reading, train = Sources.of(options), options.data.reading, None
        if len(sources.dev) > 1 and options.dev_target_file:
            raise UserError("--dev_target_file goes with one --dev_file. For several, use tables.")
        if sources.train:
            train, column = options.read_early or _read_training_file(sources.train, options)
            task = task.with_settings(text_columns=[column])
        dev, test = _read_dev(sources, options.dev_target_file, "dev_target_file", reading), {}
        if sources.test:
            test[""] = parallel.read_sources(sources.test, reading, task.text_columns[0])
        return task.with_settings(**options.data.generation.arguments()), Splits(train, dev, test)

    def read(
        self, task: GenerateTask, sources: Sources, options: GenerateDataOptions
    ) -> tuple[GenerateTask, Splits]:
        """Reads only dev sets. A run has other flags for its targets, and takes `read_splits`."""
        dev = _read_dev(sources, options.target_file, "target_file", options.reading)
        return task.with_settings(**options.generation.arguments()), Splits(dev=dev)

    def texts_of(self, example: SourceTargets) -> Sequence[str]:
        return (example.source,)

    def training_set(
        self,
        task: GenerateTask,
        examples: Sequence[SourceTargets],
        title: str,
        options: GenerateOptions,
    ) -> tuple[GenerateTask, TrainingSet]:
        limit = options.data.generation.max_target_length
        pairs = task.with_targets(task.encode(examples, title), limit, "Training data")
        if "max_target_length" not in task.settings:
            roomy = int(1.25 * np.diff(pairs.targets.starts).max())  # A quarter to spare.
            task = task.with_settings(max_target_length=round_up(roomy, _LENGTH_STEP))
        loss = dataclasses.replace(task.objectives[0], label_smoothing=options.label_smoothing)
        initialize = functools.partial(_initialize, pairs.targets.token_ids)
        return task, TrainingSet(pairs, [loss], initialize)

    def fit_defaults(
        self, task: GenerateTask, options: GenerateOptions, batches: Pairs, dev_size: int
    ) -> GenerateOptions:
        begun = options.begun_run()  # A run names its start only once.
        has_start = options.model.init_checkpoint or (begun and begun.identity["init_checkpoint"])
        lengths = sample_for_length(np.diff(batches.sources.starts).tolist())
        return defaults.fit_generating(
            options, task.config, lengths, len(batches), dev_size, not has_start
        )


def _read_training_file(data: Source, options: GenerateOptions) -> _Labelled:
    targets, reading = options.train_target_file, options.data.reading
    return _read_labelled(data, targets, "train_target_file", reading)


def _read_dev(
    sources: Sources, targets: PathName | None, flag: str, options: ParallelOptions
) -> Mapping[str, Examples[SourceTargets]]:
    return {
        suffix: _read_labelled(data, targets, flag, options)[0]
        for suffix, data in sources.dev.items()
    }


def _read_labelled(
    data: Source, targets: PathName | None, flag: str, options: ParallelOptions
) -> _Labelled:
    """Reads a table, or a file of sources beside the file of `targets` that `flag` gave."""
    if not targets:
        return parallel.read_pairs(data, options, flag)
    path = cast(Path, one_source(targets, flag))
    return parallel.read_aligned(data, path, options.table.encoding), ""


def _with_decoder(options: GenerateOptions, config: BertConfig, has_weights: bool) -> BertConfig:
    """Returns the architecture that the options make of a named one."""
    layers = options.decoder_layers or config.decoder_layers or config.num_hidden_layers
    changes: dict[str, Any] = {"decoder_layers": layers}
    if options.position_embeddings:
        changes["position_embeddings"] = options.position_embeddings
    elif options.model.bert_size and not has_weights:
        changes["position_embeddings"] = "sinusoidal"
    for name, value in changes.items():
        if has_weights and getattr(config, name) not in (0, value):
            raise UserError(
                f"--{name}={value}, but the trained model has {getattr(config, name)}. Leave "
                "it out, or start a new model with --bert_size in another --output_dir."
            )
    if (earlier := source.earlier_run(options.folder)) and (begun := earlier.config()):
        # Its vocabulary may have outgrown --bert_config_file.
        changes["vocab_size"] = max(config.vocab_size, begun.vocab_size)
    if options.dropout is not None:
        changes["hidden_dropout_prob"] = options.dropout
    return dataclasses.replace(config, **changes)


def _learn_vocabulary(
    examples: Sequence[SourceTargets], options: GenerateOptions, folder: Path
) -> Path:
    """Writes one vocabulary for both sides. It keeps case by default, since outputs need it."""
    options.start_devices()
    model = options.model
    lower, strip = bool(model.do_lower_case), bool(model.strip_accents)
    composes, splitter = model.normalize_nfc is not False, WordSplitter(lower, strip)
    counts = collections.Counter[str]()
    for example in examples:
        counts.update(splitter.words(compose(example.source) if composes else example.source))
        counts.update(WordSplitter(lower, strip_accents=False).words(" ".join(example.targets)))
    size = options.vocab_size or int(np.clip(counts.total() // _WORDS_FOR_A_TOKEN, *_VOCAB_SIZES))
    if model.bert_config_file and not options.vocab_size:
        size = BertConfig.from_file(model.bert_config_file).vocab_size
    _log.info("Learning a vocabulary from %s words of sources and targets.", f"{counts.total():,}")
    vocabulary = learn_vocabulary(counts, size)
    save_wordpiece(Tokenizer(vocabulary, lower, strip, composes), folder / "vocab.txt")
    return folder / "vocab.txt"


def _initialize(target_ids: np.ndarray, model: Any) -> None:
    """Scales new embeddings to the sinusoids, and starts each bias at its token's frequency."""
    embeddings, config = model.target_embeddings, model.config
    if config.position_embeddings == "sinusoidal" and config.initializer_range:
        drawn = embeddings.numpy()
        embeddings.assign(drawn / drawn.std() / np.sqrt(config.hidden_size))
    counts = np.bincount(target_ids, minlength=config.vocab_size) + 1
    model.masked_lm.bias.assign(np.log(counts / counts.mean()).astype(np.float32))
