"""The exceptions that are shown without a traceback, and how messages name an option.

A message is written once, with `--flags`. A command shows it as it is, and a Python caller gets it
with each flag spelt as an argument.
"""

import re
from collections.abc import Sequence

# `bert_tf.train` has short names for the flags that give its data.
_DATA_ARGUMENTS = {
    "train_file": "data",
    "dev_file": "dev",
    "eval_file": "dev",
    "test_file": "test",
    "predict_file": "test",
}
_QUOTED = re.compile(r"""(?<!\w)('[^']*'|"[^"]*")(?!\w)""")
_FLAG = re.compile(
    r"""
    (?<![\w/-])                                 # Not inside a word or a path.
    --(?P<name>[a-z][a-z0-9_]+)
    (=(?P<value>[\w+-]+([.,][\w+-]+)*))?        # Without the sentence's own full stop.
    """,
    re.VERBOSE,
)
_NUMBER = re.compile(r"-?\d[\d.e+-]*")


class UserError(ValueError):
    """Something the user can mend. The message names the file, row or argument and the way out."""

    def __init__(self, message: str = "") -> None:
        super().__init__(name_arguments(message))
        self.shell_message = message


class StoppedBySignal(BaseException):
    """A run was asked to stop. Like KeyboardInterrupt, it passes `except Exception`."""

    def __init__(self, message: str, signal_number: int) -> None:
        super().__init__(message)
        self.signal_number = signal_number


def name_arguments(message: str) -> str:
    """Respells `--long_text=whole` as `long_text="whole"`. Quoted text is the user's, and stays."""
    parts = _QUOTED.split(message)
    parts[::2] = [_FLAG.sub(_as_argument, unquoted) for unquoted in parts[::2]]
    return "".join(parts)


def _as_argument(flag: re.Match[str]) -> str:
    name, value = _DATA_ARGUMENTS.get(flag["name"], flag["name"]), flag["value"]
    if value is None:
        return f"`{name}`"
    if value.lower() in ("true", "false"):
        return f"`{name}={value.capitalize()}`"
    return f"`{name}={value}`" if _NUMBER.fullmatch(value) else f'`{name}="{value}"`'


def name_some(names: Sequence[str], most: int = 4) -> str:
    """Joins the first few names, and counts the rest."""
    shown = ", ".join(names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most} more"
