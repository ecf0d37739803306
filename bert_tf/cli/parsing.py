"""absl flags, with a set of their own for each command and flagfiles as people save them."""

import dataclasses
import math
import re
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from absl import flags

from bert_tf import files
from bert_tf.errors import UserError
from bert_tf.text import decoding

_Options = TypeVar("_Options")


class Definer:
    """Shorter ways to define a flag in one command's set."""

    def __init__(self, values: flags.FlagValues) -> None:
        self._values = values
        self._where: dict[str, Any] = {"flag_values": values, "module_name": "bert-tf"}

    def text(self, name: str, default: str | None, help: str) -> None:
        flags.DEFINE_string(name, default, help, **self._where)

    def required(self, name: str, help: str) -> None:
        self.text(name, None, f"Required. {help}")
        flags.register_validator(name, bool, f"--{name} is required.", self._values)

    def switch(self, name: str, default: bool | None, help: str) -> None:
        flags.DEFINE_boolean(name, default, help, **self._where)

    def count(
        self, name: str, default: int | None, help: str, least: int = 1, most: int | None = None
    ) -> None:
        flags.DEFINE_integer(name, default, help, least, most, **self._where)

    def number(
        self,
        name: str,
        default: float | None,
        help: str,
        most: float | None = None,
        least: float | None = 0,
    ) -> None:
        flags.DEFINE_float(name, default, help, least, most, **self._where)
        flags.register_validator(
            name,
            lambda value: value is None or math.isfinite(value),
            f"--{name} must be a finite number.",
            self._values,
        )

    def choice(self, name: str, default: str | None, choices: Sequence[str], help: str) -> None:
        flags.DEFINE_enum(name, default, choices, help, case_sensitive=False, **self._where)


def describe(values: flags.FlagValues) -> str:
    entries = []
    for flag in values.get_flags_for_module("bert-tf"):
        default = "" if flag.default is None else f"={str(flag.default).lower()}"
        text = textwrap.fill(flag.help, 96, initial_indent=" " * 6, subsequent_indent=" " * 6)
        entries.append(f"  --{flag.name}{default}\n{text}")
    entries.append("  --flagfile\n      A file with a flag a line. Later flags win.")
    return "\n".join(entries)


def parse(values: flags.FlagValues, arguments: Sequence[str]) -> list[str]:
    """Returns the flags that are not the command's, which only --runner=beam allows."""
    values.set_gnu_getopt(True)
    expanded = ["bert-tf", *_expand_flagfiles(arguments, ())]
    try:
        try:
            left_over = values(expanded)[1:]
        except flags.UnrecognizedFlagError:
            if getattr(values, "runner", None) != "beam":
                raise
            return list(values(expanded, known_only=True)[1:])
    except flags.Error as error:
        message = re.sub(r"^flag --\w+=\S*: (?=--)", "", str(error).splitlines()[0])
        raise UserError(f"{message.rstrip('.')}. --help lists the flags.") from None
    if left_over:
        raise UserError(
            f"{left_over[0]!r} belongs to no flag. Write --flag=value, with several files "
            "joined by commas and globs in quotes."
        )
    return []


def _expand_flagfiles(arguments: Sequence[str], within: tuple[Path, ...]) -> Iterator[str]:
    remaining = iter(arguments)
    for argument in remaining:
        match = re.fullmatch(r"--?flagfile(?:=(.*))?", argument)
        if not match:
            yield argument
            continue
        path = files.named_path(match[1] or next(remaining, ""))
        if not path.is_file():
            raise UserError(f"--flagfile: {path} is not a file.")
        if path.resolve() in within:
            raise UserError(f"--flagfile: {path} includes itself.")
        yield from _expand_flagfiles(list(_read_flagfile(path)), (*within, path.resolve()))


def _read_flagfile(path: Path) -> Iterator[str]:
    """Lines pasted from a shell command keep their quotes and backslashes; both are dropped."""
    for number, line in decoding.read_lines(path):
        line = re.sub(r"\s+\\$", "", line.strip())
        if not line or line.startswith(("#", "//")):
            continue
        match = re.fullmatch(r"""(--?\w+)(?:(?:\s*=\s*|\s+)(["']?)(.*?)\2)?(?:\s+#.*)?""", line)
        if not match or (not match[2] and re.search(r"(^|\s)--\w", match[3] or "")):
            raise UserError(f"{path}, line {number}: write one --flag=value a line.")
        yield match[1] if match[3] is None else f"{match[1]}={match[3]}"


def as_flagfile(values: flags.FlagValues, resolved: Mapping[str, Any]) -> str:
    """Every flag that has a value, as `_read_flagfile` reads it."""
    lines = []
    for flag in values.get_flags_for_module("bert-tf"):
        if (value := resolved.get(flag.name, flag.value)) is not None:
            text = str(value).lower() if isinstance(value, bool) else str(value)
            quote = '"' * bool(re.search(r"[\s\"'#\\]", text))
            lines.append(f"--{flag.name}={quote}{text}{quote}\n")
    return "".join(lines)


def from_flags(options_class: type[_Options], values: flags.FlagValues, **given: Any) -> _Options:
    """A dataclass whose fields come from the flags of the same names."""
    names = [field.name for field in dataclasses.fields(options_class)]  # type: ignore[arg-type]
    return options_class(**{**{n: values[n].value for n in names if n in values}, **given})
