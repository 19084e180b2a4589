"""Rewrites from the legacy ops to the ones that replace them."""

from typing import Any

from lowerpy.ir import Node, Op, Value, ops
from lowerpy.passes.manager import Pass
from lowerpy.passes.rules import expanding, rule
from lowerpy.passes.target import Target


@rule(ops.Elementwise)
def chain_elementwise(op: ops.Elementwise, *operands: Value) -> Value:
    """Elementwise(a, b, c)  ->  (a op b) op c."""
    return op.expand(*operands)


@rule(ops.Reduce, quantized=True)
def lower_reduce(op: ops.Reduce, x: Value, *, node: Node) -> Value:
    """Reduce(MEAN)  ->  ReduceMean, and any other Reduce  ->  TensorReduce and a reshape."""
    return op.expand(x, like=node.output)


@rule(ops.ReduceMean, quantized=True)
def lower_reduce_mean(op: ops.ReduceMean, x: Value, *, node: Node) -> Value:
    """ReduceMean  ->  TensorReduce(MEAN), and a reshape unless it keeps dimensions."""
    return op.expand(x, like=node.output)


LOWER_ELEMENTWISE = Pass.of_rules(
    "lower-elementwise",
    "split n-ary Elementwise into binary ops",
    [chain_elementwise],
    optional=False,
)
LOWER_REDUCE = Pass.of_rules(
    "lower-reduce",
    "rewrite Reduce and ReduceMean as TensorReduce",
    [lower_reduce, lower_reduce_mean],
    optional=False,
)
LOWER_LEGACY = Pass.of_rules(
    "lower-legacy",
    "rewrite Gemm, Pool, BiasAdd and layout ops as canonical ops",
    [expanding(ops.Legacy, name="expand_legacy")],
    optional=False,
)


@rule(ops.Formula, ops.Attention)
def expand_composite(op: Op, *inputs: Value | None, node: Node, target: Target) -> Any:
    """A function such as Mish, or attention  ->  its formula, unless the target has a kernel."""
    return None if target.supports(node) else op.expand(*inputs)


LOWER_COMPOSITES = Pass.of_rules(
    "lower-composites",
    "expand attention and functions such as Mish",
    [expand_composite],
    optional=False,
)
