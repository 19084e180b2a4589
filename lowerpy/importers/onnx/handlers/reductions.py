"""Operators that combine or rank the elements along some axes."""

from collections.abc import Callable, Iterator

import numpy as np

from lowerpy.importers.onnx.operands import INDEX, in_float32, known, known_ints
from lowerpy.importers.onnx.registry import Ints, handles
from lowerpy.ir import DType, Size, Value, build, ops
from lowerpy.ir.build import as_index, as_scalar, at_least, flipped, length, places
from lowerpy.ir.op import normalize_axes, normalize_axis
from lowerpy.ir.ops import ReduceFunc

Reducer = Callable[[Value, Ints, bool], Value]
_ON_BOOLS = {ReduceFunc.MAX: ReduceFunc.ANY, ReduceFunc.MIN: ReduceFunc.ALL}


def _plain(func: ReduceFunc) -> Reducer:
    def reduce(x: Value, axes: Ints, keep: bool) -> Value:
        chosen = _ON_BOOLS.get(func, func) if x.dtype is DType.BOOL else func
        return ops.Reduce(chosen, axes, keep)(x) if axes else x

    return reduce


_sum = _plain(ReduceFunc.SUM)


def _real(function: Callable[..., Value]) -> Reducer:
    """A reduction that needs float32 at least, whatever the type of its input."""

    def reduce(x: Value, axes: Ints, keep: bool) -> Value:
        real = x if x.dtype is DType.FLOAT64 else build.cast(x, DType.FLOAT32)
        return build.cast(function(real, axes, keep), x.dtype)

    return reduce


def _log_sum_exp(x: Value, axes: Ints, keep: bool) -> Value:
    # An infinite shift would give inf - inf.
    largest = float(np.finfo(x.dtype.numpy).max)
    shift = build.clip(_plain(ReduceFunc.MAX)(x, axes, True), -largest, largest)
    y = ops.EltwiseLog()(_sum(ops.EltwiseExp()(x - shift), axes, True)) + shift
    return y if keep else build.squeeze(y, axes)


@handles("ReduceSum", reduce=_sum)
@handles("ReduceMean", reduce=_plain(ReduceFunc.MEAN))
@handles("ReduceProd", reduce=_plain(ReduceFunc.PROD))
@handles("ReduceMax", reduce=_plain(ReduceFunc.MAX))
@handles("ReduceMin", reduce=_plain(ReduceFunc.MIN))
@handles("ReduceL1", reduce=lambda x, *how: _sum(ops.EltwiseAbs()(x), *how))
@handles("ReduceSumSquare", reduce=lambda x, *how: _sum(x * x, *how))
@handles("ReduceL2", reduce=_real(lambda x, *how: ops.EltwiseSqrt()(_sum(x * x, *how))))
@handles("ReduceLogSum", reduce=_real(lambda x, *how: ops.EltwiseLog()(_sum(x, *how))))
@handles("ReduceLogSumExp", reduce=_real(_log_sum_exp))
def reduction(
    x: Value,
    axes_input: Value | None = None,
    *,
    reduce: Reducer,
    axes: Ints = (),
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
) -> Value:
    axes = known_ints(axes_input, axes, "axes") or (
        () if noop_with_empty_axes else tuple(range(x.rank))
    )
    return reduce(x, normalize_axes(axes, x.rank), bool(keepdims))


@handles("ArgMax", func=ReduceFunc.MAX)
@handles("ArgMin", func=ReduceFunc.MIN)
def arg_reduce(
    x: Value, *, func: ReduceFunc, axis: int = 0, keepdims: int = 1, select_last_index: int = 0
) -> Value:
    axis = normalize_axis(axis, x.rank)
    if select_last_index:
        from_end = ops.TensorArgReduce(func, axis, INDEX)(ops.TensorReverse((axis,))(x))
        y = build.cast(length(x, axis) - 1 - from_end, DType.INT64)
    else:
        y = ops.TensorArgReduce(func, axis)(x)
    return build.unsqueeze(y, [axis]) if keepdims else y


def mirrored(x: Value) -> Value:
    """Numbers in the opposite order. Doing it twice restores them, and no integer overflows."""
    return -x if x.dtype.is_float else sum(x.dtype.bounds) - x


@handles("TopK")
def top_k(
    x: Value,
    count: Value | None = None,
    *,
    k: int = 0,
    axis: int = -1,
    largest: int = 1,
    sorted: int = 1,
) -> list[Value]:
    rows = build.move_axis(x if largest else mirrored(x), axis, -1)
    results = ops.TensorTopK().results(rows, as_scalar(as_index(count)) if count else build.ints(k))
    values, indices = (build.move_axis(y, -1, axis) for y in results)
    return [values if largest else mirrored(values), build.cast(indices, DType.INT64)]


@handles("CumSum")
def cumulative_sum(x: Value, axis: Value, *, exclusive: int = 0, reverse: int = 0) -> Value:
    along = normalize_axis(known(axis, "axis").item(), x.rank)
    return ops.TensorCumSum(along, bool(exclusive), bool(reverse))(x)


def doublings(size: Size) -> Iterator[int]:
    """1, 2, 4 and so on: the distances at which a prefix scan of `size` elements combines."""
    return (
        2**step for step in range(max(size - 1, 0).bit_length() if isinstance(size, int) else 31)
    )


@handles("CumProd")
@in_float32
def cumulative_product(x: Value, axis: Value, *, exclusive: int = 0, reverse: int = 0) -> Value:
    along = normalize_axis(known(axis, "axis").item(), x.rank)

    def shifted(x: Value, distance: int) -> Value:
        source = places(x, along) - distance
        earlier = ops.TensorGather(along)(
            x, build.reshape(build.maximum(source, 0), [x.shape[along]])
        )
        return build.select(at_least(source, 0), earlier, 1)

    y = flipped(x, along, reverse)
    y = shifted(y, 1) if exclusive else y
    for distance in doublings(x.shape[along]):
        y = y * shifted(y, distance)
    return flipped(y, along, reverse)
