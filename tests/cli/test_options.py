"""Options that are composed of groups, behind flat names."""

import dataclasses
import pickle

import numpy as np
import pytest

from bert_tf.base.errors import UserError
from bert_tf.base.options import REQUIRED, Options, group, internal, option


@dataclasses.dataclass(frozen=True, kw_only=True)
class Reading(Options):
    encoding: str = option("utf-8", "The encoding.")
    rows: int = option(10, "The number of rows.", minimum=1)

    def check(self):
        if self.encoding == "none":
            raise UserError("--encoding is unknown.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Table(Options):
    path: str = option(REQUIRED, "The table.")
    header: bool = option(True, "Whether it has a header.")
    reading: Reading = group(Reading)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Job(Options):
    rate: float = option(0.1, "The rate.", 0, 1)
    table: Table = group(Table, without=("header",), header=False, rows=5)
    notes: Reading = group(Reading)


@dataclasses.dataclass(frozen=True, kw_only=True)
class FixedJob(Job):
    rows: int = internal(7)


def test_flags_are_flat_and_one_name_sets_every_group():
    assert list(Job.describe()) == ["rate", "path", "encoding", "rows"]
    job = Job.from_arguments({"path": "a"}, encoding="cp1252", rate=None)
    assert job.table.reading.encoding == job.notes.encoding == "cp1252"
    assert job.values() == {"rate": 0.1, "path": "a", "encoding": "cp1252", "rows": 5}
    assert (job.given, job.notes.given) == ({"path", "encoding"}, {"encoding"})
    assert job.arguments(Reading) == {"encoding": "cp1252"}
    assert pickle.loads(pickle.dumps(job)) == job


def test_an_outer_class_hides_flags_and_changes_defaults():
    job = FixedJob.from_arguments({"path": "a"})
    assert (job.table.header, job.table.reading.rows, job.notes.rows) == (False, 7, 7)
    for hidden in ("header", "rows"):
        with pytest.raises(UserError, match=f"no argument `{hidden}`"):
            FixedJob.from_arguments({"path": "a", hidden: 1})
    assert job.replace(header=True).table.header


def test_what_the_user_gave_wins_over_later_defaults():
    job = Job.from_arguments({"path": "a", "rows": 3}).with_given(rate=0.5)
    job = job.with_defaults(rows=9, rate=0.9, encoding="ascii")
    assert (job.notes.rows, job.rate, job.table.reading.encoding) == (3, 0.5, "ascii")
    with pytest.raises(TypeError, match="no option row"):
        job.replace(row=1)


def test_numbers_from_numpy_become_plain_ones():
    job = Job.from_arguments({"path": "a", "rows": np.int64(3), "rate": 1})
    assert (type(job.notes.rows), type(job.rate)) == (int, float)


@pytest.mark.parametrize(
    "arguments, message",
    [
        ({"path": None}, "`path` is required"),
        ({"encoding": "none"}, "`encoding` is unknown"),
        ({"rows": 0}, "`rows` must be at least 1, not 0"),
        ({"rows": 1.5}, "a whole number"),
        ({"rows": True}, "a number, not True"),
        ({"rate": float("nan")}, "a number, not nan"),
        ({"row": 1}, "Did you mean `rows`"),
    ],
)
def test_the_checks_of_every_group_run(arguments, message):
    with pytest.raises(UserError, match=message):
        Job.from_arguments({"path": "a", **arguments})
