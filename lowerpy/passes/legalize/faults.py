"""Run the rules that keep a fitted model clear of its runtime's faults."""

from collections import Counter
from collections.abc import Callable

from lowerpy.ir import Graph, Node, Op, TensorType, Value
from lowerpy.passes.manager import Context
from lowerpy.passes.rules import Rule, sweep


class Output(Op):
    """Reads a graph's output while a rule for it runs, so that the rule can change what leaves."""

    of_entry_point: bool

    def infer(self, y: Value) -> TensorType:
        return y.type


def avoid(
    graph: Graph, rule: Rule, context: Context, is_entry: bool, is_at_risk: Callable[[Node], bool]
) -> Counter[str]:
    """Offer each node at risk to the rule, once: its replacement is often of the same kind."""
    marks_outputs = Output in rule.roots
    marks: list[Node] = []
    if marks_outputs:
        marks = [Node[Op](Output(is_entry), [y], [y.type]) for y in graph.outputs]
        graph.outputs = [mark.output for mark in marks]
    roots = graph.nodes_of(lambda kind: issubclass(kind, rule.roots)) + marks
    chosen = dict.fromkeys(filter(is_at_risk, roots))
    graph.nodes += marks
    fired = sweep(
        graph, lambda node: (rule,) * (node in chosen), context, once=True, first_among=[*chosen]
    )
    if marks_outputs:
        unmarked = (
            y.node.inputs[0] if y.node and isinstance(y.op, Output) else y for y in graph.outputs
        )
        graph.outputs = list(unmarked)
        graph.nodes = [node for node in graph.nodes if not isinstance(node.op, Output)]
    return fired
