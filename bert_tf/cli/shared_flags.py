"""The flags that several commands have."""

import codecs

from absl import flags

from bert_tf.cli.parsing import Definer, from_flags
from bert_tf.config import SIZES
from bert_tf.errors import UserError
from bert_tf.tables.delimited import SEPARATORS
from bert_tf.tables.table import TableOptions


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


def define_table(define: Definer) -> None:
    define.text("separator", None, f"One character, or {', '.join(SEPARATORS)}. Detected.")
    define.text("quote_char", None, "One character, or none. Detected.")
    define.switch("header", None, "Whether the tables name their columns. Detected.")
    define.text("sheet", None, "The sheet of a workbook that has several.")


def table_options(values: flags.FlagValues) -> TableOptions:
    return from_flags(
        TableOptions,
        values,
        encoding=encoding(values),
        separator=_character(values, "separator", {**SEPARATORS, "\\t": "\t"}),
        quote_char=_character(values, "quote_char", {"none": "", "": ""}),
    )


def _character(values: flags.FlagValues, flag: str, names: dict[str, str]) -> str | None:
    value: str | None = values[flag].value
    if value is not None and value.lower() not in names and (len(value) != 1 or value in "\r\n"):
        raise UserError(f"--{flag} takes one character, or {', '.join(filter(None, names))}.")
    return value and names.get(value.lower(), value)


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
