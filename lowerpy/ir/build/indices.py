"""Indices and single sizes, in int32. They serve fixed and dynamic shapes alike."""

from collections.abc import Iterable

from lowerpy.ir import ops
from lowerpy.ir.build.axes import concat, slice_axis, unsqueeze
from lowerpy.ir.build.elements import cast
from lowerpy.ir.build.known import ints
from lowerpy.ir.build.sizing import as_scalar, reshape, shaped, sizes
from lowerpy.ir.dims import Size
from lowerpy.ir.types import DType
from lowerpy.ir.value import Value, constant, sizes_in


def as_index(x: Value) -> Value:
    """`x` in int32, the type that every target takes for sizes and indices."""
    return ints(x.data) if x.is_known and x.dtype.is_integer else cast(x, DType.INT32)


def number(size: Size | Value, *sources: Value) -> Value:
    """A size as an int32 scalar. A dynamic one is read from the shapes of `sources`."""
    if isinstance(size, Value):
        return size
    return ints(size) if isinstance(size, int) else as_scalar(sizes([size], *sources))


def length(x: Value, axis: int) -> Value:
    return number(x.shape[axis], x)


def vector(entries: Iterable[int | Value]) -> Value:
    """An int32 vector of numbers and one-element values."""
    parts = [x.data.item() if isinstance(x, Value) and x.is_known else x for x in entries]
    if not any(isinstance(part, Value) for part in parts):
        return ints(parts)
    return concat(
        [reshape(as_index(x), [1]) if isinstance(x, Value) else ints([x]) for x in parts], 0
    )


def entry(x: Value, index: int) -> Value:
    """One of some sizes or indices, as a scalar of their type."""
    if x.is_known:
        return constant(x.data.flat[index], x.dtype)
    x = x if x.rank == 1 else reshape(x, [-1])
    if x.dtype is DType.INT32:
        return ops.TensorGather()(x, ints(index))
    # Every runtime slices other types, and not every one gathers them.
    return as_scalar(slice_axis(x, 0, index, index + 1))


def index_at(x: Value, index: int) -> Value:
    """`entry`, in int32."""
    return as_index(entry(x, index))


def iota(count: Value | int, trailing: int = 0) -> Value:
    """0 to count - 1, along an axis that has `trailing` axes of length 1 after it."""
    count = number(count)
    steps = shaped(ops.TensorRange()(ints(0), count, ints(1)), sizes_in(count))
    return unsqueeze(steps, range(1, trailing + 1))


def positions(x: Value, axis: int) -> Value:
    """The indices along an axis of `x`, as a vector."""
    return iota(length(x, axis))


def places(x: Value, axis: int) -> Value:
    """The indices along an axis of `x`, shaped to broadcast against it."""
    return iota(length(x, axis), x.rank - 1 - axis % x.rank)


def along(vector: Value, axis: int, rank: int) -> Value:
    """A vector shaped to broadcast along one axis of a tensor."""
    return unsqueeze(vector, range(1, rank - axis))
