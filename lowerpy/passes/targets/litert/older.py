"""What tflite-runtime 2.14 and LiteRT up to 2.1 get wrong, and today's release does not."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from lowerpy.ir import Dim, DType, Node, Quantization, Value, build, constant, ops
from lowerpy.ir.dims import ENDLESS
from lowerpy.ir.folding import folded
from lowerpy.passes.fuse.matching import operands
from lowerpy.passes.rules import rule
from lowerpy.passes.target import Fault


@rule(ops.Conv2D, ops.DepthwiseConv2D, quantized=True)
def vary_equal_scales(
    op: ops.Convolution, x: Value, w: Value, bias: Value | None, *, node: Node
) -> Sequence[Value] | None:
    """Hybrid weights whose per-channel scales are all equal  ->  one scale moved by an ulp."""
    quant = w.quant
    if x.quant or not (quant and w.is_constant) or quant.scale.size == 1 or np.ptp(quant.scale):
        return None
    scales = quant.scale.copy()
    scales[-1] = np.nextafter(scales[-1], np.inf)
    varied = Quantization(scales, quant.zero_point, quant.axis)
    return node.rebuilt(x, constant(w.data, w.dtype, varied, w.name), bias)


@rule(ops.Conv2D, ops.DepthwiseConv2D, ops.TransposedConv2D)
def store_bias_like_weights(
    op: ops.Linear, x: Value, w: Value, bias: Value | None, *rest: Any, node: Node
) -> Value | None:
    """conv(x, float16 w, float32 b)  ->  conv(x, w, float16(b)) + what that rounding loses."""
    is_half = any(x.dtype is DType.FLOAT16 for x in operands(w, ops.Dequantize, shared=True))
    if not (is_half and bias and bias.is_constant):
        return None
    most = np.finfo(np.float16).max
    half = constant(np.clip(bias.data, -most, most), DType.FLOAT16, name=bias.name)
    lost = bias.data - half.data
    if not lost.any():
        return node.rebuilt(x, w, ops.Dequantize()(half), *rest)[0]
    (y,) = node.rebuilt(x, w, ops.Dequantize()(half), *rest, op=op.replace(activation=None))
    return ops.EltwiseAdd(activation=op.activation)(y, build.as_value(lost, y))


@rule(ops.TensorStridedSlice, quantized=True)
def end_slice_within_axis(
    op: ops.TensorStridedSlice, x: Value, begin: Value, end: Value, strides: Value, *, node: Node
) -> Sequence[Value] | None:
    """x[a:b], for a dynamic axis that may be shorter than b  ->  x[a : min(b, length)]."""
    if node.stored or op.ellipsis_mask or op.new_axis_mask or set(strides.ints()) != {1}:
        return None
    closed = [not (op.end_mask | op.shrink_axis_mask) >> axis & 1 for axis in range(x.rank)]
    ends = [pair for pair, is_closed in zip(zip(x.shape, end.ints()), closed) if is_closed]
    if x.type.is_static or all(stop <= (1 if isinstance(n, Dim) else n) for n, stop in ends):
        return None
    lengths = [size if is_closed else ENDLESS for size, is_closed in zip(x.shape, closed)]
    bound = build.minimum(end, build.sizes(lengths[: len(end.ints())], x))
    return node.rebuilt(x, begin, folded(bound), strides)


FAULTS = (
    Fault(
        "Up to 1.4, many operators abort where they broadcast at rank 5 or 6, and some lack a type",
        "merged axes or broadcast operands; another type",
    ),
    Fault(
        "2.14 gives zeros or noise for a hybrid convolution whose per-channel scales are all equal",
        "one scale that differs in its last bit",
        (vary_equal_scales,),
    ),
    Fault(
        "From 1.2 to 2.1, XNNPACK fails on or miscomputes float16 weights beside a float32 bias",
        "a float16 bias, and an `ADD` of the rest if there is any",
        (store_bias_like_weights,),
    ),
    Fault(
        "In 2.14 and 1.3, XNNPACK fails on a slice that ends past a dynamic axis",
        "a computed end",
        (end_slice_within_axis,),
    ),
)
