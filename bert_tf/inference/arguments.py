"""Checks what callers give a loaded model: one input, a collection, or an iterator of any size."""

import itertools
import numbers
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence, Set, Sized
from typing import Any, Concatenate, ParamSpec, Protocol, TypeVar, cast, overload

from more_itertools import chunked

from bert_tf.base.errors import UserError
from bert_tf.tasks.task import Task, as_text

_In = TypeVar("_In", contravariant=True)
_Rest = ParamSpec("_Rest")
_Out = TypeVar("_Out")

# Numbers of layers or heads: in a list, or in one string and joined by commas.
Numbers = str | int | Sequence[int]

_READ_AHEAD = 256


class _OneOrMany(Protocol[_In, _Rest, _Out]):
    @overload
    def __call__(self, one: _In, /, *args: _Rest.args, **kwargs: _Rest.kwargs) -> _Out: ...
    @overload
    def __call__(
        self, many: Iterator[_In | list[str]], /, *args: _Rest.args, **kwargs: _Rest.kwargs
    ) -> Iterator[_Out]: ...
    @overload
    def __call__(
        self, many: Collection[_In | list[str]], /, *args: _Rest.args, **kwargs: _Rest.kwargs
    ) -> list[_Out]: ...


def one_or_many(
    method: Callable[Concatenate[Any, _In, _Rest], _Out],
) -> _OneOrMany[_In, _Rest, _Out]:
    """Tells type checkers that a method annotated for one input also maps lists and iterators."""
    return cast(_OneOrMany[_In, _Rest, _Out], method)


def map_inputs(
    given: Any,
    task: Task,
    predict: Callable[[list[Any]], Iterable[Any]],
    finish: Callable[[], None] = lambda: None,
) -> Any:
    """Returns a result for one input, a list for a collection, and an iterator for an iterator.

    `predict` gets the task's examples, a batch at a time. `finish` follows the last result.
    """

    def results(examples: Iterable[Any]) -> Iterator[Any]:
        try:
            for batch in chunked(examples, _READ_AHEAD):
                yield from predict(batch)
        finally:  # The caller may drop an iterator before its end.
            finish()

    if task.is_one_input(given):
        [result] = results([task.example_of(given, "The input")])
        return result
    _check_collection(given)
    examples = (task.example_of(each, f"Item {number}") for number, each in enumerate(given))
    return list(results(list(examples))) if isinstance(given, Sized) else results(examples)


def zip_inputs(firsts: Any, seconds: Any, as_many: str) -> Iterable[tuple[Any, Any]]:
    """Pairs up two arguments. One text on either side goes with all on the other.

    `as_many` ends the error for sides that differ in length.
    """
    many = [side for side in (firsts, seconds) if not isinstance(side, str)]
    for side in many:
        _check_collection(side)

    def pairs() -> Iterator[tuple[Any, Any]]:
        ended = object()
        for found in itertools.zip_longest(*many, fillvalue=ended):
            if any(each is ended for each in found):
                raise UserError(f"There must be as many {as_many}.")
            yield (
                firsts if isinstance(firsts, str) else found[0],
                seconds if isinstance(seconds, str) else found[-1],
            )

    return list(pairs()) if all(isinstance(side, Sized) for side in many) else pairs()


def as_texts(given: Any, name: str) -> list[str]:
    """Checks a collection of texts. `name` is what to call it in an error."""
    if isinstance(given, str):
        raise UserError(f"{name} must be a list of texts, not one text.")
    _check_collection(given)
    return [as_text(text, f"Item {number} of {name}") for number, text in enumerate(given)]


def _check_collection(given: Any) -> None:
    # A dict or a data frame would yield its column names, and a set has no order to keep.
    unsuited = isinstance(given, bytes | Mapping | Set) or hasattr(given, "columns")
    if unsuited or not isinstance(given, Iterable):
        raise UserError(
            f"Give a text, or a list or iterator of them, not a {type(given).__name__}."
        )


def check_top_k(top_k: Any) -> None:
    if not isinstance(top_k, numbers.Integral) or top_k < 1:
        raise UserError(f"top_k must be a whole number above 0, not {top_k!r}.")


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
