"""Other ways to write the float ops for which onert has only plain loops, on any processor."""

import math
from typing import Any

import numpy as np

from lowerpy.ir import Node, Value, build, constant, ops
from lowerpy.ir.folding import folded
from lowerpy.passes.legalize.spatial import window_taps
from lowerpy.passes.rules import rule
from lowerpy.passes.targets.onert import costs

# Windows are laid side by side up to this many elements, 64 MiB.
_MOST_GATHERED = 2**24


@rule(ops.Conv2D)
def pad_channels(op: ops.Conv2D, x: Value, w: Value, bias: Value | None) -> Value | None:
    """conv(x, w)  ->  the same with channels of zeros, up to a whole number of vectors."""
    missing = -build.static_size(w, 3) % costs.LANES
    if not missing or x.shape[3] != w.shape[3]:
        return None
    amounts = [(0, 0)] * 3 + [(0, missing)]
    return op(build.pad(x, amounts), folded(build.pad(w, amounts)), bias)


@rule(ops.Conv2D)
def gather_dilated_windows(op: ops.Conv2D, x: Value, w: Value, bias: Value | None) -> Value | None:
    """A dilated convolution  ->  a 1x1 one on what its window's cells see, side by side."""
    outputs, height, width, inputs = w.static_shape
    is_large = costs.count(x) * height * width > _MOST_GATHERED
    if op.dilation == (1, 1) or x.shape[3] != inputs or is_large:
        return None
    x = build.pad(x, [(0, 0), *op.pads(x.shape[1:3], (height, width)), (0, 0)])
    for axis, cells in ((2, width), (1, height)):
        x = build.concat(window_taps(x, axis, cells, op.dilation[axis - 1], op.stride[axis - 1]), 3)
    filters = folded(build.reshape(w, [outputs, 1, 1, height * width * inputs]))
    return ops.Conv2D(activation=op.activation)(x, filters, bias)


@rule(ops.TensorReduce)
def sum_by_multiplying(op: ops.TensorReduce, x: Value, *, node: Node) -> Value | None:
    """A sum or mean of each row  ->  the product with a row of equal weights."""
    is_mean = op.func is ops.ReduceFunc.MEAN
    axes = [axis for axis in op.axes if x.shape[axis] != 1]
    if axes != [x.rank - 1] or not (is_mean or op.func is ops.ReduceFunc.SUM):
        return None
    if not (width := build.static_size(x, -1)):
        return None
    weights = constant(np.full((1, width), 1 / width if is_mean else 1), x.dtype)
    # FULLY_CONNECTED would give the largest float for infinity.
    sums = ops.MatMul(transpose_b=True)(build.reshape(x, [-1, width]), weights)
    return build.reshape(sums, node.output.shape, x)


@rule(ops.GELU)
def spell_out_gelu(op: ops.GELU, x: Value) -> Any:
    """gelu(x)  ->  x * (1 + erf(x / sqrt(2))) / 2, with erf by way of tanh."""
    if op.approximate:
        return None
    return x * 0.5 * (ops.EltwiseErf().expand(x * math.sqrt(0.5)) + 1)


RULES = (pad_channels, gather_dilated_windows, sum_by_multiplying, spell_out_gelu)
