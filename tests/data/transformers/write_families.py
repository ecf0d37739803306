"""Has transformers and sentence-transformers write tiny models, and their outputs on some texts.

Run it where they and PyTorch are installed. The tests only read what it wrote.
"""

import json
import shutil
from pathlib import Path

import sentence_transformers
import tokenizers
import torch
import transformers
from sentence_transformers.sentence_transformer import modules

HERE = Path(__file__).parent
TEXTS = [
    "The tea is cold, and who is to blame?",
    "Die Straße nach München ist gesperrt.",
    "今天北京下了小雨。",
    "Good tea 👍",
]
SPECIAL = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
HEADS = {
    "ForMaskedLM": None,
    "ForSequenceClassification": ["bad", "good", "mixed"],
    "ForTokenClassification": ["O", "B-DRINK", "I-DRINK"],
    "ForQuestionAnswering": None,
    "Model": None,
}


def wordpiece():
    learner = tokenizers.BertWordPieceTokenizer(lowercase=False)
    learner.train_from_iterator(TEXTS[:3] * 2, 80)
    return transformers.DistilBertTokenizer(learner.get_vocab(), do_lower_case=False)


def byte_pairs():
    learner = tokenizers.ByteLevelBPETokenizer()
    learner.train_from_iterator(TEXTS * 2, 320, special_tokens=SPECIAL)
    model = json.loads(learner.to_str())["model"]
    return transformers.RobertaTokenizer(model["vocab"], list(map(tuple, model["merges"])))


def unigrams():
    words = {f"▁{word}" for text in TEXTS[:2] for word in text.split() if word.isalpha()}
    pieces = sorted(words | set("▁" + "".join(TEXTS[:3]).replace(" ", "")))
    vocabulary = [(token, 0.0) for token in SPECIAL[:4]] + [(piece, -3.0) for piece in pieces]
    return transformers.XLMRobertaTokenizer([*vocabulary, ("<mask>", 0.0)])


def randomized(model):
    torch.manual_seed(0)
    with torch.no_grad():
        for weight in model.parameters():  # Biases too, so that no two weights could be swapped.
            weight.normal_(0, 0.5)
    return model.eval()


def write_expected(folder, expected):
    text = json.dumps(
        expected, ensure_ascii=False, default=lambda v: v.double().round(decimals=6).tolist()
    )
    (folder / "expected.json").write_text(text + "\n")


def write_family(prefix, tokenizer, sizes):
    for head, labels in HEADS.items():
        named = {"id2label": dict(enumerate(labels))} if labels else {}
        config = getattr(transformers, f"{prefix}Config")(
            vocab_size=len(tokenizer), **sizes, **named
        )
        model, folder = (
            randomized(getattr(transformers, prefix + head)(config)),
            HERE / (prefix + head),
        )
        model.save_pretrained(folder)
        tokenizer.save_pretrained(folder)
        ids = tokenizer(TEXTS[3], TEXTS[0][:10])["input_ids"]
        with torch.no_grad():
            outputs = dict(model(torch.tensor([ids])))
        if head == "ForMaskedLM":
            outputs["logits"] = outputs["logits"][..., :20]
        by_text = {text: tokenizer(text)["input_ids"] for text in TEXTS}
        pair = {"texts": [TEXTS[3], TEXTS[0][:10]], "ids": ids}
        write_expected(folder, {"ids": by_text, "pair": pair, "outputs": outputs})


def write_embedder(name, encoder, length, later_modules, **settings):
    first = modules.Transformer(str(HERE / encoder), max_seq_length=length)
    later = [randomized(module) for module in later_modules]
    model = sentence_transformers.SentenceTransformer(modules=[first, *later], **settings)
    model.save(str(HERE / name), create_model_card=False)
    shutil.rmtree(HERE / name / f"{len(later)}_Normalize", ignore_errors=True)
    texts = [*TEXTS, " ".join(TEXTS * 3)]
    vectors = {
        str(prompt): model.encode(texts, prompt_name=prompt, convert_to_tensor=True)
        for prompt in (None, *settings.get("prompts", ()))
    }
    write_expected(HERE / name, {"texts": texts, "vectors": vectors})


ROBERTA = {
    "hidden_size": 8,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "intermediate_size": 12,
    "max_position_embeddings": 66,
    "type_vocab_size": 1,
    "layer_norm_eps": 1e-5,
}
DISTILBERT = {
    "dim": 8,
    "n_layers": 2,
    "n_heads": 2,
    "hidden_dim": 12,
    "max_position_embeddings": 64,
}
write_family("DistilBert", wordpiece(), DISTILBERT)
write_family("Roberta", byte_pairs(), ROBERTA)
write_family("XLMRoberta", unigrams(), ROBERTA)
write_embedder(
    "DenseEmbedder",
    "DistilBertModel",
    24,
    [
        modules.Pooling(8, "cls"),
        modules.Dense(8, 6),
        modules.Dense(6, 5, bias=False, activation_function=None),
        modules.Normalize(),
    ],
)
write_embedder(
    "PromptedEmbedder",
    "DistilBertModel",
    32,
    [modules.Pooling(8, ("mean", "max", "mean_sqrt_len_tokens"), include_prompt=False)],
    prompts={"query": "who is: ", "document": "The tea: "},
    default_prompt_name="document",
    similarity_fn_name="dot",
)
write_embedder("MeanEmbedder", "XLMRobertaModel", 48, [modules.Pooling(8), modules.Normalize()])
