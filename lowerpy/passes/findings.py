"""Say one thing of many nodes in one line."""

from collections.abc import Iterator

from lowerpy.errors import listing
from lowerpy.ir import Node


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
            listed = listing(repr(name) for name in names if name)
            yield f"{operator} {listed}".rstrip() + f": {remark}"
