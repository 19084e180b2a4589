"""Keep onert's integer kernels from scales that they cannot hold, as in a dead channel."""

from typing import Any

import numpy as np

from lowerpy.ir import Node, Quantization, Value, constant, ops
from lowerpy.ir.quantization import SUMS, bias_type, multipliers
from lowerpy.passes.rules import rule
from lowerpy.passes.target import Limit

# onert shifts by the exponent without a check. Its sums first scale their terms up by 2**20.
_SMALLEST, _SMALLEST_FOR_A_SUM = 2.0**-31, 2.0**-10


def _are_large_enough(node: Node) -> bool:
    if isinstance(node.op, ops.MatMul) or not (found := multipliers(node)).size:
        return True
    if isinstance(node.op, SUMS):
        return bool(
            found.max() >= _SMALLEST_FOR_A_SUM and found.min() / found.max() >= 4 * _SMALLEST
        )
    return bool(found.min() >= _SMALLEST)


@rule(ops.Linear, quantized=True)
def clear_dead_channels(
    op: ops.Linear, x: Value, w: Value, bias: Value | None, *rest: Any, node: Node
) -> Any:
    """A channel whose sum cannot reach one step of the result  ->  zeros at a usual scale."""
    if not (x.quant and w.quant and w.is_constant and (not bias or bias.is_constant)):
        return None
    factors = multipliers(node)
    is_dead = factors < _SMALLEST
    scales = np.where(is_dead, w.quant.scale.ravel() / factors * 2.0**-16, w.quant.scale.ravel())
    quant = Quantization(scales, w.quant.zero_point, w.quant.axis)
    spread_scales, zero_points = quant.spread(w.static_shape)
    cleared = np.where(is_dead.reshape(spread_scales.shape), zero_points, w.data)
    bias = bias and constant(bias.data * ~is_dead, bias.dtype, bias_type(x, quant)[1])
    return node.rebuilt(x, constant(cleared, w.dtype, quant, w.name), bias, *rest)


NOT_TOO_SMALL = Limit(
    "no scale that is far below the others", _are_large_enough, (clear_dead_channels,)
)
