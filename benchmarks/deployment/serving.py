"""Drives `bert-tf serve` on loopback. The clients share the machine, so they are kept light."""

import argparse
import asyncio
import dataclasses
import itertools
import json
import os
import re
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence

import numpy as np
import psutil

import bert_tf

_MEMORY_SAMPLES = 5


@dataclasses.dataclass
class Load:
    """`answers` has each request's number and the body that came back."""

    port: int
    texts: Sequence[str]
    delays: list[float] = dataclasses.field(default_factory=list)
    answers: list[tuple[int, bytes]] = dataclasses.field(default_factory=list)

    async def run(self, numbers: range, clients: int) -> None:
        shared = iter(numbers)
        await asyncio.gather(*(self._client(shared) for _ in range(clients)))

    async def _client(self, numbers: Iterator[int]) -> None:
        reader, writer = await asyncio.open_connection("127.0.0.1", self.port)
        for number in numbers:
            body = json.dumps([{"id": number, "text": self.texts[number]}]).encode()
            head = f"POST /predict HTTP/1.1\r\nHost: x\r\nContent-Length: {len(body)}\r\n\r\n"
            started = time.perf_counter()
            writer.write(head.encode() + body)
            length = re.search(rb"content-length: (\d+)", await reader.readuntil(b"\r\n\r\n"))
            assert length
            self.answers.append((number, await reader.readexactly(int(length[1]))))
            self.delays.append(time.perf_counter() - started)
        writer.close()


def measure(arguments: argparse.Namespace) -> None:
    """Clients that each send one text at a time, against one call with all the texts."""
    lines = arguments.texts.read_text("utf-8").splitlines()[1:]
    texts = [
        line.split("\t")[0] for line in itertools.islice(itertools.cycle(lines), arguments.requests)
    ]
    environment = dict(os.environ)  # Loading a model sets variables that the server must choose.
    model = bert_tf.load(arguments.model, precision=arguments.precision)
    model.classify(texts[:256])
    started = time.perf_counter()
    expected = model.classify(texts)
    in_process = len(texts) / (time.perf_counter() - started)

    command = [sys.executable, "-m", "bert_tf", "serve", f"--model={arguments.model}", "--port=0"]
    command.append(f"--precision={arguments.precision}")
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=environment) as server:
        try:
            assert server.stderr
            said = next(line for line in server.stderr if line.startswith("Serving"))
            load, memory = Load(int(said.rpartition(":")[2]), texts), []
            started = time.perf_counter()
            for part in np.array_split(np.arange(len(texts)), _MEMORY_SAMPLES):
                asyncio.run(load.run(range(part[0], part[-1] + 1), arguments.clients))
                memory.append(psutil.Process(server.pid).memory_info().rss // 2**20)
            served = len(texts) / (time.perf_counter() - started)
        finally:
            server.terminate()

    median, slowest = 1000 * np.percentile(load.delays, (50, 99))
    print(f"Texts a second: {in_process:.0f} in process, and {served:.0f} served")
    print(f"Share: {served / in_process:.0%}")
    print(f"Delay: median {median:.0f} ms, 99th percentile {slowest:.0f} ms")
    print(f"MiB after each fifth of {len(texts):,} requests: {memory}")
    print(f"Probabilities differ by at most {_largest_difference(load, expected):.2g}")


def _largest_difference(load: Load, expected: Sequence[bert_tf.Classification]) -> float:
    largest = 0.0
    for number, body in load.answers:
        [record] = json.loads(body)
        if (record["id"], record["text"]) != (number, load.texts[number]):
            raise SystemExit(f"Request {number} got another's answer.")
        own = expected[number].probabilities
        largest = max(largest, *(abs(p - own[n]) for n, p in record["probabilities"].items()))
    return largest
