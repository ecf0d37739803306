"""Writes the two files that repeat the options. Run it after you change an option.

docs/reference.md lists every command's flags. bert_tf/__init__.pyi spells out the `**options` of
each public function, so that an editor completes them and mypy rejects a misspelt one. It also has
a loaded model's methods as overloads for one input and for many, which every editor understands.
"""

import ast
import collections
import inspect
import re
import subprocess
import sys
import textwrap
import types
import typing
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, Literal

import bert_tf
from bert_tf.base.options import IGNORED_FLAGS, Option, PathName
from bert_tf.cli.main import Command, all_commands
from bert_tf.formats.sources import Data, Rows
from bert_tf.inference.loading import LoadOptions
from bert_tf.inference.model import LoadedModel
from bert_tf.tasks import registry

ROOT = Path(__file__).resolve().parents[1]
REFERENCE, STUB = ROOT / "docs/reference.md", ROOT / "bert_tf/__init__.pyi"

Flags = Mapping[str, Option]

_INTRODUCTION = """\
# Reference: commands and flags

<!-- Written by docs/generate.py from the options in the code. Do not edit it. -->

Run a command as `bert-tf COMMAND --flag=value`. A flag that is true or false is turned on as
`--do_train` and off as `--shuffle=false`. `--help` lists a command's flags, and `--flagfile=FILE`
reads more of them from a file, one a line.

- Flags that several commands take are explained once, under [shared flags](#shared-flags).
- An empty default means that the flag is not set. Its text says what happens then.
- The learning rate, batch size and length of training that are shown are the original's. On your
  own data, fine-tuning [chooses others](fine-tuning.md#defaults-that-fit), and so does
  [`--recipe=fast`](pretraining.md#the-fast-recipe). `run.flags` has the values that a run used.
- A [Python function](python.md) takes its command's flags as keyword arguments. `bert_tf.train`
  needs no `output_dir`, and turns on `do_train`, `do_eval` and `do_predict` as its data allows.
"""
# Headings for the groups whose class names say too little.
_TITLES = {
    "AnyDataOptions": "Span options",
    "FineTuningOptions": "Fine-tuning options",
    "LoadOptions": "Engine options",
    "PairTrainingOptions": "Mining options",
    "ReadOptions": "Raw text options",
    "SettingOptions": "Task settings",
}
_STUB_HEADER = """\
# Written by docs/generate.py from the code. Do not edit it.
# ruff: noqa: E501
# A text is also a collection of texts, so the overloads for one input and for many overlap.
# mypy: disable-error-code="overload-overlap, override"

from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Literal, overload

import numpy as np

from .base.options import PathName
from .formats.sources import Data
from .inference import model
from .inference.model import Entities, TextOrPair
from .inference.searching import Index
from .tasks.classify.zero_shot import Labels
from .tasks.embed.task import Pooling
from .tasks.pretrain.task import USUAL_TOP_K
"""
# What `OneOrMany[T]` becomes in each overload: in the arguments, and in the result.
_FORMS = [("{}", "{}"), ("Collection[{}]", "list[{}]"), ("Iterable[{}]", "Iterator[{}]")]
_OWN_FORMS = {
    "tag": [
        ("{}", "{}"),
        ("Collection[{} | list[str]]", "list[{}]"),
        ("Iterable[{} | list[str]]", "Iterator[{}]"),
    ],
    "embed": [("{0} | Collection[{0}]", "{}"), ("Iterable[{}]", "Iterator[{}]")],
    "search": [("{}", "{}"), ("Iterable[{}]", "list[{}]")],
}


def reference() -> str:
    """Returns the text of docs/reference.md."""
    commands = all_commands()
    users = collections.defaultdict(list)
    for name, command in commands.items():
        for owner in _by_owner(command.options.describe()):
            users[owner].append(name)
    shared = [owner for owner in users if len(users[owner]) > 1]

    summaries = ((f"[`{n}`](#{n})", command.summary) for n, command in commands.items())
    parts = [_INTRODUCTION.rstrip(), _table(("Command", "What it does"), summaries)]
    for name, command in commands.items():
        flags = command.options.describe()
        own = [flag for flag in flags.values() if flag.declared_in not in shared]
        parts += [f"## {name}", _introduce(name, command), *([_flag_table(own)] if own else [])]
        links = [_link(owner, flags) for owner in _by_owner(flags) if owner in shared]
        if links:
            parts += ["It also takes:" if own else "It takes:", "\n".join(links)]
    parts.append("## Shared flags")
    for owner in shared:
        taken_by = ", ".join(f"[`{name}`](#{name})" for name in users[owner])
        parts += [f"### {_title(owner)}", f"{_summary(owner)} Taken by {taken_by}.".strip()]
        parts.append(_flag_table(_own_flags(owner)))
    ignored = ", ".join(f"`--{name}`" for name in IGNORED_FLAGS)
    parts += [
        "## Ignored flags",
        "Commands that train, and `extract_features`, accept these flags of the original's "
        f"scripts: {ignored}. They have no effect, except that `--use_tpu` and `--master` choose a "
        "TPU for training.",
    ]
    return "\n\n".join(parts) + "\n"


def _introduce(name: str, command: Command) -> str:
    """Says what a command does, which flags it needs, and what Python calls it."""
    sentences = [command.summary]
    if needed := [f"`--{n}`" for n, flag in command.options.describe().items() if flag.is_required]:
        sentences.append(f"Required: {', '.join(needed)}.")
    if task := next((each for each in registry.TRAININGS if each.command == name), None):
        sentences.append(f'In Python it is `bert_tf.train("{task.name}", ...)`.')
    elif name in bert_tf.__all__:
        sentences.append(f"In Python it is `bert_tf.{name}`.")
    elif hasattr(LoadedModel, name):
        sentences.append(f"In Python a loaded model has `{name}`, with arguments of its own.")
    return " ".join(sentences)


def _by_owner(flags: Flags) -> list[type]:
    return list(dict.fromkeys(flag.declared_in for flag in flags.values()))


def _own_flags(owner: Any) -> list[Option]:
    return [flag for flag in owner.describe().values() if flag.declared_in is owner]


def _title(owner: type) -> str:
    words = re.findall(r"[A-Z][a-z]+", owner.__name__)
    return _TITLES.get(owner.__name__, " ".join(words).capitalize())


def _summary(owner: type) -> str:
    first_paragraph = (owner.__doc__ or "").split("\n\n")[0]
    is_made_up = first_paragraph.startswith(f"{owner.__name__}(")  # By `dataclass`.
    return "" if is_made_up else " ".join(first_paragraph.split())


def _link(owner: type, flags: Flags) -> str:
    """Links to a shared group, and names those of a command's `flags` that it explains."""
    names = []
    for usual in _own_flags(owner):
        if (here := flags.get(usual.name)) and here.declared_in is owner:
            remark = f" (default {_default(here) or 'not set'})"
            names.append(f"`--{here.name}`{remark if here.default != usual.default else ''}")
    return f"- [{_title(owner)}](#{_title(owner).lower().replace(' ', '-')}): {', '.join(names)}"


def _default(flag: Option) -> str:
    if flag.is_required:
        return "required"
    return "" if flag.default in (None, "") else f"`{str(flag.default).lower()}`"


def _flag_table(flags: Iterable[Option]) -> str:
    def explained(flag: Option) -> str:
        text = re.sub(r"--\w+(=[\w+]+)?|<\w+>", r"`\g<0>`", flag.help)
        choices = ", ".join(f"`{choice}`" for choice in flag.choices)
        return f"{text} One of {choices}." if choices else text

    required_first = sorted(flags, key=lambda flag: not flag.is_required)
    rows = ((f"`--{flag.name}`", _default(flag), explained(flag)) for flag in required_first)
    return _table(("Flag", "Default", "What it does"), rows)


def _table(heading: tuple[str, ...], rows: Iterable[tuple[str, ...]]) -> str:
    lines = [" | ".join(cell.replace("|", r"\|") for cell in row) for row in (heading, *rows)]
    lines.insert(1, " | ".join(["---"] * len(heading)))
    return "\n".join(f"| {line} |" for line in lines)


def stub() -> str:
    """Returns the text of bert_tf/__init__.pyi."""
    options = {name: command.options for name, command in all_commands().items()}
    options["load"] = options["open_index"] = LoadOptions
    imports: set[str] = set()
    functions: list[str] = []
    for module, names in vars(bert_tf)["_PUBLIC"].items():
        for name in names:
            if name == "train":
                functions += _train_overloads(imports)
            elif name == "LoadedModel":
                functions.append(_loaded_model())
            elif name in options:
                functions.append(_define(getattr(bert_tf, name), options[name].describe(), imports))
            else:
                imports.add(f"from .{module} import {name} as {name}")
    text = "\n".join([_STUB_HEADER, *sorted(imports), "\n__version__: str\n", *functions])
    return _ruff(_ruff(text, "check", "--fix", "--select=I,F401"), "format")


def _loaded_model() -> str:
    """Returns a subclass that spells out each method that takes `OneOrMany` inputs."""
    [source] = ast.parse(inspect.getsource(LoadedModel)).body
    parts = [f'"""{inspect.getdoc(LoadedModel)}"""']
    for method in ast.iter_child_nodes(source):
        if isinstance(method, ast.FunctionDef) and "OneOrMany" in ast.unparse(method.args):
            for given, result in _OWN_FORMS.get(method.name, _FORMS):
                arguments, returns = _in_form(method.args, given), _in_form(method.returns, result)
                for signature in _by_top_k(f"def {method.name}({arguments}) -> {returns}:"):
                    parts += ["@overload", signature]
                    parts.append(textwrap.indent(f'"""{ast.get_docstring(method)}"""', "    "))
    return "class LoadedModel(model.LoadedModel):\n" + textwrap.indent("\n".join(parts), "    ")


def _by_top_k(signature: str) -> list[str]:
    """Returns a signature, or for `answer` one without `top_k` and one that gives lists."""
    if (optional := "top_k: int | None=None") not in signature:
        return [signature]
    with_lists = signature.replace(optional, "top_k: int").replace("Answer", "list[Answer]")
    return [signature.replace(optional, "top_k: None=None"), with_lists]


def _in_form(code: Any, form: str) -> str:
    """Returns the source of a syntax tree, with `form` in place of each `OneOrMany`."""
    text = ast.unparse(code)
    for node in ast.walk(code):
        if isinstance(node, ast.Subscript) and ast.unparse(node.value) == "OneOrMany":
            text = text.replace(ast.unparse(node), form.format(ast.unparse(node.slice)))
    return text


def _train_overloads(imports: set[str]) -> Iterator[str]:
    """Yields a signature for each task, and one with their common flags for any other string."""
    by_task = {}
    for name, task in registry.by_name().items():
        by_task[f'Literal["{name}"]'] = task.run_options.describe()
    first, *others = by_task.values()
    common = {n: flag for n, flag in first.items() if all(n in flags for flags in others)}
    for task_type, flags in {**by_task, "str": common}.items():
        text = _define(bert_tf.train, flags, imports, requires=False)
        yield "@overload\n" + text.replace("task: str", f"task: {task_type}", 1)


def _define(
    function: Callable[..., Any], flags: Flags, imports: set[str], requires: bool = True
) -> str:
    """Returns a function's definition, with a keyword argument for each flag that it lacks."""
    signature = inspect.signature(function, eval_str=True)
    parameters, result = signature.parameters, _spell(signature.return_annotation, imports)
    by_position: list[str] = []
    by_name: list[str] = []
    for name, each in parameters.items():
        if each.kind is not each.VAR_KEYWORD:
            default = "" if each.default is each.empty else f" = {each.default!r}"
            spelt = f"{name}: {_spell(each.annotation, imports)}{default}"
            (by_name if each.kind is each.KEYWORD_ONLY else by_position).append(spelt)
    for name, flag in flags.items():
        if name in parameters or (flag.is_required and name == "train_file"):  # That is `data`.
            continue
        if name == "labels":
            by_name.append("labels: Labels | PathName | None = None")
            continue
        if flag.is_required and requires:
            by_name.append(f"{name}: {_spell(flag.annotation, imports)}")
        else:
            by_name.append(f"{name}: {_spell(flag.annotation | None, imports)} = None")
    arguments = ", ".join([*by_position, "*", *by_name])
    # Each of train's overloads would repeat its long docstring.
    doc = inspect.getdoc(function) or ""
    body = textwrap.indent(f'"""{doc if requires else doc.splitlines()[0]}"""', "    ")
    return f"def {function.__name__}({arguments}) -> {result}:\n{body}\n"


def _spell(annotation: Any, imports: set[str]) -> str:
    """Returns a type as source code, and notes what that needs imported."""
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin in (typing.Union, types.UnionType):
        members, aliases = list(arguments), []
        if Rows in members:  # What a caller gives is converted to it.
            members = [*(each for each in members if each is not Rows), *typing.get_args(Data)]
        for name, alias in (("Data", Data), ("PathName", PathName)):
            if all(each in members for each in typing.get_args(alias)):
                members = [each for each in members if each not in typing.get_args(alias)]
                aliases.append(name)
        return " | ".join([*aliases, *(_spell(each, imports) for each in members)])
    if origin is Literal:
        return f"Literal[{', '.join(map(repr, arguments))}]"
    if origin:
        return f"{origin.__name__}[{', '.join(_spell(each, imports) for each in arguments)}]"
    if annotation is types.NoneType:
        return "None"
    if annotation.__module__ != "builtins" and annotation.__name__ not in dir(bert_tf):
        module = annotation.__module__.removeprefix("bert_tf")
        imports.add(f"from {module} import {annotation.__name__}")
    return str(annotation.__name__)


def _ruff(text: str, *arguments: str) -> str:
    command = [sys.executable, "-m", "ruff", *arguments, "-q", f"--stdin-filename={STUB}", "-"]
    return subprocess.check_output(command, input=text, text=True, cwd=ROOT)


if __name__ == "__main__":
    REFERENCE.write_text(reference(), "utf-8")
    STUB.write_text(stub(), "utf-8")
