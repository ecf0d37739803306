"""Options as frozen dataclasses. A command's flags and a function's arguments both come from them.

A field is a flag (`option`), a value that the program works out (`internal`), or another options
class (`group`). Code reads `options.table.separator`, and users write `--separator`: groups nest,
but names are flat.
"""

import copy
import dataclasses
import difflib
import functools
import inspect
import math
import numbers
import os
import reprlib
import types
import typing
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, ClassVar, Literal, Self

import numpy as np

from bert_tf.base.errors import UserError
from bert_tf.base.logs import get_logger

PathName = str | os.PathLike[str]
# Names, globs or folders: in a list, or in one string and joined by commas.
Patterns = PathName | Sequence[PathName]
# Numbers of layers or heads: in a list, or in one string and joined by commas.
Numbers = str | int | Sequence[int]

REQUIRED: Any = dataclasses.MISSING
# Flags of the original's scripts that have no effect here, with their types.
IGNORED_FLAGS = {
    "use_tpu": bool,
    "master": str,
    "num_tpu_cores": int,
    "use_one_hot_embeddings": bool,
    "verbose_logging": bool,
}

_log = get_logger(__name__)


@dataclasses.dataclass(frozen=True)
class Option:
    """One flag: what `option` says of it, and its field's name, type and class."""

    default: Any
    help: str
    minimum: float | None
    maximum: float | None
    convert: Callable[[Any], Any] | None
    guard: Callable[[Any, str], None] | None
    tag: str | None
    name: str = ""
    annotation: Any = None
    declared_in: type = object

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
        """Returns the value in its plain form, or raises an error that says what it must be."""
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


def option(
    default: Any,
    help: str,
    minimum: float | None = None,
    maximum: float | None = None,
    convert: Callable[[Any], Any] | None = None,
    guard: Callable[[Any, str], None] | None = None,
    tag: str | None = None,
) -> Any:
    """Declares a field that is a flag and an argument.

    `convert` takes what a Python caller may give in place of the annotated type. An option that
    names something to write has a `guard`, which gets all the options and this one's name.
    `tag` lets other code pick out a kind of option, such as those that a resumed run must keep.
    """
    declared = Option(default, help, minimum, maximum, convert, guard, tag)
    return dataclasses.field(default=default, metadata={"option": declared})


def group(options_class: type["Options"], without: Collection[str] = (), **defaults: Any) -> Any:
    """Declares a field that holds other options, whose flags become this class's too.

    Those named in `without` get no flag here. `defaults` replace the group's own.
    """
    if unknown := set(without) - options_class.describe().keys():
        raise TypeError(f"{options_class.__name__} has no flag {', '.join(sorted(unknown))}.")
    default = options_class._with_no_arguments().replace(**defaults)
    return dataclasses.field(default=default, metadata={"without": without})


def internal(default: Any) -> Any:
    """Declares a field that is neither a flag nor an argument. `Options.replace` sets it."""
    return dataclasses.field(default=default, init=False, repr=False)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Options:
    """The base of all options classes. Its methods take flat names, and reach into every group.

    A name that several groups declare is one flag, which sets them all. `given` names the flags
    that the user set, which win over any default.
    """

    given: frozenset[str] = internal(frozenset())
    # These are accepted and dropped, unless the class has a flag of that name.
    ignored_flags: ClassVar[Mapping[str, type]] = {}

    @classmethod
    @functools.cache
    def describe(cls) -> Mapping[str, Option]:
        """Returns every flag by name: the class's own, those it inherits, and its groups'."""
        fields = {field.name: field for field in dataclasses.fields(cls)}
        flags: dict[str, Option] = {}
        for owner in cls.__mro__:
            for name, annotation in inspect.get_annotations(owner).items():
                if name in fields and (declared := fields[name].metadata.get("option")):
                    known = {"name": name, "annotation": annotation, "declared_in": owner}
                    flags.setdefault(name, dataclasses.replace(declared, **known))
        for field in cls._groups():
            defaults = field.default
            for name, value in defaults.values().items():
                if name not in fields and name not in field.metadata["without"]:
                    flag = defaults.describe()[name]
                    flags.setdefault(name, dataclasses.replace(flag, default=value))
        return flags

    @classmethod
    def from_arguments(cls, arguments: Mapping[str, Any], /, **more: Any) -> Self:
        """Checks every name and value, and then the whole. None counts as not given."""
        flags, arguments = cls.describe(), {**arguments, **more}
        for name in cls.ignored_flags.keys() - flags.keys():
            if arguments.pop(name, None) and name == "use_tpu":
                _log.warning("--use_tpu has no effect: this command runs on this machine.")
        _check_names(arguments, list(flags))
        values = {
            name: flags[name].checked(value)
            for name, value in arguments.items()
            if value is not None
        }
        for name, flag in flags.items():
            if flag.is_required and not values.get(name):
                raise UserError(f"--{name} is required.")
        options = cls._with_no_arguments().with_given(**values)
        options._check_all()
        options.check_outputs()
        return options

    def check(self) -> None:
        """Refuses values that do not go together. The groups have been checked before."""

    def check_outputs(self) -> None:
        """Refuses outputs whose writing would destroy something."""
        for name, flag in self.describe().items():
            if flag.guard:
                flag.guard(self, name)

    def values(self) -> dict[str, Any]:
        """Returns every flag's value by name."""
        found = dict(vars(self))
        for field in self._groups():
            for name, value in getattr(self, field.name).values().items():
                if name not in field.metadata["without"]:
                    found.setdefault(name, value)
        return {name: found[name] for name in self.describe()}

    def arguments(self, taken_by: type["Options"] | None = None) -> dict[str, Any]:
        """Returns the values that the user gave, or only those that another class takes too."""
        wanted = self.given & (taken_by or self).describe().keys()
        return {name: value for name, value in self.values().items() if name in wanted}

    def replace(self, **changes: Any) -> Self:
        """Returns a copy in which every field of these names, in any group, has the new value."""
        if unknown := changes.keys() - self._field_names():
            raise TypeError(f"{type(self).__name__} has no option {', '.join(sorted(unknown))}.")
        return self._changed(changes)

    def with_defaults(self, **defaults: Any) -> Self:
        """Returns a copy with these values for the flags that the user did not set."""
        return self.replace(**{n: value for n, value in defaults.items() if n not in self.given})

    def with_given(self, **values: Any) -> Self:
        """Returns a copy with these values, as if the user had set them."""
        return self.replace(**values, given=self.given | values.keys())

    @classmethod
    def _groups(cls) -> list[Any]:
        return [field for field in dataclasses.fields(cls) if "without" in field.metadata]

    @classmethod
    def _with_no_arguments(cls) -> Self:
        """Returns the defaults, the same in every group. A required flag holds `REQUIRED`."""
        own = {f.name: f.default for f in dataclasses.fields(cls) if "without" not in f.metadata}
        options = cls(**dict.fromkeys((name for name in own if own[name] is REQUIRED), REQUIRED))
        return options._changed(own | {name: flag.default for name, flag in cls.describe().items()})

    def _field_names(self) -> set[str]:
        nested = (getattr(self, field.name)._field_names() for field in self._groups())
        return {field.name for field in dataclasses.fields(self)}.union(*nested)

    def _changed(self, changes: Mapping[str, Any]) -> Self:
        changed, own = copy.copy(self), {field.name for field in dataclasses.fields(self)}
        vars(changed).update({name: changes[name] for name in own & changes.keys()})
        vars(changed)["given"] = frozenset(changed.given & self.describe().keys())
        for field in self._groups():
            # A flag of this class must not set a hidden field that only shares its name.
            hidden = self.describe().keys() & set(field.metadata["without"])
            passed = {n: value for n, value in changes.items() if n not in {*hidden, field.name}}
            vars(changed)[field.name] = getattr(changed, field.name)._changed(passed)
        return changed

    def _check_all(self) -> None:
        for field in self._groups():
            getattr(self, field.name)._check_all()
        self.check()


def _check_names(arguments: Mapping[str, Any], known: Sequence[str]) -> None:
    for name in arguments:
        if name not in known:
            longer = [each for each in known if each.endswith(f"_{name}")]
            close = " or ".join(
                f"`{n}`" for n in longer or difflib.get_close_matches(name, known, 1)
            )
            advice = f"Did you mean {close}?" if close else f"It takes {', '.join(known)}."
            raise UserError(f"This call has no argument `{name}`. {advice}")


def seed_option() -> Any:
    return option(12345, "The seed that decides every random draw.", 0, 2**32 - 1, tag="learning")


def workers_option() -> Any:
    return option(None, "The number of worker processes. By default one for each core.", minimum=1)


def read_numbers(given: Numbers | None, flag: str, count: int) -> list[int]:
    """Checks a choice among `count` layers or heads. With nothing given, all are chosen."""
    if given is None:
        return list(range(count))
    text = str(given) if isinstance(given, str | int) else ",".join(map(str, given))
    try:
        chosen = [int(part) for part in text.split(",")]
    except ValueError:
        chosen = []
    if not chosen or not all(-count <= number < count for number in chosen):
        raise UserError(
            f"--{flag}={text}: this model has {count}. Give numbers from 0 to {count - 1}, or "
            f"from -1 for the last to -{count}, joined by commas."
        )
    return chosen
