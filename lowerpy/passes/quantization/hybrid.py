"""Turn dynamically quantized products into hybrid operators: float data and int8 weights."""

import numpy as np

from lowerpy.ir import Array, DType, Node, Op, Quantization, Value, build, constant, ops
from lowerpy.ir.ops.integer import ConvInteger, DynamicQuantize, MatMulInteger
from lowerpy.ir.quantization import BYTES
from lowerpy.passes.fuse.matching import Trail, as_view, operands
from lowerpy.passes.manager import Pass
from lowerpy.passes.quantization import narrow
from lowerpy.passes.quantization.four_bit import lowest_and_step
from lowerpy.passes.quantization.storage import recoded
from lowerpy.passes.rules import rule
from lowerpy.passes.target import Target


def _factors(value: Value, depth: int = 2) -> list[Value]:
    parts = operands(value, ops.EltwiseMul, shared=True) if depth else ()
    return [factor for part in parts for factor in _factors(part, depth - 1)] or [value]


def _before_quantizing(q: Value, zero_point: Value) -> tuple[Value, Value] | None:
    """The floats that `q` stands for and their scale, if it was quantized at run time."""
    trail = Trail.behind(q, shared=True)
    node = trail.source.node
    if node and isinstance(node.op, DynamicQuantize):
        stored, scale, zero = node.outputs
        if stored is trail.source and zero is Trail.behind(zero_point, shared=True).source:
            return trail.replay(node.inputs[0]), scale
    return None


def _rounded(x: Value) -> Value:
    """`x` rounded as the source rounds it, but left in float."""
    _, step = lowest_and_step(x, range(x.rank))
    return ops.EltwiseRound()(x / step) * step


def _hybrid_layer(op: ops.Conv2D, x: Value, w: Value) -> Value:
    """op(x, w) for per-channel int8 weights, with x rounded as the source rounds it."""
    assert w.quant
    grouped = op.groups(x, w) > 1
    if grouped and w.shape[-1] == 1:
        # XNNPACK has no hybrid depthwise kernel, and widens these few weights once.
        depthwise = ops.DepthwiseConv2D(**op.attributes)
        return depthwise(_rounded(x), ops.Dequantize()(as_view(build.transpose(w, (3, 1, 2, 0)))))
    if grouped:
        return op(_rounded(x), ops.Dequantize()(w))
    if not w.quant.zero_point.any():
        return op(x, w)
    # Hybrid kernels take no zero point, and x . (w - z) = x . w - z * (x . ones).
    ones = constant(np.ones((1, *w.static_shape[1:])), DType.INT8, Quantization(1))
    offsets = -w.quant.zero_point * w.quant.scale
    y = op(x, constant(w.data, w.dtype, Quantization(w.quant.scale), w.name))
    return y + op(x, ones) * (offsets if np.ptp(offsets) else offsets[0])


def _ggml_product(x: Value, w: Value) -> Value:
    """The same product on Q8_0 weights, with the very integers that the source multiplies.

    GGML would round each block of the data anew, to 127 steps of its largest element. So each row
    is moved below 127, and each block ends in a 127 that meets a weight of 0.
    """
    assert w.quant
    outputs, width, held = len(w.data), w.static_shape[-1], narrow.BLOCK - 1
    blocks, matrix = -(-width // held), w.data.reshape(outputs, width)
    spaced: Array = np.pad(matrix, [(0, 0), (0, -width % held)]).reshape(outputs, blocks, held)
    spaced = np.pad(spaced, [(0, 0), (0, 0), (0, 1)]).reshape(outputs, -1)
    stored = narrow.Q8_BLOCKS.stored(spaced, np.ones((outputs, blocks)), w.name)

    rows = build.reshape(x, [-1, width])
    _, step = lowest_and_step(rows, range(2))
    integers = ops.EltwiseRound()(rows / step)
    offsets = build.reduce(ops.ReduceFunc.MAX, integers, [1]) - 127
    data = build.reshape(narrow.widened(integers - offsets, -width % held), [-1, held])
    data = build.reshape(build.pad(data, [(0, 0), (0, 1)], 127), [-1, spaced.shape[1]])
    y = ops.FullyConnected()(data, stored) + offsets * matrix.sum(1)
    if w.quant.zero_point.any():
        y = y - build.reduce(ops.ReduceFunc.SUM, integers, [1]) * w.quant.zero_point
    scales = w.quant.scale
    y = y * step * scales if np.ptp(scales) else y * (step * scales[0])
    return build.reshape(y, (*x.shape[:-1], outputs), x)


def _hybrid_product(x: Value, w: Value, target: Target) -> Value:
    """The product of the last axis of `x` with a filter of one cell.

    The source takes one range for all of x. So does a hybrid convolution of one image, whereas a
    hybrid dense layer takes one for each row and so rounds otherwise. The stride, along an axis of
    length 1, changes nothing but keeps XNNPACK from making a dense layer of it.
    """
    if narrow.takes_ggml_bytes(target, w):
        return _ggml_product(x, w)
    column = build.reshape(x, (1, -1, 1, w.shape[-1]))
    return build.reshape(
        _hybrid_layer(ops.Conv2D(stride=(1, 2)), column, w), (*x.shape[:-1], w.shape[0]), x
    )


def _takes_each_cell(op: ops.Conv2D) -> bool:
    return op.stride == (1, 1) and (isinstance(op.padding, str) or not np.any(op.padding))


@rule(ops.EltwiseMul)
def make_hybrid(op: Op, a: Value, b: Value, *, node: Node, target: Target) -> Value | None:
    """float(integer product of dynamic_quantize(x) and w) * scales  ->  a hybrid layer on x."""
    factors = _factors(node.output)
    for factor in factors:
        for sums in operands(factor, ops.Cast):
            trail = Trail.behind(sums)
            product = trail.source.node
            if product and isinstance(product.op, MatMulInteger | ConvInteger):
                others = [other for other in factors if other is not factor]
                y = _in_floats(product, trail, others, target)
                return y if y and y.type.may_equal(node.output.type) else None
    return None


def _in_floats(product: Node, trail: Trail, factors: list[Value], target: Target) -> Value | None:
    """The product's result, at the end of `trail`, times `factors`."""
    q, w, q_zero, w_zero = product.inputs
    dynamic = [_before_quantizing(q, q_zero), _before_quantizing(w, w_zero)]
    for _, scale in filter(None, dynamic):
        if scale not in factors:
            return None
        factors.remove(scale)
    if dynamic[0] is None or min(q.rank, w.rank) < 2:
        return None
    x, is_matmul = dynamic[0][0], isinstance(product.op, MatMulInteger)
    y = product.output
    if dynamic[1] and is_matmul:
        y = ops.MatMul()(_rounded(x), _rounded(dynamic[1][0]))
    elif build.all_constant(w) and w.dtype in BYTES and (w.rank == 2 or not is_matmul):
        if (zero_points := build.per_channel(w_zero, w, -1 if is_matmul else 0)) is None:
            return None
        scales, axis = np.ones(len(zero_points), np.float32), trail.follow(y.rank - 1)
        if factors and axis is not None:
            found = build.per_channel(factors[0], trail.replay(y), axis)
            if found is not None and (found > 0).all():
                scales, factors = found, factors[1:]
        if is_matmul:
            w = as_view(build.unsqueeze(build.transpose(w, (1, 0)), [1, 2]))
        w = recoded(
            constant(w.data, w.dtype, Quantization(scales, zero_points), w.name), DType.INT8
        )
        x = x if target.prefers.rounds_hybrid_data else _rounded(x)
        layer = ops.Conv2D(**product.op.attributes)
        is_product = is_matmul or (w.shape[1:] == (1, 1, x.shape[-1]) and _takes_each_cell(layer))
        y = _hybrid_product(x, w, target) if is_product else _hybrid_layer(layer, x, w)
    else:
        return None
    y = trail.replay(y)
    for factor in factors:
        y = y * factor
    return y


PASS = Pass.of_rules(
    "make-hybrid",
    "turn dynamic quantization into hybrid operators",
    [make_hybrid],
    exchanges=True,
)
