"""Turn dequantize, float op, quantize into one integer op with the source's scales."""

from collections import Counter

import numpy as np

from lowerpy.ir import DType, Graph, Node, Op, Quantization, TensorType, Value, constant, ops
from lowerpy.ir.quantization import (
    BIAS_SHARE,
    BYTES,
    MAX_MULTIPLIER,
    ResultScale,
    bias_type,
    fixed_result,
    is_activation,
    is_symmetric,
    multipliers,
    result_scale,
    shifted,
)
from lowerpy.passes.fuse.layers import fold_pad_into_same, with_activation
from lowerpy.passes.fuse.matching import again, operands, real, stored
from lowerpy.passes.manager import Context, Pass
from lowerpy.passes.operands import CONVERSIONS, data_positions
from lowerpy.passes.quantization import storage
from lowerpy.passes.quantization.storage import recoded
from lowerpy.passes.rules import rewrite, rule
from lowerpy.passes.target import Target


def _narrow(x: Value | None) -> Value | None:
    """The quantized value that `x` is dequantized from."""
    sources = operands(x, ops.Dequantize, shared=True) if x else ()
    return next((q for q in sources if q.quant and not q.quant.block), None)


def _byte_weights(layer: Node) -> Value | None:
    w = _narrow(layer.inputs[1])
    return w if w and w.dtype in BYTES else None


def _integer_bias(
    bias: Value | None, x: Value, weights: Quantization, channels: int
) -> Value | None:
    """The bias in steps of the accumulator, if it is constant and they fit."""
    dtype, quant = bias_type(x, weights)
    source = bias and stored(bias)
    if source and source.dtype is dtype and source.quant == quant and source.rank == 1:
        return source
    numbers = np.zeros(channels) if bias is None else real(bias)
    if numbers is None or not (quant.scale > 0).all():
        return None
    steps = np.rint(numbers.ravel().astype(np.float64) / quant.scale)
    if not abs(steps).max() < BIAS_SHARE * dtype.bounds[1]:
        return None
    return constant(steps, dtype, quant, source.name if source else "")


def _integer_layer(
    op: ops.Linear, layer: Node, result: TensorType, preferred: DType
) -> Value | None:
    x, w = _narrow(layer.inputs[0]), _byte_weights(layer)
    if not (x and w and w.quant and w.is_constant and _is_as_wide(x, result)):
        return None
    if not (w.quant.per_tensor or (is_symmetric(w) and w.quant.axis == op.output_axis)):
        return None
    # int8 kernels take no zero point on weights, and uint8 kernels only one scale.
    if not is_symmetric(w):
        weight_type = DType.UINT8
    else:
        weight_type = preferred if w.quant.per_tensor and x.dtype in BYTES else DType.INT8
    dtype = weight_type if x.dtype in BYTES else x.dtype
    bias = _integer_bias(layer.inputs[2], x, w.quant, w.static_shape[op.output_axis])
    if bias is None:
        return None
    like = result.with_dtype(dtype, shifted(result, dtype))
    y = again(layer, recoded(x, dtype), recoded(w, weight_type), bias, *layer.inputs[3:], like=like)
    assert y.node
    factors = multipliers(y.node)
    return y if factors.min() > 0 and factors.max() < MAX_MULTIPLIER else None


def _is_as_wide(x: Value, result: TensorType) -> bool:
    return is_activation(x, BYTES if result.dtype in BYTES else (result.dtype,))


def _integer_op(node: Node, result: TensorType, dtype: DType) -> Value | None:
    inputs, quant = list(node.inputs), shifted(result, dtype)
    rule = result_scale(node.op)
    for at in data_positions(node):
        q = _narrow(inputs[at])
        if q is None or not _is_as_wide(q, result):
            return None
        inputs[at] = recoded(q, dtype)
        if rule is ResultScale.SAME and inputs[at].quant != quant:
            return None
    if rule is ResultScale.FIXED and quant != fixed_result(node.op, dtype):
        return None
    return again(node, *inputs, like=result.with_dtype(dtype, quant))


def _may_have_integer_form(op: Op, target: Target) -> bool:
    return target.has(op) and not (op.has_effects or op.graphs or isinstance(op, CONVERSIONS))


def _type_for(op: Op, result: TensorType, preferred: DType, target: Target) -> DType:
    """The type to compute in: the preferred one, unless the target has the op only in int8."""
    if result.dtype not in BYTES:
        return result.dtype
    return DType.INT8 if target.has(op, "qi8") and not target.has(op, "qu8") else preferred


def _clamp_in_layer(clamp: Node, result: TensorType, context: Context) -> Value | None:
    """A clamp between two equal quantizations, as the activation of the integer op before it."""
    q = _narrow(clamp.inputs[0])
    if (
        q is None
        or not _is_as_wide(q, result)
        or q.quant != shifted(result, q.dtype)
        or clamp.inputs[0].uses > 1
    ):
        return None
    fused = with_activation(q, clamp.op.fused, context) if isinstance(clamp.op, ops.Clamp) else None
    return fused and recoded(fused, result.dtype)


def _preferred_type(weights: list[Value], target: Target) -> DType:
    """The type of the target's faster kernels, unless most of the weights need the other."""
    favours_uint8 = target.prefers.byte_type is DType.UINT8
    for_uint8 = sum(is_activation(w) and (favours_uint8 or not is_symmetric(w)) for w in weights)
    return DType.UINT8 if 2 * for_uint8 > len(weights) else DType.INT8


def make_integer_ops(graph: Graph, context: Context) -> Counter[str]:
    target = context.target
    layers = (node for node in graph.nodes if isinstance(node.op, ops.Linear))
    weights = list(filter(None, map(_byte_weights, layers)))
    preferred = _preferred_type(weights, target)

    @rule(ops.Quantize, quantized=True)
    def make_integer_op(op: ops.Quantize, y: Value, *, node: Node) -> Value | None:
        """quantize(op(dequantize(a), ...))  ->  op(a, ...), where the target is better off so."""
        result, maker = node.output.type, y.node
        if maker is None or y.uses > 1 or maker.is_quantized or len(maker.outputs) > 1:
            return None
        if not is_activation(result, target.prefers.activations):
            return None
        if isinstance(maker.op, ops.Clamp) and (fused := _clamp_in_layer(maker, result, context)):
            return fused
        if isinstance(maker.op, ops.Linear):
            integer = _integer_layer(maker.op, maker, result, preferred)
        elif not _may_have_integer_form(maker.op, target):
            return None
        else:
            integer = _integer_op(maker, result, _type_for(maker.op, result, preferred, target))
        if not (integer and integer.node and target.wants_integer(integer.node)):
            return None
        return recoded(integer, op.dtype)

    @rule(ops.Quantize, quantized=True)
    def quantize_to_preferred_type(op: ops.Quantize, x: Value, *, node: Node) -> Value | None:
        """Quantize to the type that the kernels take.

        The change back goes wherever a Dequantize follows.
        """
        if x.quant or op.dtype is preferred or not is_activation(node.output) or not weights:
            return None
        q = ops.Quantize(preferred, shifted(node.output, preferred))(x)
        q.name = node.output.name
        return op(q)

    rules = [quantize_to_preferred_type, *storage.HOISTING, make_integer_op, *storage.SINKING]
    return rewrite(graph, [*rules, fold_pad_into_same], context)


PASS = Pass.per_graph(
    "make-integer",
    "turn each QDQ pattern into an integer operator",
    make_integer_ops,
    exchanges=True,
)
