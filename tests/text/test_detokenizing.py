"""Without tokens for spacing, word pieces still read as ordinary text, also in a graph."""

import pytest
import tensorflow as tf

from bert_tf import Tokenizer, Vocabulary
from bert_tf.tokenization.spacing import Detokenizer
from bert_tf.tokenization.vocabulary import SPECIAL_TOKENS

TEXTS = [
    "Well, it's a T-shirt (size 3.5), and the boys' caps cost $1,000,000!",
    'She said "no", then "yes": why?',
    "Ein Schild sagt „Guten Tag“, um 7:45 sind Ein- und Ausgang 50% zu.",
    "We don't call it 'tea' in l'hôtel…",
    "基于BERT的方法，效果很好——真的。",
    "and/or “Python” [sic]",
]


@pytest.mark.parametrize("text", TEXTS)
def test_a_text_comes_back_as_it_was(text):
    letters = sorted(set(text) - {" "})
    vocabulary = Vocabulary([*SPECIAL_TOKENS, *letters, *(f"##{letter}" for letter in letters)])
    tokenizer = Tokenizer(vocabulary, do_lower_case=False)
    ids = [vocabulary.cls_id, *tokenizer.encode(text), vocabulary.sep_id, -1]
    detokenizer = Detokenizer(vocabulary)
    assert detokenizer.text(ids) == text

    in_graph = "".join(detokenizer.spellings[number] for number in ids[:-1])
    for pattern, replacement in detokenizer.substitutions:
        in_graph = tf.strings.regex_replace(in_graph, pattern, replacement)
    assert in_graph.numpy().decode() == text
