"""Forms that would stop an axis order, respelled in forms that it crosses."""

import itertools

from lowerpy.ir import Node, Op, Value, build, ops
from lowerpy.passes.layout.frames import frame_of, frame_order, tensor_order, without_units
from lowerpy.passes.rules import rule
from lowerpy.passes.simplify.reshapes import made_by
from lowerpy.passes.simplify.slices import SLICES, box_of


@rule(ops.Reshaping, quantized=True)
def transpose_before_reshapes(op: Op, x: Value, *shape: Value, node: Node) -> Value | None:
    """reshape(transpose(reshape(x)))  ->  transpose(x), where the two reshapes cancel."""
    if not (isinstance(x.op, ops.TensorTranspose) and (middle := made_by(x, ops.TensorTranspose))):
        return None
    inner = middle.inputs[0]
    first = made_by(inner, ops.Reshaping)
    if not (
        first and x.uses == inner.uses == 1 and node.keeps_storage and (frame := frame_of(first))
    ):
        return None
    order = frame_order(frame.results[0], x.op.perm, frame.rank)
    if without_units(tensor_order(frame.results[0], order), inner.shape) != without_units(
        x.op.perm, inner.shape
    ):
        return None
    transposed = build.transpose(first.inputs[0], tensor_order(frame.operands[0], order))
    return transposed if transposed.shape == node.output.shape else None


@rule(ops.Standardize)
def standardize_groups_in_place(op: ops.Standardize, x: Value) -> Value | None:
    """Group norm on a reshape of x  ->  the same on x, from the means of its channels."""
    if not (before := made_by(x, ops.Reshaping)) or op.axes != tuple(range(2, x.rank)):
        return None
    image = before.inputs[0]
    if image.rank < 3 or x.rank < 3 or image.shape[0] != x.shape[0]:
        return None
    channels, groups = build.static_size(image, 1), build.static_size(x, 1)
    if not 0 < groups < channels or channels % groups:
        return None

    def mean(y: Value) -> Value:
        each = build.reduce(ops.ReduceFunc.MEAN, y, range(2, y.rank))
        grouped = build.reshape(each, [y.shape[0], groups, channels // groups])
        return build.reshape(
            build.broadcast(build.reduce(ops.ReduceFunc.MEAN, grouped, [2]), grouped.shape),
            each.shape,
        )

    centred = image - mean(image)
    y = centred * ops.EltwiseRsqrt()(mean(ops.EltwiseSquare()(centred)) + op.epsilon)
    return before.rebuilt(y, *before.inputs[1:])[0]


@rule(ops.TensorConcat)
def transpose_for_phases(op: ops.TensorConcat, *parts: Value, node: Node) -> Value | None:
    """concat of an input image's four phases x[:, :, i::2, j::2]  ->  one transpose."""
    slices = [found for part in parts if (found := made_by(part, SLICES))]
    if op.axis != 1 or not len(slices) == len(parts) == 4:
        return None
    x = slices[0].inputs[0]
    if x.node or x.rank != 4 or any(found.inputs[0] is not x for found in slices):
        return None
    height, width = build.static_size(x, 2), build.static_size(x, 3)
    for phase_axes, step in (((3, 5), 1), ((5, 3), -1)):
        corners = (corner[::step] for corner in itertools.product((0, 1), repeat=2))
        boxes = [{2: range(row, height, 2), 3: range(column, width, 2)} for row, column in corners]
        if list(map(box_of, slices)) == boxes:
            blocks = build.reshape(x, [*x.shape[:2], height // 2, 2, width // 2, 2])
            return build.reshape(
                build.transpose(blocks, (0, *phase_axes, 1, 2, 4)), node.output.shape
            )
    return None


RULES = [transpose_before_reshapes, standardize_groups_in_place, transpose_for_phases]
