"""Ops that group or place elements by data, each with a definition in plainer ops."""

import math
from typing import Any, ClassVar

import numpy as np

from lowerpy.errors import NotKnown
from lowerpy.ir import build, dims, ops
from lowerpy.ir.op import Composite, Op, require
from lowerpy.ir.ops.reduction import ReduceFunc
from lowerpy.ir.types import Array, DType, TensorType
from lowerpy.ir.value import Value, constant, sizes_in

# A definition that compares all pairs is not used for more than this many.
MAX_PAIRS = 2**28
# Up to this many known ids are followed one by one, which keeps shape arithmetic symbolic.
_MAX_FOLLOWED = 16


def _pairs(a: Value, b: Value, width: dims.Size = 1) -> Value:
    """Whether a[i] == b[j], for two vectors."""
    if isinstance(count := a.size * b.size * width, int) and count > MAX_PAIRS:
        raise NotKnown(f"it would take {count:,} comparisons")
    return build.equal(build.unsqueeze(a, [1]), b)


def _first(flags: Value) -> Value:
    return ops.TensorArgReduce(ReduceFunc.MAX, 1, DType.INT32)(build.cast(flags, DType.FLOAT32))


class UnsortedSegments(Op):
    """Reduce the entries of `x` that share an id to one of `count` rows. Negative ids drop out."""

    func: ClassVar[ReduceFunc]
    combine: ClassVar[np.ufunc]

    def neutral(self, dtype: np.dtype[Any]) -> Any:
        limits: Any = np.finfo(dtype) if dtype.kind == "f" else np.iinfo(dtype)
        return {"SUM": 0, "PROD": 1, "MAX": limits.min, "MIN": limits.max}[self.func.name]

    def infer(self, x: Value, ids: Value, count: Value) -> TensorType:
        require(ids.type.shape_may_equal(x.shape[: ids.rank]), "the ids do not fit the data")
        return x.type.with_shape(sizes_in(count) + x.shape[ids.rank :])

    def evaluate(self, x: Array, ids: Array, count: Array) -> Array:
        y = np.full((count.item(), *x.shape[ids.ndim :]), self.neutral(x.dtype), x.dtype)
        self.combine.at(y, ids[ids >= 0], x[ids >= 0])
        return y

    def propagate(self, x: Value, ids: Value, count: Value) -> Any:
        return self.expand(x, ids, count).contents if self._is_followed(x, ids, count) else None

    def _is_followed(self, x: Value, ids: Value, count: Value) -> bool:
        if not (ids.is_known and count.is_known and x.rank == ids.rank == 1):
            return False
        is_short = 0 < count.data.item() <= _MAX_FOLLOWED >= ids.data.size
        return is_short and self.func is ReduceFunc.PROD

    def expand(self, x: Value, ids: Value, count: Value) -> Value:
        if self._is_followed(x, ids, count):
            products = []
            for segment in range(count.data.item()):
                places = np.flatnonzero(ids.data == segment).tolist()
                factors = [build.slice_axis(x, 0, at, at + 1) for at in places]
                first, *others = factors or [constant([1], x.dtype)]
                products.append(math.prod(others, start=first))
            return build.concat(products, 0)
        rows, rest = build.flattened(x, ids.rank), x.shape[ids.rank :]
        ids, count = build.flattened(build.as_index(ids)), build.index_at(count, 0)
        if self.func is ReduceFunc.SUM:
            # An extra first row takes what has a negative id.
            rows_of = build.unsqueeze(build.maximum(ids + 1, 0), [1])
            shape = build.vector([count + 1, build.length(rows, 1)])
            y = build.slice_axis(ops.TensorScatterND()(rows_of, rows, shape), 0, 1)
        else:
            is_member = build.unsqueeze(_pairs(build.iota(count), ids, rows.shape[1]), [2])
            terms = build.select(is_member, rows, self.neutral(x.dtype.numpy))
            y = build.squeeze(build.reduce(self.func, terms, [1]), [1])
        return ops.TensorReshape()(y, build.vector([count, *(build.number(n, x) for n in rest)]))


class UnsortedSegmentSum(UnsortedSegments):
    func, combine = ReduceFunc.SUM, np.add


class UnsortedSegmentProd(UnsortedSegments):
    func, combine = ReduceFunc.PROD, np.multiply


class UnsortedSegmentMax(UnsortedSegments):
    func, combine = ReduceFunc.MAX, np.maximum


class UnsortedSegmentMin(UnsortedSegments):
    func, combine = ReduceFunc.MIN, np.minimum


class SegmentSum(Composite):
    """Sum the rows that share an id. The ids are sorted, and the last tells the result's length."""

    def expand(self, x: Value, ids: Value) -> Value:
        if ids.is_known:
            return UnsortedSegmentSum()(x, ids, build.ints(ids.data.max(initial=-1) + 1))
        last = build.reduce(ReduceFunc.MAX, build.concat([build.ints([-1]), ids], 0), [0])
        return UnsortedSegmentSum()(x, ids, last + 1)


class SparseToDense(Op):
    """`default` in `shape`, with `values` at the indices. Of equal indices the last counts."""

    validates: bool = False  # LiteRT ignores it.

    def infer(self, indices: Value, shape: Value, values: Value, default: Value) -> TensorType:
        return values.type.with_shape(sizes_in(shape))

    def unranked(self, indices: Value, shape: Value, values: Value, default: Value) -> TensorType:
        return values.type.with_shape(None)

    def evaluate(self, indices: Array, shape: Array, values: Array, default: Array) -> Array:
        y = np.full(shape.tolist(), default.item(), values.dtype)
        y.flat[np.ravel_multi_index(tuple(indices.reshape(-1, y.ndim).T), y.shape)] = values
        return y

    def expand(self, indices: Value, shape: Value, values: Value, default: Value) -> Value:
        shape, rank = build.as_index(shape), build.static_size(shape, 0)
        rows = build.reshape(build.as_index(indices), [indices.size // rank, rank])
        sizes = [build.index_at(shape, axis) for axis in range(rank)]
        total, *strides = (math.prod(sizes[at:], start=build.ints(1)) for at in range(rank + 1))
        offsets = build.total(rows * build.vector(strides), [1])
        # Each cell learns the number of its value, where 0 is the default.
        numbers = build.positions(offsets, 0) + 1
        rivals = build.cast(_pairs(offsets, offsets), DType.INT32) * numbers
        last = build.squeeze(build.reduce(ReduceFunc.MAX, rivals, [1]), [1])
        winners = build.cast(build.equal(last, numbers), DType.INT32) * numbers
        places = build.unsqueeze(offsets, [1])
        sources = ops.TensorScatterND()(places, winners, build.vector([total]))
        if not values.rank:
            sources = build.minimum(sources, 1)
        table = build.concat([build.reshape(default, [1]), build.flattened(values)], 0)
        return ops.TensorReshape()(ops.TensorGather()(table, sources), shape)


class Unique(Op):
    """A vector's distinct elements in the order of their first places, and each one's number."""

    dtype: DType = DType.INT32

    def infer(self, x: Value) -> list[TensorType]:
        return [x.type.with_shape([dims.unknown()]), x.type.with_dtype(self.dtype)]

    def evaluate(self, x: Array) -> list[Array]:
        _, firsts, numbers = np.unique(x, return_index=True, return_inverse=True, equal_nan=False)
        return [x[np.sort(firsts)], np.argsort(np.argsort(firsts))[numbers]]

    def expand(self, x: Value) -> list[Value]:
        places = build.positions(x, 0)
        # NaN equals nothing, not even itself.
        first = _first(ops.EltwiseOr()(_pairs(x, x), _pairs(places, places)))
        is_first = build.equal(first, places)
        numbers = ops.TensorCumSum(0)(build.cast(is_first, DType.INT32)) - 1
        kept = build.squeeze(build.as_index(ops.TensorNonZero()(is_first)), [1])
        gather = ops.TensorGather()
        return [gather(x, kept), build.cast(gather(numbers, first), self.dtype)]


class Bucketize(Composite):
    """How many of the sorted `boundaries` are at most each element. NaN is past them all."""

    boundaries: tuple[float, ...]

    def expand(self, x: Value) -> Value:
        x = x if x.dtype is DType.FLOAT64 else build.cast(x, DType.FLOAT32)
        is_below = build.less(build.unsqueeze(x, [-1]), np.array(self.boundaries, np.float32))
        return len(self.boundaries) - build.total(build.cast(is_below, DType.INT32), [-1])

    def unranked(self, x: Value) -> TensorType:
        return TensorType(DType.INT32, None)


class MatrixDiag(Composite):
    """Square matrices of zeros, with the last axis on their diagonals."""

    def expand(self, x: Value) -> Value:
        places = build.positions(x, -1)
        return build.select(_pairs(places, places), build.unsqueeze(x, [-1]), 0)


class MatrixSetDiag(Composite):
    """The matrices in the last two axes, with other diagonals."""

    def expand(self, x: Value, diagonal: Value) -> Value:
        rows, columns = build.positions(x, -2), build.positions(x, -1)
        if diagonal.shape[-1] != x.shape[-2]:
            nearest = build.minimum(rows, build.length(diagonal, -1) - 1)
            diagonal = ops.TensorGather(diagonal.rank - 1)(diagonal, nearest)
        y = build.select(_pairs(rows, columns), build.unsqueeze(diagonal, [-1]), x)
        return build.shaped(y, x.shape)
