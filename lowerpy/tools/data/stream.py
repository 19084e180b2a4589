"""Samples for a model whose state has become its last inputs and outputs."""

from collections.abc import Iterator, Mapping
from typing import Any

from lowerpy.ir import Array, Model
from lowerpy.ir.interpreter import Interpreter
from lowerpy.tools.data.loader import Data, Sample, Samples


class StreamSamples(Samples):
    """The data has the model's own inputs, call after call. The state comes from running it."""

    def __init__(
        self, data: Data, model: Model, state: Mapping[str, Array], **options: Any
    ) -> None:
        self.whole = model
        own = model.copy()
        for graph in own.graphs:
            graph.inputs = [x for x in graph.inputs if x.name not in state]
        own.signatures = [
            each._replace(
                inputs={name: at for name, at in each.inputs.items() if name not in state}
            )
            for each in own.signatures
        ]
        super().__init__(data, own, **options)
        self.states = [list(state.values())]

    def __iter__(self) -> Iterator[Sample]:
        for at, sample in enumerate(super().__iter__()):
            arrays = [*sample.arrays, *self.states[at]]
            if at + 1 == len(self.states):
                outputs = Interpreter().run(self.whole.graphs[sample.entry], arrays)
                self.states.append(outputs[-len(self.states[0]) :])
            yield sample._replace(arrays=arrays)
