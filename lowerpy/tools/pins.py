"""Pin a model's inputs by the names of their dimensions, or to a value."""

import re
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from lowerpy.errors import InvalidInput, listing
from lowerpy.ir import Model, edit
from lowerpy.ir.entries import ends_named, entry_points
from lowerpy.passes import fold
from lowerpy.passes.manager import Context
from lowerpy.passes.pinning import label_of
from lowerpy.passes.rules import rewrite
from lowerpy.passes.shapes import infer_shapes, spelled_out

_SIGNED_TERM = re.compile(r"([+-]?)([^+-]+)")


def _names_in(label: str) -> list[str]:
    factors = (factor.strip() for factor in re.split(r"[-+*]", label))
    return [factor for factor in factors if factor and not factor.isdecimal()]


def _size(label: str, dims: Mapping[str, int]) -> int:
    """The size that a name or a sum of products of names stands for, or -1 if it stays open."""
    if label in dims:
        return dims[label]
    if not (names := _names_in(label)) or not all(name in dims for name in names):
        return -1
    total = 0
    for sign, term in _SIGNED_TERM.findall(label):
        product = -1 if sign == "-" else 1
        for factor in map(str.strip, term.split("*")):
            if not (factor in dims or factor.isdecimal()):
                return -1
            product *= dims[factor] if factor in dims else int(factor)
        total += product
    if total < 0:
        raise InvalidInput(f"the dimension {label!r} would be {total}")
    return total


def shapes_for(
    model: Model, dims: Mapping[str, int], shapes: Mapping[str, Sequence[int]] | None
) -> dict[str, Sequence[int]]:
    """`shapes`, with the sizes that they leave open taken from `dims`."""
    for name, size in dims.items():
        if not isinstance(size, int | np.integer) or size < 0:
            raise InvalidInput(f"the dimension {name!r} cannot be {size!r}")
    names = [name for entry in entry_points(model) for name in entry.names()]
    result = dict(spelled_out(shapes or {}, names))
    known: dict[str, None] = {}
    given = {end: result[name] for name in result for end in ends_named(model, name)}
    for entry in entry_points(model):
        prefix = f"{entry.signatures[0].key}:" if entry.place and entry.signatures else ""
        for at, x in enumerate(entry.graph.inputs):
            labels = [label_of(size) for size in x.type.shape or ()]
            known |= {name: None for label in labels for name in (*_names_in(label), label) if name}
            sizes = [_size(label, dims) for label in labels]
            own = given.get((entry.graph, at), sizes)
            if len(own) == len(sizes) and max(sizes, default=-1) >= 0:
                result[prefix + x.name] = [b if a == -1 else a for a, b in zip(own, sizes)]
    if unknown := [name for name in dims if name not in known]:
        has = ", ".join(map(repr, known)) or "none with a name, so use --input-shape"
        raise InvalidInput(f"the model has no dynamic dimension {unknown[0]!r}; it has {has}")
    return result


def fix_inputs(model: Model, values: Mapping[str, ArrayLike], context: Context) -> None:
    """Make constants of inputs, and drop the branches and empty outputs that this leaves idle."""
    if values:
        # A value has to fit the pinned shape, and the shapes may name an input that is to go.
        infer_shapes(model, context)
        context.input_shapes = {}
    for name, data in values.items():
        if np.asarray(data).dtype.kind not in "biuf":
            raise InvalidInput(f"the input {name!r} takes numbers, not {data!r}")
        if not (found := ends_named(model, name)):
            known = listing((repr(x.name) for graph in model.graphs for x in graph.inputs), 12)
            raise InvalidInput(f"the model has no input {name!r}; its inputs are {known}")
        for graph, at in found:
            entry = entry_points(model)[model.graphs.index(graph)]
            key = entry.signatures[0].key if entry.signatures else None
            edit.drop_input(model, graph.inputs[at], data, signature=key)
            rewrite(graph, [fold.inline_constant_if])
            outputs = zip(graph.output_names, graph.outputs)
            empty = [output for output, y in outputs if 0 in (y.type.shape or ())]
            for output in empty:
                edit.drop_output(model, output, signature=key)
            if empty:
                context.notes.append(f"left out the outputs that are empty: {listing(empty)}")
