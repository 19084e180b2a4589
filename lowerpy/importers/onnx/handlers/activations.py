"""Activation functions, softmax, and dropout."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from lowerpy.errors import Unsupported
from lowerpy.importers.onnx.operands import known
from lowerpy.importers.onnx.registry import MICROSOFT, choice, handles
from lowerpy.ir import DType, Value, build, constant, dims, ops
from lowerpy.ir.build import as_scalar, equal, filled, flattened, greater, less, places
from lowerpy.ir.op import normalize_axis

_CLAMPS = {clamp.bounds: clamp() for clamp in (ops.ReLU, ops.ReLU6, ops.ReLUN1To1, ops.ReLU0To1)}
_FLOAT_MAX = float(np.finfo(np.float32).max)


@handles("Clip")
def clip(
    x: Value,
    low: Value | None = None,
    high: Value | None = None,
    *,
    min: float = -np.inf,
    max: float = np.inf,
) -> Value:
    bounds = [
        as_scalar(x_bound)
        if x_bound
        else constant(bound, x.dtype)
        if abs(bound) < _FLOAT_MAX or (abs(bound) == _FLOAT_MAX and x.dtype is DType.FLOAT32)
        else None
        for x_bound, bound in ((low, min), (high, max))
    ]
    low, high = bounds
    numbers = (build.scalar(low) if low else -np.inf, build.scalar(high) if high else np.inf)
    if x.dtype.is_float and numbers in _CLAMPS:
        return _CLAMPS[numbers](x)
    x = build.maximum(x, low) if low else x
    return build.minimum(x, high) if high else x


@handles("LeakyRelu")
def leaky_relu(x: Value, *, alpha: float = 0.01) -> Value:
    return ops.LeakyReLU(alpha)(x)


@handles("PRelu")
def prelu(x: Value, slope: Value, *, opset: int) -> Value:
    if opset < 7 and slope.rank == 1:
        slope = build.unsqueeze(slope, range(1, x.rank - 1))
    return ops.PReLU()(x, slope)


@handles("Elu")
def elu(x: Value, *, alpha: float = 1.0) -> Value:
    return ops.ELU()(x) if alpha == 1 else ops.ReLU()(x) + ops.ELU()(build.minimum(x, 0)) * alpha


@handles("Selu")
def selu(
    x: Value, *, alpha: float = 1.6732631921768188, gamma: float = 1.0507010221481323
) -> Value:
    return elu(x, alpha=alpha) * gamma


@handles("Celu")
def celu(x: Value, *, alpha: float = 1.0) -> Value:
    return (
        ops.ELU()(x)
        if alpha == 1
        else ops.ReLU()(x) + build.minimum(ops.EltwiseExpm1()(x / alpha) * alpha, 0)
    )


@handles("ThresholdedRelu")
def thresholded_relu(x: Value, *, alpha: float = 1.0) -> Value:
    return build.select(greater(x, alpha), x, 0)


@handles("Shrink")
def shrink(x: Value, *, bias: float = 0.0, lambd: float = 0.5) -> Value:
    real = x if x.dtype.is_float else build.cast(x, DType.FLOAT32)
    above = build.select(greater(real, lambd), real - bias, 0)
    return build.cast(build.select(less(real, -lambd), real + bias, above), x.dtype)


@handles("HardSigmoid")
def hard_sigmoid(x: Value, *, alpha: float = 0.2, beta: float = 0.5) -> Value:
    return ops.ReLU0To1()(x * alpha + beta)


@handles("Swish")
def swish(x: Value, *, alpha: float = 1.0) -> Value:
    return ops.Swish(alpha)(x)


@handles("QuickGelu", domain=MICROSOFT)
def quick_gelu(x: Value, *, alpha: float = 1.702) -> Value:
    return swish(x, alpha=alpha)


@handles("Gelu")
@handles("Gelu", "BiasGelu", domain=MICROSOFT)
@handles("FastGelu", domain=MICROSOFT, approximate="tanh")
def gelu(x: Value, bias: Value | None = None, *, approximate: str = "none") -> Value:
    return ops.GELU(choice({"none": False, "tanh": True}, approximate, "approximation"))(
        x + bias if bias else x
    )


def _affine(x: Value, *, alpha: float = 1.0, beta: float = 0.0) -> Value:
    return x * alpha + beta


def _scaled_tanh(x: Value, *, alpha: float = 1.0, beta: float = 1.0) -> Value:
    return ops.Tanh()(x * beta) * alpha


# The activations that other operators name in an attribute, each with its parameters in order.
_NAMED: dict[str, tuple[Callable[..., Value], tuple[str, ...]]] = {
    "affine": (_affine, ("alpha", "beta")),
    "clip": (clip, ("min", "max")),
    "elu": (elu, ("alpha",)),
    "hardsigmoid": (hard_sigmoid, ("alpha", "beta")),
    "hardswish": (ops.HardSwish(), ()),
    "leakyrelu": (leaky_relu, ("alpha",)),
    "relu": (ops.ReLU(), ()),
    "scaledtanh": (_scaled_tanh, ("alpha", "beta")),
    "selu": (selu, ("alpha", "gamma")),
    "sigmoid": (ops.Sigmoid(), ()),
    "softplus": (ops.Softplus(), ()),
    "softsign": (ops.Softsign(), ()),
    "tanh": (ops.Tanh(), ()),
    "thresholdedrelu": (thresholded_relu, ("alpha",)),
}


def named(name: str, *sources: Any) -> Callable[[Value], Value]:
    """The activation of this name.

    It takes each parameter that it has from one of the iterators `sources`.
    """
    function, parameters = choice(_NAMED, name.lower(), "activation")
    found = ((parameter, next(source, None)) for parameter, source in zip(parameters, sources))
    return partial(
        function, **{parameter: value for parameter, value in found if value is not None}
    )


def _hardmax(axis: int) -> Callable[[Value], Value]:
    def hardmax(x: Value) -> Value:
        best = ops.TensorArgReduce(ops.ReduceFunc.MAX, axis, DType.INT32)(x)
        return build.cast(equal(build.unsqueeze(best, [axis]), places(x, axis)), x.dtype)

    return hardmax


@handles("Softmax", along=ops.TensorSoftmax)
@handles("LogSoftmax", along=ops.TensorLogSoftmax)
@handles("Hardmax", along=_hardmax)
def softmax(
    x: Value,
    *,
    along: Callable[[int], Callable[[Value], Value]],
    opset: int,
    axis: int | None = None,
) -> Value:
    """Before opset 13, all axes from `axis` on count as one."""
    axis = normalize_axis((-1 if opset >= 13 else 1) if axis is None else axis, x.rank)
    if opset >= 13 or dims.product(x.shape[axis + 1 :]) == 1:
        return along(axis)(x)
    return build.reshape(along(1)(flattened(x, axis)), x.shape, x)


@handles("Dropout")
def dropout(
    x: Value,
    share: Value | None = None,
    training: Value | None = None,
    *,
    outputs: int,
    ratio: float = 0.5,
    seed: int = 0,
) -> list[Value]:
    if (
        training
        and known(training, "training mode").any()
        and (not share or known(share, "ratio").any())
    ):
        raise Unsupported("it is in training mode; export the model for inference")
    return [x, filled(x.shape, True, DType.BOOL, x)] if outputs > 1 else [x]
