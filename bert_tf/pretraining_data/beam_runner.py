"""Runs jobs on the workers of an Apache Beam runner, such as Dask's.

Beam only hands out the jobs' numbers. The jobs and their results lie in a scratch folder that all
workers reach. So they need nothing that a runner may lack: Dask's has no tagged outputs, and keeps
what it shuffles in its workers' memory.
"""

import contextlib
import dataclasses
import functools
import hmac
import logging
import pickle
import secrets
import shlex
import threading
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, TypeVar

from more_itertools import distribute, ilen

from bert_tf.base import files, logs, remote
from bert_tf.base.errors import StoppedBySignal, UserError, name_some
from bert_tf.pretraining_data.options import RecordOptions

try:
    with logs.muted("root"):  # Importing Beam warns of cloud libraries that it lacks.
        import apache_beam as beam
        from apache_beam.options.pipeline_options import DirectOptions, PipelineOptions
        from apache_beam.runners import create_runner
        from apache_beam.runners.portability.fn_api_runner import FnApiRunner
except ImportError:
    raise UserError(
        "--runner=beam needs more packages. In bert-tf's folder: pip install '.[beam]'"
    ) from None

_log = logs.get_logger(__name__)

_Job = TypeVar("_Job")
_Result = TypeVar("_Result")

_DASK = "apache_beam.runners.dask.dask_runner.DaskRunner"
_DASK_DEFAULTS = ("--dask_partition_size=1", "--dask_connection_timeout=5")
_MOST_ELEMENTS = 2048  # Each takes memory on Dask's scheduler and workers.
_THIS_PROCESS = secrets.token_hex()


@dataclasses.dataclass(frozen=True)
class Scratch:
    """A folder that all workers reach, and the key with which one run signs what it puts there.

    Unpickling can run code, which being able to write to the bucket must not be enough for.
    """

    folder: Path
    key: bytes = dataclasses.field(default_factory=secrets.token_bytes, repr=False)

    def put(self, name: str, content: object) -> None:
        data = pickle.dumps(content)
        with files.atomic_file(self.folder / name) as draft:
            draft.write_bytes(hmac.digest(self.key, data, "sha256") + data)

    def get(self, name: str) -> Any:
        stored = (self.folder / name).read_bytes()
        signature, data = stored[:32], stored[32:]
        if not hmac.compare_digest(signature, hmac.digest(self.key, data, "sha256")):
            raise UserError(f"{self.folder / name} is not as this run wrote it. Start again.")
        return pickle.loads(data)


class BeamWorkers:
    """The workers of the runner that the options name."""

    def __init__(self, options: RecordOptions) -> None:
        name, given = options.beam_runner or "DirectRunner", options.beam_arguments
        arguments = shlex.split(given) if isinstance(given, str) else list(given)
        self._name = name
        try:
            # DirectRunner itself would download a program, and open ports to the whole network.
            is_local = name == "DirectRunner"
            self._runner = FnApiRunner() if is_local else create_runner(_full_name(name))
        except (ValueError, ImportError) as error:
            raise UserError(f"--beam_runner={name}: {' '.join(str(error).split())}") from None
        self._is_dask = _full_name(name) == _DASK
        count = [f"--num_workers={options.num_workers}"] if options.num_workers else []
        self._arguments = [*(_DASK_DEFAULTS if self._is_dask else count), *arguments]
        if self._is_dask or isinstance(self._runner, FnApiRunner):
            self._check_flags()

    def _check_flags(self) -> None:
        """Refuses unknown flags, and any with which the runner would listen on every interface."""
        given = PipelineOptions(self._arguments)
        with logs.muted("apache_beam"):
            values = given.get_all_options(retain_unknown_options=True)
        if unknown := [f"--{name}" for name in values.keys() - given.get_all_options().keys()]:
            raise UserError(f"{name_some(sorted(unknown))}: not a flag of this command or of Beam.")
        if given.view_as(DirectOptions).direct_running_mode != "in_memory":
            raise UserError(
                "--direct_running_mode opens ports to the whole network. Leave it out; "
                "--runner=local uses all cores."
            )
        if self._is_dask and not (values["address"] or values["scheduler_file"]):
            raise UserError("Give the scheduler's address as --dask_client_address.")

    def map(
        self, function: Callable[[_Job], _Result], jobs: Iterable[_Job], scratch: Scratch
    ) -> Iterator[_Result]:
        """Runs all jobs, and then yields their results in order.

        A runner may run a job twice, so each must write only whole files, and the same each time.
        """
        stage = Scratch(scratch.folder / secrets.token_hex(4), scratch.key)
        stage.put("function", function)
        count = ilen(
            remote.at_once(lambda job: stage.put(f"job-{job[0]}", job[1]), enumerate(jobs))
        )
        if count:
            shares = distribute(min(count, _MOST_ELEMENTS), range(count))
            self._run(functools.partial(_work, stage, _THIS_PROCESS), list(map(list, shares)))
        for result, said in remote.at_once(functools.partial(self._result, stage), range(count)):
            for level, message in said:
                _log.log(level, "%s", message)
            if isinstance(result, _Refusal):
                raise UserError(result.message)
            yield result

    def _result(self, stage: Scratch, number: int) -> Any:
        try:
            return stage.get(f"result-{number}")
        except FileNotFoundError:  # Dask's runner takes a lost scheduler for a success.
            raise UserError(
                f"{self._name} ended before all jobs were done, and no records were written. "
                "Check that the cluster is still there."
            ) from None

    def _run(self, work: Callable[[list[int]], None], shares: list[list[int]]) -> None:
        pipeline = beam.Pipeline(self._runner, PipelineOptions(self._arguments))
        pipeline | beam.Create(shares) | "Jobs" >> beam.Map(work)
        try:
            with _without_runners_logs(), contextlib.ExitStack() as cleanup:
                running: Any = pipeline.run()
                if self._is_dask:  # Closing its client cancels what is left.
                    cleanup.callback(running.client.close)
                    if not running.client.nthreads():
                        _log.warning("The scheduler has no workers yet. Waiting for them.")
                running.wait_until_finish()
        except Exception as error:  # Each runner has classes of its own.
            if isinstance(error.__context__, StoppedBySignal):  # It came during a job.
                raise error.__context__ from None
            reason = (str(error).strip() or type(error).__name__).splitlines()[-1]
            raise UserError(
                f"{self._name} failed, and no records were written: {reason}"
            ) from error


def _full_name(runner: str) -> str:
    return _DASK if runner.lower() in ("dask", "daskrunner") else runner


@contextlib.contextmanager
def _without_runners_logs() -> Iterator[None]:
    """Silences libraries that raise the failures which they log."""
    with contextlib.ExitStack() as restore:
        for log in map(logging.getLogger, ("apache_beam", "distributed", "distributed.client")):
            restore.callback(log.setLevel, log.level)
            log.setLevel(logging.CRITICAL)
        yield


# In a worker.


@dataclasses.dataclass(frozen=True)
class _Refusal:
    """The result for bad input. Raised, it would be retried, and buried in a runner's traceback."""

    message: str


@functools.lru_cache(1)
def _function_of(stage: Scratch) -> Any:
    try:
        return stage.get("function")
    except FileNotFoundError:
        raise UserError(
            f"A worker does not find {stage.folder}. All workers need the same store or mount, "
            "and no other run may have taken over --output_file."
        ) from None


def _work(stage: Scratch, caller: str, numbers: list[int]) -> None:
    """Runs these jobs, but for any that a worker got done before it died."""
    if files.is_remote(stage.folder):
        remote.known_buckets.add(stage.folder.bucket)
    function = _function_of(stage)
    for number in (n for n in numbers if not (stage.folder / f"result-{n}").exists()):
        with _overhearing() as said:
            try:
                result = function(stage.get(f"job-{number}"))
            except UserError as error:
                result = _Refusal(error.shell_message)
        stage.put(f"result-{number}", (result, [] if caller == _THIS_PROCESS else said))


@contextlib.contextmanager
def _overhearing() -> Iterator[list[tuple[int, str]]]:
    """Collects what this thread logs, such as a guess at an encoding, for the user to see."""
    said: list[tuple[int, str]] = []
    thread, handler, log = threading.get_ident(), logging.Handler(), logging.getLogger("bert_tf")

    def keep(record: Any) -> None:
        if record.thread == thread:
            said.append((record.levelno, record.shell_message))

    handler.emit = keep  # type: ignore[method-assign]
    level = log.level
    log.setLevel(level or logging.INFO)
    log.addHandler(handler)
    try:
        yield said
    finally:
        log.removeHandler(handler)
        log.setLevel(level)
