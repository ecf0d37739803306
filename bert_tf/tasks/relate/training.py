"""The options of `run_relations`."""

import dataclasses
from collections.abc import Sequence

from bert_tf.base.options import option
from bert_tf.formats.columns import Column
from bert_tf.formats.spans import Offsets, offsets_option
from bert_tf.formats.table import TableOptions
from bert_tf.tasks.options import HoldOutOptions, LabelledDataOptions

USUAL_DISTANCE = 50


@dataclasses.dataclass(frozen=True, kw_only=True)
class RelationDataOptions(TableOptions, LabelledDataOptions):
    text_column: Column | None = option(
        None, "The text's column or field, by name or by number from 0. By default it is inferred."
    )
    label_column: Column | None = option(
        None, "A table's column of relations, or a record's field of spans. By default inferred."
    )
    offsets: Offsets = offsets_option()


@dataclasses.dataclass(frozen=True, kw_only=True)
class RelateOptions(RelationDataOptions, HoldOutOptions):
    no_relation_label: str | None = option(
        None,
        "The label that says that two spans are not related. By default it is one such as Other, "
        "no_relation or NA.",
    )
    max_distance: int | None = option(
        None,
        "The most tokens between two entities that may be related, unless they are marked with "
        f"<e1> and <e2>. By default it is {USUAL_DISTANCE}, or what the training relations need.",
        minimum=0,
    )

    @property
    def markers(self) -> Sequence[str]:
        """A pre-trained model already takes these signs for bounds between words."""
        return ("$", "$", "#", "#")
