"""The IR as text, one line for each node."""

import re
from collections.abc import Iterator

from lowerpy.errors import printable
from lowerpy.ir.graph import Graph, Model
from lowerpy.ir.value import Value

_PLAIN_NAME = re.compile(r"[\w./:;-]+")
_INLINE_ELEMENTS = 8


def to_text(model: Model) -> str:
    """Each graph as a header, a line `%y: type = Op(attributes)(operands)` a node, and `return`."""
    return (
        "\n\n".join("\n".join(map(printable, _lines(graph))) for graph in model.all_graphs()) + "\n"
    )


def _quoted(name: str) -> str:
    return name if _PLAIN_NAME.fullmatch(name) else repr(name)


def _lines(graph: Graph) -> Iterator[str]:
    labels: dict[Value, str] = {}
    taken = {""}
    for number, value in enumerate(graph.values()):
        labels[value] = f"%{_quoted(value.name) if value.name else ''}" + f"#{number}" * (
            value.name in taken
        )
        taken.add(value.name)

    def defined(value: Value) -> str:
        return f"{labels[value]}: {value.type}"

    def used(value: Value | None) -> str:
        if value is None:
            return "_"
        if value.is_variable:
            return f"variable {defined(value)}"
        if not value.is_constant:
            return labels[value]
        if value.encoded or value.data.size > _INLINE_ELEMENTS:
            return f"const {defined(value)}"
        return f"{value.type} [{', '.join(map(_element, value.data.flat))}]"

    yield f"graph {_quoted(graph.name or 'main')}({', '.join(map(defined, graph.inputs))})"
    for node in graph.nodes:
        results = f"{', '.join(map(defined, node.outputs))} = " if node.outputs else ""
        yield f"  {results}{repr(node.op).removesuffix('()')}({', '.join(map(used, node.inputs))})"
    outputs = (f"{_quoted(name)} = {used(y)}" for name, y in zip(graph.output_names, graph.outputs))
    yield f"  return {', '.join(outputs)}"


def _element(element: object) -> str:
    return repr(element) if isinstance(element, str | bytes) else str(element)
