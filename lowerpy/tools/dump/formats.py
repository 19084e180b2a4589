"""Each graph format, as a function from a model and a title to a file's text."""

import json

from lowerpy.errors import printable
from lowerpy.ir import Model
from lowerpy.ir.networkx_view import Elements, Fields, as_networkx, elements

_DOT_LABEL_LENGTH = 60


def text(model: Model, title: str) -> str:
    return str(model)


def node_link(model: Model, title: str) -> str:
    """What `networkx.node_link_data` gives for `to_networkx(model)`, without building that."""
    graphs, nodes, edges = elements(model)
    keys: dict[tuple[str, str], int] = {}
    links = []
    for source, target, fields in edges:
        key = keys[source, target] = keys.get((source, target), -1) + 1
        links.append({**fields, "source": source, "target": target, "key": key})
    header = {"directed": True, "multigraph": True, "graph": {"graphs": graphs}}
    return json.dumps(
        header | {"nodes": [{**fields, "id": id} for id, fields in nodes.items()], "edges": links}
    )


def graphml(model: Model, title: str) -> str:
    """GraphML has only scalars, so lists and mappings are JSON text.

    XML cannot hold control characters.
    """
    import io

    import networkx

    def scalar(value: object) -> str | int:
        if isinstance(value, str):
            return printable(value)
        return value if isinstance(value, int) else json.dumps(value)

    def scalars(fields: Fields) -> Fields:
        return {key: scalar(value) for key, value in fields.items()}

    graphs, nodes, edges = elements(model)
    nodes = {id: scalars(fields) for id, fields in nodes.items()}
    view = as_networkx(Elements([], nodes, []))
    # An edge's key is its id, which has to be unique in the whole file.
    for at, (source, target, fields) in enumerate(edges):
        view.add_edge(source, target, f"e{at}", **scalars(fields))
    view.graph["graphs"] = json.dumps(graphs)
    networkx.write_graphml_xml(view, file := io.BytesIO())
    return file.getvalue().decode()


def dot(model: Model, title: str) -> str:
    """Constants are lines in the box of the op that reads them, and each subgraph is a cluster."""
    graphs, nodes, edges = elements(model)
    labels = {
        id: [fields["op"], fields["name"]]
        for id, fields in nodes.items()
        if fields["kind"] != "constant"
    }
    links = []
    for source, target, fields in edges:
        if source in labels:
            links.append(f"  {source} -> {target} [label={_dot_string(_type_text(fields))}];")
        else:
            labels[target].append(f"const {_type_text(fields)}")
    members: list[list[str]] = [[] for _ in graphs]
    for id, label in labels.items():
        label += [f"calls {graphs[number]}" for number in nodes[id]["subgraphs"]]
        shape = "" if nodes[id]["kind"] == "op" else ", shape=ellipse"
        members[nodes[id]["graph"]].append(f"  {id} [label={_dot_string(*label)}{shape}];")
    lines = [
        f"digraph {_dot_string(title)} {{",
        "  node [shape=box, fontname=Helvetica, fontsize=11];",
    ]
    lines += ["  edge [fontname=Helvetica, fontsize=9];", *members[0]]
    for number in range(1, len(graphs)):
        lines += [f"  subgraph cluster_{number} {{", f"  label={_dot_string(graphs[number])};"]
        lines += [*members[number], "  }"]
    return "\n".join([*lines, *links, "}\n"])


def _type_text(edge: Fields) -> str:
    shape = "*" if edge["shape"] is None else ",".join(map(str, edge["shape"]))
    return f"{edge['dtype']}[{shape}]"


def _dot_string(*lines: str) -> str:
    """Graphviz reads backslashes and HTML entities even in a quoted string."""
    cut = (
        line if len(line) <= _DOT_LABEL_LENGTH else "..." + line[3 - _DOT_LABEL_LENGTH :]
        for line in lines
    )
    escapes = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"})
    return '"' + "\\n".join(printable(line).translate(escapes) for line in cut if line) + '"'
