"""Rewrites of operators that Micro has in only one of their forms."""

import math
from typing import Any

import numpy as np

from lowerpy.ir import DType, Node, Op, Origin, Value, build, constant, ops
from lowerpy.passes.rules import rule
from lowerpy.passes.target import Target


@rule(ops.EltwiseSelect, quantized=True)
def select_by_broadcasting(op: Op, *inputs: Value, node: Node) -> Value:
    """SELECT  ->  SELECT_V2."""
    name = node.origin.name if node.origin else ""
    return Node(op, inputs, [node.output.type], Origin(name, "SELECT_V2")).output


@rule(ops.TensorArgReduce, quantized=True)
def count_in_int32(op: ops.TensorArgReduce, x: Value) -> Value:
    """argmax(x)  ->  cast(argmax(x) in int32), so that the cast can go where an index is wanted."""
    return build.cast(op.replace(dtype=DType.INT32)(x), op.dtype)


@rule(ops.TensorGather, ops.TensorGatherND, quantized=True)
def index_in_int32(op: Op, x: Value, indices: Value) -> Value:
    """x[i]  ->  x[int32(i)]."""
    return op(x, build.as_index(indices))


@rule(ops.EltwisePow)
def raise_by_logarithm(op: Op, base: Value, exponent: Value) -> Value | None:
    """x ** e  ->  exp(e * log |x|), with the sign, the NaN and the 1 that a power has."""
    if not base.dtype.is_float:
        return None
    size = ops.EltwiseAbs()(base)
    y = ops.EltwiseExp()(ops.EltwiseLog()(size) * exponent)
    parity, one = exponent % 2, constant(1, base.dtype)
    sign = build.select(build.equal(parity % 1, 0), 1 - parity * 2, math.nan)
    y = y * build.select(build.less(base, 0), sign, one)
    return build.select(ops.EltwiseOr()(build.equal(exponent, 0), build.equal(base, 1)), one, y)


@rule(ops.EltwiseFloorDiv, ops.EltwiseFloorMod)
def floor_quotient(op: Op, a: Value, b: Value, *, node: Node) -> Value | None:
    """int32 a // b and a % b  ->  a / b, less 1 where the remainder has the wrong sign."""
    if a.dtype is not DType.INT32 or not node.output.type.is_static:
        return None
    rest = a - (quotient := a / b) * b
    differs = build.unequal(build.less(rest, 0), build.less(b, 0))
    steps = build.cast(ops.EltwiseAnd()(differs, build.unequal(rest, 0)), a.dtype)
    return quotient - steps if isinstance(op, ops.EltwiseFloorDiv) else rest + steps * b


@rule(ops.TensorFill, quantized=True)
def fill_by_broadcasting(op: Op, shape: Value, value: Value, *, node: Node) -> Value:
    """fill(shape, v)  ->  broadcast(v)."""
    return build.broadcast(value, node.output.static_shape)


@rule(ops.SequenceLSTM, ops.SVDF, ops.Opaque, quantized=True)
def dequantize_operands(op: Op, *inputs: Value | None, node: Node, target: Target) -> Any:
    """A hybrid recurrent layer, or detection from integers  ->  the same on floats."""
    if not (node.is_quantized and target.has(op, "f32")) or any(y.quant for y in node.outputs):
        return None
    return node.rebuilt(*(ops.Dequantize()(x) if x and x.quant else x for x in inputs))


@rule(ops.EltwiseEqual, ops.EltwiseNotEqual)
def compare_with_lowest_float(op: Op, peak: Value, other: Value) -> Value | None:
    """max(x) == y  ->  max(x) == max(y, the lowest float), which is where the kernel starts."""
    is_peak = isinstance(peak.op, ops.TensorReduce) and peak.op.func is ops.ReduceFunc.MAX
    if not is_peak or peak.dtype is not DType.FLOAT32:
        return None
    return op(peak, build.maximum(other, np.finfo(np.float32).min))
