"""Store other weights, such as a convolution's, in bytes that are widened before they are used."""

import numpy as np

from lowerpy.ir import Array, DType, Node, Quantization, Value, constant, ops
from lowerpy.passes.quantization.narrow import BYTES_BY_ROW
from lowerpy.passes.target import Target
from lowerpy.tools.quantize.weights.dense import with_offset
from lowerpy.tools.quantize.weights.families import weights_of
from lowerpy.tools.quantize.weights.rounding import Rounder
from lowerpy.tools.quantize.weights.statistics import ChannelMeans

# The ops whose mean error follows from the means of their data's channels.
CORRECTED = (ops.Conv2D, ops.DepthwiseConv2D, ops.FullyConnected)


def in_bytes(w: Value, axis: int) -> Value:
    """`w` as symmetric int8, with a scale for each index along `axis`."""
    moved = np.moveaxis(w.data, axis, 0)
    ones = np.ones(moved[0].size, np.float32)
    integers, scales = Rounder(BYTES_BY_ROW, ones).rounded(moved.reshape(len(moved), -1), ones)
    integers = np.ascontiguousarray(np.moveaxis(integers.reshape(moved.shape), 0, axis))
    return constant(integers, DType.INT8, Quantization(scales[:, 0], 0, axis), w.name)


def _widened(stored: Value, target: Target) -> Value:
    assert stored.quant
    node = ops.Dequantize().node(stored)
    if target.supports(node):
        return node.output
    bare = constant(stored.data, stored.dtype, Quantization(1), stored.name)
    return ops.Dequantize()(bare) * stored.quant.spread(stored.static_shape)[0]


def _mean_result(op: ops.Linear, weights: Array, means: Array) -> Array:
    """The layer's result, away from the borders, where each channel of its data is constant."""
    op = op.replace(activation=None)
    if isinstance(op, ops.Windowed):
        op = op.replace(padding="valid", stride=(1, 1), dilation=(1, 1))
    data = np.tile(means, (1, *weights.shape[1:-1], 1))
    return np.ravel(op.evaluate(data, weights))


def rebuilt(node: Node, stored: Value, target: Target, seen: ChannelMeans | None) -> Value:
    assert stored.quant
    w = weights_of(node)
    inputs = [_widened(stored, target) if x is w else x for x in node.inputs]
    if seen and seen.count and isinstance(node.op, CORRECTED):
        lost = w.data - stored.quant.dequantize(stored.data)
        inputs[2] = with_offset(inputs[2], _mean_result(node.op, lost, seen.mean))
    return node.rebuilt(*inputs)[0]
