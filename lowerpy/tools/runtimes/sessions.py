"""Run a model file on a real runtime, in a child process."""

import atexit
import importlib.util
import os
import pickle
import re
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from lowerpy.errors import LowerpyError, Unsupported
from lowerpy.tools.runtimes import worker
from lowerpy.tools.runtimes.table import RUNTIMES
from lowerpy.tools.runtimes.worker import Answer, Call, LayerTime

# onnxruntime puts a status code, a C++ file and a C++ signature before its reason.
_SOURCE_PLACE = re.compile(
    r"\[ONNXRuntimeError\] : \d+ : \w+ : |/\S+\.(?:cc|h):\d+ (?:[^()]*::[^()]*\(.*?\)(?: const)? )?"
    r"|\[with .*?\] "
)

# By process as well as by runtime, since a fork must not share its parent's pipes.
_workers: dict[tuple[int, str], subprocess.Popen[bytes]] = {}
_lock = threading.Lock()


class RuntimeFailed(LowerpyError):
    """A runtime refused a file or crashed on it."""


def is_installed(runtime: str) -> bool:
    return importlib.util.find_spec(RUNTIMES[runtime].module.partition(".")[0]) is not None


def call(
    runtime: str, path: Path, calls: Sequence[Call], inner: Sequence[str] = ()
) -> list[Answer]:
    """Make `calls` in turn on one instance of the model, so that its state carries over.

    `inner` names other tensors to fetch. onert cannot give any. onnxruntime then gives only those,
    from inputs by name that may be any tensors at any sizes.
    """
    return _job(runtime, "answers", path, calls, inner)


def latencies(runtime: str, path: Path, call: Call, most: int, seconds: float) -> list[float]:
    """The seconds to load and call once, and then of up to `most` calls within `seconds`."""
    return _job(runtime, "latencies", path, call, most, seconds)


def layer_times(runtime: str, path: Path, calls: Sequence[Call]) -> list[LayerTime]:
    """Each operator's time in each call. Empty if the runtime cannot tell."""
    return _job(runtime, "layer_times", path, calls)


def _job(runtime: str, kind: str, path: Path, *arguments: object) -> list[Any]:
    facts = RUNTIMES[runtime]
    if not is_installed(runtime):
        raise Unsupported(f"{runtime} is not installed; `{facts.install}` brings it")
    with tempfile.TemporaryDirectory(prefix="lowerpy-") as name:
        folder, job = Path(name), (kind, os.path.abspath(path), facts.options(path), arguments)
        (folder / "job").write_bytes(pickle.dumps(job))
        (folder / "log").touch()
        if code := _ask(runtime, folder):
            lines = (folder / "log").read_text(errors="replace").splitlines()
            said = [line.strip() for line in lines if line.strip() and not line.startswith("INFO:")]
            cause = _SOURCE_PLACE.sub("", " ".join(said[-facts.error_lines :]))
            ending = f"crashed ({signal.strsignal(-code)})" if code < 0 else "failed"
            raise RuntimeFailed(f"{runtime} {ending}{': ' * bool(cause)}{cause}")
        with open(folder / "answers", "rb") as file:
            answers: list[Any] = pickle.load(file)
    return answers


def _ask(runtime: str, folder: Path) -> int:
    """Have the runtime's worker do the job in `folder`, and return its exit code."""
    key = (os.getpid(), runtime)
    with _lock:
        if key not in _workers or _workers[key].poll() is not None:
            facts = RUNTIMES[runtime]
            driver = Path(__file__).with_name("drivers") / f"{facts.driver}.py"
            command = [sys.executable, "-P", worker.__file__, facts.module, str(driver)]
            pipe = subprocess.PIPE
            _workers[key] = subprocess.Popen(
                command, bufsize=0, stdin=pipe, stdout=pipe, process_group=0
            )
        process, reply = _workers[key], b""
        assert process.stdin and process.stdout
        try:
            process.stdin.write(os.fsencode(folder) + b"\n")
            reply = process.stdout.readline()
        except BrokenPipeError:
            pass
        finally:
            if (
                not reply
            ):  # It died, or we were interrupted and its answer would go to the next caller.
                _stop(_workers.pop(key))
        return int(reply or 1)


def _stop(process: subprocess.Popen[bytes]) -> None:
    if process.poll() is None:
        os.killpg(process.pid, signal.SIGKILL) if hasattr(os, "killpg") else process.kill()
    process.communicate()


@atexit.register
def _stop_all() -> None:
    for (owner, _), process in _workers.items():
        if owner == os.getpid():
            _stop(process)
