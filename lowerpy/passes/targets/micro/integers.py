"""Keep a quantized model in int8, in the forms that Vela maps to an Ethos-U where there are any."""

from typing import Any

import numpy as np

from lowerpy.ir import Array, DType, Node, Op, Quantization, Value, build, constant, ops
from lowerpy.ir.build import requantize
from lowerpy.ir.interpreter import Interpreter
from lowerpy.ir.quantization import (
    FIXED_RESULTS,
    bias_type,
    fixed_result,
    is_activation,
    shifted,
)
from lowerpy.passes.fuse.matching import again, operands
from lowerpy.passes.manager import Pass
from lowerpy.passes.operands import CONVERSIONS, data_operands, data_positions
from lowerpy.passes.quantization.storage import recoded
from lowerpy.passes.rules import Note, rule

INT8 = (DType.INT8,)
_LEVELS = np.arange(-128, 128, dtype=np.int8)
_WITH_INT16_KERNELS = (ops.Sigmoid, ops.Tanh, ops.TensorSoftmax, ops.AvgPool2D)
# The most operators that one function of an int8 tensor is looked for in.
_MAX_DEPTH = 12


def _symmetric(op: ops.Linear, x: Value, w: Value, bias: Value | None) -> tuple[Value, Any]:
    """int8 weights with a scale for each channel, and the bias to match.

    A channel that reaches at most 127 steps from the zero point keeps its numbers.
    """
    assert w.quant
    steps = w.data.astype(np.float32) - w.quant.spread(w.static_shape)[1]
    others = tuple(axis for axis in range(w.rank) if axis != op.output_axis)
    factors = np.maximum(abs(steps).max(others, keepdims=True) / 127, 1)
    quant = Quantization(w.quant.scale * factors.ravel(), 0, op.output_axis)
    if bias:
        real = bias.data * bias.quant.scale.astype(float) if bias.quant else bias.data
        dtype, own = bias_type(x, quant)
        bias = constant(own.quantize(real, dtype), dtype, own, bias.name)
    return constant(np.rint(steps / factors), DType.INT8, quant, w.name), bias


@rule(Op, quantized=True)
def compute_signed(op: Op, *inputs: Any, node: Node, note: Note) -> list[Value] | None:
    """op(uint8)  ->  uint8(op(int8)), with zero points that are 128 lower."""
    data = data_operands(node)
    if op.has_effects or op.graphs or isinstance(op, (*CONVERSIONS, ops.TensorReinterpret)):
        return None
    if not data or not all(is_activation(x, (DType.UINT8,)) for x in data):
        return None
    places = data_positions(node)
    signed = [recoded(x, DType.INT8) if x and at in places else x for at, x in enumerate(inputs)]
    if isinstance(op, ops.Linear):
        if not all(x.is_constant for x in inputs[1:3] if x):
            return None
        signed[1:3] = _symmetric(op, signed[0], *inputs[1:3])
        note(node, "its uint8 weights are rounded to symmetric int8")
    like = [
        y.type.with_dtype(DType.INT8, shifted(y, DType.INT8)) if y.quant else y
        for y in node.outputs
    ]
    return list(map(requantize, op.results(*signed, like=like), node.outputs))


@rule(ops.Quantize, quantized=True)
def quantize_by_way_of_int8(op: ops.Quantize, x: Value, *, node: Node) -> Value | None:
    """Quantize to uint8  ->  to int8, and a change of sign."""
    if op.dtype is not DType.UINT8 or x.dtype is DType.INT8 or not op.quant.per_tensor:
        return None
    return op(ops.Quantize(DType.INT8, shifted(node.output, DType.INT8))(x))


@rule(*_WITH_INT16_KERNELS, quantized=True)
def compute_in_int16(op: Op, x: Value, *, node: Node) -> Value | None:
    """f(int8)  ->  int8(f(int16)), for a result that is finer than the int8 kernel can give."""
    if not (x.quant and is_activation(x, INT8) and is_activation(node.output, INT8)):
        return None
    wide = ops.Quantize(DType.INT16, Quantization(x.quant.scale / 128))(x)
    quant = fixed_result(op, DType.INT16) if type(op) in FIXED_RESULTS else wide.quant
    return requantize(op(wide, like=wide.type.with_dtype(DType.INT16, quant)), node.output)


def _number(real: float) -> Value:
    return constant(127 * np.sign(real), DType.INT8, Quantization(abs(real) / 127))


def _along_line(q: Value, slope: float, offset: float, table: Array, y: Value) -> Value:
    """clip(q * slope + offset), where the product is exact."""
    assert q.quant and y.quant
    zero = q.quant.zero_point if slope > 0 else -1 - q.quant.zero_point
    exact = q.type.with_dtype(DType.INT8, Quantization(q.quant.scale * abs(slope), zero))
    z = ops.EltwiseMul()(q, _number(slope), like=exact)
    is_shifted = abs(offset) > y.quant.scale.item() / 100
    z = ops.EltwiseAdd()(z, _number(offset), like=y) if is_shifted else requantize(z, y)
    line = y.quant.quantize(q.quant.dequantize(_LEVELS) * slope + offset, DType.INT8)
    for pick, end in ((ops.EltwiseMax(), np.min), (ops.EltwiseMin(), np.max)):
        if end(line) != end(table):
            z = pick(z, constant(end(table), DType.INT8, y.quant))
    return z


def _tabulated(q: Value, results: Array, y: Value) -> Value:
    """The function with these real results for the levels of `q`, stored as `y` is."""
    assert q.quant and y.quant
    reals, step = q.quant.dequantize(_LEVELS), y.quant.scale.item()
    table = y.quant.quantize(np.nan_to_num(results), DType.INT8)
    between = (results > results.min()) & (results < results.max())
    if np.isfinite(results).all() and between.sum() > 1:
        slope, offset = np.polyfit(reals[between], results[between], 1)
        line = np.clip(reals * slope + offset, results.min(), results.max())
        if abs(line - results).max() < step / 100:
            return _along_line(q, slope, offset, table, y)
    places = build.cast(build.reinterpret(q, None), DType.INT32) + 128
    return ops.TensorGather()(constant(table, DType.INT8, y.quant), places)


@rule(ops.Unary, quantized=True)
def look_up_function(op: Op, q: Value, *, node: Node) -> Value | None:
    """f(int8)  ->  a table of its 256 results."""
    if not (q.quant and is_activation(q, INT8) and is_activation(node.output, INT8)):
        return None
    results = op.compute([q.quant.dequantize(_LEVELS)], [node.output])[0]
    return _tabulated(q, results, node.output)


def _at_each_level(x: Value, found: dict[Value, Any], depth: int = 0) -> Any:
    """`x` for each level of the int8 tensor that it is a function of, which goes into `found`."""
    if x not in found:
        found[x] = None
        if (number := build.scalar(x)) is not None:
            found[x] = np.array(number, x.dtype.numpy)
        elif x.quant and is_activation(x, INT8):
            found[x] = x.data.reshape(()) if x.is_constant and x.size == 1 else _LEVELS
        elif x.node and isinstance(x.op, ops.Eltwise | ops.Dequantize) and depth < _MAX_DEPTH:
            arrays = [_at_each_level(operand, found, depth + 1) for operand in x.node.inputs]
            if all(array is not None for array in arrays):
                found[x] = Interpreter().run_node(x.node, arrays)[0]
    return found[x]


@rule(ops.Quantize, quantized=True)
def keep_in_integers(op: ops.Quantize, x: Value, *, node: Node) -> Value | None:
    """quantize(f(dequantize(q)))  ->  f(q), whatever the result's scale."""
    if x.quant or x.node is None or x.uses > 1 or not is_activation(node.output, INT8):
        return None
    if isinstance(x.op, (*FIXED_RESULTS, ops.Pool2D, ops.ResizeBilinear)):
        sources = operands(x.node.inputs[0], ops.Dequantize, shared=True)
        if sources and is_activation(sources[0], INT8):
            return again(x.node, sources[0], *x.node.inputs[1:], like=node.output.type)
    found: dict[Value, Any] = {}
    results = _at_each_level(x, found) if isinstance(x.op, ops.Eltwise) else None
    varying = [q for q, array in found.items() if array is _LEVELS]
    if results is None or len(varying) != 1 or varying[0].shape != x.shape:
        return None
    return _tabulated(varying[0], results, node.output)


@rule(ops.TensorReduce, quantized=True)
def pool_for_maximum(op: ops.TensorReduce, x: Value, *, node: Node) -> Value | None:
    """The maximum over an image's height or width  ->  a pool, which Vela maps."""
    if op.func is not ops.ReduceFunc.MAX or x.rank != 4 or not {1, 2}.issuperset(op.axes):
        return None
    height, width = (x.static_shape[axis] if axis in op.axes else 1 for axis in (1, 2))
    return ops.MaxPool2D((height, width))(x) if x.quant and node.keeps_storage else None


PASS = Pass.of_rules(
    "stay-in-integers",
    "for micro, replace float islands by integer operators",
    [keep_in_integers, pool_for_maximum],
    exchanges=True,
)
