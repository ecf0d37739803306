"""An index of a million passages, and updates that are killed."""

import json
import multiprocessing
import random
import re
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

import bert_tf
from benchmarks.asking.quality import questions_of
from benchmarks.speed.stopwatch import watch
from bert_tf.retrieval import ranking

_TINY = "google/bert_uncased_L-2_H-128_A-2"
_FILES, _ROWS = 100, 10_000


def _sentences(data: Path) -> list[str]:
    text = " ".join(path.read_text("utf-8") for path in sorted((data / "wikipedia-en").iterdir()))
    return sorted({s.strip() for s in re.split(r"(?<=[.?!])\s+|\n", text) if 40 < len(s) < 140})


def _write_rows(
    path: Path, sentences: list[str], count: int, changed: int = 0, salt: int = 0
) -> None:
    """Writes rows of two random sentences. The `salt` decides the first `changed` of them."""
    with path.open("w") as file:
        for number in range(count):
            rng = random.Random(f"{path.stem} {number} {salt * (number < changed)}")
            row = {"id": f"{path.stem}-{number}", "text": " ".join(rng.sample(sentences, 2))}
            print(json.dumps({**row, "year": 2000 + number % 25}), file=file)


def _update_command(work: Path) -> list[str]:
    flags = [f"--input_file={work / 'rows'}", f"--output_dir={work / 'index'}", f"--model={_TINY}"]
    return [sys.executable, "-m", "bert_tf", "index", *flags]


def _timed_update(work: Path) -> None:
    watched = watch(*_update_command(work))
    print(
        f"An update took {watched.seconds:.1f} s and {watched.peak_gigabytes:.2f} GB.", flush=True
    )


def million(data: Path, work: Path) -> None:
    sentences, paths = _sentences(data), [work / f"rows/{n}.jsonl" for n in range(_FILES)]
    paths[0].parent.mkdir(exist_ok=True)
    for path in paths:
        _write_rows(path, sentences, _ROWS)
    _timed_update(work)
    for path in paths[:10]:
        _write_rows(path, sentences, _ROWS, changed=1, salt=1)
    _timed_update(work)
    size = sum(path.stat().st_size for path in (work / "index").rglob("*"))
    print(f"The index takes {size / 1e9:.2f} GB on disk.", flush=True)

    queries = [each.text for each in questions_of(data / "squad-v1.1/dev-half-a.json", 300)]
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as new_process:
        found = new_process.submit(_time_queries, work / "index", queries).result()
    exact = _exact_hits(work / "index", queries)
    recall = np.mean(
        [len({*ours} & {*theirs}) / 10 for ours, theirs in zip(found, exact, strict=True)]
    )
    print(f"Recall@10 against exact search: {recall:.3f}.")


def _time_queries(folder: Path, queries: list[str]) -> list[list[str]]:
    """Times each kind of search, and returns the hits of the last."""
    index = bert_tf.open_index(folder)
    for mode, where in [
        ("hybrid", None),
        ("hybrid", {"year": 2003}),
        ("hybrid", {"year": {">=": 2020}}),
        ("keyword", None),
        ("vector", None),
    ]:
        found, times = [], [time.perf_counter()]
        for query in queries[: 30 if where else None]:
            found.append([hit.id for hit in index.search(query, where=where, mode=mode)])
            times.append(time.perf_counter())
        median, slow = np.percentile(np.diff(times), [50, 95]) * 1000
        print(f"{mode}, where {where}: {median:.0f} ms, and 95% within {slow:.0f} ms.")
    peak = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]
    print(f"The searching process took {int(peak) * 1024 / 1e9:.2f} GB.", flush=True)
    return found


def _exact_hits(folder: Path, queries: list[str]) -> list[list[str]]:
    """Compares each query with every stored vector, without the engine's search."""
    import lancedb

    table = lancedb.connect(folder).open_table("passages")
    rows = table.search().select(["id", "vector"]).to_arrow()
    vectors = rows["vector"].combine_chunks().flatten().to_numpy().reshape(len(rows), -1)
    best = ranking.rank(bert_tf.load(_TINY).embed(queries), ranking.in_blocks(vectors), 10)
    return [rows["id"].take(numbers).to_pylist() for numbers in best.indexes]


def kills(data: Path, work: Path) -> None:
    """Kills ten updates while they write. Each would change 1,000 of 3,000 documents."""
    sentences, path = _sentences(data), work / "rows/0.jsonl"
    path.parent.mkdir(exist_ok=True)
    versions, rng = work / "index/passages.lance/_versions", random.Random(0)

    def write(salt: int) -> dict[str, str]:
        _write_rows(path, sentences, 3000, changed=1000, salt=salt)
        return {row["id"]: row["text"] for row in map(json.loads, path.read_text().splitlines())}

    def held() -> dict[str, str]:
        index = bert_tf.open_index(work / "index")
        hits = index.search("any", 10_000, mode="vector")
        assert len(hits) == len(index)
        assert index.search(hits[0].text, 1, mode="keyword")[0].id == hits[0].id
        return {hit.id: hit.text for hit in hits}

    old, killed = write(0), 0
    _timed_update(work)
    for salt in range(1, 100):
        new, before = write(salt), set(versions.iterdir())
        process = subprocess.Popen(_update_command(work), stderr=subprocess.DEVNULL)
        while process.poll() is None and set(versions.iterdir()) == before:
            time.sleep(0.001)
        time.sleep(rng.uniform(0, 0.2))
        process.kill()
        killed += process.wait() < 0
        assert (now := held()) in (old, new)
        print(
            f"Status {process.returncode}: it holds the {'old' if now == old else 'new'} documents."
        )
        old = now
        if killed == 10:
            break
    _timed_update(work)
    assert held() == new
    print(f"{killed} kills lost nothing.")
