"""Transposes that the search leaves at a reshape, and that something else can take in."""

from lowerpy.ir import Node, Op, Value, build, dims, ops
from lowerpy.passes.layout.frames import frame_of, frame_order, tensor_order, without_units
from lowerpy.passes.rules import rule
from lowerpy.passes.simplify.reshapes import made_by, only_moves


@rule(ops.Reshaping, quantized=True)
def transpose_before_reshapes(op: Op, x: Value, *shape: Value, node: Node) -> Value | None:
    """reshape(transpose(reshape(x)))  ->  transpose(x), where the second reshape undoes the first."""
    if not (isinstance(x.op, ops.TensorTranspose) and (middle := made_by(x, ops.TensorTranspose))):
        return None
    inner = middle.inputs[0]
    first = made_by(inner, ops.Reshaping)
    if not (first and x.uses == inner.uses == 1 and only_moves(node) and (frame := frame_of(first))):
        return None
    order = frame_order(frame.results[0], x.op.perm, frame.rank)
    if without_units(tensor_order(frame.results[0], order), inner.shape) != without_units(x.op.perm, inner.shape):
        return None
    transposed = build.transpose(first.inputs[0], tensor_order(frame.operands[0], order))
    return transposed if transposed.shape == node.output.shape else None


@rule(ops.FullyConnected, ops.MatMul, quantized=True)
def permute_dense_weights(
    op: ops.FullyConnected | ops.MatMul, x: Value, w: Value, bias: Value | None = None, *, node: Node
) -> tuple[Value, ...] | None:
    """dense(flatten(transpose(x)), w)  ->  dense(flatten(x), w with its inputs in x's order)."""
    stored = w.node.inputs[0] if w.node and isinstance(w.op, ops.Dequantize) else w
    if not stored.is_constant or stored.encoded or w.rank != 2 or max(w.uses, stored.uses) > 1:
        return None
    if isinstance(op, ops.MatMul) and op.transpose_a:
        return None
    axis = int(isinstance(op, ops.FullyConnected) or op.transpose_b)
    if stored.quant and not stored.quant.per_tensor and (stored.quant.block or stored.quant.axis == axis):
        return None

    between: list[Node] = []
    while x.node and x.uses == 1 and isinstance(x.op, ops.Reshaping | ops.Unary | ops.Recode):
        between.append(x.node)
        x = x.node.inputs[0]
    if not x.node or not isinstance(x.op, ops.TensorTranspose) or not x.size:
        return None
    if any(y.quant and not y.quant.per_tensor for y in (x, *(step.output for step in between))):
        return None
    perm, source = x.op.perm, x.node.inputs[0]
    start = next((at for at, old in enumerate(perm) if at != old), 0)
    block, inputs = dims.product(x.shape[start:]), w.static_shape[axis]
    flattened = node.inputs[0].shape[-1] == inputs and any(isinstance(n.op, ops.Reshaping) for n in between)
    if not flattened or not isinstance(block, int) or inputs % block or source.quant != x.quant:
        return None

    # The weights' inputs, split as the transposed axes are, take the inverse permutation.
    shape = [*w.shape[:axis], inputs // block, *x.shape[start:], *w.shape[axis + 1 :]]
    order = list(range(len(shape)))
    order[axis + 1 : axis + 1 + x.rank - start] = [old - start + axis + 1 for old in build.inverse(perm)[start:]]
    weights = build.reshape(build.transpose(build.reshape(stored, shape), order), w.shape)
    for step in reversed(between):
        reshapes = isinstance(step.op, ops.Reshaping)
        source = build.reshape(source, step.output.shape) if reshapes else step.rebuilt(source)[0]
    return node.rebuilt(source, weights if stored is w else ops.Dequantize()(weights), *node.inputs[2:])
