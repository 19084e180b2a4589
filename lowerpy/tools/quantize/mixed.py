"""Give more precision to the layers that do most damage, at the least cost in time and size.

For a price on noise, the best choice of integer and float nodes is a minimum cut. The price is
then raised or lowered until the real result just meets the SQNR that was asked for.
"""

import copy
import math
from collections.abc import Hashable, Iterator
from typing import Any

import networkx as nx

from lowerpy.ir import Node, Value, ops
from lowerpy.passes.findings import Findings
from lowerpy.passes.manager import run_passes
from lowerpy.passes.plan import Plan
from lowerpy.tools.quantize.damage import Damage
from lowerpy.tools.quantize.dataset import Dataset
from lowerpy.tools.quantize.marking import Precision, Scheme, mark
from lowerpy.tools.quantize.observe import Statistics, products
from lowerpy.tools.quantize.placement import inherits_scale
from lowerpy.tools.quantize.prepare import GATED
from lowerpy.tools.quantize.request import Request
from lowerpy.tools.quantize.scoring import score, worst

Precisions = dict[Node, Precision]

# Rough times on a CPU with dot-product instructions, in float and in integers. The unit is one
# multiply-add of a float matrix product.
_PRODUCT, _DEPTHWISE, _ELEMENT, _GATE = (1, 0.33), (4, 3), (7, 5), (18, 14)
_CONVERSION, _WEIGHT_BYTE = 6, 1.5
# The samples that chose the ranges flatter them, and so have to pass by this many dB. The others
# are few, and have to pass by the spread of one sample over the root of their number.
_MARGIN, _SPREAD = 1.0, 3.5
_CLOSE_ENOUGH, _MOST_TRIALS = 0.7, 6


class _Chooser:
    """Costs are shares of the float model's time plus shares of its size."""

    def __init__(self, scheme: Scheme, damage: Damage, seen: dict[Value, Statistics]) -> None:
        self.scheme, self.damage, self.seen = scheme, damage, seen
        self.elements = {x: own.elements for x, own in seen.items()}
        self.candidates = {n for n, p in scheme.precisions.items() if p is Precision.INTEGER}
        self.ends: dict[Value, list[Node | None]] = {}
        for graph in scheme.model.all_graphs():
            readers = graph.consumers()
            for x in filter(scheme.quants.__contains__, graph.values()):
                self.ends[x] = [x.node, *readers.get(x, ()), *[None] * (x in graph.outputs)]
        parts = {
            node: {p: self._cost(node, p) for p in self._options(node)}
            for node in scheme.precisions
        }
        self.time, size = (
            sum(own[Precision.FLOAT][at] for own in parts.values()) or 1 for at in (0, 1)
        )
        self.costs = {
            node: {p: time / self.time + count / size for p, (time, count) in own.items()}
            for node, own in parts.items()
        }

    def _options(self, node: Node) -> Iterator[Precision]:
        form = self.scheme.form
        yield self.scheme.precisions[node]
        # Where weights have only one scale, runtimes widen them on every call.
        if isinstance(node.op, ops.Linear) and form.per_channel:
            if isinstance(node.op, ops.FullyConnected) and form.target.has(node.op, "f32*qi8"):
                yield Precision.HYBRID
            yield Precision.WEIGHTS
        yield Precision.FLOAT

    def _cost(self, node: Node, precision: Precision) -> tuple[float, float]:
        """The node's time, and the bytes of its weights."""
        op, elements = node.op, sum(self.elements.get(y, 0) for y in node.outputs)
        in_integers = precision in (Precision.INTEGER, Precision.HYBRID)
        width = 4 if precision is Precision.FLOAT else 1
        if not isinstance(op, ops.Linear):
            each = (
                0
                if isinstance(op, ops.Reshaping)
                else (_GATE if isinstance(op, GATED) else _ELEMENT)[in_integers]
            )
            return elements * each, 0 if node in self.candidates else node.inputs[
                0
            ].data.size * width
        w = node.inputs[1].data
        rates = _DEPTHWISE if isinstance(op, ops.DepthwiseConv2D) else _PRODUCT
        time = products(node, self.seen) * rates[in_integers]
        time += elements * _ELEMENT[precision is Precision.INTEGER] + w.size * _WEIGHT_BYTE * (
            1 if in_integers else 4
        )
        if precision is Precision.HYBRID:
            time += 2 * _CONVERSION * self.elements.get(node.inputs[0], 0)
        return time, w.size * width

    def at_price(self, price: float) -> Precisions:
        """Nodes on the source's side of the cut compute in integers."""
        network: Any = nx.DiGraph()
        network.add_nodes_from(("integer", "float"))

        def join(a: Hashable, b: Hashable, cost: float = 1e9) -> None:
            """It costs this much if `a` is on the integer side and `b` is not."""
            before = network.get_edge_data(a, b, {"capacity": 0})["capacity"]
            network.add_edge(a, b, capacity=before + round(min(cost, 1e9) * 1e12))

        chosen: Precisions = {}
        for node, costs in self.costs.items():
            totals = {p: cost + price * self.damage.nodes[node, p] for p, cost in costs.items()}
            in_integers = totals.pop(Precision.INTEGER, 1e9)
            chosen[node] = min(totals, key=totals.__getitem__)
            join("integer", node, totals[chosen[node]])
            join(node, "float", in_integers)
        for x, ends in self.ends.items():
            maker, *readers = [n if n in self.candidates else "float" for n in ends]
            conversion = _CONVERSION * self.elements.get(x, 0) / self.time
            join((x, "rounded"), "float", conversion)
            join("integer", (x, "widened"), conversion)
            # What is only moved has been rounded before.
            is_moved = isinstance(maker, Node) and inherits_scale(maker)
            join((x, "rounded"), maker if is_moved else "float", price * self.damage.tensors[x])
            for side in (maker, *readers):
                if side != "float":
                    join(side, (x, "rounded"))
                join((x, "widened"), side)
        integer = nx.minimum_cut(network, "integer", "float")[1][0]
        return {node: Precision.INTEGER if node in integer else p for node, p in chosen.items()}

    def noise(self, precisions: Precisions) -> float:
        return sum(self.damage.by_layer(precisions).values())

    def within(self, noise: float) -> Precisions:
        """The cheapest choice whose predicted noise is no more than this."""
        best = dict.fromkeys(self.costs, Precision.FLOAT)
        low, high = math.log(1e-5 / noise), math.log(1e3 / noise)
        for _ in range(9):
            middle = (low + high) / 2
            found = self.at_price(math.exp(middle))
            if self.noise(found) <= noise:
                best, high = found, middle
            else:
                low = middle
        return best


def mix(
    scheme: Scheme,
    damage: Damage,
    seen: dict[Value, Statistics],
    plan: Plan,
    data: Dataset,
    request: Request,
) -> Scheme:
    goal, chooser = float(request.least_sqnr or 0), _Chooser(scheme, damage, seen)
    doubt = _SPREAD / math.sqrt(len(data.held_back))

    def surplus(precisions: Precisions) -> float:
        """The dB to spare, in the very operators that this choice becomes."""
        model, context = mark(scheme.with_precisions(precisions)), copy.copy(plan.context)
        context.notes, context.findings, context.state = [], Findings(), dict(context.state)
        run_passes(model, plan.stages["quantize"], context)
        spare = math.inf
        for part, margin in ((data.held_back, doubt), (data.calibration, _MARGIN)):
            if spare >= 0:
                found = worst(score(plan.model, model, part.shown("trying a mix")))
                spare = min(spare, found - goal - margin)
        return spare

    best = dict.fromkeys(scheme.precisions, Precision.FLOAT)
    tried: list[Precisions] = []
    # The predicted SQNR in dB: the next to try, the most that failed and the least that passed.
    aim, failed, passed = goal + _MARGIN, -math.inf, math.inf
    for trial in range(2 * _MOST_TRIALS):
        precisions = chooser.within(10 ** (-min(max(aim, -60), 200) / 10))
        if precisions in tried and passed < math.inf:
            break
        spare = -1 if precisions in tried else surplus(precisions)
        tried.append(precisions)
        predicted = -10 * math.log10(chooser.noise(precisions) + 1e-30)
        if spare >= 0:
            best, passed = precisions, predicted
        else:
            failed = max(aim, predicted)
        if passed < math.inf and (0 <= spare < _CLOSE_ENOUGH or trial + 1 >= _MOST_TRIALS):
            break
        aim = (aim if spare >= 0 else failed) - min(max(spare, -20), 20) + _CLOSE_ENOUGH / 2
        aim += 0 if passed < math.inf else trial / 2
        if not failed < aim < passed and math.isfinite(failed + passed):
            aim = (failed + passed) / 2
    return scheme.with_precisions(best)
