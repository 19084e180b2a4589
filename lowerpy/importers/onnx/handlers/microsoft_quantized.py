"""The operators that onnxruntime's quantizers write, in its domain com.microsoft."""

from collections.abc import Callable
from typing import Annotated, Any

import numpy as np

from lowerpy.importers.onnx.handlers import (
    activations,
    gathers,
    matrices,
    pools,
    recurrent,
    slicing,
)
from lowerpy.importers.onnx.handlers.quantized import (
    dequantize,
    dynamic_quantize,
    integer_matmul,
    quantize,
    real,
    real_bias,
)
from lowerpy.importers.onnx.operands import given, known
from lowerpy.importers.onnx.registry import MICROSOFT, choice, handles
from lowerpy.importers.onnx.tensors import unpacked
from lowerpy.ir import DType, Op, Value, build, constant, ops


def _requantized(y: Value, scale: Value, zero: Value | None, like: Value) -> Value:
    return quantize(y, scale, given(zero) or constant(0, like.dtype))


@handles("QLinearAdd", domain=MICROSOFT, op=ops.EltwiseAdd())
@handles("QLinearMul", domain=MICROSOFT, op=ops.EltwiseMul())
def binary(
    a: Value,
    a_scale: Value,
    a_zero: Value | None,
    b: Value,
    b_scale: Value,
    b_zero: Value | None,
    scale: Value,
    zero: Value | None = None,
    *,
    op: Op,
) -> Value:
    return _requantized(op(real(a, a_scale, a_zero), real(b, b_scale, b_zero)), scale, zero, a)


def _global_average(x: Value) -> Value:
    return pools.global_pool(x, func=ops.ReduceFunc.MEAN)


@handles("QLinearSigmoid", domain=MICROSOFT, function=ops.Sigmoid())
@handles("QLinearLeakyRelu", domain=MICROSOFT, function=activations.leaky_relu)
@handles("QLinearAveragePool", domain=MICROSOFT, function=pools.average_pool_with_overhang)
@handles("QLinearGlobalAveragePool", domain=MICROSOFT, function=_global_average)
@handles("QLinearSoftmax", domain=MICROSOFT, function=activations.softmax, along=ops.TensorSoftmax)
def unary(
    x: Value,
    x_scale: Value,
    x_zero: Value | None,
    scale: Value,
    zero: Value | None = None,
    *,
    function: Callable[..., Value],
    channels_last: int = 0,
    **attributes: Any,
) -> Value:
    y = real(x, x_scale, x_zero)
    y = function(ops.FeatureDecode()(y) if channels_last else y, **attributes)
    return _requantized(ops.FeatureEncode()(y) if channels_last else y, scale, zero, x)


def _triples(operands: tuple[Value, ...]) -> list[Value]:
    return [
        real(*triple) for triple in zip(operands[::3], operands[1::3], operands[2::3], strict=True)
    ]


@handles("QLinearConcat", domain=MICROSOFT)
def concat(scale: Value, zero: Value, *operands: Value, axis: int) -> Value:
    return quantize(slicing.concat(*_triples(operands), axis=axis), scale, zero)


@handles("QLinearWhere", domain=MICROSOFT)
def where(condition: Value, *operands: Value) -> Value:
    return quantize(ops.EltwiseSelect()(condition, *_triples(operands[:-2])), *operands[-2:])


@handles("QGemm", domain=MICROSOFT)
def gemm(
    a: Value,
    a_scale: Value,
    a_zero: Value,
    b: Value,
    b_scale: Value,
    b_zero: Value,
    c: Value | None = None,
    scale: Value | None = None,
    zero: Value | None = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    operands = real(a, a_scale, a_zero), real(b, b_scale, b_zero, 0 if transB else 1)
    y = matrices.gemm(
        *operands,
        real_bias(c, a_scale, b_scale),
        alpha=alpha,
        beta=alpha,
        transA=transA,
        transB=transB,
    )
    return _requantized(y, scale, zero, a) if scale else y


@handles("MatMulIntegerToFloat", domain=MICROSOFT)
def integer_matmul_to_float(
    a: Value,
    b: Value,
    a_scale: Value,
    b_scale: Value,
    a_zero: Value | None = None,
    b_zero: Value | None = None,
    bias: Value | None = None,
) -> Value:
    y = build.cast(integer_matmul(a, b, a_zero, b_zero), DType.FLOAT32) * build.cast(
        a_scale * b_scale, DType.FLOAT32
    )
    y = build.cast(y, a_scale.dtype)
    return y + bias if bias else y


@handles("DynamicQuantizeMatMul", domain=MICROSOFT)
def dynamic_matmul(
    a: Value, b: Value, b_scale: Value, b_zero: Value | None = None, bias: Value | None = None
) -> Value:
    steps, scale, zero = dynamic_quantize(a)
    return integer_matmul_to_float(steps, b, scale, b_scale, zero, b_zero, bias)


@handles("DynamicQuantizeLSTM", domain=MICROSOFT)
def dynamic_lstm(
    x: Value,
    w: Value,
    r: Value,
    *others: Value | None,
    notes: list[str],
    **attributes: Annotated[Any, recurrent.lstm],
) -> list[Value]:
    """The activations stay in float32, where onnxruntime rounds them to 8 bits at every step."""
    notes.append(
        "DynamicQuantizeLSTM keeps its activations in float32, where onnxruntime rounds them to 8 "
        "bits at every step, so the results differ by that rounding"
    )

    def weights(stored: Value, scale: Any, zero: Any) -> Value:
        scale, zero = (build.reshape(part, [stored.shape[0], -1, 1]) for part in (scale, zero))
        return dequantize(build.transpose(stored, (0, 2, 1)), scale, zero, axis=0)

    return recurrent.lstm(
        x, weights(w, *others[5:7]), weights(r, *others[7:9]), *others[:5], **attributes
    )


def _fields(packed: Value, bits: int, rows: int, count: int, what: str) -> Value:
    """The first `count` unsigned fields of each row of bytes."""
    dtype = choice({2: DType.UINT4, 4: DType.UINT4, 8: DType.UINT8}, bits, "number of bits")
    return constant(unpacked(known(packed, what).reshape(rows, -1), bits)[:, :count], dtype)


@handles("MatMulNBits", domain=MICROSOFT)
def low_bit_matmul(
    a: Value,
    b: Value,
    scales: Value,
    zeros: Value | None = None,
    group_indices: None = None,
    bias: Value | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
) -> Value:
    blocks, stored = -(-K // block_size), _fields(b, bits, N, K, "weights")
    if zeros is None:
        zeros = constant(np.broadcast_to(1 << bits - 1, (N, blocks)), stored.dtype)
    elif zeros.dtype.is_integer:
        zeros = _fields(zeros, bits, N, blocks, "zero points")
    w = dequantize(
        stored,
        build.reshape(scales, [N, blocks]),
        build.reshape(zeros, [N, blocks]),
        block_size=block_size,
    )
    return matrices.gemm(a, w, bias, transB=1)


@handles("GatherBlockQuantized", domain=MICROSOFT)
def block_quantized_gather(
    table: Value,
    indices: Value,
    scales: Value,
    zeros: Value | None = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Value:
    if table.dtype is DType.UINT8:
        (rows, width), blocks = table.static_shape, build.static_size(scales, 1)
        table = _fields(table, bits, rows, width * 8 // bits, "table")
        middle = constant(np.broadcast_to(1 << bits - 1, (rows, blocks)), table.dtype)
        zeros = _fields(zeros, bits, rows, blocks, "zero points") if zeros else middle
    return gathers.gather(
        dequantize(table, scales, zeros, axis=quantize_axis, block_size=block_size),
        indices,
        axis=gather_axis,
    )
