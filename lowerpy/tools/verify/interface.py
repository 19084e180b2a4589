"""Work out how a converted model's inputs and outputs relate to its source's."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lowerpy.errors import InvalidInput, listing, said_of
from lowerpy.ir import Array, Graph, Model, Shape, Value
from lowerpy.ir.interpreter import real_numbers

ChannelsLast = bool | Sequence[str]


class End(NamedTuple):
    """An input or output of the converted graph, and the source's tensor that it stands for."""

    name: str
    source: Value
    converted: Value
    # Whether the user said that it is channels-last, which only matters where the shapes cannot
    # tell.
    said_turned: bool

    def is_turned(self, source: Shape | None, converted: Shape | None) -> bool:
        if source is None or converted is None or len(source) != len(converted) or len(source) < 3:
            return False
        own, turned, found = map(_fixed, (source, (source[0], *source[2:], source[1]), converted))

        def fits(sizes: tuple[int | None, ...]) -> bool:
            return all(a == b or None in (a, b) for a, b in zip(sizes, found))

        return fits(turned) and (self.said_turned or not fits(own) or found == turned != own)

    @property
    def turned(self) -> bool:
        return self.is_turned(self.source.type.shape, self.converted.type.shape)

    def source_shape(self) -> list[int] | None:
        """The converted input's shape in the source's order, with -1 for a dynamic size."""
        if (shape := self.converted.type.shape) is None:
            return None
        shape = (shape[0], shape[-1], *shape[1:-1]) if self.turned else shape
        return [size if isinstance(size, int) else -1 for size in shape]

    def fed(self, stored: Array) -> Array:
        """The source's input as the converted model takes it."""
        stored = np.ascontiguousarray(np.moveaxis(stored, 1, -1)) if self.turned else stored
        source, converted = self.source, self.converted
        if source.dtype is converted.dtype and (
            source.quant == converted.quant or not source.quant
        ):
            return stored
        real = real_numbers(source, stored)
        return (
            converted.quant.quantize(real, converted.dtype)
            if converted.quant
            else real.astype(converted.dtype.numpy)
        )


def _fixed(shape: Shape) -> tuple[int | None, ...]:
    return tuple(size if isinstance(size, int) else None for size in shape)


class Entry(NamedTuple):
    """An entry point of both models: its key unless it is the main one, and its graphs' indices."""

    key: str
    source: int
    converted: int
    inputs: list[End]
    outputs: list[End]


def entries(
    source: Model, converted: Model, channels_last: ChannelsLast, notes: list[str]
) -> list[Entry]:
    """Pair the entry points and their ends. What differs goes in `notes`."""
    graphs = {entry.key: entry.graph for entry in converted.signatures}
    pairs = {0: ("", 0)}
    for key, index, _, _ in source.signatures:
        if index and key not in graphs:
            raise InvalidInput(f"the converted model lacks the signature {key!r}")
        pairs.setdefault(index, (key, graphs.get(key, 0)))

    found = []
    for index, (key, other) in pairs.items():
        first, second = source.graphs[index], converted.graphs[other]
        sides = [
            _ends(kind, named(first), named(second), first, channels_last, notes)
            for kind, named in (("input", _inputs), ("output", _outputs))
        ]
        found.append(Entry(key, index, other, *sides))
    return found


def _inputs(graph: Graph) -> list[tuple[str, Value]]:
    return [(x.name, x) for x in graph.inputs]


def _outputs(graph: Graph) -> list[tuple[str, Value]]:
    return list(zip(graph.output_names, graph.outputs))


def _ends(
    kind: str,
    source: list[tuple[str, Value]],
    converted: list[tuple[str, Value]],
    graph: Graph,
    channels_last: ChannelsLast,
    notes: list[str],
) -> list[End]:
    own, names = [name for name, _ in source], [name for name, _ in converted]
    twins = [value for _, value in source]
    if len(own) != len(names) or any(
        first not in ("", second) for first, second in zip(own, names)
    ):
        tensors = {value.name: value for value in graph.values()} | dict(source)
        if all(name and name in tensors for name in names):
            twins = [tensors[name] for name in names]
            how = (
                "in another order"
                if sorted(own) == sorted(names)
                else "those of a part of the source"
            )
            notes.append(f"the {kind}s are {how}: {listing(map(repr, names))}")
        elif len(own) == len(names):
            notes.append(f"the {kind}s have other names, and are paired by position")
        else:
            raise InvalidInput(f"the {kind}s {names} do not match the source's {own}")

    ends = []
    changes: dict[str, list[str]] = {}
    for (name, value), twin in zip(converted, twins):
        is_image = len(value.type.shape or ()) in (4, 5)
        end = End(
            name, twin, value, is_image if channels_last is True else name in (channels_last or ())
        )
        if end.turned:
            changes.setdefault("channels-last", []).append(f"{kind} {name!r}")
        if twin.dtype is not value.dtype and twin.type.shape is not None:
            change = f"{value.dtype.label}, and {twin.dtype.label} in the source"
            changes.setdefault(change, []).append(f"{kind} {name!r}")
        ends.append(end)
    notes += [said_of(names, change) for change, names in changes.items()]
    return ends
