"""Filters on documents' fields. A user's names and values never become part of the SQL's syntax.

Each passage lists its `terms`, a hash for each field and each of its values, which an index finds
at once. Only a comparison has to read the `fields` themselves.
"""

import contextlib
import datetime
import hashlib
import json
import math
import re
from collections.abc import Iterable, Mapping
from typing import Any

from bert_tf.base.errors import UserError
from bert_tf.formats.table import as_cell, as_text

# For each field: a value, a list of values of which one must fit, or comparisons as {">=": 2020}.
Where = Mapping[str, Any]

FIRST_PASSAGES = "is_first"  # As a condition, it picks one passage of each document.
_COMPARISONS = ("<", "<=", ">", ">=")
_OWN_COLUMNS = {"id": "id", "title": "title", "file": "source"}  # Every document has these.
_MOST_CONDITIONS, _MOST_VALUES = 100, 10_000
_EXAMPLE = '{"lang": ["de", "en"], "year": {">=": 2020}}'


def as_json(value: Any) -> Any:
    """Returns a field's value as it is stored and compared. A date, say, becomes its text."""
    if isinstance(value, Mapping):
        return {as_text(name): as_json(item) for name, item in value.items()}
    if hasattr(value, "tolist"):  # From NumPy or pandas.
        return as_json(value.tolist())
    if isinstance(value, Iterable) and not isinstance(value, str | bytes):
        return list(map(as_json, value))
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if value is None or (isinstance(value, int) and abs(value) < 2**63):
        return value
    return value.isoformat() if isinstance(value, datetime.date) else as_text(value)


def terms_of(fields: Mapping[str, Any], columns: Mapping[str, Any]) -> list[str]:
    """Lists the terms that a document is found by, given its fields and its row's `columns`."""
    own = ((name, columns[column]) for name, column in _OWN_COLUMNS.items())
    values = (
        _term(name, item) for name, value in (*fields.items(), *own) for item in _items(value)
    )
    return [*values, *map(_term, fields)]


def having_field(name: str) -> str:
    return "true" if name in _OWN_COLUMNS else f"array_has_any(terms, ['{_term(name)}'])"


def as_sql(where: Where | None) -> str | None:
    """Returns the condition that all parts of a filter from `parse` hold."""
    parts = []
    for name, wanted in (where or {}).items():
        if isinstance(wanted, Mapping) and wanted:
            parts += [_comparison(name, *each) for each in wanted.items()]
        else:
            parts.append(_one_of(name, _items(wanted)))
    if len(parts) > _MOST_CONDITIONS:
        raise UserError(f"--where has over {_MOST_CONDITIONS} conditions.")
    return " AND ".join(parts) or None


def parse(given: Any) -> Where:
    """Checks a filter. The flag --where gives it as JSON, or as one `field=value`."""
    with contextlib.suppress(ValueError, RecursionError):
        if isinstance(given, str):
            name, equals, value = given.partition("=")
            is_pair = equals and not (
                name.lstrip().startswith("{") or name.endswith(("<", ">", "!"))
            )
            given = {name: value} if is_pair else json.loads(given)
        given = as_json(given)
    if not isinstance(given, dict):
        raise UserError(f"--where must be field=value, or map fields to values as in {_EXAMPLE}.")
    as_sql(given)
    return given


def _one_of(name: str, values: list[Any]) -> str:
    if len(values) > _MOST_VALUES:
        raise UserError(f"--where lists over {_MOST_VALUES:,} values for {name!r}.")
    terms = ", ".join(f"'{_term(name, value)}'" for value in values)
    return f"array_has_any(terms, [{terms}])" if terms else "false"


def _comparison(name: str, operator: str, bound: Any) -> str:
    """Compares as numbers if the bound is one, and else as texts, which suits ISO dates."""
    if operator not in _COMPARISONS:
        known = ", ".join(_COMPARISONS)
        raise UserError(f"--where: {name!r} can be compared by {known}, not by {operator!r}.")
    field = f"json_get_string(fields, {_quoted(name)})"
    if name in _OWN_COLUMNS:
        field = f"COALESCE({field}, {_OWN_COLUMNS[name]})"
    if isinstance(bound, int | float):
        return f"TRY_CAST({field} AS DOUBLE) {operator} {float(bound)!r}"
    if not isinstance(bound, str):
        raise UserError(f"--where: compare {name!r} with a number or a text, not {bound!r}.")
    return f"{field} != '' AND {field} {operator} {_quoted(bound)}"


def _quoted(text: str) -> str:
    return "'{}'".format(as_cell(text).replace("'", "''"))


def _items(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _term(*name_and_value: Any) -> str:
    """Values count as their texts, so that 2020, 2020.0 and a CSV file's "2020" are the same."""
    cells = [re.sub(r"^(-?\d+)\.0\Z", r"\1", as_cell(each)) for each in name_and_value]
    return hashlib.blake2b(repr(cells).encode(), digest_size=10).hexdigest()
