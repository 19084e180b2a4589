"""Ways around onert's faults on tensors that turn out empty, as when nothing is detected."""

from collections.abc import Sequence

from lowerpy.ir import Dim, DType, Node, Op, Shape, Value, build, ops
from lowerpy.ir.build import ints
from lowerpy.passes.legalize import empty, limits
from lowerpy.passes.rules import rule
from lowerpy.passes.target import Limit

_ACROSS_AXES = (ops.TensorReduce, ops.TensorSoftmax)
_UP_TO_4 = limits.broadcasts_up_to(4)
_FILLED_TYPES = (DType.FLOAT32, DType.INT32, DType.INT64)


def _dynamic_partners(x: Value, node: Node) -> dict[int, Dim]:
    """The dynamic sizes that `x` is broadcast to, by axis of the result."""

    def aligned(value: Value) -> Shape:
        return (1,) * (node.output.rank - value.rank) + value.shape

    sizes = ((axis, size) for other in node.operands for axis, size in enumerate(aligned(other)))
    return {axis: size for axis, size in sizes if isinstance(size, Dim) and aligned(x)[axis] == 1}


def _broadcasts_safely(node: Node) -> bool:
    """onert takes the broadcast of 0 and 1 to be 1."""
    if not isinstance(node.op, ops.Eltwise) or any(x.type.shape is None for x in node.operands):
        return True
    return not any(_dynamic_partners(x, node) for x in node.operands)


@rule(ops.Eltwise, quantized=True)
def stretch_to_dynamic_sizes(op: Op, *inputs: Value, node: Node) -> tuple[Value, ...]:
    """op(a, b)  ->  op(a, b repeated along a's dynamic axes)."""

    def along_dynamic_axes(x: Value) -> Value:
        if not (sizes := _dynamic_partners(x, node)):
            return x
        shape = tuple(sizes.get(axis, 1) for axis in range(node.output.rank))
        if x.size == 1 and x.dtype in _FILLED_TYPES and not x.quant:
            return ops.TensorFill()(build.sizes(shape, *inputs), build.reshape(x, []))
        return empty.stretched(x, shape, *inputs)

    return node.rebuilt(*map(along_dynamic_axes, inputs))


def _can_be_guarded(node: Node) -> bool:
    is_at_risk = isinstance(node.op, ops.EltwiseSquaredDifference | ops.TensorOneHot)
    is_at_risk |= isinstance(node.op, _ACROSS_AXES) and (
        node.is_quantized or len(node.output.type.shape or ()) > 5
    )
    return not is_at_risk or node.inputs[0].type.is_static


LIMITS = (
    Limit(
        "no broadcasting along an axis that may be empty",
        _broadcasts_safely,
        (stretch_to_dynamic_sizes,),
    ),
    _UP_TO_4._replace(
        holds=lambda node: not isinstance(node.op, ops.Eltwise) or _UP_TO_4.holds(node)
    ),
    empty.NO_EMPTY_ROWS,
    empty.NO_EMPTY_BROADCAST,
    Limit("a tensor that cannot be empty", _can_be_guarded),
)


@rule(ops.TensorStridedSlice, quantized=True)
def bar_shortcut(op: ops.TensorStridedSlice, x: Value, *bounds: Value, node: Node) -> Value | None:
    """A slice that may keep no row  ->  one with a last axis whose step is not 1.

    With a step of 1, onert copies a row all the same.
    """
    sizes = (size for axis, size in enumerate(x.shape[:-1]) if not op.shrink_axis_mask >> axis & 1)
    kept = zip(sizes, node.output.type.shape or ())
    if x.rank > 4 or all(isinstance(new, int) or new == old for old, new in kept):
        return None
    longer = (build.concat([vector, ints([last])], 0) for vector, last in zip(bounds, (0, 1, 2)))
    every = 2**x.rank - 1
    plain = op.replace(**{name: mask & every for name, mask in op.attributes.items()})
    return build.squeeze(plain(build.unsqueeze(x, [-1]), *longer), [-1])


@rule(ops.TensorStridedSlice, quantized=True)
def slice_backwards_if_empty(
    op: Op, x: Value, begin: Value, end: Value, strides: Value, *, node: Node
) -> Sequence[Value] | None:
    """A slice  ->  one that goes backwards from 0 on an empty axis, or onert takes one element."""
    if x.type.is_static or x.type.shape is None:
        return None
    occupied = empty.is_occupied(x)
    return node.rebuilt(x, begin * occupied, end, strides * occupied + (occupied - 1))


RULES = (
    slice_backwards_if_empty,
    empty.compute_on_a_stand_in.on(*_ACROSS_AXES, ops.TensorTranspose),
    bar_shortcut,
)
