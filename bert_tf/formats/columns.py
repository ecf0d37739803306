"""What a column can be read for, and the names that people give such columns."""

import dataclasses
import functools
import re
import statistics
from collections.abc import Mapping, Sequence
from typing import Any, Literal, Self

from bert_tf.base.errors import UserError
from bert_tf.base.logs import get_logger
from bert_tf.base.options import Options
from bert_tf.formats.sources import Rows
from bert_tf.formats.table import Table, TableOptions, count_words, is_number, plain_name

# A column's name, or its number from 0.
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
LABEL_NAMES = "(gold)?label|labels|标签"
CLASS_NAMES = "class|category|klasse|kategorie|类别"
SCORE_NAMES = "(similarity|relatedness|relevance)?score|similarity|rating"
ROW_NUMBER_NAMES = "id|idx|index|row|nr|no|unnamed0"


@dataclasses.dataclass(frozen=True)
class Role:
    """One thing that a reader takes from a table. `title` is what messages call it.

    Of the patterns in `names`, an earlier one wins. A role that is `plural` takes every column
    that fits. An optional role that `is_awaited` is not passed over: a text is taken by its first
    name even beside flags, and a spare column that could be such a label or id stops the run.
    An error may advise joining a spare text to a role that `is_input`.
    `given` is the flag's value, and `stored` the name that the column had in training.
    """

    title: str
    kind: Kind
    flag: str | None
    names: tuple[str, ...]
    is_required: bool = True
    is_plural: bool = False
    is_awaited: bool = False
    is_input: bool = True
    given: str | None = None
    stored: str | None = None

    def replace(self, **changes: object) -> Self:
        return dataclasses.replace(self, **changes)  # type: ignore[arg-type]

    @property
    def optional(self) -> Self:
        return self.replace(is_required=False)

    def asked(self, options: object) -> Self:
        """The role with the value that its flag has among the options."""
        return self.replace(given=_spelt(getattr(options, self.flag or "", None)))


TEXT = Role("the text", "text", "text_column", (f"text|{FIRST_NAMES}", "question", TEXT_NAMES))
TEXT_PAIR = Role("the second text", "text", "text_pair_column", (SECOND_NAMES, "sentence"))
_KINDS_OF_LABEL = "target|sentiment|polarity|stance|emotion|intent|isduplicate|quality|tags"
LABEL = Role(
    "the label",
    "label",
    "label_column",
    (LABEL_NAMES, f"{CLASS_NAMES}|{SCORE_NAMES}|{_KINDS_OF_LABEL}"),
)
ID = Role("the id", "id", None, ("id",), is_required=False)


@dataclasses.dataclass(frozen=True)
class ColumnNames:
    """The values of the three usual flags, spelt as on the command line."""

    text_column: str | None = None
    text_pair_column: str | None = None
    label_column: str | None = None

    @classmethod
    def of(cls, options: Options) -> Self:
        names = (field.name for field in dataclasses.fields(cls))
        return cls(*(_spelt(getattr(options, name, None)) for name in names))


def _spelt(value: Column | Sequence[Column] | None) -> str | None:
    if isinstance(value, list | tuple):
        return ",".join(map(str, value))
    return None if value is None else str(value)


def text_roles(columns: ColumnNames, trained_on: Sequence[str] | None) -> list[Role]:
    """The roles of the texts that a model takes: one, two, or if that is not known, either.

    `trained_on` has the name of each text's column in training, or "" where it had none.
    """
    roles = [TEXT.asked(columns), TEXT_PAIR.asked(columns)]
    if columns.text_pair_column and len(trained_on or ()) != 2:
        return roles
    if not trained_on:
        return [roles[0], roles[1].optional]
    return [role.replace(stored=name) for role, name in zip(roles, trained_on, strict=False)]


def input_roles(columns: ColumnNames, trained_on: Sequence[str] | None) -> list[Role]:
    """The roles in a file to predict on. Its labels are not read, but it may have them."""
    return [*text_roles(columns, trained_on), LABEL.optional, ID]


def with_names(options: TableOptions, roles: Sequence[Role], *more: str) -> TableOptions:
    """The options with the roles' names and `more` patterns, by which a header is known."""

    def names(values: Sequence[str | None]) -> tuple[str, ...]:
        parts = (part for value in values if value for part in (value, *value.split(",")))
        return tuple(name for name in map(plain_name, parts) if name and not name.isdecimal())

    asked, stored = names([role.given for role in roles]), names([role.stored for role in roles])
    usual = [name for role in roles for name in role.names]
    patterns = ["id|idx|index", *usual, *more, *map(re.escape, (*asked, *stored))]
    return options.replace(asked_names=asked, known_names="|".join(patterns))


# JOINED: Finds the column for each role of a reader. Every command's columns are found here. 1. A
# flag decides. After it comes the name that the column had in training, and then a usual name. 2.
# A role that is still open takes the only column that could fill it. 3. Position decides only
# without a header, and only if that leaves no column over. 4. A spare column that could change
# the meaning stops the run, until flags settle it.

_log = get_logger(__name__)

# The columns of one role. Several texts are joined, and an optional role may have none.
Columns = tuple[int, ...]

_NO_COLUMN = "none"
_RECORD = Rows("record", [])
# However short their cells are, such columns add to the meaning of a text.
_SECOND_TEXT_NAMES = (
    f"{TITLE_NAMES}|subject|betreff|headline|instruction|context|(system)?prompt|prefix|query"
    "|question|answer|aspect"
)
_LEAST_WORDS = 3.5  # Of any other spare text. A person's or a place's name has fewer.


def find_columns(table: Table, roles: Sequence[Role]) -> list[Columns]:
    """The columns of each role, or an error with the flags that would settle them."""
    choice = Choice(table, roles)
    for kind in ("text", "label", "id"):
        choice.fill_by_content(kind)
        choice.fill_with_the_rest()
    choice.check_complete()
    choice.check_spare_columns()
    found = [
        f"{role.title} in column {' and '.join(map(table.title, columns))}"
        for role, columns in choice.found.items()
        if columns and (role.is_required or role.is_awaited or role.kind != "label")
    ]
    header = "a header" if table.header else "no header"
    _log.info(
        "%s: %s rows, %s; %s.", table.source, f"{len(table.rows):,}", header, "; ".join(found)
    )
    return list(choice.found.values())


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
    choice = Choice(Table(_RECORD, list(names), []), roles)
    choice.check_complete()
    return tuple(tuple(names[number] for number in columns) for columns in choice.found.values())


@dataclasses.dataclass
class Choice:
    """The columns that have been `found` for the roles. It starts with flags and names."""

    table: Table
    roles: Sequence[Role]

    def __post_init__(self) -> None:
        self.names = list(map(plain_name, self.table.header or [""] * self.table.width))
        self.found: dict[Role, Columns] = dict.fromkeys(self.roles, ())
        self._by_position: list[Role] = []
        for role in self.roles:
            if role.given:
                self._take(role, self._asked_for(role, role.given))
        for role in self.roles:
            if role.stored and not role.given and (columns := _spelt_as(self.table, role.stored)):
                self._take(role, columns if set(columns) <= set(self.spare) else ())
        # Whoever names the first text's column has said which texts count.
        first_text = next((role for role in self.roles if role.kind == "text" and role.flag), None)
        self._texts_are_settled = bool(first_text and self.found[first_text])
        for role in self.roles:
            if self._is_open(role):
                self._take(role, self._usually_named(role, role.names))
            elif role.is_awaited and not (role.given or self.found[role]):
                self._take(role, self._usually_named(role, role.names[:1]))

    @property
    def spare(self) -> list[int]:
        taken = {number for columns in self.found.values() for number in columns}
        taken |= bookkeeping_columns(self.names)
        return [number for number in range(self.table.width) if number not in taken]

    def _take(self, role: Role, columns: Columns) -> None:
        for other, taken in self.found.items():
            if set(taken) & set(columns):
                raise UserError(f"--{other.flag} and --{role.flag} name the same column.")
        self.found[role] = columns

    def _is_open(self, role: Role) -> bool:
        is_left_out = role.kind == "text" and self._texts_are_settled and not role.is_required
        return not (self.found[role] or role.given or is_left_out)

    def _asked_for(self, role: Role, given: str) -> Columns:
        if columns := _spelt_as(self.table, given):
            return columns
        if given.lower() == _NO_COLUMN and not role.is_required:
            return ()
        raise UserError(
            f"--{role.flag}: {self.table.source} has no column {given!r}. {self.listing}"
        )

    def _usually_named(self, role: Role, patterns: Sequence[str]) -> Columns:
        allowed = self._allowed(role.kind)
        tiers = ([n for n in allowed if re.fullmatch(each, self.names[n])] for each in patterns)
        if not (matches := list(filter(None, tiers))):
            return ()
        if role.kind == "text" and len(matches) > 1:  # A `source` beside `text` may name a site.
            matches.sort(key=lambda named: _holds_categories(self.table, named[0]))
        if role.is_plural:
            return tuple(sorted(matches[0], key=lambda n: (len(self.names[n]), self.names[n])))
        if len(matches[0]) > 1 and role.is_required:
            raise self._doubt([role])
        return tuple(matches[0]) if len(matches[0]) == 1 else ()

    def _allowed(self, kind: Kind) -> list[int]:
        """Where the format marks an annotator's answers, only those are labels."""
        answers = self.table.answers
        return [n for n in self.spare if not answers or (n in answers) == (kind == "label")]

    def candidates(self, kind: Kind) -> list[int]:
        """The spare columns whose cells look like that kind."""
        could_hold = {"text": holds_texts, "label": _holds_labels, "id": _holds_ids}[kind]
        return [
            n for n in self._allowed(kind) if not self._is_index(n) and could_hold(self.table, n)
        ]

    def _is_index(self, number: int) -> bool:
        """pandas leaves the name of its index empty."""
        is_unnamed = bool(self.table.header) and not number and not self.names[0]
        return is_unnamed or bool(re.fullmatch(ROW_NUMBER_NAMES, self.names[number]))

    def fill_by_content(self, kind: Kind) -> None:
        """Under a header, only a name or a flag fills an optional role."""
        open_roles = [role for role in self.roles if role.kind == kind and self._is_open(role)]
        required = [role for role in open_roles if role.is_required]
        optional = [] if self.table.header else [r for r in open_roles if not r.is_required]
        if required or optional:
            columns = self.candidates(kind)
            chosen = required + optional[: max(len(columns) - len(required), 0)]
            self._fill([role for role in open_roles if role in chosen], columns)

    def fill_with_the_rest(self) -> None:
        """A table with just the columns that are needed may hold anything, but texts for labels."""
        kinds, rest = {role.kind for role in self._missing}, self.spare
        extras = [role for role in self.roles if role.kind != "text" and not role.is_required]
        if len(kinds) != 1 or any(map(self.found.get, extras)) or any(map(self._is_index, rest)):
            return
        if kinds != {"label"} or not any(holds_texts(self.table, number) for number in rest):
            self._fill(self._missing, rest)

    def _fill(self, roles: Sequence[Role], columns: Sequence[int]) -> None:
        if len(roles) == len(columns) and (len(roles) == 1 or not self.table.header):
            self.found |= {role: (number,) for role, number in zip(roles, columns, strict=True)}
            self._by_position += roles if len(roles) > 1 else []

    @property
    def _missing(self) -> list[Role]:
        return [role for role in self.roles if role.is_required and not self.found[role]]

    def check_complete(self) -> None:
        if self._missing or (self._by_position and self.spare):
            raise self._doubt(self._missing or self._by_position)

    def _doubt(self, roles: Sequence[Role]) -> UserError:
        """The error for roles whose columns cannot be told."""
        table, wanted = self.table, " and ".join(role.title for role in roles)
        flags = " and ".join(f"--{role.flag}" for role in roles if role.flag)
        advice = f"Give {flags}"
        if not (flags and table.rows):  # A server's client can name a field, but give no flag.
            names = " and ".join(repr(role.stored or _usual_name(role)) for role in roles)
            advice = f"Call it {names}" + (f", or give {flags}" if flags else "")
        others = [r for r in self.roles if r.kind == "text" and r.flag and not r.is_required]
        if others and roles[0].kind == "text" and others[0] not in roles:
            advice += f", and --{others[0].flag} for pairs"
        if table.separator and table.width == 1:
            advice = "Check --separator"
        elif table.separator not in (None, "\t") and not table.header:
            advice += ". If each line is one text, give --separator=none"
        return UserError(
            f"{table.source}: cannot tell which column holds {wanted}. {advice}. {self.listing}"
        )

    @property
    def listing(self) -> str:
        titles = map(self.table.title, range(min(self.table.width, 20)))
        return f"Its columns are {', '.join(titles) or 'none'}."

    def check_spare_columns(self) -> None:
        texts = [role for role in self.roles if role.kind == "text" and role.flag]
        if texts and not self._texts_are_settled:
            for number in filter(self._is_second_text, self.spare):
                raise self._spare_text(number, texts)
        for role in self.roles:
            if role.is_awaited and role.kind != "text" and self._is_open(role):
                for number in (n for n in self.spare if self._could_be(role.kind, n)):
                    advice = f"To use it, call it {_usual_name(role)!r}; otherwise remove it"
                    if role.flag:
                        use, omit = (f"--{role.flag}={v}" for v in (self._spelt([number]), "none"))
                        advice = f"To use it, give {use}; to leave it out, {omit}"
                    title = self.table.title(number)
                    raise UserError(
                        f"{self.table.source}: column {title} may hold {role.title}. {advice}."
                    )

    def _is_second_text(self, number: int) -> bool:
        """An empty column is none, nor is a copy of one that is read."""
        is_named = re.fullmatch(_SECOND_TEXT_NAMES, self.names[number])
        if not (is_named or holds_texts(self.table, number, _LEAST_WORDS)):
            return False
        cells, read = self.table.column(number), sum(self.found.values(), ())
        return any(map(str.strip, cells)) and all(cells != self.table.column(n) for n in read)

    def _could_be(self, kind: Kind, number: int) -> bool:
        """Without a header, any column could. So could any numbers, or lists of them, be scores."""
        if not self.table.header or number in self.candidates(kind):
            return True
        if kind != "label" or self._is_index(number) or re.search(r"id\d*$", self.names[number]):
            return False
        cells = set(filter(str.strip, self.table.column(number)))
        are_lists = bool(cells) and all(re.match(r"\[-?\d", cell) for cell in cells)
        return are_lists or (len(cells) > 1 and all(map(is_number, cells)))

    def _spare_text(self, number: int, roles: Sequence[Role]) -> UserError:
        def flags(found: Mapping[Role, Sequence[int]]) -> str:
            return " ".join(f"--{r.flag}={self._spelt(found[r])}" for r in roles if found[r])

        # A title goes with the last input, which is a passage. A prompt goes with the first.
        inputs = [role for role in roles if role.is_input and self.found[role]]
        role = inputs[-1 if re.fullmatch(TITLE_NAMES, self.names[number]) else 0]
        ways = [flags({**self.found, role: sorted([number, *self.found[role]])})]
        if pair := next((each for each in roles if each.is_input and not self.found[each]), None):
            ways.append(f"as a pair's second text, {flags({**self.found, pair: [number]})}")
        return UserError(
            f"{self.table.source}: column {self.table.title(number)} holds text too. To leave it "
            f"out, give {flags(self.found)}. To read it, give {' or, '.join(ways)}."
        )

    def _spelt(self, columns: Sequence[int]) -> str:
        """The columns as the value of a flag."""
        header = self.table.header or self.names
        return ",".join(header[n] if header[n].isidentifier() else str(n) for n in columns)


def _usual_name(role: Role) -> str:
    return re.findall(r"\w+", role.names[0])[0]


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


def holds_texts(table: Table, number: int, least_words: float = 2) -> bool:
    """Whether its cells have many words, or a few and mostly differ. Dates and objects do not."""
    cells = (row.cells[number] for row in table.rows[:: len(table.rows) // 500 + 1])
    sample = [cell[:200] for cell in cells if cell.strip()]
    characters = "".join("".join(sample).split())
    are_objects = any(cell.startswith(('{"', '[{"')) for cell in sample)
    if are_objects or 3 * sum(map(str.isdigit, characters)) >= len(characters):
        return False
    words = statistics.mean(map(count_words, sample))
    if number in table.nested:  # A list may hold sentences, or only words.
        items = statistics.mean(cell.count('", ') + 1 for cell in sample)
        return words / items >= _LEAST_WORDS
    return words >= 8 or (words >= least_words and 2 * len(set(sample)) > len(sample))


def _holds_categories(table: Table, number: int) -> bool:
    values = set(table.column(number))
    return 4 * len(values) <= len(table.rows) and all(count_words(each) <= 3 for each in values)


def _holds_labels(table: Table, number: int) -> bool:
    values = [cell.strip() for cell in table.column(number) if cell.strip()]
    all_differ = len(set(values)) == len(values) > 3
    fractions = all(map(is_number, values)) and not all(map(str.isdecimal, values))
    return len(set(values)) > 1 and (fractions or not all_differ) and not holds_texts(table, number)


def _holds_ids(table: Table, number: int) -> bool:
    cells = table.column(number)
    return len(set(cells)) == len(cells) and all(len(cell.split()) == 1 for cell in cells)


# The plain names of the columns that the JSON-MIN, CSV and TSV exports add to the labels.
_BOOKKEEPING = {
    "id",
    "annotator",
    "annotationid",
    "createdat",
    "updatedat",
    "leadtime",
    "agreement",
}


def bookkeeping_columns(plain_names: list[str]) -> set[int]:
    if not {"annotationid", "leadtime"} <= set(plain_names):
        return set()
    return {number for number, name in enumerate(plain_names) if name in _BOOKKEEPING}
