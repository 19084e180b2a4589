"""Rewrites of the ops that pick or place elements by index, mostly as plain gathers."""

import math
from typing import Any

import numpy as np

from lowerpy.ir import DType, Op, Shape, Value, build, constant, ops
from lowerpy.ir.build import along, cast, index_at, ints, iota, length, number, positions, select
from lowerpy.ir.dims import product
from lowerpy.ir.ops import ReduceFunc
from lowerpy.passes.legalize.sorting import count_up_to, summed_by_key
from lowerpy.passes.legalize.weights import MAX_MADE
from lowerpy.passes.rules import rule

# All pairs are compared up to this many. Past it a loop is faster, though it makes every later
# shape dynamic.
MAX_PAIRS = 2**20
# TopK picks one element at a time up to this k.
MAX_PICKS = 8

_equal, _and = ops.EltwiseEqual(), ops.EltwiseAnd()


def _is_affordable(pairs: Any) -> bool:
    return isinstance(pairs, int) and pairs <= MAX_PAIRS


def _count(flags: Value, axis: int) -> Value:
    return build.squeeze(build.reduce(ReduceFunc.SUM, cast(flags, DType.INT32), [axis]), [axis])


def _first(flags: Value) -> Value:
    """The first place along the last axis at which a flag is set."""
    return ops.TensorArgReduce(ReduceFunc.MAX, flags.rank - 1, DType.INT32)(
        cast(flags, DType.FLOAT32)
    )


def _strides(sizes: Shape, *sources: Value) -> Value:
    return build.sizes([product(sizes[axis + 1 :]) for axis in range(len(sizes))], *sources)


def _offsets(indices: Value, strides: Value) -> Value:
    """Rows of coordinates as one number each."""
    return build.squeeze(
        build.reduce(ReduceFunc.SUM, cast(indices, DType.INT32) * strides, [-1]), [-1]
    )


@rule(ops.TensorGatherND, quantized=True)
def gather_by_offset(op: Op, x: Value, indices: Value) -> Value:
    """GatherND  ->  merge the addressed axes, and gather."""
    depth = build.static_size(indices, -1)
    rows = build.reshape(x, [product(x.shape[:depth]), *x.shape[depth:]])
    return ops.TensorGather()(rows, _offsets(indices, _strides(x.shape[:depth], x)))


@rule(ops.TensorGather, quantized=True)
def gather_across_batches(op: ops.TensorGather, x: Value, indices: Value) -> Value | None:
    """A batched gather  ->  merge the batch with the axis, and offset each batch's indices."""
    if not (count := op.batch_dims):
        return None
    batch, x = x.shape[:count], build.move_axis(x, op.axis, count)
    starts = iota(number(product(batch), x)) * length(x, count)
    starts = build.reshape(starts, batch + (1,) * (indices.rank - count), x)
    rows = build.reshape(x, [product(x.shape[: count + 1]), *x.shape[count + 1 :]])
    y = ops.TensorGather()(rows, cast(indices, DType.INT32) + starts)
    end = indices.rank + op.axis - count
    return build.transpose(
        y,
        [
            *range(count),
            *range(indices.rank, end),
            *range(count, indices.rank),
            *range(end, y.rank),
        ],
    )


@rule(ops.TensorReverseSequence, quantized=True)
def reverse_by_gathering(op: ops.TensorReverseSequence, x: Value, lengths: Value) -> Value:
    """ReverseSequence  ->  a batched gather."""
    axes = [op.batch_axis, op.time_axis]
    perm = axes + [axis for axis in range(x.rank) if axis not in axes]
    steps, ends = positions(x, op.time_axis), build.unsqueeze(cast(lengths, DType.INT32), [1])
    sources = select(ops.EltwiseLess()(steps, ends), ends - 1 - steps, steps)
    return build.transpose(
        ops.TensorGather(1, 1)(build.transpose(x, perm), sources), build.inverse(perm)
    )


@rule(ops.TensorOneHot)
def compare_with_positions(
    op: ops.TensorOneHot, indices: Value, depth: Value, on: Value, off: Value
) -> Value:
    """one_hot(i)  ->  select(i == positions, on, off)."""
    places = along(cast(iota(index_at(depth, 0)), indices.dtype), op.axis, indices.rank + 1)
    return select(
        _equal(build.unsqueeze(indices, [op.axis]), places),
        build.reshape(on, []),
        build.reshape(off, []),
    )


@rule(ops.TensorUpdateSlice, quantized=True)
def update_by_gathering(op: Op, x: Value, update: Value, start: Value) -> Value:
    """UpdateSlice  ->  stretch the update to x's shape, and select it inside its box."""
    inside = None
    for axis, (size, part) in enumerate(zip(x.shape, update.shape)):
        if size != part:
            extent = number(part, update)
            corner = build.minimum(
                build.maximum(index_at(start, axis), 0), number(size, x) - extent
            )
            wanted = positions(x, axis) - corner
            nearest = build.minimum(build.maximum(wanted, 0), extent - 1)
            update = ops.TensorGather(axis)(update, nearest)
            is_hit = along(_equal(wanted, nearest), axis, x.rank)
            inside = _and(inside, is_hit) if inside else is_hit
    return select(inside, update, x) if inside else update


@rule(ops.TensorScatterND)
def scatter_by_gathering(op: Op, indices: Value, updates: Value, shape: Value) -> Value:
    """ScatterND  ->  a gather for constant indices, else a sum over all pairs or sorted rows."""
    depth, shape = build.static_size(indices, -1), cast(shape, DType.INT32)
    sizes = [index_at(shape, axis) for axis in range(depth)]
    strides = [math.prod(sizes[axis:], start=ints(1)) for axis in range(depth + 1)]
    rows = build.reshape(
        updates, [product(indices.shape[:-1]), product(updates.shape[indices.rank - 1 :])], indices
    )
    if indices.is_known and strides[0].is_known and rows.size != 0:
        places: Any = np.ravel_multi_index(
            tuple(indices.data.reshape(-1, depth).T), shape.ints()[:depth]
        )
        is_compact = strides[0].data.item() <= MAX_MADE + 4 * len(places)
        if is_compact and len(np.unique(places)) == len(places):
            sources = np.zeros(strides[0].data.item(), np.int32)
            sources[places] = np.arange(1, len(places) + 1)
            return ops.TensorReshape()(
                ops.TensorGather()(build.pad(rows, [(1, 0), (0, 0)]), ints(sources)), shape
            )
    cells = iota(strides[0])
    offsets = build.reshape(_offsets(indices, ops.TensorStack(0)(*strides[1:])), [-1])
    if not _is_affordable(cells.size * rows.size):
        return ops.TensorReshape()(summed_by_key(offsets, rows, cells), shape)
    terms = select(_equal(along(cells, 0, 3), along(offsets, 0, 2)), rows, 0)
    return ops.TensorReshape()(build.reduce(ReduceFunc.SUM, terms, [1]), shape)


@rule(ops.TensorNonZero)
def find_by_counting(op: Op, x: Value) -> Value | None:
    """nonzero  ->  the n-th hit lies past the places that have seen at most n hits."""
    if not x.rank:
        return None
    hits = build.reshape(x if x.dtype is DType.BOOL else cast(x, DType.BOOL), [-1])
    seen = ops.TensorCumSum(0)(cast(hits, DType.INT32))
    numbers, size = iota(_count(hits, 0)), hits.shape[0]
    if _is_affordable(size * size):
        offsets = _count(ops.EltwiseLessEqual()(seen, along(numbers, 0, 2)), 1)
    else:
        offsets = count_up_to(seen, numbers)
    return cast(along(offsets, 0, 2) // _strides(x.shape, x) % ops.TensorShape()(x), DType.INT64)


@rule(ops.TensorTopK, quantized=True)
def rank_elements(op: Op, x: Value, k: Value) -> list[Value] | None:
    """TopK  ->  pick the largest k times, or count for each element those that come before it."""
    if x.quant:
        return None
    places, last, count = positions(x, -1), x.rank - 1, build.scalar(k)
    if count and count <= MAX_PICKS:
        lowest, picks, free = -np.inf if x.dtype.is_float else x.dtype.bounds[0], [], constant(True)
        for _ in range(count):
            best = build.reduce(ReduceFunc.MAX, select(free, x, lowest), [last])
            picks.append(build.unsqueeze(_first(_and(free, _equal(x, best))), [last]))
            free = _and(free, ops.EltwiseNotEqual()(places, picks[-1]))
        indices = build.concat(picks, last)
    elif _is_affordable(x.size * x.shape[-1]):
        own, other = build.unsqueeze(x, [-1]), build.unsqueeze(x, [-2])
        wins_tie = _and(_equal(other, own), ops.EltwiseLess()(places, along(places, 0, 2)))
        ranks = _count(ops.EltwiseOr()(ops.EltwiseGreater()(other, own), wins_tie), -1)
        indices = _first(_equal(build.unsqueeze(ranks, [-2]), along(iota(index_at(k, 0)), 0, 2)))
    else:
        return None
    return [ops.TensorGather(last, last)(x, indices), indices]
