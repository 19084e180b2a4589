"""Fuse chains of elementwise ops into single loops."""

from collections.abc import Callable, Sequence

import numpy as np

from lowerpy.exporters.cpp.integer import formulas
from lowerpy.exporters.native import loops
from lowerpy.exporters.native.memory import View, c_type, literal
from lowerpy.exporters.native.program import Program
from lowerpy.ir import Activation, Array, DType, Graph, Node, Op, Value, ops

# A loop reads about this many tensors at most, since they all have to be alive together.
MAX_OPERANDS = 6

# {0}, {1} and {2} are the operands, and {T} is the result's type, to which the whole is converted.
FORMULAS: dict[type[Op], str] = {
    ops.EltwiseAdd: "{0} + {1}",
    ops.EltwiseSub: "{0} - {1}",
    ops.EltwiseMul: "{0} * {1}",
    ops.EltwiseDiv: "divide({0}, {1})",
    ops.EltwiseFloorDiv: "floor_divide({0}, {1})",
    ops.EltwiseFloorMod: "floor_mod({0}, {1})",
    ops.EltwiseMax: "maximum({0}, {1})",
    ops.EltwiseMin: "minimum({0}, {1})",
    ops.EltwisePow: "power({0}, {1})",
    ops.EltwiseAtan2: "std::atan2({0}, {1})",
    ops.EltwiseAnd: "{0} & {1}",
    ops.EltwiseOr: "{0} | {1}",
    ops.EltwiseBitXor: "{0} ^ {1}",
    ops.EltwiseRightShift: "shift_right({0}, {1})",
    ops.EltwiseEqual: "std::equal_to()({0}, {1})",
    ops.EltwiseNotEqual: "std::not_equal_to()({0}, {1})",
    ops.EltwiseLess: "std::less()({0}, {1})",
    ops.EltwiseLessEqual: "std::less_equal()({0}, {1})",
    ops.EltwiseGreater: "std::greater()({0}, {1})",
    ops.EltwiseGreaterEqual: "std::greater_equal()({0}, {1})",
    ops.EltwiseSelect: "{0} ? {1} : {2}",
    ops.EltwiseAbs: "{0} <= 0 ? 0 - {0} : {0}",
    ops.EltwiseNeg: "-{0}",
    ops.EltwiseSign: "{0} > 0 ? {T}(1) : {0} < 0 ? {T}(-1) : {0}",
    ops.EltwiseNot: "!{0}",
    ops.EltwiseExp: "exponential({0})",
    ops.EltwiseLog: "std::log({0})",
    ops.EltwiseSqrt: "std::sqrt({0})",
    ops.EltwiseSin: "std::sin({0})",
    ops.EltwiseCos: "std::cos({0})",
    ops.EltwiseFloor: "std::floor({0})",
    ops.EltwiseRound: "std::nearbyint({0})",
    ops.Tanh: "hyperbolic_tangent({0})",
    ops.Sigmoid: "1 / (1 + exponential(-{0}))",
    ops.PReLU: "{0} < 0 ? {0} * {1} : {0}",
    ops.Cast: "convert<{T}>({0})",
    ops.TensorReinterpret: "{0}",
    ops.Dequantize: "convert<{T}>({0})",
    ops.Quantize: "{0}",
}
# The library's power is slow, and keeps a loop from using vector instructions.
_POWERS = {2: "{0} * {0}", 3: "{0} * {0} * {0}"}


def takes(node: Node) -> bool:
    return type(node.op) in FORMULAS or formulas.takes(node)


def groups(graph: Graph) -> list[list[Node]]:
    """The nodes in order, with elementwise ones grouped where only the last result is kept."""
    consumers, outputs = graph.consumers(), set(graph.outputs)
    last_of: dict[Node, Node] = {}
    members: dict[Node, list[Node]] = {}
    reads: dict[Node, set[Value]] = {}
    for node in reversed(graph.nodes):
        last = node
        if takes(node) and node.output not in outputs:
            ends = {last_of[consumer] for consumer in consumers.get(node.output, ())}
            end = ends.pop() if len(ends) == 1 else node
            # A result that is broadcast would be computed many times over.
            if (
                takes(end)
                and end.output.shape == node.output.shape
                and len(reads.get(end, ())) < MAX_OPERANDS
            ):
                last = end
        last_of[node] = last
        members.setdefault(last, []).append(node)
        reads.setdefault(last, set()).difference_update(node.outputs)
        reads[last].update(x for x in node.operands if not x.is_constant)
    return [group[::-1] for group in reversed(members.values())]


def lower(program: Program, group: Sequence[Node], read: Callable[[Value], View]) -> View:
    names: dict[Value, str] = {}
    operands: list[View] = []
    statements: list[str] = []
    tables: list[View] = []

    def table(data: Array) -> str:
        tables.append(program.table(data))
        return f"t{len(tables) - 1}"

    def name(x: Value) -> str:
        if x not in names and x.is_known and x.size == 1 and x.dtype is not DType.FLOAT16:
            names[x] = f"({text})" if (text := literal(x.data.item(), x.dtype))[0] == "-" else text
        elif x not in names:
            names[x] = f"x{len(operands)}"
            operands.append(read(x))
        return names[x]

    for node in group:
        kind, names[node.output] = c_type(node.output.dtype), f"v{len(statements)}"
        if integer := formulas.formula(node, table):
            program.headers.add("fixed.h")
        formula = (integer or _formula(node)).format(*map(name, node.inputs), T=kind)
        statements.append(f"const {kind} {names[node.output]} = {formula};")
    if any(node.output.dtype is DType.FLOAT16 for node in group):
        program.headers.add("half.h")
    result = program.like(group[-1].output)
    program.allow_overwriting(result, operands)
    loops.loop(program, result, operands, statements, names[group[-1].output], tables)
    return result


def _formula(node: Node) -> str:
    op, x, y = node.op, node.inputs[0], node.output
    formula = FORMULAS[type(op)]
    if isinstance(op, ops.EltwisePow) and node.inputs[1].is_known and node.inputs[1].size == 1:
        formula = _POWERS.get(node.inputs[1].data.item(), formula)
    if isinstance(op, ops.Recode) and x.quant:
        formula = "(float({}) - {}) * {}".format("{0}", *_zero_and_scale(x))
    if isinstance(op, ops.Quantize):
        formula = "quantize<{{T}}>({}, {}, {})".format(formula, *_zero_and_scale(y))
    activation: Activation | None = getattr(op, "activation", None)
    if activation is Activation.TANH:
        return f"hyperbolic_tangent({formula})"
    if activation:
        low, high = activation.value
        formula = f"maximum<{{T}}>({formula}, {int(low)})"
        return formula if high == np.inf else f"minimum<{{T}}>({formula}, {int(high)})"
    return formula


def _zero_and_scale(value: Value) -> list[str]:
    assert value.quant
    return [
        literal(numbers.item(), DType.FLOAT32)
        for numbers in (value.quant.zero_point, value.quant.scale)
    ]
