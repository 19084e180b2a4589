"""Pair the nodes of two graphs, whatever their names and order, in a few linear sweeps."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator

from lowerpy.ir import Graph, Node, Value

Key = Callable[[Node], Hashable]
# So many elements tell one weight from another well enough to pair them. All are compared
# afterwards.
SAMPLE = 32


class Matching:
    """`nodes` and `values` lead from the first graph to the second."""

    def __init__(self, first: Graph, second: Graph, inputs: Iterable[tuple[Value, Value]]) -> None:
        self.first, self.second = first, second
        self.values = dict(inputs)
        self.nodes: dict[Node, Node] = {}
        self.taken: set[Node] = set()
        self.weights = {node: _weights(node) for node in (*first.nodes, *second.nodes)}

    def match(self, outputs: Iterable[tuple[Value, Value]]) -> None:
        """Sure evidence goes first, so that a removed node cannot take its sibling's partner."""
        place, weights = self._place, self.weights.__getitem__
        sure: list[Key] = [
            lambda node: (place(node), weights(node), _label(node), _name(node)),
            lambda node: (place(node), weights(node), _label(node)),
            lambda node: (place(node), _name(node)) if _name(node) else None,
            lambda node: weights(node) if any(map(_is_weight, node.operands)) else None,
        ]
        self._forwards(sure)
        self._forwards([*sure, lambda node: _name(node) or None, place])
        self._backwards(outputs)
        self._forwards([place, _label, _shapes])

    def _pair(self, a: Node, b: Node) -> None:
        self.nodes[a] = b
        self.taken.add(b)
        self.values.update(zip(a.outputs, b.outputs))

    def _place(self, node: Node) -> Hashable:
        """What the node reads, in the second graph's terms."""
        return tuple([self.values.get(x, x) if x and not is_leaf(x) else None for x in node.inputs])

    def _forwards(self, keys: list[Key]) -> None:
        left = [node for node in self.first.nodes if node not in self.nodes]
        for_key: dict[int, dict[Hashable, list[Node]]] = {}

        def candidates(at: int, node: Node) -> list[Node]:
            if at not in for_key:
                for_key[at] = defaultdict(list)
                for other in reversed(self.second.nodes):
                    if other not in self.taken:
                        for_key[at][other.op.name, keys[at](other)].append(other)
            key = keys[at](node)
            found = [] if key is None else for_key[at][node.op.name, key]
            while found and found[-1] in self.taken:
                found.pop()
            return found

        for node in left:
            if found := next(filter(None, (candidates(at, node) for at in range(len(keys)))), None):
                self._pair(node, found.pop())

    def _backwards(self, outputs: Iterable[tuple[Value, Value]]) -> None:
        pending = [
            *outputs,
            *(pair for a, b in self.nodes.items() for pair in zip(a.inputs, b.inputs)),
        ]
        while pending:
            a, b = (value.node if value else None for value in pending.pop())
            if a and b and a not in self.nodes and b not in self.taken and a.op.name == b.op.name:
                self._pair(a, b)
                pending += zip(a.inputs, b.inputs)

    def unmatched(self) -> Iterator[tuple[str, Node]]:
        yield from (("first", node) for node in self.first.nodes if node not in self.nodes)
        yield from (("second", node) for node in self.second.nodes if node not in self.taken)


def is_leaf(value: Value) -> bool:
    """A constant, a variable, or the scratch space of an operator."""
    return value.is_constant or value.is_variable or "unwritten" in value.extra


def _is_weight(value: Value) -> bool:
    return value.is_constant and isinstance(size := value.size, int) and size >= SAMPLE


def _name(node: Node) -> str:
    return node.outputs[0].name if node.outputs else ""


def _label(node: Node) -> Hashable:
    return repr(node.op), _shapes(node)


def _shapes(node: Node) -> Hashable:
    return repr([y.type.shape for y in node.outputs])


def _weights(node: Node) -> Hashable:
    arrays = (x.encoded.raw if x.encoded else x.data for x in node.operands if x.is_constant)
    return tuple([(array.shape, array.flat[:SAMPLE].tobytes()) for array in arrays])
