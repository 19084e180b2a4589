"""The factors by which integer kernels rescale their sums. Each kernel holds only a range of them.

Quantizers go past it where a tensor has a mask of -3e38 in it, or a channel has died.
"""

from typing import Any

import numpy as np

from lowerpy.ir import Array, Node, Quantization, Value, constant, ops
from lowerpy.passes.rules import rule
from lowerpy.passes.targets.target import Limit

_SUMS = (ops.EltwiseAdd, ops.EltwiseSub)
# Past these LiteRT's sums and products overflow 16 bits, and XNNPACK refuses a layer.
_LARGEST: dict[Any, float] = {_SUMS: 64, ops.EltwiseMul: 2, ops.Linear: 255}
# onert shifts by the exponent without a check. Its sums first scale their terms up by 2**20.
_SMALLEST, _SMALLEST_FOR_A_SUM = 2.0**-31, 2.0**-10


def _multipliers(node: Any) -> Array:
    """One for each term of a sum, or for each channel of a product; none for an op that is not in integers."""
    if not isinstance(node.op, tuple(_LARGEST)) or not all(x.quant for x in (node.output, *node.inputs[:2])):
        return np.empty(0)
    a, b, result = (x.quant.scale.astype(np.float64).ravel() for x in (*node.inputs[:2], node.output))
    multipliers: Array = (np.append(a, b) if isinstance(node.op, _SUMS) else a.max() * b) / result.max()
    return multipliers


def _are_small_enough(node: Node) -> bool:
    if not (node.outputs and node.outputs[0].quant):
        return True
    largest = _multipliers(node).max(initial=0)
    return all(largest <= most for kinds, most in _LARGEST.items() if isinstance(node.op, kinds))


def _are_large_enough(node: Node) -> bool:
    if not (node.outputs and node.outputs[0].quant and (found := _multipliers(node)).size):
        return True
    if isinstance(node.op, _SUMS):
        return bool(found.max() >= _SMALLEST_FOR_A_SUM and found.min() / found.max() >= 4 * _SMALLEST)
    return bool(found.min() >= _SMALLEST)


@rule(ops.Linear, quantized=True)
def clear_dead_channels(op: Any, x: Value, w: Value, bias: Value | None, *rest: Any, node: Node) -> Any:
    """A channel whose 32-bit sum cannot reach one step of the result  ->  zeros, at an ordinary scale."""
    if not (x.quant and w.quant and w.is_constant and (not bias or bias.is_constant)):
        return None
    multipliers = _multipliers(node)
    is_dead = multipliers < _SMALLEST
    scales = np.where(is_dead, w.quant.scale.ravel() / multipliers * 2.0**-16, w.quant.scale.ravel())
    quant = Quantization(scales, w.quant.zero_point, w.quant.axis)
    spread_scales, zero_points = quant.spread(w.static_shape)
    cleared = np.where(is_dead.reshape(spread_scales.shape), zero_points, w.data)
    bias = bias and constant(bias.data * ~is_dead, bias.dtype, Quantization(x.quant.scale * scales))
    return node.rebuilt(x, constant(cleared, w.dtype, quant, w.name), bias, *rest)


NOT_TOO_LARGE = Limit("a result scale that is not far below its operands'", _are_small_enough)
NOT_TOO_SMALL = Limit("no scale that is far below the others", _are_large_enough, (clear_dead_channels,))
