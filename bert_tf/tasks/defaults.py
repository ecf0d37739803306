"""The rules of `--defaults=fitted`. docs/results.md has the data sets that they were found on."""

import math
from collections.abc import Sequence
from typing import Any, TypeVar

from bert_tf.base.logs import get_logger
from bert_tf.families.config import BertConfig
from bert_tf.tasks.options import FineTuningOptions

_log = get_logger(__name__)

_Options = TypeVar("_Options", bound=FineTuningOptions)

_BASE_WIDTH = 768
_SHALLOW_RATE = 1.5e-4
_LENGTHS = (128, 256, 512)
_SHARE_READ_WHOLE = 0.95
_FEW_EXAMPLES = 2000
_FEWEST_UPDATES = 100
_EVALUATIONS = 10
_EMBEDDER_CAUTION = 5  # The rate is divided by it for a model that already embeds well.
_CHOSEN = (
    "learning_rate",
    "adam_bias_correction",
    "num_train_epochs",
    "train_batch_size",
    "max_seq_length",
    "eval_every_steps",
)


def fitting_length(lengths: Sequence[int]) -> int:
    """The shortest usual limit that holds nearly all of these sequences."""
    for limit in _LENGTHS:
        if sum(length <= limit for length in lengths) >= _SHARE_READ_WHOLE * len(lengths):
            return limit
    return _LENGTHS[-1]


def fit(options: _Options, config: BertConfig, train_size: int, dev_size: int) -> _Options:
    """Fills in the options that the user did not give. The sizes count sequences."""
    options = options.with_defaults(train_batch_size=_batch_size(options, train_size))
    return _fit_to_batch(options, config, train_size, dev_size, least_rate=0)


def _fit_to_batch(
    options: _Options, config: BertConfig, train_size: int, dev_size: int, least_rate: float
) -> _Options:
    rate = max(_usual_rate(config), least_rate) / (2 if options.train_batch_size < 32 else 1)
    options = options.with_defaults(
        learning_rate=float(f"{rate:.2g}"),
        adam_bias_correction=True,
        num_train_epochs=_epochs(
            train_size / options.train_batch_size, 500 * _need(config), config
        ),
    )
    steps = options.steps_for(train_size)
    options = options.with_defaults(log_steps=min(math.ceil(steps / _EVALUATIONS), 100))
    if dev_size:
        # A large dev set is scored less often, so that training keeps most of the time.
        affordable = steps * options.train_batch_size // dev_size
        evaluations = min(max(affordable, 4), _EVALUATIONS)
        options = options.with_defaults(eval_every_steps=math.ceil(steps / evaluations))
    if options.eval_every_steps and "save_checkpoints_steps" not in options.given:
        options = options.with_defaults(keep_checkpoint_max=2)  # Each best step saves one.
    _report(options)
    return options


def fit_student(
    options: _Options, config: BertConfig, lengths: Sequence[int], dev_size: int
) -> _Options:
    """A few wide layers have the work of many to take over, and stand a higher rate than those."""
    # The limit on length is the teacher's, and says nothing of these sequences.
    as_needed = options.replace(max_seq_length=fitting_length(lengths))
    options = options.with_defaults(train_batch_size=_batch_size(as_needed, len(lengths)))
    least_rate = _SHALLOW_RATE if config.num_hidden_layers <= 4 else 0
    return _fit_to_batch(options, config, len(lengths), dev_size, least_rate)


def fit_contrastive(
    options: FineTuningOptions, config: BertConfig, train_size: int, is_embedder: bool
) -> FineTuningOptions:
    """For a loss that compares examples. An embedding model has less to learn, and more to lose."""
    rate = _usual_rate(config) / (_EMBEDDER_CAUTION if is_embedder else 2)
    epochs = _FEWEST_UPDATES * options.train_batch_size / train_size
    return _with_schedule(options, rate, min(max(round(epochs), 1), 10), train_size)


def fit_few_shot(
    options: FineTuningOptions, config: BertConfig, train_size: int
) -> FineTuningOptions:
    rate = _usual_rate(config) / _EMBEDDER_CAUTION
    epochs = _FEWEST_UPDATES * options.train_batch_size / train_size
    return _with_schedule(options, rate, min(max(round(epochs), 1), 50), train_size)


def fit_generating(
    options: FineTuningOptions,
    config: BertConfig,
    lengths: Sequence[int],
    train_size: int,
    dev_size: int,
    is_new: bool,
) -> FineTuningOptions:
    """A decoder has much to learn, even if it starts from a BERT. Each evaluation searches.

    The batch suits the `lengths` of some sources, rather than the limit on them.
    """
    as_needed = options.with_defaults(max_seq_length=fitting_length(lengths))
    if train_size >= 10 * _FEW_EXAMPLES and as_needed.max_seq_length <= _LENGTHS[0]:
        options = options.with_defaults(train_batch_size=64)
    else:
        options = options.with_defaults(train_batch_size=_batch_size(as_needed, train_size))
    rate = min(0.4 / config.hidden_size, 2e-3) if is_new else 2 * _usual_rate(config)
    updates_an_epoch = train_size / options.train_batch_size
    epochs = _epochs(updates_an_epoch, 10_000 if is_new else 1000, config)
    if dev_size:
        steps = options.with_defaults(num_train_epochs=epochs).steps_for(train_size)
        options = options.with_defaults(eval_every_steps=math.ceil(steps / 5))
    return _with_schedule(options, rate, epochs, train_size)


def _need(config: BertConfig) -> float:
    """A narrow model knows less than BERT-Base, and needs larger updates and more of them."""
    return float((_BASE_WIDTH / config.hidden_size) ** 1.5)


def _usual_rate(config: BertConfig) -> float:
    return min(5e-5 * _need(config), 1e-3)


def _with_schedule(
    options: FineTuningOptions, rate: float, epochs: float, train_size: int
) -> FineTuningOptions:
    options = options.with_defaults(
        learning_rate=float(f"{rate:.2g}"),
        adam_bias_correction=True,
        num_train_epochs=float(epochs),
    )
    steps = options.steps_for(train_size)
    options = options.with_defaults(log_steps=min(math.ceil(steps / _EVALUATIONS), 100))
    _report(options)
    return options


def _batch_size(options: FineTuningOptions, train_size: int) -> int:
    """Few examples gain from more updates, and long ones need the memory."""
    parts = options.gradient_accumulation_steps * options.num_cpu_replicas
    if parts > 16 or options.on_tpu or options.worker:
        return options.train_batch_size
    return 16 if train_size < _FEW_EXAMPLES or options.max_seq_length > 256 else 32


def _epochs(updates_an_epoch: float, wanted_updates: float, config: BertConfig) -> float:
    """Past some passes a model only memorises, but even a tiny file needs some updates."""
    most = max(20 if config.hidden_size <= 256 else 10, _FEWEST_UPDATES / updates_an_epoch)
    return float(round(min(max(wanted_updates / updates_an_epoch, 3), most)))


def _report(options: FineTuningOptions) -> None:
    overridden = options.given | ({"num_train_epochs"} if options.num_train_steps else set())
    values = {name: getattr(options, name) for name in _CHOSEN if name not in overridden}
    if flags := [f"--{name}={_spell(value)}" for name, value in values.items() if value]:
        _log.info("Chosen for this model and data: %s.", ", ".join(flags))


def _spell(value: Any) -> str:
    return "true" if value is True else f"{value:g}"
