"""Respell what XNNPACK, LiteRT's default back end, would hand back to the slower built-in kernels."""

import itertools
import math
from collections import Counter

import numpy as np

from lowerpy.ir import DType, Graph, Node, Op, Value, build, ops
from lowerpy.passes.fuse.layers import is_nonnegative
from lowerpy.passes.fuse.matching import again
from lowerpy.passes.fuse.matmul import SMALL
from lowerpy.passes.manager import Context
from lowerpy.passes.rules import rewrite, rule, rules_in

_MAX_PARTS = 4


@rule(ops.ReLU0To1)
def spell_out_unit_clamp(op: ops.ReLU0To1, x: Value) -> Value:
    """ReLU0To1(x)  ->  min(max(x, 0), 1)."""
    return op.expand(x)


@rule(ops.TensorSqueeze, ops.TensorUnsqueeze, quantized=True)
def squeeze_by_reshape(op: Op, x: Value, *, node: Node) -> Value | None:
    """squeeze(x)  ->  reshape(x), where a constant can say the shape."""
    shape = node.output.shape
    return (
        build.reshape(x, shape)
        if sum(not isinstance(size, int) for size in shape) <= 1 and 0 not in shape
        else None
    )


@rule(ops.TensorSplit, quantized=True)
def split_by_slices(op: ops.TensorSplit, x: Value, sizes: Value | None, *, node: Node) -> list[Value] | None:
    """A split into unequal parts, or into many  ->  slices."""
    if (sizes is None and op.count <= _MAX_PARTS) or not (x.dtype is DType.FLOAT32 or x.quant):
        return None
    if not x.type.is_static or any(y.quant != x.quant for y in node.outputs):
        return None
    ends = itertools.accumulate((build.static_size(y, op.axis) for y in node.outputs), initial=0)
    return [build.slice_axis(x, op.axis, start, stop) for start, stop in itertools.pairwise(ends)]


@rule(ops.TensorBroadcast)
def broadcast_by_product(op: Op, x: Value, shape: Value, *, node: Node) -> Value | None:
    """broadcast(x)  ->  x * ones."""
    y = node.output
    if x.dtype is not DType.FLOAT32 or x.is_constant:
        return None
    own = (1,) * (y.rank - x.rank) + x.shape
    copies = [1 if own[axis] == y.shape[axis] else build.static_size(y, axis) for axis in range(y.rank)]
    return x * np.ones(copies) if math.prod(copies) <= SMALL else None


@rule(ops.MaxPool2D, quantized=True)
def pad_pool_with_zeros(op: ops.MaxPool2D, x: Value, *, node: Node) -> Value | None:
    """Uneven padding of a maximum  ->  a pad with zeros, where nothing is below zero. Any other filler is slow."""
    if isinstance(op.padding, str) or not is_nonnegative(x):
        return None
    if op.padding == op.replace(padding="same").pads(x.shape[1:-1], op.window):
        return None
    padded = build.pad(x, [(0, 0), *op.padding, (0, 0)])
    return again(node, padded, op=op.replace(padding="valid"), like=node.output)


def suit_xnnpack(graph: Graph, context: Context) -> Counter[str]:
    return rewrite(graph, rules_in(globals())) if context.target.name == "litert" else Counter()
