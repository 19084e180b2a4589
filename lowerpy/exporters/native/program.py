"""A program in the making: C++ statements over buffers that have no addresses yet."""

import hashlib
import math
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from lowerpy.errors import Unsupported
from lowerpy.exporters.native.memory import POINTER, Buffer, Role, View, aligned, c_type, code
from lowerpy.ir import Array, DType, Value


class Options(NamedTuple):
    """What the user asked of the generated code."""

    name: str = "model"
    embed: bool = False
    threads: int = 1


class Program:
    """Collects the steps of a run, and notes from which step to which each buffer is needed.

    Views are written into statements with `str`, which is how the program learns what a step uses.
    """

    def __init__(self, options: Options, largest: int) -> None:
        self.options = options
        self.largest = largest  # The bytes of the largest tensor, against which scratch is sized.
        self.buffers: list[Buffer] = []
        self.steps: list[str] = []
        self.setup: list[str] = []  # Statements of the constructor.
        # By step. They hold a model's names, so they stay out of the code.
        self.remarks: dict[int, str] = {}
        self.functions: dict[tuple[str, str], str] = {}  # Names, by parameters and body.
        self.headers: set[str] = set()
        self._kept: dict[Hashable, View] = {}
        self._depth = 1
        self._loops: list[set[Buffer]] = []

    def new(
        self,
        dtype: DType,
        shape: Sequence[int],
        role: Role = "temporary",
        data: Array | None = None,
    ) -> View:
        if c_type(dtype) == "Half":
            if self.options.embed:
                raise Unsupported("embedded code cannot hold a float16 tensor")
            self.headers.add("half.h")
        self.buffers.append(
            buffer := Buffer(len(self.buffers), dtype, math.prod(shape), role, data)
        )
        return View(buffer, buffer.cells.reshape(shape))

    def like(self, value: Value, role: Role = "temporary") -> View:
        return self.new(value.dtype, value.static_shape, role)

    def constant(self, data: Array, key: Hashable = None) -> View:
        """Elements for the parameter file, stored once for each `key` that a step uses."""
        if key is None:
            return self.new(DType.of(data.dtype), data.shape, "constant", data)
        if key not in self._kept:
            self._kept[key] = self.constant(data)
        return self._kept[key]

    def table(self, data: Array) -> View:
        """A constant vector, stored once however many steps work the same one out."""
        return self.constant(data, (data.dtype, hashlib.sha256(data.tobytes()).digest()))

    def state(self, key: Hashable, dtype: DType, shape: tuple[int, ...]) -> View:
        """Memory that starts as zeros and lasts from run to run."""
        if key not in self._kept:
            self._kept[key] = self.new(dtype, shape, "state")
        if (self._kept[key].dtype, self._kept[key].shape) != (dtype, shape):
            raise Unsupported("a variable changes its type or shape")
        return self._kept[key]

    def emit(self, statement: str, uses: str = "") -> None:
        """Add a step. It uses the views in its own text, and those in `uses`."""
        for number, _ in POINTER.findall(statement + uses):
            buffer = self.buffers[int(number)]
            buffer.last = len(self.steps)
            buffer.first = buffer.last if buffer.first < 0 else buffer.first
            if self._loops:
                self._loops[-1].add(buffer)
        self.steps.append("  " * self._depth + statement)

    def call(self, header: str, function: str, *arguments: object) -> None:
        self.headers.add(header)
        self.emit(f"{function}({', '.join(map(code, arguments))});")

    def layer(self, header: str, function: str, *arguments: object) -> None:
        """A step that `function` prepares once, in the constructor."""
        self.headers.add(header)
        self.setup.append(f"  layers_.push_back({function}({', '.join(map(code, arguments))}));")
        self.emit(f"layers_[{len(self.setup) - 1}]();", uses=self.setup[-1])

    @contextmanager
    def block(self, head: str, repeats: bool = False) -> Iterator[None]:
        """Steps between braces. What a loop reads from outside stays alive until it ends."""
        start = len(self.steps)
        self.emit(head + " {")
        self._loops += [set()] * repeats
        self._depth += 1
        yield
        self._depth -= 1
        used = self._loops.pop() if repeats else set()
        outer = [buffer for buffer in used if buffer.first <= start or buffer.role == "input"]
        self.emit("}", uses="".join(str(View(buffer, buffer.cells)) for buffer in outer))

    @contextmanager
    def repeat(self, count: int, *results: View) -> Iterator[str]:
        """A counted loop, and its counter.

        `results` are filled bit by bit, so they last throughout.
        """
        counter = f"i{self._depth}"
        self.emit("", uses="".join(map(str, results)))
        with self.block(
            f"for (Index {counter} = 0; {counter} < {count}; ++{counter})", repeats=True
        ):
            yield counter

    @contextmanager
    def once(self, key: Hashable) -> Iterator[None]:
        """Steps that only the first run after a reset takes."""
        done = self.state(key, DType.BOOL, ())
        with self.block(f"if (!{done}[0])"):
            yield
            self.emit(f"{done}[0] = true;")

    @staticmethod
    def allow_overwriting(result: View, operands: Iterable[View]) -> None:
        """Say that a step reads each element of `operands` before writing it in `result`."""
        operands = list(operands)
        width = result.dtype.numpy.itemsize
        unfit = {
            x.buffer
            for x in operands
            if not x.is_whole or x.size != result.size or x.dtype.numpy.itemsize != width or x.shift
        }
        result.buffer.hosts = [x.buffer for x in operands if x.buffer not in unfit]

    def allow_trailing(self, result: View, x: View, first_rows: Array, ahead: int) -> None:
        """Say that one step writes the rows of `result` in order, so that they can follow x's.

        Row i reads nothing of x before `first_rows[i]`, and may do so until `ahead` rows from i on
        are written.
        """
        if self.options.threads > 1 or not x.is_whole or x.shift:
            return
        written, read = (view.shape[1] * view.dtype.numpy.itemsize for view in (result, x))
        needed = np.minimum.accumulate(first_rows[::-1])[::-1] * read
        lead = int(((np.arange(len(needed)) + ahead) * written - needed).max())
        result.buffer.trails = x.buffer, min(aligned(max(lead, 0)), result.buffer.size)

    def zeros(self, count: int) -> View:
        return self.constant(np.zeros(count, np.float32), ("zeros", count))
