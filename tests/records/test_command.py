import signal
import sys
import time

import psutil
import pytest

from tests.support import INPUTS, ORACLE, finish, numbered_corpus, start

COMMAND = "create_pretraining_data"


@pytest.fixture
def flags(tmp_path):
    paths = {"input_file": ORACLE / "corpus.txt", "vocab_file": ORACLE / "vocab.txt"}
    return {**paths, "output_file": tmp_path / "out/records", "num_workers": 1}


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.glob("records*")}


@pytest.fixture(scope="module")
def by_one_worker(tmp_path_factory):
    """The flags of a run on two languages, and all that it said."""
    folder = tmp_path_factory.mktemp("one_worker")
    corpus, _ = numbered_corpus(folder, 200, files=3)
    flags = {**corpus, "dupe_factor": 80, "num_shards": 3, "eval_fraction": 0.1}
    flags |= {"input_file": f"{folder}/corpus0.txt,{folder}/corpus[12].txt"}
    flags |= {"sampling_exponent": 0.7, "output_file": folder / "out/records"}
    return flags, finish(start(COMMAND, {**flags, "num_workers": 1}))


def test_only_the_seed_decides_the_records(by_one_worker, run, tmp_path):
    flags, _ = by_one_worker
    ways = {"three": {"num_workers": 3}, "seed": {"num_workers": 1, "random_seed": 1}}
    for name, way in ways.items():
        run(COMMAND, {**flags, **way, "output_file": tmp_path / name / "records"})
    expected = contents(flags["output_file"].parent)
    assert len(expected) == 4
    assert expected == contents(tmp_path / "three") != contents(tmp_path / "seed")


def test_beam_gives_the_local_records(by_one_worker, tmp_path):
    pytest.importorskip("apache_beam")
    flags, local = by_one_worker
    folder = flags["output_file"].parent
    beam = {"runner": "beam", "direct_num_workers": 2, "output_file": tmp_path / "records"}
    said = finish(start(COMMAND, {**flags, **beam})).replace(str(tmp_path), str(folder))
    assert contents(tmp_path) == contents(folder) != {}
    assert set(said.splitlines()) > set(local.splitlines())


def test_beam_reports_bad_input_in_one_line(flags, tmp_path):
    pytest.importorskip("apache_beam")
    (tmp_path / "bad").write_bytes("größer\n".encode() + b"\xff\n")
    process = start(COMMAND, {**flags, "runner": "beam", "input_file": tmp_path / "bad"})
    assert "bad, line 2: not valid utf-8" in finish(process, status=1)
    assert not any((tmp_path / "out").iterdir())


def test_without_beam_the_error_says_how_to_install_it(flags, refusal, monkeypatch):
    monkeypatch.setitem(sys.modules, "apache_beam", None)
    # Another test may have imported the runner already.
    for module in ("bert_tf.pretraining_data.beam_runner", "bert_tf.pretraining_data.stages"):
        monkeypatch.delitem(sys.modules, module, raising=False)
        monkeypatch.delattr(module, raising=False)
    assert "pip install '.[beam]'" in refusal(COMMAND, {**flags, "runner": "beam"})


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_an_interrupted_run_leaves_no_shard_and_no_worker(number, flags, run, refusal, tmp_path):
    process = start(COMMAND, {**flags, "dupe_factor": 200_000, "num_workers": 2})
    draft = tmp_path / "out/.records.partial"
    try:
        while process.poll() is None and not (draft.exists() and draft.stat().st_size):
            time.sleep(0.05)
        workers = psutil.Process(process.pid).children(recursive=True)
        assert "Another run is writing" in refusal(COMMAND, flags)
    finally:
        process.send_signal(number)
    finish(process, status=-9 if number == signal.SIGKILL else 143)
    _, left = psutil.wait_procs(workers, timeout=1)
    assert len(workers) >= 2 and all(w.status() == psutil.STATUS_ZOMBIE for w in left)
    assert contents(tmp_path / "out") == {}
    run(COMMAND, flags)
    assert sorted(p.name for p in (tmp_path / "out").iterdir()) == [".records.json", "records"]


@pytest.mark.parametrize(
    "corpus, warning",
    [
        (INPUTS / "corpus-no-boundaries.txt", "come from the same document"),
        (INPUTS / "corpus-one-sentence-documents.txt", "--nsp_weight=0"),
    ],
)
def test_warnings(corpus, warning, flags, run):
    assert warning in run(COMMAND, {**flags, "input_file": corpus})


def test_many_unknown_tokens_get_a_warning(flags, run, tmp_path):
    (tmp_path / "greek").write_text("Καλημέρα σας.\nΤι κάνετε;\n", "utf-8")
    assert "for another language" in run(COMMAND, {**flags, "input_file": tmp_path / "greek"})


def test_a_paragraph_a_line_gets_a_warning_and_a_good_corpus_none(flags, run, tmp_path):
    assert "warning" not in run(COMMAND, flags)
    (tmp_path / "long").write_text(("the boats leave . " * 50 + "\n") * 3 + "\nthe end\n")
    assert "prepare_corpus" in run(COMMAND, {**flags, "input_file": tmp_path / "long"})


def test_refusals(flags, refusal, tmp_path):
    (tmp_path / "empty").write_text("\n\u200b\n")
    for change, message in [
        ({"input_file": tmp_path / "none*"}, "no file matches"),
        ({"input_file": tmp_path / "empty"}, "holds no text"),
        ({"input_file": tmp_path / "empty", "output_file": tmp_path / "empty"}, "also an input"),
        ({"eval_fraction": 1}, "holds out every document"),
        ({"replay_original": True, "eval_fraction": 0.1}, "cannot go with --eval_fraction"),
        ({"masked_lm_prob": 15}, "masked_lm_prob"),
    ]:
        assert message in refusal(COMMAND, {**flags, **change})
        assert not list(tmp_path.glob("out/*"))
