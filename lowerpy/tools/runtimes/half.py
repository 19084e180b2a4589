"""The interpreter in float16, for a machine whose GPU driver lacks it."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from lowerpy.ir import Array, Node
from lowerpy.ir.interpreter import Interpreter


def _halved(x: Any) -> Any:
    """Floats as a phone's GPU holds them: in float16, with subnormal numbers flushed to zero."""
    if getattr(x, "dtype", None) != np.float32:
        return x
    with np.errstate(over="ignore"):
        rounded = x.astype(np.float16).astype(np.float32)
    return np.where(abs(rounded) < np.finfo(np.float16).smallest_normal, np.float32(0), rounded)


class HalfInterpreter(Interpreter):
    """Rounds each operator's operands and results. Sums within an operator stay in float32."""

    def run_node(self, node: Node, operands: Sequence[Any]) -> list[Array]:
        if node.op.has_effects:
            return super().run_node(node, operands)
        return list(map(_halved, super().run_node(node, list(map(_halved, operands)))))
