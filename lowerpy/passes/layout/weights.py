"""Fold a transpose that only reorders a layer's channels into the layer's weights."""

from collections.abc import Sequence

from lowerpy.errors import NotKnown
from lowerpy.ir import Node, Value, build, dims, ops
from lowerpy.ir.op import Permutation
from lowerpy.passes.rules import rule

_LAYERS = (ops.FullyConnected, ops.Conv2D)


def _trace(x: Value, shared_reshapes: bool = False) -> tuple[Value, list[Node]]:
    """The value behind `x`'s reshapes and element-wise functions, and those functions."""
    functions: list[Node] = []
    while x.node and (not x.quant or x.quant.per_tensor):
        if isinstance(x.op, ops.Unary | ops.Recode) and x.uses == 1:
            functions.append(x.node)
        elif not isinstance(x.op, ops.Reshaping) or (x.uses > 1 and not shared_reshapes):
            break
        x = x.node.inputs[0]
    if x.quant and not x.quant.per_tensor:
        raise NotKnown("the scales would have to be reordered too")
    return x, functions[::-1]


def _apply(functions: Sequence[Node], x: Value) -> Value:
    for node in functions:
        (x,) = node.rebuilt(x)
    return x


def _permuted(w: Value, axis: int, x: Value, perm: Permutation) -> Value:
    """Weights whose `axis` runs along the end of x's elements, for transpose(x, perm) instead."""
    stored = w.node.inputs[0] if w.node and isinstance(w.op, ops.Dequantize) else w
    start = next((at for at, old in enumerate(perm) if at != old), 0)
    block, length, quant = dims.product(x.shape[start:]), w.static_shape[axis], stored.quant
    is_own = stored.is_constant and not stored.encoded and w.uses == stored.uses == 1
    keeps_scales = not quant or quant.per_tensor or not (quant.block or quant.axis == axis)
    if not (is_own and keeps_scales and isinstance(block, int) and block and length % block == 0):
        raise NotKnown("the weights cannot take the transpose in")
    shape = [*w.shape[:axis], length // block, *x.shape[start:], *w.shape[axis + 1 :]]
    order = list(range(len(shape)))
    order[axis + 1 : axis + 1 + x.rank - start] = [old - start + axis + 1 for old in perm[start:]]
    result = build.reshape(build.transpose(build.reshape(stored, shape), order), w.shape)
    return result if stored is w else ops.Dequantize()(result)


def _is_ungrouped(layer: Node) -> bool:
    x, w, _ = layer.inputs
    return isinstance(layer.op, ops.FullyConnected) or x.shape[-1] == w.shape[-1]


@rule(*_LAYERS, quantized=True)
def permute_inputs_of_layer(
    op: ops.Linear, x: Value, w: Value, bias: Value | None, *, node: Node
) -> Value | None:
    """layer(flatten(transpose(x)), w)  ->  layer(flatten(x), w with its inputs in x's order)."""
    transposed, functions = _trace(x, shared_reshapes=True)
    if not (
        transposed.node and isinstance(transposed.op, ops.TensorTranspose) and _is_ungrouped(node)
    ):
        return None
    weights = _permuted(w, w.rank - 1, transposed, build.inverse(transposed.op.perm))
    return node.rebuilt(
        build.reshape(_apply(functions, transposed.node.inputs[0]), x.shape), weights, bias
    )[0]


@rule(ops.TensorTranspose, quantized=True)
def permute_outputs_of_layer(op: ops.TensorTranspose, x: Value, *, node: Node) -> Value | None:
    """transpose(unflatten(layer(x, w, b)))  ->  unflatten(layer(x, w and b reordered))."""
    y, functions = _trace(x)
    if not (y.node and isinstance(y.op, _LAYERS) and y.uses == 1 and _is_ungrouped(y.node)):
        return None
    source, w, bias = y.node.inputs
    if bias and bias.rank != 1:
        return None
    (result,) = y.node.rebuilt(
        source, _permuted(w, 0, x, op.perm), bias and _permuted(bias, 0, x, op.perm)
    )
    return build.reshape(_apply(functions, result), node.output.shape)


RULES = [permute_inputs_of_layer, permute_outputs_of_layer]
