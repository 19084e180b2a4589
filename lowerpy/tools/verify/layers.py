"""Compare two graphs layer by layer, at the tensors that they have in common.

After each such tensor the converted graph goes on from the source's numbers. So errors do not add
up, a tight bound holds even in a deep quantized network, and the first tensor past it is where the
fault lies.
"""

import re
from collections.abc import Container, Mapping
from typing import NamedTuple

import numpy as np

from lowerpy.ir import Array, DType, Graph, Node, Quantization, Value, ops
from lowerpy.ir.interpreter import byte_count
from lowerpy.tools.fidelity import Fidelity
from lowerpy.tools.verify.declared import changed_scales
from lowerpy.tools.verify.detections import detected_values
from lowerpy.tools.verify.measure import (
    Difference,
    Precision,
    comparable,
    difference,
    peak,
    step_of,
)

# The source's tensors are all held at once. Those past this many bytes are left out.
MAX_HELD_BYTES = 2 * 2**30
# The steps by which a quantized layer may differ. A rewrite may round twice where the source rounds
# once.
STEPS = 2.5

# No part of a layer is held to a finer scale than this share of the whole.
FAINTEST_PART = 0.02

# The name of floats that hold a quantized tensor's steps ends in their zero point.
_COUNTED = re.compile(r"@steps([+-]\d+)$")

Orders = list[tuple[int, ...]]


class Parting(NamedTuple):
    """The first tensor that differs, under its name in the source, and where it stands."""

    difference: Difference
    layer: str

    def __str__(self) -> str:
        return f"{self.difference.name!r}, {self.layer}: {self.difference}"


class Twin(NamedTuple):
    """The source's value for one in the converted graph, and the transposes that lead from it."""

    value: Value
    orders: Orders


def twins(source: Graph, converted: Graph) -> dict[Value, Twin]:
    """The results in `converted` with a twin: one of their name, or unnamed in their place."""
    named: dict[str, Value | None] = {}
    results = [[y for node in graph.nodes for y in node.outputs] for graph in (source, converted)]
    for value in results[0]:
        named[value.name] = None if value.name in named or _is_made_up(value.name) else value
    is_copy = [y.op and y.op.name for y in results[0]] == [y.op and y.op.name for y in results[1]]
    found, room = {}, MAX_HELD_BYTES
    for at, value in enumerate(results[1]):
        name, orders = value.name, Orders()
        name = name if name in named else _COUNTED.sub("", name)
        while name not in named and (
            turned := re.fullmatch(r"(.*)@(\d+(?:,\d+)+)", name, re.DOTALL)
        ):
            name = turned[1]
            orders.insert(0, tuple(map(int, turned[2].split(","))))
        twin = results[0][at] if is_copy and not results[0][at].name else named.get(name)
        # Plain integers that stand for quantized ones are compared as those, within a step or two.
        is_stored = (
            not value.quant
            and isinstance(value.op, ops.TensorReinterpret)
            and twin
            and not twin.quant
        )
        if (
            twin
            and not is_stored
            and value.dtype.bits
            and (room := room - byte_count(twin.type)) >= 0
        ):
            found[value] = Twin(twin, orders)
    return found


def _nodes_since(value: Value, known: Container[Value]) -> list[Node]:
    """The nodes that lead to a result's numbers from the known values."""
    assert value.node
    nodes, seen = [value.node], {value.node}
    for node in nodes:
        read = (x for x in node.operands if x not in known)
        earlier = {x.node for x in read if x.node and not isinstance(x.op, ops.TensorShape)} - seen
        nodes += earlier
        seen |= earlier
    return nodes


def _own_precision(node: Node) -> Precision:
    if isinstance(node.op, ops.EltwiseRound):  # Quantization may be spelled out in floats.
        return Precision.QUANTIZED
    # The interpreter computes in floats where no result is quantized.
    gives_floats = node.is_quantized and not any(y.quant for y in node.outputs)
    return Precision.of([] if gives_floats else [node])


def _is_made_up(name: str) -> bool:
    """The writer names an unnamed tensor after its op, so namesakes need not be twins."""
    stem, _, number = name.rpartition("_")
    return not name or (number.isdigit() and hasattr(ops, stem))


def _is_copy(node: Node, old: Node, same: Mapping[Value, Value]) -> bool:
    """Whether the node is the source's op on the source's tensors, with like-typed constants."""
    is_lookup = isinstance(node.op, ops.TensorGather | ops.EmbeddingLookup)

    def matches(x: Value | None, other: Value | None) -> bool:
        if x is None or other is None:
            return x is other
        if x.is_constant:
            return other.is_constant and (x.dtype, x.shape) == (other.dtype, other.shape)
        # Quantized weights are at most reordered to suit another operand.
        return same.get(x) is other or x.is_variable or is_lookup or x.quant is not None

    return (
        node.op == old.op
        and len(node.inputs) == len(old.inputs)
        and all(map(matches, node.inputs, old.inputs))
    )


def _hold_the_same(first: Value, second: Value) -> bool:
    if first.quant == second.quant and np.array_equal(first.data, second.data):
        return True
    a, b = comparable(first, first.data, second, second.data)
    return np.array_equal(np.sort(a, None), np.sort(b, None))


class LayerCheck:
    """Watches a run of the converted graph, given the source's tensors from the same call.

    The converted graph may take several `copies` of the source's sample at once.
    """

    def __init__(
        self, source: Graph, converted: Graph, tolerance: float | None, copies: int
    ) -> None:
        self.copies = copies
        self.pairs, self.tolerance = twins(source, converted), tolerance
        self.wanted = {twin.value for twin in self.pairs.values()}
        self.replaced: dict[Value, Value] = {}
        self.detections = detected_values(converted)
        self.errors: dict[str, Fidelity] = {}
        self.expected: Mapping[Value, Array] = {}
        self.compared: set[Value] = set()
        self.parting: Parting | None = None

    def __call__(self, value: Value, found: Array) -> Array:
        twin, orders = self.pairs.get(value, (value, []))
        if (stored := self.expected.get(twin)) is None:
            return found
        if twin.quant and not value.quant and (counted := _COUNTED.search(value.name)):
            quant = Quantization(twin.quant.scale, int(counted[1]))
            steps = Value(value.type.with_dtype(DType.INT32, quant), twin.name, value.node)
            self.pairs[steps], self.replaced[value] = self.pairs[value], twin
            return self(steps, found.astype(np.int32)).astype(found.dtype)
        if stored.ndim and found.size == self.copies * stored.size > stored.size:
            stored = np.concatenate([stored] * self.copies)
        for order in orders:
            if sorted(order) != list(range(stored.ndim)):
                return found
            stored = stored.transpose(order)
        expected, got = comparable(twin, stored, value, found)
        if (expected.shape, expected.dtype.kind) != (got.shape, got.dtype.kind):
            # Namesakes may differ in layout, but one op cannot make another number of elements.
            is_same_op = type(twin.op) is type(value.op) and value not in self.detections
            if is_same_op and expected.size != got.size and self.copies == 1 and not self.parting:
                self._judge(twin, value, expected, got)
            return found
        self.compared.add(value)
        if value in self.detections:
            # Detections come in any order, so the rest of the graph keeps to its own.
            if not self.parting and expected.ndim:
                pair = (np.sort(x, int(np.argmax(np.array(x.shape) > 1))) for x in (expected, got))
                self._judge(twin, value, *pair)
            return found
        self.replaced[value] = twin
        if not isinstance(twin.op, ops.Random):
            if expected.dtype.kind in "fc":
                self.errors.setdefault(value.name, Fidelity()).add(expected, got)
            if not self.parting and not np.array_equal(expected, got):
                self._judge(twin, value, expected, got)
        if value.quant:
            return value.quant.quantize(expected, value.dtype)
        # Infinities that the comparison has made finite go on as they are.
        return (stored if stored.dtype.kind == "f" else expected).astype(found.dtype, copy=False)

    def _judge(self, twin: Value, value: Value, expected: Array, found: Array) -> None:
        step = step_of(twin, value)

        def apart_at(precision: Precision) -> Difference:
            tolerance, least = self.tolerance or (0 if step else precision), STEPS * step
            if expected.dtype.kind in "fc":
                # A faint channel inside a network may be what is left of large terms that cancel.
                faintest = FAINTEST_PART if precision is Precision.FLOAT32 else 1
                least = max(least, tolerance * faintest * peak(expected))
            return difference(twin.name or value.name, expected, found, tolerance, least)

        if apart_at(Precision.FLOAT32).differs:
            # The coarsest computation counts, since the tensors at which this one started afresh.
            nodes = _nodes_since(value, self.replaced)
            starts = {self.replaced[x] for n in nodes for x in n.operands if x in self.replaced}
            apart = apart_at(max(map(_own_precision, nodes + _nodes_since(twin, starts))))
            if apart.differs:
                assert value.node
                self.parting = Parting(apart, f"made by {self._layer(value.node)}")

    def clips_differently(self) -> bool:
        """Whether some tensor is clamped to another range than its twin."""

        def bounds(y: Value) -> object:
            activation = getattr(y.op, "activation", None)
            return activation.value if activation else getattr(y.op, "bounds", None)

        pairs = ((bounds(value), bounds(twin.value)) for value, twin in self.pairs.items())
        return any(a and b and a != b for a, b in pairs)

    def compare_weights(self, ends: Mapping[Value, Value]) -> None:
        """Where an op joins the same tensors in both graphs, its weights have to be the same too.

        This sees what no run does: a row that no index picked, or a channel that stayed at zero.
        `ends` gives the source's input for each of the converted graph's.
        """
        same = {value: twin.value for value, twin in self.pairs.items() if not twin.orders} | dict(
            ends
        )
        for value, twin in same.items():
            if self.parting or not (
                value.node and twin.node and _is_copy(value.node, twin.node, same)
            ):
                continue
            for fault in changed_scales([("it", twin, value)]):
                scales = Difference(twin.name, np.inf, 0, 1, fault)
                self.parting = Parting(scales, f"made by {value.node.op.name}")
            for x, old in zip(value.node.operands, twin.node.operands):
                is_weight = x.is_constant and not x.encoded and (x.quant or x.dtype.is_float)
                if is_weight and old.is_constant and not _hold_the_same(x, old):
                    tolerance = self.tolerance or Precision.FLOAT32.value
                    pair = comparable(old, old.data, x, x.data)
                    # A bias is rounded again where its scale is made to suit a kernel.
                    least = step_of(old, x) if x.dtype.bits > 16 else 0
                    apart = difference(old.name or x.name, *pair, tolerance, least)
                    if not apart.ok:
                        self.parting = Parting(
                            apart, f"a weight of {value.node.op.name} {value.name!r}"
                        )

    def _layer(self, last: Node) -> str:
        """The ops since the last tensors that agreed, the latest first, with their weights."""
        nodes = [last]
        for node in nodes:
            earlier = (x.node for x in node.operands if x.node and x not in self.compared)
            nodes += [
                other for other in dict.fromkeys(earlier) if other not in nodes and len(nodes) < 6
            ]

        def described(node: Node) -> str:
            weights = [
                x
                for x in node.operands
                if x.is_constant and x.name and (x.quant or x.dtype.is_float)
            ]
            return (
                f"{node.op.name}({', '.join(repr(x.name) for x in weights)})"
                if weights
                else node.op.name
            )

        return " after ".join(map(described, nodes))
