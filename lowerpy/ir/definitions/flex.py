"""The TensorFlow operators that a TFLite file carries as Flex ones, where the IR has their like."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, Literal

import numpy as np

from lowerpy.errors import InvalidModel
from lowerpy.ir import build, ops
from lowerpy.ir.op import normalize_axis, require
from lowerpy.ir.value import Value

# By name: bytes, a number, or a tuple of numbers.
Attributes = dict[str, Any]
# The field numbers of TensorFlow's NodeDef and AttrValue.
_ATTRIBUTE, _KEY, _VALUE, _LIST, _INTEGERS = 5, 1, 2, 1, 3


def _varint(data: Iterator[int]) -> int:
    number = 0
    for shift in range(0, 70, 7):
        byte = next(data)
        number |= (byte & 127) << shift
        if byte < 128:
            break
    return number - (number >> 63 << 64)


def _fields(message: bytes) -> Iterator[tuple[int, Any]]:
    data: Any = iter(message)
    while data.__length_hint__():
        field, kind = divmod(_varint(data), 8)
        size = {0: None, 1: 8, 5: 4}[kind] if kind != 2 else _varint(data)
        yield field, _varint(data) if size is None else bytes([next(data) for _ in range(size)])


def attributes_in(raw: bytes) -> Attributes:
    """The options hold the operator's name and its serialized NodeDef."""
    from flatbuffers import flexbuffers

    attributes = {}
    try:
        node = flexbuffers.GetRoot(raw).AsVector[1].AsStringBytes
        for entry in (dict(_fields(part)) for at, part in _fields(node) if at == _ATTRIBUTE):
            for kind, value in _fields(entry.get(_VALUE, b"")):
                if kind == _LIST:
                    packed = dict(_fields(value)).get(_INTEGERS, b"")
                    data = iter(packed)
                    value = tuple(_varint(data) for byte in packed if byte < 128)
                attributes[entry[_KEY].decode()] = value
    except Exception as error:  # The library reports damage by whatever error it runs into.
        raise InvalidModel(f"its options cannot be read: {error!r}") from None
    return attributes


def _spatial(attributes: Attributes, name: str, count: int) -> tuple[int, ...]:
    batch, *sizes, channels = attributes.get(name, (1,) * (count + 2))
    require((batch, len(sizes), channels) == (1, count, 1), f"its {name} are not only spatial")
    return tuple(sizes)


def _sliding(attributes: Attributes, count: int) -> dict[str, Any]:
    padding = attributes.get("padding")
    require(padding in (b"SAME", b"VALID"), "its padding is explicit")
    return {
        "stride": _spatial(attributes, "strides", count),
        "dilation": _spatial(attributes, "dilations", count),
        "padding": "same" if padding == b"SAME" else "valid",
    }


def _pool(kind: Literal["max", "average"], attributes: Attributes, x: Value) -> Value:
    count = x.rank - 2
    return ops.Pool(
        kind, _spatial(attributes, "ksize", count), **_sliding(attributes, count)
    ).expand(x)


def _band_part(attributes: Attributes, x: Value, below: Value, above: Value) -> Value:
    distance = build.iota(build.length(x, -2), 1) - build.positions(x, -1)
    lower, upper = (
        ops.EltwiseOr()(build.less(most, 0), build.at_least(most, far))
        for most, far in ((build.as_index(below), distance), (build.as_index(above), -distance))
    )
    return build.select(ops.EltwiseAnd()(lower, upper), x, 0)


def _strided_slice(attributes: Attributes, x: Value, *bounds: Value) -> Value:
    masks = {name: attributes.get(name, 0) for name in ops.TensorStridedSlice.fields}
    return ops.TensorStridedSlice(**masks)(x, *bounds)


def _transpose(attributes: Attributes, x: Value, perm: Value) -> Value:
    return ops.TensorTranspose(tuple(normalize_axis(axis, x.rank) for axis in perm.ints()))(x)


def _selu(x: Value) -> Value:
    below = ops.EltwiseExpm1()(build.minimum(x, 0)) * 1.6732632423543772
    return (build.maximum(x, 0) + below) * 1.0507009873554805


def _plain(function: Callable[..., Value]) -> Callable[..., Value]:
    return lambda attributes, *inputs: function(*inputs)


_ELTWISE = (
    "Abs Acos Acosh Add Asin Asinh Atan Atan2 Atanh Ceil Cos Cosh Erf Exp Expm1 Floor FloorDiv "
    "FloorMod Log Log1p Mul Neg Pow Round Rsqrt Sign Sin Sinh Sqrt Square SquaredDifference Sub Tan"
)
_PLAIN: dict[str, Callable[..., Value]] = {
    **{name: getattr(ops, f"Eltwise{name}")() for name in _ELTWISE.split()},
    **{name: getattr(ops, name)() for name in ("Sigmoid", "Softplus", "Softsign", "Tanh")},
    **dict.fromkeys(("AddV2", "BiasAdd"), ops.EltwiseAdd()),
    **dict.fromkeys(("Inv", "Reciprocal"), lambda x: 1 / x),
    "Elu": ops.ELU(),
    "IsFinite": lambda x: build.less(ops.EltwiseAbs()(x), np.inf),
    "IsInf": lambda x: build.equal(ops.EltwiseAbs()(x), np.inf),
    "IsNan": lambda x: build.unequal(x, x),
    "Maximum": ops.EltwiseMax(),
    "Minimum": ops.EltwiseMin(),
    "RealDiv": ops.EltwiseDiv(),
    "Relu": ops.ReLU(),
    "Relu6": ops.ReLU6(),
    "Rint": ops.EltwiseRound(),
    "Selu": _selu,
}
OPERATORS: dict[str, Callable[..., Value]] = {
    **{name: _plain(function) for name, function in _PLAIN.items()},
    **dict.fromkeys(("AvgPool", "AvgPool3D"), partial(_pool, "average")),
    **dict.fromkeys(("MaxPool", "MaxPool3D"), partial(_pool, "max")),
    "Conv2D": lambda a, x, w: ops.Conv2D(**_sliding(a, 2))(x, build.transpose(w, (3, 0, 1, 2))),
    "Conv3D": lambda a, x, w: ops.Conv3D(**_sliding(a, 3))(x, w),
    "MatrixBandPart": _band_part,
    "StridedSlice": _strided_slice,
    "Transpose": _transpose,
}


def spell_out(name: str, raw: bytes, *inputs: Value) -> Value:
    attributes = attributes_in(raw) if raw else {}
    require(attributes.get("data_format", b"NHWC").endswith(b"C"), "it is not channels-last")
    require(all(x.dtype.numpy.kind in "fiub" for x in inputs), "it does not work on real numbers")
    return OPERATORS[name](attributes, *inputs)
