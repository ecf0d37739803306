"""Carries out a run of any task: trains, then predicts and evaluates with the saved weights."""

import contextlib
import dataclasses
import functools
import gc
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from bert_tf.base.errors import UserError, name_some
from bert_tf.base.logs import get_logger
from bert_tf.checkpoints import hugging_face, names, source
from bert_tf.inference.loading import open_model
from bert_tf.reports import evaluation, plots
from bert_tf.runtime.runner import Runner, without_tf32
from bert_tf.tasks import registry
from bert_tf.tasks.classify.training import ClassifyOptions
from bert_tf.training import model_folder, run_folder
from bert_tf.training.options import RunOptions
from bert_tf.training.run import DevSet, Finisher, Run, Scores
from bert_tf.training.run_folder import RunState

if TYPE_CHECKING:
    from bert_tf.runtime.cluster import Cluster

_log = get_logger(__name__)

_Options = TypeVar("_Options", bound=RunOptions)

_REPORTS = {
    "eval_results.txt": "scores",
    "eval_report.txt": "scores by label",
    "mistakes.csv": "wrong answers",
    "reliability.png": "calibration",
    "learning_curves.png": "progress",
    "run.flags": "all flags",
}


@contextlib.contextmanager
def prepared(prepare: Callable[[_Options, Path], Run], options: _Options) -> Iterator[Run]:
    """Has `prepare` read and check all input, with a scratch folder that lasts as the run does."""
    options = options.with_actions()
    options.check_outputs()  # What a run may write depends on its actions.
    if isinstance(options, ClassifyOptions) and options.labels:
        options = options.replace(guess=functools.partial(_guess_labels, options))
    with tempfile.TemporaryDirectory(prefix="bert-tf-") as scratch:
        yield prepare(options, Path(scratch))


def _guess_labels(options: ClassifyOptions, texts: Sequence[str]) -> Any:
    """Labels texts with the model that a run starts from, which a task cannot load by itself."""
    if not (name := options.model.init_checkpoint):
        raise UserError("--labels needs an embedding or an entailment model as --init_checkpoint.")
    model = open_model(name, "init_checkpoint")
    task = model.zero_shot(options.labels)
    return task.guess(model.runner(task), texts)


def execute(run: Run) -> dict[str, float]:
    """Does what the run's actions ask. Returns the scores that it wrote to eval_results.txt."""
    options, cluster = run.options, run.options.start_devices()
    if not options.devices.is_chief:
        if not _train(run, cluster):
            _log.info("This worker has nothing to do: the chief evaluates and predicts.")
        if cluster and run.finisher:  # The chief writes the model again.
            cluster.wait_for_all()
        return {}
    with run_folder.held(options):
        if run.finisher:
            run.finisher.before_training(run, lambda other: _train_aside(other, cluster))
        state, scores = _train(run, cluster), {}
        dev_set = run.dev_set if options.do_eval else None
        if dev_set or run.write_predictions or run.finisher:
            runner, step = _load_result(run)
            if cluster and run.finisher:
                _finish(run, run.finisher, runner, cluster)
            if run.write_predictions:
                run.write_predictions(runner)
            if dev_set:
                scores = _evaluate(run, dev_set, runner, step, state)
        if state:
            _review(run, state, scores)
        return scores


def _train(run: Run, cluster: "Cluster | None") -> RunState | None:
    """Trains, if the run asks for that, and returns the state that it ends in."""
    if cluster is None or run.batches is None:
        return None
    from bert_tf.layers.kernels import releasing_gradients
    from bert_tf.training.trainer import Trainer

    with cluster.explaining_lost_machines(), releasing_gradients(), without_tf32():
        state = Trainer(run, cluster, registry.known_heads()).train()
    gc.collect()  # Frees the model that was trained, and Adam's moments.
    return state


def _train_aside(run: Run, cluster: "Cluster | None") -> Runner:
    """Trains a run to its end in a folder of its own, and returns only the model."""
    with tempfile.TemporaryDirectory(prefix="bert-tf-") as folder:
        options = run.options.replace(output_dir=folder, is_temporary=True, stop_at_step=None)
        run = dataclasses.replace(run, options=options, dev_set=None)
        _train(run, cluster)
        return _load_result(run)[0]


def _finish(run: Run, finisher: Finisher, runner: Runner, cluster: "Cluster") -> None:
    """Completes `model/`. The checkpoints stay as they were trained, so the run can go on."""
    saved = run.result()
    stored, settings = saved.head_config(), saved.task_settings()
    try:
        task = finisher.after_training(runner, settings)
        if task.settings.keys() - run.task.settings.keys() and task.settings != settings:
            weights = {name: each.numpy() for name, each in runner.model.named_variables().items()}
            kept = {
                name: stored[name] for name in stored.keys() & {names.STEP_NAME, source.BEST_OF_RUN}
            }
            with model_folder.replacing(saved.folder) as draft:
                head = task.head_config() | kept
                hugging_face.write(
                    draft, weights, [task.head], task.config, task.tokenizer, head, saved.card()
                )
    finally:
        cluster.wait_for_all()
    if finisher.refusal:
        raise UserError(finisher.refusal)


def _load_result(run: Run) -> tuple[Runner, int]:
    """Loads the saved weights and their step, so that a new process gives the same results."""
    from bert_tf.checkpoints import loading
    from bert_tf.layers.base import seeded_initializers

    task, folder, weights = run.task, run.options.folder, run.result()
    if not run.options.do_train:  # Training has checked it.
        run_folder.check_identity(folder, run_folder.identity(task, run.plan, folder))
    with seeded_initializers():
        model = task.build_model("float32", skip_init=True)
    new = loading.warm_start(
        model, task.head, task.labels, weights, registry.known_heads(), quietly=run.options.do_train
    )
    if untrained := [name for name in new if not name.startswith(task.unused_weights)]:
        raise UserError(
            f"{weights.name} has no trained {name_some(untrained)} for {task.title}. "
            "Give --do_train, or a model that was trained on this task."
        )
    return Runner(task, model), loading.stored_step(weights)


def _evaluate(
    run: Run, dev_set: DevSet, runner: Runner, step: int, state: RunState | None
) -> dict[str, float]:
    """Scores the final weights, and writes the reports on them."""
    folder, by_set = run.options.folder, dev_set.evaluate(runner)
    scores = evaluation.all_scores(by_set)
    if state:
        scores |= {f"initial_{name}": score for name, score in state.initial_scores.items()}
    reported = evaluation.as_reported(scores, step)
    evaluation.write_reports(folder, reported, by_set)
    if state:
        model_folder.add_scores(folder / source.MODEL_FOLDER, scores)
    for suffix, each in by_set.items():
        if each.breakdown and not run.options.is_temporary:
            with plots.optional_picture(folder / f"confusion_matrix{suffix}.png") as path:
                plots.draw_matrix(each.breakdown, path)
    if run.report:
        run.report()
    evaluation.log_remarks(by_set)
    return reported


def _review(run: Run, state: RunState, scores: Scores) -> None:
    """Shows a trained model beside the task's baselines, and warns of a poor result."""
    options, folder = run.options, run.options.folder
    if scores and not (options.is_temporary or options.eval_every_steps) and run.baselines():
        final = {n: scores[n] for n in scores if not n.startswith(("initial_", "global_step"))}
        plots.draw_progress(folder, run.baselines(), {0: state.initial_scores, state.step: final})
    lines = evaluation.read_metrics(folder)
    stopped_early = state.is_out_of(options.early_stopping_patience)
    has_ended = stopped_early or state.step >= run.num_train_steps
    if run.review and has_ended and (scores or lines):
        run.review(scores or (state.best.scores if state.best else lines[-1]), lines)
    if not options.is_temporary:
        written = [f"{name} ({_REPORTS[name]})" for name in _REPORTS if (folder / name).exists()]
        _log.info("Also in %s: %s.", folder, ", ".join(written))
