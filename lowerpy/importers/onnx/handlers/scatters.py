"""Operators that place elements by index, and Unique.

The targets can only add into zeros, so most sort.
"""

from collections.abc import Sequence

from lowerpy.importers.onnx.grids import (
    consecutive_run,
    counts_from_zero,
    grid_vectors,
    vector_along,
)
from lowerpy.importers.onnx.handlers.gathers import (
    element_offsets,
    from_start,
    row_offsets,
    true_places,
)
from lowerpy.importers.onnx.handlers.reductions import doublings, mirrored
from lowerpy.importers.onnx.operands import limited, offsets
from lowerpy.importers.onnx.registry import choice, handles
from lowerpy.ir import DType, Value, build, ops
from lowerpy.ir.build import (
    as_index,
    at_least,
    equal,
    filled,
    flattened,
    greater,
    iota,
    length,
    places,
    shaped,
    unequal,
    vector,
)
from lowerpy.ir.op import normalize_axis

# So many rows are written one by one, as a decoder writes its cache. Runtimes do that in place.
_MAX_SLICES = 4
_gather = ops.TensorGather()
_COMBINE = {"none": None, "mul": ops.EltwiseMul(), "max": ops.EltwiseMax(), "min": ops.EltwiseMin()}


def summed_at(rows: Value, updates: Value, count: Value) -> Value:
    """`count` rows of zeros, with `updates` added to the given `rows`."""
    shape = vector([count, *(length(updates, axis) for axis in range(1, updates.rank))])
    return ops.TensorScatterND()(build.unsqueeze(rows, [1]), updates, shape)


def _descending(keys: Value) -> tuple[Value, ...]:
    """A vector sorted, and where each element came from. Equal ones keep their order."""
    return ops.TensorTopK().results(keys, length(keys, 0))


def _per_row(x: Value, like: Value) -> Value:
    return build.unsqueeze(x, range(1, like.rank))


def scattered(x: Value, rows: Value, updates: Value, reduction: str = "none") -> Value:
    """`x` with `updates` at the vector `rows`. With no reduction, the last update of a row wins."""
    count = length(x, 0)
    if reduction in ("add", "mean"):
        sums = x + summed_at(rows, updates, count)
        if reduction == "add":
            return sums
        terms = _per_row(summed_at(rows, filled(rows.shape, 1, x.dtype, rows), count) + 1, x)
        return sums / terms if x.dtype.is_float else sums // terms

    # A last key of -1 ends the last run of equal rows, and keeps the sort from ever being empty.
    keys, order = _descending(build.concat([rows, build.ints([-1])], 0))
    following = build.slice_axis(keys, 0, 1)
    keys, order = (build.slice_axis(part, 0, 0, -1) for part in (keys, order))
    if combine := choice(_COMBINE, reduction, "reduction"):
        # A prefix scan within each run leaves the run's total at its end.
        updates, order = _gather(updates, order), places(keys, 0)
        for distance in doublings(rows.shape[0]):
            earlier = build.maximum(order - distance, 0)
            joins = ops.EltwiseAnd()(at_least(order, distance), equal(_gather(keys, earlier), keys))
            updates = build.select(
                _per_row(joins, x), combine(updates, _gather(updates, earlier)), updates
            )
    # For each row of x, 1 + the index of its update, or 0.
    winner = summed_at(keys, build.select(unequal(keys, following), order + 1, 0), count)
    touched = greater(winner, 0)
    y = _gather(
        build.concat([x, updates], 0), build.select(touched, winner + (count - 1), iota(count))
    )
    return build.select(_per_row(touched, x), combine(x, y), x) if combine else y


@handles("ScatterElements", "Scatter")
def scatter_elements(
    x: Value, indices: Value, updates: Value, *, axis: int = 0, reduction: str = "none"
) -> Value:
    rows, axis = flattened(element_offsets(x, indices, axis)), normalize_axis(axis, x.rank)
    is_across = all(
        x.shape[a] in (indices.shape[a], updates.shape[a]) for a in range(x.rank) if a != axis
    )
    if is_across and updates.rank == x.rank and (vector := vector_along(indices, axis, updates)):
        if reduction == "none":
            return _assigned(x, [*(iota(length(x, a)) for a in range(axis)), vector], updates)
        table, new = (build.move_axis(part, axis, 0) for part in (x, updates))
        return build.move_axis(
            scattered(table, from_start(vector, length(x, axis)), new, reduction), 0, axis
        )
    return build.reshape(scattered(flattened(x), rows, flattened(updates), reduction), x.shape, x)


def _written(x: Value, part: Value, axis: int, start: Value) -> Value:
    corner = vector(start if a == axis else 0 for a in range(x.rank))
    return ops.TensorUpdateSlice()(x, part, corner)


def _assigned(x: Value, vectors: Sequence[Value], updates: Value, axis: int = 0) -> Value:
    """`x` with `updates` on a grid, axis by axis, so that only the vectors need sorting."""
    if axis == len(vectors):
        return updates
    vector, size = vectors[axis], x.shape[axis]
    if vector.size == size and counts_from_zero(vector):
        return _assigned(x, vectors, updates, axis + 1)
    if isinstance(size, int) and (run := consecutive_run(vector, size)):
        middle = _assigned(
            build.slice_axis(x, axis, run.start, run.stop), vectors, updates, axis + 1
        )
        before = [build.slice_axis(x, axis, 0, run.start)] if run.start else []
        after = [build.slice_axis(x, axis, run.stop)] if run.stop < size else []
        return build.concat([*before, middle, *after], axis)
    count, gather = length(x, axis), ops.TensorGather(axis)
    rows = from_start(vector, count)
    middle = _assigned(gather(x, rows), vectors, updates, axis + 1)
    if isinstance(vector.size, int) and 0 < vector.size <= _MAX_SLICES and x.dtype.is_float:
        for at in range(vector.size):
            row, start = (
                build.slice_axis(*part, at, at + 1) for part in ((middle, axis), (rows, 0))
            )
            x = _written(x, row, axis, start)
        return x
    sources = scattered(iota(count), rows, places(rows, 0) + count)
    return shaped(gather(build.concat([x, middle], axis), sources), x.shape)


@handles("ScatterND")
def scatter_nd(x: Value, indices: Value, updates: Value, *, reduction: str = "none") -> Value:
    table, rows = row_offsets(x, indices)
    if reduction == "none" and (vectors := grid_vectors(indices, updates)):
        block = [*(vector.size for vector in vectors), *x.shape[len(vectors) :]]
        return _assigned(x, vectors, build.reshape(updates, block, x, *vectors))
    y = scattered(flattened(table, 1), flattened(rows), flattened(updates, rows.rank), reduction)
    return build.reshape(y, x.shape, x)


@handles("TensorScatter")
def tensor_scatter(
    cache: Value,
    update: Value,
    starts: Value | None = None,
    *,
    axis: int = -2,
    mode: str = "linear",
) -> Value:
    """Each cache position takes the update's element at its distance from the start, if any."""
    axis = normalize_axis(axis, cache.rank)
    if mode == "linear" and starts and starts.size == cache.shape[0] == 1:
        return _written(cache, update, axis, starts)
    distance = places(cache, axis)
    if starts:
        distance = distance - build.unsqueeze(as_index(starts), range(1, cache.rank))
    if choice({"linear": False, "circular": True}, mode, "mode"):
        distance = distance % length(cache, axis)
    nearest = build.minimum(build.maximum(distance, 0), length(update, axis) - 1)
    rows = offsets([*(places(cache, a) for a in range(axis)), nearest], update)
    rows = build.squeeze(rows, range(axis + 1, cache.rank))
    moved = _gather(flattened(update, *range(axis + 1, cache.rank)), rows)
    return build.select(equal(distance, nearest), moved, cache)


@handles("Unique")
def unique(x: Value, *, axis: int | None = None, sorted: int = 1) -> list[Value]:
    x, axis = (flattened(x), 0) if axis is None else (x, normalize_axis(axis, x.rank))
    table, count = flattened(build.move_axis(x, axis, 0), 1), length(x, axis)
    # Stable sorts by each column, from the last to the first, order the rows.
    order = iota(count)
    for column in reversed(range(limited(build.static_size(table, 1), "columns"))):
        keys = _gather(ops.TensorGather(1)(table, build.ints(column)), order)
        order = _gather(order, _descending(mirrored(keys))[1])
    previous = _gather(order, build.maximum(iota(count) - 1, 0))
    differs = build.reduce(
        ops.ReduceFunc.ANY, unequal(_gather(table, order), _gather(table, previous)), [1]
    )
    begins = ops.EltwiseOr()(build.squeeze(differs, [1]), equal(iota(count), 0))

    starts = true_places(begins)
    first = _gather(order, starts)
    counts = build.slice_axis(build.concat([starts, vector([count])], 0), 0, 1) - starts
    inverse = summed_at(order, ops.TensorCumSum(0)(as_index(begins)) - 1, count)
    if not sorted:
        by_first = _descending(-first)[1]
        first, counts = _gather(first, by_first), _gather(counts, by_first)
        inverse = _gather(summed_at(by_first, places(first, 0), length(first, 0)), inverse)
    return [
        ops.TensorGather(axis)(x, first),
        *(build.cast(y, DType.INT64) for y in (first, inverse, counts)),
    ]
