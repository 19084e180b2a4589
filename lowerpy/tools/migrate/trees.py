"""Convert a whole tree of models, in parallel and only where something changed."""

import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from queue import SimpleQueue
from typing import NamedTuple

from lowerpy import __version__
from lowerpy.errors import InvalidInput, warn_will_not_run
from lowerpy.files import PathLike, keeping_inputs, mark_input
from lowerpy.tools.migrate.jobs import Job, Outcome, Settings, Stamp, Workers, run_job
from lowerpy.tools.migrate.ledger import Ledger
from lowerpy.tools.migrate.samples import with_samples

_SUFFIXES = (".tflite", ".lite", ".circle", ".onnx")


class Migration(NamedTuple):
    """What became of each model, in the order of their paths."""

    outcomes: list[Outcome]

    @property
    def failed(self) -> list[Outcome]:
        return [outcome for outcome in self.outcomes if outcome.status == "failed"]

    def as_dict(self) -> dict[str, object]:
        return {"version": __version__, "models": [outcome._asdict() for outcome in self.outcomes]}


@keeping_inputs()
def migrate(
    source: PathLike,
    destination: PathLike,
    *,
    to: str = "circle",
    target: str | None = None,
    optimize: bool = True,
    io_type: str | Sequence[str] | Mapping[str, str] | None = None,
    state: str | None = None,
    batch: int | str | None = None,
    quantize: str | None = None,
    min_sqnr: float | None = None,
    keep_float: str | Sequence[str] = (),
    script: PathLike | None = None,
    verify: bool = False,
    data: PathLike | None = None,
    mean: float | Sequence[float] | None = None,
    std: float | Sequence[float] | None = None,
    bgr: bool = False,
    strict: bool = False,
    keep_suffix: bool = False,
    force: bool = False,
    timeout: float | None = None,
    jobs: int | None = None,
    executor: Executor | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> Migration:
    """Convert every model under the folder `source` to the same place under `destination`.

    to: "circle" or "tflite".
    target, optimize, strict, io_type, state, batch, quantize, min_sqnr, keep_float: as for
        `convert`.
    script: a Python file of rules and hooks to apply to each model; see docs/migrate.md.
    verify: keep only the results that compute what their source does.
    data, mean, std, bgr: a folder or file of samples to quantize with and to verify on.
    keep_suffix: write a.onnx as a.onnx.circle, so that it cannot clash with a.tflite.
    force: convert even what is up to date. timeout: the seconds that one model may take.
    jobs: how many models to convert at once; by default, one for each processor.
    executor: where to run the jobs instead. Its workers have to see the same files under the same
        paths.
    progress: called with the number of models done and their total.

    A model that fails does not raise: look at the result's `failed`.
    """
    source, destination = Path(source).resolve(), Path(destination).resolve()
    if to not in ("circle", "tflite"):
        raise InvalidInput(f"cannot migrate to {to!r}: choose circle or tflite")
    if source == destination:
        raise InvalidInput(f"{destination} is the source; choose another destination")
    settings = Settings(
        target, optimize, strict, verify, _checked_script(Path(script)) if script else None
    )
    # The record of what is up to date is JSON, which has no tuples.
    io_type = list(io_type) if isinstance(io_type, tuple) else io_type
    settings = settings._replace(io_type=io_type or None, state=state, batch=batch)
    if quantize or min_sqnr is not None or keep_float:
        from lowerpy.tools.quantize import Request

        # A script may give each model its own data.
        Request(quantize, () if script else data, min_sqnr).check()
        patterns = [keep_float] if isinstance(keep_float, str) else list(keep_float)
        quantizing = {"quantize": quantize, "min_sqnr": min_sqnr, "keep_float": patterns}
        settings = settings._replace(quantizing=quantizing)
    if data is not None or mean is not None or std is not None or bgr:
        settings = with_samples(settings, data, mean=mean, std=std, bgr=bgr)
    planned = [
        Job(
            source,
            destination,
            name,
            f"{name if keep_suffix else os.path.splitext(name)[0]}.{to}",
            settings,
            timeout,
        )
        for name in _models_under(source, destination)
    ]
    if not planned:
        raise InvalidInput(f"there is no .tflite, .circle or .onnx file under {source}")
    outcomes = {
        job.source: job.outcome("failed", error=reason) for job, reason in _clashes(planned)
    }
    for path in filter(None, [settings.script, *(job.source_path for job in planned)]):
        mark_input(path)

    with ExitStack() as stack:
        ledger = stack.enter_context(Ledger(destination))
        for job in planned:
            if job.source not in outcomes and not force and (outcome := ledger.up_to_date(job)):
                outcomes[job.source] = outcome
        # The largest go first, so that none is left to run alone at the end.
        due = sorted(
            (job for job in planned if job.source not in outcomes), key=Job.size, reverse=True
        )
        workers = None
        if executor is None:
            executor = stack.enter_context(ThreadPoolExecutor(jobs or _processors()))
            stack.callback((workers := Workers()).stop)
        finished: SimpleQueue[Future[tuple[Outcome, Stamp]]] = SimpleQueue()
        futures: dict[Future[tuple[Outcome, Stamp]], Job] = {}
        stack.callback(lambda: [future.cancel() for future in futures])
        for job in due:
            futures[future := executor.submit(run_job, job, workers)] = job
            future.add_done_callback(finished.put)
        while True:
            if progress:
                progress(len(outcomes), len(planned))
            if not futures:
                break
            job = futures.pop(future := finished.get())
            try:
                outcomes[job.source], stamp = future.result()
            except Exception as error:  # The executor's own failure, such as a lost machine.
                outcomes[job.source], stamp = (
                    job.outcome("failed", error=f"{type(error).__name__}: {error}"),
                    {},
                )
            ledger.record(job, outcomes[job.source], stamp)
    for job in planned:
        warn_will_not_run(job.destination_path, outcomes[job.source].will_not_run)
    return Migration([outcomes[job.source] for job in planned])


def _processors() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _checked_script(path: Path) -> str:
    """A mistake that would fail every model alike is told once."""
    try:
        compile(path.read_bytes(), str(path), "exec")
    except OSError as error:
        raise InvalidInput(f"cannot read {path}: {error.strerror}") from None
    except (SyntaxError, ValueError) as error:
        raise InvalidInput(f"{path} is not valid Python: {error}") from None
    return str(path.resolve())


def _models_under(source: Path, destination: Path) -> list[str]:
    """Relative paths. Links are followed, except in cycles, and hidden entries are skipped."""

    def refuse(error: OSError) -> None:
        raise InvalidInput(f"cannot list {error.filename}: {error.strerror}")

    found = []
    above = {str(source): {str(source), str(destination)}}
    for folder, inner, files in os.walk(source, onerror=refuse, followlinks=True):
        barred = above.pop(folder)
        real = {
            name: os.path.realpath(os.path.join(folder, name))
            for name in inner
            if not name.startswith(".")
        }
        inner[:] = [name for name in real if real[name] not in barred]
        above |= {os.path.join(folder, name): barred | {real[name]} for name in inner}
        paths = (Path(folder, name) for name in files if not name.startswith("."))
        found += [path.relative_to(source).as_posix() for path in paths if _is_model(path)]
    return sorted(found)


def _is_model(path: Path) -> bool:
    """Weights are often called .bin too, so such a file has to show that it is a model."""
    if path.suffix.lower() in (".bin", ".tfl") and path.is_file() and os.access(path, os.R_OK):
        with open(path, "rb") as file:
            return file.read(8)[4:] in (b"TFL3", b"CIR0")
    return path.suffix.lower() in _SUFFIXES


def _clashes(planned: list[Job]) -> Iterator[tuple[Job, str]]:
    """The jobs that would overwrite one another's result, or a source."""
    # The usual file systems of macOS and Windows take names that differ in case for one.
    fold = str if sys.platform == "linux" else str.casefold
    sources = {fold(os.path.realpath(job.source_path)) for job in planned}
    groups: dict[str, list[Job]] = {}
    for job in planned:
        groups.setdefault(fold(job.destination), []).append(job)
    for group in groups.values():
        for job in group:
            if len(group) > 1:
                names = " and ".join(other.source for other in group)
                yield (
                    job,
                    f"{names} would both become {job.destination}; rename one, or use "
                    "--keep-suffix",
                )
            elif fold(os.path.realpath(job.destination_path)) in sources:
                yield (
                    job,
                    f"{job.destination_path} is one of the sources; choose another destination",
                )
