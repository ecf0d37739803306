"""What the fine-tuning commands share: their files, held-out data, and the order of their work."""

import functools
import hashlib
import logging
from collections.abc import Callable, Hashable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, Self, TypeVar

from absl import flags

from bert_tf import files
from bert_tf.checkpoints import source
from bert_tf.checkpoints.plan import ModelOptions, plan_model
from bert_tf.cli import shared_flags, training_run
from bert_tf.cli.parsing import Definer, from_flags
from bert_tf.datasets.examples import stratified_split
from bert_tf.errors import UserError
from bert_tf.inputs.sequences import Sequences
from bert_tf.scoring import reports
from bert_tf.scoring.outcome import Outcome
from bert_tf.training.options import Schedule

if TYPE_CHECKING:
    from bert_tf.training.cluster import Cluster
    from bert_tf.training.evaluation import Evaluator
    from bert_tf.training.task import Task

_log = logging.getLogger(__name__)

_FEW_UPDATES = 30


class _Sampled(Protocol):
    def __len__(self) -> int: ...
    def take(self, chosen: Sequence[int]) -> Self: ...
    def strata(self) -> list[Hashable]: ...


_Data = TypeVar("_Data", bound=_Sampled)


class DevSet(NamedTuple):
    data: Sequences
    evaluate: Callable[["Evaluator"], Outcome]


def define_flags(define: Definer, max_seq_length: int) -> None:
    define.text("dev_file", None, "Labelled files to score, each by itself; joined by commas.")
    define.count("max_train_examples", None, "Train on a seeded, stratified sample of this size.")
    shared_flags.define_encoding(define)
    shared_flags.define_model(define)
    define.count(
        "max_seq_length",
        max_seq_length,
        "Tokens in a sequence; padding costs nothing. Without --do_train, as in training.",
    )
    define.number("num_train_epochs", 3.0, "Passes over the training data.")
    define.count("num_train_steps", None, "Updates in all; overrides --num_train_epochs.")
    define.number("warmup_proportion", 0.1, "The share of steps that warm up.", most=1)
    define.switch("do_predict", False, "Predict, and write the predictions.")
    define.count("predict_batch_size", 8, "Examples predicted at once.")
    training_run.define_flags(define)


def define_files(define: Definer, formats: str) -> None:
    define.text("train_file", None, f"The labelled examples: {formats}.")
    define.text("test_file", None, "The examples to predict. Labels in it are passed over.")
    define.number("dev_fraction", 0.1, "The share held out when there is no --dev_file.", most=0.9)
    define.text("text_column", None, "The text's column, by name or by number from 0.")
    define.text("label_column", None, "The label's. Both are inferred when that is unambiguous.")


def settle_actions(values: flags.FlagValues, test_flag: str) -> None:
    """With none of --do_train, --do_eval and --do_predict, the files say what to do."""
    holds_out = bool(values.train_file and getattr(values, "dev_fraction", 0))
    answers_to_score = test_flag == "predict_file" and values.predict_file
    possible = {
        "do_train": (values.train_file, "--train_file"),
        "do_eval": (values.dev_file or holds_out, "--dev_file"),
        "do_predict": (values[test_flag].value, f"--{test_flag}"),
    }
    if not any(values[action].value for action in possible):
        for action, (given, _) in possible.items():
            values[action].value = bool(given) and not values[action].present
    if not any(values[action].value for action in possible):
        raise UserError(f"Nothing to do. Give --train_file, --dev_file or --{test_flag}.")
    for action, (given, flag) in possible.items():
        if values[action].value and not given and not (action == "do_eval" and answers_to_score):
            raise UserError(f"--{action} needs {flag}.")
    if holds_out and values.do_train and not values.dev_file and not values["do_eval"].present:
        values["do_eval"].value = True  # What is held out gets its score.
    if values.dev_file and not (values.do_eval or values.eval_every_steps):
        _log.warning("--dev_file has no effect without --do_eval.")
    if values[test_flag].value and not (values.do_predict or (answers_to_score and values.do_eval)):
        _log.warning("--%s is not predicted without --do_predict.", test_flag)
    if values.eval_every_steps and not (possible["do_eval"][0] or answers_to_score):
        raise UserError("--eval_every_steps needs --dev_file.")


class Run:
    """Checks the flags and settles the model, before TensorFlow starts.

    `remembered` names the flags that are saved with a model, to be its defaults in later use.
    """

    def __init__(self, command: str, values: flags.FlagValues, remembered: Sequence[str]) -> None:
        self._command, self.values = command, values
        self.options, self._devices = training_run.read_options(values)
        self.folder = self.options.output_dir
        self.plan = plan_model(from_flags(ModelOptions, values), self.folder)
        if self.plan.tokenizer is None:
            raise UserError("The model comes with no vocabulary. Give --vocab_file.")
        self.tokenizer = self.plan.tokenizer
        self.model = source.weights_to_use(self.plan.init, self.folder)
        self.head = self.model.head_config() if self.model else {}
        self.stored: dict[str, Any] = {} if values.do_train else self.head.get(source.INPUTS, {})
        for name in remembered:
            if name in self.stored and not values[name].present:
                values[name].value = self.stored[name]
        if not values["max_seq_length"].present:
            positions = self.plan.config.max_position_embeddings
            values["max_seq_length"].value = min(values.max_seq_length, positions)
        self.plan.check_length(values.max_seq_length, "--max_seq_length")
        self.inputs: dict[str, Any] = {name: values[name].value for name in remembered}
        self.evaluates = bool(values.do_eval or (values.do_train and values.eval_every_steps))

    def has_head(self, architecture: str) -> bool:
        """Without --do_train, a model that is known to have another head is refused."""
        kinds = self.head.get("architectures") or []
        if self.model is None and not self.values.do_train:
            raise UserError(f"{self.folder} has no trained model. Give --init_checkpoint.")
        if self.model and kinds and architecture not in kinds and not self.values.do_train:
            raise UserError(
                f"{self.model.name} is a {kinds[0]}, with no trained head for {self._command}. "
                "Train one, or give a model that has it."
            )
        return architecture in kinds

    def check_pairs(self) -> None:
        if self.plan.config.type_vocab_size < 2:
            raise UserError("This task has pairs of texts, but the model's type_vocab_size is 1.")

    def file(self, flag: str) -> Path:
        first, *others = files.match_files(getattr(self.values, flag), flag)
        if others:
            raise UserError(f"--{flag} takes one file, but {first} and {others[0]} both match.")
        among_results = first.resolve().parent == self.folder.resolve()
        if among_results and first.name.startswith(("predictions.", "test_results.")):
            raise UserError(f"--{flag}: the results would overwrite {first}. Move or rename it.")
        return first

    def labelled_data(
        self, read: Callable[[Path, bool], _Data]
    ) -> tuple[_Data | None, dict[str, _Data]]:
        """The training data, and the dev sets by their results' suffix.

        `read` takes a path, and whether it is the training file.
        """
        values, train, dev = self.values, None, {}
        holds_out = not values.dev_file and "dev_fraction" in values and values.dev_fraction
        if values.do_train or (self.evaluates and holds_out):
            train = read(self.file("train_file"), True)
        if train is not None and holds_out:
            train, dev[""] = self._hold_out(train)
        if values.dev_file and self.evaluates:
            named = _by_suffix(files.match_all(values.dev_file, "dev_file"))
            dev = {suffix: read(path, False) for suffix, path in named.items()}
        return self.sample(
            train
        ) if values.do_train and train else None, dev if self.evaluates else {}

    def _hold_out(self, data: _Data) -> tuple[_Data, _Data]:
        strata = data.strata()
        split: dict[str, Any] = {
            "seed": self.options.random_seed,
            "count": max(round(len(data) * self.values.dev_fraction), 1),
            "labels": hashlib.sha256(repr(strata).encode()).hexdigest()[:16],
        }
        if self.stored:  # Any other split would score rows that the model was trained on.
            if self.stored.get("held_out", {}).get("labels") != split["labels"]:
                raise UserError(
                    "The model's training held out no part of this --train_file. Give --dev_file."
                )
            split = self.stored["held_out"]
        self.inputs["held_out"], count, seed = split, split["count"], split["seed"]
        # A class with one example cannot be learnt without it. Scores and tags are mostly single.
        classes = 2 * len(set(strata)) <= len(strata)
        held_out, rest = stratified_split(strata, count, seed, keep_singles=classes)
        if not rest:
            raise UserError("--train_file is too small to hold any out. Give --dev_fraction=0.")
        _log.info("No --dev_file: holding out %d of %d examples.", len(held_out), len(data))
        return data.take(rest), data.take(held_out)

    def sample(self, data: _Data) -> _Data:
        count = self.values.max_train_examples or len(data)
        if count >= len(data):
            return data
        _log.info("Training on %d of %d examples.", count, len(data))
        return data.take(stratified_split(data.strata(), count, self.options.random_seed)[0])

    def start(self) -> "Cluster":
        return training_run.start(self.values, self._devices)

    def carry_out(
        self,
        cluster: "Cluster",
        task: "Task",
        train: Sequences | None,
        dev: Mapping[str, DevSet],
        metric: str,
        predict: Callable[["Evaluator"], None],
    ) -> None:
        """The first of `dev` picks the best model, by `metric`."""
        from bert_tf.training import evaluation, loop
        from bert_tf.training.job import Job, TrainingData, Validation

        values, options = self.values, self.options
        with training_run.own_folder(self.folder, cluster):
            if train:
                batches = functools.partial(
                    train.forever, options.train_batch_size, seed=options.shuffle_seed
                )
                data = TrainingData(
                    *(batches, len(train), values.max_seq_length, train.fingerprint),
                    may_change=False,
                    inputs=self.inputs,
                )
                validation = None
                if options.eval_every_steps:
                    fingerprint = next(iter(dev.values())).data.fingerprint
                    validation = Validation(
                        functools.partial(_scores, dev, None), metric, fingerprint
                    )
                flagfile = training_run.flagfile(self._command, values, self.plan)
                schedule = self._schedule(len(train))
                loop.train(
                    Job(task, self.plan, data, validation, schedule, options, flagfile), cluster
                )
            if not cluster.is_chief or not (values.do_eval or values.do_predict):
                return
            evaluator = evaluation.Evaluator.from_disk(
                task, self.plan, self.folder, values.do_train
            )
            if values.do_predict:
                predict(evaluator)
            if values.do_eval:
                scores = _scores(dev, self.folder, evaluator)
                training_run.report(self.folder, scores, evaluator.step, values.do_train)

    def _schedule(self, examples: int) -> Schedule:
        values = self.values
        by_epochs = max(int(examples / values.train_batch_size * values.num_train_epochs), 1)
        steps = values.num_train_steps or by_epochs
        if steps < _FEW_UPDATES and not values.num_train_steps:
            _log.warning(
                "%d examples make only %d update(s), too few to learn from. Raise "
                "--num_train_epochs or lower --train_batch_size.",
                *(examples, steps),
            )
        warmup = int(steps * values.warmup_proportion)
        return from_flags(Schedule, values, num_train_steps=steps, num_warmup_steps=warmup)


def _by_suffix(paths: Sequence[Path]) -> dict[str, Path]:
    """Several files go by their names, with as much of their paths as tells them apart."""
    paths = list(dict.fromkeys(paths))
    if len(paths) == 1:
        return {"": paths[0]}
    spellings = [lambda path: path.stem, lambda path: path.name, lambda p: "_".join(p.parts[-2:])]
    for spell in spellings:
        named = {"_" + "_".join(spell(path).replace("=", " ").split()): path for path in paths}
        if len(named) == len(paths):
            return named
    return {f"_{number}": path for number, path in enumerate(paths, 1)}


def _scores(
    dev: Mapping[str, DevSet], report_folder: Path | None, evaluator: "Evaluator"
) -> dict[str, float]:
    """The first set's scores also stand without a suffix."""
    scores: dict[str, float] = {}
    for suffix, dev_set in dev.items():
        outcome = dev_set.evaluate(evaluator)
        for ending in (suffix,) if scores else ("", suffix):
            scores.update({name + ending: value for name, value in outcome.scores.items()})
        if report_folder and outcome.breakdown:
            reports.write_report(outcome.breakdown, report_folder / f"eval_report{suffix}.txt")
            reports.draw_matrix(outcome.breakdown, report_folder / f"confusion_matrix{suffix}.png")
    return scores
