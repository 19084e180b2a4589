"""Ops that change how real numbers are stored.

The interpreter does the scaling, so they only pass them on.
"""

from lowerpy.ir.op import AnyOrder, Op, Permutation
from lowerpy.ir.types import Array, DType, Quantization, TensorType
from lowerpy.ir.value import Value


class Recode(AnyOrder):
    def evaluate(self, x: Array) -> Array:
        return x


class Quantize(Recode):
    """From floats, or from another quantization."""

    dtype: DType
    quant: Quantization

    def infer(self, x: Value) -> TensorType:
        return x.type.with_dtype(self.dtype, self.quant)

    def permuted(self, perm: Permutation) -> Op | None:
        return self if self.quant.per_tensor else None


class Dequantize(Recode):
    """To float32, from a quantized type or from float16."""

    def infer(self, x: Value) -> TensorType:
        return x.type.with_dtype(DType.FLOAT32)


class Densify(Recode):
    """A constant that the file stores sparsely, laid out in full."""

    def infer(self, x: Value) -> TensorType:
        return x.type
