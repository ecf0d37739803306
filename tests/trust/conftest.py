import random

import pytest

from tests.support import ORACLE
from tests.toy_models import write_one_layer_model

WORDS = [w for w in (ORACLE / "vocab.txt").read_text().split() if w.isalpha() and len(w) > 3]
LABELS = ("bread", "ferry", "rain")


@pytest.fixture(scope="session")
def bert(tmp_path_factory):
    return write_one_layer_model(tmp_path_factory.mktemp("start") / "bert")


@pytest.fixture(scope="session")
def draw():
    """Makes rows whose label has three words of its own. `doubt` of the rows have another's."""

    def rows(count, seed=0, doubt=0.0):
        rng, made = random.Random(seed), []
        for number in range(count):
            topic = rng.randrange(3) if rng.random() < doubt else number % 3
            words = rng.choices(WORDS[3 * topic : 3 * topic + 3], k=12)
            made.append({"text": " ".join(words), "label": LABELS[number % 3]})
        return made

    return rows
