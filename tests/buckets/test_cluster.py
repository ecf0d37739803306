"""Records on a Dask cluster, whose workers share nothing but a bucket."""

import contextlib
import ipaddress
import os
import signal
import threading

import psutil
import pytest
from distributed import Client

from benchmarks.cluster import dask_cluster
from bert_tf import UserError
from bert_tf.base import files
from bert_tf.pretraining_data import beam_runner
from tests.support import ORACLE, finish, numbered_corpus, start, wait_until

COMMAND = "create_pretraining_data"


def listening_hosts(process):
    process = psutil.Process(process.pid)
    found = [c for each in (process, *process.children(True)) for c in each.net_connections()]
    return {ipaddress.ip_address(c.laddr.ip) for c in found if c.status == psutil.CONN_LISTEN}


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture
def midway(monkeypatch, s3):
    """Holds up a worker as it stores its first records, for the span of a block."""
    has_come, may_go_on = threading.Event(), threading.Event()

    def hold(request):
        if "/pieces-" in request.path:
            has_come.set()
            may_go_on.wait(120)

    @contextlib.contextmanager
    def holding(process):
        wait_until(has_come.is_set, process)
        yield
        may_go_on.set()

    monkeypatch.setattr(s3, "fault", hold)
    yield holding
    may_go_on.set()


@pytest.fixture(scope="module")
def cluster(s3):
    with dask_cluster(workers=2) as running:
        yield running


@pytest.fixture
def flags(bucket, cluster):
    (bucket / "corpus.txt").upload(ORACLE / "corpus.txt")
    return {
        "input_file": bucket / "corpus.txt",
        "vocab_file": ORACLE / "vocab.txt",
        "output_file": bucket / "out/records",
        "runner": "beam",
        "beam_runner": "DaskRunner",
        "dask_client_address": cluster.address,
    }


def test_a_workers_warnings_and_refusals_reach_the_user(bucket, flags, refusal, run):
    text = "Die Straße ist größer als die Brücke.\nÜber den Fluß fährt eine Fähre.\n\n" * 50
    (bucket / "corpus.txt").write_bytes(text.encode("cp1252"))
    assert run(COMMAND, flags).count("corpus.txt is not UTF-8") == 1
    earlier = contents(bucket / "out")
    (bucket / "corpus.txt").write_bytes("größer\n".encode() + b"\xff\n")
    assert "corpus.txt, line 2: not valid utf-8" in refusal(COMMAND, flags)
    assert contents(bucket / "out") == earlier


@pytest.mark.parametrize(
    ("change", "error"),
    [
        ({"dask_client_address": "tcp://127.0.0.1:9"}, "connect to tcp://127.0.0.1:9 after 5 s"),
        ({"dask_client_address": None}, "Give the scheduler's address"),
        ({"dask_adress": "x"}, "--dask_adress: not a flag"),
        ({"beam_runner": None, "direct_running_mode": "multi_processing"}, "opens ports"),
    ],
)
def test_a_cluster_that_cannot_be_used_is_named(change, error, bucket, flags, refusal):
    assert error in refusal(COMMAND, flags | change)
    assert not (bucket / "out").exists()


def test_more_jobs_than_elements(bucket, flags, monkeypatch, run, tmp_path):
    monkeypatch.setattr(beam_runner, "_MOST_ELEMENTS", 2)
    run(COMMAND, {**flags, "num_shards": 5})
    local = {name: flags[name] for name in ("input_file", "vocab_file")} | {"num_workers": 1}
    run(COMMAND, {**local, "num_shards": 5, "output_file": tmp_path / "records"})
    assert contents(bucket / "out") == contents(tmp_path)


def test_a_job_that_another_has_written_is_not_run(bucket):
    beam_runner.Scratch(bucket).put("job", "theirs")
    with pytest.raises(UserError, match="not as this run wrote it"):
        beam_runner.Scratch(bucket).get("job")


def test_beams_own_runner_listens_on_no_port_and_stops_cleanly(bucket, flags, midway):
    here = {"beam_runner": None, "dask_client_address": None}
    process = start(COMMAND, flags | here)
    with midway(process):
        assert not listening_hosts(process)
        process.send_signal(signal.SIGTERM)
    finish(process, status=128 + signal.SIGTERM)
    assert not (bucket / "out").exists()


def test_the_records_are_the_local_ones_though_a_worker_is_killed(
    bucket, cluster, flags, midway, run, tmp_path
):
    corpus, _ = numbered_corpus(tmp_path, 200, files=3)
    for path in tmp_path.glob("corpus*"):
        (bucket / path.name).upload(path)
    common = {**corpus, "dupe_factor": 300, "num_shards": 3, "eval_fraction": 0.1}
    common |= {"input_file": f"{bucket}/corpus0.txt,{bucket}/corpus[12].txt"}
    common |= {"sampling_exponent": 0.7}
    local = run(COMMAND, {**common, "output_file": tmp_path / "out/records"})

    process = start(COMMAND, flags | common)
    with midway(process):
        assert not listening_hosts(process)
        for each in (cluster.scheduler, *cluster.workers):
            assert {host.is_loopback for host in listening_hosts(each)} == {True}
        with Client(cluster.address) as client:
            busy = next(address for address, tasks in client.processing().items() if tasks)
            os.kill(client.run(os.getpid, workers=[busy])[busy], signal.SIGKILL)
    said = finish(process).replace(f"{bucket}/out", f"{tmp_path}/out")
    assert contents(bucket / "out") == contents(tmp_path / "out")
    assert len(files.files_in(bucket / "out")) == 4
    assert set(said.splitlines()) > set(local.splitlines())


def test_a_lost_scheduler_is_named_and_no_shard_is_written(bucket, cluster, flags, midway):
    process = start(COMMAND, flags)
    with midway(process):
        cluster.scheduler.kill()
        assert "no records were written" in finish(process, status=1)
    assert not files.files_in(bucket / "out")
