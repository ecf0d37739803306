"""Lets a method take one example, a collection of them, or an iterator of any length."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Set, Sized
from typing import Any, TypeVar

from bert_tf.base.errors import UserError

_Example = TypeVar("_Example")
_Result = TypeVar("_Result")

READ_AHEAD = 256


def serve(
    given: Any,
    is_one: bool,
    check: Callable[[Any, str], _Example],
    predict: Callable[[list[_Example]], list[_Result]],
    finish: Callable[[], None] = lambda: None,
) -> Any:
    """A result for one, a list for a collection, and an iterator for an iterator.

    `check` takes an example and what to call it in an error. `finish` follows the last result.
    """
    if is_one:
        return list(_in_chunks(iter([check(given, "The input")]), predict, finish))[0]
    check_collection(given)
    examples = (check(each, f"Item {number}") for number, each in enumerate(given))
    if isinstance(given, Sized):
        return list(_in_chunks(iter(list(examples)), predict, finish))
    return _in_chunks(examples, predict, finish)


def _in_chunks(
    examples: Iterator[_Example],
    predict: Callable[[list[_Example]], list[_Result]],
    finish: Callable[[], None],
) -> Iterator[_Result]:
    try:
        while chunk := list(itertools.islice(examples, READ_AHEAD)):
            yield from predict(chunk)
    finally:  # The caller may drop an iterator before its end.
        finish()


def check_collection(given: Any) -> None:
    # A dict or a data frame would yield its column names, and a set has no order to keep.
    unsuited = isinstance(given, bytes | Mapping | Set) or hasattr(given, "columns")
    if unsuited or not isinstance(given, Iterable):
        raise UserError(
            f"Give a text, or a list or iterator of them, not a {type(given).__name__}."
        )


def in_step(firsts: Any, seconds: Any, as_many: str) -> Iterable[tuple[Any, Any]]:
    """Pairs them up. One text on either side goes with all on the other.

    `as_many` ends the error for sides that differ in length.
    """
    many = [side for side in (firsts, seconds) if not isinstance(side, str)]
    for side in many:
        check_collection(side)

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
