"""Carry the state that `--state io` made inputs and outputs from each call to the next."""

import copy
from collections.abc import Hashable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from lowerpy.ir import Array, Graph, Model, Value
from lowerpy.passes.interface.state import NEXT as NEXT
from lowerpy.tools.data.arrays import read_arrays
from lowerpy.tools.samples import checked
from lowerpy.tools.state_file import path_beside

State = dict[Hashable, Any]


def places(graph: Graph) -> dict[int, int]:
    """For each input that carries state, the output that gives its next value."""
    outputs = {name: at for at, name in enumerate(graph.output_names)}
    inputs = enumerate(graph.inputs)
    return {at: outputs[x.name + NEXT] for at, x in inputs if x.name + NEXT in outputs}


def current(inputs: Sequence[Value], state: State, path: Path | None) -> list[Array]:
    """The inputs' values: those in `state`, or else those beside the model's file, or zeros."""
    if missing := [x for x in inputs if x.name not in state]:
        # The state of an nnpackage lies beside its folder.
        files = [path_beside(place) for place in (path, path.resolve().parent)] if path else []
        firsts = next((read_arrays(file) for file in files if file.exists()), {})
        for x in missing:
            zeros = np.zeros([n if isinstance(n, int) else 1 for n in x.shape], x.dtype.numpy)
            state[x.name] = checked(x, firsts[x.name]) if x.name in firsts else zeros
    return [state[x.name] for x in inputs]


def keep(graph: Graph, outputs: Sequence[Array], state: State) -> None:
    state.update((graph.inputs[x].name, outputs[y]) for x, y in places(graph).items())


def without_state(model: Model, keeping: Model | None = None) -> Model:
    """A view of the model for pairing its ends, less those that carry state.

    State that is among the inputs of `keeping` too stays, like any other input.
    """
    own = {x.name for graph in keeping.graphs for x in graph.inputs} if keeping else set()
    view, dropped = copy.copy(model), set()
    view.graphs = [copy.copy(graph) for graph in model.graphs]
    for graph in view.graphs:
        names = {graph.inputs[at].name for at in places(graph)} - own
        dropped |= names
        outputs = [
            at for at, y in enumerate(graph.output_names) if y.removesuffix(NEXT) not in names
        ]
        graph.inputs = [x for x in graph.inputs if x.name not in names]
        graph.outputs = [graph.outputs[at] for at in outputs]
        graph.output_names = [graph.output_names[at] for at in outputs]
    view.signatures = [
        entry._replace(inputs={x: at for x, at in entry.inputs.items() if x not in dropped})
        for entry in model.signatures
    ]
    return view
