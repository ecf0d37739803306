"""Keeps other machines from the port of a training worker whose peers are all on this one.

TensorFlow listens on every interface, whatever TF_CONFIG says, and has no setting for it. While it
waits for the other workers, no Python thread runs. So we do the waiting first, and tie its socket
to the loopback device as soon as it is done.
"""

import contextlib
import re
import socket
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from bert_tf.runtime.devices import Worker

_LOOPBACK = re.compile(r"(localhost|127(?:\.\d+){3}):(\d+)")


@contextlib.contextmanager
def confining(worker: Worker) -> Iterator[None]:
    """Confines the port that TensorFlow opens in the block, if all addresses are on loopback."""
    matches = filter(None, map(_LOOPBACK.fullmatch, worker.addresses))
    addresses = [(match[1], int(match[2])) for match in matches]
    if len(addresses) < len(worker.addresses) or sys.platform != "linux":
        yield
        return
    own = addresses.pop(worker.number)
    _meet(own, addresses)
    yield
    _tie_to_loopback(own[1])


def _meet(own: tuple[str, int], others: list[tuple[str, int]]) -> None:
    """Returns once we have called on each of the others, and each on us."""
    with socket.create_server(own) as listener:
        for other in others:
            while not _answers(other):
                time.sleep(0.1)
        for _ in others:
            listener.accept()[0].close()


def _answers(address: tuple[str, int]) -> bool:
    with socket.socket() as call:
        # The system may pick the free port itself to call from, and then the call reaches itself.
        return call.connect_ex(address) == 0 and call.getsockname() != call.getpeername()


def _tie_to_loopback(port: int) -> None:
    for descriptor in filter(Path.is_socket, Path("/proc/self/fd").iterdir()):
        with (
            contextlib.suppress(OSError),  # It has been closed, or Linux is older than 5.7.
            socket.fromfd(int(descriptor.name), socket.AF_INET6, socket.SOCK_STREAM) as own,
        ):
            listens = own.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN)
            if listens and own.getsockname()[1:2] == (port,):
                own.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"lo")
