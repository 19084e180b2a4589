"""Keep the roundings that a source asks for: to float16, and to quantized steps."""

import math

import numpy as np

from lowerpy.ir import DType, Node, Value, build, constant, ops
from lowerpy.passes.fuse.matching import Trail
from lowerpy.passes.intervals import interval
from lowerpy.passes.rules import rule
from lowerpy.passes.target import Fault

_ROUND = ops.EltwiseRound()
# Their results are rounded already, so a tie among them is an accident.
_INEXACT = (
    *(ops.Sigmoid, ops.Tanh, ops.TensorSoftmax, ops.TensorLogSoftmax, ops.L2Normalize, ops.GELU),
    *(ops.EltwiseExp, ops.EltwiseLog, ops.EltwiseSin, ops.EltwiseCos, ops.EltwiseRsqrt),
)


@rule(ops.Cast)
def round_to_float16_by_splitting(op: ops.Cast, half: Value) -> Value | None:
    """cast(float16(x))  ->  the upper 11 bits of x, by Veltkamp's splitting."""
    if not (half.node and half.op == ops.Cast(DType.FLOAT16)) or half.node.is_quantized:
        return None
    x, limits = build.cast(half.node.inputs[0], DType.FLOAT32), np.finfo(np.float16)
    size, step = ops.EltwiseAbs()(x), float(limits.smallest_subnormal)
    spread = x * (2**13 + 1)
    y = build.select(build.less(size, limits.tiny), _ROUND(x / step) * step, spread - (spread - x))
    y = build.select(build.at_least(size, 65520), signed_infinity(x), y)
    return build.cast(y, op.dtype)


def signed_infinity(x: Value) -> Value:
    return build.select(build.less(x, 0), constant(-math.inf, x.dtype), math.inf)


def _is_made_from_floats(node: Node[ops.Quantize]) -> bool:
    """A source's own QUANTIZE, or the quantizer's, means what its runtime does."""
    x = node.inputs[0]
    is_own = node.origin and node.origin.operator == "QUANTIZE"
    return not (x.quant or is_own) and x.dtype is DType.FLOAT32


@rule(ops.Quantize, quantized=True)
def clamp_before_quantizing(
    op: ops.Quantize, x: Value, *, node: Node[ops.Quantize]
) -> Value | None:
    """quantize(x)  ->  quantize(clamp(x)), on each side where x / scale may overflow int32."""
    if not _is_made_from_floats(node):
        return None
    (low, high), most = interval(x), float(op.quant.scale.min()) * 2**30
    if -most <= low and high <= most:
        return None
    bounds = -most if low < -most else -math.inf, most if high > most else math.inf
    return op(build.clip(x, *bounds))


@rule(ops.Quantize, quantized=True)
def round_ties_to_even(op: ops.Quantize, x: Value, *, node: Node[ops.Quantize]) -> Value | None:
    """quantize(x)  ->  quantize(round(x / scale) * scale), for a scale of few digits.

    Data meets the halves of a calibrated scale only within float rounding.
    """
    source = Trail.behind(x, shared=True).source
    if not _is_made_from_floats(node) or isinstance(source.op, _INEXACT) or op.quant.block:
        return None
    if not any(map(_has_few_digits, op.quant.scale.ravel().tolist())):
        return None
    scale = op.quant.scale.item() if op.quant.per_tensor else op.quant.spread((1,) * x.rank)[0]
    return op(_ROUND(x / scale) * scale)


def _has_few_digits(scale: float) -> bool:
    """Whether it has 8 binary or 3 decimal digits at most."""
    return (math.frexp(scale)[0] * 2**8).is_integer() or float(np.float32(f"{scale:.3g}")) == scale


FAULTS = (
    Fault(
        "`QUANTIZE` wraps around on a huge or infinite value, except in XNNPACK",
        "a clamp in front, unless the values are provably small",
        (clamp_before_quantizing,),
    ),
    Fault(
        "`QUANTIZE` rounds halves away from zero, except in XNNPACK",
        "a `ROUND` in front, where the scale is a round number",
        (round_ties_to_even,),
    ),
)
