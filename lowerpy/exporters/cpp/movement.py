"""Ops that only move elements, to places that are known before a run.

Most cost nothing: they are views.
"""

import itertools
from typing import Any

import numpy as np

from lowerpy.exporters.cpp.generator import Lowering
from lowerpy.exporters.native import loops
from lowerpy.exporters.native.memory import View, literal
from lowerpy.exporters.native.program import Program
from lowerpy.ir import Array, Node, ops
from lowerpy.ir.op import as_list


def reshape(program: Program, node: Node, x: View, *sizes: View) -> View:
    return loops.reshape(program, x, node.output.static_shape)


def _evaluated(node: Node, first: Array) -> list[Any] | None:
    """The op's own results for another first operand, if the other operands are known."""
    if not all(x.is_known for x in node.operands[1:]):
        return None
    return as_list(node.op.evaluate(first, *(x and x.data for x in node.inputs[1:])))


def view(program: Program, node: Node, x: View, *others: View) -> list[View] | None:
    results = _evaluated(node, x.cells)
    if results and all(
        cells.base is x.buffer.cells or np.may_share_memory(cells, x.cells) for cells in results
    ):
        return [x.viewing(cells) for cells in results]
    return None


def rearrange(program: Program, node: Node, x: View, *others: View) -> list[View] | None:
    """Let the op move the elements' numbers, and store where each run of neighbours comes from."""
    if (results := _evaluated(node, np.arange(x.size).reshape(x.shape))) is None:
        return None
    x, outputs = loops.dense(program, x), [program.like(y) for y in node.outputs]
    for y, sources in zip(outputs, map(np.ravel, results)):
        breaks = np.flatnonzero(np.diff(sources, prepend=-2) != 1)
        run = int(np.gcd.reduce(np.concatenate([breaks, sources[breaks], [x.size, y.size]])))
        table = program.constant(
            (sources[::run] // run).astype(np.int32 if x.size < 2**31 else np.int64)
        )
        program.call(
            "indexing.h", "gather", f"{{1, {x.size // run}, {run}}}", table.size, x, table, y
        )
    return outputs


def tile(program: Program, node: Node, x: View, multiples: View) -> View:
    y = program.like(node.output)
    pairs = [size for pair in zip(node.inputs[1].ints(), x.shape) for size in pair]
    spaced = np.expand_dims(x.cells, tuple(range(0, len(pairs), 2)))
    loops.assign(program, loops.reshape(program, y, pairs), x.viewing(spaced))
    return y


def fill(program: Program, node: Node, shape: View, value: View) -> View:
    return loops.reshape(program, value, ()).broadcast(node.output.static_shape)


def zeros(program: Program, node: Node, x: View) -> View:
    return program.constant(np.zeros((), x.dtype.numpy)).broadcast(x.shape)


def join(program: Program, node: Node, *parts: View) -> View:
    axis, y = node.op.attributes["axis"], program.like(node.output)
    if isinstance(node.op, ops.TensorStack):
        parts = tuple(part.viewing(np.expand_dims(part.cells, axis)) for part in parts)
    for part, start in zip(
        parts, itertools.accumulate((part.shape[axis] for part in parts), initial=0)
    ):
        loops.assign(program, y.part(axis, start, part.shape[axis]), part)
    return y


def pad(program: Program, node: Node, x: View, paddings: View, value: View | None) -> View:
    y = inside = program.like(node.output)
    for axis, before in enumerate(node.inputs[1].ints()[::2]):
        inside = inside.part(axis, before, x.shape[axis])
    nothing = literal(node.output.quant.zero_point.item() if node.output.quant else 0, y.dtype)
    program.call("scalar.h", "std::fill_n", y, y.size, f"{value}[0]" if value else nothing)
    loops.assign(program, inside, x)
    return y


_STRIDED = (
    ops.TensorTranspose,
    ops.TensorBroadcast,
    ops.TensorSlice,
    ops.TensorStridedSlice,
    ops.TensorSplit,
    ops.TensorUnstack,
    ops.TensorReverse,
)
LOWERINGS: list[Lowering] = [
    (ops.Reshaping, reshape),
    (_STRIDED, view),
    ((*_STRIDED, ops.TensorMirrorPad, ops.ResizeNearest), rearrange),
    (ops.TensorTile, tile),
    (ops.TensorFill, fill),
    (ops.ZerosLike, zeros),
    (ops.TensorConcat | ops.TensorStack, join),
    (ops.TensorConstantPad, pad),
]
