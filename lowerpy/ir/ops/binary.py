"""Functions of several tensors, element by element, with NumPy's broadcasting."""

import operator
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from lowerpy.errors import InvalidModel
from lowerpy.ir import build, dims
from lowerpy.ir.dims import Size
from lowerpy.ir.op import Activated, require, symbolic
from lowerpy.ir.ops.unary import Eltwise, EltwiseSquare
from lowerpy.ir.types import Array, DType, TensorType
from lowerpy.ir.value import Value


class Binary(Eltwise):
    """`on_sizes` is the same function on symbolic sizes, giving None where it cannot tell."""

    on_sizes: ClassVar[Callable[..., Any] | None] = None

    def __init_subclass__(
        cls,
        function: Callable[..., Any] | None = None,
        on_sizes: Callable[..., Any] | None = None,
        commutative: bool = False,
    ) -> None:
        super().__init_subclass__(function)
        cls.on_sizes, cls.commutative = on_sizes, commutative

    def infer(self, a: Value, b: Value) -> TensorType:
        if a.dtype is not b.dtype and not (a.quant or b.quant):
            raise InvalidModel(f"{self.name} needs operands of one type, not {a.type} and {b.type}")
        return a.type.with_shape(dims.broadcast_shapes(a.shape, b.shape))

    def propagate(self, a: Value, b: Value) -> Any:
        on_sizes = type(self).on_sizes
        if (
            on_sizes is None
            or a.contents is None
            or b.contents is None
            or getattr(self, "activation", None)
        ):
            return None
        both = np.frompyfunc(lambda m, n: None if m is None or n is None else on_sizes(m, n), 2, 1)
        return np.asarray(both(symbolic(a), symbolic(b)), object)


class Arithmetic(Binary, Activated):
    def evaluate(self, a: Array, b: Array) -> Array:
        return self.activate(super().evaluate(a, b))


def _divide(a: Array, b: Array) -> Any:
    return (a - np.fmod(a, b)) // b if a.dtype.kind in "iu" else a / b


def _divide_sizes(a: Size, b: Size) -> Size | None:
    exact = b != 0 and a % b == 0
    return (
        a // b if exact or (b != 0 and dims.is_nonnegative(a) and dims.is_nonnegative(b)) else None
    )


def _floor_divide_sizes(a: Size, b: Size) -> Size | None:
    return a // b if b else None


def _power(a: Array, b: Array) -> Any:
    # NumPy's general power is a hundred times slower than a product.
    if b.size == 1 and b.ndim <= a.ndim and b.item() in (2, 3):
        return a * a if b.item() == 2 else a * a * a
    return np.power(a, b)


def _less(a: Size, b: Size) -> bool | None:
    return True if dims.is_nonnegative(b - a - 1) else False if dims.is_nonnegative(a - b) else None


def _equal(a: Size, b: Size) -> bool | None:
    return True if a == b else False if _less(a, b) or _less(b, a) else None


def _negated(test: Callable[[Size, Size], bool | None]) -> Callable[[Size, Size], bool | None]:
    return lambda a, b: None if (result := test(a, b)) is None else not result


_unequal = _negated(_equal)


def _greater(a: Size, b: Size) -> bool | None:
    return _less(b, a)


class Comparison(Binary):
    def infer(self, a: Value, b: Value) -> TensorType:
        return super().infer(a, b).with_dtype(DType.BOOL)

    def unranked(self, a: Value, b: Value) -> TensorType:
        return TensorType(DType.BOOL, None)


# fmt: off
class EltwiseAdd(Arithmetic, function=np.add, on_sizes=operator.add, commutative=True): ...
class EltwiseSub(Arithmetic, function=np.subtract, on_sizes=operator.sub): ...
class EltwiseMul(Arithmetic, function=np.multiply, on_sizes=operator.mul, commutative=True): ...
# Integers round toward zero.
class EltwiseDiv(Arithmetic, function=_divide, on_sizes=_divide_sizes): ...
class EltwiseFloorDiv(Binary, function=np.floor_divide, on_sizes=_floor_divide_sizes): ...
class EltwiseFloorMod(Binary, function=np.mod, on_sizes=lambda a, b: a % b if b else None): ...
class EltwiseMax(Binary, function=np.maximum, on_sizes=dims.maximum, commutative=True): ...
class EltwiseMin(Binary, function=np.minimum, on_sizes=dims.minimum, commutative=True): ...
class EltwisePow(Binary, function=_power): ...
class EltwiseAtan2(Binary, function=np.arctan2): ...
class EltwiseAnd(Binary, function=np.logical_and, commutative=True): ...
class EltwiseOr(Binary, function=np.logical_or, commutative=True): ...
class EltwiseBitXor(Binary, function=np.bitwise_xor, commutative=True): ...
class EltwiseRightShift(Binary, function=lambda a, b: a >> np.clip(b, 0, 8 * a.itemsize - 1)): ...
class EltwiseEqual(Comparison, function=np.equal, on_sizes=_equal, commutative=True): ...
class EltwiseNotEqual(Comparison, function=np.not_equal, on_sizes=_unequal, commutative=True): ...
class EltwiseLess(Comparison, function=np.less, on_sizes=_less): ...
class EltwiseLessEqual(Comparison, function=np.less_equal, on_sizes=_negated(_greater)): ...
class EltwiseGreater(Comparison, function=np.greater, on_sizes=_greater): ...
class EltwiseGreaterEqual(Comparison, function=np.greater_equal, on_sizes=_negated(_less)): ...
# fmt: on


class EltwiseSquaredDifference(Binary, function=lambda a, b: np.square(a - b), commutative=True):
    def expand(self, a: Value, b: Value) -> Value:
        return EltwiseSquare()(a - b)


class PReLU(Binary, function=lambda x, slope: np.maximum(x, 0) + np.minimum(x, 0) * slope):
    def expand(self, x: Value, slope: Value) -> Value:
        return build.maximum(x, 0) + build.minimum(x, 0) * slope


class EltwiseSelect(Eltwise, function=np.where):
    """`a` where the condition holds, else `b`."""

    only_moves = True

    def infer(self, condition: Value, a: Value, b: Value) -> TensorType:
        require(condition.dtype is DType.BOOL, "the condition is not boolean")
        require(a.dtype is b.dtype, "the two choices differ in type")
        return a.type.with_shape(dims.broadcast_shapes(condition.shape, a.shape, b.shape))

    def unranked(self, condition: Value, a: Value, b: Value) -> TensorType:
        return a.type.with_shape(None)

    def propagate(self, condition: Value, a: Value, b: Value) -> Any:
        choose = np.frompyfunc(lambda test, m, n: None if test is None else m if test else n, 3, 1)
        return np.asarray(choose(symbolic(condition), symbolic(a), symbolic(b)), object)
