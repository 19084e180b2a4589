"""Recognise scatter indices that form a grid, as from `x[a:b, :, 0] = y`: a vector an axis."""

import numpy as np

from lowerpy.ir import Value, build, constant, ops
from lowerpy.ir.folding import folded


def _compact(column: np.ndarray) -> Value:
    """The smallest array that broadcasts to this one."""
    for axis in range(column.ndim):
        first = column.take([0], axis)
        column = first if (column == first).all() else column
    return constant(column)


def _before_broadcast(x: Value) -> Value:
    x = folded(x.node.inputs[0] if x.node and isinstance(x.op, ops.TensorBroadcast) else x)
    return _compact(x.data) if x.is_known else x


def _without_last_axis(x: Value) -> Value:
    return (
        x.node.inputs[0]
        if x.node and x.op == ops.TensorUnsqueeze(x.rank - 1)
        else build.squeeze(x, [-1])
    )


def _varying_axes(column: Value, rank: int) -> list[int]:
    return [axis for axis, size in enumerate(column.shape, rank - column.rank) if size != 1]


def _as_vector(column: Value, axis: int, indices: Value, updates: Value) -> Value:
    """A column that varies along one axis, at that axis's length. Its own may be 1."""
    vector = build.reshape(column, [column.size])
    return (
        vector
        if vector.size == indices.shape[axis]
        else build.broadcast(vector, [updates.shape[axis]], updates)
    )


def _columns(indices: Value) -> list[Value]:
    if indices.is_known:
        return [_compact(column) for column in np.moveaxis(indices.data, -1, 0)]
    parts = (
        indices.node.operands
        if indices.node and indices.op == ops.TensorConcat(indices.rank - 1)
        else [indices]
    )
    are_single = all(x.shape[-1] == 1 for x in parts)
    return [_before_broadcast(_without_last_axis(x)) for x in parts] if are_single else []


def grid_vectors(indices: Value, updates: Value) -> list[Value]:
    """The vectors whose combinations are the rows of `indices`, in order.

    There are none if it is no grid.
    """
    rank = indices.rank - 1
    if indices.size == 0 or updates.rank < rank:
        return []
    vectors, axes = [], []
    for column in _columns(indices):
        if len(own := _varying_axes(column, rank)) > 1:
            return []
        vectors.append(
            _as_vector(column, own[0], indices, updates) if own else build.reshape(column, [1])
        )
        axes += own
    return vectors if axes == [axis for axis in range(rank) if indices.shape[axis] != 1] else []


def vector_along(indices: Value, axis: int, updates: Value) -> Value | None:
    """The vector that ScatterElements' indices repeat along all other axes, if they do."""
    column = _before_broadcast(indices)
    if indices.size == 0 or _varying_axes(column, indices.rank) not in ([], [axis]):
        return None
    return _as_vector(column, axis, indices, updates)


def consecutive_run(vector: Value, size: int) -> range | None:
    """The places of a constant vector along an axis of this length, if each follows the last."""
    if not (vector := folded(vector)).is_known:
        return None
    places = vector.data + size * (vector.data < 0)
    run = range(places[0], places[0] + len(places))
    return run if run.start >= 0 and run.stop <= size and (places == run).all() else None


def counts_from_zero(vector: Value) -> bool:
    """Whether the vector is 0, 1, 2, ..., however long."""
    while (
        vector.node and isinstance(vector.op, ops.Reshaping | ops.Cast) and vector.dtype.bits >= 32
    ):
        vector = vector.node.inputs[0]
    bounds = vector.node.inputs if vector.node and isinstance(vector.op, ops.TensorRange) else ()
    return [build.scalar(x) for x in bounds[::2]] == [0, 1]
