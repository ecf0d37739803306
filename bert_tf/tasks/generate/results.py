"""What generating takes and gives."""

import dataclasses
from typing import NamedTuple

from bert_tf.tasks.results import Result


class Example(NamedTuple):
    """Each of `targets` is a right output."""

    source: str
    targets: tuple[str, ...] = ()


@dataclasses.dataclass(frozen=True, repr=False)
class Generation(Result):
    """`score` is the log-probability of `text` over its length to the power of `length_penalty`.

    `truncated` says that the source was too long to read whole, and `reached_max_length` that the
    text was cut off before its end.
    """

    text: str
    score: float
    truncated: bool
    reached_max_length: bool
