"""C++ expressions for quantized elementwise ops. {0} and {1} stand for the operands."""

import math
from collections.abc import Callable

import numpy as np

from lowerpy.exporters.cpp.integer import tables
from lowerpy.exporters.cpp.integer.scaling import rescaled, scale, stored, zero
from lowerpy.ir import Array, DType, Node, ops
from lowerpy.ir.quantization import BYTES, SUMS

# Gives the name by which an expression can read a constant array.
Table = Callable[[Array], str]


def takes(node: Node) -> bool:
    kinds = ops.Unary | ops.EltwiseSquaredDifference
    return isinstance(node.op, kinds) and node.output.quant is not None


def formula(node: Node, table: Table) -> str | None:
    """None if the op's plain formula does for its stored values."""
    op, x, y = node.op, node.inputs[0], node.output
    if not (x.quant and y.quant) or isinstance(op, ops.TensorReinterpret):
        return None
    steps = [f"({{{at}}} - {zero(value)})" for at, value in enumerate(node.inputs)]
    ratio = scale(x) / scale(y)
    match op:
        case ops.Quantize() if ratio * 2**x.dtype.bits < 2**30:
            return stored(rescaled(steps[0], ratio), y)
        case ops.Clamp():
            return stored(rescaled(steps[0], ratio), y, op.bounds)
        case ops.LeakyReLU():
            below = rescaled(steps[0], scale(x) * float(np.float32(op.alpha)) / scale(y))
            return stored(f"({steps[0]} < 0 ? {below} : {rescaled(steps[0], ratio)})", y)
        case ops.PReLU():
            below = rescaled(" * ".join(steps), scale(x) * scale(node.inputs[1]) / scale(y))
            return stored(f"({steps[0]} < 0 ? {below} : {rescaled(steps[0], ratio)})", y)
        case ops.Unary() if x.dtype in BYTES:
            return f"{table(tables.of_bytes(node))}[std::uint8_t({{0}})]"
        case ops.Sigmoid() | ops.Tanh():
            return s_curve(isinstance(op, ops.Tanh), "{0}", scale(x), table)
        case ops.EltwiseMul():
            product = rescaled(" * ".join(steps), scale(x) * scale(node.inputs[1]) / scale(y))
            return stored(product, y, op.activation and op.activation.value)
        case ops.EltwiseAdd() | ops.EltwiseSub() | ops.EltwiseSquaredDifference():
            return _at_common_scale(node, steps)
    return None


def _at_common_scale(node: Node, steps: list[str]) -> str:
    """Both operands go to one fine scale, which leaves room for their sum or its square."""
    op, y = node.op, node.output
    is_wide = y.dtype is DType.INT16
    bits = (15 if is_wide else 20) if isinstance(op, SUMS) else (0 if is_wide else 7)
    common = 2 * max(map(scale, node.inputs))
    a, b = (rescaled(f"{n} * {2**bits}", scale(x) / common) for n, x in zip(steps, node.inputs))
    if not isinstance(op, SUMS):
        square = f"({a} - {b}) * ({a} - {b})"
        return stored(rescaled(square, common**2 / (4**bits * scale(y))), y)
    total = f"{a} {'+' if isinstance(op, ops.EltwiseAdd) else '-'} {b}"
    bounds = op.activation and op.activation.value
    return stored(rescaled(total, common / (2**bits * scale(y))), y, bounds)


def s_curve(is_tanh: bool, x: str, step: float, table: Table) -> str:
    """The sigmoid or hyperbolic tangent of an int16 expression, in steps of 2^-15."""
    if min(abs(math.log2(step) - power) for power in (-12, -12 + is_tanh)) < 1e-3:
        step = 2 ** round(math.log2(step))
    # Any coarser a step goes past the last knot at once.
    factor, shift = min(step * 3 * 2**12, 2**16), 0
    while factor <= 32767 / 2 and shift <= 30:
        factor, shift = 2 * factor, shift + 1
    argument = f"({x} * {int(factor)} + {2**shift // 2}) >> {shift}"
    return f"integer::s_curve<{str(is_tanh).lower()}>({argument}, {table(tables.sigmoid_knots())})"
