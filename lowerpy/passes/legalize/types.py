"""Rewrites that compute in another element type.

The results keep theirs, and no integer loses a bit.
"""

import functools
import itertools
import math
import operator
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from lowerpy.ir import DType, Graph, Node, Op, Quantization, Value, build, ops
from lowerpy.ir.build import cast, reinterpret
from lowerpy.ir.ops import ReduceFunc
from lowerpy.passes.operands import CONVERSIONS, data_operands, data_positions
from lowerpy.passes.ranges import FLOAT_BITS, INT32_MAX, only_picks, reach, terms_of
from lowerpy.passes.rules import Note, rule
from lowerpy.passes.simplify.identities import merged_cast
from lowerpy.passes.target import Target

F32, I32, I64 = DType.FLOAT32, DType.INT32, DType.INT64
# Smaller float16 constants are not worth an operator to unpack them.
LEAST_STORED_WEIGHTS = 256
_OTHER_FLOATS = (DType.FLOAT16, DType.BFLOAT16, DType.FLOAT64)
_TESTING = (ops.Comparison, ops.TensorArgReduce, ops.TensorNonZero)


def _with_data(node: Node, data: Sequence[Value]) -> tuple[Value, ...]:
    """The node's results on other data."""
    inputs, remaining = list(node.inputs), iter(data)
    for at in data_positions(node):
        inputs[at] = inputs[at] and next(remaining)
    return node.op.results(*inputs)


def _widened(x: Value) -> Value:
    if x.dtype is DType.FLOAT16 and x.is_constant and x.data.size >= LEAST_STORED_WEIGHTS:
        return ops.Dequantize()(x)
    return cast(x, F32) if x.dtype in _OTHER_FLOATS else x


def _widened_graph(graph: Graph) -> Graph:
    inputs = [
        Value(x.type.with_dtype(F32) if x.dtype in _OTHER_FLOATS else x.type, x.name)
        for x in graph.inputs
    ]
    outputs = graph.inline(*(cast(new, old.dtype) for new, old in zip(inputs, graph.inputs)))
    return Graph(inputs, map(_widened, outputs), graph.name, output_names=graph.output_names)


@rule(Op, quantized=True)
def compute_in_float32(op: Op, *inputs: Any, node: Node, note: Note) -> list[Value] | None:
    """op(float16 or float64)  ->  cast(op(float32))."""
    types = {x.dtype for x in (*node.operands, *node.outputs)}
    if (
        types.isdisjoint(_OTHER_FLOATS)
        or op.has_effects
        or isinstance(op, ops.Cast | ops.Dequantize)
    ):
        return None
    op = op.with_graphs([_widened_graph(graph) for graph in op.graphs])
    like = [y.type.with_dtype(F32) if y.dtype in _OTHER_FLOATS else y for y in node.outputs]
    results = build.in_float32(
        functools.partial(op.results, like=like), inputs, _OTHER_FLOATS, _widened
    )
    if DType.FLOAT64 in types:
        note(node, "computed in float32, for want of a float64 kernel")
    return [cast(result, y.dtype) for result, y in zip(results, node.outputs)]


@rule(Op)
def compute_in_other_integers(
    op: Op, *inputs: Any, node: Node, target: Target
) -> list[Value] | None:
    """op(x)  ->  cast(op(cast(x))), in a type that holds every value that can occur."""
    data = data_operands(node)
    if (
        not data
        or op.has_effects
        or op.graphs
        or isinstance(op, (*CONVERSIONS, ops.Linear, ops.MatMul))
    ):
        return None
    dtype = data[0].dtype
    if dtype.numpy.kind not in "iub" or dtype is DType.UINT64:
        return None
    is_exact_in_float = only_picks(op) or isinstance(op, _TESTING)
    if dtype is DType.BOOL and not (is_exact_in_float and target.has(op)):
        return None
    most = max(map(reach, data if is_exact_in_float else (*data, *node.outputs)))
    # Arithmetic in a wider type wraps to the same bits.
    carriers = (
        [I32] * (most <= INT32_MAX) + [F32] * (is_exact_in_float and most <= 2**FLOAT_BITS) + [I64]
    )
    carrier = next((carrier for carrier in carriers if target.has(op, carrier.label)), carriers[0])
    if carrier is dtype:
        return None
    results = _with_data(node, [cast(x, carrier) for x in data])
    return [cast(result, y.dtype) for result, y in zip(results, node.outputs)]


def _digits(x: Value, total: int, bits: int, carrier: DType) -> Iterator[tuple[int, Value]]:
    """Pairs (shift, digit) with x = sum(digit << shift) and |digit| < 2 << bits."""
    for shift in range((total - 1) // bits * bits, 0, -bits):
        # The estimate need not be exact: what it misses stays in x, for the next digit.
        digit = cast(cast(x, F32) * 2.0**-shift, x.dtype)
        x = x - _shifted(digit, shift)
        yield shift, cast(digit, carrier)
    yield 0, cast(x, carrier)


def _shifted(x: Value, shift: int) -> Value:
    return x * (np.ones((), x.dtype.numpy) << shift) if shift else x


def _joined(parts: Sequence[tuple[int, Value]], dtype: DType) -> Value:
    return functools.reduce(
        operator.add, (_shifted(cast(part, dtype), shift) for shift, part in parts)
    )


@rule(Op)
def compute_by_digits(op: Op, *inputs: Any, node: Node, target: Target) -> list[Value] | None:
    """op(x)  ->  sum(op(digit of x) << shift), for an op that only moves and adds integers."""
    data = data_operands(node)
    if not data or (dtype := data[0].dtype) not in (I32, I64) or (terms := terms_of(node)) is None:
        return None
    if target.kernels(node):
        return None
    carrier = F32 if dtype is I32 or (target.has(op, "f32") and not target.has(op, "i32")) else I32
    if not target.has(op, carrier.label) and dtype is I32:
        return None
    # A dynamic sum is taken to have no more terms than a gigabyte of int64 holds.
    spare = (terms - 1).bit_length() if isinstance(terms, int) else 27
    bits = min(FLOAT_BITS - 2, (31 if carrier is I32 else FLOAT_BITS) - 1 - spare)
    if bits < 1:
        return None
    total = max(map(reach, data)).bit_length() or 1
    places = zip(*(_digits(x, total, bits, carrier) for x in data))
    results = [(place[0][0], _with_data(node, [digit for _, digit in place])) for place in places]
    return [
        _joined([(shift, ys[at]) for shift, ys in results], dtype)
        for at in range(len(node.outputs))
    ]


@rule(ops.MatMul, ops.Linear)
def multiply_by_digits(
    op: ops.MatMul | ops.Linear, x: Value, w: Value, *rest: Any, node: Node
) -> Value | None:
    """An integer product  ->  float32 products of digits, each too small to round."""
    if not x.dtype.is_integer:
        return None
    plain: Op
    if isinstance(op, ops.MatMul):
        terms, plain, bias = build.static_size(x, -2 if op.transpose_a else -1), op, None
    else:
        terms = math.prod(w.static_shape) // build.static_size(w, op.output_axis)
        plain, bias, rest = op.replace(activation=None), rest[0], (None, *rest[1:])
    room = FLOAT_BITS - (terms - 1).bit_length()
    totals = [reach(x).bit_length() or 1, reach(w).bit_length() or 1]
    first, second = totals
    if first + second > room:
        second = min(second, room // 2 - 1)
        first = room - 2 - second
    if min(first, second) < 1:
        return None
    wide = I64 if x.dtype.bits > 32 else I32
    pairs = itertools.product(
        _digits(cast(x, wide), totals[0], first, F32),
        _digits(cast(w, wide), totals[1], second, F32),
    )
    parts = [(m + n, plain(a, b, *rest)) for (m, a), (n, b) in pairs if m + n < wide.bits]
    y = _joined(parts, wide)
    y = cast(y + cast(bias, wide) if bias else y, x.dtype)
    return build.activate(y, getattr(op, "activation", None))


@rule(ops.TensorReduce)
def find_maximum_by_digits(op: ops.TensorReduce, x: Value) -> Value | None:
    """max(int64)  ->  the float32 maximum, then twice that of what is left among the ties."""
    if op.func is not ReduceFunc.MAX or x.dtype is not I64:
        return None
    parts = []
    for _ in range(3):
        rounded = cast(x, F32)
        best = op(rounded)
        parts.append((0, cast(best, I64)))
        x = build.select(ops.EltwiseEqual()(rounded, best), x - parts[-1][1], -(2**62))
    return _joined(parts, I64)


def _is_rounded_for(x: Value, dtype: DType) -> bool:
    """Whether the floats are clip(round(...) + zero point): whole numbers that fit `dtype`."""
    for kind in (ops.EltwiseMin, ops.EltwiseMax, ops.EltwiseAdd):
        while x.node and isinstance(x.op, ops.Reshaping):
            x = x.node.inputs[0]
        if not (
            dtype.is_integer and x.node and isinstance(x.op, kind) and x.node.inputs[1].is_known
        ):
            return False
        x, numbers = x.node.inputs[0], x.node.inputs[1].data
        if not (numbers == np.clip(numbers, *dtype.bounds).round()).all():
            return False
    return isinstance(x.op, ops.EltwiseRound)


@rule(ops.Cast, ops.Dequantize)
def skip_carrier(op: Op, x: Value, *, node: Node) -> Value | None:
    """cast(cast(x))  ->  cast(x), for the casts that rewrites put between one op and the next."""
    if not (x.node and isinstance(x.op, ops.Cast)) or (source := x.node.inputs[0]).quant:
        return None
    dtype = node.output.dtype
    if source.dtype is not dtype and not x.dtype.is_float and source.dtype.bits < 32:
        return None  # Kernels take such a narrow type only to the carrier.
    # Rounding to a narrow float between two wide ops is no part of what they compute.
    only_rounds = x.dtype.is_float and (dtype is F32 or (source.dtype.is_float and dtype.is_float))
    comes_back = source.dtype is dtype and dtype.is_float and _is_rounded_for(source, x.dtype)
    return cast(source, dtype) if only_rounds or comes_back else merged_cast(x, dtype)


@rule(ops.TensorShape, quantized=True)
def measure_before_casts(op: Op, x: Value) -> Value | None:
    """shape(cast(x))  ->  shape(x), so that a cast which nothing else needs goes away."""
    return (
        op(x.node.inputs[0])
        if x.node and isinstance(x.op, ops.Cast | ops.TensorReinterpret)
        else None
    )


@rule(ops.Cast, quantized=True)
def cast_int8_by_quantizing(op: ops.Cast, x: Value, *, target: Target) -> Value | None:
    """A cast from or to int8  ->  a change of quantization at scale 1."""
    unit = Quantization(1)
    if x.quant or x.dtype is op.dtype:
        return cast(reinterpret(x, None), op.dtype)
    if not target.has(ops.Quantize(DType.INT8, unit), "qi8", "qu8"):
        return None
    if x.dtype is DType.INT8:
        real = ops.Dequantize()(reinterpret(x, unit))
        return cast(cast(real, I32) if op.dtype.numpy.kind == "u" else real, op.dtype)
    if op.dtype is DType.INT8:
        unsigned = reinterpret(cast(cast(x, I32) + 128, DType.UINT8), Quantization(1, 128))
        return reinterpret(ops.Quantize(DType.INT8, unit)(unsigned), None)
    return None


def index_positions(node: Node) -> list[int]:
    """Where the node has sizes or indices in a type other than int32."""
    op, data = node.op, data_positions(node)
    fine = (I32, I64) if isinstance(op, ops.TensorGather | ops.TensorGatherND) else (I32,)
    places = enumerate(node.inputs)
    found = [
        at
        for at, x in places
        if x and at not in data and x.dtype.is_integer and x.dtype not in fine
    ]
    return [] if not found or isinstance(op, ops.Linear) or op.has_effects or op.graphs else found


@rule(Op, quantized=True)
def narrow_indices(op: Op, *inputs: Any, node: Node) -> tuple[Value, ...]:
    """Sizes and indices  ->  int32. A bound of a slice may be past its range, and saturates."""
    narrowed = list(inputs)
    for at in index_positions(node):
        x = inputs[at]
        may_be_far = (
            isinstance(op, ops.TensorStridedSlice | ops.TensorOneHot) and reach(x) > INT32_MAX
        )
        narrowed[at] = cast(build.clip(x, -INT32_MAX, INT32_MAX) if may_be_far else x, I32)
    return node.rebuilt(*narrowed)
