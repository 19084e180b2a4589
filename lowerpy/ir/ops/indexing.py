"""Ops that pick or place elements by indices that may be known only at run time."""

from typing import Any

import numpy as np

from lowerpy.errors import NotKnown
from lowerpy.ir.dims import unknown
from lowerpy.ir.op import FIRST, AnyOrder, Op, require
from lowerpy.ir.types import Array, DType, TensorType
from lowerpy.ir.value import Value, sizes_in


def _checked(indices: Array) -> Array:
    """Runtimes do not count from the end, so neither may the reference."""
    if indices.size and indices.min() < 0:
        raise IndexError(f"index {indices.min()} is negative")
    return indices


def _coordinates(indices: Array) -> tuple[Array, ...]:
    return tuple(np.moveaxis(_checked(indices), -1, 0))


class TensorGather(Op):
    """Take entries along `axis`.

    The first `batch_dims` axes are shared with the indices, which are >= 0.
    """

    axis: int = 0
    batch_dims: int = 0
    moves = FIRST

    def infer(self, x: Value, indices: Value) -> TensorType:
        require(indices.dtype.is_integer, "the indices are not integers")
        require(self.batch_dims <= self.axis < x.rank, f"axis {self.axis} is out of range")
        shape = x.shape[: self.axis] + indices.shape[self.batch_dims :] + x.shape[self.axis + 1 :]
        return x.type.with_shape(shape)

    def evaluate(self, x: Array, indices: Array) -> Any:
        batch, axis = self.batch_dims, self.axis
        if not batch:
            return np.asarray(x.take(_checked(indices), axis), x.dtype)
        grid = np.indices(indices.shape, sparse=True)[:batch]
        picked = np.moveaxis(x, axis, batch)[(*grid, _checked(indices))]
        return np.moveaxis(
            picked, range(batch, indices.ndim), range(axis, axis + indices.ndim - batch)
        )


class EmbeddingLookup(Op):
    """Rows of a table. The result may be float where the table is quantized."""

    def infer(self, indices: Value, table: Value) -> TensorType:
        return table.type.with_shape(indices.shape + table.shape[1:])

    def unranked(self, indices: Value, table: Value) -> TensorType:
        return table.type.with_shape(None)

    def evaluate(self, indices: Array, table: Array) -> Array:
        return table.take(_checked(indices), 0)

    def expand(self, indices: Value, table: Value) -> Value:
        return TensorGather()(table, indices)


class TensorGatherND(Op):
    """Each row of the indices addresses the leading axes."""

    moves = FIRST

    def infer(self, x: Value, indices: Value) -> TensorType:
        if not isinstance(depth := indices.shape[-1], int):
            raise NotKnown("the length of an index is not known")
        require(depth <= x.rank, f"indices of length {depth} do not fit {x.type}")
        return x.type.with_shape(indices.shape[:-1] + x.shape[depth:])

    def evaluate(self, x: Array, indices: Array) -> Any:
        return np.asarray(x[_coordinates(indices)], x.dtype)


class TensorScatterND(Op):
    """Zeros of `shape`, with the updates added at the indices."""

    def infer(self, indices: Value, updates: Value, shape: Value) -> TensorType:
        return updates.type.with_shape(sizes_in(shape))

    def unranked(self, indices: Value, updates: Value, shape: Value) -> TensorType:
        return updates.type.with_shape(None)

    def evaluate(self, indices: Array, updates: Array, shape: Array) -> Array:
        y = np.zeros(shape.tolist(), updates.dtype)
        np.add.at(y, _coordinates(indices), updates)
        return y


class TensorUpdateSlice(AnyOrder):
    """`x` with `update` written at `start`, which is clamped so that the update fits."""

    only_moves = True
    per_axis = (2,)

    def infer(self, x: Value, update: Value, start: Value) -> TensorType:
        require(
            x.rank == update.rank and x.dtype is update.dtype, "the update differs in rank or type"
        )
        return x.type

    def evaluate(self, x: Array, update: Array, start: Array) -> Array:
        y = x.copy()
        corner = np.clip(start, 0, np.subtract(x.shape, update.shape))
        y[tuple(slice(at, at + n) for at, n in zip(corner, update.shape))] = update
        return y


class TensorOneHot(Op):
    """A new `axis` of length `depth`: `on` at the index, if in range, and `off` elsewhere."""

    axis: int
    only_moves = True

    def infer(self, indices: Value, depth: Value, on: Value, off: Value) -> TensorType:
        return on.type.with_shape(
            indices.shape[: self.axis] + sizes_in(depth) + indices.shape[self.axis :]
        )

    def unranked(self, indices: Value, depth: Value, on: Value, off: Value) -> TensorType:
        return on.type.with_shape(None)

    def evaluate(self, indices: Array, depth: Array, on: Array, off: Array) -> Array:
        hot = np.moveaxis(indices[..., None] == np.arange(depth.item()), -1, self.axis)
        return np.where(hot, on.reshape(()), off.reshape(()))


class TensorNonZero(Op):
    """The coordinates of the elements that are not zero, one row each."""

    def infer(self, x: Value) -> TensorType:
        count = int(np.count_nonzero(x.data)) if x.is_known else unknown()
        return TensorType(DType.INT64, (count, unknown() if x.type.shape is None else x.rank))

    def evaluate(self, x: Array) -> Array:
        return np.argwhere(x)


class TensorTopK(Op):
    """The `k` largest along the last axis, in descending order, and their int32 indices.

    Ties keep order.
    """

    def infer(self, x: Value, k: Value) -> list[TensorType]:
        (count,), length = sizes_in(k), x.shape[-1]
        too_many = isinstance(count, int) and isinstance(length, int) and count > length
        require(not too_many, f"cannot take the top {count} of {x.type}")
        values = x.type.with_shape([*x.shape[:-1], count])
        return [values, values.with_dtype(DType.INT32)]

    def unranked(self, x: Value, k: Value) -> list[TensorType]:
        return [x.type, TensorType(DType.INT32, None)]

    def evaluate(self, x: Array, k: Array) -> list[Array]:
        # Negating would overflow integers, so sort the mirror image and mirror the result.
        order = (
            x.shape[-1] - 1 - np.argsort(x[..., ::-1], kind="stable")[..., ::-1][..., : k.item()]
        )
        return [np.take_along_axis(x, order, -1), order]


class TensorReverseSequence(Op):
    """Reverse the first `lengths[b]` steps of each sequence b."""

    time_axis: int
    batch_axis: int
    moves = FIRST

    def infer(self, x: Value, lengths: Value) -> TensorType:
        return x.type

    def evaluate(self, x: Array, lengths: Array) -> Array:
        axes = (self.batch_axis, self.time_axis)
        steps, ends = np.arange(x.shape[self.time_axis]), lengths[:, None]
        source = np.where(steps < ends, ends - 1 - steps, steps)
        return np.moveaxis(
            np.moveaxis(x, axes, (0, 1))[np.arange(len(ends))[:, None], source], (0, 1), axes
        )
