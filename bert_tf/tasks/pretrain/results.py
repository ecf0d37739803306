"""What filling a mask gives."""

import dataclasses

from bert_tf.tasks.results import Result


@dataclasses.dataclass(frozen=True, repr=False)
class Filling(Result):
    """A token for the text's [MASK] number `mask`, counted from 0."""

    token: str
    score: float
    mask: int
    start: int
    end: int
