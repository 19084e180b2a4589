"""Order a graph's nodes so that the fewest bytes are alive at once."""

import itertools
import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lowerpy.ir import Array, Graph, Model, Node, Value
from lowerpy.passes.manager import Context, Pass

# The search keeps this many partial orders at most, and fewer where that would take over EFFORT
# steps. Each is continued with its first few ready nodes.
WIDTH = 64
EFFORT = 30_000
CHOICES = 6


class Life(NamedTuple):
    """The places in an order of the node that makes a tensor and of the last that reads it."""

    first: int
    last: int


def byte_size(x: Value) -> int:
    """A dynamic size counts as 1."""
    sizes = (size for size in x.type.shape or () if isinstance(size, int))
    return math.prod(sizes) * x.dtype.bits // 8


def lives(graph: Graph, nodes: Sequence[Node]) -> dict[Value, Life]:
    """For each input and computed tensor. Inputs begin at -1, and outputs outlive every node."""
    found = {x: Life(-1, -1) for x in graph.inputs}
    for at, node in enumerate(nodes):
        found.update((x, Life(found[x].first, at)) for x in node.operands if x in found)
        found.update((y, Life(at, at)) for y in node.outputs)
    return found | {y: Life(found[y].first, len(nodes)) for y in graph.outputs if y in found}


def peak(graph: Graph, nodes: Sequence[Node]) -> int:
    changes = [0] * (len(nodes) + 3)
    for x, life in lives(graph, nodes).items():
        changes[life.first + 1] += byte_size(x)
        changes[life.last + 2] -= byte_size(x)
    return max(itertools.accumulate(changes))


def lowest_gap(offsets: Array, sizes: Array, size: int) -> int:
    """The lowest offset at which `size` bytes fit between these blocks."""
    order = offsets.argsort()
    starts = np.concatenate([[0], np.maximum.accumulate((offsets + sizes)[order])])
    fits = np.append(offsets[order] - starts[:-1] >= size, True)
    return int(starts[fits.argmax()])


class _Partial(NamedTuple):
    """The start of an order. `done` has a bit for each of its nodes; `before` is one shorter."""

    peak: int
    alive: int
    done: int
    ready: list[int]
    last: int = -1
    before: "_Partial | None" = None


def _search(graph: Graph, least: int, most: int) -> list[Node] | None:
    """A beam search for an order that peaks below `most`. No order peaks below `least`."""
    nodes = graph.nodes
    places = {node: at for at, node in enumerate(nodes)}
    needs = [{places[x.node] for x in node.operands if x.node} for node in nodes]
    effects = [at for at, node in enumerate(nodes) if node.op.has_effects]
    for earlier, later in itertools.pairwise(effects):
        needs[later].add(earlier)
    followers: list[list[int]] = [[] for _ in nodes]
    for at, needed in enumerate(needs):
        for earlier in needed:
            followers[earlier].append(at)
    needed_bits = [sum(1 << at for at in needed) for needed in needs]
    sizes = {x: byte_size(x) for x in lives(graph, nodes)}
    readers = {x: sum({1 << places[node] for node in by}) for x, by in graph.consumers().items()}
    made = [sum(sizes[y] for y in node.outputs) for node in nodes]
    outputs = set(graph.outputs)
    touched = [{*node.operands, *node.outputs}.intersection(sizes) - outputs for node in nodes]

    ready = [at for at, needed in enumerate(needs) if not needed]
    beam = [_Partial(least, sum(sizes[x] for x in graph.inputs), 0, ready)]
    for _ in nodes:
        steps: dict[int, tuple[int, int, int, _Partial]] = {}
        for partial in beam:
            for at in partial.ready[:CHOICES]:
                done, during = partial.done | 1 << at, partial.alive + made[at]
                high = max(partial.peak, during)
                if high < (steps[done][0] if done in steps else most):
                    freed = sum(sizes[x] for x in touched[at] if not readers.get(x, 0) & ~done)
                    steps[done] = high, during - freed, at, partial
        beam = []
        best = sorted(steps.items(), key=lambda step: step[1][:2])
        for done, (high, alive, at, partial) in best[: min(WIDTH, EFFORT // len(nodes))]:
            # The nodes that have just become ready come first, so that a branch can be finished.
            ready = [later for later in followers[at] if not needed_bits[later] & ~done]
            ready += [other for other in partial.ready if other != at]
            beam.append(_Partial(high, alive, done, ready, at, partial))
        if not beam:
            return None
    order, partial = [], beam[0]
    while partial.before:
        order.append(nodes[partial.last])
        partial = partial.before
    return order[::-1]


def leanest_order(graph: Graph) -> list[Node]:
    """The graph's own order, unless one with a lower peak is found."""
    most, computed = peak(graph, graph.nodes), lives(graph, graph.nodes)
    least = max(
        (sum(byte_size(x) for x in {*n.inputs, *n.outputs} if x in computed) for n in graph.nodes),
        default=most,
    )
    worth_it = least < most and len(graph.nodes) <= EFFORT
    return (worth_it and _search(graph, least, most)) or graph.nodes


def order_for_memory(model: Model, context: Context) -> Counter[str]:
    old = {graph: graph.nodes for graph in model.all_graphs()}
    new = {graph: order for graph in old if (order := leanest_order(graph)) is not graph.nodes}
    arena = context.target.arena if new else None
    before = arena(model) if arena else 0
    for graph, order in new.items():
        graph.nodes = order
    # A runtime's planner leaves gaps, and may leave larger ones in the leaner order.
    if arena and arena(model) >= before:
        for graph, order in old.items():
            graph.nodes = order
        return Counter()
    return +Counter(reordered=len(new))


PASS = Pass("order-for-memory", "order operators for the least peak memory", order_for_memory)
