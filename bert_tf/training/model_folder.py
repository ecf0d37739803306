"""Replaces the model in a folder, and leaves whatever else is there: `.git`, notes, an own card."""

import contextlib
from collections.abc import Iterator, Mapping
from pathlib import Path

from bert_tf.base import files, guard
from bert_tf.base.errors import UserError, name_some
from bert_tf.base.guard import Ledger
from bert_tf.base.logs import get_logger
from bert_tf.checkpoints import hub, source
from bert_tf.reports import model_card

_log = get_logger(__name__)


def check(folder: Path) -> None:
    """Refuses a folder that holds a model, or a part of one, that is not as we wrote it."""
    if folder.is_file():
        raise UserError(f"Saving would replace {folder}. Move it, or give another --output_dir.")
    _ledger_of(folder).check(path for path in _model_files(folder) if path != _card(folder))


@contextlib.contextmanager
def replacing(folder: Path) -> Iterator[Path]:
    """Yields a draft to write a model in, which takes the place of the one in `folder`."""

    def make_way(draft: Path) -> None:
        known = _ledger_of(folder)
        in_the_way = (folder / path.relative_to(draft) for path in files.files_in(draft))
        outdated = {*_model_files(folder), *(path for path in in_the_way if path.exists())}
        known.check(outdated - {_card(folder)})
        if known.is_theirs(_card(folder)):
            _log.warning("%s is yours, so it stays. Check that it fits this model.", _card(folder))
            outdated.remove(_card(folder))
            _card(draft).unlink(missing_ok=True)
        guard.start_ledger(draft)
        # The weights go first, so that a kill cannot leave them beside another model's config.
        for path in sorted(outdated, key=lambda path: -path.stat().st_size):
            known.keep_copy(path, draft / files.name_in(folder, path))
            path.unlink(missing_ok=True)
            if path.parent != folder and not files.is_remote(path):
                with contextlib.suppress(OSError):  # It may hold more.
                    path.parent.rmdir()

    with files.filling(folder, make_way) as draft:
        yield draft


def saving(folder: Path) -> contextlib.AbstractContextManager[Path]:
    """As `replacing`, for a folder that the user names."""
    run = folder.parent if folder.name == source.MODEL_FOLDER else folder
    if (run / "run.flags").exists():
        raise UserError(f"--output_dir: {folder} belongs to a training run. Name another folder.")
    present = sorted(path.name for path in folder.glob("[!.]*"))
    if present and not ((folder / guard.LEDGER_FILE).exists() or _is_saved_by_us(folder)):
        raise UserError(
            f"--output_dir: {folder} holds {name_some(present)}, and no model that bert-tf saved. "
            "Name a new or empty folder."
        )
    check(folder)
    return replacing(folder.resolve())


def copy(folder: Path, new_folder: Path) -> None:
    with files.filling(new_folder) as draft:
        for path in _model_files(folder):
            with files.atomic_file(draft / files.name_in(folder, path)) as file:
                file.write_bytes(path.read_bytes())


def add_scores(folder: Path, scores: Mapping[str, float]) -> None:
    """Puts the scores that follow training into the model's card, unless that is the user's."""
    card, known = _card(folder), _ledger_of(folder)
    if card.exists() and not known.is_theirs(card):
        with known.watching():
            files.write_text(card, model_card.with_scores(card.read_text("utf-8"), scores))


def _card(folder: Path) -> Path:
    return folder / source.CARD_FILE


def _model_files(folder: Path) -> list[Path]:
    loaded = (path for path in files.files_in(folder) if any(map(path.match, guard.LOADED_FILES)))
    return [path for path in loaded if guard.model_folder_of(path) == folder]


def _is_saved_by_us(folder: Path) -> bool:
    config = folder / "config.json"
    is_described = config.is_file() and (folder / hub.WEIGHTS_FILE).exists()
    return is_described and bool({source.VOCAB_TOKENS, "global_step"} & {*files.read_json(config)})


def _ledger_of(folder: Path) -> Ledger:
    """Returns the list of our files. Where none is stored, an edited card counts as the user's."""
    unlisted, card = _model_files(folder) if _is_saved_by_us(folder) else [], _card(folder)
    unlisted = [path for path in unlisted if not any(map(path.match, guard.OTHER_FORMATS))]
    if card in unlisted and not model_card.looks_unedited(card.read_text("utf-8", "replace")):
        unlisted.remove(card)
    return Ledger(folder, unlisted)
