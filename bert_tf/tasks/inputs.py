"""Checks of what callers give to a loaded model. `name` is what to call the input in an error."""

import reprlib
from typing import Any

from bert_tf.errors import UserError


def is_text_or_pair(given: Any) -> bool:
    if isinstance(given, tuple):
        return len(given) == 2 and all(isinstance(part, str) for part in given)
    return isinstance(given, str)


def as_text(given: Any, name: str) -> str:
    if not isinstance(given, str):
        raise UserError(f"{name} must be a text, not {reprlib.repr(given)}.")
    return str(given)


def as_text_or_pair(given: Any, name: str) -> tuple[str, ...]:
    if isinstance(given, tuple | list) and len(given) == 2:
        return tuple(as_text(part, f"{name}: each half") for part in given)
    return (as_text(given, name),)
