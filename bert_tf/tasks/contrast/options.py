"""The options of `run_embedding`."""

import dataclasses
from typing import Literal

from bert_tf.base.errors import UserError
from bert_tf.base.options import PathName, internal, option
from bert_tf.formats.columns import Column
from bert_tf.formats.documents import DocumentOptions
from bert_tf.formats.sources import Rows, data_option
from bert_tf.tasks.options import HoldOutOptions, LabelledDataOptions


@dataclasses.dataclass(frozen=True, kw_only=True)
class EmbedDataOptions(DocumentOptions, LabelledDataOptions):
    text_column: Column | None = option(
        None, "The column of the query or the first text, or of the documents in --corpus."
    )
    text_pair_column: Column | None = option(None, "The column of the text that goes with it.")
    negative_column: Column | None = option(None, "The columns of texts that do not.")
    label_column: Column | None = option(
        None, "The column of a pair's score, or of a label. With none, all pairs belong together."
    )
    positive_label: str | None = option(
        None, "The label of the pairs that belong together. By default it is entailment."
    )
    negative_label: str | None = option(
        None, "The label of the pairs that serve as hard negatives. By default it is contradiction."
    )
    corpus: PathName | Rows | None = data_option(
        "corpus", "Documents with ids. With them the data is relevance judgements, as in BEIR."
    )
    queries: PathName | Rows | None = data_option("queries", "The queries for --corpus, with ids.")

    def check(self) -> None:
        super().check()
        if bool(self.corpus) != bool(self.queries):
            raise UserError("--corpus and --queries go together.")
        if self.negative_label and not self.positive_label:
            raise UserError("--negative_label needs --positive_label.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class EmbedOptions(EmbedDataOptions, HoldOutOptions):
    pooling: Literal["mean", "cls"] | None = option(
        None, "How a text's tokens become one vector. By default as the model has it, or else mean."
    )
    query_prompt: str | None = option(
        None, "Put before each query, and saved with the model. By default the model's own."
    )
    document_prompt: str | None = option(None, "The same for each text that goes with a query.")
    # `predict` and `search` use the trained model.
    test_file: None = internal(None)
    do_predict: bool = internal(False)
    predict_batch_size: int = internal(1)

    def possible_actions(self) -> dict[str, bool]:
        if not (self.train_file or self.dev_file):
            raise UserError("Nothing to do. Give --train_file or --dev_file.")
        return super().possible_actions()
