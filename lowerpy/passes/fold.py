"""Constant folding, dead-code removal and common-subexpression merging."""

from collections import Counter
from collections.abc import Hashable

from lowerpy.errors import LowerpyError
from lowerpy.ir import Array, DType, Graph, Node, Op, Value, constants, ops
from lowerpy.ir.folding import as_constants, constant_results, evaluate_ahead
from lowerpy.passes.manager import Context, Pass
from lowerpy.passes.rules import Rule, rewrite, rule

# Folding may grow the file by this many bytes for any one node, and beyond that by this share in
# all.
ALLOWED_GROWTH = 4096
ALLOWED_SHARE = 0.01
# About what an operator and its result take in a file.
OPERATOR_BYTES = 128
# What grows too much to keep may shrink again further on. This many bytes are computed on that
# chance.
SPECULATION = 32 * 2**20


def _file_bytes(value: Value) -> int:
    size = value.size
    return size * value.dtype.bits // 8 if isinstance(size, int) else 2**63


def _keeps_quantization(node: Node) -> bool:
    """Whether folding would be anything but dequantize, compute and quantize again."""
    rearranging = isinstance(node.op, ops.TensorReinterpret | ops.Reshaping | ops.TensorTranspose)
    return rearranging or not any(x.quant for x in node.operands)


def _folding(spare: int, speculation: int) -> Rule:
    """The rule that folds, with so many bytes to grow the file by and to speculate with."""
    # Results that are too large to keep, each with the bytes of the constants behind it.
    held: dict[Value, tuple[Array, int]] = {}

    @rule(Op, quantized=True)
    def fold_constants(op: Op, *inputs: Value | None, node: Node) -> list[Value] | None:
        """op(constants)  ->  constant, unless the file grows or weights lose their scales."""
        nonlocal spare, speculation
        first = inputs[0] if inputs and node.outputs else None
        if first and node.outputs[0].contents is None and not (first.is_constant or first in held):
            return None  # As for most nodes.
        if node.outputs and all(y.is_known for y in node.outputs):
            return constant_results(node)
        operands = node.operands
        if not all((x.is_constant and not x.encoded) or x in held for x in operands):
            return None
        if op.has_effects or not _keeps_quantization(node):
            return None
        # Each consumer of a shared constant pays for its share of it.
        freed = sum(
            (held[x][1] if x in held else _file_bytes(x)) // max(x.uses, 1) for x in operands
        )
        size = sum(map(_file_bytes, node.outputs))
        # A model has hundreds of half-float weights, and a runtime widens each of them once.
        widens = isinstance(op, ops.Dequantize | ops.Cast) and operands[0].dtype is DType.FLOAT16
        excess = max(size - freed - (OPERATOR_BYTES if widens else ALLOWED_GROWTH), 0)
        keep = excess <= (0 if widens else spare)
        if not keep and (size > speculation or freed > constants.SMALL or widens):
            return None
        try:
            results = evaluate_ahead(
                node, [x and (held[x][0] if x in held else x.data) for x in inputs]
            )
        except LowerpyError:
            return None
        if keep:
            spare -= excess
            return as_constants(node, results)
        speculation -= size
        held.update((y, (data, freed // len(results))) for y, data in zip(node.outputs, results))
        return None

    return fold_constants


fold_constants = _folding(spare=0, speculation=0)


@rule(ops.If, quantized=True)
def inline_constant_if(op: ops.If, condition: Value, *arguments: Value) -> list[Value] | None:
    """If(true)  ->  the branch taken."""
    if condition.is_known and not op.has_effects:
        return (op.then_branch if condition.data.item() else op.else_branch).inline(*arguments)
    return None


def fold(graph: Graph, context: Context) -> Counter[str]:
    weights = {x for node in graph.nodes for x in node.inputs if x and x.is_constant}
    spare = int(ALLOWED_SHARE * sum(map(_file_bytes, weights)))
    return rewrite(graph, [_folding(spare, SPECULATION), inline_constant_if])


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

    def identity(x: Value) -> Hashable:
        small = not x.encoded and x.data.size <= 64 and x.dtype.bits
        return (x.type, x.data.tobytes()) if small else x

    @rule(Op, quantized=True)
    def reuse_equal_node(op: Op, *inputs: Value | None, node: Node) -> tuple[Value, ...] | None:
        if op.has_effects or op.graphs:
            return None
        operands = [identity(x) if x and x.is_constant else x for x in inputs]
        key = (op, frozenset(operands) if op.commutative else tuple(operands))
        first = seen.setdefault((key, *[(y.dtype, y.quant) for y in node.outputs]), node)
        return None if first is node else first.outputs

    return rewrite(graph, [reuse_equal_node])


FOLD = Pass.per_graph("fold-constants", "compute what depends on constants alone", fold)
REMOVE_DEAD_CODE = Pass.per_graph("remove-dead-code", "drop what no output needs", remove_dead_code)
MERGE_COMMON = Pass.per_graph("merge-common", "merge common subexpressions", merge_common)
