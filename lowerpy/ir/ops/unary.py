"""Functions of one tensor, element by element."""

import math
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from lowerpy.ir import build
from lowerpy.ir.kernels import special
from lowerpy.ir.op import Activation, AnyOrder, require, symbolic
from lowerpy.ir.types import Array, DType, TensorType
from lowerpy.ir.value import Value


class Eltwise(AnyOrder):
    """An op whose every result element depends only on the operands' elements at the same place."""

    function: ClassVar[Callable[..., Any]]

    def __init_subclass__(cls, function: Callable[..., Any] | None = None) -> None:
        super().__init_subclass__()
        if function:
            cls.function = staticmethod(function)

    def evaluate(self, *arrays: Any, **keywords: Any) -> Any:
        return type(self).function(*arrays, **keywords)


class Unary(Eltwise):
    def infer(self, x: Value) -> TensorType:
        return x.type


# fmt: off
class EltwiseAbs(Unary, function=np.abs): ...
class EltwiseNeg(Unary, function=np.negative): ...
class EltwiseSign(Unary, function=np.sign): ...
class EltwiseExp(Unary, function=np.exp): ...
class EltwiseLog(Unary, function=np.log): ...
class EltwiseSqrt(Unary, function=np.sqrt): ...
class EltwiseSin(Unary, function=np.sin): ...
class EltwiseCos(Unary, function=np.cos): ...
class EltwiseFloor(Unary, function=np.floor): ...
class EltwiseRound(Unary, function=np.rint): ...  # Ties go to the even neighbour.
class EltwiseNot(Unary, function=np.logical_not): ...
class ZerosLike(Unary, function=np.zeros_like): ...
class Tanh(Unary, function=np.tanh): ...
class Sigmoid(Unary, function=special.sigmoid): ...
# fmt: on


class EltwiseCeil(Unary, function=np.ceil):
    def expand(self, x: Value) -> Value:
        return -EltwiseFloor()(-x)


class EltwiseSquare(Unary, function=np.square):
    def expand(self, x: Value) -> Value:
        return x * x


class EltwiseRsqrt(Unary, function=lambda x: 1 / np.sqrt(x)):
    def expand(self, x: Value) -> Value:
        return 1 / EltwiseSqrt()(x)


class EltwiseErf(Unary, function=special.erf):
    def expand(self, x: Value) -> Value:
        """No target has it. This is `special.erf`'s own formula, good to 2e-7."""
        result: Value = Tanh()(
            special.erf_as_tanh_argument(build.clip(x, -special.ERF_FLAT, special.ERF_FLAT))
        )
        return result


class Clamp(Unary):
    """min(max(x, low), high), for a range that the formats have an operator for."""

    bounds: ClassVar[tuple[float, float]]
    fused: ClassVar[Activation | None] = None

    def __init_subclass__(cls, bounds: tuple[float, float]) -> None:
        super().__init_subclass__()
        cls.bounds = bounds
        cls.fused = next(
            (activation for activation in Activation if activation.value == bounds), None
        )

    def evaluate(self, x: Array) -> Any:
        low, high = self.bounds
        return np.maximum(x, int(low)) if high == np.inf else np.clip(x, int(low), int(high))

    def expand(self, x: Value) -> Value:
        return build.clip(x, *self.bounds)


# fmt: off
class ReLU(Clamp, bounds=(0, np.inf)): ...
class ReLU6(Clamp, bounds=(0, 6)): ...
class ReLUN1To1(Clamp, bounds=(-1, 1)): ...
class ReLU0To1(Clamp, bounds=(0, 1)): ...
# fmt: on


class LeakyReLU(Unary):
    alpha: float

    def evaluate(self, x: Array) -> Any:
        return np.where(x < 0, x * self.alpha, x)

    def expand(self, x: Value) -> Value:
        return build.maximum(x, 0) + build.minimum(x, 0) * self.alpha


class ELU(Unary, function=lambda x: np.where(x < 0, np.expm1(x), x)):
    def expand(self, x: Value) -> Value:
        return build.maximum(x, 0) + (EltwiseExp()(build.minimum(x, 0)) - 1)


class HardSwish(Unary, function=lambda x: np.clip(x + 3, 0, 6) * x * (1 / 6)):
    def expand(self, x: Value) -> Value:
        return x * (ReLU6()(x + 3) * (1 / 6))


class GELU(Unary):
    approximate: bool = False

    def _formula(self, x: Any, tanh: Callable[..., Any], erf: Callable[..., Any]) -> Any:
        if self.approximate:
            return x * 0.5 * (tanh((x * x * 0.044715 + 1) * x * math.sqrt(2 / math.pi)) + 1)
        return x * 0.5 * (erf(x * math.sqrt(0.5)) + 1)

    def evaluate(self, x: Array) -> Any:
        return self._formula(x, np.tanh, special.erf)

    def expand(self, x: Value) -> Any:
        return self._formula(x, Tanh(), EltwiseErf())


class Cast(Eltwise):
    """To another element type. Floats are cut toward zero; quantization is ignored, not applied."""

    dtype: DType

    def infer(self, x: Value) -> TensorType:
        return x.type.with_dtype(self.dtype)

    def evaluate(self, x: Array) -> Any:
        return (x.real if self.dtype.numpy.kind != "c" else x).astype(self.dtype.numpy)

    def execute(self, interpreter: object, node: object, x: Array) -> list[Array]:
        with np.errstate(all="ignore"):
            return [self.evaluate(x)]

    def propagate(self, x: Value) -> Any:
        # Sizes fit 32 bits, but a number beside them may not.
        if x.dtype.is_integer and self.dtype in (DType.INT32, DType.INT64):
            contents, (low, high) = symbolic(x), self.dtype.bounds
            return (
                contents
                if all(low <= n <= high for n in contents.flat if isinstance(n, int))
                else None
            )
        return None


class ComplexPart(Eltwise):
    def infer(self, x: Value) -> TensorType:
        require(x.dtype.numpy.kind == "c", f"{self.name} needs complex numbers, not {x.type}")
        return x.type.with_dtype(DType.FLOAT32 if x.dtype is DType.COMPLEX64 else DType.FLOAT64)


# fmt: off
class ComplexAbs(ComplexPart, function=np.abs): ...
class ComplexReal(ComplexPart, function=np.real): ...
class ComplexImag(ComplexPart, function=np.imag): ...
# fmt: on
