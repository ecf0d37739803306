"""The exceptions that are shown without a traceback, and how messages name an option.

Messages are written for the shell, with `--flags`. In Python they name arguments instead.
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
_QUOTED_OR_FLAG = re.compile(
    r"""(?<!\w)(?:'[^']*'|"[^"]*")(?!\w)"""
    r"|(?<![\w/-])--(?P<name>[a-z][a-z0-9_]+)(?:=(?P<value>[\w+-]+(?:[.,][\w+-]+)*))?"
)


def name_arguments(message: str) -> str:
    """Spells each flag in a message as a Python argument. Quoted text is the user's, and stays."""

    def respell(match: re.Match[str]) -> str:
        if match["name"] is None:
            return match[0]
        name, value = _DATA_ARGUMENTS.get(match["name"], match["name"]), match["value"]
        if value is None:
            return f"`{name}`"
        if value.lower() in ("true", "false"):
            return f"`{name}={value.capitalize()}`"
        is_number = re.fullmatch(r"-?\d[\d.e+-]*", value)
        return f"`{name}={value}`" if is_number else f'`{name}="{value}"`'

    return _QUOTED_OR_FLAG.sub(respell, message)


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


def name_some(names: Sequence[str], most: int = 4) -> str:
    """A list short enough for a one-line message."""
    shown = ", ".join(names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most} more"
