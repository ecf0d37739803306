"""Makes records on a Dask cluster on loopback, and compares them with the local command's.

    python -m benchmarks.cluster wiki.txt vocab.txt s3://bucket/folder --copies 1 10

The store is the one that the environment names. Each size gets a new cluster of two workers, and
with --kill one of them is killed while it makes records.
"""

import argparse
import contextlib
import hashlib
import os
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from bert_tf.base import files
from bert_tf.base.remote import RemotePath


class Cluster(NamedTuple):
    address: str
    scheduler: subprocess.Popen[bytes]
    workers: list[subprocess.Popen[bytes]]


@contextlib.contextmanager
def dask_cluster(workers: int) -> Iterator[Cluster]:
    """Starts the manual's scheduler and workers, each in a temporary folder of its own."""
    from distributed import Client

    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    address = f"tcp://127.0.0.1:{port}"
    with contextlib.ExitStack() as cleanup:

        def start(*arguments: str) -> subprocess.Popen[bytes]:
            home = cleanup.enter_context(tempfile.TemporaryDirectory())
            process = subprocess.Popen(
                [sys.executable, "-m", "dask", *arguments]
                + ["--host=127.0.0.1", "--dashboard-address=127.0.0.1:0"],
                cwd=home,
                env=os.environ | {"TMPDIR": home},
                stderr=subprocess.DEVNULL,
            )
            cleanup.callback(process.wait)
            cleanup.callback(process.kill)
            return process

        scheduler = start("scheduler", f"--port={port}")
        # With no nanny, a worker that is killed stays dead.
        started = [start("worker", address, "--nthreads=1", "--no-nanny") for _ in range(workers)]
        with Client(address, timeout=60) as client:
            client.wait_for_workers(workers, timeout=60)
        yield Cluster(address, scheduler, started)


def _command(**flags: Any) -> list[str]:
    program = [sys.executable, "-m", "bert_tf", "create_pretraining_data"]
    return program + [f"--{name}={value}" for name, value in flags.items()]


def _digests(folder: Path) -> dict[str, str]:
    found = {}
    for path in folder.iterdir():
        with path.open("rb") as file:
            found[path.name] = hashlib.file_digest(file, "sha256").hexdigest()
    return found


def _peak_megabytes(process: subprocess.Popen[Any]) -> int:
    """Reads Linux's own record of the peak, which no sampling can miss."""
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024 // 10**6


def _on_cluster(flags: dict[str, Any], kill: bool) -> None:
    """Prints each stage's seconds and its workers' processor seconds, and then their memory."""
    with dask_cluster(2) as cluster:
        beam = {"runner": "beam", "beam_runner": "DaskRunner"}
        command = _command(**flags, **beam, dask_client_address=cluster.address)
        process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        assert process.stdout
        title, since, used, own_peak = "Starting.", time.perf_counter(), 0.0, 0
        for line in map(bytes.decode, process.stdout):
            now = time.perf_counter()
            busy = sum(sum(psutil.Process(w.pid).cpu_times()[:2]) for w in cluster.workers)
            print(f"  {now - since:6.1f} s, workers {busy - used:6.1f} s  {title}")
            title, since, used = line.strip(), now, busy
            with contextlib.suppress(IndexError):  # Or it has just ended.
                own_peak = _peak_megabytes(process)
            if kill and title == "Making records.":
                threading.Timer(8, cluster.workers[0].kill).start()
        if process.wait():
            sys.exit(title)
        peaks = [_peak_megabytes(each) for each in cluster.workers if each.poll() is None]
        scheduler = _peak_megabytes(cluster.scheduler)
        print(f"  Peak MB: living workers {peaks}, scheduler {scheduler}, command {own_peak}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("vocab_file")
    parser.add_argument("folder", type=files.named_path, help="A new folder in a bucket.")
    parser.add_argument("--copies", type=int, nargs="+", default=[1])
    parser.add_argument("--num_shards", type=int, default=64)
    parser.add_argument("--kill", action="store_true")
    arguments = parser.parse_args()
    for copies in arguments.copies:
        folder = RemotePath(arguments.folder, f"{copies}-copies")
        with tempfile.TemporaryDirectory() as temporary:
            corpus, out = Path(temporary, "corpus.txt"), Path(temporary, "out")
            corpus.write_bytes((arguments.corpus.read_bytes() + b"\n") * copies)
            (folder / corpus.name).upload(corpus)
            flags = {"vocab_file": arguments.vocab_file, "num_shards": arguments.num_shards}
            started = time.perf_counter()
            local = _command(**flags, input_file=corpus, output_file=out / "records")
            subprocess.run(local, check=True, capture_output=True)
            size = sum(path.stat().st_size for path in out.iterdir())
            print(
                f"{corpus.stat().st_size / 1e6:.1f} MB of text, {size / 1e6:.0f} MB of records; "
                f"the local command takes {time.perf_counter() - started:.1f} s."
            )
            expected = _digests(out)
        paths = {"input_file": folder / corpus.name, "output_file": folder / "out/records"}
        _on_cluster(flags | paths, arguments.kill)
        print("  The same bytes:", _digests(folder / "out") == expected)


if __name__ == "__main__":
    main()
