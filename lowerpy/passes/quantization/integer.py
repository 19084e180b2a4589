"""Turn dequantize, float op, quantize into one integer op with the source's scales."""

from collections import Counter

import numpy as np

from lowerpy.ir import Array, DType, Graph, Node, Quantization, TensorType, Value, constant, ops
from lowerpy.passes.fuse.layers import fold_pad_into_same, with_activation
from lowerpy.passes.fuse.matching import again, operands, real, stored
from lowerpy.passes.manager import Context
from lowerpy.passes.quantization import storage
from lowerpy.passes.quantization.storage import BYTES, is_bytes, recoded, shifted
from lowerpy.passes.rules import rewrite, rule

_LAYERS = (ops.Conv2D, ops.DepthwiseConv2D, ops.TransposedConv2D, ops.FullyConnected)
_FREE_SCALE = (
    ops.EltwiseAdd,
    ops.EltwiseSub,
    ops.EltwiseMul,
    ops.MatMul,
    ops.LeakyReLU,
    ops.HardSwish,
    ops.ReLU,
    ops.ReLU6,
)
_SAME_SCALE = (ops.AvgPool2D, ops.ResizeBilinear)
# These kernels write one fixed quantization, given here for int8.
_FIXED_SCALE = {
    ops.Sigmoid: Quantization(1 / 256, -128),
    ops.TensorSoftmax: Quantization(1 / 256, -128),
    ops.Tanh: Quantization(1 / 128, 0),
}
# LiteRT's integer kernels for these are outside XNNPACK, and 5 to 500 times slower than a detour through float.
_OUTSIDE_XNNPACK = (ops.ReLU, ops.ReLU6, ops.HardSwish, ops.AvgPool2D, ops.TensorSoftmax, ops.MatMul)
# Kernels rescale by a fixed-point multiplier, which XNNPACK needs below this.
_MAX_MULTIPLIER = 256


def is_symmetric(w: Value) -> bool:
    """Whether 8-bit weights have, as int8, no zero point."""
    return w.dtype in BYTES and not shifted(w, DType.INT8).zero_point.any()


def _narrow(x: Value | None) -> Value | None:
    """The 8-bit value that `x` is dequantized from."""
    sources = operands(x, ops.Dequantize, shared=True) if x else ()
    return next((q for q in sources if q.quant and q.dtype in BYTES and not q.quant.block), None)


def _integer_bias(bias: Value | None, scales: Array, channels: int) -> Value | None:
    """The bias in steps of the accumulator, if it is constant and they fit 32 bits."""
    quant = Quantization(scales)
    source = bias and stored(bias)
    if source and source.dtype is DType.INT32 and source.quant == quant and source.rank == 1:
        return source
    numbers = np.zeros(channels) if bias is None else real(bias)
    if numbers is None:
        return None
    steps = np.rint(numbers.ravel().astype(np.float64) / scales)
    return constant(steps, DType.INT32, quant, source.name if source else "") if abs(steps).max() < 2**30 else None


def _integer_layer(layer: Node, result: TensorType, preferred: DType) -> Value | None:
    assert isinstance(layer.op, ops.Linear) and result.quant
    x, w = map(_narrow, layer.inputs[:2])
    if not (x and x.quant and is_bytes(x) and w and w.quant and w.is_constant):
        return None
    if not (w.quant.per_tensor or (is_symmetric(w) and w.quant.axis == layer.op.output_axis)):
        return None
    # int8 kernels take no zero point on weights, and uint8 kernels only one scale.
    dtype = DType.UINT8 if not is_symmetric(w) else preferred if w.quant.per_tensor else DType.INT8
    scales = x.quant.scale * w.quant.scale
    if not (scales > 0).all() or scales.max() >= _MAX_MULTIPLIER * result.quant.scale.item():
        return None
    if (bias := _integer_bias(layer.inputs[2], scales, w.static_shape[layer.op.output_axis])) is None:
        return None
    like = result.with_dtype(dtype, shifted(result, dtype))
    return again(layer, recoded(x, dtype), recoded(w, dtype), bias, *layer.inputs[3:], like=like)


def _integer_op(node: Node, result: TensorType, preferred: DType) -> Value | None:
    op = node.op
    dtype = DType.INT8 if isinstance(op, ops.MatMul) else preferred
    count = 1 if isinstance(op, _SAME_SCALE) else len(node.inputs)
    sources = [q for q in map(_narrow, node.inputs[:count]) if q and is_bytes(q)]
    if len(sources) != count:
        return None
    inputs, quant = [recoded(q, dtype) for q in sources], shifted(result, dtype)
    if isinstance(op, _SAME_SCALE):
        fits = inputs[0].quant == quant
    elif type(op) in _FIXED_SCALE:
        fits = shifted(result, DType.INT8) == _FIXED_SCALE[type(op)]
    else:
        fits = isinstance(op, _FREE_SCALE) or (isinstance(op, ops.TensorReduce) and op.func is ops.ReduceFunc.MEAN)
    return again(node, *inputs, *node.inputs[count:], like=result.with_dtype(dtype, quant)) if fits else None


def _clamp_in_layer(clamp: Node, result: TensorType, context: Context) -> Value | None:
    """A clamp between two equal quantizations, as the activation of the integer op before it."""
    q = _narrow(clamp.inputs[0])
    if q is None or not is_bytes(q) or q.quant != shifted(result, q.dtype) or clamp.inputs[0].uses > 1:
        return None
    fused = with_activation(q, clamp.op.fused, context) if isinstance(clamp.op, ops.Clamp) else None
    return fused and recoded(fused, result.dtype)


def _is_outside_xnnpack(y: Value) -> bool:
    """Whether XNNPACK lacks the integer op that makes `y`, or refuses the ratios of its scales."""
    if not (y.node and y.quant and isinstance(y.op, ops.Arithmetic)):
        return isinstance(y.op, _OUTSIDE_XNNPACK)
    a, b = (x.quant.scale.item() for x in y.node.inputs)
    scales, least = ([a * b], 2**-16) if isinstance(y.op, ops.EltwiseMul) else ([a, b], 2**-10)
    return not all(least <= scale / y.quant.scale.item() < _MAX_MULTIPLIER for scale in scales)


@rule(ops.Quantize, quantized=True)
def rescale_through_float(op: ops.Quantize, q: Value) -> Value | None:
    """requantize(q)  ->  quantize(dequantize(q)), which is as fast in LiteRT and rounds as the source does."""
    return op(ops.Dequantize()(q)) if q.quant and is_bytes(q) and op.quant != shifted(q, op.dtype) else None


def _preferred_type(weights: list[Value], context: Context) -> DType:
    """The type of the target's faster kernels, unless most of the weights need the other."""
    # onert's int8 convolution is several times slower than its uint8 one. Elsewhere int8 is the faster.
    favours_uint8 = context.target.name == "onert"
    for_uint8 = sum(is_bytes(w) and (favours_uint8 or not is_symmetric(w)) for w in weights)
    return DType.UINT8 if 2 * for_uint8 > len(weights) else DType.INT8


def make_integer_ops(graph: Graph, context: Context) -> Counter[str]:
    weights = [w for node in graph.nodes if isinstance(node.op, _LAYERS) and (w := _narrow(node.inputs[1]))]
    preferred, for_litert = _preferred_type(weights, context), context.target.name == "litert"

    @rule(ops.Quantize, quantized=True)
    def make_integer_op(op: ops.Quantize, y: Value, *, node: Node) -> Value | None:
        """quantize(op(dequantize(a), ...))  ->  op(a, ...)."""
        result = node.output.type
        if y.node is None or y.uses > 1 or y.node.is_quantized or not is_bytes(result):
            return None
        if isinstance(y.op, ops.Clamp) and (fused := _clamp_in_layer(y.node, result, context)):
            return fused
        if isinstance(y.op, _LAYERS):
            integer = _integer_layer(y.node, result, preferred)
        elif isinstance(y.op, (*_FREE_SCALE, *_SAME_SCALE, *_FIXED_SCALE, ops.TensorReduce)):
            integer = _integer_op(y.node, result, preferred)
        else:
            return None
        if integer is None or (for_litert and _is_outside_xnnpack(integer)):
            return None
        return recoded(integer, op.dtype)

    @rule(ops.Quantize, quantized=True)
    def quantize_to_preferred_type(op: ops.Quantize, x: Value, *, node: Node) -> Value | None:
        """Quantize to the type that the kernels take. The change back goes wherever a Dequantize follows."""
        if x.quant or op.dtype is preferred or not is_bytes(node.output) or not weights:
            return None
        q = ops.Quantize(preferred, shifted(node.output, preferred))(x)
        q.name = node.output.name
        return op(q)

    rules = [quantize_to_preferred_type, *storage.HOISTING, make_integer_op, *storage.SINKING]
    fired = rewrite(graph, [*rules, fold_pad_into_same])
    if for_litert:
        # XNNPACK widens int8 constants once, and uint8 ones on every call.
        fired += rewrite(graph, [storage.store_weights_as_int8, storage.skip_lossless_step])
        fired += rewrite(graph, [rescale_through_float])
    return fired
