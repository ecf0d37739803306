"""The training loop of every task."""

import contextlib
import dataclasses
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from bert_tf.base import files
from bert_tf.base.errors import StoppedBySignal, UserError, name_some
from bert_tf.base.logs import get_logger
from bert_tf.base.startup import collection_paused
from bert_tf.checkpoints import loading, names, source
from bert_tf.layers.base import BertModel, seeded_initializers
from bert_tf.objectives.objective import Objectives
from bert_tf.runtime.cluster import Cluster, deferring_signals
from bert_tf.training import callbacks, model_folder, run_folder
from bert_tf.training.callbacks import Callback, Updates
from bert_tf.training.feeding import Feeder
from bert_tf.training.run import Run
from bert_tf.training.run_folder import RunState
from bert_tf.training.steps import CompiledTrainStep, LossScale, Step, TrainStep, are_finite

_log = get_logger(__name__)

_LESS_MEMORY = (
    "Raise --gradient_accumulation_steps, which splits the batch, or give "
    "--recompute_activations. Both give the same update."
)


class Trainer:
    """Starts or resumes a run in its `output_dir`, whose lock the chief holds.

    `known_heads` are all that the model it starts from may have.
    """

    @collection_paused()
    def __init__(self, run: Run, cluster: Cluster, known_heads: Sequence[names.Head]) -> None:
        self.run, self.options, self.cluster = run, run.options, cluster
        self.folder = run.options.folder
        self.objectives = Objectives(run.task, run.objectives)
        self.state = self._fresh_state()
        run_folder.check_identity(self.folder, self.state.identity)
        run_folder.check_room(self.folder, run.plan)
        self.feeder = Feeder(run, self.objectives, cluster)
        self._check_that_workers_agree()

        self.train_step = self._build_train_step()
        variables = self.train_step.optimizer.variables
        if restored := run_folder.restore(self.folder, variables, self.state):
            self._resume(restored)
        else:
            self._initialize(known_heads)
            self.objectives.initialize(self.train_step.model)
        if cluster.disagreements({"step": (self.state.step, self.state.examples_seen)}):
            raise UserError(
                "The workers found different checkpoints. --output_dir must be one folder that "
                "all of them can read."
            )

    def train(self) -> RunState:
        """Trains until the last step, an early stop or a signal, and leaves `model/` behind."""
        has_steps = self._announce()
        hooks = self._callbacks(has_steps) if self.cluster.is_chief else []
        with contextlib.ExitStack() as cleanup:
            for callback in hooks:
                callback.on_begin(cleanup)
            if has_steps:
                self._loop(hooks)
        for callback in hooks:
            callback.on_end()
        self.cluster.wait_for_all()
        return self.state

    def _loop(self, hooks: Sequence[Callback]) -> None:
        run, state, cluster = self.run, self.state, self.cluster
        patience = self.options.early_stopping_patience
        feed = self.feeder.steps(state.step, state.examples_seen)
        with deferring_signals() as signals, contextlib.closing(feed):
            for number, steps in enumerate(feed):
                if number == 0:
                    self._check_first_batch(steps[0])
                updates = self.update(steps)
                for callback in hooks:
                    callback.on_updates(updates)

                # A signal reaches one worker, and only the chief evaluates; all stop at this step.
                own = max(signals, default=0), state.is_out_of(patience)
                signal_number, stops_early = cluster.share(*own).max(axis=0).tolist()
                stopping = bool(signal_number or stops_early) or state.step == run.last_step
                if stopping or state.is_best or run.saves_at(state.step):
                    for callback in hooks:
                        callback.on_checkpoint(stopping)

                if signal_number:
                    cluster.wait_for_all()
                    raise StoppedBySignal(self._how_to_go_on(), signal_number)
                if stops_early:
                    _log.info("Stopping early: %d evaluation(s) in a row were no better.", patience)
                    return

    @collection_paused()  # The first one traces.
    def update(self, steps: Sequence[Step]) -> Updates:
        """Runs the steps, and moves `state` past them."""
        self._check_memory(*steps[0].micro_batches[0]["input_ids"].shape)
        try:
            all_metrics = self.train_step.run(steps)
        except (tf.errors.ResourceExhaustedError, MemoryError):
            raise UserError(f"A batch does not fit in memory. {_LESS_MEMORY}") from None
        for metrics in all_metrics:
            self.state.step += 1
            self.state.examples_seen += self.options.train_batch_size
            self._check_finite(metrics)
        masks = (batch["input_mask"] for step in steps for batch in step.micro_batches)
        return Updates(all_metrics, tokens=int(sum(map(np.count_nonzero, masks))))

    def _callbacks(self, has_steps: bool) -> list[Callback]:
        """Returns the callbacks, in the order in which they are called."""
        kinds: list[type[Callback]]
        if not has_steps:
            kinds = [callbacks.SaveModel]
        elif self.options.is_temporary:
            kinds = [callbacks.Evaluate, callbacks.LogMetrics, callbacks.SaveModel]
        else:
            kinds = [callbacks.Evaluate, callbacks.LogMetrics, callbacks.SaveCheckpoints]
            kinds += [callbacks.SaveModel, callbacks.DrawCurves]
        weights = callbacks.CurrentWeights(self.run, self.train_step)
        return [kind(self.run, self.state, weights) for kind in kinds]

    # Before the first step.

    def _fresh_state(self) -> RunState:
        """Describes the run as it would be stored at step 0."""
        run, config = self.run, self.run.plan.config
        assert run.batches is not None
        identity = run_folder.identity(run.task, run.plan, self.folder)
        if self.options.frozen_weights is not None:
            identity["frozen_weights"] = list(self.options.frozen_weights)
        settings = {
            **dataclasses.asdict(run.schedule),
            **run.settings,
            **self.options.tagged("learning"),
            "hidden_dropout_prob": config.hidden_dropout_prob,
            "attention_probs_dropout_prob": config.attention_probs_dropout_prob,
        }
        (settings if run.data_may_change else identity)["data"] = run.batches.fingerprint
        return RunState(identity, settings, run.task.head_config())

    def _check_that_workers_agree(self) -> None:
        """Refuses workers that differ. They would train a wrong model, or wait for ever."""
        run, cluster = self.run, self.cluster
        facts = {
            "data": self.state.identity.get("data"),
            **self.state.settings,
            **self.options.tagged("lockstep"),
            "task": (run.task.title, self.objectives.loss_terms),
            "model": (run.plan.config, bool(run.plan.init)),
            "precision": cluster.policy,
            "compile": cluster.compiles_whole_steps,
        }
        if cluster.compiles_whole_steps:
            facts |= self.options.tagged("pause")
        if differing := cluster.disagreements(facts):
            listed = ", ".join(differing)
            raise UserError(f"The workers differ in {listed}. Give all the same options and files.")

    def _build_train_step(self) -> TrainStep:
        """Builds the model and its optimiser on the devices, with the seed's initial weights."""
        run, cluster = self.run, self.cluster
        will_load = bool(run.plan.init or source.numbered_checkpoints(self.folder))
        with cluster.strategy.scope(), seeded_initializers(self.options.random_seed):
            model = run.task.build_model(cluster.policy, skip_init=will_load)
            names.encoder_of(model).recompute_activations = self.options.recompute_activations
            self._freeze(model)
            if cluster.compiles_whole_steps:
                on_tpu = cluster.options.on_tpu
                return CompiledTrainStep(self.objectives, model, cluster.strategy, on_tpu)
            return TrainStep(self.objectives, model, cluster.strategy)

    def _freeze(self, model: BertModel) -> None:
        """Freezes what the user froze in the model that the run first started from."""
        begun = run_folder.stored_state(self.folder) or self.state
        frozen = (self.state.identity | begun.identity).get("frozen_weights", ())
        variables = model.named_variables()
        trainable = {name for name, variable in variables.items() if variable.trainable}
        if not (chosen := trainable.intersection(frozen)):
            return
        if self.run.fit_head:
            raise UserError("--few_shot cannot keep layers frozen. Make them all trainable.")
        if all(name.startswith(self.run.task.unused_weights) for name in trainable - chosen):
            raise UserError(
                "Every weight of the model is frozen. Make some of its layers trainable."
            )
        for name in chosen:
            variables[name].trainable = False
        _log.info("%d of the %d tensors stay frozen.", len(chosen), len(variables))

    def _initialize(self, known_heads: Sequence[names.Head]) -> None:
        """Gives a new run its first weights."""
        task, plan, model = self.run.task, self.run.plan, self.train_step.model
        if not plan.init:
            _log.info("Starting from random weights.")
            if self.run.initialize:
                self.run.initialize(model)
            return
        _log.info("Warm start from %s: Adam's moments and the step start at zero.", plan.init.name)
        new = loading.warm_start(model, task.head, task.labels, plan.init, known_heads, plan=plan)
        if stuck := [name for name in new if name in (self.options.frozen_weights or ())]:
            raise UserError(
                f"{name_some(stuck)} must be learnt anew for this data, and cannot stay frozen. "
                "Make the head trainable."
            )

    def _resume(self, state: RunState) -> None:
        """Takes over a restored state, but for scores that cannot be compared with later ones."""
        self.state, dev_set, best = state, self.run.dev_set, state.best
        if self.train_step.loss_scale and state.loss_scale:
            self.train_step.loss_scale = LossScale(**state.loss_scale)
        if state.initial and not (dev_set and dev_set.fingerprint == state.initial.fingerprint):
            state.initial = None
        if best is None or state.step >= self.run.last_step:
            return
        if not (dev_set and self.options.eval_every_steps):
            self._retire_best(best.step, "has no --eval_every_steps")
        elif (best.metric, best.fingerprint) != (dev_set.metric, dev_set.fingerprint):
            self._retire_best(best.step, "evaluates on other data")

    def _retire_best(self, step: int, why: str) -> None:
        """Forgets the best evaluation, and keeps its model as `model-STEP`."""
        self.state.best, folder = None, self.folder / source.MODEL_FOLDER
        if self.cluster.is_chief and source.finished_model_step(self.folder) == step:
            if not (copy := files.with_ending(folder, f"-{step}")).exists():
                model_folder.copy(folder, copy)
            _log.info("This run %s, so the best model so far stays as %s.", why, copy)

    def _announce(self) -> bool:
        """Logs what the run will do, and returns whether it has any step left."""
        step, last_step, cluster = self.state.step, self.run.last_step, self.cluster
        finished = None
        if step >= last_step:
            finished = (
                f"{self.folder} is at step {step} of {last_step}. Ask for more steps or epochs, "
                "or give another --output_dir."
            )
        elif self.state.is_out_of(self.options.early_stopping_patience):
            finished = (
                f"{self.folder} stopped early at step {step}. Raise --early_stopping_patience "
                "to go on."
            )
        changes = run_folder.changed_settings(self.folder, self.state.settings)
        if finished and changes:  # It would only seem to take them.
            raise UserError(f"The run cannot take {'; '.join(changes)}. {finished}")
        if finished:
            _log.info("Nothing to train: %s", finished)
            return False
        for change in changes:
            _log.info("Going on with %s.", change)
        size = f"{self.train_step.model.count_params():,} weights in {cluster.policy}"
        devices = f"{cluster.replicas} device(s) ({cluster.device_kinds})"
        steps = f"steps {step + 1} to {last_step}, batch {self.options.train_batch_size}"
        _log.info("Training %s on %s: %s.", size, devices, steps)
        return True

    # Checks and messages of the loop.

    def _check_first_batch(self, step: Step) -> None:
        ids = [batch["input_ids"].tobytes() for batch in step.micro_batches]
        if self.cluster.disagreements({"batch": ids}):
            raise UserError("The workers make different batches. Give all the same options.")

    def _check_memory(self, rows: int, length: int) -> None:
        """Refuses a micro-batch that cannot fit: a CPU run would be killed without a word."""
        config, limit = self.run.plan.config, self.cluster.memory_limit
        # A lower bound: what the backward pass needs from each layer's forward pass.
        per_token = 8 * config.hidden_size + 2 * config.intermediate_size
        per_token += 2 * config.num_attention_heads * length
        layers = 1 if self.options.recompute_activations else config.num_hidden_layers
        values = self.cluster.options.num_cpu_replicas * rows * length * per_token * (layers - 0.5)
        needed = values * tf.as_dtype(self.train_step.model.compute_dtype).size
        if limit and needed > limit:
            raise UserError(
                f"A batch needs over {needed / 1e9:.0f} GB, and this machine has "
                f"{limit / 1e9:.0f} GB. {_LESS_MEMORY}"
            )

    def _check_finite(self, metrics: dict[str, float]) -> None:
        if not are_finite(metrics):
            saved = list(source.numbered_checkpoints(self.folder).values())
            kept = f" {saved[-1]} is kept." if saved else ""
            raise UserError(
                f"Stopped at step {self.state.step}: NaN or infinity (loss {metrics['loss']:.4g}, "
                f"gradient norm {metrics['gradient_norm']:.4g}). Try a lower --learning_rate or "
                f"--precision=float32.{kept}"
            )

    def _how_to_go_on(self) -> str:
        step = self.state.step
        if self.options.is_temporary:
            return f"Stopped at step {step}. Only a run with an output_dir can go on later."
        return f"Saved step {step} in {self.folder}. Start the run again to go on from it."
