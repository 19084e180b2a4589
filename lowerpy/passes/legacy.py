"""Rewrites from the legacy ops to the ones that replace them."""

from collections import Counter
from functools import cache
from typing import Any

from lowerpy.ir import Graph, Node, Op, Value, ops
from lowerpy.passes.manager import Context, Pass
from lowerpy.passes.rules import expanding, rewrite, rule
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


def lower_legacy(graph: Graph, context: Context) -> Counter[str]:
    # Every convolution comes with three codecs, so they become transposes where they stand.
    transposing, fired = cache(ops.TensorTranspose), Counter[str]()
    for node in graph.nodes_of(lambda kind: issubclass(kind, ops.Codec)):
        rank = len(node.inputs[0].type.shape or ())
        if rank > 2 and node.origin and isinstance(node.op, ops.Codec):
            node.op, graph.index = transposing(node.op.order(rank)), None
            fired["expand_legacy"] += 1
    return fired + rewrite(graph, [expanding(ops.Legacy, name="expand_legacy")], context)


LOWER_LEGACY = Pass.per_graph(
    "lower-legacy",
    "rewrite Gemm, Pool, BiasAdd and layout ops as canonical ops",
    lower_legacy,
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
