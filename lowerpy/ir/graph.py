"""Graphs, and the model that holds them."""

from __future__ import annotations

import copy
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from lowerpy.errors import InvalidInput, within
from lowerpy.ir.op import Op
from lowerpy.ir.value import NO_EXTRA, Node, Value

# Subgraphs may nest this deep. Real models reach 3 or 4.
MAX_NESTING = 32


def nodes_behind(values: Iterable[Value | None], known: Container[Node] = ()) -> list[Node]:
    """The nodes that `values` depend on, short of the `known` ones, in execution order."""
    order: list[Node] = []
    seen: set[Node] = set()
    pending = [(x.node, False) for x in values if x and x.node and x.node not in known][::-1]
    while pending:
        node, expanded = pending.pop()
        if expanded:
            order.append(node)
        elif node not in seen and node not in known:
            seen.add(node)
            pending.append((node, True))
            pending += [(x.node, False) for x in reversed(node.inputs) if x and x.node]
    return order


class StoredGraph(NamedTuple):
    """A graph's place in a TFLite or circle file, and the fields that are written unchanged."""

    position: int
    operators: int
    fields: Mapping[str, Any]


class Graph:
    """Nodes in execution order, between inputs and outputs. It reads nothing of an enclosing graph.

    `nodes` defaults to those that the outputs need; give it where nodes with effects have to run
    too. `output_names` are the interface: they stay while passes replace the values behind them.
    """

    def __init__(
        self,
        inputs: Iterable[Value],
        outputs: Iterable[Value],
        name: str = "",
        *,
        nodes: Iterable[Node] | None = None,
        output_names: Iterable[str] | None = None,
    ) -> None:
        self.inputs, self.outputs, self.name = list(inputs), list(outputs), name
        self.nodes = nodes_behind(self.outputs) if nodes is None else list(nodes)
        self.output_names = (
            [y.name for y in self.outputs] if output_names is None else list(output_names)
        )
        self.stored: StoredGraph | None = None
        # While passes run: the nodes as `nodes_of` last saw them, and their places by op class.
        self.index: tuple[list[Node], dict[type[Op], list[int]]] | None = None

    def nodes_of(self, is_wanted: Callable[[type[Op]], object]) -> list[Node]:
        """The nodes whose op is of a wanted class, in order."""
        known, places = self.index or ([], {})
        if known != self.nodes:
            places = defaultdict(list)
            for at, node in enumerate(self.nodes):
                places[type(node.op)].append(at)
            self.index = self.index and (self.nodes[:], places)
        found = [at for kind in places if is_wanted(kind) for at in places[kind]]
        return [self.nodes[at] for at in sorted(found)]

    def values(self) -> Iterator[Value]:
        """Every value once: inputs, each node's operands and results, then constant outputs."""
        parts = [self.inputs, *(node.inputs + node.outputs for node in self.nodes), self.outputs]
        return iter(dict.fromkeys(value for part in parts for value in part if value is not None))

    def __getitem__(self, name: str) -> Value:
        """The output, or else any other value, of this name."""
        if name in self.output_names:
            return self.outputs[self.output_names.index(name)]
        for value in self.values():
            if value.name == name:
                return value
        raise InvalidInput(f"the model has no tensor named {name!r}")

    def consumers(self) -> dict[Value, list[Node]]:
        """For each value that some node reads, those nodes, once for each time that they do."""
        consumers: dict[Value, list[Node]] = {}
        for node in self.nodes:
            for value in node.operands:
                consumers.setdefault(value, []).append(node)
        return consumers

    def count_uses(self) -> None:
        """Bring every `Value.uses` up to date."""
        read = [*filter(None, [x for node in self.nodes for x in node.inputs]), *self.outputs]
        for value in read + self.inputs + [value for node in self.nodes for value in node.outputs]:
            value.uses = 0
        for value in read:
            value.uses += 1

    def inline(self, *arguments: Value) -> list[Value]:
        """The outputs, built anew on `arguments`.

        A node with effects and no used result is left behind.
        """
        new: dict[Value | None, Value] = dict(zip(self.inputs, arguments, strict=True))
        for node in self.nodes:
            with within(node):
                rebuilt = node.op.node(*(new.get(x, x) for x in node.inputs), like=node.outputs)
            rebuilt.origin = node.origin
            for old, value in zip(node.outputs, rebuilt.outputs):
                value.type, value.name = value.type.refined(old.type), old.name
                new[old] = value
        return [new.get(y, y) for y in self.outputs]

    def copy(self, copies: dict[Graph, Graph] | None = None) -> Graph:
        """A graph that can be changed apart from this one. Constants share their data."""
        copies = {} if copies is None else copies
        if self in copies:
            return copies[self]
        new: dict[Value | None, Any] = {value: value.copy() for value in self.values()} | {
            None: None
        }
        nodes = []
        for node in self.nodes:
            op = node.op.with_graphs([graph.copy(copies) for graph in node.op.graphs])
            nodes.append(twin := Node(op, [new[x] for x in node.inputs], (), node.origin))
            twin.outputs = tuple(new[y] for y in node.outputs)
            for value in twin.outputs:
                value.node = twin
        inputs, outputs = [new[x] for x in self.inputs], [new[y] for y in self.outputs]
        copies[self] = Graph(
            inputs, outputs, self.name, nodes=nodes, output_names=self.output_names
        )
        copies[self].stored = self.stored
        return copies[self]

    def __repr__(self) -> str:
        return f"<graph {self.name!r}>"


class Signature(NamedTuple):
    """A named entry point: an index into `Model.graphs`, and names for its inputs and outputs."""

    key: str
    graph: int
    inputs: Mapping[str, int]
    outputs: Mapping[str, int]


class Model:
    """Graphs, and what travels with them.

    `graphs` are the entry points, the main one first; subgraphs hang on the ops that call them.
    `metadata` is a list of (name, bytes), and `attachment` the zip of label files at a file's end.
    `notes` say what the importer had to decide, for the summary.
    """

    def __init__(self, main: Graph, *others: Graph, format: str = "") -> None:
        self.graphs = [main, *others]
        self.format = (
            format  # Of the source: "tflite", "circle", "onnx", or "" for a model built by hand.
        )
        self.description = ""
        self.signatures: list[Signature] = []
        self.metadata: list[tuple[str, bytes | memoryview]] = []
        self.attachment: bytes | memoryview = b""
        self.notes: list[str] = []
        self.extra = NO_EXTRA

    @property
    def main(self) -> Graph:
        return self.graphs[0]

    @property
    def is_flatbuffer(self) -> bool:
        """Whether the source was TFLite or circle, and so already in a runtime's own operators."""
        return self.format in ("tflite", "circle")

    def all_graphs(self) -> Iterator[Graph]:
        """Every graph once. Its subgraphs are looked for only after it has been yielded."""
        found, seen = list(self.graphs), set(self.graphs)
        for graph in found:
            yield graph
            for node in graph.nodes_of(lambda kind: kind.graphs is not Op.graphs):
                for inner in node.op.graphs:
                    if inner not in seen:
                        seen.add(inner)
                        found.append(inner)

    def all_nodes(self) -> Iterator[Node]:
        return (node for graph in self.all_graphs() for node in graph.nodes)

    def copy(self) -> Model:
        """A model that can be changed apart from this one. Constants share their data."""
        twin = copy.copy(self)
        copies: dict[Graph, Graph] = {}
        twin.graphs = [graph.copy(copies) for graph in self.graphs]
        twin.signatures, twin.metadata, twin.notes = (
            self.signatures[:],
            self.metadata[:],
            self.notes[:],
        )
        return twin

    def __str__(self) -> str:
        from lowerpy.ir.text import to_text  # The text form is built on this module.

        return to_text(self)

    def _repr_html_(self) -> str:
        """A notebook asks the object itself for its picture, hence the one import of a tool."""
        from lowerpy.tools.view import view

        return view(self)._repr_html_()


def default_signature(graph: Graph) -> Signature:
    """The signature that gives the main graph's inputs and outputs their own names."""

    def positions(names: Sequence[str]) -> dict[str, int]:
        return {name: position for position, name in enumerate(names)}

    inputs = positions([x.name for x in graph.inputs])
    return Signature("serving_default", 0, inputs, positions(graph.output_names))
