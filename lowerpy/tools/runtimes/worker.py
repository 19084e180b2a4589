"""The child process that drives a runtime, since runtimes crash on files that they dislike.

It reads the name of a job's folder from each line of its input, and answers with an exit code. Each
job runs in a fork, so that a runtime is imported once and a job cannot damage the memory of the
next.

A driver defines `run(module, path, calls, inner, **options)`, which yields an `Answer` for each
call before it takes the next, and may define `layer_times(module, path, calls, **options)`.
"""

import importlib
import itertools
import os
import pickle
import runpy
import select
import signal
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

# A signature's key, or None for the main graph, and inputs by position or by name. An input that
# is a `slice(n, None)` stands for output n of the call before, by position or by name.
Call = tuple[str | None, Any]
# The outputs by name, in order, and the inner tensors that were asked for.
Answer = tuple[list[tuple[str, Any]], dict[str, Any]]
# An operator, by its index in the main graph or its name and kind, and its seconds in one call.
LayerTime = tuple[int | tuple[str, str], float]
Run = Callable[..., Iterator[Answer]]


def _answers(run: Run, calls: Sequence[Call], inner: Sequence[str]) -> list[Answer]:
    answers: list[Answer] = []

    def filled(x: Any) -> Any:
        if not isinstance(x, slice):
            return x
        outputs = answers[-1][0]
        return outputs[x.start][1] if isinstance(x.start, int) else dict(outputs)[x.start]

    def requests() -> Iterator[Call]:
        for key, inputs in calls:
            if isinstance(inputs, dict):
                yield key, {name: filled(x) for name, x in inputs.items()}
            else:
                yield key, [filled(x) for x in inputs]

    for answer in run(requests(), inner):
        answers.append(answer)
    return answers


def _latencies(run: Run, call: Call, most: int, seconds: float) -> list[float]:
    """The first time includes loading the file. Calls stop at `most`, or after `seconds`."""
    marks = [time.perf_counter()]
    for _ in run([call] * (most + 1), ()):
        marks.append(time.perf_counter())
        if len(marks) > 4 and marks[-1] - marks[1] > seconds:
            break
    return [end - start for start, end in itertools.pairwise(marks)]


def _do_job(module: Any, driver: dict[str, Any], folder: Path) -> int:
    """Write the answers, or the reason that there are none to the log."""
    with open(folder / "log", "wb") as log:
        for stream in (1, 2):
            os.dup2(log.fileno(), stream)
    try:
        kind, path, options, arguments = pickle.loads((folder / "job").read_bytes())
        run, answers = partial(driver["run"], module, path, **options), list[Any]()
        if kind == "answers":
            answers = _answers(run, *arguments)
        elif kind == "latencies":
            answers = _latencies(run, *arguments)
        elif kind in driver:
            os.chdir(folder)  # Runtimes write their traces to the working folder.
            answers = list(driver[kind](module, path, *arguments, **options))
        with open(folder / "answers", "wb") as file:
            pickle.dump(answers, file, pickle.HIGHEST_PROTOCOL)
    except Exception as error:
        print(" ".join(str(error).split()), file=sys.stderr, flush=True)
        return 1
    return 0


def _do_job_in_fork(module: Any, driver: Any, folder: Path) -> int:
    ended, alive = os.pipe()
    if (child := os.fork()) == 0:
        os._exit(_do_job(module, driver, folder))
    os.close(alive)
    # The caller writes nothing while it waits, so its pipe stirs only if it has died.
    if ended not in select.select([ended, sys.stdin], [], [])[0]:
        os.kill(child, signal.SIGKILL)
        sys.exit()
    os.close(ended)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def _serve(module_name: str, driver_path: str) -> None:
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    module, driver = importlib.import_module(module_name), runpy.run_path(driver_path)
    for line in sys.stdin.buffer:
        folder = Path(os.fsdecode(line.rstrip()))
        do = _do_job_in_fork if hasattr(os, "fork") else _do_job
        print(do(module, driver, folder), file=replies, flush=True)


if __name__ == "__main__":
    _serve(*sys.argv[1:])
