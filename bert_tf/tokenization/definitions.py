"""Makes the `tokenizer.json` of a model that was published without one, as transformers does."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tokenizers
from tokenizers import decoders, models, normalizers, pre_tokenizers

from bert_tf.base import decoding, files
from bert_tf.base.errors import UserError
from bert_tf.families.family import TokenizerClass
from bert_tf.tokenization.vocabulary import token_text

_BYTE_PAIRS, _MERGES = "vocab.json", "merges.txt"
_SENTENCEPIECE = ("spiece.model", "spm.model", "sentencepiece.bpe.model")
VOCAB_FILES = (_BYTE_PAIRS, *_SENTENCEPIECE)
FILES = (*VOCAB_FILES, _MERGES)
_BYTES = 256
_ROLES = ("cls", "sep", "unk", "pad", "mask")


def assemble(
    vocab_file: Path,
    kind: TokenizerClass | None,
    settings: Mapping[str, Any],
    added: Mapping[str, int],
) -> dict[str, Any]:
    """Defines a tokenizer by its vocabulary, its class, its settings and its `added` tokens."""
    if kind is None:
        raise UserError(
            f"{vocab_file} does not say how to tokenize, and no config.json or "
            "tokenizer_config.json beside it names a supported class. Give the model's own folder."
        )
    usual = dict(zip(_ROLES, kind.special_tokens.split(), strict=True))
    special = {role: token_text(settings.get(f"{role}_token")) or usual[role] for role in _ROLES}
    lower = bool(settings.get("do_lower_case", kind.do_lower_case))
    if vocab_file.name == _BYTE_PAIRS:
        library = _byte_pairs(vocab_file, settings)
    elif vocab_file.name in _SENTENCEPIECE:
        library = _unigrams(vocab_file, kind, settings, lower)
    else:
        library = _word_pieces(vocab_file, special["unk"], settings, lower)

    stated = settings.get("added_tokens_decoder") or {}
    entries = {int(number): entry for number, entry in stated.items()} or {
        number: {"content": text, "special": text in special.values()}
        for text, number in added.items()
    }
    for number, entry in sorted(entries.items()):
        library.add_tokens([tokenizers.AddedToken(**entry)])
        if library.token_to_id(entry["content"]) != number:
            raise UserError(
                f"The id of the added token {entry['content']!r} does not fit {vocab_file}."
            )
    others = settings.get("additional_special_tokens") or ()
    known = {entry["content"] for entry in entries.values()}
    library.add_special_tokens(
        [t for t in map(token_text, (*special.values(), *others)) if t not in known]
    )

    pair = kind.pair.replace(usual["cls"], special["cls"]).replace(usual["sep"], special["sep"])
    single = re.sub(rf"({re.escape(special['sep'])} )+\$B\S* \S+", lambda _: special["sep"], pair)
    ids = [(special[role], library.token_to_id(special[role])) for role in ("cls", "sep")]
    library.post_processor = tokenizers.processors.TemplateProcessing(single, pair, ids)
    return dict(json.loads(library.to_str()))


def _byte_pairs(vocab_file: Path, settings: Mapping[str, Any]) -> tokenizers.Tokenizer:
    path = vocab_file.with_name(_MERGES)
    if not path.exists():
        raise UserError(f"{path} is missing. {vocab_file.name} needs it: restore it.")
    ids, merges = files.read_json(vocab_file), []
    for number, line in decoding.read_lines(path):
        if line.strip() and not line.startswith("#version"):
            pair = tuple(line.split())
            if len(pair) != 2 or not {*pair, "".join(pair)} <= ids.keys():
                raise UserError(f"{path}, line {number}: not two pieces of {vocab_file.name}.")
            merges.append(pair)
    # Each token is a byte or the result of a merge, but for a few special ones.
    if len(ids) - _BYTES - len(merges) > max(len(ids) // 100, 16):
        raise UserError(
            f"{path} is cut short: it has {len(merges):,} merges for {len(ids):,} tokens."
        )
    library = tokenizers.Tokenizer(models.BPE(ids, merges))
    library.pre_tokenizer = pre_tokenizers.ByteLevel(bool(settings.get("add_prefix_space")))
    library.decoder = decoders.ByteLevel()
    return library


def _unigrams(
    path: Path, kind: TokenizerClass, settings: Mapping[str, Any], lower: bool
) -> tokenizers.Tokenizer:
    from google.protobuf.message import DecodeError
    from sentencepiece import sentencepiece_model_pb2

    stored = sentencepiece_model_pb2.ModelProto()  # type: ignore[attr-defined]
    try:
        stored.ParseFromString(path.read_bytes())
    except DecodeError:
        stored.Clear()
    if not (stored.pieces and stored.HasField("normalizer_spec")):
        raise UserError(f"{path} is damaged, or not a SentencePiece model.")
    if stored.trainer_spec.model_type != stored.trainer_spec.UNIGRAM:
        raise UserError(f"{path} is not a Unigram model. Give the model's tokenizer.json.")
    pieces = [(token, 0.0) for token in kind.first_tokens]
    pieces += [(each.piece, each.score) for each in stored.pieces[kind.replaced_pieces :]]
    if kind.cleans_text:  # With such a score, a piece like "34," is never chosen.
        pieces = [(p, score - 100 * bool(re.search(r"\d,$", p))) for p, score in pieces]
    unknown = next(each.piece for each in stored.pieces if each.type == each.UNKNOWN)
    library = tokenizers.Tokenizer(models.Unigram(pieces, [p for p, _ in pieces].index(unknown)))
    library.add_special_tokens([each.piece for each in stored.pieces if each.type == each.CONTROL])

    steps: list[normalizers.Normalizer] = []
    if kind.cleans_text:
        steps += [normalizers.Replace("``", '"'), normalizers.Replace("''", '"')]
        if not settings.get("keep_accents"):
            steps += [normalizers.NFKD(), normalizers.StripAccents()]
    if lower:
        steps.append(normalizers.Lowercase())
    if mapping := stored.normalizer_spec.precompiled_charsmap:
        steps.append(normalizers.Precompiled(mapping))
    library.normalizer = normalizers.Sequence(steps)
    splits: list[pre_tokenizers.PreTokenizer] = [pre_tokenizers.WhitespaceSplit()]
    if settings.get("split_by_punct"):
        splits.append(pre_tokenizers.Punctuation())
    library.pre_tokenizer = pre_tokenizers.Sequence([*splits, pre_tokenizers.Metaspace()])
    library.decoder = decoders.Metaspace()
    return library


def _word_pieces(
    path: Path, unknown: str, settings: Mapping[str, Any], lower: bool
) -> tokenizers.Tokenizer:
    ids = {line.strip(): number - 1 for number, line in decoding.read_lines(path) if line.strip()}
    if unknown not in ids:
        raise UserError(f"{path} is not this model's vocabulary: it lacks {unknown}.")
    library = tokenizers.Tokenizer(models.WordPiece(ids, unk_token=unknown))
    library.normalizer = normalizers.BertNormalizer(
        handle_chinese_chars=settings.get("tokenize_chinese_chars", True),
        strip_accents=settings.get("strip_accents"),
        lowercase=lower,
    )
    library.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    library.decoder = decoders.WordPiece()
    return library
