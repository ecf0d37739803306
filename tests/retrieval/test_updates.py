"""An index follows its documents, and is whole at every moment."""

import functools
import itertools
import json
import shutil
import threading

import numpy as np
import pytest
from lancedb import table

import bert_tf
from bert_tf import UserError
from bert_tf.inference.index_model import IndexModel
from bert_tf.retrieval import store
from tests.support import TRANSFORMERS
from tests.toy_models import random_texts

TEXTS = [f"{text} w{n}" for n, text in enumerate(random_texts(12, 60))]
CHANGES = "add delete drop_index create_index optimize update_field_metadata"


def rows(texts, first=0):
    return [{"id": n, "text": text} for n, text in enumerate(texts, first)]


def content(index, query="the water w3"):
    """Every passage, with its score."""
    return {(hit.id, hit.start, hit.text): hit.score for hit in index.search(query, 10_000)}


@pytest.fixture
def embedded(monkeypatch):
    """The passages that have been embedded."""
    texts, embed = [], IndexModel.passage_vectors
    monkeypatch.setattr(
        IndexModel, "passage_vectors", lambda self, some: texts.extend(some) or embed(self, some)
    )
    return texts


def test_an_update_embeds_only_what_differs_and_equals_a_new_index(embedded, indexed, make):
    index = indexed(rows(TEXTS))
    later = [*rows(TEXTS[1:11], 1), {"id": 11, "text": "Changed."}, {"id": 12, "text": "New."}]
    later[0]["shop"] = "Kiel"
    embedded.clear()
    summary = make(later)
    assert (summary.added, summary.changed, summary.removed, summary.unchanged) == (1, 2, 1, 9)
    assert sorted(embedded) == ["Changed.", "New."]
    assert content(index) == pytest.approx(content(indexed(later, "new")), abs=1e-5)
    assert index.document("1").fields == {"shop": "Kiel"}


def test_unchanged_files_are_not_read_and_nothing_is_written(docs, make, monkeypatch, tmp_path):
    (docs / "a.md").write_text("Bread.")
    make(docs)
    before = {path: path.stat().st_mtime_ns for path in (tmp_path / "index").rglob("*.*")}
    monkeypatch.setattr("bert_tf.retrieval.collection.DocumentSource.read", None)
    assert make(docs, model=None).unchanged == 1
    assert {path: path.stat().st_mtime_ns for path in before} == before


def test_a_removed_document_leaves_the_disk(make, tmp_path):
    def is_on_disk(text):
        return any(
            text in path.read_bytes() for path in tmp_path.rglob("*.lance") if path.is_file()
        )

    make(rows([*TEXTS, "Zebedee"]))
    assert is_on_disk(b"Zebedee")
    make(rows(TEXTS))
    assert not is_on_disk(b"Zebedee") and not is_on_disk(b"zebede")


def test_adding_a_file_does_not_empty_the_index(docs, indexed, make, tmp_path):
    (docs / "sub").mkdir()
    for name in ("a.txt", "b.txt", "sub/a.txt", "../a.txt"):
        (docs / name).write_text(f"In {name}")
    index = indexed(docs)
    with pytest.raises(UserError, match="lacks 2 of the 3 documents .* `remove_missing=False`"):
        make(tmp_path / "a.txt")
    assert make(tmp_path / "a.txt", remove_missing=False).added == 1
    assert make(docs / "sub/a.txt", remove_missing=False).unchanged == 4
    assert [index.document(n).text for n in ("a.txt", "../a.txt")] == ["In a.txt", "In ../a.txt"]
    with pytest.raises(UserError, match="row 0: a row to add needs an id"):
        make([{"text": "Which?"}], remove_missing=False)
    assert make(docs / "b.txt", remove_missing=True).removed == 3


def test_more_input_neither_renames_nor_replaces_documents(docs, indexed, make, tmp_path):
    (docs / "a.csv").write_text("id,text\n1,Some bread.\n")
    (docs / "b.txt").write_text("One.\nTwo.\n")
    make(docs, document_boundary="line")
    assert make(docs).unchanged == 3
    (tmp_path / "c.csv").write_text("id,text\n1,Some rye.\n")
    with pytest.raises(UserError, match="c.csv, line 2: the id '1' has been used before"):
        make(tmp_path / "c.csv", remove_missing=False)
    (tmp_path / "c.txt").write_text("Three.")
    assert make([docs, tmp_path / "c.txt"], document_boundary="line").unchanged == 3
    make(rows(TEXTS), "rows")
    with pytest.raises(UserError, match="lacks 12 of the 12"):
        make(rows(["New."], 12), "rows")


def test_what_adding_kept_goes_with_the_next_whole_update(make, tmp_path):
    file = tmp_path / "rows.csv"
    file.write_text("id,text\n1,Some bread.\n2,Some rye.\n")
    make(file)
    file.write_text("id,text\n1,Some bread.\n")
    assert make(file, remove_missing=False).removed == 0
    assert make(file).removed == 1


def test_another_model_or_setting_is_refused(indexed, make, tmp_path, toy):
    before = content(index := indexed(rows(TEXTS)))
    other = TRANSFORMERS / "MeanEmbedder"
    for options in ({"model": other}, {"model": None, "precision": "int8"}):
        with pytest.raises(UserError, match="made by another model, or with other settings"):
            make(rows(TEXTS[:9]), **options)
    with pytest.raises(UserError, match="made with `language` 'en'"):
        make(rows(TEXTS[:9]), language="de")
    with pytest.raises(UserError, match="made by another model"):
        bert_tf.open_index(tmp_path / "index", other)
    assert content(index) == before
    with pytest.raises(UserError, match="neither empty nor an index"):
        make(rows(TEXTS), toy("reader"))
    with pytest.raises(UserError, match="holds no index"):
        bert_tf.open_index(tmp_path / "nowhere")
    assert not (tmp_path / "nowhere").exists()


def test_a_model_may_move_or_be_stored_nowhere(indexed, tmp_path, toy):
    shutil.copytree(toy("pretrained"), tmp_path / "old")
    model = bert_tf.load(tmp_path / "old", max_seq_length=32, precision="int8")
    before = content(indexed(rows(TEXTS), model=model))
    (tmp_path / "old").rename(tmp_path / "new")
    with pytest.raises(UserError, match="If it has moved, give it as `model`"):
        bert_tf.open_index(tmp_path / "index")
    assert content(bert_tf.open_index(tmp_path / "index", tmp_path / "new")) == before
    indexed(rows(TEXTS), "unsaved", model=model)
    (tmp_path / "unsaved").rename(tmp_path / "moved")
    assert content(bert_tf.open_index(tmp_path / "moved")) == before


def dies_in(update, call):
    """Whether an update comes to its so manyth call that changes the table, where it is ended."""
    calls = itertools.count(1)

    def dying(method):
        def changed(*arguments, **options):
            if next(calls) == call:
                raise SystemExit
            return method(*arguments, **options)

        return changed

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("bert_tf.commands.index._CHARACTERS_AT_ONCE", 600)
        for owner, name in [
            *((table.LanceTable, n) for n in CHANGES.split()),
            (table.Tags, "update"),
        ]:
            patch.setattr(owner, name, dying(getattr(owner, name)))
        try:
            update()
        except SystemExit:
            return True
    return False


def test_an_update_that_dies_at_any_step_loses_nothing(embedded, indexed, make, tmp_path):
    file = tmp_path / "rows.jsonl"
    versions = [rows(TEXTS[:8]), rows([text.upper() for text in TEXTS[2:]], 2)]
    file.write_text("\n".join(map(json.dumps, versions[1])))
    new = content(indexed(file, "new"))
    file.write_text("\n".join(map(json.dumps, versions[0])))
    old = content(indexed(file, "old"))
    seen = []
    for call in range(1, 30):
        folder = shutil.copytree(tmp_path / "old", tmp_path / f"killed{call}")
        file.write_text("\n".join(map(json.dumps, versions[1])))
        if not dies_in(functools.partial(make, file, folder), call):
            break
        found = content(index := bert_tf.open_index(folder))
        seen.append("old" if found == old else found == pytest.approx(new, abs=1e-5) and "new")
        # The next update may as well go back as go on.
        file.write_text("\n".join(map(json.dumps, versions[call % 2])))
        embedded.clear()
        make(file, folder)
        assert content(index) == pytest.approx(new if call % 2 else old, abs=1e-5)
        if call == 3:  # What two steps have added is not embedded again.
            assert 0 < len(embedded) < len(new) - 3
    assert len(seen) >= 10 and seen == ["old"] * (len(seen) - 1) + ["new"]


def test_readers_go_on_during_updates_and_a_second_writer_waits(indexed, make, tmp_path):
    index, seen, done = indexed(rows(["first"] * 20)), set(), threading.Event()

    def read():
        while not done.is_set():
            try:
                seen.add(tuple(hit.text for hit in index.search("first second", 100)))
            except Exception as error:
                seen.add(repr(error))

    reader = threading.Thread(target=read)
    reader.start()
    try:
        for word in ["second", "first"] * 4:
            make(rows([word] * 20))
    finally:
        done.set()
        reader.join()
    assert seen == {("first",) * 20, ("second",) * 20}
    with store.Draft.claiming(tmp_path / "index"), pytest.raises(UserError, match="Another run"):
        make(rows(TEXTS))


def test_a_large_index_is_clustered_and_finds_new_passages(indexed, loaded, make, monkeypatch):
    monkeypatch.setattr(store, "MOST_EXACT", 500)
    texts = list(dict.fromkeys(f"{text} the" for text in random_texts(1500, 5)))
    model = loaded("pretrained")
    texts = [text for text in texts if len(model.tokenizer.encode(text)) < 50]
    index = indexed(rows(texts))
    assert index.store.settings().clustered == len(texts)
    found = index.search(texts[:20], mode="vector")
    exact = model.search(texts[:20], texts)
    scores = [[[hit.score for hit in hits] for hits in each] for each in (found, exact)]
    assert np.mean(np.isclose(*scores, atol=1e-5)) > 0.95
    make([*rows(texts[1:], 1), {"id": "new", "text": "Zebedee water", "shop": "Kiel"}])
    for mode in ("keyword", "vector"):
        assert index.search("Zebedee water", 1, mode=mode)[0].id == "new"
        assert "0" not in {hit.id for hit in index.search(texts[0], mode=mode)}
    assert [hit.id for hit in index.search(texts[0], where={"shop": "Kiel"})] == ["new"]


def test_a_damaged_or_newer_index_says_so(make, monkeypatch, tmp_path):
    make(rows(TEXTS))
    with monkeypatch.context() as patch, pytest.raises(UserError, match="newer bert-tf"):
        patch.setattr(store, "FORMAT_VERSION", 0)
        bert_tf.open_index(tmp_path / "index")
    shutil.rmtree(tmp_path / "index/passages.lance/data")
    with pytest.raises(UserError, match="The index in .* cannot be used"):
        bert_tf.open_index(tmp_path / "index").search("water")
