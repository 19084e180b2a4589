"""Put the nodes that a graph needs in an order in which they can run."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from lowerpy.errors import InvalidModel, printable
from lowerpy.importers.onnx.proto import GraphProto, NodeProto


class Plan(NamedTuple):
    nodes: list[NodeProto]
    free: list[str]  # Names that the nodes or the outputs read, and that no node makes.


def name_of(node: NodeProto) -> str:
    """Exporters leave many nodes unnamed, but never their outputs."""
    return node.name or next(filter(None, node.output), "")


def describe(node: NodeProto) -> str:
    return f"{printable(node.op_type)} {name_of(node)!r}"


def subgraphs(node: NodeProto) -> list[GraphProto]:
    return [attribute.g for attribute in node.attribute if attribute.g]


def nested(nodes: Iterable[NodeProto]) -> list[NodeProto]:
    """`nodes` and those of their subgraphs, at any depth."""
    found = list(nodes)
    for node in found:
        for graph in subgraphs(node):
            found += graph.node
    return found


class Planner:
    """Remembers each graph's plan, since a subgraph is asked for by every graph around it."""

    def __init__(self) -> None:
        self._plans: dict[GraphProto, Plan] = {}

    def plan(self, graph: GraphProto) -> Plan:
        if graph not in self._plans:
            self._plans[graph] = self.sort(graph.node, [output.name for output in graph.output])
        return self._plans[graph]

    def captures(self, graph: GraphProto) -> list[str]:
        """The names that `graph` takes from the graphs around it."""
        own = {value.name for value in graph.input} | {tensor.name for tensor in graph.initializer}
        own |= {tensor.values.name for tensor in graph.sparse_initializer}
        return [name for name in self.plan(graph).free if name not in own]

    def reads(self, node: NodeProto) -> Iterator[str]:
        yield from filter(None, node.input)
        for graph in subgraphs(node):
            yield from self.captures(graph)

    def sort(self, nodes: Sequence[NodeProto], outputs: Iterable[str]) -> Plan:
        """The nodes that `outputs` depend on, each after those that it reads."""
        makers: dict[str, NodeProto] = {}
        for node in nodes:
            for name in filter(None, node.output):
                if name in makers:
                    both = f"{describe(makers[name])} and {describe(node)}"
                    raise InvalidModel(f"{both} both make the tensor {name!r}")
                makers[name] = node

        ordered: list[NodeProto] = []
        free: dict[str, None] = {}
        finished: dict[NodeProto, bool] = {}
        path: list[NodeProto] = []
        pending = [iter(outputs)]
        while pending:
            for name in pending[-1]:
                maker = makers.get(name)
                if maker is None:
                    free[name] = None
                elif maker not in finished:
                    finished[maker] = False
                    path.append(maker)
                    pending.append(self.reads(maker))
                    break
                elif not finished[maker]:
                    raise InvalidModel(
                        f"the graph has a cycle: {describe(maker)} depends on its own output"
                    )
            else:
                pending.pop()
                if path:
                    finished[path[-1]] = True
                    ordered.append(path.pop())
        return Plan(ordered, list(free))
