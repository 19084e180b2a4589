"""Rewrites that compute in another element type. The results keep theirs, and no integer loses a bit."""

import functools
import itertools
import math
import operator
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from lowerpy.ir import DType, Graph, Node, Op, Quantization, Size, Value, build, ops
from lowerpy.ir.build import cast
from lowerpy.ir.dims import product
from lowerpy.ir.ops import ReduceFunc
from lowerpy.passes.rules import rule
from lowerpy.passes.targets.rewrites.common import Note, reinterpret
from lowerpy.passes.targets.target import CONVERSIONS, Target, data_operands, data_positions

F32, I32, I64 = DType.FLOAT32, DType.INT32, DType.INT64
INT32_MAX = 2**31 - 1
# float32 holds every integer of this many bits.
FLOAT_BITS = 24
# Smaller float16 constants are not worth an operator to unpack them.
LEAST_STORED_WEIGHTS = 256
_OTHER_FLOATS = (DType.FLOAT16, DType.BFLOAT16, DType.FLOAT64)
_PLACING = (ops.EltwiseSelect, ops.TensorOneHot, ops.TensorUpdateSlice, ops.SpaceToBatch)
_PICKING = (ops.EltwiseMax, ops.EltwiseMin, ops.Clamp, ops.MaxPool2D, ops.TensorTopK)
_SIGNING = (ops.EltwiseAbs, ops.EltwiseNeg, ops.EltwiseSign)
_TESTING = (ops.Comparison, ops.TensorArgReduce, ops.TensorNonZero)


def _only_moves(op: Op) -> bool:
    return op.moves != slice(0) or isinstance(op, _PLACING)


def _only_picks(op: Op) -> bool:
    """Whether each result is one of the operands' elements, up to its sign."""
    is_extreme = isinstance(op, ops.TensorReduce) and op.func in (ReduceFunc.MAX, ReduceFunc.MIN)
    return is_extreme or _only_moves(op) or isinstance(op, _PICKING + _SIGNING)


def _terms(node: Any) -> Size | None:
    """How many elements at most go into one result, for an op that only moves and adds them."""
    op, x = node.op, node.inputs[0]
    if isinstance(op, ops.TensorReduce) and op.func is ReduceFunc.SUM:
        return product(x.shape[axis] for axis in op.axes)
    if isinstance(op, ops.TensorCumSum | ops.TensorScatterND):
        return x.shape[op.axis] if isinstance(op, ops.TensorCumSum) else product(x.shape[:-1])
    return 1 if _only_moves(op) else None


def reach(x: Value, depth: int = 8) -> int:
    """A bound on the magnitude of an integer or boolean value. Sizes fit int32."""
    if not x.dtype.is_integer:
        return 1 if x.dtype is DType.BOOL else 2**64
    if x.is_known:
        return max(-int(x.data.min(initial=0)), int(x.data.max(initial=0)))
    if x.contents is not None and None not in (entries := x.entries()):
        return max(abs(n) if isinstance(n, int) else INT32_MAX for n in entries)
    widest = x.dtype.bounds[1] + (x.dtype.bits < 32)
    # A negative number turns into a large one.
    may_wrap = x.dtype.numpy.kind == "u" and x.op and not _only_moves(x.op)
    return min(widest, _inferred_reach(x.node, depth - 1)) if x.node and depth and not may_wrap else widest


def _inferred_reach(node: Node, depth: int) -> int:
    op = node.op
    if isinstance(op, ops.TensorShape | ops.TensorArgReduce | ops.TensorNonZero):
        return INT32_MAX
    if isinstance(op, ops.TensorTopK) or op.has_effects or op.graphs:
        return 2**64
    reaches = (reach(x, depth) for x in data_operands(node))
    if _only_picks(op) or isinstance(op, ops.Cast | ops.TensorRange | ops.EltwiseDiv | ops.EltwiseFloorDiv):
        return max(reaches)
    if isinstance(op, ops.EltwiseAdd | ops.EltwiseSub | ops.EltwiseMul):
        return math.prod(reaches) if isinstance(op, ops.EltwiseMul) else sum(reaches)
    if isinstance(op, ops.EltwiseFloorMod):
        return reach(node.inputs[1], depth)
    terms = _terms(node)
    return 2**64 if terms is None else max(reaches) * (terms if isinstance(terms, int) else INT32_MAX)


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
    inputs = [Value(x.type.with_dtype(F32) if x.dtype in _OTHER_FLOATS else x.type, x.name) for x in graph.inputs]
    outputs = graph.inline(*(cast(new, old.dtype) for new, old in zip(inputs, graph.inputs)))
    return Graph(inputs, map(_widened, outputs), graph.name, output_names=graph.output_names)


@rule(Op, quantized=True)
def compute_in_float32(op: Op, *inputs: Any, node: Node, note: Note) -> list[Value] | None:
    """op(float16 or float64)  ->  cast(op(float32))."""
    types = {x.dtype for x in (*node.operands, *node.outputs)}
    if types.isdisjoint(_OTHER_FLOATS) or op.has_effects or isinstance(op, ops.Cast | ops.Dequantize):
        return None
    op = op.with_graphs([_widened_graph(graph) for graph in op.graphs])
    like = [y.type.with_dtype(F32) if y.dtype in _OTHER_FLOATS else y for y in node.outputs]
    results = op.results(*(x and _widened(x) for x in inputs), like=like)
    if DType.FLOAT64 in types:
        note(node, "computed in float32, for want of a float64 kernel")
    return [cast(result, y.dtype) for result, y in zip(results, node.outputs)]


@rule(Op)
def compute_in_other_integers(op: Op, *inputs: Any, node: Node, target: Target) -> list[Value] | None:
    """op(x)  ->  cast(op(cast(x))), in a type that holds every value that can occur."""
    data = data_operands(node)
    if not data or op.has_effects or op.graphs or isinstance(op, (*CONVERSIONS, ops.Linear, ops.MatMul)):
        return None
    dtype = data[0].dtype
    if dtype.numpy.kind not in "iub" or dtype is DType.UINT64:
        return None
    is_exact_in_float = _only_picks(op) or isinstance(op, _TESTING)
    if dtype is DType.BOOL and not (is_exact_in_float and target.has(op)):
        return None
    most = max(map(reach, data if is_exact_in_float else (*data, *node.outputs)))
    # Arithmetic in a wider type wraps to the same bits.
    carriers = [I32] * (most <= INT32_MAX) + [F32] * (is_exact_in_float and most <= 2**FLOAT_BITS) + [I64]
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
    return functools.reduce(operator.add, (_shifted(cast(part, dtype), shift) for shift, part in parts))


@rule(Op)
def compute_by_digits(op: Op, *inputs: Any, node: Node, target: Target) -> list[Value] | None:
    """op(x)  ->  sum(op(digit of x) << shift), for an op that only moves and adds integers."""
    data = data_operands(node)
    if not data or (dtype := data[0].dtype) not in (I32, I64) or (terms := _terms(node)) is None:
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
    return [_joined([(shift, ys[at]) for shift, ys in results], dtype) for at in range(len(node.outputs))]


@rule(ops.MatMul, ops.Linear)
def multiply_by_digits(op: Any, x: Value, w: Value, *rest: Any, node: Node) -> Value | None:
    """An integer product  ->  float32 products of digits, each too small to round."""
    if not x.dtype.is_integer:
        return None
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
        _digits(cast(x, wide), totals[0], first, F32), _digits(cast(w, wide), totals[1], second, F32)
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
    """Whether the floats are clip(round(...) + zero point), and so whole numbers that `dtype` holds."""
    for kind in (ops.EltwiseMin, ops.EltwiseMax, ops.EltwiseAdd):
        while x.node and isinstance(x.op, ops.Reshaping):
            x = x.node.inputs[0]
        if not (dtype.is_integer and x.node and isinstance(x.op, kind) and x.node.inputs[1].is_known):
            return False
        x, numbers = x.node.inputs[0], x.node.inputs[1].data
        if not (numbers == np.clip(numbers, *dtype.bounds).round()).all():
            return False
    return isinstance(x.op, ops.EltwiseRound)


@rule(ops.Cast, ops.Dequantize)
def merge_casts(op: Op, x: Value, *, node: Node) -> Value | None:
    """cast(cast(x))  ->  cast(x), where the first loses nothing, or only rounds to float16."""
    if not (x.node and isinstance(x.op, ops.Cast)) or (source := x.node.inputs[0]).quant:
        return None
    if source.dtype.is_float:
        is_safe = x.dtype.is_float and (x.dtype.bits > source.dtype.bits or node.output.dtype.is_float)
        is_safe |= node.output.dtype is source.dtype and _is_rounded_for(source, x.dtype)
    elif x.dtype.is_float:
        is_safe = reach(source) <= 2 ** (FLOAT_BITS if x.dtype.bits >= 32 else 8) or node.output.dtype is F32
    else:
        is_safe = x.dtype.numpy.kind == "i" and reach(source) <= x.dtype.bounds[1]
    is_progress = source.dtype is node.output.dtype or x.dtype.is_float or source.dtype.bits >= 32
    return cast(source, node.output.dtype) if is_safe and is_progress else None


@rule(ops.TensorShape, quantized=True)
def measure_before_casts(op: Op, x: Value) -> Value | None:
    """shape(cast(x))  ->  shape(x), so that a cast which nothing else needs goes away."""
    return op(x.node.inputs[0]) if x.node and isinstance(x.op, ops.Cast | ops.TensorReinterpret) else None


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
    found = [at for at, x in places if x and at not in data and x.dtype.is_integer and x.dtype not in fine]
    return [] if not found or isinstance(op, ops.Linear) or op.has_effects or op.graphs else found


@rule(Op, quantized=True)
def narrow_indices(op: Op, *inputs: Any, node: Node) -> tuple[Value, ...]:
    """Sizes and indices  ->  int32. A bound of a slice may be past its range, and saturates."""
    narrowed = list(inputs)
    for at in index_positions(node):
        x = inputs[at]
        may_be_far = isinstance(op, ops.TensorStridedSlice | ops.TensorOneHot) and reach(x) > INT32_MAX
        narrowed[at] = cast(build.clip(x, -INT32_MAX, INT32_MAX) if may_be_far else x, I32)
    return node.rebuilt(*narrowed)
