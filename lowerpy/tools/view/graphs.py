"""A model as the data that the page's scripts read."""

import inspect
import json
from base64 import b64encode
from collections.abc import Mapping
from contextlib import suppress

from lowerpy.errors import NotKnown
from lowerpy.ir import Graph, Model, Node, Op, TensorType, Value, ops
from lowerpy.ir.networkx_view import Fields, attributes_of, graph_names, plain
from lowerpy.tools.inspect import costs, summary
from lowerpy.tools.verify.declared import decoded_options
from lowerpy.tools.view.tensors import describe_constant, describe_type

# The page gets this many bytes of a metadata entry, and of an option.
METADATA_KEPT, OPTION_KEPT = 2**16, 256


def describe_model(model: Model, title: str, marks: Mapping[int, Fields]) -> Fields:
    """`marks` are further fields for the nodes of a source operator, by the `id` of its origin."""
    numbers = {graph: number for number, graph in enumerate(model.all_graphs())}
    types: dict[TensorType, int] = {}
    layers: dict[int, int] = {}
    nodes, sized = list(model.all_nodes()), list(summary.with_batch_of_one(model).all_nodes())
    at_batch_one = dict(zip(nodes, sized if len(sized) == len(nodes) else nodes))

    def describe_tensor(value: Value) -> Fields:
        fields = {"name": value.name, "type": types.setdefault(value.type, len(types))}
        if value.is_constant:
            return fields | {"kind": "constant"} | describe_constant(value)
        return fields | {"kind": "variable"} if value.is_variable else fields

    def describe_node(node: Node, places: Mapping[Value | None, int]) -> Fields:
        return {
            "op": node.op.name,
            "name": node.origin.name if node.origin else "",
            "operator": costs.operator_of(node),
            "layer": layers.setdefault(id(node.origin or node), len(layers)),
            "attributes": _attributes(node.op),
            "inputs": list(map(places.get, node.inputs)),
            "outputs": list(map(places.get, node.outputs)),
            "subgraphs": [numbers[inner] for inner in node.op.graphs],
            **_costs(at_batch_one[node]),
            **marks.get(id(node.origin), {}),
        }

    def describe_graph(graph: Graph, name: str) -> Fields:
        places: dict[Value | None, int] = {x: at for at, x in enumerate(graph.values())}
        return {
            "name": name,
            "tensors": list(map(describe_tensor, graph.values())),
            "inputs": [places[x] for x in graph.inputs],
            "outputs": [(label, places[y]) for label, y in zip(graph.output_names, graph.outputs)],
            "nodes": [describe_node(node, places) for node in graph.nodes],
        }

    return {
        "title": title,
        "description": model.description,
        "graphs": list(map(describe_graph, numbers, graph_names(model))),
        "types": list(map(describe_type, types)),
        "roles": {name: _roles(op) for name, op in {n.op.name: n.op for n in nodes}.items()},
        "operators": model.extra.get("operators", {}),
        "signatures": [plain(signature._asdict()) for signature in model.signatures],
        "metadata": [(k, len(v), b64encode(v[:METADATA_KEPT]).decode()) for k, v in model.metadata],
        "files": summary.attached_files(model),
    }


def _costs(node: Node) -> Fields:
    """A figure that depends on a dynamic size is None."""
    count = None
    with suppress(NotKnown):
        count = costs.multiply_adds(node)
    sizes = [costs.stored_bytes(y) if y.type.is_static else None for y in node.outputs]
    return {"multiplyAdds": count if isinstance(count, int) else None, "resultBytes": sizes}


def _attributes(op: Op) -> dict[str, str]:
    fields = attributes_of(op)
    if isinstance(op, ops.Opaque | ops.Refused) and (options := op.options) is not None:
        del fields["options"]
        if isinstance(options, bytes | memoryview):
            options = decoded_options(bytes(options))
        fields |= {name: _option(value) for name, value in dict(options).items()}
    given = {name: value for name, value in fields.items() if value is not None}
    return {name: x if isinstance(x, str) else json.dumps(x) for name, x in given.items()}


def _option(value: object) -> object:
    if not isinstance(value, bytes):
        return f"{value:.7g}" if isinstance(value, float) else plain(value)
    head = value[:OPTION_KEPT]
    text = head.decode() if head.isascii() and head.decode().isprintable() else head.hex(" ")
    return text if head == value else f"{text} ... ({len(value)} bytes)"


def _roles(op: Op) -> list[str]:
    """The names that the op's own methods give its operands."""
    specs = map(inspect.getfullargspec, (op.infer, op.evaluate, op.expand))
    return max(([name for name in spec.args if name != "self"] for spec in specs), key=len)
