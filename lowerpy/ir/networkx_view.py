"""A model as plain nodes and edges: for networkx, and for the JSON, GraphML and DOT dumps."""

from __future__ import annotations

import math
from collections.abc import Mapping
from enum import Enum
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from lowerpy.ir.graph import Graph, Model
from lowerpy.ir.op import Op
from lowerpy.ir.types import Quantization, TensorType
from lowerpy.ir.value import Value

if TYPE_CHECKING:
    import networkx

Fields = dict[str, Any]

# Longer arrays and byte strings are described, not listed.
_LISTED = 8
_LISTED_BYTES = 64


class Elements(NamedTuple):
    """The graphs' names, the nodes by id in execution order, and the edges.

    JSON can hold all of it.
    """

    graphs: list[str]
    nodes: dict[str, Fields]
    edges: list[tuple[str, str, Fields]]


def to_networkx(model: Model, *, constants: bool = True) -> networkx.MultiDiGraph[str]:
    """Every graph and subgraph of `model`, with a node for each op, input, output and constant.

    A node has `kind`, `op`, `name`, `operator`, `attributes`, `graph` and `subgraphs`; an edge has
    `name`, `dtype`, `shape`, `quantization`, `result` and `operand`. Without `constants`, weights
    are left out.
    """
    if not isinstance(model, Model):
        raise TypeError("to_networkx takes a model; get one from lowerpy.load(path)")
    return as_networkx(elements(model, constants))


def as_networkx(parts: Elements) -> networkx.MultiDiGraph[str]:
    import networkx

    view: networkx.MultiDiGraph[str] = networkx.MultiDiGraph(graphs=parts.graphs)
    view.add_nodes_from(parts.nodes.items())
    view.add_edges_from(parts.edges)
    return view


def elements(model: Model, constants: bool = True) -> Elements:
    numbers = {graph: number for number, graph in enumerate(model.all_graphs())}
    parts = Elements(graph_names(model), {}, [])
    for graph in numbers:
        _add_graph(parts, graph, numbers, constants)
    return parts


def graph_names(model: Model) -> list[str]:
    return [
        graph.name or (f"graph {at}" if at else "main")
        for at, graph in enumerate(model.all_graphs())
    ]


def _add_graph(
    parts: Elements, graph: Graph, numbers: Mapping[Graph, int], constants: bool
) -> None:
    sources: dict[Value, tuple[str, int]] = {}
    described: dict[TensorType, Fields] = {}

    def add(kind: str, name: str, **fields: Any) -> str:
        id = f"n{len(parts.nodes)}"
        common = {"kind": kind, "op": kind.title(), "name": name, "operator": "", "attributes": {}}
        parts.nodes[id] = common | {"graph": numbers[graph], "subgraphs": []} | fields
        return id

    def add_leaf(value: Value | None) -> None:
        if value and value not in sources and (constants or not value.is_constant):
            listed = value.is_constant and not value.encoded and value.data.size <= _LISTED
            attributes = {"values": plain(value.data)} if listed else {}
            kind = "constant" if value.is_constant else "variable"
            sources[value] = add(kind, value.name, attributes=attributes), 0

    def connect(value: Value | None, reader: str, operand: int) -> None:
        if value and value in sources:
            source, result = sources[value]
            if (type := described.get(value.type)) is None:
                type = described[value.type] = type_fields(value.type)
            parts.edges.append(
                (source, reader, {"name": value.name, **type, "result": result, "operand": operand})
            )

    sources.update((x, (add("input", x.name), 0)) for x in graph.inputs)
    for node in graph.nodes:
        for value in node.inputs:
            add_leaf(value)
        id = add(
            "op",
            (node.origin and node.origin.name)
            or next((y.name for y in node.outputs if y.name), ""),
            op=node.op.name,
            operator=node.origin.operator if node.origin else "",
            attributes=attributes_of(node.op),
            subgraphs=[numbers[inner] for inner in node.op.graphs],
        )
        for operand, value in enumerate(node.inputs):
            connect(value, id, operand)
        sources.update((y, (id, result)) for result, y in enumerate(node.outputs))
    for name, value in zip(graph.output_names, graph.outputs):
        add_leaf(value)
        connect(value, add("output", name), 0)


def attributes_of(op: Op) -> Fields:
    """The op's attributes as plain data, less those that its name and its results already show."""
    hidden = ("operator", "types", "subgraphs")
    return {name: plain(value) for name, value in op.attributes.items() if name not in hidden}


def type_fields(type: TensorType) -> Fields:
    """A dynamic size is its name, or "?"."""
    shape = (
        None
        if type.shape is None
        else [size if isinstance(size, int) else str(size) for size in type.shape]
    )
    return {"dtype": type.dtype.name.lower(), "shape": shape, "quantization": plain(type.quant)}


def plain(value: Any) -> Any:
    """`value` in the types of strict JSON."""
    match value:
        case None | bool() | int() | str():
            return value
        case float():
            return value if math.isfinite(value) else str(value)
        case Enum() | Graph():
            return value.name
        case Quantization():
            fields = {
                "scale": value.scale.ravel().tolist(),
                "zero_point": value.zero_point.ravel().tolist(),
            }
            return plain(fields) | (
                {} if value.per_tensor else {"axis": value.axis, "block": value.block}
            )
        case TensorType():
            return repr(value)
        case np.ndarray() | np.generic():
            return (
                plain(value.tolist())
                if value.size <= _LISTED
                else f"{value.dtype}{list(value.shape)}"
            )
        case bytes() | memoryview():
            return repr(bytes(value)) if len(value) <= _LISTED_BYTES else f"{len(value)} bytes"
        case Mapping():
            return {str(key): plain(item) for key, item in value.items()}
        case list() | tuple():
            return [plain(item) for item in value]
    return repr(value)
