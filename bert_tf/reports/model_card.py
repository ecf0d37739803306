"""The `README.md` in a finished model's folder."""

import html
import json
import re
from collections.abc import Mapping

import bert_tf

_SCORES_HEADING = "\n## Scores\n"
_CHANGED = "\nThe weights have been changed in Python since this was written.\n"
_GENERATED = re.compile(
    r"---\nlibrary_name: transformers\n(base_model: .*\n)?tags: \[bert, bert-tf\]\n---\n\n"
    r"# BERT for .*\n\n\w+ with bert-tf .*`from_pretrained`\.\n\n"
    rf"(\|.*\n)*({_SCORES_HEADING}\n(\|.*\n)*)?({_CHANGED})?"
)


def heading(title: str, base_model: str | None, how_made: str) -> str:
    """Returns the Hub's metadata, the title, and a line on how to load the model."""
    base = f"base_model: {json.dumps(base_model)}\n" if base_model else ""
    return (
        f"---\nlibrary_name: transformers\n{base}tags: [bert, bert-tf]\n---\n\n"
        f"# BERT for {_as_text(title)}\n\n"
        f"{how_made} with bert-tf {bert_tf.__version__}. Give this folder as `--init_checkpoint`, "
        "or to transformers' `from_pretrained`.\n\n"
    )


def with_changed_weights(card: str) -> str:
    """Takes the scores out, for a model that its user has trained further."""
    before, users_own = _around_scores(card)
    return before.removesuffix(_CHANGED) + users_own.removesuffix(_CHANGED) + _CHANGED


def with_scores(card: str, scores: Mapping[str, float]) -> str:
    """Puts these scores in place of any that the card has."""
    names = sorted(scores.keys() - {"global_step"})  # Some end in the name of a user's file.
    shown = table({_as_text(name): f"{scores[name]:.4f}" for name in names})
    before, users_own = _around_scores(card)
    return f"{before}{_SCORES_HEADING}\n{shown}{users_own}"


def looks_unedited(card: str) -> bool:
    """Whether a card has only what we write: a heading and tables."""
    return bool(_GENERATED.fullmatch(card))


def _around_scores(card: str) -> tuple[str, str]:
    before, _, after = card.partition(_SCORES_HEADING)
    return before, re.sub(r"\A\n(\|.*\n)*", "", after)


def table(rows: Mapping[str, object]) -> str:
    lines = [f"| {name} | {_as_text(str(value))} |\n" for name, value in rows.items()]
    return "| | |\n|---|---|\n" + "".join(lines)


def _as_text(text: str) -> str:
    """Escapes the user's labels and names, which must not act as Markdown or HTML."""
    escaped = re.sub(r"[\\`*\[\]|~$]|\b_|_\b", r"\\\g<0>", " ".join(text.split()))
    return html.escape(escaped, quote=False)
