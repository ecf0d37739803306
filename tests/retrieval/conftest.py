import pytest

import bert_tf


@pytest.fixture
def make(loaded, tmp_path):
    """Makes or updates the test's index, with the toy embedder."""

    def update(documents, folder="index", **options):
        options = {"model": loaded("pretrained"), **options}
        return bert_tf.index(documents, tmp_path / folder, **options)

    return update


@pytest.fixture
def indexed(make, tmp_path):
    """Opens the test's index once it holds these documents."""

    def update_and_open(documents, folder="index", **options):
        make(documents, folder, **options)
        return bert_tf.open_index(tmp_path / folder)

    return update_and_open


@pytest.fixture
def docs(tmp_path):
    (tmp_path / "docs").mkdir()
    return tmp_path / "docs"
