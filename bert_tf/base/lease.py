"""A lock in a bucket, which holds among machines and ends soon after its process does.

Each run that wants the lock keeps rewriting an object of its own in the lock's folder, and has the
lock once it finds no other there. Of two that come together, one at least sees the other, since a
store lists whatever has been written. An object that stops changing is a dead run's, and is
removed. So no two clocks need to agree.
"""

import contextlib
import itertools
import threading
import time
import uuid
from collections.abc import Iterator

from bert_tf.base.errors import UserError
from bert_tf.base.logs import get_logger
from bert_tf.base.remote import RemotePath

_log = get_logger(__name__)

SECONDS_BETWEEN_BEATS, SECONDS_UNTIL_DEAD = 2.0, 20.0


class Lease:
    """One run's claim to the lock in `folder`."""

    def __init__(self, folder: RemotePath) -> None:
        self._folder, self._own = folder, folder / uuid.uuid4().hex
        self._beats, self._last_beat = itertools.count(), 0.0
        self._is_lost, self._one_at_a_time = False, threading.Lock()

    @contextlib.contextmanager
    def held(self, refusal: str) -> Iterator[None]:
        """Takes the lock for a block. `refusal` is the error if a living run has it."""
        ended = threading.Event()
        heart = threading.Thread(target=self._beat_until, args=(ended,), daemon=True)
        try:
            if not self._take():
                raise UserError(refusal)
            heart.start()
            yield
        finally:
            ended.set()
            if heart.is_alive():
                heart.join(SECONDS_UNTIL_DEAD)
            with contextlib.suppress(OSError, UserError):  # Then it ends as a dead run's does.
                self._own.unlink()

    def check(self) -> None:
        """Stops a run that was cut off or paused for so long that another has taken its lock."""
        if self._is_late:
            self._renew()
        if self._is_lost:
            raise UserError(f"Another run has taken the lock {self._folder}, so this one stops.")

    @property
    def _is_late(self) -> bool:
        # The wall clock, since the other one stops while a machine sleeps.
        return abs(time.time() - self._last_beat) > SECONDS_UNTIL_DEAD / 2

    def _take(self) -> bool:
        first_seen: dict[RemotePath, tuple[bytes, float]] = {}
        self._beat("waiting")
        while others := self._others():
            if not first_seen:
                _log.info("Waiting to see whether the run that has %s is alive.", self._folder)
            for other, beat in others.items():
                first_beat, since = first_seen.setdefault(other, (beat, time.monotonic()))
                if beat != first_beat:
                    if beat.startswith(b"holding") or other < self._own:
                        return False
                    first_seen[other] = beat, time.monotonic()  # It will give way to us.
                elif time.monotonic() - since > SECONDS_UNTIL_DEAD:
                    _log.info("Taking over from a run that has died.")
                    other.unlink()
            time.sleep(SECONDS_BETWEEN_BEATS)
            self._beat("waiting")
        self._last_beat = time.time()
        self._beat("holding")
        return not self._has_rival()  # The run that seemed dead may have just come back.

    def _has_rival(self) -> bool:
        return any(beat.startswith(b"holding") for beat in self._others().values())

    def _others(self) -> dict[RemotePath, bytes]:
        found = {}
        for other in set(self._folder.iterdir()) - {self._own}:
            with contextlib.suppress(FileNotFoundError):
                found[other] = other.read_bytes()
        return found

    def _beat(self, state: str) -> None:
        self._own.write_bytes(f"{state} {next(self._beats)}".encode())

    def _beat_until(self, ended: threading.Event) -> None:
        while not (ended.wait(SECONDS_BETWEEN_BEATS) or self._is_lost):
            with contextlib.suppress(OSError, UserError):  # `check` meets a fault that lasts.
                self._renew()

    def _renew(self) -> None:
        with self._one_at_a_time:
            started = time.time()
            if self._is_lost or (self._is_late and not self._own.exists()):
                self._is_lost = True
                return
            self._beat("holding")
            # Another may have removed our object just before we wrote it again.
            self._is_lost = self._is_late and self._has_rival()
            self._last_beat = started
