"""The flags that several commands have."""

import codecs
import logging

from absl import flags

from bert_tf import files
from bert_tf.cli.parsing import Definer, from_flags
from bert_tf.config import SIZES
from bert_tf.errors import UserError
from bert_tf.training.options import PRECISIONS, STRATEGIES, TrainingOptions

_log = logging.getLogger(__name__)

_TPU_ADDRESS_FLAGS = ("tpu_name", "tpu_zone", "gcp_project", "master")


def define_encoding(define: Definer) -> None:
    define.text("encoding", None, "The text files' encoding. Detected when not given.")


def encoding(values: flags.FlagValues) -> str | None:
    if not values.encoding:
        return None
    try:
        "".encode(values.encoding)
        return codecs.lookup(values.encoding).name
    except LookupError:
        raise UserError(f"--encoding: {values.encoding!r} is not a known encoding.") from None


def define_casing(define: Definer, default: bool | None = None) -> None:
    source = " By default as the model or the vocabulary has it." if default is None else ""
    define.switch("do_lower_case", default, f"Lower-case the text.{source}")
    define.switch("strip_accents", None, "Remove accents. By default when lower-casing.")


def define_seed(define: Definer) -> None:
    define.count("random_seed", 12345, "Decides every random draw.", least=0, most=2**32 - 1)


def define_workers(define: Definer) -> None:
    define.count("num_workers", None, "Processes. By default one for each core.")


def define_sampling(define: Definer) -> None:
    define.number(
        "sampling_exponent",
        1.0,
        "Each comma-separated part of --input_file is a language, weighted by its size to this "
        "power. Multilingual BERT used 0.7.",
        most=1,
    )


def define_model(define: Definer) -> None:
    define.text(
        "init_checkpoint",
        None,
        "Starting weights: a checkpoint prefix or folder, an output_dir, or a Hugging Face folder "
        "or model name. The config, vocabulary and casing come with them.",
    )
    define.text("bert_config_file", None, "The architecture, as bert_config.json or config.json.")
    define.choice("bert_size", None, list(SIZES), "The architecture, without a config file.")
    define.text("vocab_file", None, "A vocab.txt, or a model's folder or name.")
    define_casing(define)


def define_training(define: Definer) -> None:
    define.required("output_dir", "For checkpoints and results. A rerun resumes from it.")
    define.switch("do_train", False, "Train.")
    define.switch("do_eval", False, "Evaluate, and write eval_results.txt.")
    define.count("train_batch_size", 32, "Examples in an update, over all devices.")
    define.count("eval_batch_size", 8, "Examples evaluated at once.")
    define.number("learning_rate", 5e-5, "Adam's rate before warm-up and decay.")
    define.switch(
        "adam_bias_correction",
        False,
        "Correct Adam's moments, as transformers does and the original does not. Use it with a "
        "learning rate that was tuned there.",
    )
    define.count("gradient_accumulation_steps", 1, "Split each batch in so many, to save memory.")
    define.count("save_checkpoints_steps", 1000, "Steps between checkpoints.")
    define.count("keep_checkpoint_max", 5, "Checkpoints to keep; 0 keeps all.", least=0)
    define.count("log_steps", 100, "Steps between lines in metrics.jsonl and TensorBoard.")
    define_seed(define)
    define.switch("shuffle", True, "Shuffle the training data. False keeps file order.")
    define.choice("precision", "auto", PRECISIONS, "auto: bfloat16 where it is native.")
    define.choice("distribution_strategy", "auto", STRATEGIES, "auto: all local GPUs.")
    define.count("num_cpu_replicas", 1, "Try replication on so many parts of the CPU.")
    define.switch("use_tpu", False, "TPUs are not supported; true is an error.")
    for name in _TPU_ADDRESS_FLAGS:
        define.text(name, None, "For TPUs; no effect.")
    define.count("num_tpu_cores", 8, "For TPUs; no effect.")
    define.count("iterations_per_loop", 1000, "For TPUs; no effect.")


def training_options(values: flags.FlagValues) -> TrainingOptions:
    if values.use_tpu:
        raise UserError("--use_tpu: TPUs are not supported. Leave it out to use the CPU or GPUs.")
    if values.distribution_strategy == "one_device" and values.num_cpu_replicas > 1:
        raise UserError("--num_cpu_replicas needs --distribution_strategy=mirrored or auto.")
    for name in _TPU_ADDRESS_FLAGS:
        if values[name].value:
            _log.warning("--%s has no effect without a TPU.", name)
    return from_flags(TrainingOptions, values, output_dir=files.local_path(values.output_dir))
