"""Shorthand for building graphs. Axes may count from the end, and a step that would do nothing is left out."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from lowerpy.errors import NotKnown
from lowerpy.ir import dims, ops
from lowerpy.ir.dims import Dim, Size
from lowerpy.ir.op import Activation, normalize_axes, normalize_axis
from lowerpy.ir.types import Array, DType
from lowerpy.ir.value import Value, constant

_INT32_MAX = 2**31 - 1


def ints(values: Any) -> Value:
    """An int32 constant, the type that every reader takes for shapes and indices. Larger numbers saturate."""
    return constant(np.minimum(np.maximum(np.asarray(values, np.int64), -_INT32_MAX), _INT32_MAX), DType.INT32)


def cast(x: Value, dtype: DType) -> Value:
    return x if x.dtype is dtype else ops.Cast(dtype)(x)


def static_size(x: Value, axis: int) -> int:
    """The length of an axis that has to be fixed."""
    if not isinstance(size := x.shape[axis], int):
        raise NotKnown(f"axis {axis} of {x} is not fixed; pin it with --input-shape")
    return size


def sizes(shape: Iterable[Size], *sources: Value) -> Value:
    """An int32 vector of sizes. Dynamic ones are computed at run time from the shapes of `sources`."""
    shape = tuple(shape)
    if Dim not in map(type, shape):
        return ints(shape)
    return concat([_size(size, sources) for size in shape], 0)


def _size(size: Size, sources: Sequence[Value]) -> Value:
    if isinstance(size, int | np.integer):
        return ints([size])
    axes = [(n, x, axis) for x in sources for axis, n in enumerate(x.type.shape or ()) if isinstance(n, Dim)]
    for length, x, axis in axes:
        if length == size:
            return slice_axis(ops.TensorShape()(x), 0, axis, axis + 1)
    for length, _, _ in axes:
        quotient, rest = dims.long_divide(size, length)
        if quotient != 0:
            return _sum_of_product(_size(length, sources), quotient, rest, sources)
    for symbol in size.leading:
        if symbol.recipe:
            value = _derived_size(symbol.recipe, sources)
            return _sum_of_product(value, *dims.long_divide(size, Dim({(symbol,): 1})), sources)
    for length, _, _ in axes:
        # An axis of 4n + 1 tells n.
        core, factor = Dim({length.leading: 1}), length.terms[length.leading]
        quotient, rest = dims.long_divide(size, core)
        if quotient != 0 and isinstance(offset := length - core * factor, int):
            return _sum_of_product((_size(length, sources) - offset) // factor, quotient, rest, sources)
    raise NotKnown(f"the dynamic size {size} cannot be computed here; pin it with --input-shape")


def _derived_size(recipe: tuple[Any, ...], sources: Sequence[Value]) -> Value:
    kind, *operands = recipe
    if kind == "broadcast":
        return _broadcast_size(operands[0], sources)
    value, *rest = (_size(operand, sources) for operand in operands)
    return value // rest[0] if kind == "//" else maximum(value, 0)


def _broadcast_size(members: frozenset[Size], sources: Sequence[Value]) -> Value:
    """The first of the sizes that is not 1. An axis may stand for several of them."""
    lengths = dict.fromkeys(n for x in sources for n in x.type.shape or ())
    at_hand = [n for n in lengths if dims.broadcast_members(n) <= members]
    # A set has no order of its own, and the same model has to give the same file.
    others = sorted(members.difference(*map(dims.broadcast_members, at_hand)), key=dims.sort_key)
    value, *rest = (_size(size, sources) for size in at_hand + others)
    for other in rest:
        value = value + cast(ops.EltwiseEqual()(value, ints(1)), DType.INT32) * (other - 1)
    return value


def _sum_of_product(value: Value, factor: Size, rest: Size, sources: Sequence[Value]) -> Value:
    value = value if factor == 1 else value * _size(factor, sources)
    return value if rest == 0 else value + _size(rest, sources)


def reshape(x: Value, shape: Iterable[Size], *sources: Value) -> Value:
    """`x` in `shape`. More than one dynamic size takes run-time arithmetic on the shapes of x and `sources`."""
    shape = tuple(shape)
    if shape == x.type.shape:
        return x
    dynamic = [size for size in shape if isinstance(size, Dim) or size == -1]
    if len(dynamic) == 1 and 0 not in shape:
        y = ops.TensorReshape()(x, ints([-1 if size in dynamic else size for size in shape]))
    else:
        y = ops.TensorReshape()(x, sizes(shape, x, *sources))
    y.type = y.type.with_shape(found if asked == -1 else asked for asked, found in zip(shape, y.shape))
    return y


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


def broadcast(x: Value, shape: Iterable[Size], *sources: Value) -> Value:
    shape = tuple(shape)
    if shape == x.type.shape:
        return x
    y = ops.TensorBroadcast()(x, sizes(shape, x, *sources))
    y.type = y.type.with_shape(shape)  # Inference cannot follow every computed size back to its symbol.
    return y


def concat(parts: Sequence[Value], axis: int) -> Value:
    return parts[0] if len(parts) == 1 else ops.TensorConcat(normalize_axis(axis, parts[0].rank))(*parts)


def slice_axis(x: Value, axis: int, start: int | None = None, stop: int | None = None, step: int = 1) -> Value:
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
    return ops.TensorConstantPad()(x, ints(amounts), constant(stored, x.dtype, x.quant) if value else None)


def reduce(func: "ops.ReduceFunc", x: Value, axes: Iterable[int]) -> Value:
    """The reduced axes stay, with length 1."""
    return ops.TensorReduce(normalize_axes(axes, x.rank), func)(x)


def as_value(x: Value | ArrayLike, like: Value) -> Value:
    """`x`, made a constant of `like`'s element type unless it is a value already."""
    return x if isinstance(x, Value) else constant(x, like.dtype)


def maximum(x: Value, y: Value | ArrayLike) -> Value:
    return ops.EltwiseMax()(x, as_value(y, x))


def minimum(x: Value, y: Value | ArrayLike) -> Value:
    return ops.EltwiseMin()(x, as_value(y, x))


def clip(x: Value, low: float, high: float) -> Value:
    x = x if low == -np.inf else maximum(x, low)
    return x if high == np.inf else minimum(x, high)


def select(condition: Value, a: Value, b: Value | ArrayLike) -> Value:
    return ops.EltwiseSelect()(condition, a, as_value(b, a))


def activate(x: Value, activation: Activation | None) -> Value:
    """A fused activation as an op of its own."""
    if activation is None:
        return x
    clamps = (clamp for clamp in (ops.ReLU, ops.ReLU6, ops.ReLUN1To1) if clamp.fused is activation)
    return next(clamps, ops.Tanh)()(x)


def all_constant(*values: Value | None) -> bool:
    """Whether each value that is present is a plain constant, whose `data` are its real numbers."""
    return all(x is None or (x.is_constant and not x.quant and not x.encoded) for x in values)


def scalar(x: Value) -> Any:
    """The number in a known, unquantized value of one element, or None."""
    return x.data.item() if x.is_known and not x.quant and x.size == 1 else None


def per_channel(value: Value, x: Value, axis: int = -1) -> Array | None:
    """A plain constant as one number for each channel of `x`, if it broadcasts so and only so."""
    if not all_constant(value) or value.rank > x.rank or not isinstance(channels := x.shape[axis], int):
        return None
    shape = (1,) * (x.rank - value.rank) + value.shape
    if value.size != shape[axis] or value.size not in (1, channels):
        return None
    return np.broadcast_to(value.data.reshape(-1), channels)
