"""A vocabulary, and its added tokens, which are found in a text before the rest is cut."""

import functools
import hashlib
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from bert_tf.base import decoding, files
from bert_tf.base.errors import UserError, name_some
from bert_tf.base.logs import get_logger
from bert_tf.tokenization.words import IDEOGRAPHS, UNSPACED, WordSplitter

_log = get_logger(__name__)

SPECIAL_TOKENS = ("[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]")

# A part of a text: where it starts and ends, and its id if it is an added token.
Part = tuple[int, int, int | None]


class AddedToken(NamedTuple):
    """A token that is never cut into pieces, with its fields in `tokenizer.json`.

    A `normalized` token is found whatever casing would change, and a `single_word` one only where
    no letter or digit touches it.
    """

    content: str
    id: int
    normalized: bool = True
    single_word: bool = False
    special: bool = False

    @classmethod
    def from_json(cls, entry: Mapping[str, Any]) -> "AddedToken":
        special = bool(entry.get("special"))
        how = (entry.get("normalized", not special), entry.get("single_word", False), special)
        return cls(str(entry["content"]), int(entry["id"]), *how)


def token_text(stated: Any) -> Any:
    """Returns a token that a file gives either as its text, or as an object that has it."""
    return stated["content"] if stated and isinstance(stated, dict) else stated


class Template(NamedTuple):
    """How two texts make a sequence: [CLS] A, so many [SEP], then B [SEP] in that segment.

    `truncation_side` is the end at which a text is cut, where it is cut. With `cls_is_last`,
    [CLS] follows the last [SEP].
    """

    separators: int = 1
    second_segment_id: int = 1
    truncation_side: str = "right"
    cls_is_last: bool = False

    def special_tokens(self, texts: int) -> int:
        """Counts [CLS] and each [SEP] in a sequence of so many texts."""
        return 2 + self.separators * (texts - 1)

    def as_stated(self, settings: Mapping[str, Any]) -> "Template":
        """Returns the template as the content of a `tokenizer_config.json` changes it."""
        has_segments = "token_type_ids" in settings.get("model_input_names", ["token_type_ids"])
        side = settings.get("truncation_side", self.truncation_side)
        segment_id = self.second_segment_id if has_segments else 0
        return self._replace(second_segment_id=segment_id, truncation_side=side)


class Vocabulary:
    """A model's tokens. A token's id is its line number from 0; of repeated ones the last wins.

    `added` are the tokens that are never cut. Those that have no line follow the others.
    """

    def __init__(
        self,
        tokens: Iterable[str],
        added: Iterable[AddedToken] = (),
        template: Template | None = None,
    ) -> None:
        self.template = template or Template()
        # Some published tokens hold U+2028, which `strip` removes; a saved copy must keep it.
        self.lines = tuple(tokens)
        self.added = tuple(sorted(added, key=lambda token: token.id))
        self.tokens = tuple(line.strip() for line in self.lines)
        self.tokens += tuple(token.content for token in self.added if token.id >= len(self.lines))
        self.ids = {token: number for number, token in enumerate(self.tokens)}
        if missing := [token for token in SPECIAL_TOKENS[1:] if token not in self.ids]:
            raise UserError(
                f"not a BERT vocabulary: it lacks {', '.join(missing)}. "
                "Give a WordPiece vocab.txt with one token a line."
            )
        self.unk_id, self.mask_id = self.ids["[UNK]"], self.ids["[MASK]"]
        self.cls_id, self.sep_id = self.ids["[CLS]"], self.ids["[SEP]"]
        self.pad_id = self.ids.get("[PAD]", 0)

    def __repr__(self) -> str:
        return f"<Vocabulary of {len(self):,} tokens>"

    def __len__(self) -> int:
        return len(self.tokens)

    @classmethod
    def from_file(cls, path: str | Path) -> "Vocabulary":
        """Reads a `vocab.txt`, or the word pieces in a `tokenizer.json`."""
        path = files.named_path(path)
        if path.name == "tokenizer.json":
            model = files.read_json(path).get("model") or {}
            if not model.get("vocab") or model.get("continuing_subword_prefix") != "##":
                raise UserError(f"{path} is not a WordPiece tokenizer. Give a BERT model.")
            lines = tokens_by_id(model["vocab"])
        else:
            text = decoding.read_text(path).rstrip(" \t\r\n")
            lines = [line.strip(" \t\r") for line in text.split("\n")]
        try:
            vocabulary = cls(lines)
        except UserError as error:
            raise UserError(f"{path} is {error.shell_message}") from None
        repeats = [
            f"{token!r} (line {number + 1})"
            for number, token in enumerate(vocabulary.tokens)
            if vocabulary.ids[token] != number
        ]
        if repeats:
            _log.warning("%s repeats %s; the last id counts.", path, name_some(repeats))
        return vocabulary

    def save(self, path: str | Path) -> None:
        """Writes a `vocab.txt`, a token a line."""
        files.write_text(files.named_path(path), "".join(f"{line}\n" for line in self.lines))

    def continues_word(self, token: str) -> bool:
        return token.startswith("##")

    @functools.cached_property
    def is_cased(self) -> bool:
        """Whether its words have capitals. Markers such as [CLS] and <S> do not count."""
        listed = self.tokens[: len(self.lines)]
        words = [t for t in listed if t.lower() != t.upper() and t[0] not in "[<"]
        return sum(word != word.lower() for word in words) > 0.01 * len(words)

    @functools.cached_property
    def fingerprint(self) -> str:
        return hashlib.sha256("\n".join(self.tokens).encode()).hexdigest()[:16]


def tokens_by_id(ids: Mapping[str, int]) -> list[str]:
    """Lists the tokens of a `tokenizer.json`. One that `vocab.txt` had twice leaves a gap."""
    by_id = {number: token for token, number in ids.items()}
    return [by_id.get(number, f"[gap{number}]") for number in range(max(by_id) + 1)]


def is_spaced_word(text: str) -> bool:
    """Tells whether a text begins and ends as words do in scripts that space them."""
    return all(re.match(rf"[^\W{UNSPACED}]", text[n]) for n in (0, -1))


class _Matcher:
    """Finds the leftmost token, and there the longest."""

    def __init__(self, tokens: Sequence[AddedToken]) -> None:
        self._by_content = {token.content: token for token in tokens if token.content}
        longest_first = sorted(self._by_content, key=len, reverse=True)
        self._pattern = re.compile("|".join(map(re.escape, longest_first)) or "(?!)")

    def find(self, text: str) -> Iterator[tuple[int, int, int]]:
        for match in self._pattern.finditer(text):
            token, (start, end) = self._by_content[match[0]], match.span()
            neighbours = text[max(start - 1, 0) : start] + text[end : end + 1]
            # Normalizing sets ideographs apart.
            letter = rf"[^\W{IDEOGRAPHS}]" if token.normalized else r"\w"
            if not (token.single_word and re.search(letter, neighbours)):
                yield start, end, token.id


class AddedTokenFinder:
    """Splits a text into its added tokens and the stretches between them."""

    def __init__(self, tokens: Sequence[AddedToken], splitter: WordSplitter) -> None:
        self._splitter = splitter
        self._as_written = _Matcher([token for token in tokens if not token.normalized])
        self._normalized = _Matcher(
            [t._replace(content=splitter.normalize(t.content)) for t in tokens if t.normalized]
        )

    def split(self, text: str) -> Iterator[Part]:
        for start, end, number in _with_gaps(self._as_written.find(text), len(text)):
            if number is not None:
                yield start, end, number
                continue
            found = self._find_normalized(text[start:end])
            for first, last, number in _with_gaps(found, end - start):
                yield start + first, start + last, number

    def _find_normalized(self, text: str) -> Iterator[tuple[int, int, int]]:
        text = re.sub(r"[\t\n\r]", " ", text)  # Normalizing would drop them, as controls.
        if found := list(self._normalized.find(self._splitter.normalize(text))):
            origins = self._splitter.origins(text, 0)
            yield from ((origins[start][0], origins[end - 1][1], n) for start, end, n in found)


def _with_gaps(found: Iterator[tuple[int, int, int]], length: int) -> Iterator[Part]:
    done = 0
    for start, end, number in found:
        yield done, start, None
        yield start, end, number
        done = end
    yield done, length, None
