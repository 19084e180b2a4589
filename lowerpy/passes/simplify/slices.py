"""Chains of slices, pads and concatenations."""

from lowerpy.errors import NotKnown
from lowerpy.ir import Node, Op, Value, build, ops
from lowerpy.passes.rules import rule
from lowerpy.passes.simplify.reshapes import made_by, plain_reshape

SLICES = (ops.TensorSlice, ops.TensorStridedSlice)
# TensorFlow Lite Micro joins no more than this, and both limits keep the cost linear.
MAX_PARTS = 10
MAX_SEARCHED = 128

# The indices that a slice takes, for each axis that it does not take whole.
Box = dict[int, range]


def box_of(node: Node) -> Box:
    op, (x, *bounds) = node.op, node.inputs
    if isinstance(op, ops.TensorStridedSlice):
        index = op.index(*(vector.ints() for vector in bounds))
    else:
        index = [
            slice(at, None if n == -1 else at + n, 1) for at, n in zip(*(v.ints() for v in bounds))
        ]
    if not all(isinstance(part, slice) and part.step > 0 for part in index):
        raise NotKnown("the slice is more than a box")
    cut = (axis for axis in range(len(index)) if x.shape[axis] != node.output.shape[axis])
    return {axis: range(build.static_size(x, axis))[index[axis]] for axis in cut}


def _sliced(x: Value, box: Box) -> Value:
    whole = sum(1 << axis for axis in range(x.rank) if axis not in box)
    parts = [box.get(axis, range(0)) for axis in range(x.rank)]
    bounds = zip(*((part.start, part.stop, part.step) for part in parts))
    return ops.TensorStridedSlice(whole, whole)(x, *map(build.ints, bounds))


@rule(*SLICES, quantized=True)
def merge_slices(op: Op, x: Value, *bounds: Value, node: Node) -> Value | None:
    """x[a:b][c:d]  ->  x[a + c : a + d]."""
    if not (node.keeps_storage and (before := made_by(x, SLICES))):
        return None
    box = box_of(before)
    for axis, part in box_of(node).items():
        box[axis] = box[axis][part.start : part.stop : part.step] if axis in box else part
    return _sliced(before.inputs[0], box)


@rule(*SLICES, quantized=True)
def slice_one_part(op: Op, x: Value, *bounds: Value, node: Node) -> Value | None:
    """concat(a, b)[within a]  ->  a[...]."""
    if (
        not (node.keeps_storage and isinstance(x.op, ops.TensorConcat) and x.node)
        or len(x.node.inputs) > MAX_SEARCHED
    ):
        return None
    box, axis, offset = box_of(node), x.op.axis, 0
    if not (taken := box.get(axis)):
        return None
    for part in x.node.inputs:
        length = build.static_size(part, axis)
        if offset <= taken[0] and taken[-1] < offset + length and part.quant == x.quant:
            if isinstance(part.op, (*SLICES, ops.TensorConcat)):
                return None  # Each step of a rolling buffer would be followed back to the first.
            return _sliced(
                part, box | {axis: range(taken.start - offset, taken.stop - offset, taken.step)}
            )
        offset += length
    return None


@rule(ops.TensorGather, quantized=True)
def slice_for_gather(op: ops.TensorGather, x: Value, indices: Value, *, node: Node) -> Value | None:
    """x[[i, i + 1, ..., j]]  ->  x[i : j + 1]."""
    if op.batch_dims or not indices.is_constant or x.contents is not None or not node.keeps_storage:
        return None
    taken = indices.ints()
    if not taken or taken != tuple(range(taken[0], taken[0] + len(taken))):
        return None
    if taken[0] < 0 or taken[-1] >= build.static_size(x, op.axis):
        return None
    return plain_reshape(build.slice_axis(x, op.axis, taken[0], taken[-1] + 1), node.output.shape)


@rule(ops.TensorConstantPad, quantized=True)
def merge_pads(op: Op, x: Value, amounts: Value, fill: Value | None, *, node: Node) -> Value | None:
    """pad(pad(x))  ->  pad(x), where both fill with zeros."""
    before = made_by(x, ops.TensorConstantPad)
    if not before or fill or before.inputs[2] or x.uses > 1 or not node.keeps_storage:
        return None
    return op(before.inputs[0], build.ints(amounts.data + before.inputs[1].data))


@rule(ops.TensorConcat, quantized=True)
def flatten_concat(op: ops.TensorConcat, *parts: Value, node: Node) -> Value | None:
    """concat(concat(a, b), empty, c)  ->  concat(a, b, c), and concat(*split(x))  ->  x."""
    y = node.output
    flat: list[Value] = []
    for at, part in enumerate(parts):
        inner = part.node.inputs if part.node and part.op == op and part.uses == 1 else ()
        if 0 < len(inner) <= MAX_PARTS - len(flat) - (len(parts) - at - 1) and all(
            x.quant == y.quant for x in (part, *inner)
        ):
            flat += inner
        elif part.shape[op.axis] != 0:
            flat.append(part)
    if not flat or any(part.quant != y.quant for part in parts):
        return None
    split = made_by(flat[0], ops.TensorSplit)
    if split and tuple(flat) == split.outputs and split.op.attributes["axis"] == op.axis:
        source: Value = split.inputs[0]
        return source
    return None if tuple(flat) == parts else build.concat(flat, op.axis)


CHAINS = [merge_slices, slice_one_part, merge_pads, flatten_concat]
