"""Building blocks that serve fixed and dynamic shapes alike: what is constant gets folded afterwards."""

from collections.abc import Callable, Iterable, Sequence
from typing import TypeAlias

from lowerpy.ir import DType, Graph, Node, Quantization, Size, Value, build, constant, ops
from lowerpy.ir.build import ints

Note: TypeAlias = Callable[[Node, str], None]


def length(size: Size, *sources: Value) -> Value:
    """A size as an int32 scalar."""
    return build.squeeze(build.sizes([size], *sources), [0])


def entry(vector: Value, index: int) -> Value:
    """One of some sizes or indices, as an int32 scalar."""
    return build.cast(ops.TensorGather()(build.reshape(vector, [-1]), ints(index)), DType.INT32)


def iota(count: Value) -> Value:
    """0, 1, ... short of `count`."""
    return ops.TensorRange()(ints(0), count, ints(1))


def positions(x: Value, axis: int) -> Value:
    """The indices along an axis."""
    return iota(length(x.shape[axis], x))


def along(vector: Value, axis: int, rank: int) -> Value:
    """A vector shaped to broadcast along one axis of a tensor."""
    return build.unsqueeze(vector, range(1, rank - axis))


def filled(shape: Iterable[Size], number: float, dtype: DType, *sources: Value) -> Value:
    return ops.TensorFill()(build.sizes(shape, *sources), constant(number, dtype))


def loop(goes_on: Callable[..., Value], step: Callable[..., list[Value]], state: Sequence[Value]) -> list[Value]:
    """The state after `step` has been applied to it for as long as `goes_on`. Its types do not change."""
    before, during = ([Value(x.type) for x in state] for _ in range(2))
    return list(ops.While(Graph(before, [goes_on(*before)]), Graph(during, step(*during))).results(*state))


def reinterpret(x: Value, quant: Quantization | None) -> Value:
    if x.node and isinstance(x.op, ops.TensorReinterpret):
        x = x.node.inputs[0]
    return x if x.quant == quant else ops.TensorReinterpret(quant)(x)


def requantize(x: Value, like: Value) -> Value:
    """The real numbers of `x`, stored as `like` stores them."""
    if (x.dtype, x.quant) == (like.dtype, like.quant):
        return x
    return ops.Quantize(like.dtype, like.quant)(x) if like.quant else ops.Dequantize()(x)
