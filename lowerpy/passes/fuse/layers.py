"""Fold scales, biases, activations and padding into the layers beside them."""

import numpy as np

from lowerpy.ir import (
    Activated,
    Activation,
    Array,
    DType,
    Node,
    Op,
    Quantization,
    Value,
    build,
    constant,
    ops,
)
from lowerpy.ir.constants import computed
from lowerpy.passes.fuse.algebra import AFFINE, Affine, is_moderate
from lowerpy.passes.fuse.matching import Trail, again, number, operands, real, stored
from lowerpy.passes.fuse.matmul import SMALL
from lowerpy.passes.manager import Context
from lowerpy.passes.rules import rule

# Beside a layer with more weights, a step on its input costs too little to be worth rewriting them
# all.
_MAX_WEIGHTS_FOR_INPUT = 2**20
# A larger shift of the input would cancel against the bias and take digits with it.
_MAX_INPUT_SHIFT = 1024
_ACTIVATED = (ops.Linear, ops.Pool2D, ops.Arithmetic)
_FEATURES = (ops.Linear, ops.GELU, ops.HardSwish, ops.Clamp, ops.Sigmoid, ops.Tanh)


def scale_weights(w: Value, factors: Array, axis: int) -> Value | None:
    """w * factors along `axis`, unless shared weights get copied or narrow ones changed."""
    source = stored(w)
    if source is None or (max(w.uses, source.uses) > 1 and source.data.size > SMALL):
        return None
    spread = factors.astype(np.float32).reshape(-1, *[1] * (w.rank - axis - 1))
    data, quant = source.data, source.quant
    if source.dtype is DType.FLOAT32:
        return constant(computed(np.multiply, data, spread), name=source.name)
    if (
        quant is None
        or quant.block
        or not (quant.scale.min() * abs(spread) >= np.finfo(np.float32).tiny).all()
    ):
        return None
    # Kernels take a scale for each channel only with symmetric int8 weights, and only those can
    # change sign.
    symmetric = source.dtype is DType.INT8 and not quant.zero_point.any()
    if factors.size > 1 and not (symmetric and (quant.per_tensor or quant.axis == axis)):
        return None
    if (factors < 0).any():
        if not symmetric or data.min() == -128:
            return None
        data = computed(np.multiply, data, np.sign(spread).astype(np.int8))
    quant = Quantization(
        quant.scale * abs(factors), quant.zero_point, axis if factors.size > 1 else quant.axis
    )
    scaled = constant(data, source.dtype, quant, source.name)
    return scaled if w is source else ops.Dequantize()(scaled)


def _bias(layer: Node) -> Array | None:
    """A layer's bias as one real number for each channel, if it is constant."""
    bias, channels = layer.inputs[2], layer.output.shape[-1]
    data = np.zeros(1) if bias is None else real(bias)
    return (
        np.broadcast_to(data.ravel(), channels)
        if data is not None and isinstance(channels, int)
        else None
    )


def _activation(op: Op) -> Activation | None:
    return op.activation if isinstance(op, Activated) else None


@rule(*AFFINE)
def fold_affine_into_layer(op: Op, *inputs: Value, node: Node) -> Value | None:
    """layer(x, w, b) * s + t  ->  layer(x, w * s, b * s + t), with one s and t for each channel."""
    if (affine := Affine.of(node)) is None:
        return None
    trail = Trail.behind(affine.x)
    layer = trail.source.node
    if not (layer and isinstance(layer.op, ops.Linear) and operands(trail.source, ops.Linear)):
        return None
    if (
        affine.axis not in (None, trail.follow(trail.source.rank - 1))
        or (bias := _bias(layer)) is None
    ):
        return None
    x, w, old_bias, *rest = layer.inputs
    if affine.scales and (w := scale_weights(w, affine.scale, layer.op.output_axis)) is None:
        return None
    new_bias = (
        constant(bias * affine.scale + affine.shift, DType.FLOAT32)
        if old_bias or affine.shifts
        else None
    )
    y = trail.replay(again(layer, x, w, new_bias, *rest, like=trail.source))
    return build.activate(y, _activation(op))


@rule(ops.Conv2D, ops.DepthwiseConv2D, ops.TransposedConv2D, ops.FullyConnected)
def fold_affine_into_next_layer(
    op: ops.Linear, x: Value, w: Value, *others: Value, node: Node
) -> Value | None:
    """layer(x * s + t, w, b)  ->  layer(x, w * s, b + w @ t). With padding, x + t / s stays."""
    trail = Trail.behind(x)
    affine = Affine.behind(trail.source)
    if not affine.steps or not build.all_constant(w) or w.data.size > _MAX_WEIGHTS_FOR_INPUT:
        return None
    if affine.axis is not None and (
        trail.follow(affine.axis) != x.rank - 1 or x.shape[-1] != w.shape[-1]
    ):
        return None
    bias, left = others[0], affine._replace(scale=np.ones(1), shift=np.zeros(1))
    if affine.shifts and _sees_no_padding(op, x, w) and (known := _bias(node)) is not None:
        if abs(affine.shift).max() > _MAX_INPUT_SHIFT:
            return None
        shifted = np.moveaxis(w.data * affine.shift, op.output_axis, 0)
        bias = constant(known + shifted.reshape(len(known), -1).sum(1), DType.FLOAT32)
    elif affine.shifts:
        if (
            not affine.scales
            or not affine.scale.all()
            or not is_moderate(affine.shift / affine.scale)
        ):
            return None
        left = left._replace(shift=affine.shift / affine.scale)
    scaled = scale_weights(w, affine.scale, w.rank - 1) if affine.scales else w
    return scaled and again(node, trail.replay(left.built()), scaled, bias, *others[1:])


def _sees_no_padding(op: Op, x: Value, w: Value) -> bool:
    """Whether every result sums over the whole filter."""
    if isinstance(op, ops.Convolution):
        plain = not isinstance(op, ops.TransposedConvolution)
        window = op.window(w.shape)
        return plain and (
            set(window) == {1}
            if op.padding == "same"
            else not np.any(op.pads(x.shape[1:-1], window))
        )
    return True


@rule(*AFFINE)
def merge_affine(op: Op, *inputs: Value, node: Node) -> Value | None:
    """(x * a + b) * c + d  ->  x * (a * c) + (b * c + d), where that takes fewer ops."""
    if (step := Affine.of(node)) is None:
        return None
    whole = step.extended()
    # Scalar arithmetic often computes sizes or indices, where a last digit decides how the result
    # is rounded.
    if whole.axis is None and not isinstance(Trail.behind(whole.x).source.op, _FEATURES):
        return None
    needed = max(whole.scales + whole.shifts, _activation(op) is not None)
    return whole.built(_activation(op)) if needed < whole.steps else None


@rule(ops.EltwiseMul, ops.EltwiseDiv)
def scale_before_matmul(op: Activated, *inputs: Value, node: Node) -> Value | None:
    """(a @ b) * s  ->  (a * s) @ b, unless a is the larger.

    From there, s may reach a dense layer.
    """
    affine = Affine.of(node)
    if affine is None or affine.axis is not None or op.activation or not affine.x.node:
        return None
    match operands(affine.x, ops.MatMul):
        case (a, b) if not (
            a.is_constant or affine.x.node.is_quantized or isinstance(a.op, ops.Dequantize)
        ):
            growth = affine.x.size - a.size
            if not isinstance(growth, int) or growth >= 0:
                return again(affine.x.node, affine._replace(x=a).built(), b)
    return None


def with_activation(x: Value, activation: Activation | None, context: Context) -> Value | None:
    """activation(x), computed by the layer that makes `x`, if that can take it."""
    trail = Trail.behind(x)
    y = trail.source
    if not (activation and y.node and operands(y, _ACTIVATED) and (y.quant or y.dtype.is_float)):
        return None
    fused = again(y.node, *y.node.inputs, op=y.node.op.replace(activation=activation), like=y)
    supports = context.target.supports
    return (
        trail.replay(fused)
        if fused.node and (supports(fused.node) or not supports(y.node))
        else None
    )


@rule(ops.Clamp, quantized=True)
def fuse_activation(op: ops.Clamp, x: Value, *, node: Node, context: Context) -> Value | None:
    """relu(layer(x))  ->  layer(x) with a fused activation."""
    return with_activation(x, op.fused, context) if x.type == node.output.type else None


@rule(ops.Conv2D, ops.DepthwiseConv2D, ops.Conv3D, ops.MaxPool2D, quantized=True)
def fold_pad_into_same(op: ops.Windowed, x: Value, *weights: Value, node: Node) -> Value | None:
    """layer(pad(x))  ->  layer(x) with "same" padding, where the amounts come to that."""
    if op.padding == "same" or not (padded := operands(x, ops.TensorConstantPad, shared=True)):
        return None
    source, amounts, fill = padded
    filler = 0.0 if fill is None else number(fill)
    if isinstance(op, ops.MaxPool2D):
        window, harmless = op.window, filler == -np.inf or (filler == 0 and is_nonnegative(source))
    else:
        window, harmless = op.window(weights[0].shape), filler == 0  # type: ignore[attr-defined]
    if not harmless or source.quant != x.quant:
        return None
    pads = amounts.data.reshape(-1, 2)
    same = op.replace(padding="same")
    total = pads[1:-1] + op.pads(x.shape[1:-1], window)
    if pads[[0, -1]].any() or not np.array_equal(total, same.pads(source.shape[1:-1], window)):
        return None
    return again(node, source, *weights, op=same, like=node.output)


def is_nonnegative(x: Value) -> bool:
    if x.quant and (x.quant.zero_point == x.dtype.bounds[0]).all():
        return True
    rectified = x.op and (_activation(x.op) or getattr(x.op, "fused", None))
    return rectified in (Activation.RELU, Activation.RELU6)


@rule(ops.FullyConnected, quantized=True)
def drop_reshape_before_dense(
    op: ops.FullyConnected, x: Value, *weights: Value, node: Node
) -> Value | None:
    """dense(reshape(x))  ->  dense(x), since a dense layer makes its own rows."""
    source = operands(x, ops.Reshaping)[:1]
    if op.keep_dims or not source or source[0].rank < 2 or source[0].shape[-1] != x.shape[-1]:
        return None
    return again(node, *source, *weights, like=node.output)


@rule(ops.Reshaping, quantized=True)
def drop_reshape_after_dense(
    op: Op, y: Value, *shape: Value, node: Node, context: Context
) -> Value | None:
    """reshape(dense(x))  ->  dense(x) with keep_dims, where the reshape restores x's axes."""
    if not (y.node and isinstance(y.op, ops.FullyConnected)) or y.uses > 1:
        return None
    kept = y.op.replace(keep_dims=True)
    x, w, bias = y.node.inputs
    if x.shape[-1:] != w.shape[1:] or node.output.shape != (*x.shape[:-1], y.shape[-1]):
        return None
    dense = kept(x, w, bias, like=y)
    assert dense.node
    dense.node.origin = y.node.origin
    return dense if context.target.supports(dense.node) else None


RULES = [
    fold_affine_into_layer,
    fold_affine_into_next_layer,
    merge_affine,
    scale_before_matmul,
    fuse_activation,
    fold_pad_into_same,
    drop_reshape_before_dense,
    drop_reshape_after_dense,
]
