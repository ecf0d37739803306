"""Scores a SemEval-2010 Task 8 answer file against its key, to compare with the official scorer."""

import argparse
from pathlib import Path

from bert_tf.formats.spans import Link, Span
from bert_tf.reports.review import Matches
from bert_tf.tasks.relate.encoding import Schema, as_facts


def read_classes(path: Path) -> dict[str, str]:
    return dict(line.split() for line in path.read_text().splitlines() if line.strip())


def links_of(name: str) -> list[Link]:
    link = Schema("Other").link_of(name, Span(0, 1), Span(2, 3))
    return [link] if link else []


def macro_f1(key: dict[str, str], proposed: dict[str, str]) -> float:
    """A sentence that has no answer counts as Other."""
    actual = (as_facts(links_of(name)) for name in key.values())
    predicted = (as_facts(links_of(proposed.get(number, "Other"))) for number in key)
    return Matches(actual, predicted).scores()["eval_macro_f1"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("proposed", type=Path)
    parser.add_argument("key", type=Path)
    arguments = parser.parse_args()
    print(f"{100 * macro_f1(read_classes(arguments.key), read_classes(arguments.proposed)):.2f}")


if __name__ == "__main__":
    main()
