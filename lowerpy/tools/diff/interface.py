"""How two models' inputs, outputs and signatures differ."""

from collections.abc import Iterator, Mapping, Sequence

from lowerpy.ir import Graph, Model, Signature, Value
from lowerpy.ir.graph import default_signature
from lowerpy.tools.diff.tensors import type_change

Ends = Sequence[tuple[str, Value]]


def inputs_of(graph: Graph) -> Ends:
    return [(x.name, x) for x in graph.inputs]


def outputs_of(graph: Graph) -> Ends:
    return list(zip(graph.output_names, graph.outputs))


def paired(first: Ends, second: Ends) -> list[tuple[int, int]]:
    """Positions with the same name, and then those that are left, in order."""
    positions = {name: at for at, (name, _) in enumerate(second)}
    pairs = {at: positions.pop(name) for at, (name, _) in enumerate(first) if name in positions}
    if [name for name, _ in first] == [name for name, _ in second]:
        pairs = {}  # Names may be missing or repeated.
    free = sorted(set(range(len(second))) - set(pairs.values()))
    pairs |= dict(zip((at for at in range(len(first)) if at not in pairs), free))
    return sorted(pairs.items())


def _ends(side: str, first: Ends, second: Ends, ordered: bool = True) -> Iterator[str]:
    pairs = paired(first, second)
    for i, j in pairs:
        (name, a), (other, b) = first[i], second[j]
        if name != other:
            yield f"{side} {name!r} is named {other!r} in the second"
        if change := type_change(a.type, b.type):
            yield f"{side} {name!r}: {change}"
    if ordered and (order := [j for _, j in pairs]) != sorted(order):
        yield f"the {side}s are in another order"
    for which, ends, kept in (
        ("first", first, {i for i, _ in pairs}),
        ("second", second, {j for _, j in pairs}),
    ):
        yield from (
            f"only in the {which}: {side} {n!r} {x.type}"
            for at, (n, x) in enumerate(ends)
            if at not in kept
        )


def interface_changes(a: Model, b: Model) -> Iterator[str]:
    yield from _ends("input", inputs_of(a.main), inputs_of(b.main))
    yield from _ends("output", outputs_of(a.main), outputs_of(b.main))
    # A signature that repeats the main graph's own names says nothing more, so it is as good as
    # none.
    if all(model.signatures in ([], [default_signature(model.main)]) for model in (a, b)):
        return
    ours, theirs = (
        {signature.key: signature for signature in model.signatures} for model in (a, b)
    )
    for key in ours | theirs:
        if key not in ours or key not in theirs:
            yield f"only in the {'first' if key in ours else 'second'}: signature {key!r}"
            continue
        lines = _signature_changes(a, ours[key], b, theirs[key])
        yield from (f"signature {key!r}: {line}" for line in lines)


def _signature_changes(a: Model, ours: Signature, b: Model, theirs: Signature) -> Iterator[str]:
    first, second = a.graphs[ours.graph], b.graphs[theirs.graph]
    for side, old, before, new, after in (
        ("input", ours.inputs, first.inputs, theirs.inputs, second.inputs),
        ("output", ours.outputs, first.outputs, theirs.outputs, second.outputs),
    ):
        # The main graph's types have been compared already.
        if ours.graph or theirs.graph or old.keys() != new.keys():
            yield from _ends(side, _named(old, before), _named(new, after), ordered=False)
        if moved := [name for name in old if new.get(name, old[name]) != old[name]]:
            yield f"{', '.join(map(repr, moved))} moved among the graph's {side}s"


def _named(positions: Mapping[str, int], values: Sequence[Value]) -> Ends:
    return [(name, values[at]) for name, at in positions.items()]
