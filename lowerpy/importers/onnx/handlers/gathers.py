"""Operators that pick elements by index."""

import numpy as np

from lowerpy.importers.onnx.operands import INDEX, as_bound, offsets
from lowerpy.importers.onnx.registry import handles
from lowerpy.ir import DType, Value, build, dims, ops
from lowerpy.ir.build import (
    as_index,
    as_scalar,
    entry,
    flattened,
    iota,
    length,
    less,
    places,
    shaped,
    unequal,
)
from lowerpy.ir.op import FIRST, normalize_axis, require

_COUNTING = (ops.TensorArgReduce, ops.TensorNonZero, ops.TensorTopK)


def _never_negative(x: Value) -> bool:
    """Whether `x` is provably so, by where it comes from a few moves back."""
    for _ in range(8):
        if x.is_known or not x.node:
            return x.is_known and not (x.data < 0).any()
        if isinstance(x.op, _COUNTING):
            return x is x.node.outputs[-1]
        if not (
            x.node.op.moves == FIRST
            or (x.op == ops.Cast(DType.INT64) and x.node.inputs[0].dtype is INDEX)
        ):
            break
        x = x.node.inputs[0]
    return False


def from_start(indices: Value, size: Value, checked: bool = True) -> Value:
    """Indices in int32, with those that count from the end made to count from the start."""
    require(indices.dtype.is_integer, "its indices are not integers")
    if indices.is_known and size.is_known and checked:
        count, numbers = int(size.data), indices.data.astype(np.int64)
        require(
            ((-count <= numbers) & (numbers < count)).all(),
            f"an index is out of range for the length {count}",
        )
        return build.ints(numbers + count * (numbers < 0))
    if _never_negative(indices):
        return as_index(indices)
    indices = as_index(indices)
    return build.select(less(indices, 0), indices + size, indices)


@handles("Gather")
def gather(x: Value, indices: Value, *, axis: int = 0) -> Value:
    axis = normalize_axis(axis, x.rank)
    return ops.TensorGather(axis)(x, from_start(indices, length(x, axis)))


def element_offsets(x: Value, indices: Value, axis: int) -> Value:
    """Where each index along `axis` points in the flattened `x`, given its own position."""
    require(x.rank == indices.rank, "its data and indices differ in rank")
    axis = normalize_axis(axis, x.rank)
    others = offsets([build.ints(0) if a == axis else places(indices, a) for a in range(x.rank)], x)
    stride = build.sizes([dims.product(x.shape[axis + 1 :])], x)
    along = from_start(indices, length(x, axis))
    return shaped((along if axis == x.rank - 1 else along * stride) + others, indices.shape)


@handles("GatherElements")
def gather_elements(x: Value, indices: Value, *, axis: int = 0) -> Value:
    return ops.TensorGather()(flattened(x), element_offsets(x, indices, axis))


def row_offsets(x: Value, indices: Value, batch_dims: int = 0) -> tuple[Value, Value]:
    """`x` with the axes that `indices` address merged into one, and the indices into that."""
    depth = build.static_size(indices, -1)
    require(
        0 <= batch_dims < indices.rank and 0 < batch_dims + depth <= x.rank,
        "its indices do not fit its data",
    )
    require(all(map(dims.may_equal, x.shape[:batch_dims], indices.shape)), "its batch axes differ")
    columns = (
        build.squeeze(build.slice_axis(indices, -1, at, at + 1), [-1]) for at in range(depth)
    )
    coordinates = [
        iota(length(indices, axis), indices.rank - 2 - axis) for axis in range(batch_dims)
    ]
    coordinates += [
        from_start(column, length(x, axis)) for axis, column in enumerate(columns, batch_dims)
    ]
    return flattened(x, *range(batch_dims + depth, x.rank)), shaped(
        offsets(coordinates, x), indices.shape[:-1]
    )


@handles("GatherND")
def gather_nd(x: Value, indices: Value, *, batch_dims: int = 0) -> Value:
    return ops.TensorGather()(*row_offsets(x, indices, batch_dims))


def true_places(condition: Value) -> Value:
    """The indices at which a boolean vector holds."""
    return build.squeeze(as_index(ops.TensorNonZero()(condition)), [1])


@handles("NonZero")
def non_zero(x: Value) -> Value:
    x = build.with_rank(x if x.dtype is DType.BOOL else unequal(x, 0), 1)
    return build.transpose(ops.TensorNonZero()(x), (1, 0))


@handles("Compress")
def compress(x: Value, condition: Value, *, axis: int | None = None) -> Value:
    x = flattened(x) if axis is None else x
    return ops.TensorGather(normalize_axis(axis or 0, x.rank))(x, true_places(condition))


@handles("OneHot")
def one_hot(indices: Value, depth: Value, values: Value, *, axis: int = -1) -> Value:
    count = as_scalar(as_index(depth))
    hot = from_start(as_bound(indices), count, checked=False)
    return ops.TensorOneHot(normalize_axis(axis, indices.rank + 1))(
        hot, count, entry(values, 1), entry(values, 0)
    )
