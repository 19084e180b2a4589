"""Loops, from Python functions of their state."""

from collections.abc import Callable, Sequence

from lowerpy.ir import ops
from lowerpy.ir.graph import Graph
from lowerpy.ir.value import Value


def loop(
    goes_on: Callable[..., Value], step: Callable[..., list[Value]], state: Sequence[Value]
) -> list[Value]:
    """The state after `step` has been applied to it for as long as `goes_on`.

    Its types do not change.
    """
    before, during = ([Value(x.type) for x in state] for _ in range(2))
    return list(
        ops.While(Graph(before, [goes_on(*before)]), Graph(during, step(*during))).results(*state)
    )
