# Written by docs/generate.py from the options in the code. Do not edit it.
# ruff: noqa: E501

from collections.abc import Sequence
from pathlib import Path
from typing import Literal, overload

from .base.errors import UserError as UserError
from .base.options import PathName
from .families.config import BertConfig as BertConfig
from .formats.sources import Data
from .inference.explaining import Explanation as Explanation
from .inference.explaining import WordWeight as WordWeight
from .inference.model import LoadedModel as LoadedModel
from .layers.blocks import DecoderBlock as DecoderBlock
from .layers.blocks import EncoderBlock as EncoderBlock
from .layers.blocks import SelfAttention as SelfAttention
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
from .pretraining_data.summary import RecordsSummary
from .pretraining_data.vocabulary import VocabSummary
from .reports.results import Hit as Hit
from .tasks.answer.encoding import Answer as Answer
from .tasks.classify.encoding import Classification as Classification
from .tasks.generate.encoding import Generation as Generation
from .tasks.pretrain.task import Filling as Filling
from .tasks.relate.encoding import Relation as Relation
from .tasks.relate.encoding import Relations as Relations
from .tasks.tag.encoding import Entity as Entity
from .tasks.tag.encoding import Tagging as Tagging
from .tasks.tag.encoding import Word as Word
from .tokenization.vocabulary import Vocabulary as Vocabulary
from .tokenization.wordpiece import Token as Token
from .tokenization.wordpiece import Tokenizer as Tokenizer

__version__: str

def adapt(
    *,
    recipe: Literal["fast", "original"] = "fast",
    initialization: Literal["original", "neighbours"] = "original",
    word_initialization: Literal["original", "context"] = "original",
    decay_proportion: float = 1.0,
    dropout: float | None = None,
    num_warmup_steps: int = 10000,
    dynamic_masking: bool = False,
    do_whole_word_mask: bool | None = None,
    masked_lm_prob: float | None = None,
    precision: Literal["auto", "float32", "bfloat16", "float16"] = "auto",
    compile: Literal["auto", "whole_step", "kernels"] = "auto",
    distribution_strategy: Literal[
        "auto", "one_device", "mirrored", "multi_worker", "tpu"
    ] = "auto",
    deterministic: bool = False,
    num_cpu_replicas: int = 1,
    use_tpu: bool = False,
    tpu_name: str | None = None,
    tpu_zone: str | None = None,
    gcp_project: str | None = None,
    master: str | None = None,
    iterations_per_loop: int = 1000,
    do_lower_case: bool | None = None,
    strip_accents: bool | None = None,
    normalize_nfc: bool | None = None,
    add_tokens: PathName | Sequence[PathName] | None = None,
    init_checkpoint: PathName | None = None,
    bert_config_file: PathName | None = None,
    bert_size: Literal["tiny", "mini", "small", "medium", "base", "large"] | None = None,
    vocab_file: PathName | None = None,
    max_position_embeddings: int | None = None,
    eval_batch_size: int = 8,
    output_dir: PathName,
    do_eval: bool = True,
    train_batch_size: int = 32,
    learning_rate: float = 5e-05,
    adam_bias_correction: bool = False,
    stop_at_step: int | None = None,
    eval_every_steps: int | None = None,
    early_stopping_patience: int | None = None,
    gradient_accumulation_steps: int = 1,
    recompute_activations: bool = False,
    save_checkpoints_steps: int = 1000,
    keep_checkpoint_max: int = 5,
    log_steps: int = 100,
    random_seed: int = 12345,
    shuffle: bool = True,
    encoding: str | None = None,
    language: str = "en",
    input_format: Literal[
        "auto", "paragraphs", "wrapped", "wikiextractor", "wikitext", "jsonl", "parquet", "table"
    ] = "auto",
    document_boundary: Literal["auto", "line", "blank_line", "blank_lines", "file"] = "auto",
    text_field: str = "text",
    skip_bad_lines: bool = False,
    input_file: Data,
    vocab_size: int | None = None,
    max_seq_length: int | None = None,
    nsp_weight: float | None = None,
    num_workers: int | None = None,
    num_train_steps: int | None = None,
) -> LoadedModel:
    """Goes on pre-training `init_checkpoint` on raw text, or pre-trains a new `bert_size` on it.

    The corpus and the records stay in `output_dir`, and the same call resumes the run.

    recipe: The defaults for the start, the learning rate, dropout and masking.
    num_train_steps: The step to train up to. By default it follows from the size of the text.
    input_file: Raw text: names, globs or folders, joined by commas.
    vocab_size: The size of the vocabulary to learn for `bert_size`. By default 8,000 for tiny and
        mini, and otherwise 30,000.
    max_seq_length: The number of tokens in a record. By default 128, if the model takes so many.
    nsp_weight: The weight of the next-sentence loss. By default 1, or 0 if the texts are too short
        for sentence pairs.
    do_eval: Hold some of the text out, and score the model on it.
    num_workers: The number of worker processes. By default one for each core.
    language: The text's language code, such as en, de or zh.
    input_format: The layout of the raw text. auto looks at each file.
    document_boundary: What ends a document in plain text. auto takes a blank line, or two where one
        ends each paragraph.
    text_field: The field of JSON Lines, or the column of a table, that holds a document.
    skip_bad_lines: Leave out and count the lines that have bytes which their encoding cannot read.
    encoding: The text files' encoding. By default it is detected.
    output_dir: The folder for checkpoints and results. A run that is started again resumes.
    train_batch_size: The number of examples in an update, over all devices.
    learning_rate: Adam's rate before warm-up and decay.
    adam_bias_correction: Correct Adam's moments, as transformers does and the original does not.
        Use it with a learning rate that was tuned there.
    stop_at_step: Stop at this step, and keep the schedule of the whole run.
    eval_every_steps: Evaluate after every so many steps, and keep the best model in model/. 0 does
        not.
    early_stopping_patience: Stop after so many evaluations in a row with no gain.
    gradient_accumulation_steps: Split each batch into so many micro-batches, to save memory.
    recompute_activations: Run each layer twice, to save memory.
    save_checkpoints_steps: The number of steps between checkpoints.
    keep_checkpoint_max: The number of checkpoints to keep. 0 keeps all.
    log_steps: The number of steps between lines in metrics.jsonl and TensorBoard.
    random_seed: The seed that decides every random draw.
    shuffle: Shuffle the training data. False keeps its order.
    eval_batch_size: The number of examples evaluated at once. In fine-tuning, a batch holds up to
        so many times 128 tokens, and on a GPU the default is 128.
    init_checkpoint: The starting weights: a checkpoint prefix or folder, an output_dir, or a
        Hugging Face folder or model name. The config, vocabulary and casing come with them.
    bert_config_file: The architecture, as a bert_config.json or a config.json.
    bert_size: The architecture by its size, in place of a config file.
    vocab_file: The vocabulary: a vocab.txt or a tokenizer.json, or a model's folder or name.
    max_position_embeddings: Let the model take sequences of so many tokens. New positions start as
        copies of the old.
    do_lower_case: Lower-case the text. By default as the model or the vocabulary has it.
    strip_accents: Remove accents. By default they are removed when the text is lower-cased.
    normalize_nfc: Compose letters that are written in parts (Unicode NFC) before tokenizing. By
        default as the model or the vocabulary has it, or else false.
    add_tokens: Words that each become one token: joined by commas, or in a .txt file with one a
        line.
    precision: The number format of training. auto takes bfloat16 where it is native.
    compile: What XLA compiles in training: each whole step, or the kernels between the matrix
        products. auto takes whole_step on GPUs and TPUs, and kernels on CPUs.
    distribution_strategy: auto takes all local GPUs, and the workers in TF_CONFIG when that is set.
    deterministic: Use only operations that repeat to the bit on a GPU too. It may be slower.
    num_cpu_replicas: Split the CPU in so many parts, to try replication.
    use_tpu: The same as `distribution_strategy="tpu"`.
    tpu_name: The TPU's name or grpc:// address. By default it is this machine's.
    tpu_zone: The TPU's zone.
    gcp_project: The TPU's project.
    master: The TPU's grpc:// address, in place of `tpu_name`.
    iterations_per_loop: The most steps that a TPU runs before the host waits for it.
    initialization: The initial weights of a new model. With neighbours, which `recipe="fast"`
        takes, each token starts by attending to the tokens beside it.
    word_initialization: The initial word embeddings of a new model. With context, which
        `recipe="fast"` takes, tokens that have the same neighbours in the records start close
        together.
    decay_proportion: The last share of the run, over which the learning rate falls to 0. It is 0.4
        for a new model with `recipe="fast"`.
    dropout: The dropout rate of this run alone. By default the config's, or 0 for a new model with
        `recipe="fast"`.
    num_warmup_steps: The number of steps over which the learning rate rises. With `recipe="fast"`,
        a tenth of the run.
    dynamic_masking: Mask each record afresh on every pass, as `recipe="fast"` does.
    do_whole_word_mask: With `dynamic_masking`, mask all the pieces of a word together. By default
        as the records were made, or else false.
    masked_lm_prob: With `dynamic_masking`, the share of tokens to predict. By default as the
        records were made, or else 0.15."""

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
    eval_batch_size: int | None = None,
    init_checkpoint: PathName | None = None,
    bert_config_file: PathName | None = None,
    bert_size: Literal["tiny", "mini", "small", "medium", "base", "large"] | None = None,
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
    offsets: Literal["auto", "characters", "utf16"] | None = None,
    widen_spans: bool | None = None,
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
    pooling: Literal["mean", "cls"] | None = None,
    top_k: int | None = None,
    prompt: str | None = None,
    prompt_name: str | None = None,
    tagger: PathName | LoadedModel | None = None,
    offsets: Literal["auto", "characters", "utf16"] | None = None,
    precision: Literal["float32", "bfloat16"] | None = None,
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
    eval_batch_size: int | None = None,
    bert_config_file: PathName | None = None,
    bert_size: Literal["tiny", "mini", "small", "medium", "base", "large"] | None = None,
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
    nsp_weight: float | None = None,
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
    eval_batch_size: int | None = None,
    bert_config_file: PathName | None = None,
    bert_size: Literal["tiny", "mini", "small", "medium", "base", "large"] | None = None,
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
    eval_batch_size: int | None = None,
    bert_config_file: PathName | None = None,
    bert_size: Literal["tiny", "mini", "small", "medium", "base", "large"] | None = None,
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
    eval_batch_size: int | None = None,
    bert_config_file: PathName | None = None,
    bert_size: Literal["tiny", "mini", "small", "medium", "base", "large"] | None = None,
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
    eval_batch_size: int | None = None,
    bert_config_file: PathName | None = None,
    bert_size: Literal["tiny", "mini", "small", "medium", "base", "large"] | None = None,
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
    eval_batch_size: int | None = None,
    bert_config_file: PathName | None = None,
    bert_size: Literal["tiny", "mini", "small", "medium", "base", "large"] | None = None,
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
    eval_batch_size: int | None = None,
    bert_config_file: PathName | None = None,
    bert_size: Literal["tiny", "mini", "small", "medium", "base", "large"] | None = None,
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
    eval_batch_size: int | None = None,
    bert_config_file: PathName | None = None,
    bert_size: Literal["tiny", "mini", "small", "medium", "base", "large"] | None = None,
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
) -> LoadedModel:
    """Trains a model, scores it on held-out data, and returns it."""

def load(
    name_or_folder: PathName,
    *,
    precision: Literal["float32", "bfloat16"] | None = None,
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
