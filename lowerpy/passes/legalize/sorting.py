"""Sorting and searching as loops, for axes that are dynamic or too long to compare all pairs."""

from lowerpy.ir import DType, Op, Value, build, ops
from lowerpy.ir.build import cast, index_at, ints, iota, length, loop, positions, select
from lowerpy.passes.rules import rule

_equal, _less, _gather = ops.EltwiseEqual(), ops.EltwiseLess(), ops.TensorGather()


def _exchange(half: Value, reach: Value, x: Value, sources: Value) -> list[Value]:
    """One stage of a bitonic network that orders all pairs alike, so any length will do."""
    last, places = x.rank - 1, positions(x, -1)
    within = places - places // (reach * 2) * (reach * 2)
    is_first_stage = cast(_equal(reach, half), DType.INT32)
    mirrored, shifted = reach * 2 - 1 - within * 2, reach - within // reach * (reach * 2)
    step = shifted + is_first_stage * (mirrored - shifted)
    step = step * cast(_less(places + step, length(x, -1)), DType.INT32)
    other, other_sources = (ops.TensorGather(last)(part, places + step) for part in (x, sources))
    wins_tie = ops.EltwiseAnd()(_equal(other, x), _less(other_sources, sources))
    swaps = _equal(ops.EltwiseOr()(_less(x, other), wins_tie), _less(ints(0), step))
    is_merged = cast(_equal(reach, ints(1)), DType.INT32)
    following = [half + is_merged * half, reach // 2 + is_merged * half * 2]
    return [*following, select(swaps, other, x), select(swaps, other_sources, sources)]


def descending(x: Value) -> list[Value]:
    """`x` sorted along its last axis, and where each element came from.

    Equal ones keep their order.
    """
    sources = build.broadcast(positions(x, -1), x.shape, x)
    state = [ints(1), ints(1), x, sources]
    return loop(lambda half, _, x, sources: _less(half, length(x, -1)), _exchange, state)[2:]


@rule(ops.TensorTopK)
def sort_in_a_loop(op: Op, x: Value, k: Value) -> list[Value]:
    """TopK  ->  sort, and take the first k."""
    return [ops.TensorGather(x.rank - 1)(part, iota(index_at(k, 0))) for part in descending(x)]


def _is_short_of(distance: Value, vector: Value, *rest: Value) -> Value:
    return _less(distance, length(vector, 0))


def _bisect(
    distance: Value, ascending: Value, wanted: Value, stride: Value, found: Value
) -> list[Value]:
    further = build.minimum(found + stride, length(ascending, 0) - 1)
    found = select(_less(wanted, _gather(ascending, further)), found, further)
    return [distance * 2, ascending, wanted, stride - stride // 2, found]


def count_up_to(ascending: Value, wanted: Value) -> Value:
    """For each of `wanted`, how many of a sorted int32 vector's numbers are at most it."""
    # The search starts from an element in front, which it never reads.
    ascending = build.concat([ints([0]), ascending], 0)
    size = length(ascending, 0)
    return loop(_is_short_of, _bisect, [ints(1), ascending, wanted, size - size // 2, wanted * 0])[
        -1
    ]


def _add_earlier(distance: Value, keys: Value, sums: Value) -> list[Value]:
    """One round of a prefix sum within each run of equal keys."""
    places = positions(keys, 0)
    earlier = build.maximum(places - distance, 0)
    joins = ops.EltwiseAnd()(_less(distance - 1, places), _equal(_gather(keys, earlier), keys))
    return [
        distance * 2,
        keys,
        select(build.unsqueeze(joins, [1]), sums + _gather(sums, earlier), sums),
    ]


def summed_by_key(keys: Value, rows: Value, wanted: Value) -> Value:
    """For each of `wanted`, the sum of the rows that have it for a key. No key is negative."""
    # A row of zeros comes first, for the keys that no row has.
    negated, order = descending(build.concat([ints([1]), -keys], 0))
    keys = -negated
    *_, sums = loop(
        _is_short_of,
        _add_earlier,
        [ints(1), keys, _gather(build.pad(rows, [(1, 0), (0, 0)]), order)],
    )
    ends = count_up_to(keys, wanted) - 1
    return _gather(sums, ends * cast(_equal(_gather(keys, ends), wanted), DType.INT32))
