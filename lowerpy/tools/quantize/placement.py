"""Decide which nodes compute in integers, and say why the others do not."""

from collections.abc import Callable, Container, Iterator, Mapping
from typing import NamedTuple

from lowerpy.ir import DType, Graph, Model, Node, Value, build, ops
from lowerpy.ir.quantization import ResultScale, result_scale
from lowerpy.passes.operands import data_operands
from lowerpy.tools.quantize.form import Form
from lowerpy.tools.quantize.prepare import GATED, SiLU

_NORMALIZING = (ops.EltwiseRsqrt, ops.EltwiseSqrt, ops.Standardize, ops.RMSNorm, ops.InstanceNorm)
_IN_A_NORM = (ops.Arithmetic, ops.TensorReduce, ops.EltwiseSquare, ops.EltwiseSquaredDifference)
# What is cut to an integer has to be exact, back to where it comes from a layer or a shape.
_MEASURING = (ops.Linear, ops.TensorShape, ops.TensorArgReduce, ops.TensorTopK)
# The scales of a smaller table would take much of what its bytes save.
_LEAST_TABLE = 4096

READS_FLOATS = "it reads a float tensor, and rounding that would gain no time"


class Placement(NamedTuple):
    """`tables` are lookups whose table is stored in 8 bits. They give floats."""

    integer: set[Node]
    tables: set[Node]
    reasons: dict[Node, str]


def activations(node: Node) -> list[Value]:
    """The node's data operands that are not constant."""
    return [x for x in data_operands(node) if not x.is_constant]


def inherits_scale(node: Node) -> bool:
    return result_scale(node.op) is ResultScale.SAME and len(data_operands(node)) == 1


def needing_ranges(node: Node, integer: set[Node]) -> Iterator[Value]:
    """The tensors for which a range has to be chosen, if the node is to join `integer`."""
    yield from (x for x in activations(node) if x.node not in integer)
    if not inherits_scale(node) and result_scale(node.op) is not ResultScale.FIXED:
        yield from node.outputs


def place(
    model: Model,
    form: Form,
    keep_float: Callable[[Node], bool],
    doubts: Mapping[Value, str],
    ranged: Container[Value],
) -> Placement:
    """`doubts` say, by a node's first result, why the data speaks against integers there."""
    integer, tables, reasons = placement = Placement(set(), set(), {})
    for graph in model.all_graphs():
        before_layer = _rule_out(graph, form, reasons)
        for node in graph.nodes:
            reads_integers = node not in reasons and all(
                x.node in integer if x.node else x in before_layer for x in activations(node)
            )
            if keep_float(node):
                reasons[node] = "kept by --keep-float"
            elif _is_lookup(node):
                tables.add(node)
                reasons[node] = "its table has 8 bits, with a scale for each row"
            elif node in reasons:
                continue
            elif node.outputs[0] in doubts:
                reasons[node] = doubts[node.outputs[0]]
            elif not (reads_integers or form.throughout or isinstance(node.op, ops.Linear)):
                reasons[node] = READS_FLOATS
            elif not all(x in ranged for x in needing_ranges(node, integer)):
                reasons[node] = "it has no range, since no sample reached it"
            else:
                integer.add(node)
    return placement


def _rule_out(graph: Graph, form: Form, reasons: dict[Node, str]) -> set[Value]:
    """Add the reasons that need no data. Returns the tensors that can reach a layer in integers."""
    in_norm: set[Value] = set()
    exact: set[Value] = set()
    before_layer: set[Value] = set()
    for node in reversed(graph.nodes):
        is_cut = isinstance(node.op, ops.Cast) and node.op.dtype.is_integer
        is_counted = not (exact.isdisjoint(node.outputs) or isinstance(node.op, _MEASURING))
        is_part = isinstance(node.op, _IN_A_NORM) or node.op.only_moves
        if isinstance(node.op, _NORMALIZING) or (is_part and not in_norm.isdisjoint(node.outputs)):
            in_norm.update(node.operands)
            reasons[node] = "it is or feeds a normalization, which needs more than one scale"
        elif is_cut or is_counted or isinstance(node.op, ops.TensorRange):
            exact.update(node.operands)
            reasons[node] = "its results become sizes or indices"
        elif reason := _lack(node, form):
            reasons[node] = reason
        elif isinstance(node.op, ops.Linear) or not before_layer.isdisjoint(node.outputs):
            before_layer.update(node.operands)
    return before_layer


def _is_lookup(node: Node) -> bool:
    if node.op != ops.TensorGather() or not (table := node.inputs[0]).is_constant:
        return False
    return table.dtype is DType.FLOAT32 and table.rank == 2 and table.data.size >= _LEAST_TABLE


def _lack(node: Node, form: Form) -> str | None:
    op = node.op
    if node.is_quantized or any(isinstance(x.op, ops.Dequantize) for x in node.operands[:2]):
        return "as in the source, which is quantized there"
    if op.has_effects or op.graphs or not activations(node):
        return "it has no integer form"
    if any(x.dtype is not DType.FLOAT32 for x in (*data_operands(node), *node.outputs)):
        return "it has no integer form"
    if isinstance(op, ops.Linear) and not build.all_constant(*node.inputs[1:3]):
        return "its weights are not constant"
    if isinstance(op, GATED):
        parts = [ops.EltwiseMul(), ops.Sigmoid() if isinstance(op, SiLU) else ops.EltwiseAdd()]
        is_wanted = all(form.has_kernel(node, part) for part in parts)
    else:
        # Saturation does a clamp's work.
        is_wanted = isinstance(op, ops.Clamp) or form.has_kernel(node)
    if is_wanted:
        return None
    return f"{form.target.name} has no {'' if form.throughout else 'fast '}integer kernel for it"
