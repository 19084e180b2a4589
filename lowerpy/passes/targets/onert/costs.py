"""What a node costs on onert's cpu back end: nanoseconds on one x86 core, and bytes of the file.

The figures only have to rank the ways of writing one layer.
"""

import math
from collections.abc import Iterable

from lowerpy.ir import DType, Node, Op, Value, ops

_CALL = 200
_OPERATOR_BYTES, _CONSTANT_BYTES, _SCALE_BYTES = 140, 100, 12
# A dynamic size is taken for this, and a dynamic batch for 1.
_USUAL_SIZE = 64
# Eigen gathers a window's channels in vectors of this many, or else one by one.
LANES = 4
# For each element of the largest tensor. Any other op is one vectorized pass over it.
_PASS = 0.08
LOOPED: dict[type[Op], float] = {ops.GELU: 6.0, ops.TensorReduce: 0.6}
_PER_ELEMENT = {**LOOPED, ops.Quantize: 0.25, ops.Tanh: 0.25}
# For each product: in a matrix library, in a depthwise kernel, and in plain nested loops.
_MATRIX, _DEPTHWISE, _INTEGER_DEPTHWISE = 0.022, 0.37, 0.6
_UINT8_LOOPS, _FLOAT_LOOPS, _INT8_LOOPS = 0.066, 0.15, 0.4


def count(x: Value) -> int:
    """The number of elements, at usual sizes."""
    sizes = enumerate(x.type.shape or ())
    return math.prod(n if isinstance(n, int) else _USUAL_SIZE if at else 1 for at, n in sizes)


def nanoseconds(node: Node) -> float:
    op = node.op
    if isinstance(op, ops.Linear):
        return _CALL + _layer(node, op)
    each = _PER_ELEMENT.get(type(op), _PASS)
    return _CALL + each * max(map(count, (*node.operands, *node.outputs)), default=0)


def _layer(node: Node, op: ops.Linear) -> float:
    x, w = node.inputs[:2]
    image = x if isinstance(op, ops.TransposedConvolution) else node.output
    depth = (image.type.shape or (1,))[-1]
    pixels = count(image) // (depth if isinstance(depth, int) and depth else 1)
    products = pixels * count(w)
    if isinstance(op, ops.DepthwiseConv2D):
        return products * (_INTEGER_DEPTHWISE if w.quant else _DEPTHWISE)
    if w.quant and x.quant:
        is_unsigned = isinstance(op, ops.FullyConnected) and w.quant.per_tensor
        return products * (_UINT8_LOOPS if is_unsigned else _INT8_LOOPS)
    if w.quant:
        return products * _UINT8_LOOPS
    if not isinstance(op, ops.Conv2D) or not w.type.is_static:
        return products * _MATRIX
    if op.dilation != (1, 1):
        return products * _FLOAT_LOOPS
    _, height, width, channels = w.static_shape
    gathering = 0.1 if channels % LANES == 0 else 1.6 if channels < 2 * LANES else 0.55
    windows = 0 if (height, width, *op.stride) == (1, 1, 1, 1) else height * width * channels
    # Computed weights are transposed in every call.
    transposing = 0 if w.is_constant else 2 * count(w)
    return products * _MATRIX + pixels * windows * gathering + count(image) / 2 + transposing


def file_bytes(nodes: Iterable[Node]) -> int:
    """About what the nodes and their constants take in a file."""
    total, constants = 0, set[Value]()
    for node in nodes:
        # Fitting guards a slice of a dynamic tensor with several more operators.
        is_guarded = isinstance(node.op, ops.TensorStridedSlice) and not node.output.type.is_static
        total += _OPERATOR_BYTES * (8 if is_guarded else 1)
        constants.update(x for x in node.operands if x.is_constant)
    for x in constants:
        scales = x.quant.scale.size if x.quant else 0
        # onert has no float16, so fitting widens it.
        bits = 32 if x.dtype is DType.FLOAT16 else x.dtype.bits
        total += _CONSTANT_BYTES + count(x) * bits // 8 + scales * _SCALE_BYTES
    return total
