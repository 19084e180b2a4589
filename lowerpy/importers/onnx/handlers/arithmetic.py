"""Operators that compute each element from the elements at the same place."""

import numpy as np

from lowerpy.errors import Unsupported
from lowerpy.importers.onnx.operands import in_float32, known
from lowerpy.importers.onnx.registry import choice, handles
from lowerpy.importers.onnx.tensors import element_type
from lowerpy.ir import Op, Value, build, constant, ops
from lowerpy.ir.build import as_index, at_least, equal, less, unequal

_abs, _exp, _log, _sqrt = ops.EltwiseAbs(), ops.EltwiseExp(), ops.EltwiseLog(), ops.EltwiseSqrt()
_xor, _shift_right = ops.EltwiseBitXor(), ops.EltwiseRightShift()

_SAME_MEANING: dict[str, Op] = {
    "Abs": _abs,
    "Acos": ops.EltwiseAcos(),
    "Acosh": ops.EltwiseAcosh(),
    "Add": ops.EltwiseAdd(),
    "And": ops.EltwiseAnd(),
    "Asin": ops.EltwiseAsin(),
    "Asinh": ops.EltwiseAsinh(),
    "Atan": ops.EltwiseAtan(),
    "Atanh": ops.EltwiseAtanh(),
    "BitwiseXor": _xor,
    "Ceil": ops.EltwiseCeil(),
    "Cos": ops.EltwiseCos(),
    "Cosh": ops.EltwiseCosh(),
    "Div": ops.EltwiseDiv(),
    "Equal": ops.EltwiseEqual(),
    "Erf": ops.EltwiseErf(),
    "Exp": _exp,
    "Expm1": ops.EltwiseExpm1(),
    "Floor": ops.EltwiseFloor(),
    "Greater": ops.EltwiseGreater(),
    "GreaterOrEqual": ops.EltwiseGreaterEqual(),
    "HardSwish": ops.HardSwish(),
    "Less": ops.EltwiseLess(),
    "LessOrEqual": ops.EltwiseLessEqual(),
    "Log": _log,
    "Log1p": ops.EltwiseLog1p(),
    "Mish": ops.Mish(),
    "Mul": ops.EltwiseMul(),
    "Neg": ops.EltwiseNeg(),
    "Not": ops.EltwiseNot(),
    "Or": ops.EltwiseOr(),
    "Relu": ops.ReLU(),
    "Round": ops.EltwiseRound(),
    "Sigmoid": ops.Sigmoid(),
    "Sign": ops.EltwiseSign(),
    "Sin": ops.EltwiseSin(),
    "Sinh": ops.EltwiseSinh(),
    "Softplus": ops.Softplus(),
    "Softsign": ops.Softsign(),
    "Sqrt": _sqrt,
    "Sub": ops.EltwiseSub(),
    "Tan": ops.EltwiseTan(),
    "Tanh": ops.Tanh(),
    "Where": ops.EltwiseSelect(),
    "Xor": ops.EltwiseNotEqual(),
}


def _apply(*inputs: Value, op: Op) -> Value:
    return op(*inputs)


for _name, _op in _SAME_MEANING.items():
    handles(_name, op=_op)(_apply)


@handles("Sum", op=ops.Elementwise("add"))
@handles("Max", op=ops.Elementwise("max"))
@handles("Min", op=ops.Elementwise("min"))
def variadic(first: Value, *others: Value, op: ops.Elementwise) -> Value:
    return op(first, *others) if others else first


@handles("Mean")
@in_float32
def mean(*inputs: Value) -> Value:
    return variadic(*inputs, op=ops.Elementwise("add")) / len(inputs)


@handles("Cast")
def cast(x: Value, *, to: int, saturate: int = 1, round_mode: str = "up") -> Value:
    """The last two attributes concern only 8-bit floats."""
    return build.cast(x, element_type(to))


@handles("CastLike")
def cast_like(x: Value, like: Value, *, saturate: int = 1, round_mode: str = "up") -> Value:
    return build.cast(x, like.dtype)


@handles("BitCast")
def bit_cast(x: Value, *, to: int) -> Value:
    dtype = element_type(to)
    if dtype.bits != x.dtype.bits:
        raise Unsupported(f"{x.dtype.label} and {dtype.label} differ in width")
    if dtype.is_float or x.dtype.is_float:
        return constant(known(x, "input").view(dtype.numpy))
    return build.cast(x, dtype)


@handles("Reciprocal")
def reciprocal(x: Value) -> Value:
    return 1 / x


@handles("Pow")
def power(x: Value, exponent: Value) -> Value:
    """Integers go through floats, which round, only for an exponent that may not be whole."""
    number = build.scalar(exponent)
    is_whole = exponent.dtype.is_integer or (number is not None and number in range(64))
    dtype = x.dtype if x.dtype.is_float or is_whole else exponent.dtype
    return build.cast(ops.EltwisePow()(build.cast(x, dtype), build.cast(exponent, dtype)), x.dtype)


@handles("Mod")
def modulo(a: Value, b: Value, *, fmod: int = 0) -> Value:
    if not fmod or a.dtype.numpy.kind == "u":
        return a % b
    if a.dtype.is_integer:
        return a - a / b * b
    rest = _abs(a) % _abs(b)
    return build.select(less(a, 0), -rest, rest)


@handles("IsNaN")
def is_nan(x: Value) -> Value:
    return unequal(x, x)


@handles("IsInf")
def is_inf(x: Value, *, detect_negative: int = 1, detect_positive: int = 1) -> Value:
    if detect_negative and detect_positive:
        return equal(_abs(x), np.inf)
    return equal(x, np.inf if detect_positive else -np.inf if detect_negative else np.nan)


@handles("BitwiseNot")
def bitwise_not(x: Value) -> Value:
    return _xor(x, constant(~np.zeros((), x.dtype.numpy)))


@handles("BitwiseAnd")
def bitwise_and(a: Value, b: Value) -> Value:
    """The targets have only xor, and (a + b) // 2 == (a & b) + (a ^ b) // 2.

    Halving first cannot overflow.
    """
    half_a, half_b, half_xor = (_shift_right(x, constant(1, a.dtype)) for x in (a, b, _xor(a, b)))
    return half_a + half_b + (a - half_a * 2) * (b - half_b * 2) - half_xor


@handles("BitwiseOr")
def bitwise_or(a: Value, b: Value) -> Value:
    return _xor(_xor(a, b), bitwise_and(a, b))


@handles("BitShift")
def bit_shift(x: Value, amount: Value, *, direction: str) -> Value:
    """An amount that is negative, or the width or more, shifts everything out."""
    bits = x.dtype.bits
    valid = ops.EltwiseAnd()(at_least(amount, 0), less(amount, bits))
    if choice({"LEFT": True, "RIGHT": False}, direction, "direction"):
        powers = constant(
            np.array([1 << bit for bit in range(bits)] + [0], np.uint64).astype(x.dtype.numpy)
        )
        return x * ops.TensorGather()(powers, as_index(build.select(valid, amount, bits)))
    shifted = _shift_right(x, build.select(valid, amount, bits - 1))
    return build.select(valid, shifted, 0) if x.dtype.numpy.kind == "u" else shifted
