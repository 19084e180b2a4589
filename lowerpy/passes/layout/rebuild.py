"""Build a graph anew in the orders that the search chose."""

import itertools

from lowerpy.ir import Graph, Node, Origin, Value, build, constant, ops
from lowerpy.ir.graph import nodes_behind
from lowerpy.ir.op import Permutation
from lowerpy.passes.layout.frames import Labels, identity, permuted_op, tensor_order, without_units
from lowerpy.passes.layout.search import Layout, Site, has_order


def rebuild(graph: Graph, layout: Layout) -> None:
    builder = _Builder(layout)
    for node in graph.nodes:
        builder.add(node)
    graph.outputs = [builder.read(y) for y in graph.outputs]
    builder.emit(graph.outputs, None)
    graph.nodes = list(builder.nodes)


class _Builder:
    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.nodes: dict[Node, None] = {}
        # Each root in the orders that it has so far, first the one in which it is made.
        self.forms: dict[Value, dict[Permutation, Value]] = {}

    def add(self, node: Node) -> None:
        if node.outputs and node.outputs[0] in self.layout.views:
            root, view = self.layout.source(node.output)
            order, made = next(iter(self._forms_of(root).items()))
            if made.node and not made.name:
                made.name = _named(node.output.name, tuple(map(view.index, order)))
            return
        site = self.layout.sites.get(node)
        if site and site.order != identity(site.frame.rank):
            self._add_reordered(node, site)
        elif isinstance(node.op, ops.TensorShape):
            self._add_shape(node)
        else:
            self._keep(node, [x and self.read(x) for x in node.inputs])

    def emit(self, values: list[Value] | list[Value | None], origin: Origin | None) -> None:
        for node in nodes_behind(values, self.nodes):
            node.origin = node.origin or origin
            self.nodes[node] = None

    def _keep(self, node: Node, inputs: list[Value | None]) -> None:
        if tuple(inputs) != node.inputs:
            self.emit(inputs, node.origin)
            node.inputs = tuple(inputs)
        self.nodes[node] = None

    def _forms_of(self, root: Value) -> dict[Permutation, Value]:
        return self.forms.setdefault(root, {identity(len(root.type.shape or ())): root})

    def read(self, value: Value, order: Permutation | None = None) -> Value:
        """transpose(value, order), made at most once."""
        if order is None and value not in self.forms and value not in self.layout.views:
            return value
        root, view = self.layout.source(value)
        wanted = view if order is None else tuple(view[axis] for axis in order)
        forms = self._forms_of(root)
        if wanted not in forms:
            layout = without_units(wanted, root.shape)
            nearest = min(forms, key=lambda known: without_units(known, root.shape) != layout)
            forms[wanted] = build.transpose(forms[nearest], map(nearest.index, wanted))
            forms[wanted].name = value.name if wanted == view else ""
        return forms[wanted]

    def _add_shape(self, node: Node) -> None:
        root, view = self.layout.source(node.inputs[0])
        order, x = next(iter(self._forms_of(root).items()))
        if order == view:
            self._keep(node, [x])
        else:
            places = build.ints([order.index(axis) for axis in view])
            self._record(node, [ops.TensorGather()(node.op(x), places)], [(0,)])

    def _add_reordered(self, node: Node, site: Site) -> None:
        def order_of(value: Value, labels: Labels) -> Permutation:
            return tensor_order(labels, site.order) if has_order(value) else identity(value.rank)

        inputs = []
        for at, x in enumerate(node.inputs):
            if (labels := site.frame.operands.get(at)) is not None:
                x = self.read(x, order_of(x, labels))
                if (
                    isinstance(node.op, ops.Eltwise | ops.TensorBroadcast)
                    and 0 < x.rank < site.frame.rank
                ):
                    x = _aligned(x, labels, site.order)
            elif x is not None:
                x = (
                    _reordered_entries(self.read(x), site.order)
                    if at in node.op.per_axis
                    else self.read(x)
                )
            inputs.append(x)
        orders = list(map(order_of, node.outputs, site.frame.results))
        types = [ops.TensorTranspose(order).infer(y) for y, order in zip(node.outputs, orders)]
        if op := permuted_op(node.op, site.order):
            results = list(Node(op, inputs, types).outputs)
        else:
            results = [build.reshape(inputs[0], types[0].shape or ())]
        self._record(node, results, orders)

    def _record(self, node: Node, results: list[Value], orders: list[Permutation]) -> None:
        self.emit(results, node.origin or Origin(node.outputs[0].name))
        for old, new, order in zip(node.outputs, results, orders):
            self.forms[old] = {order: new}
            new.name = new.name or _named(old.name, order)


def _named(name: str, order: Permutation) -> str:
    """A name stands for a layout too, so transpose(tensor, order) is called "name@order"."""
    return (
        name if not name or order == identity(len(order)) else f"{name}@{','.join(map(str, order))}"
    )


def _aligned(x: Value, labels: Labels, order: Permutation) -> Value:
    """An operand of lower rank, with the unit axes that broadcasting no longer gives it."""
    spanned = itertools.dropwhile(lambda label: label not in labels, order)
    return build.unsqueeze(x, [axis for axis, label in enumerate(spanned) if label not in labels])


def _reordered_entries(vector: Value, order: Permutation) -> Value:
    if vector.is_known:
        return constant(vector.data[list(order)], vector.dtype)
    return ops.TensorGather()(vector, build.ints(order))
