"""Gives a function an options class's fields as its arguments, so that they are written once."""

import functools
import inspect
import textwrap
from collections.abc import Callable, Iterable
from typing import Any, ParamSpec, TypeVar, cast

from bert_tf.base import logs
from bert_tf.base.errors import name_arguments
from bert_tf.base.options import Option, Options

_Arguments = ParamSpec("_Arguments")
_Options = TypeVar("_Options", bound=Options)
_Result = TypeVar("_Result")


def takes(
    options_class: Callable[_Arguments, _Options],
) -> Callable[[Callable[[_Options], _Result]], Callable[_Arguments, _Result]]:
    """The function's body gets the arguments checked, as one object."""
    known = cast(type[_Options], options_class)
    signature = inspect.signature(options_class)

    def decorate(body: Callable[[_Options], _Result]) -> Callable[_Arguments, _Result]:
        @functools.wraps(body)
        def function(*args: Any, **kwargs: Any) -> _Result:
            by_position = signature.bind_partial(*args).arguments
            if repeated := by_position.keys() & kwargs.keys():
                raise TypeError(f"{body.__name__}() got {repeated.pop()!r} twice.")
            with logs.showing_progress():
                return body(known.from_arguments({**by_position, **kwargs}))

        returned = inspect.signature(body).return_annotation
        vars(function)["__signature__"] = signature.replace(return_annotation=returned)
        function.__doc__ = f"{inspect.getdoc(body)}\n\n{describe(known.describe().values())}"
        return function

    return decorate


def describe(options: Iterable[Option]) -> str:
    """The options' help, for a docstring."""
    entries = (name_arguments(f"{option.name}: {option.help}") for option in options)
    return "\n".join(textwrap.fill(entry, 96, subsequent_indent="    ") for entry in entries)
