"""What tflite-runtime 2.14 and LiteRT up to 2.1 get wrong, and today's release does not."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lowerpy.ir import Dim, DType, Node, Op, Quantization, Value, build, constant, dims, ops
from lowerpy.ir.dims import ENDLESS
from lowerpy.ir.folding import folded
from lowerpy.ir.graph import nodes_behind
from lowerpy.passes.fuse.matching import number, operands
from lowerpy.passes.legalize.late_shapes import decides_shape
from lowerpy.passes.rules import WithIdleNodes, rule
from lowerpy.passes.target import Fault
from lowerpy.passes.targets.litert.faults import disguised

_IN_PLACE = (
    *(ops.EltwiseAdd, ops.EltwiseSub, ops.EltwiseMul, ops.EltwiseDiv),
    *(ops.EltwiseMax, ops.EltwiseMin, ops.EltwiseSquaredDifference, ops.PReLU),
)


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


@rule(ops.PReLU)
def leak_by_one_slope(op: Op, x: Value, slope: Value, *, node: Node) -> Value | None:
    """PReLU(x, a), for one number a  ->  LeakyReLU(x, a), or a select if a is 0."""
    if node.stored or x.type != node.output.type or (a := number(slope)) is None:
        return None
    return ops.LeakyReLU(a)(x) if a else build.select(build.less(x, 0), x * a, x)


@rule(ops.While, quantized=True)
def size_body_late(op: ops.While, *inputs: Value, node: Node) -> Sequence[Value] | None:
    """While, of variables that a call resizes  ->  one whose body computes a shape in the run."""
    if op.body.stored or all(x.type.is_static for x in inputs):
        return None
    if any(map(decides_shape, op.body.nodes)):
        return None
    body = op.body.copy()
    body.nodes += nodes_behind([build.iota(disguised(build.ints(1)))])
    return node.rebuilt(*inputs, op=op.with_graphs([op.condition, body]))


def _may_fill(x: Value, y: Value) -> bool:
    """Whether an operand may have as many elements as its result `y`, which is not empty."""
    pairs = zip(x.shape[::-1] + (1,) * y.rank, y.shape[::-1])
    return all(dims.may_equal(size, wanted) for size, wanted in pairs)


def _with_second_readers(node: Node, exposed: Callable[[Value], bool]) -> WithIdleNodes | None:
    """The node, after an idle reader of each `exposed` operand that it may broadcast."""
    y = node.output
    is_ranked = all(x.type.shape is not None for x in (y, *node.inputs))
    if node.stored or not is_ranked or not (y.quant or y.dtype.is_float):
        return None
    computed = (x for x in node.inputs if x.node and x.uses == 1 and exposed(x))
    smaller = (x for x in computed if dims.product(x.shape) != dims.product(y.shape))
    readers = [ops.TensorShape().node(x) for x in smaller]
    return WithIdleNodes(node.rebuilt(*node.inputs), readers) if readers else None


@rule(*_IN_PLACE, quantized=True)
def protect_broadcast_operand(op: Op, *inputs: Value, node: Node) -> WithIdleNodes | None:
    """op(x, y), where only some calls broadcast y  ->  the same, after a second reader of y."""
    return _with_second_readers(node, lambda x: _may_fill(x, node.output))


@rule(*_IN_PLACE, quantized=True)
def protect_empty_operand(op: Op, *inputs: Value, node: Node) -> WithIdleNodes | None:
    """op(x, y), for a broadcast y that may be empty  ->  the same, after a second reader of y."""
    return _with_second_readers(node, lambda x: not x.type.is_static)


FAULTS = (
    Fault(
        "Up to 1.4, many operators abort where they broadcast at rank 5 or 6, and some lack a type",
        "merged axes or broadcast operands; another type",
    ),
    Fault(
        "2.14 and 1.3 miscompute a dilated `CONV_3D`", "a `CONV_2D` on the frames of each window"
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
    Fault("2.14 miscomputes a `PRELU` with a single slope", "`LEAKY_RELU`", (leak_by_one_slope,)),
    Fault("2.14 cannot resize a `WHILE` that XNNPACK runs", "an idle `RANGE`", (size_body_late,)),
    Fault(
        "In 1.3, XNNPACK overwrites a broadcast operand that had the result's size in an earlier "
        "call",
        "an extra `SHAPE` as a second reader",
        (protect_broadcast_operand,),
    ),
    Fault(
        "The same holds where both were empty",
        "an extra `SHAPE`, after a slice or search that may give nothing",
        (protect_empty_operand,),
        if_empty=True,
    ),
)
