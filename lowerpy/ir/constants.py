"""Where computed constants live: in memory up to a budget, and past it in unlinked temporary files.

A mapped file's pages are the system's to drop, as the source's own weights are, so a model of any
size converts in little memory of its own.
"""

import math
import mmap
import os
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from lowerpy.errors import Unsupported
from lowerpy.ir.types import Array

MEMORY_BUDGET = 128 * 2**20
# An array of fewer bytes is never worth a file descriptor.
SMALL = 2**16
# How many elements are computed or copied at a time.
BLOCK = 2**21
# Constants share files of this size, since each mapping holds a file descriptor.
FILE_SIZE = 2**28


class _Store:
    """The budget and the open file of one thread of one process, which no other writes to."""

    def __init__(self) -> None:
        self.process, self.in_memory = os.getpid(), 0
        self.file: Any = None
        self.end = 0
        # A weak reference, so that the file goes with the last array that views it.
        self.mapping: Callable[[], mmap.mmap | None] = lambda: None

    def has_room(self, size: int) -> bool:
        return size < SMALL or self.in_memory + size <= MEMORY_BUDGET

    def count(self, size: int) -> None:
        self.in_memory += size

    def spill(self, parts: Iterable[Array], shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        import tempfile

        size, mapping = math.prod(shape) * dtype.itemsize, self.mapping()
        try:
            if mapping is None or self.end + size > len(mapping):
                file = tempfile.TemporaryFile()  # noqa: SIM115
                file.truncate(max(size, FILE_SIZE))
                mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
                weakref.finalize(mapping, file.close)
                self.file, self.mapping, self.end = file, weakref.ref(mapping), 0
            # The room is taken first, since computing a part may spill another constant.
            file, start, at = self.file, self.end, self.end
            self.end += size + -size % 64
            # Written, not assigned to the mapping, so that a full disk is an error and not a
            # signal.
            for part in parts:
                file.seek(at)
                at += file.write(np.ascontiguousarray(part, dtype).data)
            file.flush()
        except OSError as error:
            self.mapping = lambda: None
            raise Unsupported(
                f"cannot keep weights in {tempfile.gettempdir()}: {error.strerror}"
            ) from None
        return np.ndarray(shape, dtype, mapping, start)


_this_thread = threading.local()


def _own_store() -> _Store:
    store: _Store | None = getattr(_this_thread, "store", None)
    if store is None or store.process != os.getpid():
        store = _this_thread.store = _Store()
    return store


def _blocks(shape: tuple[int, ...]) -> Iterator[Any]:
    """Indices that cover an array in order, each at most BLOCK elements."""
    axis = next(axis for axis in range(len(shape)) if math.prod(shape[axis + 1 :]) <= BLOCK)
    step = BLOCK // math.prod(shape[axis + 1 :])
    for outer in np.ndindex(shape[:axis]):
        for start in range(0, shape[axis], step):
            yield *outer, slice(start, start + step)


def computed(function: Callable[..., Any], *arrays: Any) -> Array:
    """An element-wise `function` of arrays that broadcast, with no large temporary.

    For a constant's data.
    """
    shape = np.broadcast_shapes(*map(np.shape, arrays))
    if math.prod(shape) <= BLOCK:
        return kept(np.asarray(function(*arrays)))
    spread = [np.broadcast_to(x, shape) if np.ndim(x) else x for x in arrays]

    def part(index: Any) -> Array:
        return np.asarray(function(*(x[index] if np.ndim(x) else x for x in spread)))

    dtype = part((slice(1),) * len(shape)).dtype
    store = _own_store()
    if not store.has_room(math.prod(shape) * dtype.itemsize):
        return store.spill(map(part, _blocks(shape)), shape, dtype)
    result = np.empty(shape, dtype)
    for index in _blocks(shape):
        result[index] = part(index)
    return kept(result)


def kept(array: Array) -> Array:
    """A new array as a constant's data: itself, or past the budget a copy in a file."""
    owner: Any = array if array.base is None else array.base
    if not isinstance(owner, np.ndarray) or not owner.flags.owndata or not owner.flags.writeable:
        return array  # It views a file, or an array that has been here before.
    if owner.nbytes < SMALL or array.dtype.hasobject:
        return array
    store = _own_store()
    if (
        not store.has_room(owner.nbytes)
        and array.nbytes <= owner.nbytes
        and array.ndim
        and array.size
    ):
        return store.spill(
            (array[index] for index in _blocks(array.shape)), array.shape, array.dtype
        )
    owner.flags.writeable = False
    store.count(owner.nbytes)
    weakref.finalize(owner, store.count, -owner.nbytes)
    return array


def reshaped(array: Array, shape: tuple[int, ...]) -> Array:
    """`array` in `shape`: a view where its strides allow one."""
    try:
        return array.reshape(shape, copy=False)
    except ValueError:
        return computed(np.ascontiguousarray, array).reshape(shape)
