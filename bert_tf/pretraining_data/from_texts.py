"""Makes records of texts in memory, through the same corpus and record steps as for files."""

import dataclasses
import json
import math
from pathlib import Path

from bert_tf.base import files
from bert_tf.base.errors import UserError, name_some
from bert_tf.base.logs import get_logger
from bert_tf.formats.records import read_table
from bert_tf.formats.sources import Rows
from bert_tf.formats.table import TableOptions
from bert_tf.pretraining_data.corpus import write_corpus
from bert_tf.pretraining_data.making import make_records
from bert_tf.pretraining_data.options import RecordOptions
from bert_tf.pretraining_data.raw_text import ReadOptions
from bert_tf.tokenization.tokenizer_files import save_tokenizer
from bert_tf.tokenization.wordpiece import Tokenizer

_log = get_logger(__name__)

_HELD_OUT_SHARE = 0.02
_LEAST_HELD_OUT = 2  # A held-out pair needs another document for its random text.
LEAST_DOCUMENTS = 10


@dataclasses.dataclass(frozen=True)
class RecordMaker:
    """`folder` takes the records, which are the same each time."""

    folder: Path
    tokenizer: Tokenizer
    max_seq_length: int
    max_predictions_per_seq: int | None
    sentence_pairs: bool
    random_seed: int = RecordOptions.random_seed

    def make(self, rows: Rows, for_training: bool, hold_out: bool = False) -> list[Path]:
        """Each row's `text` is a document. Held-out records come last."""
        folder = self.folder / rows.name
        documents = write_documents(rows, folder)
        corpus = write_corpus([documents], folder / "corpus.txt", ReadOptions())
        if hold_out and corpus.documents < LEAST_DOCUMENTS:
            raise UserError(
                f"{rows} has {corpus.documents} distinct text(s), too few to hold any out. "
                "Give --eval_file, or --do_eval=false."
            )
        vocab_file = save_tokenizer(self.tokenizer, folder)
        predictions = math.ceil(self.max_seq_length * RecordOptions.masked_lm_prob)
        options = {
            "input_file": corpus.output_file,
            "output_file": folder / "records",
            "vocab_file": vocab_file,
            "max_seq_length": self.max_seq_length,
            "max_predictions_per_seq": self.max_predictions_per_seq or predictions,
            "sentence_pairs": self.sentence_pairs,
            "random_seed": self.random_seed,
            "dupe_factor": None if for_training else 1,
            "eval_fraction": held_out_share(corpus.documents) if hold_out else None,
        }
        made = make_records(RecordOptions.from_arguments(options))
        _log.info(
            "%s: %s documents, without %s duplicate(s), make %s records.",
            rows,
            f"{corpus.documents:,}",
            f"{corpus.duplicates:,}",
            f"{made.train.records:,}",
        )
        return made.train.files + (made.held_out.files if made.held_out else [])


def held_out_share(documents: int) -> float:
    return max(_HELD_OUT_SHARE, _LEAST_HELD_OUT / documents)


def write_documents(rows: Rows, folder: Path) -> Path:
    table = read_table(rows, TableOptions(), labelled=False)
    columns = table.header or []
    if "text" not in columns:
        raise UserError(f"{rows} has no column 'text', only {name_some(columns, 8)}.")
    table.check_cells([columns.index("text")], [])
    lines = (json.dumps({"text": text}) + "\n" for text in table.column(columns.index("text")))
    files.write_text(folder / "texts.jsonl", "".join(lines))
    return folder / "texts.jsonl"
