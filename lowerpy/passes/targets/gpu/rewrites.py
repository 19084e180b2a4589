"""Rewrites into the forms that the accelerator takes and computes rightly."""

from typing import Any

import numpy as np

from lowerpy.ir import Activated, Composite, DType, Node, Op, Value, build, ops
from lowerpy.ir.build import ints
from lowerpy.ir.quantization import BYTES
from lowerpy.passes.legalize import indexing, quantized
from lowerpy.passes.rules import Note, rule
from lowerpy.passes.targets.gpu.images import RANK, raised

_PICKING = (ops.TensorReduce, ops.TensorArgReduce, ops.EmbeddingLookup)


@rule(ops.TensorSqueeze, ops.TensorUnsqueeze, quantized=True)
def reshape_for_squeeze(op: Op, x: Value, *, node: Node) -> Value:
    """squeeze or unsqueeze  ->  reshape."""
    return build.reshape(x, node.output.static_shape)


def _spans(node: Node[ops.TensorStridedSlice]) -> list[range]:
    """The indices that a slice with one entry for each axis takes along each."""
    x, *bounds = node.inputs
    index = node.op.index(*(vector.ints() for vector in bounds))
    taken = [range(size)[at] for size, at in zip(x.static_shape, index)]
    return [span if isinstance(span, range) else range(span, span + 1) for span in taken]


@rule(ops.TensorStridedSlice, quantized=True)
def slice_forwards(op: ops.TensorStridedSlice, x: Value, *bounds: Value, node: Any) -> Value | None:
    """Any slice  ->  one of rank 4 with plain bounds, reversed where it ran backwards."""
    if op.ellipsis_mask or op.new_axis_mask or bounds[0].size != x.rank or x.rank > RANK:
        return None
    taken = [range(1)] * (RANK - x.rank) + _spans(node)
    backwards = tuple(axis for axis, span in enumerate(taken) if span.step < 0 and len(span) > 1)
    steps = [abs(span.step) if len(span) > 1 else 1 for span in taken]
    starts, lengths = [min(span[0], span[-1]) for span in taken], list(map(len, taken))
    if max(steps) == 1:
        y = ops.TensorSlice()(raised(x), ints(starts), ints(lengths))
    else:
        stops = [max(span[0], span[-1]) + 1 for span in taken]
        y = ops.TensorStridedSlice()(raised(x), ints(starts), ints(stops), ints(steps))
    return build.reshape(ops.TensorReverse(backwards)(y) if backwards else y, node.output.shape)


@rule(ops.TensorBroadcast, quantized=True)
def broadcast_by_tiling(op: Op, x: Value, shape: Value, *, node: Node) -> Value:
    """broadcast(x)  ->  tile(x)."""
    x = build.with_rank(x, node.output.rank)
    counts = [new // old for new, old in zip(node.output.static_shape, x.static_shape)]
    return ops.TensorTile()(x, ints(counts))


@rule(ops.TensorGather, quantized=True)
def gather_by_vector(op: ops.TensorGather, x: Value, indices: Value, *, node: Node) -> Value | None:
    """Gather  ->  by a vector of int32, and a reshape."""
    if op.batch_dims:
        return None
    flat = build.flattened(build.cast(indices, DType.INT32))
    return build.reshape(op(x, flat), node.output.shape)


@rule(ops.TensorSoftmax)
def scale_before_softmax(op: ops.TensorSoftmax, x: Value) -> Value:
    """softmax(x, beta)  ->  softmax(x * beta)."""
    return op.replace(beta=1.0)(x * op.beta)


@rule(ops.MatMul, quantized=True)
def broadcast_batches(op: Op, a: Value, b: Value, *, node: Node) -> tuple[Value, ...]:
    """a @ b  ->  the same, on operands that both have the result's batch axes."""
    batch = node.output.shape[:-2]
    return node.rebuilt(*(build.broadcast(x, batch + x.shape[-2:]) for x in (a, b)))


@rule(ops.FullyConnected)
def multiply_by_computed_weights(
    op: ops.FullyConnected, x: Value, w: Value, bias: Value | None, *, node: Node
) -> Value:
    """FullyConnected  ->  x @ w.T + bias."""
    y = ops.MatMul(transpose_b=True)(build.reshape(x, [-1, w.shape[1]]), w)
    return build.reshape(build.activate(y + bias if bias else y, op.activation), node.output.shape)


@rule(Activated, quantized=True)
def clamp_afterwards(op: Activated, *inputs: Any, node: Node) -> Value:
    """A fused activation  ->  an operator of its own, at the same scale."""
    (y,) = node.rebuilt(*inputs, op=op.replace(activation=None))
    return build.activate(y, op.activation)


@rule(ops.EltwiseSelect)
def select_in_full(op: Op, condition: Value, *choices: Value, node: Node) -> Value:
    """select(c, a, b)  ->  the same, where a and b are constant scalars or do not broadcast."""
    shape = (1,) * (RANK - node.output.rank) + node.output.shape
    a, b = (
        build.as_scalar(x) if x.is_constant and x.size == 1 else build.broadcast(raised(x), shape)
        for x in choices
    )
    return build.reshape(op(raised(condition), a, b), node.output.shape)


@rule(ops.TensorReverse, quantized=True)
def reverse_by_gathering(op: ops.TensorReverse, x: Value) -> Value:
    """reverse  ->  a gather along each axis."""
    for axis in op.axes:
        x = ops.TensorGather(axis)(x, ints(range(build.static_size(x, axis))[::-1]))
    return x


@rule(ops.TensorArgReduce)
def find_largest_negative(op: ops.TensorArgReduce, x: Value) -> Value:
    """argmin(x)  ->  argmax(-x)."""
    return op.replace(func=ops.ReduceFunc.MAX)(-x)


@rule(ops.TensorCumSum)
def sum_forwards(op: ops.TensorCumSum, x: Value) -> Value:
    """A reversed or exclusive cumsum  ->  a plain one, of flipped or shifted elements."""
    x = build.flipped(x, op.axis, op.reverse)
    if op.exclusive:
        x = build.pad(x, [(int(axis == op.axis), 0) for axis in range(x.rank)])
        x = build.slice_axis(x, op.axis, None, -1)
    y = x if x.shape[op.axis] == 1 else ops.TensorCumSum(op.axis)(x)
    return build.flipped(y, op.axis, op.reverse)


@rule(ops.EltwisePow)
def restore_sign(op: Op, base: Value, exponent: Value) -> Value:
    """x ** e  ->  |x| ** e, negated where x is negative and e is odd."""
    flips = build.cast(build.less(base, 0), base.dtype) * (exponent % 2)
    return op(ops.EltwiseAbs()(base), exponent) * (1 - flips * 2)


@rule(ops.TensorScatterND)
def scatter_to_known_places(op: Op, indices: Value, *rest: Value) -> Any:
    """ScatterND to distinct constant places  ->  a gather."""
    rows = indices.data.reshape(-1, build.static_size(indices, -1))
    is_distinct = len(np.unique(rows, axis=0)) == len(rows)
    return indexing.scatter_by_gathering.function(op, indices, *rest) if is_distinct else None


@rule(ops.TransposedConv2D, quantized=True)
def crop_full_result(
    op: ops.TransposedConv2D, x: Value, w: Value, bias: Any, _: Any, *, node: Node
) -> Value:
    """SAME padding  ->  VALID, and a slice."""
    shape = node.output.static_shape
    cuts = [before for before, _ in op.pads(shape[1:3], op.window(w.static_shape))]
    y = op.replace(padding="valid")(x, w, bias, like=node.output)
    return ops.TensorSlice()(y, ints([0, *cuts, 0]), ints(shape))


@rule(ops.Dequantize)
def widen_by_casting(op: Op, x: Value) -> Value:
    """dequantize(float16)  ->  cast(float16)."""
    return build.cast(x, DType.FLOAT32)


@rule(
    ops.Eltwise,
    ops.Linear,
    ops.Windowed,
    ops.MatMul,
    ops.Scan,
    Composite,
    *_PICKING,
    quantized=True,
)
def compute_bytes_in_float(op: Op, *inputs: Any, node: Node, note: Note) -> Any:
    """op(int8)  ->  quantize(op(dequantize(int8))). The accelerator cannot widen int16."""
    if any(x.dtype is DType.INT16 for x in (*node.operands, *node.outputs)):
        return None
    return quantized.compute_in_float.function(op, *inputs, node=node, note=note)


@rule(ops.TensorReinterpret, quantized=True)
def reinterpret_by_arithmetic(op: ops.TensorReinterpret, x: Value) -> Value | None:
    """Bytes under another scale  ->  their stored numbers as floats, and back."""
    if x.dtype not in BYTES or not all(q.per_tensor for q in (x.quant, op.quant) if q):
        return None
    steps = ops.Dequantize()(x) if x.quant else build.cast(x, DType.FLOAT32)
    if x.quant:
        steps = ops.EltwiseRound()(steps / x.quant.scale.item()) + x.quant.zero_point.item()
    if op.quant is None:
        return build.cast(steps, x.dtype)
    real = (steps - op.quant.zero_point.item()) * op.quant.scale.item()
    return ops.Quantize(x.dtype, op.quant)(real)


@rule(ops.TensorTopK, quantized=True)
def keep_on_the_cpu(op: Op, x: Value, k: Value, *, node: Node) -> list[Value] | None:
    """TopK  ->  the same at rank 5, which the accelerator declines instead of miscomputing."""
    if x.rank > RANK:
        return None
    results = node.rebuilt(build.with_rank(x, RANK + 1), k)
    return [build.squeeze(y, range(RANK + 1 - x.rank)) for y in results]
