"""The options of `run_tagging`."""

import dataclasses

from bert_tf.base.options import option
from bert_tf.formats.columns import Column
from bert_tf.formats.spans import Offsets, offsets_option
from bert_tf.tasks.options import HoldOutOptions, LabelledDataOptions, length_option


@dataclasses.dataclass(frozen=True, kw_only=True)
class TaggedDataOptions(LabelledDataOptions):
    text_column: Column | None = option(
        None, "The words' column or field, by name or by number from 0. By default it is inferred."
    )
    label_column: Column | None = option(
        None, "The tags' column or field, by name or by number from 0. By default it is inferred."
    )
    offsets: Offsets = offsets_option()
    widen_spans: bool = option(
        False, "Widen a character span that starts or ends inside a word to that whole word."
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class TagOptions(TaggedDataOptions, HoldOutOptions):
    max_seq_length: int = length_option(256)
    document_context: bool = option(
        False, "Fill each sequence with the sentences before and after its own."
    )
