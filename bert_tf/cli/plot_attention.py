"""The `plot_attention` command."""

import logging

from absl import flags

from bert_tf import files
from bert_tf.cli import using
from bert_tf.cli.parsing import Definer
from bert_tf.inference import attention, attention_page, attention_picture

_log = logging.getLogger(__name__)


def define_flags(define: Definer) -> None:
    using.define_model(define)
    define.required("text", f"Up to {attention.MOST_TOKENS} tokens, with --text_pair.")
    define.text("text_pair", None, "A second text.")
    define.text("output_dir", ".", "For attention.png and attention.html.")
    define.text("layers", None, "The picture's layers, from 0 and joined by commas. Else all.")
    define.text("heads", None, "The picture's heads, likewise.")


def run(values: flags.FlagValues) -> None:
    found, folder = using.find_model(values), files.named_path(values.output_dir)
    counts = {"layers": found.config.num_hidden_layers, "heads": found.config.num_attention_heads}
    layers, heads = (
        [number % count for number in using.read_numbers(values, flag, count)]
        for flag, count in counts.items()
    )
    texts = [text for text in (values.text, values.text_pair) if text is not None]
    sequence, tokens = attention.encode(found, texts)
    measured = attention.Attention(texts, tokens, attention.measure(using.build(found), sequence))
    attention_picture.draw(measured, layers, heads, folder / "attention.png")
    attention_page.write(measured, folder / "attention.html")
    _log.info("Wrote %s and %s.", folder / "attention.png", folder / "attention.html")
