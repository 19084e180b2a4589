"""ONNX's dynamic quantization, kept whole so that a pass can find it.

The integers have no quantized type.
"""

from lowerpy.ir import build
from lowerpy.ir.op import Composite
from lowerpy.ir.ops.binary import EltwiseGreater
from lowerpy.ir.ops.matrix import MatMul
from lowerpy.ir.ops.reduction import ReduceFunc
from lowerpy.ir.ops.spatial import Conv2D, Padding
from lowerpy.ir.ops.unary import EltwiseRound
from lowerpy.ir.types import DType, TensorType
from lowerpy.ir.value import Value


def rounded_to(dtype: DType, steps: Value, zero: Value | int = 0) -> Value:
    """round(steps) + zero, saturated to an integer type."""
    whole = EltwiseRound()(steps)
    return build.cast(build.clip(whole + zero if zero else whole, *dtype.bounds), dtype)


def centred(x: Value, zero: Value) -> Value:
    """x - zero in float32, where every runtime has fast kernels.

    Sums of products are exact up to 2 ** 24.
    """
    x = build.cast(x, DType.FLOAT32)
    return x if zero.is_known and not zero.data.any() else x - build.cast(zero, DType.FLOAT32)


class DynamicQuantize(Composite):
    """`x` as uint8 over its own range, which is widened to take in 0; then the scale and the zero
    point.
    """

    def expand(self, x: Value) -> list[Value]:
        low, high = (
            build.reshape(build.reduce(func, x, range(x.rank)), ())
            for func in (ReduceFunc.MIN, ReduceFunc.MAX)
        )
        below = -build.minimum(low, 0)
        span = build.maximum(high, 0) + below
        scale = build.select(EltwiseGreater()(span, build.as_value(0, x)), span / 255, 1)
        zero = EltwiseRound()(below / scale)
        return [rounded_to(DType.UINT8, x / scale, zero), scale, build.cast(zero, DType.UINT8)]

    def unranked(self, x: Value) -> list[TensorType]:
        return [
            TensorType(DType.UINT8, None),
            TensorType(DType.FLOAT32, ()),
            TensorType(DType.UINT8, ()),
        ]


class IntegerProduct(Composite):
    def unranked(self, *inputs: Value) -> TensorType:
        return TensorType(DType.INT32, None)


class MatMulInteger(IntegerProduct):
    """(a - a_zero) @ (b - b_zero) in int32. The zero points broadcast against their matrices."""

    def expand(self, a: Value, b: Value, a_zero: Value, b_zero: Value) -> Value:
        return build.cast(MatMul()(centred(a, a_zero), centred(b, b_zero)), DType.INT32)


class ConvInteger(IntegerProduct):
    """`Conv2D` of (x - x_zero) and (w - w_zero), in int32."""

    stride: tuple[int, ...] = (1, 1)
    dilation: tuple[int, ...] = (1, 1)
    padding: Padding = "valid"

    def expand(self, x: Value, w: Value, x_zero: Value, w_zero: Value) -> Value:
        return build.cast(
            Conv2D(**self.attributes)(centred(x, x_zero), centred(w, w_zero)), DType.INT32
        )
