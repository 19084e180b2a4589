"""Ops that combine the elements along some axes."""

from typing import Any

import numpy as np

from lowerpy.ir import build
from lowerpy.ir.op import AlongAxes, AlongAxis, Op, require, symbolic
from lowerpy.ir.ops.unary import EltwiseExp, EltwiseLog
from lowerpy.ir.types import Array, DType, Named, TensorType
from lowerpy.ir.value import Value


class ReduceFunc(Named):
    MEAN = "mean"
    SUM = "sum"
    PROD = "prod"
    MAX = "max"
    MIN = "min"
    ANY = "any"
    ALL = "all"


class TensorReduce(AlongAxes):
    """Collapse `axes` to length 1. The rank never changes."""

    func: ReduceFunc

    def infer(self, x: Value) -> TensorType:
        require(all(0 <= axis < x.rank for axis in self.axes), f"axes {self.axes} are out of range")
        return x.type.with_shape(
            1 if axis in self.axes else size for axis, size in enumerate(x.shape)
        )

    def evaluate(self, x: Array) -> Any:
        options = {}
        if self.func in (ReduceFunc.MAX, ReduceFunc.MIN) and not x.size:
            kind = x.dtype.kind
            bounds = (
                (-np.inf, np.inf)
                if kind == "f"
                else (0, 1)
                if kind == "b"
                else DType.of(x.dtype).bounds
            )
            options["initial"] = bounds[self.func is ReduceFunc.MIN]
        # NumPy widens integer sums and means; the IR does not.
        y = getattr(x, self.func.value)(self.axes, keepdims=True, **options)
        return np.asarray(y).astype(x.dtype, copy=False)

    def propagate(self, x: Value) -> Any:
        sizes = symbolic(x)
        exact = self.func in (ReduceFunc.SUM, ReduceFunc.PROD) and None not in list(sizes.flat)
        return self.evaluate(sizes) if exact else None


class TensorArgReduce(Op):
    """The first index of the greatest (MAX) or least (MIN) element; `axis` is dropped."""

    func: ReduceFunc
    axis: int
    dtype: DType = DType.INT64

    def infer(self, x: Value) -> TensorType:
        require(0 <= self.axis < x.rank, f"axis {self.axis} is out of range")
        return TensorType(self.dtype, x.shape[: self.axis] + x.shape[self.axis + 1 :])

    def unranked(self, x: Value) -> TensorType:
        return TensorType(self.dtype, None)

    def evaluate(self, x: Array) -> Any:
        return x.argmax(self.axis) if self.func is ReduceFunc.MAX else x.argmin(self.axis)


class Scan(AlongAxis):
    """An op along one axis that keeps the shape."""

    def infer(self, x: Value) -> TensorType:
        require(0 <= self.axis < x.rank, f"axis {self.axis} is out of range")
        return x.type


class TensorCumSum(Scan):
    exclusive: bool = False
    reverse: bool = False

    def evaluate(self, x: Array) -> Array:
        along = np.moveaxis(x, self.axis, 0)[:: -1 if self.reverse else 1]
        sums = along.cumsum(0, x.dtype)
        if self.exclusive:
            sums = np.concatenate([np.zeros_like(sums[:1]), sums[:-1]])
        return np.moveaxis(sums[:: -1 if self.reverse else 1], 0, self.axis)


class TensorSoftmax(Scan):
    """exp(beta * x), scaled to sum to 1."""

    beta: float = 1.0

    def evaluate(self, x: Array) -> Any:
        y = x - x.max(self.axis, keepdims=True, initial=-np.inf)
        np.exp(y if self.beta == 1 else y * self.beta, out=y)
        y *= 1 / y.sum(self.axis, keepdims=True)
        return y

    def expand(self, x: Value) -> Value:
        shifted = x - build.reduce(ReduceFunc.MAX, x, [self.axis])
        powers = EltwiseExp()(shifted if self.beta == 1 else shifted * self.beta)
        return powers / build.reduce(ReduceFunc.SUM, powers, [self.axis])


class TensorLogSoftmax(Scan):
    def evaluate(self, x: Array) -> Any:
        shifted = x - x.max(self.axis, keepdims=True, initial=-np.inf)
        return shifted - np.log(np.exp(shifted).sum(self.axis, keepdims=True))

    def expand(self, x: Value) -> Value:
        shifted = x - build.reduce(ReduceFunc.MAX, x, [self.axis])
        return shifted - EltwiseLog()(
            build.reduce(ReduceFunc.SUM, EltwiseExp()(shifted), [self.axis])
        )
