"""A bucket's faults, and its lock."""

import itertools
import os
import random
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from bert_tf import UserError
from bert_tf.base import files, lease, remote
from bert_tf.checkpoints import google
from bert_tf.pretraining_data.reading import PretrainingRecords, index_shards
from tests.support import ORACLE, finish, start

COMMAND = "create_pretraining_data"
CORPUS = {"input_file": ORACLE / "corpus.txt", "vocab_file": ORACLE / "vocab.txt", "num_workers": 1}
LARGE = random.Random(0).randbytes(17 << 20)  # It is sent in three parts.


def test_a_pass_fetches_each_byte_about_once(bucket, run, s3, tmp_path):
    run(COMMAND, {**CORPUS, "output_file": bucket / "records", "dupe_factor": 300})
    records = PretrainingRecords(index_shards([bucket / "records"], tmp_path), "input_file")
    before, size = s3.sent_bytes, (bucket / "records").stat().st_size
    assert sum(len(batch["input_ids"]) for batch in records.once(500, 10**6)) == len(records)
    assert size > 2e6 and 1 <= (s3.sent_bytes - before) / size < 1.1


def test_a_passing_fault_is_retried(bucket, monkeypatch, s3):
    failed = set()

    def once_each(request):
        kind = request.method, tuple(sorted(request.args))
        return None if kind in failed else failed.add(kind) or 503

    monkeypatch.setattr(s3, "fault", once_each)
    with files.atomic_file(bucket / "large") as draft:
        draft.write_bytes(LARGE)
    with (bucket / "large").open("rb") as file:
        assert file.read(5) + file.read() == LARGE
    assert len(failed) >= 5


def test_an_outage_is_waited_out_but_not_for_ever(bucket, monkeypatch, s3):
    (bucket / "file").write_bytes(b"text")
    requests = itertools.count()  # The client itself gives up after a few.
    monkeypatch.setattr(s3, "fault", lambda request: next(requests) < 12 and 500)
    monkeypatch.setattr(remote, "_PAUSES", [0.1] * 12)
    assert (bucket / "file").read_range(1, 3) == b"ex"
    requests = itertools.count()
    monkeypatch.setattr(remote, "_PAUSES", ())
    with pytest.raises(OSError, match=f"{bucket}/file"):
        (bucket / "file").read_range(1, 3)


def test_a_store_that_says_nothing_is_given_up_on(bucket, monkeypatch, s3):
    monkeypatch.setattr(remote, "_SECONDS_FOR_A_FIRST_ANSWER", 0.2)
    monkeypatch.setattr(s3, "fault", lambda request: time.sleep(1))
    with pytest.raises(UserError, match=f"{bucket} did not answer"):
        (bucket / "file").exists()


def test_a_write_that_fails_leaves_what_was_there(bucket, monkeypatch, s3):
    files.write_text(bucket / "large", "earlier")
    monkeypatch.setattr(s3, "fault", lambda request: request.args.get("partNumber") == "2" and 400)
    with (
        pytest.raises(OSError, match=f"{bucket}/large"),
        files.atomic_file(bucket / "large") as new,
    ):
        new.write_bytes(LARGE)
    assert {path.name: path.read_text() for path in bucket.iterdir()} == {"large": "earlier"}


@pytest.mark.parametrize("runner", ["local", "beam"])
def test_shards_of_which_one_did_not_arrive_are_refused(
    runner, bucket, monkeypatch, refusal, run, s3, tmp_path
):
    flags = {**CORPUS, "output_file": bucket / "records", "num_shards": 3, "runner": runner}
    with monkeypatch.context() as patch:
        patch.setattr(
            s3, "fault", lambda r: r.method == "PUT" and "/records-00001" in r.path and 400
        )
        assert "records-00001" in refusal(COMMAND, flags)
    with pytest.raises(UserError, match="Not all the shards"):
        index_shards(files.match_all(f"{bucket}/records*", "input_file"), tmp_path)
    run(COMMAND, flags)
    assert len(index_shards(files.match_all(f"{bucket}/records*", "input_file"), tmp_path)) == 3


def test_an_object_that_is_replaced_while_it_is_read_is_an_error(bucket):
    (bucket / "large").write_bytes(LARGE)
    with (bucket / "large").open("rb") as file, pytest.raises(UserError, match="changed while"):
        file.read(5)
        (bucket / "large").write_bytes(b"more" + LARGE)
        file.read()


def test_a_checkpoint_that_cannot_be_fetched_is_not_taken_for_damaged(bucket, monkeypatch, s3):
    google.write(bucket / "model.ckpt-1", {"weight": [1.0]})
    monkeypatch.setattr(s3, "fault", lambda request: ".data-" in request.path and 400)
    with pytest.raises(OSError, match="model.ckpt-1.data"):
        google.read(bucket / "model.ckpt-1")


def test_the_marker_of_a_folder_is_no_file(bucket, s3):
    s3.put_nothing(f"{bucket.name}/texts/")
    files.write_text(bucket / "texts/a", "a")
    assert files.match_all(f"{bucket}/texts", "input_file") == [bucket / "texts/a"]


@pytest.mark.parametrize(
    ("change", "error"),
    [
        ({"AWS_ACCESS_KEY_ID": "wrong"}, "the store refuses access"),
        ({"AWS_ACCESS_KEY_ID": "", "AWS_SECRET_ACCESS_KEY": ""}, "Unable to locate credentials"),
        ({"AWS_ENDPOINT_URL": "http://127.0.0.1:9"}, "Could not connect"),
    ],
    ids=["wrong key", "no key", "no server"],
)
def test_a_store_that_cannot_be_used_is_named(change, error, bucket):
    process = start(COMMAND, {**CORPUS, "output_file": bucket / "out"}, env=os.environ | change)
    [line] = finish(process, status=1).splitlines()
    assert error in line and str(bucket) in line and not any(bucket.iterdir())


@pytest.mark.parametrize("flag", ["input_file", "vocab_file", "output_file"])
def test_a_missing_bucket_is_named(flag, refusal, s3, tmp_path):
    flags = {**CORPUS, "output_file": tmp_path / "out", flag: "s3://no-such-bucket/a/file"}
    assert "The bucket s3://no-such-bucket does not exist." in refusal(COMMAND, flags)


def test_without_its_package_a_store_says_how_to_install_it(monkeypatch, refusal):
    monkeypatch.setitem(sys.modules, "gcsfs", None)
    error = refusal(COMMAND, {**CORPUS, "output_file": "gs://bucket/out"})
    assert "pip install '.[gcs]'" in error


@pytest.fixture
def lock(bucket, monkeypatch):
    monkeypatch.setattr(lease, "SECONDS_BETWEEN_BEATS", 0.1)
    monkeypatch.setattr(lease, "SECONDS_UNTIL_DEAD", 3)
    return bucket / ".locks"


def test_another_machine_is_refused(bucket, tmp_path):
    flags = {**CORPUS, "output_file": bucket / "records"}
    with files.claimed(bucket / "records"):
        process = start(COMMAND, flags, env=os.environ | {"TMPDIR": str(tmp_path)})
        assert "Another run is writing" in finish(process, status=1)
    assert not any(bucket.iterdir())


def test_of_runs_that_come_together_one_gets_the_lock(lock):
    (lock / "dead").write_bytes(b"holding 7")
    all_have_tried = threading.Barrier(4, timeout=60)

    def try_lock(_):
        try:
            with lease.Lease(lock).held("taken"):
                all_have_tried.wait()
            return "held"
        except UserError as error:
            all_have_tried.wait()
            return str(error)

    with ThreadPoolExecutor(4) as pool:
        assert sorted(pool.map(try_lock, range(4))) == ["held", "taken", "taken", "taken"]
    assert not lock.exists()


@pytest.mark.parametrize("is_taken", [False, True])
def test_a_run_that_was_cut_off_writes_only_if_it_still_has_the_lock(
    is_taken, bucket, lock, monkeypatch, s3
):
    with files.locked(bucket / ".lock", "taken"):
        [own] = lock.iterdir()
        is_cut_off = True

        def fault(request):
            return is_cut_off and request.method == "PUT" and own.name in request.path and 400

        monkeypatch.setattr(s3, "fault", fault)
        if is_taken:
            with lease.Lease(lock).held("taken"):
                pass
        else:
            (lock / "killed while it waited").write_bytes(b"waiting 0")
            time.sleep(2)
        is_cut_off = False
        if is_taken:
            with pytest.raises(UserError, match="Another run has taken the lock"):
                files.write_text(bucket / "result", "mine")
        else:
            files.write_text(bucket / "result", "mine")
    assert (bucket / "result").exists() != is_taken
