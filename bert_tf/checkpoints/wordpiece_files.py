"""What Hugging Face's files say of a WordPiece tokenizer, and ours as a `tokenizer.json`."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from bert_tf.errors import UserError, name_some
from bert_tf.text.added_tokens import AddedToken
from bert_tf.text.tokenizer import LONGEST_WORD, Tokenizer
from bert_tf.text.vocabulary import SPECIAL_TOKENS, Vocabulary

Json = Mapping[str, Any]

# transformers' names for BERT's tokenizer, and for one that `tokenizer.json` alone defines.
_SAME_CLASSES = {
    *(f"{name}Tokenizer" for name in ("Bert", "DistilBert", "Electra", "MobileBert", "ConvBert")),
    *("BertTokenizerLegacy", "PreTrainedTokenizer", "TokenizersBackend"),
}
_NFC = {"type": "NFC"}


def bert_normalizer(definition: Json) -> Json | None:
    """The normalizer of a `tokenizer.json` that does what ours does, or None for any other."""
    model, normalizer = definition.get("model") or {}, definition.get("normalizer") or {}
    steps = normalizer.get("normalizers", [normalizer])
    steps = steps[1:] if steps[:1] == [_NFC] else steps
    is_ours = (
        model.get("continuing_subword_prefix") == "##"
        and "merges" not in model
        and model.get("unk_token", "[UNK]") == "[UNK]"
        and (definition.get("pre_tokenizer") or {}).get("type") == "BertPreTokenizer"
        and [step.get("type") for step in steps] == ["BertNormalizer"]
        and steps[0].get("handle_chinese_chars", True)
    )
    return steps[0] if is_ours else None


def check_reproducible(settings: Json, path: Path) -> None:
    """`settings` is the content of `tokenizer_config.json`, which lies at `path`."""
    kind = str(settings.get("tokenizer_class") or "BertTokenizer")
    if kind.removesuffix("Fast") not in _SAME_CLASSES:
        raise UserError(
            f"{path}: {kind} is not supported, and BERT's own tokenizer would give other ids. "
            "Use a model with WordPiece, or one whose tokenizer.json defines its tokenizer."
        )
    for key in ("tokenize_chinese_chars", "do_basic_tokenize"):
        if settings.get(key) is False:
            raise UserError(f"{path}: {key} false is not supported.")


def with_added_tokens(
    vocabulary: Vocabulary, settings: Json, definition: Json, listed: Json, folder: Path
) -> Vocabulary:
    """`listed` is `added_tokens.json`. As in transformers, the first file that has any counts."""
    decoder = settings.get("added_tokens_decoder") or {}
    special = list(_declared_special(settings))
    entries = (
        [{**entry, "id": int(number)} for number, entry in decoder.items()]
        or definition.get("added_tokens")
        or [{"content": t, "id": n, "special": t in special} for t, n in listed.items()]
    )
    added = {entry["content"]: _added_token(entry) for entry in entries}
    for token in dict.fromkeys(special):
        if token not in added:
            next_id = max([len(vocabulary) - 1, *(each.id for each in added.values())]) + 1
            added[token] = AddedToken(token, vocabulary.ids.get(token, next_id), False, False, True)
    for token in settings.get("never_split") or ():
        if token not in vocabulary.ids:
            raise UserError(f"{folder}: never_split has {token!r}, which is not in the vocabulary.")
        added.setdefault(token, AddedToken(token, vocabulary.ids[token], False, True))

    # As in the original, the five usual ones are not looked for in a text.
    tokens = [token for token in added.values() if token.content not in SPECIAL_TOKENS]
    if not tokens:
        return vocabulary
    grown = Vocabulary(vocabulary.lines, tokens)
    if wrong := [t.content for t in tokens if grown.tokens[t.id : t.id + 1] != (t.content,)]:
        raise UserError(
            f"{folder}: the ids of the added tokens {name_some(wrong)} do not fit a vocabulary of "
            f"{len(vocabulary):,}. Restore the files that belong together."
        )
    return grown


def _declared_special(settings: Json) -> Iterator[str]:
    for key in ("additional_special_tokens", "extra_special_tokens"):
        tokens = settings.get(key) or []
        for token in tokens.values() if isinstance(tokens, dict) else tokens:
            yield token["content"] if isinstance(token, dict) else token


def _added_token(entry: Json) -> AddedToken:
    special = bool(entry.get("special"))
    normalized, single_word = entry.get("normalized", not special), entry.get("single_word", False)
    return AddedToken(str(entry["content"]), int(entry["id"]), normalized, single_word, special)


def added_entries(vocabulary: Vocabulary) -> list[dict[str, Any]]:
    usual = [
        AddedToken(token, vocabulary.ids[token], normalized=False, special=True)
        for token in SPECIAL_TOKENS
        if token in vocabulary.ids
    ]
    tokens = sorted([*usual, *vocabulary.added], key=lambda token: token.id)
    return [{**token._asdict(), "lstrip": False, "rstrip": False} for token in tokens]


def definition_of(tokenizer: Tokenizer) -> dict[str, Any]:
    vocabulary = tokenizer.vocabulary
    normalizer: dict[str, Any] = {
        "type": "BertNormalizer",
        "clean_text": True,
        "handle_chinese_chars": True,
        "strip_accents": tokenizer.strip_accents,
        "lowercase": tokenizer.do_lower_case,
    }
    if tokenizer.normalize_nfc:
        normalizer = {"type": "Sequence", "normalizers": [_NFC, normalizer]}
    return {
        "version": "1.0",
        "added_tokens": added_entries(vocabulary),
        "normalizer": normalizer,
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "post_processor": {
            "type": "BertProcessing",
            "sep": ["[SEP]", vocabulary.sep_id],
            "cls": ["[CLS]", vocabulary.cls_id],
        },
        "decoder": {"type": "WordPiece", "prefix": "##", "cleanup": True},
        "model": {
            "type": "WordPiece",
            "unk_token": "[UNK]",
            "continuing_subword_prefix": "##",
            "max_input_chars_per_word": LONGEST_WORD,
            "vocab": {line: number for number, line in enumerate(vocabulary.lines)},
        },
    }
