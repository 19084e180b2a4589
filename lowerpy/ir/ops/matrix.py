"""Matrix products, and the Fourier transform."""

from typing import Any

import numpy as np

from lowerpy.ir import dims
from lowerpy.ir.op import Op, require
from lowerpy.ir.ops.spatial import Linear
from lowerpy.ir.types import Array, DType, TensorType
from lowerpy.ir.value import Value, sizes_in


class FullyConnected(Linear):
    """x @ w.T + bias, for weights [outputs, inputs].

    Without `keep_dims`, x is first made a matrix.
    """

    keep_dims: bool = False

    def infer(self, x: Value, w: Value, bias: Value | None = None) -> TensorType:
        _, inputs = w.shape
        if self.keep_dims:
            dims.unify(x.shape[-1], inputs, "the input's and the weights' widths")
            return x.type.with_shape([*x.shape[:-1], self.channels(w, bias)])
        if not dims.may_equal(x.size % inputs, 0):
            require(False, f"{x.type} does not divide into rows of {inputs}")
        return x.type.with_shape([x.size // inputs, self.channels(w, bias)])

    def evaluate(self, x: Array, w: Array, bias: Array | None = None) -> Array:
        y = self.finish(x.reshape(-1, w.shape[1]) @ w.T, bias)
        return y.reshape(*x.shape[:-1], len(w)) if self.keep_dims else y


class MatMul(Op):
    """The product of the last two axes; the others broadcast. Both operands have rank 2 or more."""

    transpose_a: bool = False
    transpose_b: bool = False

    def infer(self, a: Value, b: Value) -> TensorType:
        require(a.rank >= 2 and b.rank >= 2, "an operand is not a matrix")
        require(a.dtype is b.dtype or b.quant, "its operands differ in type")
        rows, inner = a.shape[-2:][:: -1 if self.transpose_a else 1]
        other, columns = b.shape[-2:][:: -1 if self.transpose_b else 1]
        dims.unify(inner, other, "the matrices' inner sizes")
        return a.type.with_shape(
            [*dims.broadcast_shapes(a.shape[:-2], b.shape[:-2]), rows, columns]
        )

    def evaluate(self, a: Array, b: Array) -> Any:
        return (a.mT if self.transpose_a else a) @ (b.mT if self.transpose_b else b)


class RFFT2D(Op):
    """The real Fourier transform of the last two axes, each cut or padded to `lengths`."""

    def infer(self, x: Value, lengths: Value) -> TensorType:
        rows, columns = sizes_in(lengths)
        return TensorType(DType.COMPLEX64, (*x.shape[:-2], rows, columns // 2 + 1))

    def unranked(self, x: Value, lengths: Value) -> TensorType:
        return TensorType(DType.COMPLEX64, None)

    def evaluate(self, x: Array, lengths: Array) -> Array:
        return np.fft.rfft2(x, lengths.tolist(), axes=(-2, -1))
