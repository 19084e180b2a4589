"""Compare a source that takes one sample with a conversion that takes several.

The source stays as it is, since a runtime that resizes it may mix the samples up.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lowerpy.ir import Array
from lowerpy.tools.runner import Call
from lowerpy.tools.verify.interface import End

# The size to give a dynamic batch.
DYNAMIC_BATCH = 3


class Batch(NamedTuple):
    """The converted model takes `size` samples, in the inputs at `places`."""

    size: int = 1
    places: tuple[int, ...] = ()

    @staticmethod
    def of(inputs: Sequence[End]) -> "Batch":
        grown = {
            at: shape[0] if shape[0] > 0 else DYNAMIC_BATCH
            for at, end in enumerate(inputs)
            if (shape := end.source_shape()) and shape[0] not in (0, 1)
            if end.source.type.shape and end.source.shape[0] == 1
        }
        if len(set(grown.values())) != 1 or all(inputs[at].source.rank < 2 for at in grown):
            return Batch()
        return Batch(max(grown.values()), tuple(grown))

    def row(self, call: int) -> int:
        """Where the sample of a call goes. The rows take turns, from the last."""
        return (call - 1) % self.size

    def filled(self, calls: Sequence[Call], at: int, is_alone: bool) -> Call:
        """A call at the full batch: its sample among those of other calls, or among its copies."""
        inputs = list(calls[at].inputs)
        for place in self.places:
            others = [call.inputs[place] for call in (*calls[at + 1 :], *calls[:at])]
            others = [x for x in others[: self.size] if x.shape == inputs[place].shape]
            others = [inputs[place]] if is_alone or not others else others
            rows = [others[row % len(others)] for row in range(self.size)]
            rows[self.row(at)] = inputs[place]
            inputs[place] = np.concatenate(rows)
        return calls[at]._replace(inputs=inputs)

    def own_part(self, found: Array, expected: Array, call: int) -> Array:
        """The results of the call's own sample."""
        if self.size == 1 or found.size != self.size * expected.size or not found.size:
            return found
        if not expected.ndim:
            return np.asarray(found.flat[self.row(call)])
        # Channels may have moved, but then the samples are on axis 0.
        pairs = enumerate(zip(found.shape, expected.shape))
        axis = next((axis for axis, (a, b) in pairs if a == self.size * b), None)
        return found if axis is None else np.split(found, self.size, axis)[self.row(call)]
