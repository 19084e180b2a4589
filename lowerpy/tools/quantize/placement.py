"""Decide which nodes compute in integers, and say why the others do not."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from lowerpy.ir import DType, Graph, Model, Node, Value, build, ops
from lowerpy.ir.quantization import ResultScale, result_scale
from lowerpy.passes.operands import data_operands
from lowerpy.tools.quantize.form import Form
from lowerpy.tools.quantize.prepare import GATED, SiLU

_NORMALIZING = (ops.EltwiseRsqrt, ops.EltwiseSqrt, ops.Standardize, ops.RMSNorm, ops.InstanceNorm)
_IN_A_NORM = (ops.Arithmetic, ops.TensorReduce, ops.EltwiseSquare, ops.EltwiseSquaredDifference)
# The scales of a smaller table would take much of what its bytes save.
_LEAST_TABLE = 4096

KEPT = "kept by --keep-float"

# Why a node must stay in float, given the nodes before it that do not; or nothing.
Objection = Callable[[Node, set[Node]], str | None]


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


def place(model: Model, form: Form, objection: Objection) -> Placement:
    placement = Placement(set(), set(), {})
    for graph in model.all_graphs():
        _place_graph(graph, form, objection, placement)
    return placement


def _place_graph(graph: Graph, form: Form, objection: Objection, placement: Placement) -> None:
    integer, tables, reasons = placement
    in_norm: set[Value] = set()
    before_layer: set[Value] = set()
    for node in reversed(graph.nodes):
        is_part = isinstance(node.op, _IN_A_NORM) or node.op.only_moves
        if isinstance(node.op, _NORMALIZING) or (is_part and not in_norm.isdisjoint(node.outputs)):
            in_norm.update(node.operands)
            reasons[node] = "part of a normalization, which needs more than one scale"
        elif reason := _lack(node, form):
            reasons[node] = reason
        elif isinstance(node.op, ops.Linear) or not before_layer.isdisjoint(node.outputs):
            before_layer.update(node.operands)

    def reads_integers(node: Node) -> bool:
        return all(x.node in integer if x.node else x in before_layer for x in activations(node))

    for node in graph.nodes:
        if _is_lookup(node) and objection(node, integer) != KEPT:
            tables.add(node)
            reasons[node] = "its table has 8 bits, with a scale for each row"
        elif reason := objection(node, integer) or reasons.get(node):
            reasons[node] = reason
        elif isinstance(node.op, ops.Linear) or form.throughout or reads_integers(node):
            integer.add(node)
        else:
            reasons[node] = "it reads a float tensor, and rounding that would gain no time"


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
