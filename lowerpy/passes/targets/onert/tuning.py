"""Write each slow layer in the way that the cost model finds fastest, within a budget of bytes."""

import functools
from collections import Counter
from collections.abc import Iterator, Sequence

from lowerpy.ir import DType, Graph, Node, Value, ops
from lowerpy.ir.graph import nodes_behind
from lowerpy.passes.manager import Context, Pass
from lowerpy.passes.rules import Rule, sweep
from lowerpy.passes.targets.onert import costs

# A graph whose every node takes less than this many nanoseconds is left as it is.
_SLOW = 10_000
# The share by which a graph may grow.
_GROWTH = 0.1
# The least share of the graph's time that a rewrite saves, over the share of bytes that it adds.
_LEAST_RETURN = 0.03


class _Chooser:
    """Picks among the rules' replacements during one sweep."""

    def __init__(self, graph: Graph, rules: Sequence[Rule], context: Context) -> None:
        self.graph, self.rules, self.context = graph, rules, context
        self.known = set(graph.nodes)
        size = costs.file_bytes(graph.nodes)
        self.spare = _GROWTH * size
        self.byte_price = _LEAST_RETURN * sum(map(costs.nanoseconds, graph.nodes)) / size

    def weigh(self, node: Node, y: Value) -> tuple[float, int]:
        """The nanoseconds that `y` saves, less the price of the bytes that it adds; and those."""
        new, old = nodes_behind([y], self.known), [node]
        kept = {x for step in new for x in step.operands}
        for step in old:
            old += [x.node for x in step.operands if x.node and x.uses == 1 and x not in kept]
        growth = costs.file_bytes(new) - costs.file_bytes(old)
        # Weights that other nodes read stay in the file.
        shared = [x for x in node.operands if x.is_constant and x.uses > 1 and x not in kept]
        growth += sum(x.data.nbytes for x in shared)
        saved = sum(map(costs.nanoseconds, old)) - sum(map(costs.nanoseconds, new))
        return saved - max(growth, 0) * self.byte_price, growth

    def best(self, node: Node) -> Iterator[Rule]:
        """The rule whose replacement is worth most, if any is worth having."""
        offers = []
        for rule in self.rules:
            if rule.sees(node) and _may_gain(node):
                y = rule.apply(node, self.graph, self.context)
                offers += [(*self.weigh(node, y), rule, y)] if y else []
        offers = [offer for offer in offers if offer[0] > 0 and offer[1] <= self.spare]
        if offers:
            _, growth, rule, y = max(offers, key=lambda offer: offer[0])
            self.spare -= growth
            self.known.update(nodes_behind([y], self.known))
            yield Rule(functools.wraps(rule.function)(lambda *_: y), rule.roots, quantized=True)


def _may_gain(node: Node) -> bool:
    is_float = node.output.dtype is DType.FLOAT32
    return costs.nanoseconds(node) >= _SLOW if is_float else bool(node.output.quant)


def tune(graph: Graph, context: Context) -> Counter[str]:
    tunable = graph.nodes_of(lambda kind: issubclass(kind, (ops.Linear, *costs.LOOPED)))
    if all(costs.nanoseconds(node) < _SLOW for node in tunable):
        return Counter()
    from lowerpy.passes.targets.onert import floats, integers

    return sweep(graph, _Chooser(graph, [*integers.rules(), *floats.RULES], context).best, context)


PASS = Pass.per_graph("tune-for-onert", "write slow layers as onert runs them fastest", tune)
