"""Turn a model's image inputs and outputs to channels-last."""

from collections import Counter

from lowerpy.errors import InvalidInput, listing
from lowerpy.ir import Graph, Model, Value, build, ops
from lowerpy.ir.entries import ends_named
from lowerpy.ir.op import Permutation
from lowerpy.passes.layout.frames import frame_of, identity, without_units
from lowerpy.passes.layout.search import Layout, Offers, has_order
from lowerpy.passes.manager import Context


def _channels_last(rank: int) -> Permutation:
    return (0, *range(2, rank), 1)


def turn_interface(model: Model, context: Context) -> Counter[str]:
    if not context.channels_last:
        return Counter()
    chosen: dict[Graph, list[str]] = {graph: [] for graph in model.graphs}
    if context.channels_last is True:
        for graph in model.graphs:
            # A runtime's own operators are channels-last, so their images mostly are already.
            images = _images(graph, assume=not context.keep_operators)
            chosen[graph] = [name for name, value in _interface(graph) if value in images]
    else:
        names = context.channels_last
        for name in [names] if isinstance(names, str) else names:
            for graph, own_name in _find(model, name):
                chosen[graph].append(own_name)
    for graph, turned in chosen.items():
        _turn(graph, turned)
    turned = [name for names in chosen.values() for name in names]
    context.notes.append(f"made channels-last: {listing(map(repr, turned)) or 'nothing'}")
    return +Counter(turned=len(turned))


def _interface(graph: Graph) -> list[tuple[str, Value]]:
    return [(x.name, x) for x in graph.inputs] + list(zip(graph.output_names, graph.outputs))


def _find(model: Model, name: str) -> list[tuple[Graph, str]]:
    """The graphs with an input or output that `name` means, each with its own name for that."""
    found = ends_named(model, name)
    found = found or [
        (graph, len(graph.inputs) + at) for graph, at in ends_named(model, name, outputs=True)
    ]
    if not found:
        known = listing((repr(own) for graph in model.graphs for own, _ in _interface(graph)), 12)
        raise InvalidInput(f"the model has no input or output {name!r}; it has {known}")
    ends = [(graph, *_interface(graph)[at]) for graph, at in found]
    for _, _, value in ends:
        if len(value.type.shape or ()) < 3:
            raise InvalidInput(f"{name!r} is {value.type}; channels-last needs rank 3 or more")
    return [(graph, own) for graph, own, _ in ends]


def _turn(graph: Graph, chosen: list[str]) -> None:
    for at, name in enumerate(graph.output_names):
        if name in chosen:
            y = graph.outputs[at]
            turn = ops.TensorTranspose(_channels_last(y.rank)).node(y)
            graph.nodes.append(turn)
            graph.outputs[at] = turn.output
            if y.name == name and y.node:
                y.name, turn.output.name = "", name
    restored = {}
    for at, x in enumerate(graph.inputs):
        if x.name in chosen:
            graph.inputs[at] = Value(ops.TensorTranspose(_channels_last(x.rank)).infer(x), x.name)
            restored[x] = build.move_axis(graph.inputs[at], -1, 1)
    for node in graph.nodes:
        node.inputs = tuple(restored.get(x, x) for x in node.inputs)
    graph.nodes[:0] = [y.node for y in restored.values() if y.node]
    graph.outputs = [restored.get(y, y) for y in graph.outputs]


def _images(graph: Graph, assume: bool) -> set[Value]:
    """The channels-first inputs and outputs of rank 4 or 5, by convolutions or by `assume`."""
    layout = Layout(graph, frame_of)
    offers: Offers = {}
    for end in layout.spatial_ends:
        layout.flood(end.tensor, end.order, offers, past_agreed=True)

    def is_channels_first(value: Value) -> bool:
        root, view = layout.source(value)
        offered = offers.get(layout.tensors[root]) if has_order(value) else None
        if not offered:
            return assume
        orders = {tuple(map(view.index, order)) for order in offered} - {identity(value.rank)}
        turned = without_units(_channels_last(value.rank), value.shape)
        # With one channel the orders are alike, and a reshape stands in for the transpose.
        one_channel = value.shape[1] == 1 and value.shape[-1] != 1 and assume
        return one_channel or any(without_units(order, value.shape) == turned for order in orders)

    candidates = (
        value for value in graph.inputs + graph.outputs if len(value.type.shape or ()) in (4, 5)
    )
    return set(filter(is_channels_first, candidates))
