"""A run's `output_dir`: its lock, its checkpoints, and the state that it resumes from.

Only reading and writing weights imports TensorFlow.
"""

import contextlib
import dataclasses
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np

from bert_tf.base import files, guard
from bert_tf.base.errors import UserError, name_some
from bert_tf.base.guard import Ledger
from bert_tf.base.logs import get_logger
from bert_tf.checkpoints import names, source
from bert_tf.checkpoints.plan import ModelPlan
from bert_tf.families.config import BertConfig, google_json
from bert_tf.tokenization.tokenizer_files import VOCAB_FILES, read_vocabulary, save_tokenizer
from bert_tf.training import model_folder
from bert_tf.training.options import RunOptions
from bert_tf.training.run import Trainable

_log = get_logger(__name__)

FLAGS_FILE = "run.flags"
# They change all the time, and belong to the run that has begun in the folder.
_WORKING_FILES = ("checkpoint", "metrics.jsonl", "model.ckpt-*")
_ONLY_RUNS_WRITE = (
    "eval_results.txt",
    "test_results.tsv",
    "nbest_predictions.json",
    "predictions.conll",
)
_RESULTS = {
    "do_eval": ("eval_results.txt", "eval_report.txt", "baselines.txt", "mistakes.csv"),
    "do_predict": [f"predictions.{kind}" for kind in ("csv", "conll", "json", "jsonl", "txt")],
}


@dataclasses.dataclass
class BestModel:
    """The evaluation that `model/` was last written for, on the data with that fingerprint."""

    step: int
    metric: str
    scores: dict[str, float]
    fingerprint: str
    evaluations_since: int = 0


@dataclasses.dataclass
class InitialScores:
    """How the weights that the run started from did, on the data with that fingerprint."""

    scores: dict[str, float]
    fingerprint: str


@dataclasses.dataclass
class RunState:
    """All that a run resumes from but its tensors. It is stored as `model.ckpt-STEP.json`.

    `identity` must stay the same on resuming, and `settings` may change.
    """

    identity: dict[str, Any]
    settings: dict[str, Any]
    head: dict[str, Any]
    step: int = 0
    examples_seen: int = 0
    loss_scale: dict[str, Any] | None = None
    best: BestModel | None = None
    initial: InitialScores | None = None

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        """Reads the state of any release. All that earlier ones lack is filled in here."""
        settings = {
            "split_seed": stored["settings"]["random_seed"],
            "splits_by_text": False,
            "defaults": "original",
            **stored["settings"],
        }
        if (loss_scale := stored.get("loss_scale")) and "calm_steps" in loss_scale:
            loss_scale = {"scale": loss_scale["scale"], "good_steps": loss_scale["calm_steps"]}
        best = BestModel(**stored["best"]) if stored.get("best") else None
        initial = InitialScores(**stored["initial"]) if stored.get("initial") else None
        place = stored["step"], stored["examples_seen"]
        return cls(stored["identity"], settings, stored["head"], *place, loss_scale, best, initial)

    @property
    def task_settings(self) -> dict[str, Any]:
        """How the task made sequences of its texts."""
        return dict(self.head.get(source.INPUTS, {}))

    @property
    def initial_scores(self) -> dict[str, float]:
        return self.initial.scores if self.initial else {}

    @property
    def is_best(self) -> bool:
        """Whether the current weights are those of the best evaluation."""
        return self.best is not None and self.best.step == self.step

    def is_out_of(self, patience: int | None) -> bool:
        """Whether to stop early, since so many evaluations in a row were no better."""
        return bool(patience and self.best and self.best.evaluations_since >= patience)


def stored_state(folder: Path) -> RunState | None:
    """Returns the state of the run that has begun in `folder`. The original stores none."""
    stored = _newest_json(folder)
    return RunState.from_json(stored) if stored else None


def _newest_json(folder: Path) -> dict[str, Any]:
    for prefix in reversed(source.numbered_checkpoints(folder).values()):
        with contextlib.suppress(source.DamagedCheckpointError):
            return source.read_state(prefix)
    return {}


def identity(task: Trainable, plan: ModelPlan, folder: Path) -> dict[str, Any]:
    """Returns what a run must agree with to use `folder` again."""
    start = plan.init if plan.init and not source.lies_in(plan.init, folder) else None
    return {
        "task": task.title,
        "labels": list(task.labels),
        "init_checkpoint": start and start.origin,
        "revision": start and start.revision,
    } | ({"student_layers": list(plan.kept_layers)} if plan.kept_layers else {})


def check_identity(folder: Path, identity: Mapping[str, Any]) -> None:
    """Refuses a folder that holds another run. None in `identity` matches anything."""
    has_checkpoints = bool(source.numbered_checkpoints(folder))
    if not has_checkpoints and identity["init_checkpoint"] and source.earlier_run(folder):
        raise UserError(
            f"{folder} holds a model of its own. Leave out --init_checkpoint to use that, or give "
            "another --output_dir."
        )
    stored = _newest_json(folder).get("identity", {})
    for key, value in identity.items():
        if value is not None and stored.get(key, value) != value:
            advice = {
                "init_checkpoint": ", or leave --init_checkpoint out to go on with that run",
                "revision": f", or --init_checkpoint={identity['init_checkpoint']}@{stored[key]}",
                "data": ". If the file is the same, give the flags that read it as before, such as "
                "--header or --label_column; CHANGELOG.md lists them",
            }
            raise UserError(
                f"{folder} holds a run with other {key.replace('_', ' ')}: "
                f"{_shortened(stored[key])}, not {_shortened(value)}. "
                f"Give another --output_dir{advice.get(key, '')}."
            )


def _shortened(value: object) -> object:
    return f"[{name_some(list(map(repr, value)), 8)}]" if isinstance(value, list) else value


def changed_settings(folder: Path, settings: Mapping[str, Any]) -> list[str]:
    """Describes each setting that the stored run has another value for."""
    return [
        "other data" if name == "data" else f"other {name}: {settings[name]}, not {old}"
        for name, old in _newest_json(folder).get("settings", {}).items()
        if settings.get(name, old) != old
    ]


def lock(folder: Path) -> contextlib.AbstractContextManager[None]:
    """Keeps other runs out."""
    folder.mkdir(parents=True, exist_ok=True)
    refusal = f"Another run is using {folder}. Wait for it, or give another --output_dir."
    return files.locked(folder / ".lock", refusal)


@contextlib.contextmanager
def held(options: RunOptions) -> Iterator[None]:
    """Locks the folder, and lets the run replace only files that are as an earlier run left them.

    The usual results are checked at once, so that no run finds one in its way after training.
    """
    folder = options.folder
    with lock(folder):
        ledger = _ledger_of(folder, guard.named_files(options, but="output_dir"))
        if ledger.is_theirs(folder / FLAGS_FILE):  # Editing it is a way to go on with other flags.
            ledger.unlist(folder / FLAGS_FILE)
        if options.do_train and not _has_begun(folder):
            ledger.check(folder / name for name in _WORKING_FILES)
        for action, results in _RESULTS.items():
            ledger.check(folder / name for name in results if getattr(options, action, False))
        with ledger.watching(but=_WORKING_FILES):
            yield


def _has_begun(folder: Path) -> bool:
    return (folder / FLAGS_FILE).exists() or bool(source.numbered_checkpoints(folder))


def _ledger_of(folder: Path, inputs: Iterable[Path] = ()) -> Ledger:
    is_ours = _has_begun(folder) or any((folder / name).exists() for name in _ONLY_RUNS_WRITE)
    return Ledger(folder, folder.glob("[!.]*") if is_ours else (), inputs)


def check_room(folder: Path, plan: ModelPlan) -> None:
    """Refuses a folder in which saving would destroy something of the user's."""
    model_folder.check(folder / source.MODEL_FOLDER)
    _ledger_of(folder).check(_description(folder, plan))


def save_description(folder: Path, plan: ModelPlan) -> None:
    """Writes the config and the tokenizer's files, which a checkpoint needs beside it."""
    for path, text in _description(folder, plan).items():
        files.write_text(path, text)


def _description(folder: Path, plan: ModelPlan) -> dict[Path, str]:
    """Returns the text of each of those files that the folder does not have already."""
    with tempfile.TemporaryDirectory(prefix="bert-tf-") as temporary:
        drafts = Path(temporary)
        files.write_json(drafts / source.GOOGLE_CONFIG_FILE, google_json(plan.config))
        if plan.tokenizer:
            save_tokenizer(plan.tokenizer, drafts, plan.config.usable_positions)
        return {
            folder / draft.name: draft.read_text("utf-8")
            for draft in sorted(drafts.iterdir())
            if not _mean_the_same(draft, folder / draft.name)
        }


def _mean_the_same(draft: Path, path: Path) -> bool:
    """Whether the folder has this file already, perhaps as the user's own and spelt otherwise."""
    if not path.is_file():
        return False
    if path.read_bytes() == draft.read_bytes():
        return True
    if path.name == source.GOOGLE_CONFIG_FILE:
        return BertConfig.from_file(path) == BertConfig.from_file(draft)
    if path.name in VOCAB_FILES:
        return read_vocabulary(path).tokens == read_vocabulary(draft).tokens
    ours, theirs = files.read_json(draft), files.read_json(path)
    return all(theirs.get(key) == ours[key] for key in ours.keys() - {"model_max_length"})


def restore(folder: Path, variables: Mapping[str, Any], fresh: RunState) -> RunState | None:
    """Fills `variables` from the newest whole checkpoint, and returns the state to go on in."""
    from bert_tf.checkpoints import google, loading

    checkpoints = source.numbered_checkpoints(folder)
    if not checkpoints and source.earlier_run(folder):
        raise UserError(
            f"{folder} holds a finished model but no checkpoint to go on from. "
            "Give it as --init_checkpoint, with another --output_dir."
        )
    for step, prefix in reversed(checkpoints.items()):
        try:
            stored, tensors = source.read_state(prefix), google.read(prefix)
            break
        except source.DamagedCheckpointError as error:
            if step == min(checkpoints):
                raise UserError(
                    f"{error.shell_message} {folder} has no earlier one to go on from."
                ) from None
            _log.warning("%s Going back to the one before it.", error.shell_message)
    else:
        return None

    weights = {name: v for name, v in variables.items() if not names.is_training_state(name)}
    shapes = {name: weight.shape for name, weight in weights.items()}
    loading.check_weights(shapes, tensors, f"{prefix} in --output_dir")
    for name in variables.keys() & tensors.keys():
        variables[name].assign(tensors[name])
    if any(name.endswith(names.MOMENT_SUFFIXES) for name in tensors):
        _log.info("Resuming from %s, with Adam's moments.", prefix)
    else:
        _log.warning("Warm start from %s: it has no Adam moments, so they start at zero.", prefix)

    if not stored:
        seen = step * fresh.settings["train_batch_size"]
        return dataclasses.replace(fresh, step=step, examples_seen=seen)
    state = RunState.from_json(stored)
    if state.settings.get("data") != fresh.settings.get("data"):
        state.examples_seen = 0
    state.identity = fresh.identity | state.identity
    return dataclasses.replace(state, settings=fresh.settings, head=fresh.head, step=step)


def save_checkpoint(folder: Path, variables: Mapping[str, Any], state: RunState) -> None:
    from bert_tf.checkpoints import google

    prefix = folder / f"model.ckpt-{state.step}"
    content = {"format_version": source.STATE_FORMAT_VERSION, **dataclasses.asdict(state)}
    try:
        files.write_json(source.state_file(prefix), content)
        google.write(prefix, {**variables, names.STEP_NAME: np.int64(state.step)})
    except OSError:
        google.remove(prefix)
        raise


def prune(folder: Path, step: int, keep: int, init: source.ModelSource | None) -> None:
    """Keeps the newest `keep` checkpoints, or all for 0, and any that is an input or not ours."""
    from bert_tf.checkpoints import google

    checkpoints = source.numbered_checkpoints(folder)
    kept = [path for number, path in checkpoints.items() if number <= step][-keep:]
    google.write_listing(folder, kept)
    # Any later ones are those that `restore` found damaged.
    for path in set(checkpoints.values()) - set(kept):
        if source.state_file(path).exists() and not (init and init.origin == str(path.resolve())):
            google.remove(path)


def clear_drafts(folder: Path) -> None:
    """Removes what a kill left of a checkpoint that was being written or removed."""
    from bert_tf.checkpoints import google

    for draft in folder.glob(files.partial_path(folder / "model.ckpt-*").name):
        shutil.rmtree(draft) if draft.is_dir() else draft.unlink()
    whole = set(source.numbered_checkpoints(folder).values())
    for state_file in folder.glob("model.ckpt-*.json"):
        is_numbered = state_file.stem.removeprefix("model.ckpt-").isdecimal()
        if is_numbered and state_file.with_suffix("") not in whole:
            google.remove(state_file.with_suffix(""))
