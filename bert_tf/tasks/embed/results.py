"""What a search gives."""

import dataclasses

from bert_tf.tasks.results import Result


@dataclasses.dataclass(frozen=True, repr=False)
class Hit(Result):
    """`index` is the text's position among those that were searched. A higher `score` is better."""

    index: int
    score: float
