"""Non-maximum suppression as a loop."""

import numpy as np

from lowerpy.ir import DType, Op, Value, build, ops
from lowerpy.ir.build import cast, index_at, ints, iota, loop, positions
from lowerpy.ir.ops import ReduceFunc
from lowerpy.passes.rules import rule

_and, _less = ops.EltwiseAnd(), ops.EltwiseLess()


def _area(low: Value, high: Value) -> Value:
    return build.squeeze(build.reduce(ReduceFunc.PROD, build.maximum(high - low, 0), [-1]), [-1])


def _goes_on(count: Value, kept: Value, left: Value, *fixed: Value) -> Value:
    is_any_left = build.reshape(build.reduce(ReduceFunc.ANY, left, [0]), [])
    return _and(_less(count, index_at(ops.TensorShape()(kept), 0)), is_any_left)


def _keep_best(count: Value, kept: Value, left: Value, *fixed: Value) -> list[Value]:
    low, high, scores, overlap = fixed
    best = ops.TensorArgReduce(ReduceFunc.MAX, 0, DType.INT32)(build.select(left, scores, -np.inf))
    own_low, own_high = (ops.TensorGather()(corner, best) for corner in (low, high))
    shared = _area(build.maximum(low, own_low), build.minimum(high, own_high))
    ratio = build.select(
        ops.EltwiseGreater()(shared, shared * 0),
        shared / (_area(own_low, own_high) + _area(low, high) - shared),
        0,
    )
    left = _and(_and(left, _less(ratio, overlap)), ops.EltwiseNotEqual()(positions(left, 0), best))
    kept = kept + cast(ops.EltwiseEqual()(positions(kept, 0), count), DType.INT32) * best
    return [count + 1, kept, left, *fixed]


@rule(ops.NonMaxSuppression)
def suppress_in_a_loop(
    op: Op, boxes: Value, scores: Value, limit: Value, overlap: Value, least: Value
) -> list[Value]:
    """NonMaxSuppression  ->  while boxes are left, keep the best and drop those that overlap it."""
    corners = ops.TensorSplit(1, 2).results(boxes)
    fixed = [build.minimum(*corners), build.maximum(*corners), scores, build.reshape(overlap, [])]
    state = [ints(0), iota(index_at(limit, 0)) * 0, _less(build.reshape(least, []), scores), *fixed]
    count, kept, *_ = loop(_goes_on, _keep_best, state)
    return [kept, count]
