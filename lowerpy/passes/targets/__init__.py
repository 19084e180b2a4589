"""What each runtime runs."""

from lowerpy.ir import Composite, Node


class Target:
    def __init__(self, name: str) -> None:
        self.name = name

    def supports(self, node: Node) -> bool:
        return not isinstance(node.op, Composite)


def get(name: str) -> Target:
    return Target(name)
