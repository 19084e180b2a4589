"""Map the files that we read, and write so that no input is lost and no partial file is left."""

import mmap
import os
import shutil
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import BinaryIO, NamedTuple

from lowerpy.errors import InvalidInput, InvalidModel

PathLike = str | os.PathLike[str]
Identity = tuple[int, int]  # A file's device and inode, which all its names share.

# The files that the running job has met, and whether each is an input and not its own work.
_job_files: ContextVar[dict[Identity, bool]] = ContextVar("job_files")


def _identity(path: PathLike) -> Identity | None:
    with suppress(OSError):
        status = os.stat(path)
        return status.st_dev, status.st_ino
    return None


@contextmanager
def keeping_inputs() -> Iterator[None]:
    """Within the block, nothing that has been mapped or marked as an input can be replaced."""
    token = _job_files.set(_job_files.get({}))
    try:
        yield
    finally:
        _job_files.reset(token)


def mark_input(path: PathLike) -> None:
    if identity := _identity(path):
        _job_files.get({}).setdefault(identity, True)


def refuse_input(path: PathLike) -> None:
    """Raise if writing to `path` would replace one of the running job's inputs."""
    if (identity := _identity(path)) and _job_files.get({}).get(identity):
        raise InvalidInput(f"{path} is the source or another input; choose another destination")


class FileState(NamedTuple):
    """A file as it was when it was mapped."""

    path: str
    identity: Identity | None
    size: int
    modified: int

    @classmethod
    def of(cls, path: PathLike) -> "FileState | None":
        with suppress(OSError):
            status = os.stat(path)
            return cls(os.path.realpath(path), _identity(path), status.st_size, status.st_mtime_ns)
        return None

    def require_unchanged(self) -> None:
        """A mapping outlives the removal or replacement of its file, but not a write to it."""
        now = FileState.of(self.path)
        if now and now.identity == self.identity and now != self:
            raise InvalidInput(
                f"{self.path} has changed since it was loaded, and it holds the model's weights; "
                "load it again"
            )


def map_file(path: Path) -> mmap.mmap:
    """The file's bytes, read-only and paged in on demand."""
    mark_input(path)
    try:
        with open(path, "rb") as file:
            return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    except OSError as error:
        raise InvalidInput(f"cannot read {path}: {error.strerror}") from None
    except ValueError:
        raise InvalidModel(f"{path} is empty") from None


class _Terminated(BaseException):
    """SIGTERM has arrived."""


@contextmanager
def unwinding_on_sigterm() -> Iterator[None]:
    """Let the block clean up before SIGTERM ends the process. A host's own handler stays."""

    def unwind(*_: object) -> None:
        raise _Terminated

    with suppress(ValueError):  # Only the main thread can set a handler.
        if signal.getsignal(signal.SIGTERM) is signal.SIG_DFL:
            signal.signal(signal.SIGTERM, unwind)
    try:
        try:
            yield
        finally:
            if is_ours := signal.getsignal(signal.SIGTERM) is unwind:
                signal.signal(signal.SIGTERM, signal.SIG_DFL)
    except _Terminated:
        if is_ours:
            signal.raise_signal(signal.SIGTERM)
        raise


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InvalidInput(f"cannot write {path}: {error.strerror or error}") from None


@contextmanager
def _scratch_beside(path: Path) -> Iterator[Path]:
    """A name on the file system that `path` leads to, for an atomic rename. It is removed after."""
    scratch = Path(os.path.realpath(path)).with_name(f".lowerpy-{os.urandom(6).hex()}.partial")
    with unwinding_on_sigterm(), _writing(path):
        try:
            scratch.parent.mkdir(parents=True, exist_ok=True)
            yield scratch
        finally:
            if os.path.isdir(scratch):
                shutil.rmtree(scratch)
            elif os.path.exists(scratch):
                scratch.unlink()


def _copy_access(old: Path, new: Path) -> None:
    """Give `new` the owner and mode of `old`, as far as we and the file system can."""
    with suppress(OSError, AttributeError):
        os.chown(new, old.stat().st_uid, old.stat().st_gid)
    with suppress(OSError):
        shutil.copymode(old, new)


def move_into_place(file: Path, path: Path) -> None:
    """Let `file` replace the file that `path` leads to, and keep that one's mode."""
    path = Path(os.path.realpath(path))
    if path.exists() and not (path.is_file() or path.is_dir()):
        raise InvalidInput(f"cannot replace {path}: it is not a regular file")
    path.parent.mkdir(parents=True, exist_ok=True)
    if file.parent.stat().st_dev != path.parent.stat().st_dev:
        with open(file, "rb") as content, replacing(path) as copy:
            return shutil.copyfileobj(content, copy)
    _copy_access(path, file)
    file.replace(path)
    if identity := _identity(path):
        _job_files.get({})[identity] = False


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A new file that takes the place of `path` only if the block succeeds."""
    refuse_input(path)
    if os.path.exists(path) and not (path.is_file() or path.is_dir()):
        with _writing(path), open(path, "wb") as file:  # A device or a pipe.
            yield file
        return
    with _scratch_beside(path) as scratch:
        with open(scratch, "xb") as file:
            _copy_access(path, scratch)  # Before the first byte, since the model may be private.
            yield file
        move_into_place(scratch, path)


@contextmanager
def replacing_folder(path: Path) -> Iterator[Path]:
    """A new folder whose files move into `path` only if the block succeeds.

    Other files there stay.
    """
    refuse_input(path)
    path = Path(os.path.realpath(path))
    with _scratch_beside(path) as scratch:
        scratch.mkdir(0o700 if path.exists() else 0o777)
        yield scratch
        if not path.exists():
            scratch.rename(path)
            return
        files = sorted(entry for entry in scratch.rglob("*") if entry.is_file())
        places = [path / file.relative_to(scratch) for file in files]
        for place in places:
            refuse_input(place)
        for file, place in zip(files, places):
            move_into_place(file, place)
