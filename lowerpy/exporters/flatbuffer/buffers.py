"""The weights, which follow the tables and go from their views straight to the file."""

import math
import mmap
import os
from collections.abc import Callable
from contextlib import suppress
from typing import BinaryIO

import numpy as np

from lowerpy.formats.encode import ALIGNMENT, Following
from lowerpy.formats.schema import Table
from lowerpy.ir import Array

MAX_FLATBUFFER_BYTES = 2**31 - 1
CHUNK_BYTES = 2**22
SMALL_BYTES = 256
TILE_WIDTH = 64


class Buffers:
    """Numbers the buffers. Views of the same memory share one, and so do small equal constants."""

    def __init__(self) -> None:
        self.arrays: list[Array] = []
        self.indices: dict[object, int] = {}
        self.always_inside: set[int] = set()

    def add(self, array: Array, inside: bool = False) -> int:
        """The buffer's index. `inside` keeps it in the flatbuffer, for readers that need that."""
        key: object
        if array.nbytes <= SMALL_BYTES:
            key = array.tobytes()
        else:
            order = None if array.flags.c_contiguous else (array.shape, array.strides)
            key = array.__array_interface__["data"][0], array.nbytes, order
        if key not in self.indices:
            self.arrays.append(array)
            self.indices[key] = len(self.arrays)
        # onert crashes on a constant without a vector of data, even an empty constant.
        if inside or not array.nbytes:
            self.always_inside.add(self.indices[key])
        return self.indices[key]

    def write(self, file: BinaryIO, encode: Callable[[list[Table]], bytes]) -> None:
        """Write the tables, which `encode` makes from the buffer list, and then the buffers."""
        # Each has room before it for its length, and ends on a boundary.
        indices = range(1, len(self.arrays) + 1)
        spans = [0] + [
            ALIGNMENT + array.nbytes + -array.nbytes % ALIGNMENT for array in self.arrays
        ]
        inside = set(indices)

        def tables(size_of_tables: int) -> bytes:
            entries: list[Table] = [{} for _ in spans]
            gap = ALIGNMENT
            for index in order:
                if index in inside:
                    entries[index] = {"data": Following(gap - 4)}
                else:
                    entries[index] = {
                        "offset": size_of_tables + gap,
                        "size": self.arrays[index - 1].nbytes,
                    }
                gap += spans[index]
            return encode(entries)

        order = list(indices)
        head = tables(0) if sum(spans) <= MAX_FLATBUFFER_BYTES else None
        if head is None or len(head) + sum(spans) > MAX_FLATBUFFER_BYTES:
            inside = self.always_inside
            order.sort(key=lambda index: index not in inside)
            head = tables(len(tables(0)))
        if sum(spans) > CHUNK_BYTES:
            # Reserving the space saves a third of the time. Not every system or kind of file can.
            with suppress(AttributeError, OSError):
                os.posix_fallocate(file.fileno(), file.tell(), len(head) + sum(spans))
        file.write(head)
        for index in order:
            array = self.arrays[index - 1]
            length = array.nbytes if index in inside else 0
            file.write(bytes(ALIGNMENT - 4) + length.to_bytes(4, "little"))
            _stream(array, file)
            file.write(bytes(-array.nbytes % ALIGNMENT))


def _stream(array: Array, file: BinaryIO) -> None:
    """Write `array` in row-major order, never holding more than a chunk of it."""
    if array.flags.c_contiguous:
        raw = array.reshape(-1).view(np.uint8)
        for start in range(0, raw.size, CHUNK_BYTES):
            chunk = raw[start : start + CHUNK_BYTES]
            # The kernel writes three times as fast from mapped pages that have been touched.
            chunk[:: mmap.PAGESIZE].tobytes()
            file.write(chunk.data)
    elif (row_bytes := math.prod(array.shape[1:]) * array.itemsize) > CHUNK_BYTES:
        for row in array:
            _stream(row, file)
    else:
        rows = CHUNK_BYTES // row_bytes
        for start in range(0, len(array), rows):
            file.write(_gathered(array[start : start + rows]).data)


def _gathered(view: Array) -> Array:
    """A contiguous copy. A transposed matrix is read in narrow strips, which stay in the cache."""
    if len(view) < TILE_WIDTH or view.ndim != 2 or abs(view.strides[1]) <= abs(view.strides[0]):
        return np.ascontiguousarray(view)
    copy = np.empty(view.shape, view.dtype)
    for start in range(0, view.shape[1], TILE_WIDTH):
        copy[:, start : start + TILE_WIDTH] = view[:, start : start + TILE_WIDTH]
    return copy
