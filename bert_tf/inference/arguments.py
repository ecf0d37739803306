"""Reads a choice of layers or heads."""

from collections.abc import Sequence

from bert_tf.base.errors import UserError

# Numbers of layers or heads: in a list, or in one string and joined by commas.
Numbers = str | int | Sequence[int]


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
