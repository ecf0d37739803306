"""Published models' ids and outputs, here and in their own libraries, and after the way back."""

import numpy as np

import bert_tf
from benchmarks.embeddings.setting import MINI_LM, Setting
from bert_tf.batching.windows import make_windows

MODELS = (
    "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
    "distilbert/distilbert-base-cased-distilled-squad",
    "distilbert/distilroberta-base",
    "FacebookAI/xlm-roberta-base",
    MINI_LM,
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    "intfloat/e5-small-v2",
)
TEXTS = (
    "The ferry to Lisbon didn't leave until 7:45, so Maria wrote to the harbour office.",
    "Die Straße nach München ist seit März gesperrt – schöne Grüße!",
    "今天早上北京下了小雨，我们没有去公园。",
    "Great 👍🏽 see you at the café 🎉🎉",
)
INPUTS = [*((text,) for text in TEXTS), TEXTS[:2], TEXTS[2:]]


def run(setting: Setting) -> None:
    print("| Model | Same ids | Largest difference | Of vectors | Our saved copy, there |")
    for name in MODELS:
        model = bert_tf.load(name)
        copy = model.save(setting.work / "copy")
        (same, gap, vectors), again = (_compare(setting, model, each) for each in (name, str(copy)))
        print(f"| {name} | {same} | {gap:.1e} | {vectors:.1e} | {again[0]}, {max(again[1:]):.1e} |")


def _compare(setting: Setting, model: bert_tf.LoadedModel, name: str) -> tuple[bool, float, float]:
    embeds, path = model.task == "embed", setting.work / "outputs.npz"
    texts = [*TEXTS, " ".join(TEXTS * 12)]
    setting.run_peer("outputs", model=name, inputs=INPUTS, texts=texts, embeds=embeds, file=path)
    theirs, same, gap = np.load(path), True, 0.0
    for number, example in enumerate(INPUTS):
        batch = (
            make_windows([example], model.tokenizer, 128, "truncate")[0].finish().take(np.arange(1))
        )
        same &= np.array_equal(batch["input_ids"], theirs[f"ids{number}"])
        positions = np.arange(batch["input_ids"].shape[1])[None]
        ours = model.keras_model({**batch, "masked_lm_positions": positions})
        key = {
            "embed": "sequence_output",
            "fill_mask": "masked_lm_logits",
            "answer": "start_logits",
        }
        ours = ours[key[model.task]] if model.task in key else ours
        gap = max(gap, np.abs(np.squeeze(ours) - np.squeeze(theirs[f"outputs{number}"])).max())
    return same, gap, np.abs(model.embed(texts) - theirs["vectors"]).max() if embeds else 0.0
