"""Operators that join, cut and pad."""

from collections.abc import Sequence
from typing import TypeAlias

from lowerpy.importers.onnx.operands import as_bound, given, known_ints
from lowerpy.importers.onnx.registry import Ints, choice, handles
from lowerpy.ir import Dim, Value, build, constant, dims, ops
from lowerpy.ir.build import as_index, as_scalar, entry, iota, length, shaped, vector
from lowerpy.ir.dims import ENDLESS
from lowerpy.ir.op import normalize_axis, require
from lowerpy.ir.value import sizes_in

# As the end of a backward slice, onnxruntime takes these to mean "all the way".
_OPEN_ENDS = (2**31 - 1, 2**63 - 1)
# (start, stop, step), as in a Python slice. A bound may be an int32 scalar.
Cut: TypeAlias = tuple[int | Value | None, int | Value | None, int]


@handles("Concat")
def concat(first: Value, *others: Value, axis: int) -> Value:
    parts = [first, *others]
    return build.concat([x for x in parts if x.shape[axis] != 0] or [first], axis)


@handles("Split")
def split_parts(
    x: Value,
    lengths: Value | None = None,
    *,
    outputs: int,
    axis: int = 0,
    split: Ints = (),
    num_outputs: int = 0,
) -> list[Value]:
    axis, count = normalize_axis(axis, x.rank), num_outputs or outputs
    require(count == outputs, f"it is to make {count} parts, but has {outputs} outputs")
    sizes = (
        as_index(lengths) if (lengths := given(lengths)) else build.ints(split) if split else None
    )
    if sizes is None and num_outputs and x.shape[axis] % count != 0:
        most = (length(x, axis) + (count - 1)) // count
        sizes = vector([*[most] * (count - 1), length(x, axis) - most * (count - 1)])
    return list(ops.TensorSplit(axis, count).results(x, sizes)) if count > 1 else [x]


def sliced(x: Value, cuts: dict[int, Cut]) -> Value:
    cuts = {axis: cut for axis, cut in cuts.items() if cut != (None, None, 1)}
    if not cuts:
        return x
    starts, stops, steps = zip(*(cuts.get(axis, (None, None, 1)) for axis in range(x.rank)))
    masks = (
        sum(1 << axis for axis, bound in enumerate(side) if bound is None)
        for side in (starts, stops)
    )
    return ops.TensorStridedSlice(*masks)(
        x, *(vector(n or 0 for n in side) for side in (starts, stops, steps))
    )


def _bounds(x: Value | None, attribute: Ints) -> Sequence[int | Value]:
    if x is None:
        return attribute
    return [n if isinstance(n, int) else as_bound(entry(x, at)) for at, n in enumerate(x.entries())]


def _cut(x: Value, axis: int, start: int | Value, stop: int | Value, step: int) -> Cut:
    """One axis of a Slice as a Python slice, with None for bounds that cut nothing."""
    require(step != 0, "a step is 0")
    size = x.shape[axis]
    if step < 0:
        stop = -ENDLESS if stop in _OPEN_ENDS else stop
        # Python's backward slice is empty if it starts before the first element; ONNX's starts
        # there.
        if isinstance(start, int) and isinstance(size, int):
            start = max(start, -size)
        elif isinstance(start, Value) or start < -1:
            start = build.maximum(
                -length(x, axis), start if isinstance(start, Value) else build.ints(start)
            )
    if isinstance(size, int) and isinstance(start, int) and isinstance(stop, int):
        kept = range(size)[start:stop:step]
        if len(kept) == size and (step > 0 or size < 2):
            return None, None, 1
        if len(kept) < 2:
            return (kept[0], kept[0] + 1, 1) if kept else (0, 0, 1)
        return kept.start, None if kept.stop < 0 else kept.stop, step
    whole = isinstance(stop, Value) and stop.entries() == (size,) and step > 0
    endless = isinstance(stop, int) and stop * step > 0 and abs(stop) >= ENDLESS
    return None if start == 0 and step > 0 else start, None if whole or endless else stop, step


def _filled_up(bounds: Value, filler: int, count: int) -> Value:
    longer = build.concat([bounds, constant([filler] * count, bounds.dtype)], 0)
    return shaped(build.slice_axis(longer, 0, 0, count), [count])


@handles("Slice")
def slice_axes(
    x: Value,
    begin: Value | None = None,
    end: Value | None = None,
    axes_input: Value | None = None,
    strides: Value | None = None,
    *,
    starts: Ints = (),
    ends: Ints = (),
    axes: Ints = (),
) -> Value:
    axes = known_ints(axes_input, axes, "axes")
    if begin and end and not (begin.type.is_static and end.type.is_static):
        # Bounds that were themselves cut from a vector have no fixed length. Axes past them are
        # whole.
        count = len(axes or known_ints(strides, (), "steps")) or x.rank
        begin, end = _filled_up(begin, 0, count), _filled_up(end, ENDLESS, count)
    first, last = _bounds(begin, starts), _bounds(end, ends)
    along = [normalize_axis(axis, x.rank) for axis in axes or range(len(first))]
    steps = known_ints(strides, (1,) * len(first), "steps")
    return sliced(x, {cut[0]: _cut(x, *cut) for cut in zip(along, first, last, steps, strict=True)})


def _edge(place: Value, size: Value) -> Value:
    return build.minimum(build.maximum(place, 0), size - 1)


def _wrap(place: Value, size: Value) -> Value:
    return place % size


def _reflect(place: Value, size: Value) -> Value:
    period = build.maximum(size * 2 - 2, 1)
    return build.minimum(place % period, period - place % period)


def _grown(x: Value, pairs: Sequence[Sequence[Value]], mode: str, fill: Value | None) -> Value:
    touched = [
        axis for axis, pair in enumerate(pairs) if any(build.scalar(amount) != 0 for amount in pair)
    ]
    if not touched:
        return x
    amounts = as_index(
        build.reshape(vector(amount for pair in pairs for amount in pair), [x.rank, 2])
    )
    if mode == "constant":
        return ops.TensorConstantPad()(
            x, amounts, as_scalar(fill) if fill and build.scalar(fill) != 0 else None
        )

    def mirrors_once(axis: int) -> bool:
        size, most = x.shape[axis], max(build.scalar(amount) or 0 for amount in pairs[axis])
        return isinstance(size, Dim) or most < size

    if mode == "reflect" and all(map(mirrors_once, touched)):
        return ops.TensorMirrorPad("reflect")(x, amounts)
    source = choice({"edge": _edge, "wrap": _wrap, "reflect": _reflect}, mode, "mode")
    for axis in touched:
        size, (before, after) = length(x, axis), pairs[axis]
        x = ops.TensorGather(axis)(x, source(iota(before + size + after) - before, size))
    return x


def padded(
    x: Value, pairs: Sequence[Sequence[Value]], mode: str = "constant", fill: Value | None = None
) -> Value:
    """`pairs` has int32 scalars (before, after) for each axis. A negative amount cuts."""

    def positive(amount: Value) -> Value:
        (size,) = amount.entries()
        return (
            amount if size is not None and dims.is_nonnegative(size) else build.maximum(amount, 0)
        )

    added = [[positive(amount) for amount in pair] for pair in pairs]

    def cut(x: Value) -> Value:
        ends = {
            a: (new[0] - old[0], new[1] - old[1])
            for a, (old, new) in enumerate(zip(pairs, added))
            if [*old] != new
        }
        return sliced(
            x,
            {axis: (before, length(x, axis) - after, 1) for axis, (before, after) in ends.items()},
        )

    # A cut may reach into constant padding; the other modes repeat only what is left after it.
    y = (
        cut(_grown(x, added, mode, fill))
        if mode == "constant"
        else _grown(cut(x), added, mode, fill)
    )
    return shaped(y, (size + sum(sizes_in(vector(pair))) for size, pair in zip(x.shape, pairs)))


@handles("Pad")
def pad(
    x: Value,
    amounts: Value | None = None,
    fill: Value | None = None,
    axes: Value | None = None,
    *,
    mode: str = "constant",
    pads: Ints = (),
    value: float = 0.0,
) -> Value:
    along = known_ints(axes, tuple(range(x.rank)), "axes")
    amounts = as_index(amounts) if amounts else build.ints(pads)
    numbers = [
        build.ints(n) if isinstance(n, int) else entry(amounts, at)
        for at, n in enumerate(amounts.entries())
    ]
    require(len(numbers) == 2 * len(along), f"it has {len(numbers)} amounts for {len(along)} axes")
    pairs = [(build.ints(0), build.ints(0))] * x.rank
    for axis, before, after in zip(along, numbers, numbers[len(along) :]):
        pairs[normalize_axis(axis, x.rank)] = (before, after)
    return padded(x, pairs, mode, given(fill) or constant(value, x.dtype))


@handles("ReverseSequence")
def reverse_sequence(x: Value, lengths: Value, *, batch_axis: int = 1, time_axis: int = 0) -> Value:
    require(
        {batch_axis, time_axis} == {0, 1} and x.rank > 1,
        "its batch and time axes are not the first two",
    )
    return ops.TensorReverseSequence(time_axis, batch_axis)(x, as_index(lengths))
