"""Parses the flags of an options class with absl, from the command line and from flagfiles."""

import re
import shlex
import textwrap
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from absl import flags

from bert_tf.base import decoding, files
from bert_tf.base.errors import UserError
from bert_tf.base.logs import get_logger
from bert_tf.base.options import Option, Options

_log = get_logger(__name__)

# Flags of the original's scripts that have no effect here, with their types. A command that trains
# or extracts features accepts them, unless it has a flag of that name.
IGNORED_FLAGS = {
    "use_tpu": bool,
    "master": str,
    "num_tpu_cores": int,
    "use_one_hot_embeddings": bool,
    "verbose_logging": bool,
}
_DEFINE_FLAG: dict[type, Any] = {
    bool: flags.DEFINE_boolean,
    int: flags.DEFINE_integer,
    float: flags.DEFINE_float,
}


def ignores_flags(command: str) -> bool:
    return command.startswith("run_") or command in ("adapt", "distill", "extract_features")


def describe(options_class: type[Options]) -> str:
    """Lists the flags with their help, the required ones first."""
    entries = []
    for option in sorted(options_class.describe().values(), key=lambda each: not each.is_required):
        has_default = not option.is_required and option.default not in (None, "")
        default = f"={str(option.default).lower()}" if has_default else ""
        text = f"Required. {option.help}" if option.is_required else option.help
        if option.choices:
            text += f" One of: {', '.join(option.choices)}."
        text = textwrap.fill(text, 96, initial_indent=" " * 6, subsequent_indent=" " * 6)
        entries.append(f"  --{option.name}{default}\n{text}")
    entries.append("  --flagfile\n      A file with a flag on each line. Later flags win.")
    return "\n".join(entries)


def parse(
    options_class: type[Options], arguments: Sequence[str], ignores: bool = False
) -> dict[str, Any]:
    """Returns the given flags' values by name. With `ignores`, `IGNORED_FLAGS` may be given too."""
    values = flags.FlagValues()
    values.set_gnu_getopt(True)
    known = {name: _type_of(option) for name, option in options_class.describe().items()}
    # absl only reads the values. The options class has the defaults, and checks them.
    for name, kind in ((IGNORED_FLAGS if ignores else {}) | known).items():
        define = _DEFINE_FLAG.get(kind, flags.DEFINE_string)
        define(name, None, "", flag_values=values, module_name="bert-tf")
    expanded, for_beam = ["bert-tf", *_expand_flagfiles(arguments, ())], []
    try:
        try:
            left_over = values(expanded)[1:]
        except flags.UnrecognizedFlagError:
            if str(getattr(values, "runner", None)).lower() != "beam":
                raise
            left_over, for_beam = [], values(expanded, known_only=True)[1:]
    except flags.Error as error:
        message = str(error).splitlines()[0].rstrip(".")
        raise UserError(f"{message}. --help lists the flags.") from None
    if left_over:
        raise UserError(
            f"{left_over[0]!r} belongs to no flag. Write --flag=value, with several files "
            "joined by commas and globs in quotes."
        )
    given = {name: values[name].value for name in known if values[name].present}
    if "use_tpu" in values and "use_tpu" not in known and values.use_tpu:
        _log.warning("--use_tpu has no effect: this command runs on this machine.")
    if for_beam:
        given["beam_arguments"] = [*shlex.split(given.get("beam_arguments", "")), *for_beam]
    return given


def _type_of(option: Option) -> type:
    return option.alternatives[0] if len(option.alternatives) == 1 else str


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
    """Yields a file's flags, without the quotes and backslashes of lines pasted from a shell."""
    for number, line in decoding.read_lines(path):
        line = re.sub(r"\s+\\$", "", line.strip())
        if not line or line.startswith(("#", "//")):
            continue
        match = re.fullmatch(r"""(--?\w+)(?:(?:\s*=\s*|\s+)(["']?)(.*?)\2)?(?:\s+#.*)?""", line)
        if not match or (not match[2] and re.search(r"(^|\s)--\w", match[3] or "")):
            raise UserError(f"{path}, line {number}: write one --flag=value a line.")
        yield match[1] if match[3] is None else f"{match[1]}={match[3]}"
