"""The rules of `--defaults=fitted`. docs/results.md has the data sets that they were found on.

Each `fit` function fills in the options that the user did not give. Sizes count sequences.
"""

import math
from collections.abc import Sequence
from typing import TypeVar

from bert_tf.base.logs import get_logger
from bert_tf.families.config import BertConfig
from bert_tf.tasks.options import FineTuningOptions

_log = get_logger(__name__)

_Options = TypeVar("_Options", bound=FineTuningOptions)

_BASE_WIDTH = 768
_SHALLOW_RATE = 1.5e-4
_LENGTHS = (128, 256, 512)
_LONG_LENGTHS = (1024, 2048, 4096, 8192)
# What a backward pass may hold of a long sequence: scores of global attention, and tokens.
_MOST_SCORES, _MICRO_BATCH_TOKENS = 2**29, 4096
_SHARE_READ_WHOLE = 0.95
_FEW_EXAMPLES = 2000
_FEWEST_UPDATES = 100
_EVALUATIONS = 10
_CAUTION = 5  # The rate is divided by it for a model that already embeds or ranks well.
_REPORTED = (
    "learning_rate",
    "adam_bias_correction",
    "num_train_epochs",
    "train_batch_size",
    "max_seq_length",
    "eval_every_steps",
)


def fitting_length(lengths: Sequence[int], config: BertConfig | None = None) -> int:
    """Returns the shortest usual limit that holds nearly all of these sequences.

    Given a model with local attention, it may be as long as training has the memory for.
    """
    limits = list(_LENGTHS)
    if config and config.local_layers:
        heads = config.num_attention_heads * (config.num_hidden_layers - len(config.local_layers))
        limits += [limit for limit in _LONG_LENGTHS if heads * limit**2 <= _MOST_SCORES]
    for limit in limits:
        if sum(length <= limit for length in lengths) >= _SHARE_READ_WHOLE * len(lengths):
            return limit
    return limits[-1]


def fit(
    options: _Options,
    config: BertConfig,
    train_size: int,
    dev_size: int,
    length: int | None = None,
    least_rate: float = 0,
) -> _Options:
    """Fits a supervised task. The batch suits sequences of `length`, by default the longest."""
    length = length or options.max_seq_length
    options = _with_micro_batches(_with_batch_size(options, train_size, length), config, length)
    rate = max(_usual_rate(config), least_rate) / (2 if options.train_batch_size < 32 else 1)
    epochs = _epochs(train_size / options.train_batch_size, 500 * _need(config), config)
    if dev_size:
        # A large dev set is scored less often, so that training keeps most of the time.
        steps = options.with_defaults(num_train_epochs=epochs).steps_for(train_size)
        evaluations = min(max(steps * options.train_batch_size // dev_size, 4), _EVALUATIONS)
        options = options.with_defaults(eval_every_steps=math.ceil(steps / evaluations))
    if options.eval_every_steps and "save_checkpoints_steps" not in options.given:
        options = options.with_defaults(keep_checkpoint_max=2)  # Each best step saves one.
    return _with_schedule(options, rate, epochs, train_size)


def fit_student(
    options: _Options, config: BertConfig, lengths: Sequence[int], dev_size: int
) -> _Options:
    """Fits distilling. A few layers that take over the work of many stand a higher rate."""
    least_rate = _SHALLOW_RATE if config.num_hidden_layers <= 4 else 0
    return fit(options, config, len(lengths), dev_size, fitting_length(lengths, config), least_rate)


def fit_contrastive(
    options: _Options,
    config: BertConfig,
    train_size: int,
    longest: int,
    is_trained: bool,
    most_epochs: int = 10,
) -> _Options:
    """Fits embeddings or a reranker. One that `is_trained` has less to learn, and more to lose."""
    options = _with_micro_batches(options, config, longest)
    rate = _usual_rate(config) / (_CAUTION if is_trained else 2)
    epochs = round(_FEWEST_UPDATES * options.train_batch_size / train_size)
    options = _with_schedule(options, rate, min(max(epochs, 1), most_epochs), train_size)
    if begun := options.begun_run():  # Its own checkpoint is trained, whatever it started from.
        return options.with_defaults(learning_rate=begun.settings["learning_rate"])
    return options


def fit_few_shot(options: _Options, config: BertConfig, train_size: int, longest: int) -> _Options:
    """Fits `--few_shot`, whose few examples need many passes."""
    return fit_contrastive(options, config, train_size, longest, is_trained=True, most_epochs=50)


def fit_generating(
    options: _Options,
    config: BertConfig,
    lengths: Sequence[int],
    train_size: int,
    dev_size: int,
    is_new: bool,
) -> _Options:
    """Fits a decoder, which has much to learn. The batch suits the `lengths` of some sources."""
    length = options.with_defaults(max_seq_length=fitting_length(lengths)).max_seq_length
    if train_size >= 10 * _FEW_EXAMPLES and length <= _LENGTHS[0]:
        options = options.with_defaults(train_batch_size=64)
    else:
        options = _with_batch_size(options, train_size, length)
    rate = min(0.4 / config.hidden_size, 2e-3) if is_new else 2 * _usual_rate(config)
    epochs = _epochs(train_size / options.train_batch_size, 10_000 if is_new else 1000, config)
    if dev_size:  # Each evaluation runs a beam search, so there are few.
        steps = options.with_defaults(num_train_epochs=epochs).steps_for(train_size)
        options = options.with_defaults(eval_every_steps=math.ceil(steps / 5))
    return _with_schedule(options, rate, epochs, train_size)


def _need(config: BertConfig) -> float:
    """Returns how much more a narrow model must learn than BERT-Base, in rate and in updates."""
    return float((_BASE_WIDTH / config.hidden_size) ** 1.5)


def _usual_rate(config: BertConfig) -> float:
    return min(5e-5 * _need(config), 1e-3) * config.family.rate_share


def _with_batch_size(options: _Options, train_size: int, length: int) -> _Options:
    """Halves the batch for few examples, which gain from more updates, and for long ones."""
    devices = options.devices
    micro_batches = options.gradient_accumulation_steps * devices.num_cpu_replicas
    if micro_batches > 16 or devices.on_tpu or devices.worker:
        return options
    is_small = train_size < _FEW_EXAMPLES or length > 256
    return options.with_defaults(train_batch_size=16 if is_small else 32)


def _with_micro_batches(options: _Options, config: BertConfig, length: int) -> _Options:
    """Divides a batch of the long sequences that local attention allows, so that it fits."""
    if not (config.local_layers and length > _LENGTHS[-1] and (cluster := options.start_devices())):
        return options
    at_once = max(_MICRO_BATCH_TOKENS // length, 1) * cluster.replicas
    steps = max(options.train_batch_size // at_once, 1)
    return options.with_defaults(gradient_accumulation_steps=steps)


def _epochs(updates_an_epoch: float, wanted_updates: float, config: BertConfig) -> float:
    """Bounds the passes: past some a model only memorises, but a tiny file needs some updates."""
    most = max(20 if config.hidden_size <= 256 else 10, _FEWEST_UPDATES / updates_an_epoch)
    usual = max(wanted_updates / updates_an_epoch, 3) * config.family.update_share
    return float(round(min(usual, most)))


def _with_schedule(options: _Options, rate: float, epochs: float, train_size: int) -> _Options:
    """Fills in the rate, the epochs and the logging, and reports all that was chosen."""
    options = options.with_defaults(
        learning_rate=float(f"{rate:.2g}"),
        adam_bias_correction=True,
        num_train_epochs=float(epochs),
    )
    steps = options.steps_for(train_size)
    options = options.with_defaults(log_steps=min(math.ceil(steps / _EVALUATIONS), 100))
    overridden = options.given | ({"num_train_epochs"} if options.num_train_steps else set())
    chosen = {name: getattr(options, name) for name in _REPORTED if name not in overridden}
    if flags := [f"--{n}={'true' if v is True else f'{v:g}'}" for n, v in chosen.items() if v]:
        _log.info("Chosen for this model and data: %s.", ", ".join(flags))
    return options
