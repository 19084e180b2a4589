"""Map the files that we read, and write so that a failure leaves nothing behind."""

import mmap
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from lowerpy.errors import InvalidInput, InvalidModel

PathLike = str | os.PathLike[str]


def map_file(path: Path) -> mmap.mmap:
    """The file's bytes, read-only and paged in on demand."""
    try:
        with open(path, "rb") as file:
            return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    except OSError as error:
        raise InvalidInput(f"cannot read {path}: {error.strerror}") from None
    except ValueError:
        raise InvalidModel(f"{path} is empty") from None


@contextmanager
def _scratch_beside(path: Path) -> Iterator[Path]:
    """A name on the same file system as `path`, so that a rename is atomic.

    It is removed at the end.
    """
    scratch = path.with_name(f".lowerpy-{os.urandom(6).hex()}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield scratch
    except OSError as error:
        raise InvalidInput(f"cannot write {path}: {error.strerror}") from None
    finally:
        if os.path.isdir(scratch):
            shutil.rmtree(scratch)
        elif os.path.exists(scratch):
            scratch.unlink()


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A new file that takes the place of `path` only if the block succeeds."""
    with _scratch_beside(path) as scratch:
        with open(scratch, "xb") as file:
            yield file
        scratch.replace(path)


@contextmanager
def replacing_folder(path: Path) -> Iterator[Path]:
    """A new folder whose files move into `path` only if the block succeeds.

    Other files there stay.
    """
    path = path.resolve()
    with _scratch_beside(path) as scratch:
        scratch.mkdir()
        yield scratch
        if not path.exists():
            scratch.rename(path)
            return
        for file in sorted(entry for entry in scratch.rglob("*") if entry.is_file()):
            destination = path / file.relative_to(scratch)
            destination.parent.mkdir(parents=True, exist_ok=True)
            file.replace(destination)
