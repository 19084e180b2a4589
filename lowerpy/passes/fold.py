"""Constant folding, dead-code removal and common-subexpression merging."""

from collections import Counter
from collections.abc import Hashable
from typing import Any

from lowerpy.errors import LowerpyError
from lowerpy.ir import Graph, Node, Op, Value, constant, ops
from lowerpy.ir.interpreter import Interpreter
from lowerpy.passes.manager import Context, Pass
from lowerpy.passes.rules import rewrite, rule

# Folding may grow the file by this many bytes for one node.
ALLOWED_GROWTH = 4096


def _bytes(value: Value) -> int:
    size = value.size
    return size * value.dtype.bits // 8 if isinstance(size, int) else 2**63


@rule(Op, quantized=True)
def fold_constants(op: Op, *inputs: Value | None, node: Node) -> list[Value] | None:
    """op(constants)  ->  constant, unless the file would grow or weights would lose their quantization."""
    if node.outputs and all(y.is_known for y in node.outputs):
        return [constant(y.data, y.dtype) for y in node.outputs]
    operands = node.operands
    if not all(x.is_constant for x in operands) or op.has_effects or any(x.encoded for x in operands):
        return None
    # Each consumer of a shared constant pays for its share of it.
    freed = sum(_bytes(x) // max(x.uses, 1) for x in operands)
    if sum(map(_bytes, node.outputs)) > freed + ALLOWED_GROWTH:
        return None
    arrays: list[Any] = [x and x.data for x in inputs]
    try:
        if not any(x.quant for x in operands) or isinstance(op, ops.TensorReinterpret):
            results = Interpreter().run_node(node, arrays)
        elif isinstance(op, ops.Reshaping | ops.TensorTranspose):
            results = [op.evaluate(*arrays)]
        else:
            return None
    except LowerpyError:
        return None
    return [constant(data, y.dtype, y.quant) for y, data in zip(node.outputs, results)]


@rule(ops.If, quantized=True)
def inline_constant_if(op: ops.If, condition: Value, *arguments: Value) -> list[Value] | None:
    """If(true)  ->  the branch taken."""
    if condition.is_known and not op.has_effects:
        return (op.then_branch if condition.data.item() else op.else_branch).inline(*arguments)
    return None


def remove_dead_code(graph: Graph, context: Context) -> Counter[str]:
    needed, kept = set(graph.outputs), []
    for node in reversed(graph.nodes):
        if not needed.isdisjoint(node.outputs) or node.op.has_effects:
            kept.append(node)
            needed.update(node.inputs)
    removed, graph.nodes = len(graph.nodes) - len(kept), kept[::-1]
    return +Counter(removed=removed)


def merge_common(graph: Graph, context: Context) -> Counter[str]:
    seen: dict[Hashable, Node] = {}

    def identity(x: Value | None) -> Hashable:
        small = x and x.is_constant and not x.encoded and x.data.size <= 64 and x.dtype.bits
        return (x.type, x.data.tobytes()) if x and small else x

    @rule(Op, quantized=True)
    def reuse_equal_node(op: Op, *inputs: Value | None, node: Node) -> tuple[Value, ...] | None:
        if op.has_effects or op.graphs:
            return None
        key = (op, *map(identity, inputs), *((y.dtype, y.quant) for y in node.outputs))
        return seen.setdefault(key, node).outputs

    return rewrite(graph, [reuse_equal_node])


FOLD = Pass.of_rules(
    "fold-constants", "compute what depends on constants alone", [fold_constants, inline_constant_if]
)
REMOVE_DEAD_CODE = Pass.per_graph("remove-dead-code", "drop what no output needs", remove_dead_code)
MERGE_COMMON = Pass.per_graph("merge-common", "compute equal expressions once", merge_common)
