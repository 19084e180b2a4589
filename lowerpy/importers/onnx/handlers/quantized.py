"""Quantized models: QDQ, QLinear and dynamic.

ONNX's integers are plain, and each operator brings their scales. Where those are constant they
become part of the tensor's type, so that passes can make integer operators of what lies between.
"""

from functools import partial
from typing import Annotated, Any

import numpy as np

from lowerpy.errors import Unsupported
from lowerpy.importers.onnx.handlers import convolutions, matrices
from lowerpy.importers.onnx.handlers.windows import (
    Geometry,
    Sliding,
    padded_by,
    run_time_pads,
    sliding,
)
from lowerpy.importers.onnx.operands import given, per_channel
from lowerpy.importers.onnx.registry import MICROSOFT, Ints, handles
from lowerpy.importers.onnx.tensors import UINT2, element_type, stored_type
from lowerpy.ir import DType, Quantization, Value, build, constant, dims, ops
from lowerpy.ir.build import iota, length
from lowerpy.ir.folding import folded
from lowerpy.ir.op import normalize_axis, require
from lowerpy.ir.ops.integer import (
    ConvInteger,
    DynamicQuantize,
    MatMulInteger,
    centred,
    exact_convolution,
    rounded_to,
)

_FLOAT = DType.FLOAT32
_LEAST_SCALE = 1e-30  # Stands for 0, which no format allows.


def _quantization(
    x: Value, scale: Value, zero: Value | None, axis: int, block: int
) -> Quantization | None:
    """The parameters as part of a type, if they are constant and a type can hold them."""
    scale, zero = folded(scale), folded(zero) if zero else constant(0)
    if scale.is_known and not np.isfinite(scale.data).all():
        raise Unsupported(
            "its scale is not finite; keep tensors that hold infinities, such as masks, from the "
            "quantizer"
        )
    if not (scale.is_known and zero.is_known and zero.dtype.is_integer):
        return None
    if scale.size == 1:
        return Quantization(scale.data.item(), zero.data.item())
    axis = normalize_axis(axis, x.rank)
    if scale.rank > 1 and not block:
        return None
    blocks = (
        [dims.ceil_divide(n, block) if a == axis else n for a, n in enumerate(x.shape)]
        if block
        else None
    )
    require(
        scale.type.shape_may_equal(tuple(blocks or [x.shape[axis]])),
        f"its scales do not fit {x.type}",
    )
    return Quantization(scale.data, zero.data, axis, block)


def _suits_activations(quant: Quantization, dtype: DType) -> bool:
    """Whether the targets have such a type for a tensor that is computed. Weights may have any."""
    has_kernels = dtype.bits == 8 or (dtype is DType.INT16 and not quant.zero_point.any())
    return has_kernels and quant.per_tensor and quant.scale.item() > 0


def _spread(parameter: Value, x: Value, axis: int, block: int) -> Value:
    """A scale or zero point, shaped to broadcast against `x`."""
    if block and parameter.size != 1:
        return ops.TensorGather(normalize_axis(axis, x.rank))(
            parameter, iota(length(x, axis)) // block
        )
    return per_channel(parameter, x, axis) if parameter.rank == 1 else parameter


@handles("QuantizeLinear")
@handles("QuantizeLinear", domain=MICROSOFT)
def quantize(
    x: Value,
    scale: Value,
    zero: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Value:
    dtype = stored_type(output_dtype) if output_dtype else zero.dtype if zero else DType.UINT8
    if not dtype.is_integer:
        raise Unsupported("quantizing to a float type is not supported")
    x = build.cast(x, _FLOAT)
    if output_dtype == UINT2 or (zero and zero.extra.get("onnx_type") == UINT2):
        zero = build.cast(zero, DType.UINT8) if zero else None
        wide = quantize(x, scale, zero, axis=axis, block_size=block_size)
        return build.minimum(wide, 3)
    quant = _quantization(x, scale, zero, axis, block_size)
    if quant and (
        _suits_activations(quant, dtype) or (folded(x).is_constant and quant.scale.min() > 0)
    ):
        return ops.TensorReinterpret(None)(ops.Quantize(dtype, quant)(x))
    steps = x / _spread(build.cast(scale, _FLOAT), x, axis, block_size)
    return rounded_to(
        dtype, steps, _spread(build.cast(zero, _FLOAT), x, axis, block_size) if zero else 0
    )


def _weights(x: Value, quant: Quantization) -> Value:
    """A quantized constant with positive scales.

    Mirroring a block within its type's range flips its sign.
    """
    stored = x.data
    if (quant.scale <= 0).any():
        ends = sum(x.dtype.bounds)
        stored = np.where(quant.spread(stored.shape)[0] < 0, ends - stored, stored)
        zero_point = np.where(quant.scale < 0, ends - quant.zero_point, quant.zero_point)
        quant = Quantization(
            np.maximum(abs(quant.scale), _LEAST_SCALE), zero_point, quant.axis, quant.block
        )
    return constant(stored, x.dtype, quant, x.name)


def _typed(x: Value, quant: Quantization) -> Value | None:
    """The plain integers `x` with a quantized type, if they can have it."""
    if x.node and isinstance(x.op, ops.TensorReinterpret) and x.node.inputs[0].quant == quant:
        source: Value = x.node.inputs[0]
        return source
    if (stored := folded(x)).is_constant:
        return _weights(stored, quant)
    return ops.TensorReinterpret(quant)(x) if _suits_activations(quant, x.dtype) else None


@handles("DequantizeLinear")
@handles("DequantizeLinear", domain=MICROSOFT)
def dequantize(
    x: Value,
    scale: Value,
    zero: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Value:
    quant = _quantization(x, scale, zero, axis, block_size) if x.dtype.is_integer else None
    if quant and (typed := _typed(x, quant)):
        y = ops.Dequantize()(typed)
    else:
        y = centred(x, _spread(zero, x, axis, block_size) if zero else constant(0))
        y = y * _spread(build.cast(scale, _FLOAT), x, axis, block_size)
    return build.cast(y, element_type(output_dtype) if output_dtype else scale.dtype)


def real(x: Value, scale: Value, zero: Value | None, axis: int = -1) -> Value:
    """An operand of a QLinear operator in float32."""
    return dequantize(x, build.cast(scale, _FLOAT), given(zero), axis=axis)


def real_bias(bias: Value | None, input_scale: Value, weight_scale: Value) -> Value | None:
    """An int32 bias counts in steps of the products that it is added to."""
    return bias and real(
        bias, build.cast(input_scale, _FLOAT) * build.cast(weight_scale, _FLOAT), None
    )


@handles("QLinearConv")
def quantized_convolution(
    x: Value,
    x_scale: Value,
    x_zero: Value,
    w: Value,
    w_scale: Value,
    w_zero: Value,
    scale: Value,
    zero: Value,
    bias: Value | None = None,
    **attributes: Annotated[Any, convolutions.convolution],
) -> Value:
    operands = (
        real(x, x_scale, x_zero),
        real(w, w_scale, w_zero, 0),
        real_bias(bias, x_scale, w_scale),
    )
    return quantize(convolutions.convolution(*operands, **attributes), scale, zero)


@handles("QLinearMatMul")
def quantized_matmul(
    a: Value,
    a_scale: Value,
    a_zero: Value,
    b: Value,
    b_scale: Value,
    b_zero: Value,
    scale: Value,
    zero: Value,
) -> Value:
    return quantize(
        matrices.matmul(real(a, a_scale, a_zero, -2), real(b, b_scale, b_zero)),
        scale,
        zero,
        axis=-2,
    )


@handles("DynamicQuantizeLinear")
def dynamic_quantize(x: Value) -> list[Value]:
    require(x.dtype is _FLOAT, "its input is not float32")
    return list(DynamicQuantize().results(x))


def _zero(zero: Value | None, x: Value, axis: int) -> Value:
    require(x.dtype.is_integer and x.dtype.bits <= 8, f"{x.type} does not hold bytes")
    return _spread(zero, x, axis, 0) if zero else constant(0, x.dtype)


@handles("MatMulInteger")
def integer_matmul(
    a: Value, b: Value, a_zero: Value | None = None, b_zero: Value | None = None
) -> Value:
    return matrices.with_vectors(
        lambda a, b: MatMulInteger()(a, b, _zero(a_zero, a, -2), _zero(b_zero, b, -1)), a, b
    )


@handles("ConvInteger")
def integer_convolution(
    x: Value,
    w: Value,
    x_zero: Value | None = None,
    w_zero: Value | None = None,
    *,
    group: int = 1,
    kernel_shape: Ints = (),
    **geometry: Geometry,
) -> Value:
    w = convolutions.with_fixed_window(w, kernel_shape)
    if pads := run_time_pads(x, w.shape[2:], geometry, "SAME_LOWER"):
        x, geometry = padded_by(x, pads, x_zero), geometry | {"auto_pad": "VALID"}
    channels = build.static_size(w, 1) * group
    require(group > 0 and dims.may_equal(x.shape[1], channels), f"{x.type} does not fit {w.type}")
    x = build.reshape(x, [x.shape[0], channels, *x.shape[2:]])
    if x.rank == 5:
        product = partial(convolutions.convolution, group=group, **geometry)
        return exact_convolution(product, x, w, _zero(x_zero, x, 0), _zero(w_zero, w, 0), 1)

    def apply(x: Value, w: Value, slide: Sliding) -> Value:
        return ConvInteger(*slide)(
            x, ops.FilterEncode()(w), _zero(x_zero, x, 0), _zero(w_zero, w, 0)
        )

    return convolutions.in_two_or_three(x, w, sliding(x.shape[2:], w.shape[2:], **geometry), apply)
