"""Choose an axis order for each node that takes any, so that transposes move the fewest bytes.

A transpose is not a node here but another view of its operand. Each tensor counts the orders in
which it is made and read, and every order beyond the first costs a transpose. An order floods out
from such a tensor over the nodes that accept it, and the part of that region which saves the most
takes it.
"""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable, Iterator

from lowerpy.ir import Graph, Node, Value, ops
from lowerpy.ir.op import Permutation
from lowerpy.passes.layout.frames import (
    Frame,
    Labels,
    frame_order,
    identity,
    viewed_order,
    without_units,
)

# Costs are in bytes moved. Starting an operator has a price too, and a reshape is almost free.
OPERATOR_COST = 4096
RESHAPE_COST = 1
ASSUMED_DYNAMIC_SIZE = 32
# A tensor is offered at most this many orders in each of this many rounds, which keeps the search
# linear.
MAX_OFFERS = 6
MAX_ROUNDS = 3

_SPATIAL = (ops.Windowed, ops.Resize, ops.DepthToSpace, ops.SpaceToDepth)


class Tensor:
    """A value that no transpose makes, with every place that makes or reads it or a view of it."""

    def __init__(self, value: Value) -> None:
        self.value, self.shape = value, value.shape
        self.ends: list[End] = []
        self.orders: dict[Permutation, int] = {}
        sizes = [size if isinstance(size, int) else ASSUMED_DYNAMIC_SIZE for size in self.shape]
        self.price = math.prod(sizes) * value.dtype.numpy.itemsize + OPERATOR_COST

    def add(self, order: Permutation) -> int:
        """Count one more place with this order, and return what that costs."""
        count = self.orders.get(order, 0)
        cost = 0 if count else self._cost_of_another(order)
        self.orders[order] = count + 1
        return cost

    def remove(self, order: Permutation) -> int:
        """Count one fewer, and return what that saves."""
        if count := self.orders.pop(order) - 1:
            self.orders[order] = count
        return 0 if count else self._cost_of_another(order)

    def _cost_of_another(self, order: Permutation) -> int:
        if not self.orders:
            return 0
        layout = without_units(order, self.shape)
        for other in self.orders:
            if without_units(other, self.shape) == layout:
                return RESHAPE_COST
        return self.price


class Site:
    """A node that takes any order of its frame, and the order that it has now."""

    def __init__(self, frame: Frame, position: int) -> None:
        self.frame, self.position = frame, position
        self.ends: list[End] = []
        self.order = self.allowed(identity(frame.rank))

    def allowed(self, order: Permutation) -> Permutation:
        last = self.frame.last
        return order if last is None else (*(axis for axis in order if axis != last), last)

    def take(self, order: Permutation) -> int:
        """Change to `order`, and return the change in cost."""
        change = 0
        for end in self.ends:
            change -= end.tensor.remove(end.order)
            end.order = viewed_order(end.labels, order, end.view)
            change += end.tensor.add(end.order)
        self.order = order
        return change


class End:
    """A place that makes or reads transpose(tensor, view).

    `order` is the tensor's, as that place has it.
    """

    def __init__(
        self, tensor: Tensor, view: Permutation, site: Site | None, labels: Labels
    ) -> None:
        self.tensor, self.view, self.site, self.labels = tensor, view, site, labels
        self.order = self.order_for(site.order) if site else view

    def order_for(self, order: Permutation) -> Permutation:
        """The tensor's order when the site has `order`."""
        return viewed_order(self.labels, order, self.view)

    def accept(self, site: Site, order: Permutation) -> Permutation | None:
        """The site's order that needs no transpose of a tensor in `order`, if there is one."""
        found = site.allowed(
            frame_order(self.labels, tuple(map(self.view.index, order)), site.frame.rank)
        )
        given, shape = self.order_for(found), self.tensor.shape
        return (
            found
            if given == order or without_units(given, shape) == without_units(order, shape)
            else None
        )


Offers = dict[Tensor, set[Permutation]]


class Layout:
    """The orders of one graph. `frame_of` tells which nodes take any."""

    def __init__(self, graph: Graph, frame_of: Callable[[Node], Frame | None]) -> None:
        self.views: dict[Value, tuple[Value, Permutation]] = {}
        self.tensors: dict[Value, Tensor] = {}
        self.sites: dict[Node, Site] = {}
        self.spatial_ends: list[End] = []
        for x in graph.inputs:
            self._connect(x)
        for position, node in enumerate(graph.nodes):
            op = node.op
            if isinstance(op, ops.TensorTranspose) and _can_be_viewed(node):
                root, view = self.source(node.inputs[0])
                self.views[node.output] = root, tuple(view[axis] for axis in op.perm)
            elif not isinstance(op, ops.TensorShape):  # That one reads a tensor in any order.
                ends = self._connect_node(node, frame_of(node), position)
                if isinstance(op, _SPATIAL):
                    self.spatial_ends += filter(None, (ends[0], ends[-1]))
        for y in graph.outputs:
            self._connect(y)

    def source(self, value: Value) -> tuple[Value, Permutation]:
        """(root, view) such that the value is transpose(root, view)."""
        return self.views.get(value) or (value, identity(len(value.type.shape or ())))

    def _connect_node(self, node: Node, frame: Frame | None, position: int) -> list[End | None]:
        if frame is None:
            return [self._connect(value) for value in node.inputs + node.outputs]
        site = self.sites[node] = Site(frame, position)
        labels = [*map(frame.operands.get, range(len(node.inputs))), *frame.results]
        values = zip(node.inputs + node.outputs, labels)
        return [
            self._connect(x) if own is None else self._connect(x, site, own) for x, own in values
        ]

    def _connect(
        self, value: Value | None, site: Site | None = None, labels: Labels = ()
    ) -> End | None:
        if value is None or not has_order(value):
            return None
        root, view = self.source(value)
        if (tensor := self.tensors.get(root)) is None:
            tensor = self.tensors[root] = Tensor(root)
            if root.encoded or root.is_variable:
                tensor.add(
                    identity(root.rank)
                )  # Other constants are stored in the order that is read.
        end = End(tensor, view, site, labels)
        tensor.ends.append(end)
        tensor.add(end.order)
        if site:
            site.ends.append(end)
        return end

    def flood(
        self, start: Tensor, order: Permutation, offers: Offers, past_agreed: bool = False
    ) -> dict[Site, Permutation]:
        """The orders that sites take as `order` spreads from a tensor, up to those that agree."""
        region: dict[Site, Permutation] = {}
        pending, reached = deque([(start, order)]), {start}
        while pending:
            tensor, order = pending.popleft()
            offered = offers.setdefault(tensor, set())
            if order in offered or len(offered) == MAX_OFFERS or tensor.value.is_constant:
                continue
            offered.add(order)
            for end in tensor.ends:
                if (site := end.site) is None or site in region:
                    continue
                if (taken := end.accept(site, order)) is not None and (
                    past_agreed or taken != site.order
                ):
                    region[site] = taken
                    pending += [
                        (e.tensor, e.order_for(taken)) for e in site.ends if e.tensor not in reached
                    ]
                    reached.update(e.tensor for e in site.ends)
        return region

    def improve(self) -> None:
        # Where it costs nothing, transposes move away from the convolutions, whose neighbours can
        # then fuse.
        offers: Offers = {}
        for end in self.spatial_ends:
            if len(end.tensor.orders) > 1:
                _adopt_best_part(self.flood(end.tensor, end.order, offers), on_tie=True)
        for _ in range(MAX_ROUNDS):
            offers = {}
            floods = (self.flood(tensor, order, offers) for tensor, order in self._disputes())
            if not sum(map(_adopt_best_part, floods)):
                break

    def _disputes(self) -> Iterator[tuple[Tensor, Permutation]]:
        for tensor in self.tensors.values():
            if len(tensor.orders) > 1:
                yield from [(tensor, order) for order in tensor.orders]


def has_order(value: Value) -> bool:
    """Whether some transpose of the value has another type or other contents."""
    shape = value.type.shape or ()
    return len(shape) > 1 and shape.count(1) < len(shape)


def _can_be_viewed(transpose: Node) -> bool:
    x, y = transpose.inputs[0], transpose.output
    same_scales = not y.quant or not y.quant.per_tensor or x.quant == y.quant
    return x.type.shape is not None and not x.is_variable and same_scales


def _adopt_best_part(region: dict[Site, Permutation], on_tie: bool = False) -> bool:
    """Reorder the region's start or end, whichever saves more, and say whether any changed."""
    if not region:
        return False
    sites = sorted(region, key=lambda site: site.position)
    before = [site.order for site in sites]
    # Changing the sites one by one prices each start; changing them back in the same order prices
    # each end.
    parts, change = [], 0
    for count, site in enumerate(sites, 1):
        change += site.take(region[site])
        parts.append((change, 0, count))
    for count, site in enumerate(sites, 1):
        change += site.take(before[count - 1])
        parts.append((change, count, len(sites)))
    sign = -1 if on_tie else 1
    _, start, stop = min(
        parts, key=lambda part: (part[0], sign * (part[2] - part[1])), default=(0, 0, 0)
    )
    for site in sites[start:stop]:
        site.take(region[site])
    return start < stop
