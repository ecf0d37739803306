import json

import pytest
import tensorflow as tf

from bert_tf import Tokenizer, Vocabulary
from bert_tf.export.graph_text import GraphTokenizer
from bert_tf.tokenization.words import WordSplitter
from tests.support import ORACLE

CASES = [json.loads(line) for line in (ORACLE / "tokenizer_cases.jsonl").read_bytes().splitlines()]


def test_words_are_the_originals():
    for case in CASES:
        splitter = WordSplitter(case["do_lower_case"], case["do_lower_case"])
        assert splitter.words(case["text"]) == case["words"]


@pytest.mark.parametrize("model", sorted({case["vocab"] for case in CASES}))
def test_ids_are_the_originals(model, download):
    vocabulary = Vocabulary.from_file(download(model) / "vocab.txt")
    tokenizers = {lower: Tokenizer(vocabulary, lower) for lower in (False, True)}
    for case in (case for case in CASES if case["vocab"] == model):
        tokenizer = tokenizers[case["do_lower_case"]]
        assert tokenizer.encode(case["text"]) == case["ids"]
        assert [token.id for token in tokenizer.tokenize_with_offsets(case["text"])] == case["ids"]
    for lower, tokenizer in tokenizers.items():
        cases = [c for c in CASES if (c["vocab"], c["do_lower_case"]) == (model, lower)]
        if cases:
            found = GraphTokenizer(tokenizer).encode(tf.constant([c["text"] for c in cases]))
            assert found.to_list() == [case["ids"] for case in cases]
