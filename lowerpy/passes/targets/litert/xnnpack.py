"""Respell what XNNPACK, LiteRT's default back end, would leave to the slower built-in kernels."""

import functools
import itertools
import math
import operator
from typing import Any

import numpy as np

from lowerpy.ir import DType, Node, Op, Value, build, constant, ops
from lowerpy.passes.fold import fold_constants
from lowerpy.passes.fuse.layers import is_nonnegative
from lowerpy.passes.fuse.matching import again
from lowerpy.passes.fuse.matmul import SMALL
from lowerpy.passes.legalize import spatial
from lowerpy.passes.manager import Pass
from lowerpy.passes.rules import rule

_MAX_PARTS = 4
# The largest window that XNNPACK has a depthwise kernel for. Past it, each channel is a convolution
# of its own.
_MAX_TAPS = 25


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
def split_by_slices(
    op: ops.TensorSplit, x: Value, sizes: Value | None, *, node: Node
) -> list[Value] | None:
    """A split into unequal parts, or into many  ->  slices."""
    if (sizes is None and op.count <= _MAX_PARTS) or not (x.dtype is DType.FLOAT32 or x.quant):
        return None
    if not x.type.is_static or any(y.quant != x.quant for y in node.outputs):
        return None
    ends = itertools.accumulate((build.static_size(y, op.axis) for y in node.outputs), initial=0)
    return [build.slice_axis(x, op.axis, start, stop) for start, stop in itertools.pairwise(ends)]


@rule(ops.TensorBroadcast)
def broadcast_by_product(op: Op, x: Value, shape: Value, *, node: Node) -> Value | None:
    """broadcast(x)  ->  x * ones, an axis at a time if there would be many ones."""
    y = node.output
    if x.dtype is not DType.FLOAT32 or x.is_constant:
        return None
    own = (1,) * (y.rank - x.rank) + x.shape
    copies = [
        1 if own[axis] == y.shape[axis] else build.static_size(y, axis) for axis in range(y.rank)
    ]
    if math.prod(copies) <= SMALL:
        return x * np.ones(copies)
    factors = [
        np.ones([n if a == axis else 1 for a in range(y.rank)])
        for axis, n in enumerate(copies)
        if n != 1
    ]
    return functools.reduce(operator.mul, factors[::-1], x) if max(copies) <= SMALL else None


@rule(ops.DepthwiseConv2D)
def split_large_window(
    op: ops.DepthwiseConv2D, x: Value, w: Value, bias: Value | None
) -> Value | None:
    """A large depthwise window  ->  a sum of dilated ones, each two rows about the centre."""
    _, height, width, _ = w.static_shape
    if (
        height * width <= _MAX_TAPS
        or 2 * width > _MAX_TAPS
        or height % 2 == 0
        or not build.all_constant(w, bias)
    ):
        return None
    sizes, window = x.shape[1:3], (height, width)
    if op.stride != (1, 1) or op.pads(sizes, window) != op.replace(padding="same").pads(
        sizes, window
    ):
        return None
    centre = height // 2
    groups = [
        range(centre - reach, centre + reach + 1, 2 * reach) for reach in range(1, centre + 1)
    ]
    if 3 * width <= _MAX_TAPS:
        groups[0] = range(centre - 1, centre + 2)
    else:
        groups.append(range(centre, centre + 1))

    def part(rows: range, bias: Value | None) -> Value:
        spread = op.replace(
            dilation=(op.dilation[0] * rows.step, op.dilation[1]), padding="same", activation=None
        )
        return spread(x, constant(w.data[:, rows]), bias)

    first, *others, last = (part(rows, bias if rows is groups[0] else None) for rows in groups)
    return ops.EltwiseAdd(activation=op.activation)(sum(others, first), last)


@rule(ops.Conv3D)
def convolve_frames(op: Op, x: Value, *weights: Value | None, node: Node) -> Any:
    """Conv3D  ->  Conv2D on the frames that each window spans, at fixed shapes."""
    if not (x.type.is_static and build.all_constant(*weights)):
        return None
    return spatial.fold_depth_into_channels.function(op, x, *weights, node=node)


@rule(ops.MaxPool2D, quantized=True)
def pad_pool_with_zeros(op: ops.MaxPool2D, x: Value, *, node: Node) -> Value | None:
    """Uneven padding of a maximum  ->  a pad with zeros, where nothing is below zero.

    Any other filler is slow.
    """
    if isinstance(op.padding, str) or not is_nonnegative(x):
        return None
    if op.padding == op.replace(padding="same").pads(x.shape[1:-1], op.window):
        return None
    padded = build.pad(x, [(0, 0), *op.padding, (0, 0)])
    return again(node, padded, op=op.replace(padding="valid"), like=node.output)


# XNNPACK takes only constant filters.
_FOLD_FILTERS = fold_constants.on(ops.TensorTranspose, ops.TensorReshape)
RULES = [
    spell_out_unit_clamp,
    squeeze_by_reshape,
    split_by_slices,
    broadcast_by_product,
    split_large_window,
    convolve_frames,
    _FOLD_FILTERS,
    pad_pool_with_zeros,
]
PASS = Pass.of_rules("suit-xnnpack", "for litert, use the forms that XNNPACK accelerates", RULES)
