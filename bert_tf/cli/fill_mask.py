"""The `fill_mask` command."""

import itertools

from absl import flags

from bert_tf.cli import using
from bert_tf.cli.parsing import Definer
from bert_tf.errors import UserError
from bert_tf.text.tokenizer import MASK


def define_flags(define: Definer) -> None:
    using.define_model(define)
    define.required("text", f"A text with one {MASK} or more.")
    define.count("top_k", 5, f"Tokens for each {MASK}.")


def run(values: flags.FlagValues) -> None:
    if MASK not in values.text:
        raise UserError(f"--text has no {MASK} to fill.")
    trained = using.build(using.find_model(values))
    from bert_tf.inference.model import LoadedModel

    fillings = LoadedModel(trained).fill_mask(values.text, values.top_k)
    for number, group in itertools.groupby(fillings, lambda filling: filling.mask):
        if values.text.count(MASK) > 1:
            print(f"{MASK} {number}")
        for filling in group:
            print(f"{filling.score:.4f}  {filling.token}")
