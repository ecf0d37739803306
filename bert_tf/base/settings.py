"""The rule for a published model's settings: each key is honoured, harmless, or refused by name."""

import contextlib
import dataclasses
import fnmatch
import json
import os
import textwrap
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from bert_tf.base import files
from bert_tf.base.errors import UserError, name_some

IGNORE_VARIABLE = "BERT_TF_IGNORE_SETTINGS"


class UnsupportedSettingError(UserError):
    """A model's file asks for something that could change its results, and that we do not do."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class KnownKeys:
    """The keys that one kind of settings file may hold.

    `honoured` names those that its reader follows, and `harmless` those that cannot change a
    result. Both are names or patterns like `*_file`, with spaces between them. `fixed` has the only
    supported value of each of its keys. Any key may be null or empty, which states nothing.
    """

    honoured: str = ""
    harmless: str = ""
    fixed: Mapping[str, object] = dataclasses.field(default_factory=dict)

    def read(self, path: Path, missing_ok: bool = True) -> dict[str, Any]:
        """Reads and checks a JSON file. By default, one that is not there states nothing."""
        return self.check(files.read_json(path, missing_ok), path)

    def check(self, content: Mapping[str, Any], origin: object) -> dict[str, Any]:
        """Refuses each setting that would be passed over, or drops it if the user says to."""
        unsupported = [key for key, value in content.items() if not self._allows(key, value)]
        if set(unsupported) - set(os.environ.get(IGNORE_VARIABLE, "").split(",")):
            stated = [f"{k}={textwrap.shorten(json.dumps(content[k]), 40)}" for k in unsupported]
            raise UnsupportedSettingError(
                f"{origin}: not supported: {name_some(stated)}. If the results do not depend on "
                f"that, set {IGNORE_VARIABLE}={','.join(unsupported)} in the environment."
            )
        return {key: value for key, value in content.items() if key not in unsupported}

    def fixing(self, values: Mapping[str, object]) -> "KnownKeys":
        """Returns a copy in which these keys have only these values."""
        return dataclasses.replace(self, fixed={**self.fixed, **values})

    def extended(self, other: "KnownKeys") -> "KnownKeys":
        """Returns the keys of both. What `other` says of a key goes first."""
        fixed = {
            key: value for key, value in self.fixed.items() if key not in other.harmless.split()
        }
        return KnownKeys(
            honoured=f"{self.honoured} {other.honoured}",
            harmless=f"{self.harmless} {other.harmless}",
            fixed={**fixed, **other.fixed},
        )

    def without_strays(self, content: Mapping[str, Any]) -> dict[str, Any]:
        """Drops the unknown keys, for a file whose own library is known to read none of them."""
        return {k: v for k, v in content.items() if k in self.fixed or self._allows(k, v)}

    def _allows(self, key: str, value: object) -> bool:
        if value in (None, [], {}):
            return True
        if key in self.fixed:
            return value == self.fixed[key]
        patterns = f"{self.honoured} {self.harmless}".split()
        return any(fnmatch.fnmatchcase(key, pattern) for pattern in patterns)


@contextlib.contextmanager
def refusing_malformed(message: str) -> Iterator[None]:
    """Turns what Python raises for a setting of the wrong type into an error with `message`."""
    try:
        yield
    except UserError:
        raise
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise UserError(f"{message} ({error!r}).") from None
