"""Has transformers write tiny models of the six later families, with outputs and gradients.

Run it where transformers and PyTorch are installed. The tests only read what it wrote.
"""

import json
from pathlib import Path

import safetensors.torch
import tokenizers
import torch
import transformers

HERE = Path(__file__).parent
TEXTS = [
    "The tea is cold, and who is to blame?",
    "Die Straße nach München ist gesperrt.",
    "今天北京下了小雨。",
    "Good tea 👍",
]
PAIR = (TEXTS[0], f"{TEXTS[1]} {TEXTS[2]} {TEXTS[0]}")
MASKED = [3, 11]
SIZES = {
    "hidden_size": 8,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "intermediate_size": 12,
    "max_position_embeddings": 96,
}
LABELS = {
    "ForSequenceClassification": ["bad", "good", "mixed"],
    "ForTokenClassification": ["O", "B-DRINK", "I-DRINK"],
}
HEADS = ("ForMaskedLM", *LABELS, "ForQuestionAnswering", "Model")
OTHER_CLASSES = {
    "XLNetForMaskedLM": "XLNetLMHeadModel",
    "XLNetForQuestionAnswering": "XLNetForQuestionAnsweringSimple",
}


def pieces(special):
    """The same word pieces on every run, which a learner does not give."""
    text = " ".join(TEXTS[:3]).lower().replace("ü", "u")
    letters = sorted(set(text) - {" "})
    words = sorted({word for word in text.split() if word.isalpha() and len(word) > 1})
    tokens = [*special, *words, *letters, *(f"##{letter}" for letter in letters)]
    return {token: number for number, token in enumerate(tokens)}


def unigrams(special):
    text = " ".join([*TEXTS[:3], TEXTS[0].lower(), "Munchen munchen"])
    words = {f"▁{word}" for word in text.split() if word.isalpha()}
    others = sorted(words | set("▁" + text.replace(" ", "")))
    return [(token, 0.0) for token in special] + [(piece, -3.0) for piece in others]


def byte_pairs():
    special = {
        f"{role.lower()}_token": f"[{role}]" for role in ("PAD", "UNK", "CLS", "SEP", "MASK")
    }
    learner = tokenizers.ByteLevelBPETokenizer()
    learner.train_from_iterator(TEXTS * 2, 320, special_tokens=list(special.values()))
    tokenizer = tokenizers.Tokenizer.from_str(learner.to_str())
    tokenizer.post_processor = tokenizers.processors.TemplateProcessing(
        "[CLS] $A [SEP]", "[CLS] $A [SEP] $B [SEP]", [("[CLS]", 2), ("[SEP]", 3)]
    )
    return transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, **special)


def hiding(positions, length):
    """XLNet's inputs for predicting these tokens from all the others."""
    hidden = torch.zeros(1, length, length)
    hidden[:, :, positions] = 1
    return {"perm_mask": hidden, "target_mapping": torch.eye(length)[None, positions]}


def write_model(name, config, tokenizer, with_segments):
    torch.manual_seed(0)
    model = getattr(transformers, OTHER_CLASSES.get(name, name))(config).eval()
    with torch.no_grad():
        for weight in model.parameters():  # Biases too, so that no two weights could be swapped.
            weight.normal_(0, 0.5)
    model.save_pretrained(HERE / name)
    tokenizer.save_pretrained(HERE / name)

    inputs = dict(tokenizer(*PAIR, return_tensors="pt", return_token_type_ids=with_segments))
    extra = hiding(MASKED, inputs["input_ids"].shape[1]) if name == "XLNetForMaskedLM" else {}
    outputs = {k: v for k, v in model(**inputs, **extra).items() if isinstance(v, torch.Tensor)}
    if name.endswith("ForMaskedLM") and not extra:
        outputs["logits"] = outputs["logits"][:, MASKED]
    sum(torch.sin(output).mean() for output in outputs.values()).backward()
    gradients = {n: w.grad for n, w in model.named_parameters() if w.grad is not None}
    tensors = {
        f"{kind}/{key}": tensor.detach().contiguous()
        for kind, group in (("inputs", inputs), ("outputs", outputs), ("gradients", gradients))
        for key, tensor in group.items()
    }
    safetensors.torch.save_file(tensors, HERE / name / "expected.safetensors")
    encoded = [[texts, dict(tokenizer(*texts))] for texts in [*zip(TEXTS), PAIR]]
    (HERE / name / "expected.json").write_text(json.dumps(encoded, ensure_ascii=False) + "\n")


def write_family(prefix, tokenizer, with_segments, **settings):
    for head in HEADS:
        named = {"id2label": dict(enumerate(LABELS[head]))} if head in LABELS else {}
        kind = getattr(transformers, f"{prefix}Config")
        config = kind(vocab_size=len(tokenizer), **settings, **named)
        write_model(prefix + head, config, tokenizer, with_segments)


write_family(
    "Albert",
    transformers.AlbertTokenizer(unigrams(["<pad>", "<unk>", "[CLS]", "[SEP]", "[MASK]"])),
    True,
    **SIZES | {"embedding_size": 4, "num_hidden_layers": 4, "num_hidden_groups": 2},
)
write_family(
    "Electra",
    transformers.BertTokenizer(pieces(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"])),
    True,
    **SIZES | {"embedding_size": 4},
)
write_family(
    "MPNet",
    transformers.MPNetTokenizer(pieces(["<s>", "<pad>", "</s>", "[UNK]", "<mask>"])),
    False,
    **SIZES,
)
write_family(
    "ModernBert",
    byte_pairs(),
    False,
    **SIZES | {"num_hidden_layers": 4, "local_attention": 8, "classifier_pooling": "mean"},
    **{"pad_token_id": 0, "bos_token_id": 2, "cls_token_id": 2},
    **{"eos_token_id": 3, "sep_token_id": 3},
)
write_family(
    "DebertaV2",
    transformers.DebertaV2Tokenizer(unigrams(["[PAD]", "[CLS]", "[SEP]", "[UNK]", "[MASK]"])),
    True,
    **SIZES | {"relative_attention": True, "position_biased_input": False, "share_att_key": True},
    **{"pos_att_type": ["p2c", "c2p"], "norm_rel_ebd": "layer_norm"},
    **{"position_buckets": 8, "max_relative_positions": 24},
)
write_family(
    "XLNet",
    transformers.XLNetTokenizer(
        unigrams(["<unk>", "<s>", "</s>", "<cls>", "<sep>", "<pad>", "<mask>", "<eod>", "<eop>"])
    ),
    True,
    **{"d_model": 8, "n_layer": 2, "n_head": 2, "d_inner": 12},
)
