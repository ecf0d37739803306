"""A classifier's outputs on rows that it has not learnt: those of the dev set, or by cross-fitting.

In cross-fitting, each fold of the training rows is judged by a model that was trained without it.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from bert_tf.base import files, logs
from bert_tf.formats.classification import LabelledTexts
from bert_tf.runtime.runner import Runner
from bert_tf.tasks import splits
from bert_tf.tasks.classify.scope import Scope
from bert_tf.tasks.classify.task import ClassifyTask, pool_windows
from bert_tf.tasks.options import FineTuningOptions
from bert_tf.tasks.splits import Splits
from bert_tf.tasks.training import FineTuning
from bert_tf.training.run import Run

_log = logs.get_logger(__name__)

_FOLDS, _FOLDS_FILE = 3, "cross_fit.npz"
_MOST_CROSS_FITTED, _MOST_FOR_SCOPE = 2000, 5000


class Judged(NamedTuple):
    """For each row: its `logits` [rows, labels], its target, and its closeness to the scope."""

    logits: np.ndarray
    targets: np.ndarray
    closeness: np.ndarray


@dataclasses.dataclass(frozen=True)
class Judge:
    """Runs one run's models on its data."""

    training: FineTuning[ClassifyTask, Any, Any]
    task: ClassifyTask
    data: Splits
    options: FineTuningOptions

    @property
    def train(self) -> list[LabelledTexts]:
        assert self.data.train
        return self.data.train.items

    @functools.cached_property
    def _keys(self) -> list[str]:
        return [splits.text_key(example.texts) for example in self.train]

    @functools.cached_property
    def unseen_dev(self) -> list[LabelledTexts]:
        """The rows of the first dev set whose texts are not trained on."""
        seen, rows = set(self._keys), next((dev.items for dev in self.data.dev.values()), [])
        return [example for example in rows if splits.text_key(example.texts) not in seen]

    def fit_scope(self, runner: Runner, examples: Sequence[LabelledTexts]) -> Scope:
        strata = list(map(self.training.stratum, examples))
        chosen, _ = splits.stratified_split(strata, _MOST_FOR_SCOPE, self.options.split_seed)
        sequences = self.task.encode([examples[n] for n in chosen]).sequences
        vectors = np.concatenate([each["vectors"] for each in runner.run(sequences, title="Scope")])
        has_classes = self.task.problem_type == "single_label"
        return Scope.fit(vectors, sequences.targets if has_classes else np.zeros(len(vectors)))

    def judge(self, runner: Runner, scope: Scope, examples: Sequence[LabelledTexts]) -> Judged:
        sequences = self.task.encode(examples).sequences
        outputs = runner.run(sequences, title="Calibrating")
        logits, vectors = (np.concatenate([x[n] for x in outputs]) for n in ("logits", "vectors"))
        firsts = np.flatnonzero(np.diff(sequences.example_index, prepend=-1))
        if self.task.problem_type == "single_label":
            logits = np.concatenate(list(map(pool_windows, np.split(logits, firsts[1:]))))
        else:
            logits = np.maximum.reduceat(logits, firsts)
        closeness = np.maximum.reduceat(scope.closeness(vectors), firsts)
        return Judged(logits.astype(float), self.task.targets(examples), closeness)

    # Cross-fitting.

    @property
    def _folds_file(self) -> Path:
        return self.options.folder / _FOLDS_FILE

    def cross_fit(self, run: Run, train: Callable[[Run], Runner]) -> None:
        """Trains a model for each fold, until enough rows are judged, and stores the outputs."""
        strata, seed = list(map(self.training.stratum, self.train)), self.options.split_seed
        has_classes = self.task.problem_type == "single_label"
        folds = splits.fold_numbers(strata, self._keys, _FOLDS, seed, keep_singles=has_classes)
        parts: list[Judged] = []
        for fold in range(_FOLDS):
            own = [self.train[n] for n in np.flatnonzero(folds == fold)]
            rest = [self.train[n] for n in np.flatnonzero(folds != fold)]
            if own and rest and sum(len(part.targets) for part in parts) < _MOST_CROSS_FITTED:
                _log.info("Cross-fitting, to calibrate: fold %d of %d.", fold + 1, _FOLDS)
                with logs.muted():
                    runner = train(self._run_on(rest, run))
                parts.append(self.judge(runner, self.fit_scope(runner, rest), own))
        if parts:
            joined = Judged(*map(np.concatenate, zip(*parts, strict=True)))
            with files.atomic_file(self._folds_file) as draft, draft.open("wb") as file:
                np.savez(file, run=_description(run), **joined._asdict())

    def cross_fitted(self, run: Run) -> Judged | None:
        """Returns what `cross_fit` has stored, unless its models were trained in another way."""
        if not self._folds_file.exists():
            return None
        with self._folds_file.open("rb") as file, np.load(file) as stored:
            is_current = stored["run"] == _description(run)
            return Judged(*(stored[name] for name in Judged._fields)) if is_current else None

    def _run_on(self, examples: list[LabelledTexts], run: Run) -> Run:
        """Returns the run as it would be with fewer examples, for as many passes."""
        _, smaller = self.training.training_set(self.task, examples, "A fold", self.options)
        share = len(examples) / len(self.train)
        return dataclasses.replace(
            run,
            batches=smaller.batches,
            objectives=smaller.objectives,
            fit_head=smaller.fit_head,
            num_train_steps=math.ceil(run.num_train_steps * share),
            num_warmup_steps=int(run.num_warmup_steps * share),
        )


def _description(run: Run) -> str:
    data = run.batches and run.batches.fingerprint
    return repr(
        [data, run.num_train_steps, run.options.learning_rate, run.options.train_batch_size]
    )
