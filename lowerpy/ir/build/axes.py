"""Steps along axes that need no sizes at run time."""

from collections.abc import Iterable, Sequence

import numpy as np

from lowerpy.ir import ops
from lowerpy.ir.build.known import ints
from lowerpy.ir.op import normalize_axes, normalize_axis
from lowerpy.ir.value import Value, constant


def squeeze(x: Value, axes: Iterable[int]) -> Value:
    axes = normalize_axes(axes, x.rank)
    return ops.TensorSqueeze(axes)(x) if axes else x


def unsqueeze(x: Value, axes: Iterable[int]) -> Value:
    """`axes` are places in the result."""
    axes = list(axes)
    for axis in normalize_axes(axes, x.rank + len(axes)):
        x = ops.TensorUnsqueeze(axis)(x)
    return x


def with_rank(x: Value, rank: int) -> Value:
    """`x` with the leading axes of length 1 that broadcasting would give it."""
    return unsqueeze(x, range(rank - x.rank))


def transpose(x: Value, perm: Iterable[int]) -> Value:
    perm = tuple(perm)
    return x if perm == tuple(range(len(perm))) else ops.TensorTranspose(perm)(x)


def inverse(perm: Sequence[int]) -> tuple[int, ...]:
    """The permutation that undoes `perm`."""
    return tuple(sorted(range(len(perm)), key=perm.__getitem__))


def move_axis(x: Value, source: int, destination: int) -> Value:
    perm = list(range(x.rank))
    perm.insert(normalize_axis(destination, x.rank), perm.pop(normalize_axis(source, x.rank)))
    return transpose(x, perm)


def concat(parts: Sequence[Value], axis: int) -> Value:
    return (
        parts[0]
        if len(parts) == 1
        else ops.TensorConcat(normalize_axis(axis, parts[0].rank))(*parts)
    )


def slice_axis(
    x: Value, axis: int, start: int | None = None, stop: int | None = None, step: int = 1
) -> Value:
    """x[start:stop:step] along one axis."""
    axis, every = normalize_axis(axis, x.rank), 2**x.rank - 1
    if step == 1 and not start and (stop is None or stop == x.shape[axis]):
        return x
    masks = (every ^ (bound is not None) << axis for bound in (start, stop))
    bounds = [(start or 0, 0), (stop or 0, 0), (step, 1)]
    vectors = (ints([own if a == axis else other for a in range(x.rank)]) for own, other in bounds)
    return ops.TensorStridedSlice(*masks)(x, *vectors)


def pad(x: Value, amounts: Sequence[Sequence[int]], value: float = 0) -> Value:
    """`amounts` has (before, after) for each axis."""
    if not any(map(any, amounts)):
        return x
    stored = x.quant.quantize(np.array(value), x.dtype) if x.quant else value
    return ops.TensorConstantPad()(
        x, ints(amounts), constant(stored, x.dtype, x.quant) if value else None
    )


def reduce(func: "ops.ReduceFunc", x: Value, axes: Iterable[int]) -> Value:
    """The reduced axes stay, with length 1."""
    return ops.TensorReduce(normalize_axes(axes, x.rank), func)(x)


def flipped(x: Value, axis: int, wanted: int) -> Value:
    return ops.TensorReverse((axis,))(x) if wanted else x


def total(x: Value, axes: Iterable[int]) -> Value:
    """The sum along `axes`, which are dropped."""
    axes = tuple(axes)
    return squeeze(reduce(ops.ReduceFunc.SUM, x, axes), axes) if axes else x
