"""Change how numbers are stored: their quantization, or the width of floats."""

from collections.abc import Callable, Container, Sequence
from typing import Any

from lowerpy.ir import ops
from lowerpy.ir.build.elements import cast
from lowerpy.ir.op import as_list
from lowerpy.ir.types import DType, Quantization
from lowerpy.ir.value import Value


def reinterpret(x: Value, quant: Quantization | None) -> Value:
    if x.node and isinstance(x.op, ops.TensorReinterpret):
        x = x.node.inputs[0]
    return x if x.quant == quant else ops.TensorReinterpret(quant)(x)


def requantize(x: Value, like: Value) -> Value:
    """The real numbers of `x`, stored as `like` stores them."""
    if (x.dtype, x.quant) == (like.dtype, like.quant):
        return x
    return ops.Quantize(like.dtype, like.quant)(x) if like.quant else ops.Dequantize()(x)


def in_float32(
    compute: Callable[..., Any],
    inputs: Sequence[Value | None],
    dtypes: Container[DType] = (DType.FLOAT16,),
    widen: Callable[[Value], Value] = lambda x: cast(x, DType.FLOAT32),
) -> list[Value]:
    """The results of `compute` on `inputs`, of which those in `dtypes` are widened first."""
    return as_list(compute(*(widen(x) if x and x.dtype in dtypes else x for x in inputs)))


def keeping_float16(compute: Callable[..., Any], *inputs: Value | None) -> list[Value]:
    """`in_float32`, with float results rounded back if the first input is float16."""
    results = in_float32(compute, inputs)
    if not (inputs[0] and inputs[0].dtype is DType.FLOAT16):
        return results
    return [cast(y, DType.FLOAT16) if y.dtype.is_float else y for y in results]
