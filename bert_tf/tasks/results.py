"""What the tasks' results share. In each, `text[start:end]` is the characters that are meant."""

import dataclasses
from typing import Any


@dataclasses.dataclass(frozen=True, repr=False)
class Result:
    """Its `repr` rounds the numbers, so that it can be read at a glance."""

    def __repr__(self) -> str:
        shown = [field.name for field in dataclasses.fields(self) if field.repr]
        fields = ", ".join(f"{name}={_rounded(getattr(self, name))!r}" for name in shown)
        return f"{type(self).__name__}({fields})"


def _rounded(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _rounded(item) for key, item in value.items()}
    return float(f"{value:.4g}") if isinstance(value, float) else value
