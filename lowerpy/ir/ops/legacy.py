"""The ops of mir and loco that newer ones replace.

Importers emit them; the legacy passes lower them.
"""

import functools
from typing import Any, Literal

from lowerpy.ir import build
from lowerpy.ir.op import AnyOrder, Composite, Permutation, normalize_axis, require
from lowerpy.ir.ops.binary import (
    EltwiseAdd,
    EltwiseDiv,
    EltwiseMax,
    EltwiseMin,
    EltwiseMul,
    EltwiseSub,
)
from lowerpy.ir.ops.matrix import MatMul
from lowerpy.ir.ops.reduction import ReduceFunc, TensorReduce
from lowerpy.ir.ops.shape import TensorSqueeze, TensorTranspose
from lowerpy.ir.types import TensorType
from lowerpy.ir.value import Value

_BINARY = {
    "add": EltwiseAdd(),
    "sub": EltwiseSub(),
    "mul": EltwiseMul(),
    "div": EltwiseDiv(),
    "max": EltwiseMax(),
    "min": EltwiseMin(),
}


class Elementwise(Composite, AnyOrder):
    """((a op b) op c) ..., with broadcasting."""

    kind: Literal["add", "sub", "mul", "div", "max", "min"]

    def expand(self, first: Value, *others: Value) -> Value:
        require(self.kind in _BINARY, f"{self.kind!r} is not one of {', '.join(_BINARY)}")
        return functools.reduce(_BINARY[self.kind], others, first)


def _reduced(x: Value, op: TensorReduce, keep_dims: bool, like: Value | TensorType | None) -> Value:
    y = op(x, like=like)
    return y if keep_dims or not op.axes else TensorSqueeze(op.axes)(y)


class ReduceMean(Composite):
    axes: tuple[int, ...]
    keep_dims: bool = False

    def expand(self, x: Value, *, like: Any = None) -> Value:
        return _reduced(x, TensorReduce(self.axes, ReduceFunc.MEAN), self.keep_dims, like)


class Reduce(Composite):
    func: ReduceFunc
    axes: tuple[int, ...]
    keep_dims: bool = False

    def expand(self, x: Value, *, like: Any = None) -> Value:
        """`like` gives a quantized result its own scale."""
        if self.func is ReduceFunc.MEAN:
            return ReduceMean(self.axes, self.keep_dims)(x, like=like)
        return _reduced(x, TensorReduce(self.axes, self.func), self.keep_dims, like)

    def evaluate(self, x: Any) -> Any:
        """Computed directly: building the expansion took a quarter of a transformer's time."""
        y = TensorReduce(self.axes, self.func).evaluate(x)
        return y if self.keep_dims else y.squeeze(self.axes)


class Legacy(Composite):
    """An op that `lower-legacy` expands."""


class Gemm(Legacy):
    """alpha * a @ b + beta * c."""

    alpha: float = 1.0
    beta: float = 1.0
    transpose_a: bool = False
    transpose_b: bool = False

    def expand(self, a: Value, b: Value, c: Value | None = None) -> Value:
        y = MatMul(self.transpose_a, self.transpose_b)(a, b)
        y = y if self.alpha == 1 else y * self.alpha
        return y if c is None or self.beta == 0 else y + (c if self.beta == 1 else c * self.beta)


class BiasAdd(Legacy):
    """Add a vector along `axis`."""

    axis: int = -1

    def expand(self, x: Value, bias: Value) -> Value:
        return x + build.unsqueeze(bias, range(1, x.rank - normalize_axis(self.axis, x.rank)))


class Codec(Legacy):
    """A change between a source's layout and the IR's, at any number of spatial axes."""

    def order(self, rank: int) -> Permutation:
        """The transpose that it is, at this rank."""
        return (0, *range(2, rank), 1)

    def expand(self, x: Value) -> Value:
        return build.transpose(x, self.order(x.rank))

    # Every convolution comes with three of these, so they do without building the expansion.
    def infer(self, x: Value) -> TensorType:
        return TensorTranspose(self.order(x.rank)).infer(x)

    def evaluate(self, x: Any) -> Any:
        return x.transpose(self.order(x.ndim))


class FeatureEncode(Codec):
    """[batch, channels, *spatial] to channels-last."""


class FeatureDecode(Codec):
    """Channels-last to [batch, channels, *spatial]."""

    def order(self, rank: int) -> Permutation:
        return (0, rank - 1, *range(1, rank - 1))


class FilterEncode(Codec):
    """[outputs, inputs, *spatial] to the layout of `Conv2D`, or at rank 5 of `Conv3D`."""

    def order(self, rank: int) -> Permutation:
        return (2, 3, 4, 1, 0) if rank == 5 else super().order(rank)


class DepthwiseFilterEncode(Codec):
    """[outputs, 1, height, width] to the layout of `DepthwiseConv2D`."""

    def order(self, rank: int) -> Permutation:
        return (1, 2, 3, 0)
