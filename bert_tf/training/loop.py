"""The training loop of every task."""

import contextlib
import dataclasses
import logging
import math
import signal
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from bert_tf.checkpoints import hugging_face, loading, names, source
from bert_tf.checkpoints.plan import ModelPlan
from bert_tf.errors import StoppedBySignal, UserError
from bert_tf.inputs.packing import Arrays
from bert_tf.training import hardware, run_folder
from bert_tf.training.optimizer import bias_correction
from bert_tf.training.options import Schedule, TrainingOptions
from bert_tf.training.reporting import Reporter
from bert_tf.training.run_folder import RunState
from bert_tf.training.step import LossScale, Updater
from bert_tf.training.task import Task, TrainingData

_log = logging.getLogger(__name__)


def train(
    task: Task, plan: ModelPlan, data: TrainingData, schedule: Schedule, options: TrainingOptions
) -> None:
    """Starts or resumes a run in `output_dir`, whose lock the caller holds, and writes `model/`."""
    folder = options.output_dir
    state = _fresh_state(task, plan, data, schedule, options)
    run_folder.check_identity(folder, state.identity)
    strategy, policy = hardware.choose_strategy(options), hardware.choose_policy(options.precision)
    num_parts = strategy.num_replicas_in_sync * options.gradient_accumulation_steps
    if num_parts > options.train_batch_size:
        raise UserError(
            f"--train_batch_size={options.train_batch_size} cannot be split among "
            f"{strategy.num_replicas_in_sync} replicas and --gradient_accumulation_steps="
            f"{options.gradient_accumulation_steps}."
        )

    keras.utils.set_random_seed(options.random_seed)
    with strategy.scope():
        model = task.build_model(plan.config, policy)
        updater = Updater(task, model, strategy)
    if resumed := run_folder.restore(folder, updater.optimizer.variables, state):
        state = resumed
        if updater.loss_scale and state.loss_scale:
            updater.loss_scale = LossScale(**state.loss_scale)
    elif plan.init:
        _log.info("Warm start from %s: Adam's moments and the step start at zero.", plan.init.name)
        loading.warm_start(model, plan.init, task.labels)
    else:
        _log.info("Starting from random weights.")

    if state.step < schedule.num_train_steps:
        _log.info(
            "Training %s weights in %s on %d device(s): steps %d to %d, batch %d.",
            *(f"{model.count_params():,}", policy, strategy.num_replicas_in_sync),
            *(state.step + 1, schedule.num_train_steps, options.train_batch_size),
        )
        batches = _packed_ahead(task, data.batches(state.examples_seen), num_parts)
        _run_steps(updater, batches, state, plan, schedule, options)
    else:
        _log.warning(
            "Nothing to train: %s is at step %d of %d. Ask for more steps or epochs, "
            "or give another --output_dir.",
            *(folder, state.step, schedule.num_train_steps),
        )
    _save_model(model, task, plan, state, options)


def run_identity(task: Task, plan: ModelPlan, options: TrainingOptions) -> dict[str, Any]:
    """What an `output_dir` that is used again must agree with."""
    from_elsewhere = plan.init and not source.lies_in(plan.init, options.output_dir)
    return {
        "task": task.name,
        "labels": list(task.labels),
        "init_checkpoint": plan.init.origin if plan.init and from_elsewhere else None,
    }


def _fresh_state(
    task: Task, plan: ModelPlan, data: TrainingData, schedule: Schedule, options: TrainingOptions
) -> RunState:
    identity, settings = run_identity(task, plan, options), dataclasses.asdict(schedule)
    for name in ("train_batch_size", "random_seed", "shuffle"):
        settings[name] = getattr(options, name)
    (settings if data.may_change else identity)["data"] = data.fingerprint
    return RunState(identity, settings)


def _run_steps(
    updater: Updater,
    batches: Iterator[list[Arrays]],
    state: RunState,
    plan: ModelPlan,
    schedule: Schedule,
    options: TrainingOptions,
) -> None:
    folder, last_step = options.output_dir, schedule.num_train_steps
    reporter = Reporter(folder, state.step, last_step)
    with contextlib.closing(reporter), _deferred_signals() as signals:
        while state.step < last_step:
            parts = next(batches)
            figures = _checked_update(updater, parts, schedule, state, options)
            state.step += 1
            state.examples_seen += options.train_batch_size
            tokens = sum(np.count_nonzero(part["input_mask"]) for part in parts)
            reporter.note_step(figures, options.train_batch_size, int(tokens))

            stopping = bool(signals) or state.step == last_step
            if stopping or state.step % options.log_steps == 0:
                reporter.write_line(state.step, schedule.rate(state.step - 1))
            if stopping or state.step % options.save_checkpoints_steps == 0:
                if updater.loss_scale:
                    state.loss_scale = dataclasses.asdict(updater.loss_scale)
                run_folder.save_description(folder, plan)
                run_folder.save_checkpoint(
                    folder, updater.optimizer.variables, state, options.keep_checkpoint_max
                )
            if stopping and signals:
                message = f"Saved step {state.step} in {folder}. The same command goes on from it."
                raise StoppedBySignal(message, signals[0])


def _checked_update(
    updater: Updater,
    parts: list[Arrays],
    schedule: Schedule,
    state: RunState,
    options: TrainingOptions,
) -> dict[str, float]:
    rows, length = parts[0]["input_ids"].shape
    hardware.check_memory(updater.model, rows * options.num_cpu_replicas, length)
    seeds = np.random.SeedSequence([options.random_seed, state.step]).generate_state(len(parts))
    correction = bias_correction(state.step) if schedule.adam_bias_correction else 1.0
    try:
        figures = updater.update(parts, seeds, schedule.rate(state.step), correction)
    except (tf.errors.ResourceExhaustedError, MemoryError):
        raise UserError(f"A batch does not fit in memory. {hardware.SMALLER_BATCHES}") from None
    if not all(map(math.isfinite, figures.values())):
        saved = list(source.numbered_checkpoints(options.output_dir).values())
        raise UserError(
            f"Stopped at step {state.step + 1}: NaN or infinity (loss {figures['loss']:.4g}, "
            f"gradient norm {figures['gradient_norm']:.4g}). Try a lower --learning_rate or "
            f"--precision=float32.{f' {saved[-1]} is kept.' if saved else ''}"
        )
    return figures


def _packed_ahead(task: Task, batches: Iterator[Arrays], num_parts: int) -> Iterator[list[Arrays]]:
    """Splits and packs the next batch while the devices work on this one."""

    def next_parts() -> list[Arrays]:
        split = {key: np.array_split(array, num_parts) for key, array in next(batches).items()}
        parts = [{key: split[key][number] for key in split} for number in range(num_parts)]
        return [task.pack(part, training=True) for part in parts]

    with ThreadPoolExecutor(1) as pool:
        ahead = pool.submit(next_parts)
        while True:
            parts, ahead = ahead.result(), pool.submit(next_parts)
            yield parts


@contextlib.contextmanager
def _deferred_signals() -> Iterator[list[int]]:
    """Collects SIGTERM and Ctrl-C, so that the step can end and be saved. A second Ctrl-C quits."""
    received: list[int] = []

    def defer(number: int, frame: object) -> None:
        if received and number == signal.SIGINT:
            raise KeyboardInterrupt
        received.append(number)

    on_main_thread = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if on_main_thread else ()
    earlier = {number: signal.signal(number, defer) for number in numbers}
    try:
        yield received
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)


def _save_model(
    model: Any, task: Task, plan: ModelPlan, state: RunState, options: TrainingOptions
) -> None:
    folder = options.output_dir / source.MODEL_FOLDER
    weights = {name: weight.numpy() for name, weight in names.named_variables(model).items()}
    head_config = {**task.head_config(), names.STEP_NAME: state.step}
    hugging_face.write(folder, weights, plan.config, plan.tokenizer, head_config)
    _log.info("Saved the model in %s.", folder)
