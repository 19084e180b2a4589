"""Say one thing of many nodes in one line."""

from collections.abc import Iterator

from lowerpy.ir import Node

# A message names this many nodes for each reason.
NODES_NAMED = 8


class Findings:
    """Nodes grouped by what there is to say of them."""

    def __init__(self) -> None:
        self.groups: dict[tuple[str, str], dict[str, None]] = {}

    def add(self, node: Node, remark: str) -> None:
        operator = (node.origin and node.origin.operator) or node.op.name
        name = node.origin.name if node.origin else "".join(y.name for y in node.outputs[:1])
        self.groups.setdefault((operator, remark), {})[name] = None

    def lines(self) -> Iterator[str]:
        for (operator, remark), names in self.groups.items():
            listed = ", ".join([repr(name) for name in names if name][:NODES_NAMED])
            more = f" and {len(names) - NODES_NAMED} more" if len(names) > NODES_NAMED else ""
            yield f"{operator} {listed}{more}".rstrip() + f": {remark}"
