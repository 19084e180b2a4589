"""Bounds on the integers that a value can hold, which prove a narrower type safe."""

import math

import numpy as np

from lowerpy.ir import DType, Node, Op, Size, Value, ops
from lowerpy.ir.dims import product
from lowerpy.ir.ops import ReduceFunc
from lowerpy.passes.operands import data_operands

INT32_MAX = 2**31 - 1
# float32 holds every integer of this many bits.
FLOAT_BITS = 24
_PICKING = (ops.EltwiseMax, ops.EltwiseMin, ops.Clamp, ops.MaxPool2D, ops.TensorTopK)
_SIGNING = (ops.EltwiseAbs, ops.EltwiseNeg, ops.EltwiseSign)


def only_picks(op: Op) -> bool:
    """Whether each result is one of the operands' elements, up to its sign."""
    is_extreme = isinstance(op, ops.TensorReduce) and op.func in (ReduceFunc.MAX, ReduceFunc.MIN)
    return is_extreme or op.only_moves or isinstance(op, _PICKING + _SIGNING)


def terms_of(node: Node) -> Size | None:
    """How many elements at most go into one result, for an op that only moves and adds them."""
    op, x = node.op, node.inputs[0]
    if isinstance(op, ops.TensorReduce) and op.func is ReduceFunc.SUM:
        return product(x.shape[axis] for axis in op.axes)
    if isinstance(op, ops.TensorCumSum | ops.TensorScatterND):
        return x.shape[op.axis] if isinstance(op, ops.TensorCumSum) else product(x.shape[:-1])
    return 1 if op.only_moves else None


def reach(x: Value, depth: int = 8) -> int:
    """A bound on the magnitude of an integer or boolean value. Sizes fit int32."""
    if not x.dtype.is_integer:
        return 1 if x.dtype is DType.BOOL else 2**64
    if x.is_known:
        return max(-int(x.data.min(initial=0)), int(x.data.max(initial=0)))
    if x.contents is not None and None not in (entries := x.entries()):
        return max(abs(n) if isinstance(n, int) else INT32_MAX for n in entries)
    widest = x.dtype.bounds[1] + (x.dtype.bits < 32)
    # A negative number turns into a large one.
    may_wrap = x.dtype.numpy.kind == "u" and x.op and not x.op.only_moves
    return (
        min(widest, _inferred_reach(x.node, depth - 1))
        if x.node and depth and not may_wrap
        else widest
    )


def _inferred_reach(node: Node, depth: int) -> int:
    op = node.op
    if isinstance(op, ops.TensorShape | ops.TensorArgReduce | ops.TensorNonZero):
        return INT32_MAX
    if isinstance(op, ops.TensorTopK) or op.has_effects or op.graphs:
        return 2**64
    reaches = (reach(x, depth) for x in data_operands(node))
    if only_picks(op) or isinstance(
        op, ops.Cast | ops.TensorRange | ops.EltwiseDiv | ops.EltwiseFloorDiv
    ):
        return max(reaches)
    if isinstance(op, ops.EltwiseAdd | ops.EltwiseSub | ops.EltwiseMul):
        return math.prod(reaches) if isinstance(op, ops.EltwiseMul) else sum(reaches)
    if isinstance(op, ops.EltwiseFloorMod):
        return reach(node.inputs[1], depth)
    terms = terms_of(node)
    return (
        2**64 if terms is None else max(reaches) * (terms if isinstance(terms, int) else INT32_MAX)
    )


def is_lossless(old: DType, new: DType) -> bool:
    """Whether every element of the one type is also one of the other."""
    if old is DType.BOOL:
        return True
    if any(DType.of(dtype.numpy) is not dtype or not dtype.bits for dtype in (old, new)):
        return False
    # NumPy calls the cast from int64 to float64 safe.
    return np.can_cast(old.numpy, new.numpy) and old.bits < new.bits


def survives_cast(x: Value, dtype: DType) -> bool:
    """Whether every number that `x` can hold is also one of `dtype`."""
    if is_lossless(x.dtype, dtype):
        return True
    if not x.dtype.is_integer:
        return False
    if dtype.is_float:
        return reach(x) <= 1 << (FLOAT_BITS if dtype.bits >= 32 else 8)
    return dtype.numpy.kind == "i" and reach(x) <= dtype.bounds[1]
