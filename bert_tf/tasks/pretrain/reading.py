"""Finds and opens a run's records, and checks that they suit the model."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from bert_tf.checkpoints.plan import ModelPlan, plan_model
from bert_tf.checkpoints.tokenizer_files import Casing, read_vocabulary
from bert_tf.config import BertConfig
from bert_tf.errors import UserError
from bert_tf.io import files
from bert_tf.logs import get_logger
from bert_tf.records import masking
from bert_tf.records.notes import RecordNotes, common_notes
from bert_tf.tasks.pretrain.options import PretrainOptions
from bert_tf.text.tokenizer import Tokenizer

if TYPE_CHECKING:
    from bert_tf.records.batches import Records

_log = get_logger(__name__)


def plan_for_records(options: PretrainOptions, paths: Sequence[Path]) -> ModelPlan:
    """The records' own vocabulary and casing stand in for those that nobody names."""
    notes = common_notes(paths)
    if notes is None:
        return plan_model(options, options.folder)
    made_with = files.named_path(notes.vocab_file)
    still_there = made_with.is_file() and (
        bool(options.vocab_file or options.init_checkpoint or options.add_tokens)
        or read_vocabulary(made_with).fingerprint == notes.vocab_fingerprint
    )
    # Records without NFC do not switch a model's off: `check_tokenizer` refuses them.
    casing = Casing(notes.do_lower_case, notes.strip_accents, notes.normalize_nfc or None)
    return plan_model(options, options.folder, made_with if still_there else None, casing)


def has_next_sentence(config: BertConfig, tokenizer: Tokenizer | None) -> bool:
    """Whether the model was made for that task. Only BERT was."""
    marks_pairs = tokenizer is None or bool(tokenizer.vocabulary.template.second_segment_id)
    return config.family.has_next_sentence and marks_pairs


def check_tokenizer(tokenizer: Tokenizer, paths: Sequence[Path]) -> None:
    notes = common_notes(paths)
    if notes is None:
        return
    if tokenizer.vocabulary.fingerprint != notes.vocab_fingerprint:
        raise UserError(
            f"{paths[0]} was made with another vocabulary ({notes.vocab_file}) than this model's. "
            "Make the records with the model as --vocab_file, and with the same --add_tokens."
        )
    if (tokenizer.do_lower_case, tokenizer.strip_accents) != (
        notes.do_lower_case,
        notes.strip_accents,
    ):
        raise UserError(
            f"{paths[0]} was made with --do_lower_case={notes.do_lower_case} and "
            f"--strip_accents={notes.strip_accents}. Leave those out here."
        )
    if tokenizer.normalize_nfc != notes.normalize_nfc:
        raise UserError(
            f"{paths[0]} was made with --normalize_nfc={notes.normalize_nfc}, unlike this model's "
            "tokenizer. Give the same here, or make the records again."
        )


def open_records(
    paths: Sequence[Path], flag: str, plan: ModelPlan, nsp_weight: float, cache_folder: Path
) -> "Records":
    from bert_tf.records.batches import Records
    from bert_tf.records.index import index_shards

    records = Records(index_shards(paths, cache_folder), flag)
    first = records.shards[0].path
    plan.check_length(records.max_seq_length, f"The max_seq_length of {first}")
    records.check_ids(plan.config)
    if nsp_weight and not any(shard.pairs for shard in records.shards):
        raise UserError(f"{first} holds no sentence pairs. Use it with --nsp_weight=0.")
    random_next = sum(shard.random_next for shard in records.shards) / len(records)
    if nsp_weight and len(records) >= 20 and not 0.1 < random_next < 0.9:
        _log.warning(
            "%.0f%% of the pairs in %s are random. --nsp_weight=0 trains without that task.",
            100 * random_next,
            first.name,
        )
    return records


def dynamic_masker(
    options: PretrainOptions, plan: ModelPlan, records: "Records", notes: RecordNotes | None
) -> masking.Masker:
    if plan.tokenizer is None:
        raise UserError("--dynamic_masking needs --vocab_file, for the ids of [MASK] and others.")
    if records.max_seq_length > masking.LONGEST_SEQUENCE:
        raise UserError(f"--dynamic_masking takes at most {masking.LONGEST_SEQUENCE} tokens.")
    whole_words, share = options.do_whole_word_mask, options.masked_lm_prob
    if whole_words is None:
        whole_words = bool(notes and notes.do_whole_word_mask)
    if share is None:
        share = notes.masked_lm_prob if notes else 0.15
    _log.info("Masking afresh: masked_lm_prob %g, do_whole_word_mask %s.", share, whole_words)
    vocabulary = plan.tokenizer.vocabulary
    return masking.Masker(vocabulary, share, records.max_predictions_per_seq, whole_words)
