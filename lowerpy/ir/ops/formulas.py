"""Functions that no target has an operator for, each with a formula in ops that all have."""

from typing import Any

import numpy as np

from lowerpy.ir import build, ops
from lowerpy.ir.kernels import special
from lowerpy.ir.ops.unary import (
    EltwiseAbs,
    EltwiseCos,
    EltwiseExp,
    EltwiseLog,
    EltwiseSign,
    EltwiseSin,
    EltwiseSqrt,
    ReLU,
    Sigmoid,
    Tanh,
    Unary,
)
from lowerpy.ir.types import Array
from lowerpy.ir.value import Value, constant

_abs, _exp, _log, _sqrt = EltwiseAbs(), EltwiseExp(), EltwiseLog(), EltwiseSqrt()


class Formula(Unary):
    """`expand` computes float16 in float32, since the inner steps would round or overflow."""

    def formula(self, x: Value) -> Value:
        raise NotImplementedError

    def expand(self, x: Value) -> Value:
        return build.keeping_float16(self.formula, x)[0]


def _log1p_of_small(x: Value) -> Value:
    """log(1 + x) for x from -0.5 to 1, less the error of rounding the sum."""
    rounded = x + 1
    return _log(rounded) - (rounded - 1 - x) / rounded


def _other_leg(x: Value) -> Value:
    """sqrt(1 - x * x), which does not cancel near 1."""
    return _sqrt((1 - x) * (1 + x))


class EltwiseExpm1(Formula, function=np.expm1):
    def formula(self, x: Value) -> Value:
        """This product equals exp(x) - 1, and does not cancel near 0."""
        return Tanh()(x * 0.5) * (_exp(x) + 1)


class EltwiseLog1p(Formula, function=np.log1p):
    def formula(self, x: Value) -> Value:
        # Approximate logarithms give a finite number for infinity and NaN, so those go around.
        large = build.select(build.less(x, np.inf), _log(x + 1), x)
        return build.select(build.less(_abs(x), 0.5), _log1p_of_small(x), large)


class EltwiseTan(Formula, function=np.tan):
    def formula(self, x: Value) -> Value:
        return EltwiseSin()(x) / EltwiseCos()(x)


class EltwiseAtan(Formula, function=np.arctan):
    def formula(self, x: Value) -> Value:
        return ops.EltwiseAtan2()(x, constant(1, x.dtype))


class EltwiseAsin(Formula, function=np.arcsin):
    def formula(self, x: Value) -> Value:
        return ops.EltwiseAtan2()(x, _other_leg(x))


class EltwiseAcos(Formula, function=np.arccos):
    def formula(self, x: Value) -> Value:
        return ops.EltwiseAtan2()(_other_leg(x), x)


class EltwiseCosh(Formula, function=np.cosh):
    def formula(self, x: Value) -> Value:
        return (_exp(x) + _exp(-x)) * 0.5


class EltwiseSinh(Formula, function=np.sinh):
    def formula(self, x: Value) -> Value:
        return Tanh()(x) * EltwiseCosh()(x)


class EltwiseAsinh(Formula, function=np.arcsinh):
    def formula(self, x: Value) -> Value:
        size = _abs(x)
        # Past this size the ratio is 1 to the last bit, and the square would soon overflow.
        capped = build.minimum(size, 1e9)
        ratio = capped / (_sqrt(capped * capped + 1) + 1)
        return EltwiseSign()(x) * EltwiseLog1p()(size + size * ratio)


class EltwiseAcosh(Formula, function=np.arccosh):
    def formula(self, x: Value) -> Value:
        return _log(x + _sqrt(x - 1) * _sqrt(x + 1))


class EltwiseAtanh(Formula, function=np.arctanh):
    def formula(self, x: Value) -> Value:
        return (EltwiseLog1p()(x) - EltwiseLog1p()(-x)) * 0.5


class Softplus(Formula, function=lambda x: np.logaddexp(x, 0)):
    def formula(self, x: Value) -> Value:
        """log(1 + exp(x)), in a form that does not overflow."""
        return ReLU()(x) + _log1p_of_small(_exp(-_abs(x)))


class Softsign(Formula, function=lambda x: x / (np.abs(x) + 1)):
    def formula(self, x: Value) -> Value:
        return x / (_abs(x) + 1)


class Mish(Formula, function=lambda x: x * np.tanh(np.logaddexp(x, 0))):
    def formula(self, x: Value) -> Value:
        return x * Tanh()(Softplus()(x))


class Swish(Formula):
    """x * sigmoid(alpha * x), which for an alpha of 1 is SiLU."""

    alpha: float = 1.0

    def evaluate(self, x: Array) -> Any:
        return x * special.sigmoid(x * self.alpha)

    def formula(self, x: Value) -> Value:
        return x * Sigmoid()(x if self.alpha == 1 else x * self.alpha)
