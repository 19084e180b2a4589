"""The 8-bit kernels whose rounding matters, as LiteRT's built-in kernels round.

Computing in real numbers is off by a step in about one element of a hundred, always to the same
side, and a deep network adds that up.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from lowerpy.ir import ops
from lowerpy.ir.quantization import bias_type, multipliers
from lowerpy.ir.types import Array
from lowerpy.ir.value import Node


def evaluate(node: Node, operands: Sequence[Any]) -> Array | None:
    """The stored result, or None if the node is not one of these kernels."""
    op, ends = node.op, node.inputs[:1] + node.outputs
    if not isinstance(op, ops.Linear | ops.AvgPool2D) or (
        op.activation and not op.activation.value
    ):
        return None
    if not all(x.quant and x.quant.per_tensor and x.dtype.bits == 8 for x in ends):
        return None
    x, y = ends
    if isinstance(op, ops.AvgPool2D):
        means = op.average(operands[0].astype(np.float32))
        steps = np.trunc(means + np.copysign(0.5, means)) if x.quant == y.quant else None
    else:
        steps = _linear(op, node, operands)
    if steps is None:
        return None
    bounds = (
        y.quant.quantize(np.array(op.activation.value), y.dtype)
        if op.activation
        else y.dtype.bounds
    )
    stored: Array = np.clip(steps, *bounds).astype(y.dtype.numpy)
    return stored


def _linear(op: ops.Linear, node: Node, operands: Sequence[Any]) -> Any:
    x, w, bias, y = *node.inputs[:3], node.output
    if not (
        y.quant
        and w.quant
        and not w.quant.block
        and (w.quant.per_tensor or w.quant.axis == op.output_axis)
    ):
        return None
    _, steps = bias_type(x, w.quant)
    if bias and not (bias.quant and np.allclose(bias.quant.scale, steps.scale, rtol=1e-3, atol=0)):
        return None
    # Float32 holds these sums exactly up to 2**24, and its matrix product is the fast one.
    centred = [a - v.quant.spread(a.shape)[1].astype(np.float32) for v, a in zip((x, w), operands)]
    sums = op.replace(activation=None).evaluate(*centred, None, *operands[3:]).astype(np.float64)
    if bias:
        sums += operands[2].reshape(-1)
    # The factor is applied as a fraction and then as a shift, and each step rounds.
    fraction, exponent = np.frexp(multipliers(node))
    high = np.floor(sums * np.ldexp(fraction, np.maximum(exponent, 0)) + 0.5)
    return np.floor(high * np.ldexp(1.0, np.minimum(exponent, 0)) + 0.5) + y.quant.zero_point
