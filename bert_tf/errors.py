"""The exceptions that commands show without a traceback."""

from collections.abc import Sequence


class UserError(ValueError):
    """Something the user can mend. The message names the file, line or flag and the way out."""


class StoppedBySignal(BaseException):
    """A command was asked to stop. Like KeyboardInterrupt, it passes `except Exception`."""

    def __init__(self, message: str, signal_number: int) -> None:
        super().__init__(message)
        self.signal_number = signal_number


def name_some(names: Sequence[str], most: int = 4) -> str:
    """A list short enough for a one-line message."""
    shown = ", ".join(names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most} more"
