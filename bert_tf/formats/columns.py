"""Finds the column for each role of a reader. Every command's columns are found here.

1. A flag decides. After it comes the name that the column had in training, and then a usual name.
2. A role that is still open takes the only column that could fill it.
3. Position decides only without a header, and only if that leaves no column over.
4. A spare column that could change the meaning stops the run, until flags settle it.
"""

import dataclasses
import functools
import re
import statistics
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from bert_tf.base.errors import UserError
from bert_tf.base.logs import get_logger
from bert_tf.base.options import Options
from bert_tf.formats.sources import Rows
from bert_tf.formats.table import Columns, Table, count_words, is_number, plain_name

_log = get_logger(__name__)

# A flag's value: a column's name, or its number from 0.
Column = str | int
Kind = Literal["text", "label", "id"]

# Names are patterns, for a column's name without case, spaces and punctuation.
TEXT_NAMES = (
    "(sentence|review|comment|contents?|tweet|body|message|document)(text)?"
    "|satz|kommentar|inhalt|文本|句子|评论|内容"
)
FIRST_NAMES = "texta|text1|sentence1|premise|question1|1string"
SECOND_NAMES = "textpair|textb|text2|sentence2|hypo(thesis)?|question2|2string"
TITLE_NAMES = "title|titel|标题"
LABEL_NAMES = "label|goldlabel|labels|标签"
CLASS_NAMES = "class|category|klasse|kategorie|类别"
SCORE_NAMES = "(similarity|relatedness|relevance)?score|similarity|rating"
_OTHER_LABEL_NAMES = (
    f"{CLASS_NAMES}|{SCORE_NAMES}|target|sentiment|polarity|stance|emotion|intent|isduplicate"
    "|quality|tags"
)
_ROW_NUMBER_NAMES = "id|idx|index|row|nr|no|unnamed0"
# However short their cells are, such columns add to the meaning of a text.
_SECOND_TEXT_NAMES = (
    f"{TITLE_NAMES}|subject|betreff|headline|instruction|context|(system)?prompt|prefix|query"
    "|question|answer|aspect"
)
# What Label Studio's JSON-MIN, CSV and TSV exports add to the labels.
_BOOKKEEPING_NAMES = "id|annotator|annotationid|createdat|updatedat|leadtime|agreement"
_LEAST_WORDS = 3.5  # Of any other spare text. A person's or a place's name has fewer.
_RECORD = Rows("record", [])


@dataclasses.dataclass(frozen=True)
class Role:
    """One thing that a reader takes from a table, such as the text or the label."""

    title: str  # What messages call it.
    kind: Kind
    flag: str | None
    names: tuple[str, ...]  # Its usual names. An earlier pattern wins.
    is_required: bool = True
    is_plural: bool = False  # It takes every column that fits.
    # Though optional, it is not passed over: a text is taken by its first name even beside flags,
    # and a spare column that could be such a label or id stops the run.
    is_awaited: bool = False
    is_input: bool = True  # An error may advise joining a spare text to it.
    given: str | None = None  # The flag's value.
    stored: str | None = None  # The name that its column had in training.

    def replace(self, **changes: Any) -> "Role":
        return dataclasses.replace(self, **changes)

    @property
    def usual_name(self) -> str:
        """A name to advise, which is the first word of the first pattern."""
        return re.findall(r"\w+", self.names[0])[0]

    @property
    def optional(self) -> "Role":
        return self.replace(is_required=False)

    def asked(self, options: Options) -> "Role":
        """The role with the value that its flag has among the options."""
        value = options.values().get(self.flag or "")
        parts = value if isinstance(value, list | tuple) else [value]
        return self.replace(given=None if value is None else ",".join(map(str, parts)))


TEXT = Role("the text", "text", "text_column", (f"text|{FIRST_NAMES}", "question", TEXT_NAMES))
TEXT_PAIR = Role("the second text", "text", "text_pair_column", (SECOND_NAMES, "sentence"))
LABEL = Role("the label", "label", "label_column", (LABEL_NAMES, _OTHER_LABEL_NAMES))
ID = Role("the id", "id", None, ("id",), is_required=False)


class ColumnNames(NamedTuple):
    """The values of the three usual flags, spelt as on the command line."""

    text_column: str | None = None
    text_pair_column: str | None = None
    label_column: str | None = None

    @classmethod
    def of(cls, options: Options) -> "ColumnNames":
        return cls(*(role.asked(options).given for role in (TEXT, TEXT_PAIR, LABEL)))


def text_roles(columns: ColumnNames, trained_on: Sequence[str] | None) -> list[Role]:
    """The roles of the texts that a model takes: one, two, or if that is not known, either.

    `trained_on` has the name of each text's column in training, or "" where it had none.
    """
    roles = [TEXT.replace(given=columns.text_column)]
    roles.append(TEXT_PAIR.replace(given=columns.text_pair_column))
    if columns.text_pair_column and len(trained_on or ()) != 2:
        return roles
    if not trained_on:
        return [roles[0], roles[1].optional]
    return [role.replace(stored=name) for role, name in zip(roles, trained_on, strict=False)]


def input_roles(columns: ColumnNames, trained_on: Sequence[str] | None) -> list[Role]:
    """The roles in a file to predict on. Its labels are not read, but it may have them."""
    return [*text_roles(columns, trained_on), LABEL.optional, ID]


class HeaderHints:
    """What a reader with these roles knows of a header before it sees the file."""

    def __init__(self, roles: Sequence[Role], stated: bool | None = None) -> None:
        def names(values: Iterable[str | None]) -> set[str]:
            parts = (part for value in values if value for part in (value, *value.split(",")))
            return {name for name in map(plain_name, parts) if name and not name.isdecimal()}

        self.stated = stated  # The value of --header.
        self.asked = names(role.given for role in roles)  # The plain names that flags ask for.
        spelt = map(re.escape, self.asked | names(role.stored for role in roles))
        self._pattern = "|".join(["id|idx|index", *(n for r in roles for n in r.names), *spelt])

    def knows(self, cell: str) -> bool:
        """Whether a cell has a name that the reader would expect."""
        return bool((name := plain_name(cell)) and re.fullmatch(self._pattern, name))


def find_columns(table: Table, roles: Sequence[Role]) -> list[Columns]:
    """The columns of each role, or an error with the flags that would settle them."""
    resolver = ColumnResolver(table, roles)
    for kind in ("text", "label", "id"):
        resolver.fill_by_content(kind)
        resolver.fill_with_the_rest()
    resolver.check_complete()
    resolver.check_spare_columns()
    found = "; ".join(
        f"{role.title} in column {' and '.join(map(table.title, columns))}"
        for role, columns in resolver.found.items()
        if columns and (role.is_required or role.is_awaited or role.kind != "label")
    )
    header = "a header" if table.header else "no header"
    _log.info("%s: %s rows, %s; %s.", table.source, f"{len(table.rows):,}", header, found)
    return list(resolver.found.values())


def find_fields(
    record: Mapping[str, Any], roles: Sequence[Role], where: str
) -> tuple[tuple[str, ...], ...]:
    """The fields of one object for each role. Only flags and names count."""
    try:
        return _fields_among(tuple(record), tuple(roles))
    except UserError as error:
        raise UserError(error.shell_message.replace(str(_RECORD), where)) from None


@functools.lru_cache(64)
def _fields_among(names: tuple[str, ...], roles: tuple[Role, ...]) -> tuple[tuple[str, ...], ...]:
    resolver = ColumnResolver(Table(_RECORD, list(names), []), roles)
    resolver.check_complete()
    return tuple(tuple(names[number] for number in columns) for columns in resolver.found.values())


class ColumnResolver:
    """The columns that have been `found` for the roles so far. It starts by applying rule 1."""

    def __init__(self, table: Table, roles: Sequence[Role]) -> None:
        self.table, self.roles = table, roles
        self.found: dict[Role, Columns] = dict.fromkeys(roles, ())
        self._names = list(map(plain_name, table.header or [""] * table.width))
        self._by_position: list[Role] = []
        self._texts = [role for role in roles if role.kind == "text" and role.flag]
        for role in roles:
            if role.given:
                self._take(role, columns := _spelt_as(table, role.given))
                if not columns and (role.is_required or role.given.lower() != "none"):
                    lack = f"{table.source} has no column {role.given!r}"
                    raise UserError(f"--{role.flag}: {lack}. {self.listing}")
        for role in roles:
            if role.stored and not role.given and (columns := _spelt_as(table, role.stored)):
                self._take(role, columns if set(columns) <= set(self._spare) else ())
        # Whoever names the first text's column has said which texts count.
        self._texts_are_settled = bool(self._texts and self.found[self._texts[0]])
        for role in roles:
            if self._is_open(role):
                self._take(role, self._usually_named(role, role.names))
            elif role.is_awaited and not (role.given or self.found[role]):
                self._take(role, self._usually_named(role, role.names[:1]))

    @property
    def listing(self) -> str:
        titles = map(self.table.title, range(min(self.table.width, 20)))
        return f"Its columns are {', '.join(titles) or 'none'}."

    @property
    def _spare(self) -> list[int]:
        taken = {number for columns in self.found.values() for number in columns}
        if {"annotationid", "leadtime"} <= set(self._names):
            taken |= {n for n in range(self.table.width) if self._is_named(n, _BOOKKEEPING_NAMES)}
        return [number for number in range(self.table.width) if number not in taken]

    @property
    def _missing(self) -> list[Role]:
        return [role for role in self.roles if role.is_required and not self.found[role]]

    def _is_open(self, role: Role) -> bool:
        is_left_out = role.kind == "text" and self._texts_are_settled and not role.is_required
        return not (self.found[role] or role.given or is_left_out)

    def _is_named(self, number: int, pattern: str) -> bool:
        return bool(re.fullmatch(pattern, self._names[number]))

    def _is_index(self, number: int) -> bool:
        is_from_pandas = bool(self.table.header) and not number and not self._names[0]
        return is_from_pandas or self._is_named(number, _ROW_NUMBER_NAMES)

    def _allowed(self, kind: Kind) -> list[int]:
        """The spare columns. Where the format marks an annotator's answers, they are the labels."""
        answers = self.table.answers
        return [n for n in self._spare if not answers or (n in answers) == (kind == "label")]

    # Rule 1: flags and names.

    def _take(self, role: Role, columns: Columns) -> None:
        for other, taken in self.found.items():
            if set(taken) & set(columns):
                raise UserError(f"--{other.flag} and --{role.flag} name the same column.")
        self.found[role] = columns

    def _usually_named(self, role: Role, patterns: Sequence[str]) -> Columns:
        """The columns that match the first of the patterns that any column matches."""
        allowed = self._allowed(role.kind)
        tiers = ([n for n in allowed if self._is_named(n, each)] for each in patterns)
        if not (matches := list(filter(None, tiers))):
            return ()
        if role.kind == "text" and len(matches) > 1:  # A `source` beside `text` may name a site.
            matches.sort(key=lambda named: _holds_categories(self.table, named[0]))
        if role.is_plural:
            return tuple(sorted(matches[0], key=lambda n: (len(self._names[n]), self._names[n])))
        if len(matches[0]) > 1 and role.is_required:
            raise self._doubt([role])
        return tuple(matches[0]) if len(matches[0]) == 1 else ()

    # Rules 2 and 3: content and position.

    def candidates(self, kind: Kind) -> list[int]:
        """The spare columns whose cells look like that kind."""
        allowed = self._allowed(kind)
        return [n for n in allowed if not self._is_index(n) and _holds(self.table, n, kind)]

    def fill_by_content(self, kind: Kind) -> None:
        """Gives the open roles of a kind its candidates; under a header, only required roles."""
        open_roles = [role for role in self.roles if role.kind == kind and self._is_open(role)]
        required = [role for role in open_roles if role.is_required]
        optional = [] if self.table.header else [r for r in open_roles if not r.is_required]
        if required or optional:
            columns = self.candidates(kind)
            chosen = required + optional[: max(len(columns) - len(required), 0)]
            self._fill([role for role in open_roles if role in chosen], columns)

    def fill_with_the_rest(self) -> None:
        """Takes the remaining columns if just they are needed, but never texts for labels."""
        kinds, rest = {role.kind for role in self._missing}, self._spare
        extras = [role for role in self.roles if role.kind != "text" and not role.is_required]
        if len(kinds) != 1 or any(map(self.found.get, extras)) or any(map(self._is_index, rest)):
            return
        if kinds != {"label"} or not any(_holds_texts(self.table, number) for number in rest):
            self._fill(self._missing, rest)

    def _fill(self, roles: Sequence[Role], columns: Sequence[int]) -> None:
        if len(roles) == len(columns) and (len(roles) == 1 or not self.table.header):
            self.found |= {role: (number,) for role, number in zip(roles, columns, strict=True)}
            self._by_position += roles if len(roles) > 1 else []

    def check_complete(self) -> None:
        """Refuses a required role without a column, and positions that leave a column over."""
        if self._missing or (self._by_position and self._spare):
            raise self._doubt(self._missing or self._by_position)

    def _doubt(self, roles: Sequence[Role]) -> UserError:
        """The error for roles whose columns cannot be told."""
        table, wanted = self.table, " and ".join(role.title for role in roles)
        flags = " and ".join(f"--{role.flag}" for role in roles if role.flag)
        advice = f"Give {flags}"
        if not (flags and table.rows):  # A server's client can name a field, but give no flag.
            names = " and ".join(repr(role.stored or role.usual_name) for role in roles)
            advice = f"Call it {names}" + (f", or give {flags}" if flags else "")
        others = [role for role in self._texts if not role.is_required]
        if others and roles[0].kind == "text" and others[0] not in roles:
            advice += f", and --{others[0].flag} for pairs"
        if table.separator and table.width == 1:
            advice = "Check --separator"
        elif table.separator not in (None, "\t") and not table.header:
            advice += ". If each line is one text, give --separator=none"
        return UserError(
            f"{table.source}: cannot tell which column holds {wanted}. {advice}. {self.listing}"
        )

    # Rule 4: spare columns.

    def check_spare_columns(self) -> None:
        """Refuses a column that is not read, and may be another text or fill an awaited role."""
        if self._texts and not self._texts_are_settled:
            for number in filter(self._is_second_text, self._spare):
                raise self._spare_text(number)
        for role in self.roles:
            if role.is_awaited and role.kind != "text" and self._is_open(role):
                for number in (n for n in self._spare if self._could_be(role.kind, n)):
                    way = f"call it {role.usual_name!r}; otherwise remove it"
                    if role.flag:
                        flag = self._flag(role, [number])
                        way = f"give {flag}; to leave it out, --{role.flag}=none"
                    found = f"column {self.table.title(number)} may hold {role.title}"
                    raise UserError(f"{self.table.source}: {found}. To use it, {way}.")

    def _is_second_text(self, number: int) -> bool:
        """Whether a column adds text: it is neither empty, nor a copy of one that is read."""
        is_named = self._is_named(number, _SECOND_TEXT_NAMES)
        if not (is_named or _holds_texts(self.table, number, _LEAST_WORDS)):
            return False
        cells, read = self.table.column(number), sum(self.found.values(), ())
        return any(map(str.strip, cells)) and all(cells != self.table.column(n) for n in read)

    def _could_be(self, kind: Kind, number: int) -> bool:
        """Whether a column could be of a kind. Any numbers, or lists of them, could be scores."""
        if not self.table.header or number in self.candidates(kind):
            return True
        if kind != "label" or self._is_index(number) or self._is_named(number, r".*id\d*"):
            return False
        cells = set(filter(str.strip, self.table.column(number)))
        are_lists = bool(cells) and all(re.match(r"\[-?\d", cell) for cell in cells)
        return are_lists or (len(cells) > 1 and all(map(is_number, cells)))

    def _spare_text(self, number: int) -> UserError:
        """The error for a spare column of text, with the flags that drop it or read it."""

        def flags(found: Mapping[Role, Sequence[int]]) -> str:
            return " ".join(self._flag(role, found[role]) for role in self._texts if found[role])

        # A title goes with the last input, which is a passage. A prompt goes with the first.
        inputs = [role for role in self._texts if role.is_input and self.found[role]]
        role = inputs[-1 if self._is_named(number, TITLE_NAMES) else 0]
        ways = [flags({**self.found, role: sorted([number, *self.found[role]])})]
        if pair := next((r for r in self._texts if r.is_input and not self.found[r]), None):
            ways.append(f"as a pair's second text, {flags({**self.found, pair: [number]})}")
        return UserError(
            f"{self.table.source}: column {self.table.title(number)} holds text too. To leave it "
            f"out, give {flags(self.found)}. To read it, give {' or, '.join(ways)}."
        )

    def _flag(self, role: Role, columns: Sequence[int]) -> str:
        """The flag that gives a role these columns."""
        header = self.table.header or self._names
        names = (header[n] if header[n].isidentifier() else str(n) for n in columns)
        return f"--{role.flag}={','.join(names)}"


def _spelt_as(table: Table, given: str) -> Columns:
    """The columns that a name, a number, or several joined by commas stand for. All or none."""

    def find(name: str) -> int | None:
        for spelt in (str.strip, plain_name):
            found = [n for n, title in enumerate(table.header or ()) if spelt(title) == spelt(name)]
            if len(found) > 1 and spelt(name):
                raise UserError(
                    f"{table.source} has {name!r} in {len(found)} columns. Give its number."
                )
            if found and spelt(name):
                return found[0]
        is_place = name.strip().isdecimal() and int(name) < table.width and bool(table.rows)
        return int(name) if is_place else None

    parts = [given] if given in (table.header or ()) else given.split(",")
    found = [number for number in map(find, parts) if number is not None]
    return tuple(found) if len(found) == len(parts) else ()


def _holds_texts(table: Table, number: int, least_words: float = 2) -> bool:
    """Whether its cells have many words, or a few and mostly differ. Dates and objects do not."""
    cells = (row.cells[number] for row in table.rows[:: len(table.rows) // 500 + 1])
    sample = [cell[:200] for cell in cells if cell.strip()]
    characters = "".join("".join(sample).split())
    are_objects = any(cell.startswith(('{"', '[{"')) for cell in sample)
    if are_objects or 3 * sum(map(str.isdigit, characters)) >= len(characters):
        return False
    words = statistics.mean(map(count_words, sample))
    if table.first_nested(number):  # A list may hold sentences, or only words.
        items = statistics.mean(cell.count('", ') + 1 for cell in sample)
        return words / items >= _LEAST_WORDS
    return words >= 8 or (words >= least_words and 2 * len(set(sample)) > len(sample))


def _holds_categories(table: Table, number: int) -> bool:
    values = set(table.column(number))
    return 4 * len(values) <= len(table.rows) and all(count_words(each) <= 3 for each in values)


def _holds(table: Table, number: int, kind: Kind) -> bool:
    """Whether a column looks like a kind. Ids are distinct words; labels repeat, or are scores."""
    if kind == "text":
        return _holds_texts(table, number)
    cells = table.column(number)
    if kind == "id":
        return len(set(cells)) == len(cells) and all(len(cell.split()) == 1 for cell in cells)
    values = [cell.strip() for cell in cells if cell.strip()]
    are_scores = all(map(is_number, values)) and not all(map(str.isdecimal, values))
    if len(set(values)) < 2 or (len(set(values)) == len(values) > 3 and not are_scores):
        return False
    return not _holds_texts(table, number)
