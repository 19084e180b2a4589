"""Buffers, and the strided views of them that stand for tensors."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from lowerpy.errors import Unsupported
from lowerpy.ir import Array, DType

ALIGNMENT = 64
# How a view appears in code until memory is planned: its buffer's number, and its first element.
POINTER = re.compile(r"\$(\d+)\+(\d+)\$")

Role = Literal["constant", "input", "output", "state", "temporary"]

_SPELLINGS = {"float32": "float", "float64": "double", "float16": "Half", "bool": "bool"}


@cache
def c_type(dtype: DType) -> str:
    """The C++ type that holds an element."""
    if dtype.numpy.kind not in "fiub":
        raise Unsupported(f"C++ code cannot hold a tensor of {dtype.name.lower()}")
    return _SPELLINGS.get(dtype.numpy.name, f"std::{dtype.numpy.name}_t")


def aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


class Buffer:
    """Memory in the parameters or the arena.

    `first` and `last` are the steps that use it, or -1.
    """

    def __init__(
        self, number: int, dtype: DType, count: int, role: Role, data: Array | None = None
    ) -> None:
        self.number, self.dtype, self.role, self.data = number, dtype, role, data
        self.size = aligned(count * dtype.numpy.itemsize)
        # A byte for each element, never read or written: NumPy's views of it work out the strides.
        self.cells = np.empty(count, np.uint8)
        self.first = self.last = -1
        self.offset = 0
        # Buffers that the step which makes this one can overwrite, if nothing needs them
        # afterwards.
        self.hosts: list[Buffer] = []
        # A buffer that the same step reads, and how many bytes before it this one has to start to
        # overwrite only what has been read.
        self.trails: tuple[Buffer, int] | None = None


class View(NamedTuple):
    """A tensor in a buffer. `shift` is a C++ expression for an offset that only a run can tell."""

    buffer: Buffer
    cells: Array
    shift: str = ""

    @property
    def dtype(self) -> DType:
        return self.buffer.dtype

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.cells.shape)

    @property
    def size(self) -> int:
        return self.cells.size

    @property
    def strides(self) -> tuple[int, ...]:
        """In elements."""
        return tuple(self.cells.strides)

    @property
    def is_dense(self) -> bool:
        return self.cells.flags.c_contiguous

    @property
    def is_whole(self) -> bool:
        """Whether it is its whole buffer, in order."""
        return self.is_dense and self.size == self.buffer.cells.size

    @property
    def start(self) -> int:
        """The place of the first element in the buffer."""
        return self.cells.ctypes.data - self.buffer.cells.ctypes.data if self.size else 0

    @property
    def data(self) -> Array | None:
        """The elements, if they are constant."""
        if self.buffer.data is None or self.shift:
            return None
        flat = np.ravel(self.buffer.data)[self.start :]
        return as_strided(flat, self.shape, [stride * flat.itemsize for stride in self.strides])

    def viewing(self, cells: Array) -> View:
        """The tensor that a NumPy view of `self.cells` describes."""
        return self._replace(cells=cells)

    def reshaped(self, *shape: int) -> View:
        """Of a dense tensor."""
        return self.viewing(self.cells.reshape(shape, copy=False))

    def broadcast(self, shape: tuple[int, ...]) -> View:
        return self.viewing(np.broadcast_to(self.cells, shape))

    def part(self, axis: int, start: int, length: int) -> View:
        return self.viewing(self.cells[(slice(None),) * axis + (slice(start, start + length),)])

    def shifted(self, indices: Iterable[str]) -> View:
        """Moved along the leading axes by C++ expressions."""
        terms = [
            f" + {index} * {stride}" for index, stride in zip(indices, self.strides) if index != "0"
        ]
        return self._replace(shift=self.shift + "".join(terms))

    def at(self, indices: Sequence[str]) -> View:
        """x[indices], for C++ expressions."""
        index: Any = (*[0] * len(indices), ...)
        return self.shifted(indices).viewing(self.cells[index])

    def along(self, first: int, last: int | None = None) -> str:
        """The kernels' `Along`: the sizes before, of and after the axes from `first` to `last`."""
        end = (first if last is None else last) + 1
        return braces(map(math.prod, (self.shape[:first], self.shape[first:end], self.shape[end:])))

    def __str__(self) -> str:
        pointer = f"${self.buffer.number}+{self.start}$"
        return f"({pointer}{self.shift})" if self.shift else pointer


def code(argument: object) -> str:
    """A number, a view, None or C++ text, as C++."""
    if argument is None:
        return "nullptr"
    if isinstance(argument, bool):
        return str(argument).lower()
    if isinstance(argument, float):
        return literal(argument, DType.FLOAT32)
    return str(argument)


def braces(items: Iterable[object]) -> str:
    return "{" + ", ".join(map(code, items)) + "}"


def literal(number: float, dtype: DType) -> str:
    """A C++ expression of exactly this type and value."""
    kind = c_type(dtype)
    if dtype is DType.BOOL:
        return code(bool(number))
    if dtype.is_integer:
        # The least int64 has no literal, and the greatest uint64 only an unsigned one.
        digits = "INT64_MIN" if number == -(2**63) else f"{number}{'u' * (number >= 2**63)}"
        return f"{kind}({digits})"
    if kind == "Half":
        return f"Half({literal(number, DType.FLOAT32)})"
    with np.errstate(over="ignore"):
        value = dtype.numpy.type(number)
    if not np.isfinite(value):
        name = "NAN" if np.isnan(value) else "INFINITY" if value > 0 else "-INFINITY"
        return name if kind == "float" else f"{kind}({name})"
    return str(value) + "f" * (kind == "float")
