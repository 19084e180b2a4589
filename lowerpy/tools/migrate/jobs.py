"""Run one model's conversion in a process apart, so that nothing it does can stop the others."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
import zlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, NamedTuple

from lowerpy.errors import LowerpyError
from lowerpy.files import move_into_place
from lowerpy.tools import state_file

# By path, each file that a result was made from or is: its size, its times, and its checksum.
Stamp = dict[str, list[int]]


class Settings(NamedTuple):
    """Everything but files that decides a result."""

    target: str | None
    optimize: bool
    strict: bool
    verify: bool
    script: str | None
    io_type: str | Sequence[str] | Mapping[str, str] | None = None
    state: str | None = None
    batch: int | str | None = None
    # The arguments that give `verify` its data, and a checksum of the files' names and times.
    samples: dict[str, Any] | None = None
    samples_checksum: int = 0
    # The arguments of `convert` that ask it to quantize.
    quantizing: dict[str, Any] | None = None


class Outcome(NamedTuple):
    """What became of one model. The paths are relative to the two folders."""

    source: str
    destination: str
    status: Literal["converted", "up to date", "failed"]
    seconds: float = 0.0
    operators: int = 0
    size: int = 0
    verified: bool = False
    notes: list[str] = []
    will_not_run: list[str] = []
    error: str = ""


class Job(NamedTuple):
    source_root: Path
    destination_root: Path
    source: str
    destination: str
    settings: Settings
    timeout: float | None

    @property
    def source_path(self) -> Path:
        return self.source_root / self.source

    @property
    def destination_path(self) -> Path:
        return self.destination_root / self.destination

    def size(self) -> int:
        return self.source_path.stat().st_size if self.source_path.exists() else 0

    def outcome(self, status: Any, **facts: Any) -> Outcome:
        return Outcome(
            self.source, self.destination, status, **{"notes": [], "will_not_run": [], **facts}
        )


def status_of(path: str) -> list[int]:
    status = os.stat(path)
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns]


def checksum_of(path: str) -> int:
    checksum = 0
    with open(path, "rb") as file:
        while chunk := file.read(2**20):
            checksum = zlib.crc32(chunk, checksum)
    return checksum


def _stamp(*paths: str | Path | None) -> Stamp:
    return {path: [*status_of(path), checksum_of(path)] for path in map(str, filter(None, paths))}


class Workers:
    """Processes that convert one model after another, and are replaced when they die."""

    def __init__(self) -> None:
        self.idle: list[subprocess.Popen[bytes]] = []
        self.busy: set[subprocess.Popen[bytes]] = set()
        self.lock, self.stopped = threading.Lock(), False

    def ask(self, request: dict[str, Any], timeout: float | None) -> dict[str, Any]:
        with self.lock:
            if self.stopped:
                return {"error": "interrupted"}
            self.busy.add(process := self.idle.pop() if self.idle else _start())
        assert process.stdin and process.stdout
        started, timer = (
            time.monotonic(),
            threading.Timer(timeout or threading.TIMEOUT_MAX, _kill, [process]),
        )
        timer.start()
        try:
            with suppress(BrokenPipeError):
                process.stdin.write(json.dumps(request).encode() + b"\n")
                process.stdin.flush()
            reply = process.stdout.readline()
        finally:
            timer.cancel()
        with self.lock:
            self.busy.remove(process)
            if reply.endswith(b"\n"):
                self.idle.append(process)
                if self.stopped:
                    _end(self.idle.pop())
                return dict(json.loads(reply))
        code = _end(process)
        if timeout and time.monotonic() - started >= timeout:
            return {"error": f"it took longer than {timeout:g} s"}
        cause = (
            f"was ended by a signal ({signal.strsignal(-code)})"
            if code < 0
            else f"exited with status {code}"
        )
        return {
            "error": f"the process that converted it {cause}"
            + ", perhaps for want of memory" * (code == -9)
        }

    def stop(self) -> None:
        with self.lock:
            self.stopped = True
            for process in self.busy:
                _kill(process)
            while self.idle:
                _end(self.idle.pop())


def _start() -> subprocess.Popen[bytes]:
    # In a session of its own, a worker does not see Ctrl-C: it is stopped from here, and cleaned up
    # after.
    environment = {
        "OPENBLAS_NUM_THREADS": "1",
        **os.environ,
        "PYTHONPATH": os.pathsep.join(sys.path),
    }
    command = [sys.executable, "-P", "-m", "lowerpy.tools.migrate.worker"]
    pipe = subprocess.PIPE
    return subprocess.Popen(
        command, stdin=pipe, stdout=pipe, env=environment, start_new_session=True
    )


def _kill(process: subprocess.Popen[bytes]) -> None:
    """With it goes the runtime that it may have started for a verification."""
    if sys.platform == "win32":
        process.kill()
    elif process.returncode is None:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)


def _end(process: subprocess.Popen[bytes]) -> int:
    """A worker ends when its input does."""
    process.communicate()
    return process.returncode


def run_job(job: Job, workers: Workers | None = None) -> tuple[Outcome, Stamp]:
    """The result takes its place only once it is whole and, if that was asked for, verified."""
    started, ours = time.perf_counter(), workers or Workers()
    try:
        # Taken first, so that a change during the conversion shows on the next run.
        stamp = _stamp(job.source_path, job.settings.script)
        with tempfile.TemporaryDirectory(".partial", ".lowerpy-", job.destination_root) as folder:
            scratch = Path(folder, job.destination_path.name)
            request = {
                "source": str(job.source_path),
                "destination": str(scratch),
                "name": job.source,
            }
            reply = ours.ask(request | job.settings._asdict(), job.timeout)
            if "error" not in reply:
                move_into_place(scratch, job.destination_path)
                firsts = state_file.path_beside(job.destination_path)
                if state_file.path_beside(scratch).exists():
                    move_into_place(state_file.path_beside(scratch), firsts)
                    reply["files"].append(firsts)
                elif job.settings.state:
                    firsts.unlink(missing_ok=True)
                stamp = _stamp(job.destination_path, *reply.pop("files")) | stamp
    except OSError as error:
        reply = {"error": f"{error.filename2 or error.filename}: {error.strerror}"}
    except LowerpyError as error:
        reply = {"error": str(error)}
    finally:
        if not workers:
            ours.stop()
    status = "failed" if "error" in reply else "converted"
    return job.outcome(status, seconds=round(time.perf_counter() - started, 3), **reply), stamp
