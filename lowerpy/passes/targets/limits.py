"""The demands that kernels make, each with the rewrites that meet it."""

from typing import Any

from lowerpy.passes.targets.rewrites import spatial
from lowerpy.passes.targets.target import Limit


def _op(node: Any) -> Any:
    return node.op


BIAS = Limit("a bias", lambda node: node.inputs[2], (spatial.add_zero_bias,))
NAMED_PADDING = Limit(
    "SAME or VALID padding", lambda node: isinstance(_op(node).padding, str), (spatial.name_padding,)
)
LAST_AXIS = Limit("the last axis", lambda node: _op(node).axis == node.output.rank - 1)
