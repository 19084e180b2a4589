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
    if marks_outputs:
        marks = [Node[Op](Output(is_entry), [y], [y.type]) for y in graph.outputs]
        graph.nodes += marks
        graph.outputs = [mark.output for mark in marks]
    chosen = {node for node in graph.nodes if isinstance(node.op, rule.roots) and is_at_risk(node)}
    if chosen:
        graph.count_uses()
    fired: Counter[str] = Counter()
    # Most graphs have none of a runtime's faults, and asking is cheaper than a sweep.
    if any(rule.apply(node, graph, context) is not None for node in chosen if rule.sees(node)):
        fired = sweep(graph, lambda node: (rule,) if node in chosen else (), context, once=True)
    if marks_outputs:
        unmarked = (
            y.node.inputs[0] if y.node and isinstance(y.op, Output) else y for y in graph.outputs
        )
        graph.outputs = list(unmarked)
        graph.nodes = [node for node in graph.nodes if not isinstance(node.op, Output)]
    return fired
