"""The published models that are compared, and the texts that they read."""

LONG_READER = "answerdotai/ModernBERT-base"
LONGEST = 8192
EMBEDDER = "sentence-transformers/all-mpnet-base-v2"
MODELS = (
    "albert/albert-base-v2",
    EMBEDDER,
    LONG_READER,
    "cross-encoder/nli-deberta-v3-small",
    "deepset/roberta-base-squad2",
)

_ENGLISH = "The ferry to Lisbon didn't leave until 7:45, so Maria wrote to the ``harbour'' office."
_GERMAN = "Die Straße nach München ist seit März gesperrt – schöne Grüße!"
_CHINESE = "今天早上北京下了小雨，我们没有去公园。"
_EMOJI = " Good  tea 👍🏽, ｆｕｌｌ width\tand café. "


def long_text(sentences: int) -> str:
    return " ".join(f"Ship {n} left pier {n * 7 % 13} on day {n * 3}." for n in range(sentences))


TEXTS = [(text,) for text in (_ENGLISH, _GERMAN, _CHINESE, _EMOJI, long_text(70))]
PAIRS = [("When did the ferry leave?", _ENGLISH), (_CHINESE, _GERMAN), (_EMOJI, long_text(70))]
