"""Compare two graphs layer by layer, at the tensors that they have in common.

After each such tensor the converted graph goes on from the source's numbers. So errors do not add up, a
tight bound holds even in a deep quantized network, and the first tensor past it is where the fault lies.
"""

import re
from collections.abc import Mapping
from typing import NamedTuple

from lowerpy.ir import Array, Graph, Node, Value, ops
from lowerpy.ir.interpreter import byte_count
from lowerpy.tools.verify.measure import Difference, comparable, difference, step_of

# The source's tensors are all held at once. Those past this many bytes are left out.
MAX_HELD_BYTES = 2 * 2**30
# The steps by which a quantized layer may differ. A rewrite may round twice where the source rounds once.
STEPS = 2.5

Orders = list[tuple[int, ...]]


class Parting(NamedTuple):
    """The first tensor that differs, under its name in the source, and the layer that makes it."""

    difference: Difference
    layer: str

    def __str__(self) -> str:
        return f"{self.difference.name!r}, made by {self.layer}: {self.difference}"


def twins(source: Graph, converted: Graph) -> dict[Value, tuple[Value, Orders]]:
    """For results in `converted`, the source's value of that name and the transposes that lead from it."""
    named: dict[str, Value | None] = {}
    for node in source.nodes:
        for value in node.outputs:
            named[value.name] = None if value.name in named or _is_made_up(value.name) else value
    found, room = {}, MAX_HELD_BYTES
    for value in (y for node in converted.nodes for y in node.outputs if y.dtype.bits):
        name, orders = value.name, Orders()
        while name not in named and (turned := re.fullmatch(r"(.*)@(\d+(?:,\d+)+)", name, re.DOTALL)):
            name = turned[1]
            orders.insert(0, tuple(map(int, turned[2].split(","))))
        if (twin := named.get(name)) and (room := room - byte_count(twin.type)) >= 0:
            found[value] = twin, orders
    return found


def _is_made_up(name: str) -> bool:
    """The writer names a tensor without a name after its op, so that namesakes need not be twins."""
    stem, _, number = name.rpartition("_")
    return not name or (number.isdigit() and hasattr(ops, stem))


class LayerCheck:
    """Watches a run of the converted graph, given the source's tensors from the same call."""

    def __init__(self, pairs: Mapping[Value, tuple[Value, Orders]], tolerance: float) -> None:
        self.pairs, self.tolerance = pairs, tolerance
        self.expected: Mapping[Value, Array] = {}
        self.compared: set[Value] = set()
        self.parting: Parting | None = None

    def __call__(self, value: Value, found: Array) -> Array:
        twin, orders = self.pairs.get(value, (value, []))
        if self.parting or (stored := self.expected.get(twin)) is None:
            return found
        for order in orders:
            if sorted(order) != list(range(stored.ndim)):
                return found
            stored = stored.transpose(order)
        expected, got = comparable(twin, stored, value, found)
        if (expected.shape, expected.dtype.kind) != (got.shape, got.dtype.kind):
            return found
        step = step_of(twin, value)
        apart = difference(twin.name, expected, got, 0 if step else self.tolerance, STEPS * step)
        self.compared.add(value)
        if not apart.ok:
            assert value.node
            self.parting = Parting(apart, self._layer(value.node))
        if value.quant:
            return value.quant.quantize(expected, value.dtype)
        return expected.astype(found.dtype, copy=False)

    def _layer(self, last: Node) -> str:
        """The ops since the last tensors that agreed, the latest first, with their weights."""
        nodes = [last]
        for node in nodes:
            earlier = (x.node for x in node.operands if x.node and x not in self.compared)
            nodes += [other for other in dict.fromkeys(earlier) if other not in nodes and len(nodes) < 6]

        def described(node: Node) -> str:
            weights = [x for x in node.operands if x.is_constant and x.name and (x.quant or x.dtype.is_float)]
            return f"{node.op.name}({', '.join(repr(x.name) for x in weights)})" if weights else node.op.name

        return " after ".join(map(described, nodes))
