"""Sizes as tensors, and the steps that take them. Dynamic ones are computed at run time."""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from lowerpy.errors import InvalidModel, NotKnown
from lowerpy.ir import dims, ops
from lowerpy.ir.build.axes import concat, slice_axis
from lowerpy.ir.build.elements import cast, maximum
from lowerpy.ir.build.known import ints
from lowerpy.ir.dims import Dim, Size
from lowerpy.ir.types import DType
from lowerpy.ir.value import Value, constant


def sizes(shape: Iterable[Size], *sources: Value) -> Value:
    """An int32 vector of sizes. Dynamic ones are computed from the shapes of `sources`."""
    shape = tuple(shape)
    if Dim not in map(type, shape):
        return ints(shape)
    return concat([_size(size, sources) for size in shape], 0)


def _size(size: Size, sources: Sequence[Value]) -> Value:
    if isinstance(size, int | np.integer):
        return ints([size])
    axes = [
        (n, x, axis)
        for x in sources
        for axis, n in enumerate(x.type.shape or ())
        if isinstance(n, Dim)
    ]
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
            return _sum_of_product(
                (_size(length, sources) - offset) // factor, quotient, rest, sources
            )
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
    """`x` in `shape`. Several dynamic sizes are computed from the shapes of x and `sources`."""
    shape = tuple(shape)
    if shape == x.type.shape:
        return x
    dynamic = [size for size in shape if isinstance(size, Dim) or size == -1]
    if len(dynamic) == 1 and 0 not in shape:
        y = ops.TensorReshape()(x, ints([-1 if size in dynamic else size for size in shape]))
    else:
        y = ops.TensorReshape()(x, sizes(shape, x, *sources))
    y.type = y.type.with_shape(
        found if asked == -1 else asked for asked, found in zip(shape, y.shape)
    )
    return y


def broadcast(x: Value, shape: Iterable[Size], *sources: Value) -> Value:
    shape = tuple(shape)
    if shape == x.type.shape:
        return x
    y = ops.TensorBroadcast()(x, sizes(shape, x, *sources))
    y.type = y.type.with_shape(
        shape
    )  # Inference cannot follow every computed size back to its symbol.
    return y


def shaped(y: Value, shape: Iterable[Size]) -> Value:
    """The new value `y`, with the sizes that its operator promises and inference misses."""
    shape = tuple(shape)
    if not y.type.shape_may_equal(shape):
        raise InvalidModel(
            f"the shapes of its inputs do not fit together: {y.type} should be {list(shape)}"
        )
    y.type = y.type.with_shape(shape).refined(y.type)
    return y


def as_scalar(x: Value) -> Value:
    return reshape(x, ())


def flattened(x: Value, *cuts: int) -> Value:
    """`x` with the axes between neighbouring `cuts` merged; with no cuts, a vector."""
    edges = (0, *cuts, x.rank)
    return reshape(x, [dims.product(x.shape[a:b]) for a, b in itertools.pairwise(edges)])


def filled(shape: Iterable[Size], value: ArrayLike, dtype: DType, *sources: Value) -> Value:
    shape = tuple(shape)
    return shaped(ops.TensorFill()(sizes(shape, *sources), constant(value, dtype)), shape)
