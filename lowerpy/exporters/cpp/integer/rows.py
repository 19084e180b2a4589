"""Quantized softmax, means and sums, and the recurrent layers."""

import math
from typing import Any

import numpy as np

from lowerpy.exporters.cpp import recurrent, reductions
from lowerpy.exporters.cpp.generator import Generator, Lowering
from lowerpy.exporters.cpp.integer import formulas, layers, tables
from lowerpy.exporters.cpp.integer.scaling import rescaled, scale, scaling, stored, zero
from lowerpy.exporters.native import loops
from lowerpy.exporters.native.memory import View
from lowerpy.exporters.native.program import Program
from lowerpy.ir import Array, DType, Node, Quantization, TensorType, Value, ops
from lowerpy.ir.quantization import fixed_point

# What an LSTM's gates take, and the step of what they give.
_GATE, _OPENING = TensorType(DType.INT16, (), Quantization(2**-12)), 2**-15


def softmax(program: Program, node: Node[ops.TensorSoftmax], x: View) -> View | None:
    if not node.output.quant:
        return None
    x, y = loops.dense(program, x), program.like(node.output)
    step = scale(node.inputs[0]) * float(np.float32(node.op.beta))
    if x.dtype is DType.INT16:
        powers = tables.knots(lambda at: np.exp(at.astype(float)), 10, 32767)
        inverses = tables.knots(lambda at: 1 / (1 + at), 1, -32768)
        settings = [*fixed_point(step * 65535 / 10), *map(program.table, (powers, inverses))]
    else:
        settings = [program.table(tables.softmax_powers(step))]
    program.allow_overwriting(y, [x])
    sizes = x.size // x.shape[-1], x.shape[-1]
    program.call("integer_rows.h", "integer::softmax", *sizes, *settings, x, y)
    return y


def total(program: Program, node: Node[ops.TensorReduce], x: View) -> View | None:
    source, result, op = node.inputs[0], node.output, node.op
    if not result.quant or op.func not in (ops.ReduceFunc.MEAN, ops.ReduceFunc.SUM):
        return None
    count = math.prod(x.shape[axis] for axis in op.axes)
    multiplier, shift = map(int, fixed_point(scale(source) / scale(result)))
    if op.func is ops.ReduceFunc.MEAN:
        bits = min(count.bit_length() - 1, 31 + shift)
        multiplier, shift = (multiplier << bits) // count, shift - bits
    sums = reductions.combine(program, "Sum", x, op.axes, DType.INT32)
    steps = f"integer::rescale<std::int32_t>(x0 - {zero(source) * count}, {multiplier}, {shift})"
    program.headers.add("fixed.h")
    loops.loop(program, y := program.like(result), [sums], [], stored(steps, result))
    return y


def _gate_sums(generator: Generator, x: View, source: Value, w: Value, bias: Value | None) -> View:
    y = generator.new(DType.INT16, (x.shape[0], w.static_shape[0]))
    each = layers.factors(source, w, scale(_GATE))
    scaled = scaling(generator, each, _GATE, wide=x.dtype is DType.INT16)
    layers.product(generator, x, zero(source), layers.Weights.of(w, bias), y, scaled)
    return y


def lstm(
    generator: Generator, node: Node[ops.SequenceLSTM], x: View, *operands: Any
) -> View | None:
    source, *rest = node.inputs
    if not source.quant:
        return None
    hidden, cell = rest[17:19]
    knots = [generator.table(tables.sigmoid_knots())]

    def curve(is_tanh: bool, x: str, step: float) -> str:
        return formulas.s_curve(is_tanh, x, step, lambda _: "t0")

    def step(x: View, h: View, c: View) -> None:
        gates = []
        for index in range(4):
            driven = _gate_sums(generator, x, source, rest[index], rest[11 + index])
            fed_back = _gate_sums(generator, h, hidden, rest[4 + index], None)
            opening = curve(index == 2, stored("x0 + x1", _GATE), scale(_GATE))
            loops.loop(generator, driven, [driven, fed_back], [], opening, knots)
            gates.append(driven)
        kept = stored(rescaled("x1 * x3", _OPENING), _GATE)
        admitted = stored(rescaled("x0 * x2", _OPENING**2 / scale(cell)), _GATE)
        limit = min(int(node.op.cell_clip / scale(cell)), 32767)
        low, high = (-limit, limit) if node.op.cell_clip > 0 else DType.INT16.bounds
        new_cell = f"integer::bounded<std::int32_t>({kept} + {admitted}, {low}, {high})"
        loops.loop(generator, c, [*gates[:3], c], [], new_cell)
        squashed = curve(True, "x0", 2 ** round(math.log2(scale(cell))))
        shown = stored(rescaled(f"{squashed} * x1", _OPENING**2 / scale(hidden)), hidden)
        loops.loop(generator, h, [c, gates[3]], [], shown, knots)

    return recurrent.over_time(generator, node, loops.dense(generator, x), operands[17:19], step)


def svdf(generator: Generator, node: Node[ops.SVDF], x: View, *operands: Any) -> View | None:
    source, feature, time, _, state = node.inputs
    if not source.quant:
        return None

    def factor(a: Value, b: Value, result: Value) -> Array:
        return np.asarray(np.float32(scale(a)) * np.float32(scale(b)) / np.float32(scale(result)))

    (filters, length), y = time.static_shape, generator.like(node.output)
    features = generator.new(state.dtype, (x.shape[0], filters))
    scaled = scaling(generator, factor(source, feature, state), state)
    weights = layers.Weights.of(feature, None)
    layers.product(generator, loops.dense(generator, x), zero(source), weights, features, scaled)
    generator.call(
        "integer_rows.h",
        "integer::filter_memory",
        *(x.shape[0], filters, node.op.rank, length),
        *(features, operands[3], zero(state), operands[1], operands[2]),
        # The integer kernels of LiteRT and TFLite Micro both leave the activation out.
        scaling(generator, factor(state, time, node.output), node.output),
        y,
    )
    return y


LOWERINGS: list[Lowering] = [
    (ops.TensorSoftmax, softmax),
    (ops.TensorReduce, total),
    (ops.SequenceLSTM, lstm),
    (ops.SVDF, svdf),
]
