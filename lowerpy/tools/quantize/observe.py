"""Run the float model on samples, and keep a summary of each tensor that has a bounded size."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from lowerpy.errors import within
from lowerpy.ir import Array, DType, Graph, Model, Value
from lowerpy.ir.interpreter import Interpreter, Watch
from lowerpy.tools.data import Sample

# Of at most this many runs, about this many elements of each tensor are kept.
_RUNS_KEPT, _ELEMENTS_KEPT = 64, 1024


def width(x: Value) -> int:
    """The number of channels, which are the last axis. A dynamic one counts as a single channel."""
    last = (x.type.shape or (1,))[-1]
    return max(last, 1) if isinstance(last, int) else 1


class Statistics:
    """Sums and extremes by channel. `drawn` has, for some runs, random rows and how many rows each
    stands for, then that run's two rows of extremes.
    """

    def __init__(self, channels: int) -> None:
        self.runs = self.rows = 0
        self.low, self.high = np.full((2, channels), [[np.inf], [-np.inf]], np.float32)
        self.sum, self.squares = np.zeros((2, channels))
        self.drawn: list[tuple[Array, float, Array]] = []
        self._spacing = 1

    def add(self, array: Array, random: np.random.Generator) -> None:
        channels = len(self.sum)
        rows = array.reshape(-1, channels)
        # NumPy reduces long rows many times faster than short ones.
        long = rows.reshape(-1, channels * math.gcd(len(rows), 64 if channels < 128 else 1))
        low = long.min(0).reshape(-1, channels).min(0)
        high = long.max(0).reshape(-1, channels).max(0)
        self.low, self.high = np.minimum(self.low, low), np.maximum(self.high, high)
        self.sum += np.ones(len(rows), np.float32) @ rows
        self.squares += np.einsum("ij,ij->j", long, long).reshape(-1, channels).sum(0)
        if self.runs % self._spacing == 0:
            count = min(len(rows), max(_ELEMENTS_KEPT // channels, 1))
            picked = rows[random.choice(len(rows), count, replace=False)]
            self.drawn.append((picked, len(rows) / count, np.stack([low, high])))
            if len(self.drawn) == _RUNS_KEPT:
                self.drawn, self._spacing = self.drawn[::2], self._spacing * 2
        self.runs, self.rows = self.runs + 1, self.rows + len(rows)

    @property
    def mean(self) -> Array:
        return np.asarray(self.sum / self.rows)

    @property
    def power(self) -> Array:
        return np.asarray(self.squares / self.rows)

    @property
    def span(self) -> Array:
        """The length of each channel's range, which always includes zero."""
        return np.asarray(np.maximum(self.high, 0).astype(np.float64) - np.minimum(self.low, 0))


class _Observer(Interpreter):
    def __init__(self) -> None:
        super().__init__()
        self.seen: dict[Value, Statistics] = {}
        self.random = np.random.default_rng(0)

    def run(self, graph: Graph, inputs: Sequence[Array], watch: Watch | None = None) -> list[Array]:
        """Subgraphs are run through here too."""
        return super().run(graph, list(map(self.see, graph.inputs, inputs)), self.see)

    def see(self, value: Value, array: Array) -> Array:
        if value.dtype is DType.FLOAT32 and array.size:
            if value not in self.seen:
                self.seen[value] = Statistics(width(value))
            self.seen[value].add(array, self.random)
        return array


def observe(model: Model, samples: Iterable[Sample]) -> dict[Value, Statistics]:
    """The statistics of each float tensor that some sample reaches."""
    observer = _Observer()
    for sample in samples:
        with within(sample.name), np.errstate(all="ignore"):
            observer.run(model.graphs[sample.entry], sample.arrays)
    return observer.seen
