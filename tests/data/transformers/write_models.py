"""Has transformers write a tiny model with each head, and its outputs on one pair of texts.

Run it where transformers and PyTorch are installed. The tests only read what it wrote.
"""

import json
from pathlib import Path

import torch
import transformers

HERE = Path(__file__).parent
TOKENS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "the", "tea", "is", "cold", "who", "."]
INPUTS = {"input_ids": [[2, 9, 7, 8, 3, 5, 4, 7, 10, 3]], "token_type_ids": [[0] * 5 + [1] * 5]}
HEADS = {
    "BertForPreTraining": None,
    "BertForMaskedLM": None,
    "BertForSequenceClassification": ["bad", "good", "mixed"],
    "BertForTokenClassification": ["O", "B-DRINK", "I-DRINK"],
    "BertForQuestionAnswering": None,
    "BertModel": None,
}

for architecture, labels in HEADS.items():
    torch.manual_seed(0)
    config = transformers.BertConfig(
        vocab_size=len(TOKENS),
        hidden_size=8,
        num_hidden_layers=2,
        num_attention_heads=2,
        intermediate_size=12,
        max_position_embeddings=16,
        **({"id2label": dict(enumerate(labels))} if labels else {}),
    )
    model = getattr(transformers, architecture)(config).eval()
    with torch.no_grad():
        for weight in model.parameters():  # Biases too, so that no two weights could be swapped.
            weight.normal_(0, 0.5)
        outputs = model(**{name: torch.tensor(ids) for name, ids in INPUTS.items()})
    model.save_pretrained(HERE / architecture)
    tokenizer = transformers.BertTokenizer({token: number for number, token in enumerate(TOKENS)})
    tokenizer.save_pretrained(HERE / architecture)
    expected = {"inputs": INPUTS, "outputs": {name: v.tolist() for name, v in outputs.items()}}
    (HERE / architecture / "expected.json").write_text(json.dumps(expected) + "\n")
