# Written by docs/generate.py from the code. Do not edit it.
# ruff: noqa: E501
# A text is also a collection of texts, so the overloads for one input and for many overlap.
# mypy: disable-error-code="overload-overlap, override"

from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Literal, overload

import numpy as np

from .base.errors import UserError as UserError
from .base.options import PathName
from .commands.audit import Finding as Finding
from .commands.estimators import TextClassifier as TextClassifier
from .commands.estimators import TextEmbedder as TextEmbedder
from .commands.index import IndexSummary
from .families.config import BertConfig as BertConfig
from .formats.sources import Data
from .inference import model
from .inference.document_index import DocumentIndex as DocumentIndex
from .inference.explaining import Explanation as Explanation
from .inference.explaining import WordWeight as WordWeight
from .inference.model import Entities, TextOrPair
from .inference.open_answers import DocumentAnswer as DocumentAnswer
from .inference.open_answers import PassageHit as PassageHit
from .inference.searching import Index
from .layers.attention import SelfAttention as SelfAttention
from .layers.blocks import DecoderBlock as DecoderBlock
from .layers.blocks import EncoderBlock as EncoderBlock
from .layers.encoder import BertEncoder as BertEncoder
from .layers.encoder import Embeddings as Embeddings
from .layers.encoder import Pooler as Pooler
from .layers.heads import ClassificationHead as ClassificationHead
from .layers.heads import MaskedLMHead as MaskedLMHead
from .layers.models import BertClassifier as BertClassifier
from .layers.models import BertPretrainer as BertPretrainer
from .layers.models import BertReader as BertReader
from .layers.models import BertSeq2Seq as BertSeq2Seq
from .layers.models import BertTagger as BertTagger
from .pretraining_data.corpus import CorpusSummary
from .pretraining_data.making import RecordsSummary
from .pretraining_data.vocabulary import VocabSummary
from .reports.results import Hit as Hit
from .tasks.answer.task import Answer as Answer
from .tasks.classify.task import Classification as Classification
from .tasks.classify.zero_shot import Labels
from .tasks.embed.task import Pooling
from .tasks.generate.task import Generation as Generation
from .tasks.pretrain.task import USUAL_TOP_K
from .tasks.pretrain.task import Filling as Filling
from .tasks.relate.task import Relation as Relation
from .tasks.relate.task import Relations as Relations
from .tasks.tag.task import Entity as Entity
from .tasks.tag.task import Tagging as Tagging
from .tasks.tag.task import Word as Word
from .tokenization.vocabulary import Vocabulary as Vocabulary
from .tokenization.wordpiece import Token as Token
from .tokenization.wordpiece import Tokenizer as Tokenizer

__version__: str

def adapt(
    *,
    input_file: Data,
    vocab_size: int | None = None,
    max_seq_length: int | None = None,
    objective: Literal["mlm+nsp", "mlm", "mlm+sop", "rtd", "plm"] | None = None,
    nsp_weight: float | None = None,
    num_train_steps: int | None = None,
    do_eval: bool | None = None,
    num_workers: int | None = None,
    output_dir: PathName,
    train_batch_size: int | None = None,
    learning_rate: float | None = None,
    adam_bias_correction: bool | None = None,
    stop_at_step: int | None = None,
    eval_every_steps: int | None = None,
    early_stopping_patience: int | None = None,
    gradient_accumulation_steps: int | None = None,
    recompute_activations: bool | None = None,
    save_checkpoints_steps: int | None = None,
    keep_checkpoint_max: int | None = None,
    log_steps: int | None = None,
    random_seed: int | None = None,
    shuffle: bool | None = None,
    init_checkpoint: PathName | None = None,
    bert_config_file: PathName | None = None,
    bert_size: Literal["tiny", "mini", "small", "medium", "base", "large"] | None = None,
    model_type: str | None = None,
    vocab_file: PathName | None = None,
    max_position_embeddings: int | None = None,
    do_lower_case: bool | None = None,
    strip_accents: bool | None = None,
    normalize_nfc: bool | None = None,
    add_tokens: PathName | Sequence[PathName] | None = None,
    precision: Literal["auto", "float32", "bfloat16", "float16"] | None = None,
    compile: Literal["auto", "whole_step", "kernels"] | None = None,
    distribution_strategy: Literal["auto", "one_device", "mirrored", "multi_worker", "tpu"]
    | None = None,
    deterministic: bool | None = None,
    num_cpu_replicas: int | None = None,
    use_tpu: bool | None = None,
    tpu_name: str | None = None,
    tpu_zone: str | None = None,
    gcp_project: str | None = None,
    master: str | None = None,
    iterations_per_loop: int | None = None,
    language: str | None = None,
    input_format: Literal[
        "auto", "paragraphs", "wrapped", "wikiextractor", "wikitext", "jsonl", "parquet", "table"
    ]
    | None = None,
    document_boundary: Literal["auto", "line", "blank_line", "blank_lines", "file"] | None = None,
    text_field: str | None = None,
    skip_bad_lines: bool | None = None,
    encoding: str | None = None,
    recipe: Literal["original", "fast"] | None = None,
    initialization: Literal["original", "neighbours"] | None = None,
    word_initialization: Literal["original", "context"] | None = None,
    decay_proportion: float | None = None,
    dropout: float | None = None,
    num_warmup_steps: int | None = None,
    dynamic_masking: bool | None = None,
    do_whole_word_mask: bool | None = None,
    masked_lm_prob: float | None = None,
    eval_batch_size: int | None = None,
) -> LoadedModel:
    """Goes on pre-training `init_checkpoint` on raw text, or pre-trains a new `bert_size` on it.

    The corpus and the records stay in `output_dir`, and the same call resumes the run."""

def plot_attention(
    model: PathName | LoadedModel,
    text: str,
    *,
    text_pair: str | None = None,
    output_dir: PathName | None = None,
    layers: str | int | Sequence[int] | None = None,
    heads: str | int | Sequence[int] | None = None,
    bert_config_file: PathName | None = None,
    vocab_file: PathName | None = None,
    do_lower_case: bool | None = None,
    normalize_nfc: bool | None = None,
) -> tuple[Path, Path]:
    """Draws a text's attention. Returns the paths of the picture and of the page."""

def audit(
    data: Data,
    *,
    init_checkpoint: PathName | LoadedModel | None = None,
    unlabelled_file: Data | None = None,
    top_k: int | None = None,
    output_file: PathName | None = None,
    problem_type: Literal["single_label", "multi_label"] | None = None,
    random_seed: int | None = None,
    text_column: str | int | None = None,
    text_pair_column: str | int | None = None,
    label_column: str | int | Sequence[str | int] | None = None,
    separator: str | None = None,
    quote_char: str | None = None,
    header: bool | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
    precision: Literal["float32", "bfloat16", "int8"] | None = None,
    engine: Literal["auto", "onnxruntime", "openvino", "tensorflow"] | None = None,
    max_seq_length: int | None = None,
    long_text: Literal["whole", "windows", "truncate", "head_tail"] | None = None,
    version_2_with_negative: bool | None = None,
    null_score_diff_threshold: float | None = None,
    max_answer_length: int | None = None,
    max_distance: int | None = None,
    max_target_length: int | None = None,
    num_beams: int | None = None,
    length_penalty: float | None = None,
    no_repeat_ngram_size: int | None = None,
    bert_config_file: PathName | None = None,
    vocab_file: PathName | None = None,
    do_lower_case: bool | None = None,
    normalize_nfc: bool | None = None,
) -> list[Finding]:
    """Lists the rows most likely to be mislabelled, the worst first.

    With `unlabelled_file` it lists those of its texts that are most worth labelling next."""

def distill(
    teacher: PathName | LoadedModel,
    output_dir: PathName,
    *,
    student_layers: str | int | Sequence[int] | None = None,
    student: PathName | None = None,
    train_file: Data | None = None,
    unlabelled_file: Data | None = None,
    input_format: Literal["auto", "text", "jsonl", "table"] | None = None,
    long_text: Literal["whole", "windows", "truncate", "head_tail"] | None = None,
    max_seq_length: int | None = None,
    temperature: float | None = None,
    dev_file: Data | None = None,
    dev_fraction: float | None = None,
    num_train_epochs: float | None = None,
    num_train_steps: int | None = None,
    warmup_proportion: float | None = None,
    predict_batch_size: int | None = None,
    train_batch_size: int | None = None,
    learning_rate: float | None = None,
    adam_bias_correction: bool | None = None,
    stop_at_step: int | None = None,
    eval_every_steps: int | None = None,
    early_stopping_patience: int | None = None,
    gradient_accumulation_steps: int | None = None,
    recompute_activations: bool | None = None,
    save_checkpoints_steps: int | None = None,
    keep_checkpoint_max: int | None = None,
    log_steps: int | None = None,
    random_seed: int | None = None,
    shuffle: bool | None = None,
    precision: Literal["auto", "float32", "bfloat16", "float16"] | None = None,
    compile: Literal["auto", "whole_step", "kernels"] | None = None,
    distribution_strategy: Literal["auto", "one_device", "mirrored", "multi_worker", "tpu"]
    | None = None,
    deterministic: bool | None = None,
    num_cpu_replicas: int | None = None,
    use_tpu: bool | None = None,
    tpu_name: str | None = None,
    tpu_zone: str | None = None,
    gcp_project: str | None = None,
    master: str | None = None,
    iterations_per_loop: int | None = None,
    offsets: Literal["auto", "characters", "utf16"] | None = None,
    widen_spans: bool | None = None,
    eval_batch_size: int | None = None,
    text_column: str | int | None = None,
    text_pair_column: str | int | None = None,
    label_column: str | int | Sequence[str | int] | None = None,
    separator: str | None = None,
    quote_char: str | None = None,
    header: bool | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
) -> LoadedModel:
    """Trains a student on the teacher's outputs, and returns it. The same call resumes the run.

    Its `scores` also have the `agreement`, and each model's score, weights and speed."""

def extract_features(
    input_file: PathName,
    output_file: PathName,
    init_checkpoint: PathName | LoadedModel,
    *,
    layers: str | int | Sequence[int] | None = None,
    max_seq_length: int | None = None,
    batch_size: int | None = None,
    encoding: str | None = None,
    bert_config_file: PathName | None = None,
    vocab_file: PathName | None = None,
    do_lower_case: bool | None = None,
    normalize_nfc: bool | None = None,
) -> int:
    """Writes a JSON object with the tokens' vectors for each line, and returns their number."""

def create_pretraining_data(
    input_file: PathName | Sequence[PathName],
    output_file: PathName | Sequence[PathName],
    vocab_file: PathName,
    *,
    max_seq_length: int | None = None,
    max_predictions_per_seq: int | None = None,
    masked_lm_prob: float | None = None,
    short_seq_prob: float | None = None,
    do_whole_word_mask: bool | None = None,
    dupe_factor: int | None = None,
    random_seed: int | None = None,
    sentence_pairs: bool | None = None,
    eval_fraction: float | None = None,
    sampling_exponent: float | None = None,
    num_shards: int | None = None,
    num_workers: int | None = None,
    runner: Literal["local", "beam"] | None = None,
    beam_runner: str | None = None,
    beam_arguments: str | Sequence[str] | None = None,
    replay_original: bool | None = None,
    encoding: str | None = None,
    do_lower_case: bool | None = None,
    strip_accents: bool | None = None,
    normalize_nfc: bool | None = None,
    add_tokens: PathName | Sequence[PathName] | None = None,
) -> RecordsSummary:
    """Turns a corpus into pre-training records."""

def prepare_corpus(
    input_file: PathName | Sequence[PathName],
    output_file: PathName,
    *,
    language: str | None = None,
    input_format: Literal[
        "auto", "paragraphs", "wrapped", "wikiextractor", "wikitext", "jsonl", "parquet", "table"
    ]
    | None = None,
    document_boundary: Literal["auto", "line", "blank_line", "blank_lines", "file"] | None = None,
    text_field: str | None = None,
    skip_bad_lines: bool | None = None,
    encoding: str | None = None,
) -> CorpusSummary:
    """Turns raw text into a sentence a line, with a blank line after each document."""

def train_vocab(
    input_file: PathName | Sequence[PathName],
    output_file: PathName,
    *,
    vocab_size: int | None = None,
    do_lower_case: bool | None = None,
    strip_accents: bool | None = None,
    normalize_nfc: bool | None = None,
    sampling_exponent: float | None = None,
    num_workers: int | None = None,
    encoding: str | None = None,
) -> VocabSummary:
    """Learns a WordPiece vocabulary from a corpus."""

def index(
    input_file: Data,
    output_dir: PathName,
    model: PathName | LoadedModel | None = None,
    *,
    remove_missing: bool | None = None,
    passage_length: int | None = None,
    language: str | None = None,
    query_prompt: str | None = None,
    document_prompt: str | None = None,
    precision: Literal["float32", "bfloat16", "int8"] | None = None,
    engine: Literal["auto", "onnxruntime", "openvino", "tensorflow"] | None = None,
    max_seq_length: int | None = None,
    bert_config_file: PathName | None = None,
    vocab_file: PathName | None = None,
    do_lower_case: bool | None = None,
    normalize_nfc: bool | None = None,
    document_boundary: Literal["file", "line", "blank_line", "blank_lines"] | None = None,
    text_column: str | int | None = None,
    id_column: str | int | None = None,
    separator: str | None = None,
    quote_char: str | None = None,
    header: bool | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
) -> IndexSummary:
    """Makes or updates an index of files, folders or rows, which `open_index` then searches."""

def predict(
    model: PathName | LoadedModel,
    input_file: Data | None = None,
    output_file: PathName | None = None,
    *,
    input_format: Literal["auto", "text", "jsonl", "table"] | None = None,
    output_format: Literal["results", "input", "doccano", "prodigy", "label_studio"] | None = None,
    task: str | None = None,
    text_column: str | int | None = None,
    text_pair_column: str | int | None = None,
    labels: Labels | PathName | None = None,
    pooling: Literal["mean", "cls"] | None = None,
    top_k: int | None = None,
    prompt: str | None = None,
    prompt_name: str | None = None,
    tagger: PathName | LoadedModel | None = None,
    offsets: Literal["auto", "characters", "utf16"] | None = None,
    precision: Literal["float32", "bfloat16", "int8"] | None = None,
    engine: Literal["auto", "onnxruntime", "openvino", "tensorflow"] | None = None,
    max_seq_length: int | None = None,
    long_text: Literal["whole", "windows", "truncate", "head_tail"] | None = None,
    version_2_with_negative: bool | None = None,
    null_score_diff_threshold: float | None = None,
    max_answer_length: int | None = None,
    max_distance: int | None = None,
    max_target_length: int | None = None,
    num_beams: int | None = None,
    length_penalty: float | None = None,
    no_repeat_ngram_size: int | None = None,
    bert_config_file: PathName | None = None,
    vocab_file: PathName | None = None,
    do_lower_case: bool | None = None,
    normalize_nfc: bool | None = None,
    separator: str | None = None,
    quote_char: str | None = None,
    header: bool | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
) -> int:
    """Writes a JSON object for each input, in order, and returns their number."""

@overload
def train(
    task: Literal["pretrain"],
    data: Data | None = None,
    *,
    dev: Data | None = None,
    test: Data | None = None,
    init_checkpoint: PathName | LoadedModel | None = None,
    output_dir: PathName | None = None,
    input_file: Data | None = None,
    eval_file: Data | None = None,
    max_seq_length: int | None = None,
    max_predictions_per_seq: int | None = None,
    num_train_steps: int | None = None,
    do_train: bool | None = None,
    do_eval: bool | None = None,
    train_batch_size: int | None = None,
    learning_rate: float | None = None,
    adam_bias_correction: bool | None = None,
    stop_at_step: int | None = None,
    eval_every_steps: int | None = None,
    early_stopping_patience: int | None = None,
    gradient_accumulation_steps: int | None = None,
    recompute_activations: bool | None = None,
    save_checkpoints_steps: int | None = None,
    keep_checkpoint_max: int | None = None,
    log_steps: int | None = None,
    random_seed: int | None = None,
    shuffle: bool | None = None,
    bert_config_file: PathName | None = None,
    bert_size: Literal["tiny", "mini", "small", "medium", "base", "large"] | None = None,
    model_type: str | None = None,
    vocab_file: PathName | None = None,
    max_position_embeddings: int | None = None,
    do_lower_case: bool | None = None,
    strip_accents: bool | None = None,
    normalize_nfc: bool | None = None,
    add_tokens: PathName | Sequence[PathName] | None = None,
    precision: Literal["auto", "float32", "bfloat16", "float16"] | None = None,
    compile: Literal["auto", "whole_step", "kernels"] | None = None,
    distribution_strategy: Literal["auto", "one_device", "mirrored", "multi_worker", "tpu"]
    | None = None,
    deterministic: bool | None = None,
    num_cpu_replicas: int | None = None,
    use_tpu: bool | None = None,
    tpu_name: str | None = None,
    tpu_zone: str | None = None,
    gcp_project: str | None = None,
    master: str | None = None,
    iterations_per_loop: int | None = None,
    recipe: Literal["original", "fast"] | None = None,
    initialization: Literal["original", "neighbours"] | None = None,
    word_initialization: Literal["original", "context"] | None = None,
    decay_proportion: float | None = None,
    dropout: float | None = None,
    num_warmup_steps: int | None = None,
    dynamic_masking: bool | None = None,
    do_whole_word_mask: bool | None = None,
    masked_lm_prob: float | None = None,
    max_eval_steps: int | None = None,
    objective: Literal["mlm+nsp", "mlm", "mlm+sop", "rtd", "plm"] | None = None,
    nsp_weight: float | None = None,
    eval_batch_size: int | None = None,
) -> LoadedModel:
    """Trains a model, scores it on held-out data, and returns it."""

@overload
def train(
    task: Literal["classify"],
    data: Data | None = None,
    *,
    dev: Data | None = None,
    test: Data | None = None,
    init_checkpoint: PathName | LoadedModel | None = None,
    output_dir: PathName | None = None,
    problem_type: Literal["single_label", "multi_label", "regression"] | None = None,
    class_weights: Literal["none", "balanced"] | None = None,
    few_shot: bool | None = None,
    calibrate: bool | None = None,
    target_accuracy: float | None = None,
    labels: Labels | PathName | None = None,
    long_text: Literal["whole", "windows", "truncate", "head_tail"] | None = None,
    task_name: str | None = None,
    data_dir: PathName | None = None,
    language: str | None = None,
    train_file: Data | None = None,
    dev_file: Data | None = None,
    test_file: Data | None = None,
    dev_fraction: float | None = None,
    max_train_examples: int | None = None,
    defaults: Literal["fitted", "original"] | None = None,
    max_seq_length: int | None = None,
    num_train_epochs: float | None = None,
    num_train_steps: int | None = None,
    warmup_proportion: float | None = None,
    do_predict: bool | None = None,
    predict_batch_size: int | None = None,
    do_train: bool | None = None,
    do_eval: bool | None = None,
    train_batch_size: int | None = None,
    learning_rate: float | None = None,
    adam_bias_correction: bool | None = None,
    stop_at_step: int | None = None,
    eval_every_steps: int | None = None,
    early_stopping_patience: int | None = None,
    gradient_accumulation_steps: int | None = None,
    recompute_activations: bool | None = None,
    save_checkpoints_steps: int | None = None,
    keep_checkpoint_max: int | None = None,
    log_steps: int | None = None,
    random_seed: int | None = None,
    shuffle: bool | None = None,
    bert_config_file: PathName | None = None,
    bert_size: Literal["tiny", "mini", "small", "medium", "base", "large"] | None = None,
    model_type: str | None = None,
    vocab_file: PathName | None = None,
    max_position_embeddings: int | None = None,
    do_lower_case: bool | None = None,
    strip_accents: bool | None = None,
    normalize_nfc: bool | None = None,
    add_tokens: PathName | Sequence[PathName] | None = None,
    precision: Literal["auto", "float32", "bfloat16", "float16"] | None = None,
    compile: Literal["auto", "whole_step", "kernels"] | None = None,
    distribution_strategy: Literal["auto", "one_device", "mirrored", "multi_worker", "tpu"]
    | None = None,
    deterministic: bool | None = None,
    num_cpu_replicas: int | None = None,
    use_tpu: bool | None = None,
    tpu_name: str | None = None,
    tpu_zone: str | None = None,
    gcp_project: str | None = None,
    master: str | None = None,
    iterations_per_loop: int | None = None,
    eval_batch_size: int | None = None,
    text_column: str | int | None = None,
    text_pair_column: str | int | None = None,
    label_column: str | int | Sequence[str | int] | None = None,
    separator: str | None = None,
    quote_char: str | None = None,
    header: bool | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
) -> LoadedModel:
    """Trains a model, scores it on held-out data, and returns it."""

@overload
def train(
    task: Literal["tag"],
    data: Data | None = None,
    *,
    dev: Data | None = None,
    test: Data | None = None,
    init_checkpoint: PathName | LoadedModel | None = None,
    output_dir: PathName | None = None,
    max_seq_length: int | None = None,
    document_context: bool | None = None,
    train_file: Data | None = None,
    dev_file: Data | None = None,
    test_file: Data | None = None,
    dev_fraction: float | None = None,
    max_train_examples: int | None = None,
    defaults: Literal["fitted", "original"] | None = None,
    num_train_epochs: float | None = None,
    num_train_steps: int | None = None,
    warmup_proportion: float | None = None,
    do_predict: bool | None = None,
    predict_batch_size: int | None = None,
    do_train: bool | None = None,
    do_eval: bool | None = None,
    train_batch_size: int | None = None,
    learning_rate: float | None = None,
    adam_bias_correction: bool | None = None,
    stop_at_step: int | None = None,
    eval_every_steps: int | None = None,
    early_stopping_patience: int | None = None,
    gradient_accumulation_steps: int | None = None,
    recompute_activations: bool | None = None,
    save_checkpoints_steps: int | None = None,
    keep_checkpoint_max: int | None = None,
    log_steps: int | None = None,
    random_seed: int | None = None,
    shuffle: bool | None = None,
    bert_config_file: PathName | None = None,
    bert_size: Literal["tiny", "mini", "small", "medium", "base", "large"] | None = None,
    model_type: str | None = None,
    vocab_file: PathName | None = None,
    max_position_embeddings: int | None = None,
    do_lower_case: bool | None = None,
    strip_accents: bool | None = None,
    normalize_nfc: bool | None = None,
    add_tokens: PathName | Sequence[PathName] | None = None,
    precision: Literal["auto", "float32", "bfloat16", "float16"] | None = None,
    compile: Literal["auto", "whole_step", "kernels"] | None = None,
    distribution_strategy: Literal["auto", "one_device", "mirrored", "multi_worker", "tpu"]
    | None = None,
    deterministic: bool | None = None,
    num_cpu_replicas: int | None = None,
    use_tpu: bool | None = None,
    tpu_name: str | None = None,
    tpu_zone: str | None = None,
    gcp_project: str | None = None,
    master: str | None = None,
    iterations_per_loop: int | None = None,
    widen_spans: bool | None = None,
    eval_batch_size: int | None = None,
    text_column: str | int | None = None,
    label_column: str | int | None = None,
    offsets: Literal["auto", "characters", "utf16"] | None = None,
    encoding: str | None = None,
) -> LoadedModel:
    """Trains a model, scores it on held-out data, and returns it."""

@overload
def train(
    task: Literal["relate"],
    data: Data | None = None,
    *,
    dev: Data | None = None,
    test: Data | None = None,
    init_checkpoint: PathName | LoadedModel | None = None,
    output_dir: PathName | None = None,
    no_relation_label: str | None = None,
    max_distance: int | None = None,
    train_file: Data | None = None,
    dev_file: Data | None = None,
    test_file: Data | None = None,
    dev_fraction: float | None = None,
    max_train_examples: int | None = None,
    defaults: Literal["fitted", "original"] | None = None,
    max_seq_length: int | None = None,
    num_train_epochs: float | None = None,
    num_train_steps: int | None = None,
    warmup_proportion: float | None = None,
    do_predict: bool | None = None,
    predict_batch_size: int | None = None,
    do_train: bool | None = None,
    do_eval: bool | None = None,
    train_batch_size: int | None = None,
    learning_rate: float | None = None,
    adam_bias_correction: bool | None = None,
    stop_at_step: int | None = None,
    eval_every_steps: int | None = None,
    early_stopping_patience: int | None = None,
    gradient_accumulation_steps: int | None = None,
    recompute_activations: bool | None = None,
    save_checkpoints_steps: int | None = None,
    keep_checkpoint_max: int | None = None,
    log_steps: int | None = None,
    random_seed: int | None = None,
    shuffle: bool | None = None,
    bert_config_file: PathName | None = None,
    bert_size: Literal["tiny", "mini", "small", "medium", "base", "large"] | None = None,
    model_type: str | None = None,
    vocab_file: PathName | None = None,
    max_position_embeddings: int | None = None,
    do_lower_case: bool | None = None,
    strip_accents: bool | None = None,
    normalize_nfc: bool | None = None,
    add_tokens: PathName | Sequence[PathName] | None = None,
    precision: Literal["auto", "float32", "bfloat16", "float16"] | None = None,
    compile: Literal["auto", "whole_step", "kernels"] | None = None,
    distribution_strategy: Literal["auto", "one_device", "mirrored", "multi_worker", "tpu"]
    | None = None,
    deterministic: bool | None = None,
    num_cpu_replicas: int | None = None,
    use_tpu: bool | None = None,
    tpu_name: str | None = None,
    tpu_zone: str | None = None,
    gcp_project: str | None = None,
    master: str | None = None,
    iterations_per_loop: int | None = None,
    eval_batch_size: int | None = None,
    text_column: str | int | None = None,
    label_column: str | int | None = None,
    offsets: Literal["auto", "characters", "utf16"] | None = None,
    separator: str | None = None,
    quote_char: str | None = None,
    header: bool | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
) -> LoadedModel:
    """Trains a model, scores it on held-out data, and returns it."""

@overload
def train(
    task: Literal["answer"],
    data: Data | None = None,
    *,
    dev: Data | None = None,
    test: Data | None = None,
    init_checkpoint: PathName | LoadedModel | None = None,
    output_dir: PathName | None = None,
    train_file: Data | None = None,
    predict_file: Data | None = None,
    max_seq_length: int | None = None,
    doc_stride: int | None = None,
    max_query_length: int | None = None,
    n_best_size: int | None = None,
    max_answer_length: int | None = None,
    version_2_with_negative: bool | None = None,
    null_score_diff_threshold: float | None = None,
    dev_file: Data | None = None,
    max_train_examples: int | None = None,
    num_train_epochs: float | None = None,
    num_train_steps: int | None = None,
    warmup_proportion: float | None = None,
    do_predict: bool | None = None,
    predict_batch_size: int | None = None,
    do_train: bool | None = None,
    do_eval: bool | None = None,
    train_batch_size: int | None = None,
    learning_rate: float | None = None,
    adam_bias_correction: bool | None = None,
    stop_at_step: int | None = None,
    eval_every_steps: int | None = None,
    early_stopping_patience: int | None = None,
    gradient_accumulation_steps: int | None = None,
    recompute_activations: bool | None = None,
    save_checkpoints_steps: int | None = None,
    keep_checkpoint_max: int | None = None,
    log_steps: int | None = None,
    random_seed: int | None = None,
    shuffle: bool | None = None,
    bert_config_file: PathName | None = None,
    bert_size: Literal["tiny", "mini", "small", "medium", "base", "large"] | None = None,
    model_type: str | None = None,
    vocab_file: PathName | None = None,
    max_position_embeddings: int | None = None,
    do_lower_case: bool | None = None,
    strip_accents: bool | None = None,
    normalize_nfc: bool | None = None,
    add_tokens: PathName | Sequence[PathName] | None = None,
    precision: Literal["auto", "float32", "bfloat16", "float16"] | None = None,
    compile: Literal["auto", "whole_step", "kernels"] | None = None,
    distribution_strategy: Literal["auto", "one_device", "mirrored", "multi_worker", "tpu"]
    | None = None,
    deterministic: bool | None = None,
    num_cpu_replicas: int | None = None,
    use_tpu: bool | None = None,
    tpu_name: str | None = None,
    tpu_zone: str | None = None,
    gcp_project: str | None = None,
    master: str | None = None,
    iterations_per_loop: int | None = None,
    eval_batch_size: int | None = None,
    encoding: str | None = None,
) -> LoadedModel:
    """Trains a model, scores it on held-out data, and returns it."""

@overload
def train(
    task: Literal["generate"],
    data: Data | None = None,
    *,
    dev: Data | None = None,
    test: Data | None = None,
    init_checkpoint: PathName | LoadedModel | None = None,
    output_dir: PathName | None = None,
    train_target_file: PathName | None = None,
    dev_target_file: PathName | None = None,
    decoder_layers: int | None = None,
    position_embeddings: Literal["learned", "sinusoidal"] | None = None,
    vocab_size: int | None = None,
    dropout: float | None = None,
    label_smoothing: float | None = None,
    train_file: Data | None = None,
    dev_file: Data | None = None,
    test_file: Data | None = None,
    dev_fraction: float | None = None,
    max_train_examples: int | None = None,
    defaults: Literal["fitted", "original"] | None = None,
    max_seq_length: int | None = None,
    num_train_epochs: float | None = None,
    num_train_steps: int | None = None,
    warmup_proportion: float | None = None,
    do_predict: bool | None = None,
    predict_batch_size: int | None = None,
    do_train: bool | None = None,
    do_eval: bool | None = None,
    train_batch_size: int | None = None,
    learning_rate: float | None = None,
    adam_bias_correction: bool | None = None,
    stop_at_step: int | None = None,
    eval_every_steps: int | None = None,
    early_stopping_patience: int | None = None,
    gradient_accumulation_steps: int | None = None,
    recompute_activations: bool | None = None,
    save_checkpoints_steps: int | None = None,
    keep_checkpoint_max: int | None = None,
    log_steps: int | None = None,
    random_seed: int | None = None,
    shuffle: bool | None = None,
    bert_config_file: PathName | None = None,
    bert_size: Literal["tiny", "mini", "small", "medium", "base", "large"] | None = None,
    model_type: str | None = None,
    vocab_file: PathName | None = None,
    max_position_embeddings: int | None = None,
    do_lower_case: bool | None = None,
    strip_accents: bool | None = None,
    normalize_nfc: bool | None = None,
    add_tokens: PathName | Sequence[PathName] | None = None,
    precision: Literal["auto", "float32", "bfloat16", "float16"] | None = None,
    compile: Literal["auto", "whole_step", "kernels"] | None = None,
    distribution_strategy: Literal["auto", "one_device", "mirrored", "multi_worker", "tpu"]
    | None = None,
    deterministic: bool | None = None,
    num_cpu_replicas: int | None = None,
    use_tpu: bool | None = None,
    tpu_name: str | None = None,
    tpu_zone: str | None = None,
    gcp_project: str | None = None,
    master: str | None = None,
    iterations_per_loop: int | None = None,
    eval_batch_size: int | None = None,
    source_column: str | int | None = None,
    target_column: str | int | None = None,
    target_lists: Literal["alternatives", "sentences"] | None = None,
    separator: str | None = None,
    quote_char: str | None = None,
    header: bool | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
    max_target_length: int | None = None,
    num_beams: int | None = None,
    length_penalty: float | None = None,
    no_repeat_ngram_size: int | None = None,
) -> LoadedModel:
    """Trains a model, scores it on held-out data, and returns it."""

@overload
def train(
    task: Literal["embed"],
    data: Data | None = None,
    *,
    dev: Data | None = None,
    test: Data | None = None,
    init_checkpoint: PathName | LoadedModel | None = None,
    output_dir: PathName | None = None,
    pooling: Literal["mean", "cls"] | None = None,
    query_prompt: str | None = None,
    document_prompt: str | None = None,
    hard_negatives: int | None = None,
    train_file: Data | None = None,
    dev_file: Data | None = None,
    dev_fraction: float | None = None,
    max_train_examples: int | None = None,
    defaults: Literal["fitted", "original"] | None = None,
    max_seq_length: int | None = None,
    num_train_epochs: float | None = None,
    num_train_steps: int | None = None,
    warmup_proportion: float | None = None,
    do_train: bool | None = None,
    do_eval: bool | None = None,
    train_batch_size: int | None = None,
    learning_rate: float | None = None,
    adam_bias_correction: bool | None = None,
    stop_at_step: int | None = None,
    eval_every_steps: int | None = None,
    early_stopping_patience: int | None = None,
    gradient_accumulation_steps: int | None = None,
    recompute_activations: bool | None = None,
    save_checkpoints_steps: int | None = None,
    keep_checkpoint_max: int | None = None,
    log_steps: int | None = None,
    random_seed: int | None = None,
    shuffle: bool | None = None,
    bert_config_file: PathName | None = None,
    bert_size: Literal["tiny", "mini", "small", "medium", "base", "large"] | None = None,
    model_type: str | None = None,
    vocab_file: PathName | None = None,
    max_position_embeddings: int | None = None,
    do_lower_case: bool | None = None,
    strip_accents: bool | None = None,
    normalize_nfc: bool | None = None,
    add_tokens: PathName | Sequence[PathName] | None = None,
    precision: Literal["auto", "float32", "bfloat16", "float16"] | None = None,
    compile: Literal["auto", "whole_step", "kernels"] | None = None,
    distribution_strategy: Literal["auto", "one_device", "mirrored", "multi_worker", "tpu"]
    | None = None,
    deterministic: bool | None = None,
    num_cpu_replicas: int | None = None,
    use_tpu: bool | None = None,
    tpu_name: str | None = None,
    tpu_zone: str | None = None,
    gcp_project: str | None = None,
    master: str | None = None,
    iterations_per_loop: int | None = None,
    eval_batch_size: int | None = None,
    text_column: str | int | None = None,
    text_pair_column: str | int | None = None,
    negative_column: str | int | None = None,
    label_column: str | int | None = None,
    positive_label: str | None = None,
    negative_label: str | None = None,
    corpus: Data | None = None,
    queries: Data | None = None,
    id_column: str | int | None = None,
    query_column: str | int | None = None,
    query_id_column: str | int | None = None,
    line_ids: bool | None = None,
    separator: str | None = None,
    quote_char: str | None = None,
    header: bool | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
) -> LoadedModel:
    """Trains a model, scores it on held-out data, and returns it."""

@overload
def train(
    task: Literal["rerank"],
    data: Data | None = None,
    *,
    dev: Data | None = None,
    test: Data | None = None,
    init_checkpoint: PathName | LoadedModel | None = None,
    output_dir: PathName | None = None,
    hard_negatives: int | None = None,
    train_file: Data | None = None,
    dev_file: Data | None = None,
    dev_fraction: float | None = None,
    max_train_examples: int | None = None,
    defaults: Literal["fitted", "original"] | None = None,
    max_seq_length: int | None = None,
    num_train_epochs: float | None = None,
    num_train_steps: int | None = None,
    warmup_proportion: float | None = None,
    do_train: bool | None = None,
    do_eval: bool | None = None,
    train_batch_size: int | None = None,
    learning_rate: float | None = None,
    adam_bias_correction: bool | None = None,
    stop_at_step: int | None = None,
    eval_every_steps: int | None = None,
    early_stopping_patience: int | None = None,
    gradient_accumulation_steps: int | None = None,
    recompute_activations: bool | None = None,
    save_checkpoints_steps: int | None = None,
    keep_checkpoint_max: int | None = None,
    log_steps: int | None = None,
    random_seed: int | None = None,
    shuffle: bool | None = None,
    bert_config_file: PathName | None = None,
    bert_size: Literal["tiny", "mini", "small", "medium", "base", "large"] | None = None,
    model_type: str | None = None,
    vocab_file: PathName | None = None,
    max_position_embeddings: int | None = None,
    do_lower_case: bool | None = None,
    strip_accents: bool | None = None,
    normalize_nfc: bool | None = None,
    add_tokens: PathName | Sequence[PathName] | None = None,
    precision: Literal["auto", "float32", "bfloat16", "float16"] | None = None,
    compile: Literal["auto", "whole_step", "kernels"] | None = None,
    distribution_strategy: Literal["auto", "one_device", "mirrored", "multi_worker", "tpu"]
    | None = None,
    deterministic: bool | None = None,
    num_cpu_replicas: int | None = None,
    use_tpu: bool | None = None,
    tpu_name: str | None = None,
    tpu_zone: str | None = None,
    gcp_project: str | None = None,
    master: str | None = None,
    iterations_per_loop: int | None = None,
    rerank_depth: int | None = None,
    eval_batch_size: int | None = None,
    text_column: str | int | None = None,
    text_pair_column: str | int | None = None,
    negative_column: str | int | None = None,
    label_column: str | int | None = None,
    positive_label: str | None = None,
    negative_label: str | None = None,
    corpus: Data | None = None,
    queries: Data | None = None,
    id_column: str | int | None = None,
    query_column: str | int | None = None,
    query_id_column: str | int | None = None,
    line_ids: bool | None = None,
    separator: str | None = None,
    quote_char: str | None = None,
    header: bool | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
) -> LoadedModel:
    """Trains a model, scores it on held-out data, and returns it."""

@overload
def train(
    task: str,
    data: Data | None = None,
    *,
    dev: Data | None = None,
    test: Data | None = None,
    init_checkpoint: PathName | LoadedModel | None = None,
    output_dir: PathName | None = None,
    max_seq_length: int | None = None,
    num_train_steps: int | None = None,
    do_train: bool | None = None,
    do_eval: bool | None = None,
    train_batch_size: int | None = None,
    learning_rate: float | None = None,
    adam_bias_correction: bool | None = None,
    stop_at_step: int | None = None,
    eval_every_steps: int | None = None,
    early_stopping_patience: int | None = None,
    gradient_accumulation_steps: int | None = None,
    recompute_activations: bool | None = None,
    save_checkpoints_steps: int | None = None,
    keep_checkpoint_max: int | None = None,
    log_steps: int | None = None,
    random_seed: int | None = None,
    shuffle: bool | None = None,
    bert_config_file: PathName | None = None,
    bert_size: Literal["tiny", "mini", "small", "medium", "base", "large"] | None = None,
    model_type: str | None = None,
    vocab_file: PathName | None = None,
    max_position_embeddings: int | None = None,
    do_lower_case: bool | None = None,
    strip_accents: bool | None = None,
    normalize_nfc: bool | None = None,
    add_tokens: PathName | Sequence[PathName] | None = None,
    precision: Literal["auto", "float32", "bfloat16", "float16"] | None = None,
    compile: Literal["auto", "whole_step", "kernels"] | None = None,
    distribution_strategy: Literal["auto", "one_device", "mirrored", "multi_worker", "tpu"]
    | None = None,
    deterministic: bool | None = None,
    num_cpu_replicas: int | None = None,
    use_tpu: bool | None = None,
    tpu_name: str | None = None,
    tpu_zone: str | None = None,
    gcp_project: str | None = None,
    master: str | None = None,
    iterations_per_loop: int | None = None,
    eval_batch_size: int | None = None,
) -> LoadedModel:
    """Trains a model, scores it on held-out data, and returns it."""

def open_index(
    index: PathName,
    model: PathName | LoadedModel | None = None,
    *,
    precision: Literal["float32", "bfloat16", "int8"] | None = None,
    engine: Literal["auto", "onnxruntime", "openvino", "tensorflow"] | None = None,
    max_seq_length: int | None = None,
    long_text: Literal["whole", "windows", "truncate", "head_tail"] | None = None,
    version_2_with_negative: bool | None = None,
    null_score_diff_threshold: float | None = None,
    max_answer_length: int | None = None,
    max_distance: int | None = None,
    max_target_length: int | None = None,
    num_beams: int | None = None,
    length_penalty: float | None = None,
    no_repeat_ngram_size: int | None = None,
    bert_config_file: PathName | None = None,
    vocab_file: PathName | None = None,
    do_lower_case: bool | None = None,
    normalize_nfc: bool | None = None,
) -> DocumentIndex:
    """Opens the folder that `index` has written. `model` is its embedder, if that has moved.

    The other arguments are those of `load`, for any reader or reranker that is given by name."""

class LoadedModel(model.LoadedModel):
    """A trained model, which several threads may call at once.

    Each method that predicts gives one result for one input, a list for a list, and an iterator
    for an iterator. `scores` holds the held-out scores of a model that `train` has just made."""
    @overload
    def classify(self, texts: TextOrPair, labels: Labels | None = None) -> Classification:
        """Classifies or scores a text, or a pair as a tuple of two texts.

        An embedding or an entailment model needs `labels`: names, or a description for each name."""
    @overload
    def classify(
        self, texts: Collection[TextOrPair], labels: Labels | None = None
    ) -> list[Classification]:
        """Classifies or scores a text, or a pair as a tuple of two texts.

        An embedding or an entailment model needs `labels`: names, or a description for each name."""
    @overload
    def classify(
        self, texts: Iterable[TextOrPair], labels: Labels | None = None
    ) -> Iterator[Classification]:
        """Classifies or scores a text, or a pair as a tuple of two texts.

        An embedding or an entailment model needs `labels`: names, or a description for each name."""
    @overload
    def explain(self, texts: TextOrPair, label: str | None = None) -> Explanation:
        """Says how far each word pushes a classifier to `label`, by default to its own answer."""
    @overload
    def explain(self, texts: Collection[TextOrPair], label: str | None = None) -> list[Explanation]:
        """Says how far each word pushes a classifier to `label`, by default to its own answer."""
    @overload
    def explain(
        self, texts: Iterable[TextOrPair], label: str | None = None
    ) -> Iterator[Explanation]:
        """Says how far each word pushes a classifier to `label`, by default to its own answer."""
    @overload
    def tag(self, texts: str) -> Tagging:
        """Tags each word, and finds the entities.

        An item of a list may be a list of words. Its offsets count one space between them."""
    @overload
    def tag(self, texts: Collection[str | list[str]]) -> list[Tagging]:
        """Tags each word, and finds the entities.

        An item of a list may be a list of words. Its offsets count one space between them."""
    @overload
    def tag(self, texts: Iterable[str | list[str]]) -> Iterator[Tagging]:
        """Tags each word, and finds the entities.

        An item of a list may be a list of words. Its offsets count one space between them."""
    @overload
    def relate(self, text: str | Tagging, entities: Entities | None = None) -> Relations:
        """Finds the relations among `entities`: a tagger's result, or spans as (start, end, type).

        Without them, `text` is itself a tagger's result, or has one pair in <e1> and <e2>."""
    @overload
    def relate(
        self, text: Collection[str | Tagging], entities: Collection[Entities] | None = None
    ) -> list[Relations]:
        """Finds the relations among `entities`: a tagger's result, or spans as (start, end, type).

        Without them, `text` is itself a tagger's result, or has one pair in <e1> and <e2>."""
    @overload
    def relate(
        self, text: Iterable[str | Tagging], entities: Iterable[Entities] | None = None
    ) -> Iterator[Relations]:
        """Finds the relations among `entities`: a tagger's result, or spans as (start, end, type).

        Without them, `text` is itself a tagger's result, or has one pair in <e1> and <e2>."""
    @overload
    def answer(self, question: str, context: str, top_k: None = None) -> Answer:
        """Finds the answer in the context. One text on either side goes with all on the other.

        With `top_k`, each question gets a list of up to so many answers, the best first."""
    @overload
    def answer(self, question: str, context: str, top_k: int) -> list[Answer]:
        """Finds the answer in the context. One text on either side goes with all on the other.

        With `top_k`, each question gets a list of up to so many answers, the best first."""
    @overload
    def answer(
        self, question: Collection[str], context: Collection[str], top_k: None = None
    ) -> list[Answer]:
        """Finds the answer in the context. One text on either side goes with all on the other.

        With `top_k`, each question gets a list of up to so many answers, the best first."""
    @overload
    def answer(
        self, question: Collection[str], context: Collection[str], top_k: int
    ) -> list[list[Answer]]:
        """Finds the answer in the context. One text on either side goes with all on the other.

        With `top_k`, each question gets a list of up to so many answers, the best first."""
    @overload
    def answer(
        self, question: Iterable[str], context: Iterable[str], top_k: None = None
    ) -> Iterator[Answer]:
        """Finds the answer in the context. One text on either side goes with all on the other.

        With `top_k`, each question gets a list of up to so many answers, the best first."""
    @overload
    def answer(
        self, question: Iterable[str], context: Iterable[str], top_k: int
    ) -> Iterator[list[Answer]]:
        """Finds the answer in the context. One text on either side goes with all on the other.

        With `top_k`, each question gets a list of up to so many answers, the best first."""
    @overload
    def generate(
        self,
        texts: str,
        num_beams: int | None = None,
        max_length: int | None = None,
        *,
        length_penalty: float | None = None,
        no_repeat_ngram_size: int | None = None,
    ) -> Generation:
        """Generates an output of up to `max_length` tokens, by a search with `num_beams`.

        What is not given is as the model was saved: usually 4 beams, and a length that fits its
        training targets."""
    @overload
    def generate(
        self,
        texts: Collection[str],
        num_beams: int | None = None,
        max_length: int | None = None,
        *,
        length_penalty: float | None = None,
        no_repeat_ngram_size: int | None = None,
    ) -> list[Generation]:
        """Generates an output of up to `max_length` tokens, by a search with `num_beams`.

        What is not given is as the model was saved: usually 4 beams, and a length that fits its
        training targets."""
    @overload
    def generate(
        self,
        texts: Iterable[str],
        num_beams: int | None = None,
        max_length: int | None = None,
        *,
        length_penalty: float | None = None,
        no_repeat_ngram_size: int | None = None,
    ) -> Iterator[Generation]:
        """Generates an output of up to `max_length` tokens, by a search with `num_beams`.

        What is not given is as the model was saved: usually 4 beams, and a length that fits its
        training targets."""
    @overload
    def fill_mask(self, text: str, top_k: int = USUAL_TOP_K) -> list[Filling]:
        """Lists the `top_k` likeliest tokens for the first [MASK], then for the next, and so on."""
    @overload
    def fill_mask(self, text: Collection[str], top_k: int = USUAL_TOP_K) -> list[list[Filling]]:
        """Lists the `top_k` likeliest tokens for the first [MASK], then for the next, and so on."""
    @overload
    def fill_mask(self, text: Iterable[str], top_k: int = USUAL_TOP_K) -> Iterator[list[Filling]]:
        """Lists the `top_k` likeliest tokens for the first [MASK], then for the next, and so on."""
    @overload
    def embed(
        self,
        texts: TextOrPair | Collection[TextOrPair],
        pooling: Pooling | None = None,
        *,
        prompt: str | None = None,
        prompt_name: str | None = None,
    ) -> np.ndarray:
        """Gives the model's own vectors, or else the last layer's mean. A list gives [texts, size].

        `pooling` asks for the plain mean or the [CLS] vector, whatever the model says. `prompt` is
        put before each text, and `prompt_name` picks one of the model's own."""
    @overload
    def embed(
        self,
        texts: Iterable[TextOrPair],
        pooling: Pooling | None = None,
        *,
        prompt: str | None = None,
        prompt_name: str | None = None,
    ) -> Iterator[np.ndarray]:
        """Gives the model's own vectors, or else the last layer's mean. A list gives [texts, size].

        `pooling` asks for the plain mean or the [CLS] vector, whatever the model says. `prompt` is
        put before each text, and `prompt_name` picks one of the model's own."""
    @overload
    def search(
        self,
        queries: str,
        corpus: Iterable[str] | Index | np.ndarray,
        top_k: int = 10,
        *,
        query_prompt: str | None = None,
        document_prompt: str | None = None,
    ) -> list[Hit]:
        """Finds each query's `top_k` hits, best first. The prompts are by default the model's own.

        `corpus` is texts or, to search them more than once, their `index`. It may be vectors too."""
    @overload
    def search(
        self,
        queries: Iterable[str],
        corpus: Iterable[str] | Index | np.ndarray,
        top_k: int = 10,
        *,
        query_prompt: str | None = None,
        document_prompt: str | None = None,
    ) -> list[list[Hit]]:
        """Finds each query's `top_k` hits, best first. The prompts are by default the model's own.

        `corpus` is texts or, to search them more than once, their `index`. It may be vectors too."""

def load(
    name_or_folder: PathName,
    *,
    precision: Literal["float32", "bfloat16", "int8"] | None = None,
    engine: Literal["auto", "onnxruntime", "openvino", "tensorflow"] | None = None,
    max_seq_length: int | None = None,
    long_text: Literal["whole", "windows", "truncate", "head_tail"] | None = None,
    version_2_with_negative: bool | None = None,
    null_score_diff_threshold: float | None = None,
    max_answer_length: int | None = None,
    max_distance: int | None = None,
    max_target_length: int | None = None,
    num_beams: int | None = None,
    length_penalty: float | None = None,
    no_repeat_ngram_size: int | None = None,
    bert_config_file: PathName | None = None,
    vocab_file: PathName | None = None,
    do_lower_case: bool | None = None,
    normalize_nfc: bool | None = None,
) -> LoadedModel:
    """Loads an output_dir, a Google checkpoint, a Hugging Face folder or name, or an ONNX export.

    Its settings, such as `max_seq_length` or `num_beams`, are as in training unless they are given."""
