"""One run of any task: it trains, then predicts and evaluates with the weights that it saved."""

import contextlib
import functools
import gc
import tempfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from bert_tf.base import files, startup
from bert_tf.base.errors import UserError, name_some
from bert_tf.base.logs import get_logger
from bert_tf.checkpoints import source
from bert_tf.checkpoints.source import ModelSource
from bert_tf.reports import evaluation, plots
from bert_tf.reports.plots import optional_picture
from bert_tf.runtime.runner import Runner
from bert_tf.tasks import registry
from bert_tf.tasks.task import Setup
from bert_tf.training import flagfile, model_folder
from bert_tf.training.options import RunOptions
from bert_tf.training.run import Job, TrainingData, Validation

if TYPE_CHECKING:
    from bert_tf.runtime.cluster import Cluster
    from bert_tf.training.run_folder import RunState


_log = get_logger(__name__)

_NOT_FINAL = ("initial_", "global_step")
_REPORTS = {
    "eval_results.txt": "scores",
    "eval_report.txt": "scores by label",
    "mistakes.csv": "wrong answers",
    "learning_curves.png": "progress",
    "run.flags": "all flags",
}


class Preparing(Protocol):
    """A trainable task's class, or something that prepares a run as one does."""

    def prepare(
        self, options: Any, scratch: Path, start_devices: Callable[[], object]
    ) -> Setup: ...


@contextlib.contextmanager
def prepared(task_class: Preparing, options: RunOptions) -> Iterator["Run"]:
    """A run whose input is all read and checked."""
    options = options.with_actions()
    options.check_outputs()  # What a run may write depends on its actions.
    with tempfile.TemporaryDirectory(prefix="bert-tf-") as scratch:
        yield Run(task_class, options, Path(scratch))


class Run:
    def __init__(self, task_class: Preparing, options: RunOptions, scratch: Path) -> None:
        self._start_devices = functools.cache(functools.partial(_start_devices, options))
        self.setup = task_class.prepare(options, scratch, self._start_devices)
        self.options = self.setup.options

    def execute(self) -> dict[str, float]:
        """Returns the scores that it wrote to eval_results.txt, if it evaluated."""
        setup, options, cluster = self.setup, self.options, self._start_devices()
        from bert_tf.training import run_folder

        if not options.is_chief:
            if cluster and setup.train:
                self._train(setup.train, cluster)
            else:
                _log.info("This worker has nothing to do: the chief evaluates and predicts.")
            return {}
        with run_folder.held(options):
            state = self._train(setup.train, cluster) if cluster and setup.train else None
            scores = self._predict_and_evaluate(state)
            if state and setup.train:
                self._conclude(setup.train, state, scores)
                if not options.is_temporary:
                    _name_reports(options.folder)
            return scores

    def _predict_and_evaluate(self, state: "RunState | None") -> dict[str, float]:
        setup = self.setup
        validation = setup.validation if self.options.do_eval else None
        if not (validation or setup.write_predictions):
            return {}
        runner, step = self._load_result()
        if setup.write_predictions:
            setup.write_predictions(runner)
        initial = state.initial.scores if state and state.initial else {}
        return self._evaluate(validation, runner, step, initial) if validation else {}

    def _conclude(self, data: TrainingData, state: "RunState", scores: dict[str, float]) -> None:
        """Shows the result beside the task's baselines."""
        from bert_tf.training import callbacks

        options = self.options
        if scores and not (options.is_temporary or options.eval_every_steps) and data.baselines():
            initial = state.initial.scores if state.initial else {}
            final = {name: scores[name] for name in scores if not name.startswith(_NOT_FINAL)}
            callbacks.draw_run_curves(
                options.folder, data.baselines(), {0: initial, state.step: final}
            )
        is_paused = state.step < data.schedule.num_train_steps and not state.is_out_of(
            options.early_stopping_patience
        )
        lines = callbacks.read_metrics(options.folder)
        if self.setup.review and not is_paused and (scores or lines):
            self.setup.review(scores or (state.best.scores if state.best else lines[-1]), lines)

    def result(self) -> ModelSource:
        """The weights that the run ends with."""
        init = None if self.options.do_train else self.setup.plan.init
        weights = source.weights_to_use(init, self.options.folder)
        if weights is None:
            raise UserError(
                f"{self.options.folder} has no trained model. Give --do_train or --init_checkpoint."
            )
        return weights

    def _train(self, data: TrainingData, cluster: "Cluster") -> "RunState":
        from bert_tf.training import trainer

        setup, options = self.setup, self.options
        job = Job(
            task=setup.task,
            plan=setup.plan,
            data=data,
            validation=setup.validation,
            options=options,
            flagfile=flagfile.describe_run(setup.task.command, options, setup.plan),
            known_heads=registry.known_heads(),
            initialize=setup.initialize,
            fit_head=setup.fit_head,
        )
        state = trainer.train(job, cluster)
        gc.collect()  # Frees the model that was trained, and Adam's moments.
        return state

    def _load_result(self) -> tuple[Runner, int]:
        """Final results come from the saved weights, so that a new process gives the same."""
        from bert_tf.checkpoints import loading
        from bert_tf.layers.base import building
        from bert_tf.training import run_folder

        task, folder, weights = self.setup.task, self.options.folder, self.result()
        if not self.options.do_train:  # Training has checked it.
            run_folder.check_identity(folder, run_folder.identity(task, self.setup.plan, folder))
        with building(to_be_loaded=True):
            model = task.build_model("float32")
        new = loading.warm_start(
            model, task.head, task.labels, weights, registry.known_heads(), self.options.do_train
        )
        if untrained := [name for name in new if not name.startswith(task.unused_weights)]:
            raise UserError(
                f"{weights.name} has no trained {name_some(untrained)} for {task.title}. "
                "Give --do_train, or a model that was trained on this task."
            )
        return Runner(task, model), loading.stored_step(weights)

    def _evaluate(
        self, validation: Validation, runner: Runner, step: int, initial: Mapping[str, float]
    ) -> dict[str, float]:
        folder, by_set = self.options.folder, validation.evaluate(runner)
        scores = evaluation.all_scores(by_set)
        scores |= {f"initial_{name}": score for name, score in initial.items()}
        reported = evaluation.as_reported(scores, step)
        files.write_text(folder / "eval_results.txt", evaluation.format_scores(reported))
        if self.options.do_train:
            model_folder.add_scores(folder / source.MODEL_FOLDER, scores)
        for suffix, each in by_set.items():
            if each.notes:
                notes = "".join(f"{note}\n" for note in each.notes)
                files.write_text(folder / f"eval_signatures{suffix}.txt", notes)
            if each.breakdown and not self.options.is_temporary:
                evaluation.write_label_report(each.breakdown, folder / f"eval_report{suffix}.txt")
                with optional_picture(folder / f"confusion_matrix{suffix}.png") as path:
                    plots.draw_matrix(each.breakdown, path)
        if validation.report:
            validation.report()
        evaluation.log_remarks(by_set)
        return reported


def _name_reports(folder: Path) -> None:
    written = [f"{name} ({role})" for name, role in _REPORTS.items() if (folder / name).exists()]
    _log.info("Also in %s: %s.", folder, ", ".join(written))


def _start_devices(options: RunOptions) -> "Cluster | None":
    """Only training needs other machines and devices."""
    if not options.do_train:
        startup.start_tensorflow()
        return None
    startup.import_tensorflow()
    from bert_tf.runtime.cluster import Cluster

    return Cluster(options)
