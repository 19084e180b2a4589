"""The factors by which integer kernels rescale their sums. Each kernel holds only a range of them.

Quantizers go past it where a tensor has a mask of -3e38 in it, or a channel has died.
"""

from typing import Any

from lowerpy.ir import Node, ops
from lowerpy.ir.quantization import MAX_MULTIPLIER, SUMS, multipliers
from lowerpy.passes.target import Limit

# Past these the sums and products of TFLite's kernels overflow 16 bits.
_LARGEST: dict[Any, float] = {SUMS: 64, ops.EltwiseMul: 2}


def _are_small_enough(node: Node) -> bool:
    if not (node.outputs and node.outputs[0].quant):
        return True
    largest = multipliers(node).max(initial=0)
    if isinstance(node.op, ops.Linear):
        return bool(largest < MAX_MULTIPLIER)
    return all(largest <= most for kinds, most in _LARGEST.items() if isinstance(node.op, kinds))


NOT_TOO_LARGE = Limit("a result scale that is not far below its operands'", _are_small_enough)
