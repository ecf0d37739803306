"""The training loop of every task."""

import contextlib
import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from bert_tf.base import files
from bert_tf.base.errors import StoppedBySignal, UserError, name_some
from bert_tf.base.logs import get_logger
from bert_tf.checkpoints import loading, names, source
from bert_tf.layers import kernels
from bert_tf.layers.base import building
from bert_tf.runtime.cluster import LESS_MEMORY, Cluster, check_memory, choose_policy, deferred
from bert_tf.training import feeding, model_folder, run_folder
from bert_tf.training.callbacks import Bookkeeper
from bert_tf.training.options import begun_run
from bert_tf.training.run import Job
from bert_tf.training.run_folder import RunState
from bert_tf.training.steps import CompiledTrainStep, LossScale, Step, TrainStep

_log = get_logger(__name__)

# Beside the schedule and the data, these options decide what a run learns, where it has them.
_SHAPING = (
    *("train_batch_size", "random_seed", "shuffle", "precision", "class_weights", "few_shot"),
    *("label_smoothing", "pooling", "temperature", "recipe", "dropout", "nsp_weight"),
    *("initialization", "word_initialization"),
    *("dynamic_masking", "masked_lm_prob", "do_whole_word_mask"),
)


def train(job: Job, cluster: Cluster) -> RunState:
    """Starts or resumes a run in `output_dir`, whose lock the chief holds, and writes `model/`."""
    state, begun = _fresh_state(job), begun_run(job.options.folder)
    frozen = (state.identity | begun.get("identity", {})).get("frozen_weights", ())
    run_folder.check_identity(job.options.folder, state.identity)
    run_folder.check_room(job.options.folder, job.plan)
    feeding.check_split(job, cluster)
    policy = choose_policy(job.options.precision, cluster.options.on_tpu)
    with cluster.explaining_losses(), kernels.releasing_gradients():
        _check_agreement(job, cluster, state, policy)
        updater = _build(job, cluster, policy, frozen)
        state = _load_weights(job, updater, state)
        if cluster.disagreements({"step": (state.step, state.examples_seen)}):
            raise UserError(
                "The workers found different checkpoints. --output_dir must be one folder that "
                "all of them can read."
            )
        reason = _reason_not_to_train(job, state)
        _compare_settings(job, begun.get("settings", {}), state.settings, reason)
        keeper = Bookkeeper(job, updater, state) if cluster.is_chief else None
        if keeper:
            keeper.catch_up()
        if reason:
            _log.info("Nothing to train: %s %s", job.options.folder, reason)
        else:
            if keeper and state.step == 0:
                keeper.score_initial_weights()
            _log.info(
                "Training %s weights in %s on %d device(s) (%s): steps %d to %d, batch %d.",
                f"{updater.model.count_params():,}",
                policy,
                cluster.replicas,
                cluster.device_kinds,
                state.step + 1,
                job.last_step,
                job.options.train_batch_size,
            )
            with keeper.recording() if keeper else contextlib.nullcontext():
                _run_steps(job, cluster, updater, state, keeper)
        if keeper:
            keeper.finish(trained=not reason)
        cluster.wait_for_all()
    return state


def _fresh_state(job: Job) -> RunState:
    identity = run_folder.identity(job.task, job.plan, job.options.folder)
    if job.options.frozen_weights is not None:
        identity["frozen_weights"] = list(job.options.frozen_weights)
    settings = {**dataclasses.asdict(job.schedule), **job.data.settings}
    settings |= {name: value for name, value in vars(job.options).items() if name in _SHAPING}
    for name in ("hidden_dropout_prob", "attention_probs_dropout_prob"):
        settings[name] = getattr(job.plan.config, name)
    (settings if job.data.may_change else identity)["data"] = job.data.fingerprint
    return RunState(identity, settings, job.task.head_config())


def _compare_settings(
    job: Job, old: Mapping[str, object], new: Mapping[str, object], reason_not_to_train: str | None
) -> None:
    """Other settings apply from here on. A run with no step left would only seem to take them."""
    changes = [
        "other data" if name == "data" else f"other {name}: {new[name]}, not {old[name]}"
        for name in old
        if new.get(name, old[name]) != old[name]
    ]
    if changes and reason_not_to_train:
        raise UserError(
            f"The run cannot take {'; '.join(changes)}. {job.options.folder} {reason_not_to_train}"
        )
    for change in changes:
        _log.info("Going on with %s.", change)


def _check_agreement(job: Job, cluster: Cluster, state: RunState, policy: str) -> None:
    """Workers with other options would train a wrong model in silence, or wait for ever."""
    facts = {
        **state.settings,
        "data": job.data.fingerprint,
        "task": (job.task.title, job.task.loss_terms),
        "model": (job.plan.config, bool(job.plan.init)),
        "precision": policy,
        "compile": cluster.compiles_whole_steps,
        "gradient_accumulation_steps": job.options.gradient_accumulation_steps,
        "stop_at_step": job.options.stop_at_step,
        "eval_every_steps": job.options.eval_every_steps,
        "early_stopping_patience": job.options.early_stopping_patience,
    }
    if cluster.compiles_whole_steps:  # The workers meet wherever the host waits.
        facts["log_steps"] = job.options.log_steps
        facts["save_checkpoints_steps"] = job.options.save_checkpoints_steps
    if differing := cluster.disagreements(dict(sorted(facts.items()))):
        raise UserError(
            f"The workers differ in {', '.join(differing)}. Give all the same options and files."
        )


def _build(job: Job, cluster: Cluster, policy: str, frozen: Sequence[str]) -> TrainStep:
    has_start = bool(job.plan.init or source.numbered_checkpoints(job.options.folder))
    with cluster.strategy.scope(), building(job.options.random_seed, to_be_loaded=has_start):
        model = job.task.build_model(policy)
        names.encoder_of(model).recompute_activations = job.options.recompute_activations
        _freeze(names.named_variables(model, job.task.head), frozen, job)
        if cluster.compiles_whole_steps:
            return CompiledTrainStep(job.task, model, cluster.strategy, cluster.options.on_tpu)
        return TrainStep(job.task, model, cluster.strategy)


def _freeze(variables: Mapping[str, Any], frozen: Sequence[str], job: Job) -> None:
    trainable = {name for name, variable in variables.items() if variable.trainable}
    if not (chosen := trainable.intersection(frozen)):
        return
    if job.fit_head:
        raise UserError("--few_shot cannot keep layers frozen. Make them all trainable.")
    if all(name.startswith(job.task.unused_weights) for name in trainable - chosen):
        raise UserError("Every weight of the model is frozen. Make some of its layers trainable.")
    for name in chosen:
        variables[name].trainable = False
    _log.info("%d of the %d tensors stay frozen.", len(chosen), len(variables))


def _load_weights(job: Job, updater: TrainStep, fresh: RunState) -> RunState:
    state = run_folder.restore(job.options.folder, updater.optimizer.variables, fresh)
    if state is None:
        if init := job.plan.init:
            _log.info("Warm start from %s: Adam's moments and the step start at zero.", init.name)
            head, labels = job.task.head, job.task.labels
            new = loading.warm_start(
                updater.model, head, labels, init, job.known_heads, plan=job.plan
            )
            if stuck := [name for name in new if name in (job.options.frozen_weights or ())]:
                raise UserError(
                    f"{name_some(stuck)} must be learnt anew for this data, and cannot stay "
                    "frozen. Make the head trainable."
                )
        else:
            _log.info("Starting from random weights.")
            if job.initialize:
                job.initialize(updater.model)
        return fresh
    if updater.loss_scale and state.loss_scale:
        updater.loss_scale = LossScale(**state.loss_scale)
    validation = job.validation
    if state.initial and not (validation and validation.fingerprint == state.initial.fingerprint):
        state.initial = None
    criterion = None
    if validation and job.options.eval_every_steps:
        criterion = (validation.metric, validation.fingerprint)
    if (
        state.best
        and state.step < job.last_step
        and (state.best.metric, state.best.fingerprint) != criterion
    ):
        if job.options.is_chief:
            _keep_best_model(job, state.best.step, has_criterion=bool(criterion))
        state.best = None
    return state


def _keep_best_model(job: Job, step: int, has_criterion: bool) -> None:
    """Its score cannot be compared with those to come, so a later model will take its place."""
    folder = job.options.folder / source.MODEL_FOLDER
    copy = files.with_ending(folder, f"-{step}")
    if source.finished_model_step(job.options.folder) == step:
        if not copy.exists():
            model_folder.copy(folder, copy)
        why = "evaluates on other data" if has_criterion else "has no --eval_every_steps"
        _log.info("This run %s, so the best model so far stays as %s.", why, copy)


def _reason_not_to_train(job: Job, state: RunState) -> str | None:
    if state.step >= job.last_step:
        return (
            f"is at step {state.step} of {job.last_step}. Ask for more steps or epochs, "
            "or give another --output_dir."
        )
    if state.is_out_of(job.options.early_stopping_patience):
        return f"stopped early at step {state.step}. Raise --early_stopping_patience to go on."
    return None


def _run_steps(
    job: Job, cluster: Cluster, updater: TrainStep, state: RunState, keeper: Bookkeeper | None
) -> None:
    patience = job.options.early_stopping_patience
    calls = feeding.calls(job, cluster, state.step, state.examples_seen)
    with deferred() as received, contextlib.closing(calls):
        for number, steps in enumerate(calls):
            if number == 0 and cluster.disagreements({"batch": _contents(steps[0])}):
                raise UserError("The workers make different batches. Give all the same options.")
            for step, metrics in zip(steps, _update(updater, steps, cluster), strict=False):
                _check_finite(metrics, state.step + 1, job)
                state.step += 1
                state.examples_seen += job.options.train_batch_size
                if keeper:
                    tokens = sum(np.count_nonzero(part["input_mask"]) for part in step.parts)
                    keeper.note_step(metrics, int(tokens))

            # A signal reaches one worker, and only the chief evaluates; all stop at this step.
            own = max(received, default=0), state.is_out_of(patience)
            signal_number, stalled = cluster.share(*own).max(axis=0).tolist()
            if keeper:
                keeper.save_if_due(signal_number or stalled or state.step == job.last_step)
            if signal_number:
                cluster.wait_for_all()
                raise StoppedBySignal(_how_to_go_on(job, state.step), signal_number)
            if stalled:
                _log.info("Stopping early: %d evaluation(s) in a row were no better.", patience)
                return


def _how_to_go_on(job: Job, step: int) -> str:
    if job.options.is_temporary:
        return f"Stopped at step {step}. Only a run with an output_dir can go on later."
    return f"Saved step {step} in {job.options.folder}. Start the run again to go on from it."


def _contents(step: Step) -> list[bytes]:
    return [part["input_ids"].tobytes() for part in step.parts]


def _update(updater: TrainStep, steps: list[Step], cluster: Cluster) -> list[dict[str, float]]:
    if not cluster.options.on_tpu:
        rows, length = steps[0].parts[0]["input_ids"].shape
        check_memory(updater.model, rows * cluster.options.num_cpu_replicas, length)
    try:
        return updater.run(steps)
    except (tf.errors.ResourceExhaustedError, MemoryError):
        raise UserError(f"A batch does not fit in memory. {LESS_MEMORY}") from None


def _check_finite(metrics: Mapping[str, float], step: int, job: Job) -> None:
    if not all(map(math.isfinite, metrics.values())):
        saved = list(source.numbered_checkpoints(job.options.folder).values())
        kept = f" {saved[-1]} is kept." if saved else ""
        raise UserError(
            f"Stopped at step {step}: NaN or infinity (loss {metrics['loss']:.4g}, "
            f"gradient norm {metrics['gradient_norm']:.4g}). Try a lower --learning_rate or "
            f"--precision=float32.{kept}"
        )
