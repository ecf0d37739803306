"""The one path from raw texts to records, for `adapt` and for texts in memory.

It takes the steps of `prepare_corpus` and `create_pretraining_data`, and gives the same records
each time, so that a run can resume.
"""

import json
import math
from pathlib import Path
from typing import Any

from bert_tf.base import files
from bert_tf.base.errors import UserError, name_some
from bert_tf.base.logs import get_logger
from bert_tf.formats.records import read_table
from bert_tf.formats.sources import Rows
from bert_tf.formats.table import TableOptions
from bert_tf.pretraining_data.corpus import CorpusSummary, write_corpus
from bert_tf.pretraining_data.making import RecordsSummary, make_records
from bert_tf.pretraining_data.options import RecordOptions
from bert_tf.pretraining_data.raw_text import ReadOptions
from bert_tf.tokenization.tokenizer_files import save_tokenizer
from bert_tf.tokenization.wordpiece import Tokenizer

_log = get_logger(__name__)

USUAL_LENGTH = RecordOptions.max_seq_length
_LEAST_SHARE = 0.02
_LEAST_HELD_OUT = 2  # A held-out pair needs another document for its random text.
LEAST_DOCUMENTS = 10


def write_documents(rows: Rows, folder: Path) -> Path:
    """Writes each row's `text` as a document, in a file that `write_corpus` reads."""
    table = read_table(rows, TableOptions(), labelled=False)
    columns = table.header or []
    if "text" not in columns:
        raise UserError(f"{rows} has no column 'text', only {name_some(columns, 8)}.")
    table.check_cells([columns.index("text")], [])
    lines = (json.dumps({"text": text}) + "\n" for text in table.column(columns.index("text")))
    files.write_text(folder / "texts.jsonl", "".join(lines))
    return folder / "texts.jsonl"


def check_can_hold_out(corpus: CorpusSummary, name: object, way_out: str) -> None:
    """Refuses a corpus with too few documents to score a model on some of them."""
    if corpus.documents < LEAST_DOCUMENTS:
        raise UserError(
            f"{name} has {corpus.documents} distinct text(s), too few to hold any out: it takes "
            f"{LEAST_DOCUMENTS}. {way_out}, or give --do_eval=false."
        )


def records_of_corpus(
    corpus: CorpusSummary,
    output_file: Path,
    vocab_file: Path,
    max_seq_length: int,
    held_out_share: float | None,
    max_predictions_per_seq: int | None = None,
    **options: Any,
) -> RecordsSummary:
    """Makes records. Any `held_out_share` is raised to what suffices to score a model."""
    if held_out_share is not None:
        held_out_share = max(held_out_share, _LEAST_SHARE, _LEAST_HELD_OUT / corpus.documents)
    usual_predictions = math.ceil(max_seq_length * RecordOptions.masked_lm_prob)
    record_options = RecordOptions.from_arguments(
        options,
        input_file=corpus.output_file,
        output_file=output_file,
        vocab_file=vocab_file,
        max_seq_length=max_seq_length,
        max_predictions_per_seq=max_predictions_per_seq or usual_predictions,
        eval_fraction=held_out_share,
    )
    return make_records(record_options)


def records_of_rows(
    rows: Rows, scratch: Path, tokenizer: Tokenizer, length: int, hold_out: bool, **options: Any
) -> list[Path]:
    """Takes all these steps for texts in memory. `options` are `create_pretraining_data`'s."""
    folder = scratch / rows.name
    corpus = write_corpus([write_documents(rows, folder)], folder / "corpus.txt", ReadOptions())
    if hold_out:
        check_can_hold_out(corpus, rows, "Give --eval_file")
    vocab_file, share = save_tokenizer(tokenizer, folder), _LEAST_SHARE if hold_out else None
    made = records_of_corpus(corpus, folder / "records", vocab_file, length, share, **options)
    counts = (f"{n:,}" for n in (corpus.documents, corpus.duplicates, made.train.records))
    _log.info("%s: %s documents, without %s duplicate(s), make %s records.", rows, *counts)
    return made.train.files + (made.held_out.files if made.held_out else [])
