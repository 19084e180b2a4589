"""A model's entry points, and the names by which users know their inputs and outputs."""

from collections.abc import Iterator
from typing import NamedTuple

from lowerpy.errors import InvalidInput
from lowerpy.ir.graph import Graph, Model, Signature
from lowerpy.ir.value import Value


class Entry(NamedTuple):
    """The graph at a place in `Model.graphs`, with the signatures that call it."""

    model: Model
    place: int

    @property
    def graph(self) -> Graph:
        return self.model.graphs[self.place]

    @property
    def signatures(self) -> list[Signature]:
        return [signature for signature in self.model.signatures if signature.graph == self.place]

    def names(self, *, outputs: bool = False) -> dict[str, int]:
        """The positions of the inputs or outputs by each of their names.

        Those are the tensor's own, a signature's, and either after the signature's key and a colon.
        """
        graph = self.graph
        own_names = graph.output_names if outputs else [x.name for x in graph.inputs]
        own = {name: at for at, name in enumerate(own_names)}
        found: dict[str, int] = {}
        for signature in self.signatures:
            aliases = {**(signature.outputs if outputs else signature.inputs), **own}
            found |= aliases | {f"{signature.key}:{name}": at for name, at in aliases.items()}
        return found | own

    def described_ends(self) -> Iterator[tuple[str, Value]]:
        """Each input and output, with the words that messages use for it."""
        keys = [signature.key for signature in self.signatures]
        where = f" of signature {keys[0]!r}" if self.place and keys else ""
        for x in self.graph.inputs:
            yield f"input {x.name!r}{where}", x
        for name, y in zip(self.graph.output_names, self.graph.outputs):
            yield f"output {name!r}{where}", y


def entry_points(model: Model) -> list[Entry]:
    return [Entry(model, place) for place in range(len(model.graphs))]


def entry_point(model: Model, key: str | None) -> Entry:
    """The entry point of the signature with this key, or without one the main graph."""
    places = {signature.key: signature.graph for signature in model.signatures}
    if key is not None and key not in places:
        known = ", ".join(map(repr, places)) or "none"
        raise InvalidInput(f"the model has no signature {key!r}; it has {known}")
    return Entry(model, 0 if key is None else places[key])


def ends_named(model: Model, name: str, *, outputs: bool = False) -> list[tuple[Graph, int]]:
    """The inputs or outputs that `name` means: the main graph's, or else those of the others."""
    tables = [(entry.graph, entry.names(outputs=outputs)) for entry in entry_points(model)]
    found = [(graph, names[name]) for graph, names in tables if name in names]
    return found[:1] if found and found[0][0] is model.main else found
