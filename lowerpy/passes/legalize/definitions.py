"""Rewrites that spell an op out by its own definition."""

from typing import Any

from lowerpy.ir import Activated, Node, Op, Value, build
from lowerpy.passes.rules import rule


@rule(Op, quantized=True)
def expand(op: Op, *inputs: Any, node: Node) -> Any:
    """An op  ->  its own definition in other ops."""
    return None if node.is_quantized and not op.graphs else op.expand(*inputs)


@rule(Activated)
def unfuse_activation(op: Activated, *inputs: Any) -> Value | None:
    """An op with a fused activation  ->  activation(op)."""
    return op.activation and build.activate(op.replace(activation=None)(*inputs), op.activation)
