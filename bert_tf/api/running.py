"""One run of any task: it trains, then predicts and evaluates with the weights that it saved."""

import contextlib
import functools
import gc
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from bert_tf import startup
from bert_tf.checkpoints import source
from bert_tf.checkpoints.source import ModelSource
from bert_tf.errors import UserError, name_some
from bert_tf.io import files
from bert_tf.logs import get_logger
from bert_tf.runtime.runner import Runner
from bert_tf.tasks import registry
from bert_tf.tasks.task import TrainableTask
from bert_tf.training import evaluation, flagfile, label_reports, model_card
from bert_tf.training.job import Job, TrainingData, Validation
from bert_tf.training.options import RunOptions

if TYPE_CHECKING:
    from bert_tf.runtime.cluster import Cluster

_log = get_logger(__name__)


@contextlib.contextmanager
def prepared(task_class: type[TrainableTask], options: RunOptions) -> Iterator["Run"]:
    """A run whose input is all read and checked."""
    with tempfile.TemporaryDirectory(prefix="bert-tf-") as scratch:
        yield Run(task_class, options.with_actions(), Path(scratch))


class Run:
    def __init__(self, task_class: type[TrainableTask], options: RunOptions, scratch: Path) -> None:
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
        with run_folder.lock(options.folder):
            if cluster and setup.train:
                self._train(setup.train, cluster)
            validation = setup.validation if options.do_eval else None
            if not (validation or setup.write_predictions):
                return {}
            runner, step = self._load_result()
            if setup.write_predictions:
                setup.write_predictions(runner)
            return self._evaluate(validation, runner, step) if validation else {}

    def result(self) -> ModelSource:
        """The weights that the run ends with."""
        init = None if self.options.do_train else self.setup.plan.init
        weights = source.weights_to_use(init, self.options.folder)
        if weights is None:
            raise UserError(
                f"{self.options.folder} has no trained model. Give --do_train or --init_checkpoint."
            )
        return weights

    def _train(self, data: TrainingData, cluster: "Cluster") -> None:
        from bert_tf.training import loop

        setup, options = self.setup, self.options
        job = Job(
            task=setup.task,
            plan=setup.plan,
            data=data,
            validation=setup.validation if options.eval_every_steps else None,
            options=options,
            flagfile=flagfile.describe_run(setup.task.command, options, setup.plan),
            known_heads=registry.known_heads(),
        )
        loop.train(job, cluster)
        gc.collect()  # Frees the model that was trained, and Adam's moments.

    def _load_result(self) -> tuple[Runner, int]:
        """Final results come from the saved weights, so that a new process gives the same."""
        from bert_tf.checkpoints import loading
        from bert_tf.modeling.base import building
        from bert_tf.training import run_folder

        task, folder, weights = self.setup.task, self.options.folder, self.result()
        if not self.options.do_train:  # Training has checked it.
            run_folder.check_identity(folder, run_folder.identity(task, self.setup.plan, folder))
        with building(to_be_loaded=True):
            model = task.build_model("float32")
        new = loading.warm_start(
            model, task.head, task.labels, weights, registry.known_heads(), self.options.do_train
        )
        if untrained := [name for name in new if not name.startswith(task.idle_weights)]:
            raise UserError(
                f"{weights.name} has no trained {name_some(untrained)} for {task.title}. "
                "Give --do_train, or a model that was trained on this task."
            )
        return Runner(task, model), loading.stored_step(weights)

    def _evaluate(self, validation: Validation, runner: Runner, step: int) -> dict[str, float]:
        folder, by_set = self.options.folder, validation.evaluate(runner)
        scores = evaluation.all_scores(by_set)
        reported = evaluation.as_reported(scores, step)
        files.write_text(folder / "eval_results.txt", evaluation.format_scores(reported))
        if self.options.do_train:
            model_card.add_scores(folder, scores)
        for suffix, each in by_set.items():
            if each.breakdown and not self.options.is_temporary:
                label_reports.write_report(each.breakdown, folder / f"eval_report{suffix}.txt")
                label_reports.draw_matrix(each.breakdown, folder / f"confusion_matrix{suffix}.png")
        return reported


def _start_devices(options: RunOptions) -> "Cluster | None":
    """Only training needs other machines and devices."""
    if not options.do_train:
        startup.start_tensorflow()
        return None
    startup.import_tensorflow()
    from bert_tf.runtime.cluster import Cluster

    return Cluster(options)
