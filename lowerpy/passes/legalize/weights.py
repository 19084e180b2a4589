"""Rewrites of constants: computing them now, moving them and unpacking them."""

from typing import Any

from lowerpy.ir import Node, Op, Value, build, constant, ops
from lowerpy.ir.folding import constant_results
from lowerpy.passes.rules import rule
from lowerpy.passes.target import Target

# A rewrite leaves a table of more elements than this to the run.
MAX_MADE = 2**16
# Ops whose constant operand is much smaller than their result.
_UNPACKING = (ops.Dequantize, ops.TensorBroadcast, ops.TensorTile, ops.TensorFill)


def _grows_large(node: Node) -> bool:
    """Whether the result would be a constant of the data's size, out of a few numbers."""
    is_growing = isinstance(node.op, (ops.TensorRange, ops.Eltwise, *_UNPACKING))
    if not (is_growing and build.all_constant(*node.operands)):
        return False
    size = node.output.size
    return isinstance(size, int) and size > MAX_MADE + sum(x.data.size for x in node.operands)


@rule(Op, quantized=True)
def compute_now(op: Op, *inputs: Any, node: Node) -> list[Value] | None:
    """op(constants)  ->  constant, unless that is large and they are not."""
    return None if _grows_large(node) else constant_results(node)


@rule(Op, quantized=True)
def compute_at_any_size(op: Op, *inputs: Any, node: Node) -> list[Value] | None:
    """op(constants)  ->  constant."""
    return constant_results(node)


@rule(Op, quantized=True)
def fold_new_constants(op: Op, *inputs: Any, node: Node, target: Target) -> list[Value] | None:
    """op(constants)  ->  constant, unless that unpacks what the target can unpack itself."""
    if isinstance(op, _UNPACKING) and not node.output.is_known and target.supports(node):
        return None
    return None if _grows_large(node) else constant_results(node)


@rule(
    ops.Reshaping,
    ops.TensorTranspose,
    ops.TensorStridedSlice,
    ops.TensorConstantPad,
    ops.TensorReverse,
)
def move_stored_weights(op: Op, x: Value, *rest: Any) -> Value | None:
    """move(dequantize(w))  ->  dequantize(move(w)), so that float16 weights stay constants."""
    if isinstance(x.op, ops.Dequantize) and x.node and (w := x.node.inputs[0]).is_constant:
        stays_exact = not (w.quant or (isinstance(op, ops.TensorConstantPad) and rest[1]))
        if stays_exact and build.all_constant(*rest):
            return ops.Dequantize()(op(w, *rest))
    return None


@rule(Op, quantized=True)
def unpack_constants(op: Op, *inputs: Any, node: Node) -> tuple[Value, ...] | None:
    """Sparse constants  ->  dense ones, and integers of under 8 bits  ->  bytes."""
    if not any(map(is_packed, node.operands)) or op.has_effects:
        return None
    return node.rebuilt(
        *(constant(x.data, None, x.quant, x.name) if x and is_packed(x) else x for x in inputs)
    )


def is_packed(x: Value) -> bool:
    is_narrow = 0 < x.dtype.bits < 8 and not x.dtype.is_ggml
    return x.is_constant and (is_narrow or "sparsity" in x.extra)
