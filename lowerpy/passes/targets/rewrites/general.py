"""Rewrites that apply to any op."""

from typing import Any

from lowerpy.errors import LowerpyError
from lowerpy.ir import Node, Op, Value, build, constant, ops
from lowerpy.ir.interpreter import Interpreter
from lowerpy.passes.rules import rule
from lowerpy.passes.targets.target import Target

# Ops whose constant operand is much smaller than their result.
_UNPACKING = (ops.Dequantize, ops.TensorBroadcast, ops.TensorTile, ops.TensorFill)


@rule(Op, quantized=True)
def compute_now(op: Op, *inputs: Any, node: Node) -> list[Value] | None:
    """op(constants)  ->  constant."""
    if node.outputs and all(y.is_known for y in node.outputs):
        return [constant(y.data, y.dtype) for y in node.outputs]
    if op.has_effects or not all(x.is_constant for x in node.operands):
        return None
    try:
        results = Interpreter().run_node(node, [x and x.data for x in inputs])
    except LowerpyError:
        return None
    return [constant(data, y.dtype, y.quant) for y, data in zip(node.outputs, results)]


@rule(Op, quantized=True)
def fold_new_constants(op: Op, *inputs: Any, node: Node, target: Target) -> list[Value] | None:
    """op(constants)  ->  constant, unless that unpacks what the target can unpack itself."""
    if isinstance(op, _UNPACKING) and not node.output.is_known and target.supports(node):
        return None
    return compute_now.apply(node, {}) or None


@rule(Op)
def expand(op: Op, *inputs: Any) -> Any:
    """An op  ->  its own definition in other ops."""
    return op.expand(*inputs)


@rule(ops.Activated, quantized=True)
def unfuse_activation(op: ops.Activated, *inputs: Any, node: Node) -> Value | None:
    """op with an activation  ->  activation(op)."""
    if op.activation is None or node.output.quant:
        return None
    return build.activate(*node.rebuilt(*inputs, op=op.replace(activation=None)), op.activation)
