"""What a reader gives."""

import dataclasses

from bert_tf.tasks.results import Result


@dataclasses.dataclass(frozen=True, repr=False)
class Answer(Result):
    """A slice of the context, or "" for no answer.

    `score` is the probability of its start times that of its end. `truncated` says that the end
    of the question was not read; the context always is.
    """

    text: str
    score: float
    start: int
    end: int
    truncated: bool
