"""Options as frozen dataclasses. A command's flags and a function's arguments both come from them.

A field's annotation is its type, and `option` gives its default, its help and its bounds.
"""

import copy
import dataclasses
import difflib
import math
import numbers
import os
import reprlib
import types
import typing
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, Self

import numpy as np

from bert_tf.base.errors import UserError

PathName = str | os.PathLike[str]
# Names, globs or folders: in a list, or in one string and joined by commas.
Patterns = PathName | Sequence[PathName]

REQUIRED: Any = dataclasses.MISSING


def option(
    default: Any,
    help: str,
    minimum: float | None = None,
    maximum: float | None = None,
    convert: Callable[[Any], Any] | None = None,
    guard: Callable[[Any, str], None] | None = None,
) -> Any:
    """Declares a field that is a flag and an argument.

    `convert` takes what a Python caller may give in place of the annotated type. An option that
    names something to write has a `guard`, which gets all the options and this one's name.
    """
    facts = {"help": help, "minimum": minimum, "maximum": maximum}
    return dataclasses.field(default=default, metadata=facts | {"convert": convert, "guard": guard})


def internal(default: Any) -> Any:
    """A field that is neither a flag nor an argument. `Options.replace` sets it."""
    return dataclasses.field(default=default, init=False, repr=False)


@dataclasses.dataclass(frozen=True)
class Option:
    """What is known about one field of an `Options` class."""

    name: str
    annotation: Any
    default: Any
    help: str
    minimum: float | None
    maximum: float | None
    convert: Callable[[Any], Any] | None
    guard: Callable[[Any, str], None] | None

    @property
    def is_required(self) -> bool:
        return self.default is REQUIRED

    @property
    def alternatives(self) -> list[Any]:
        """The types that a value may have, apart from None."""
        is_union = typing.get_origin(self.annotation) in (typing.Union, types.UnionType)
        members = typing.get_args(self.annotation) if is_union else [self.annotation]
        return [member for member in members if member is not types.NoneType]

    @property
    def choices(self) -> tuple[str, ...]:
        first = self.alternatives[0]
        return typing.get_args(first) if typing.get_origin(first) is Literal else ()

    @property
    def is_path(self) -> bool:
        return os.PathLike[str] in self.alternatives

    @property
    def is_list(self) -> bool:
        return any(typing.get_origin(each) is Sequence for each in self.alternatives)

    def checked(self, value: Any) -> Any:
        """The value in its plain form, or an error that says what it must be."""
        if self.convert:
            value = self.convert(value)
        if self.choices:
            if not isinstance(value, str) or value.lower() not in self.choices:
                raise self._refusal(f"one of {', '.join(self.choices)}", value)
            return value.lower()
        if self.alternatives == [bool]:
            if not (isinstance(value, numbers.Integral | np.bool_) and value in (0, 1)):
                raise self._refusal("True or False", value)
            return bool(value)
        if self.alternatives in ([int], [float]):
            return self._checked_number(value)
        kinds = tuple(typing.get_origin(each) or each for each in self.alternatives)
        items = value if isinstance(value, Sequence) and not isinstance(value, str) else []
        item_kinds = (str, os.PathLike) if self.is_path else (str, int)
        if not isinstance(value, kinds) or not all(isinstance(item, item_kinds) for item in items):
            wanted = "a path" if self.is_path else "a string"
            raise self._refusal(f"{wanted}, or a list of dicts" if self.convert else wanted, value)
        return value

    def _checked_number(self, value: Any) -> float:
        is_whole = self.alternatives == [int]
        if isinstance(value, bool) or not isinstance(value, numbers.Real) or value != value:
            raise self._refusal("a number", value)
        number: Any = value
        if abs(number) == math.inf and (is_whole or self.minimum is not None):
            raise self._refusal("a finite number", number)
        if is_whole and number % 1:
            raise self._refusal("a whole number", number)
        if self.minimum is not None and number < self.minimum:
            raise self._refusal(f"at least {self.minimum}", value)
        if self.maximum is not None and number > self.maximum:
            raise self._refusal(f"at most {self.maximum}", value)
        return int(number) if is_whole else float(number)

    def _refusal(self, wanted: str, value: Any) -> UserError:
        return UserError(f"--{self.name} must be {wanted}, not {reprlib.repr(value)}.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Options:
    """`given` names the options that the user set. Those win over any default."""

    given: frozenset[str] = internal(frozenset())

    @classmethod
    def describe(cls) -> dict[str, Option]:
        """A class's own options come before those that it inherits."""
        fields = {field.name: field for field in dataclasses.fields(cls) if field.metadata}
        names = [name for base in cls.__mro__ for name in vars(base).get("__annotations__", ())]
        return {
            name: Option(name, fields[name].type, fields[name].default, **fields[name].metadata)
            for name in names
            if name in fields
        }

    @classmethod
    def from_arguments(cls, arguments: Mapping[str, Any]) -> Self:
        """Checks every name and value. None counts as not given."""
        known = cls.describe()
        check_names(arguments, list(known))
        values = {
            name: known[name].checked(value)
            for name, value in arguments.items()
            if value is not None
        }
        for name in known:
            if known[name].is_required and not values.get(name):
                raise UserError(f"--{name} is required.")
        options = cls(**values).replace(given=frozenset(values))
        options.check()
        options.check_outputs()
        return options

    def check_outputs(self) -> None:
        """Refuses outputs whose writing would destroy something."""
        for name, each in self.describe().items():
            if each.guard:
                each.guard(self, name)

    def check(self) -> None:
        """Refuses values that do not go together. A subclass calls this first."""

    def replace(self, **changes: Any) -> Self:
        changed = copy.copy(self)
        vars(changed).update(changes)
        return changed

    def with_defaults(self, **defaults: Any) -> Self:
        """These values, for the options that the user did not set."""
        return self.replace(**{n: value for n, value in defaults.items() if n not in self.given})


def check_names(arguments: Mapping[str, Any], known: Sequence[str]) -> None:
    for name in arguments:
        if name not in known:
            longer = [each for each in known if each.endswith(f"_{name}")]
            close = " or ".join(
                f"`{n}`" for n in longer or difflib.get_close_matches(name, known, 1)
            )
            advice = f"Did you mean {close}?" if close else f"It takes {', '.join(known)}."
            raise UserError(f"This call has no argument `{name}`. {advice}")


def seed_option() -> Any:
    return option(12345, "The seed that decides every random draw.", 0, 2**32 - 1)


def workers_option() -> Any:
    return option(None, "The number of worker processes. By default one for each core.", minimum=1)
