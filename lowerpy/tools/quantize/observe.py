"""Run the float model on samples, and keep a summary of each tensor that has a bounded size."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from lowerpy.errors import within
from lowerpy.ir import Array, DType, Graph, Model, Node, Value, ops
from lowerpy.ir.interpreter import Interpreter, Watch
from lowerpy.tools.data import Sample

# Of at most this many runs, about this many elements of each tensor are kept.
_RUNS_KEPT, _ELEMENTS_KEPT = 64, 1024
# Layers whose sums have more terms would need more samples than people have, and gain little.
_MOST_TERMS = 600
# The most patches and elements that one run gives a layer, and the most patches in all.
_PATCHES_KEPT, _PATCH_ELEMENTS, _MOST_PATCHES = 128, 2**16, 2**15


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
    def elements(self) -> float:
        """How many a run has, on average."""
        return self.rows * len(self.sum) / self.runs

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


class Patches:
    """The moments of what a layer's weights are multiplied with: a vector for each group."""

    def __init__(self) -> None:
        self.count = 0
        self.sum: Any = 0
        self.products: Any = 0

    def add(self, op: Any, x: Array, w: Array, random: np.random.Generator) -> None:
        is_dense = isinstance(op, ops.FullyConnected)
        windows = x.reshape(-1, w.shape[1]) if is_dense else op.windows(x, op.window(w.shape))
        steps = windows.shape[: windows.ndim // 2]
        total = math.prod(steps)
        count = min(total, _PATCHES_KEPT, max(_PATCH_ELEMENTS * total // windows.size, 8))
        picked = random.choice(total, count, replace=False)
        depth = w.shape[1] if is_dense else op.as_grouped(w).shape[-1]
        rows = windows[np.unravel_index(picked, steps)]
        groups = windows.shape[-1] // depth
        rows = rows.reshape(count, -1, groups, depth).transpose(2, 0, 1, 3)
        rows = np.ascontiguousarray(rows).reshape(groups, count, -1)
        self.count += count
        self.sum += rows.sum(1, np.float64)
        self.products += (rows.mT.copy() @ rows).astype(np.float64)

    def covariance(self) -> Array:
        mean = self.sum / self.count
        return np.asarray(self.products / self.count - mean[:, :, None] * mean[:, None])


class Observations(NamedTuple):
    """Of each float tensor that some sample reaches, and of each narrow layer."""

    seen: dict[Value, Statistics]
    patches: dict[Node, Patches]


def products(layer: Node[Any], seen: dict[Value, Statistics]) -> float:
    """The multiplications that a layer with constant weights does in a run."""
    op, w = layer.op, layer.inputs[1].data
    elements = seen[layer.output].elements if layer.output in seen else 0
    spread = math.prod(op.stride) if isinstance(op, ops.TransposedConvolution) else 1
    return float(elements * w.size / w.shape[op.output_axis] / spread)


def _is_narrow(node: Node) -> bool:
    op = node.op
    if (
        not isinstance(op, ops.Linear)
        or isinstance(op, ops.TransposedConvolution)
        or node.is_quantized
    ):
        return False
    w = node.inputs[1]
    return bool(w.is_constant and 0 < w.size <= _MOST_TERMS * w.shape[op.output_axis])


class _Observer(Interpreter):
    def __init__(self) -> None:
        super().__init__()
        self.patches: dict[Node, Patches] = {}
        self.seen: dict[Value, Statistics] = {}
        self.random = np.random.default_rng(0)

    def run(self, graph: Graph, inputs: Sequence[Array], watch: Watch | None = None) -> list[Array]:
        """Subgraphs are run through here too."""
        return super().run(graph, list(map(self.see, graph.inputs, inputs)), self.see)

    def run_node(self, node: Node, operands: Sequence[Any]) -> list[Array]:
        results = super().run_node(node, operands)
        if _is_narrow(node) and results[0].size:
            patches = self.patches.setdefault(node, Patches())
            if patches.count < _MOST_PATCHES:
                patches.add(node.op, operands[0], operands[1], self.random)
        return results

    def see(self, value: Value, array: Array) -> Array:
        if value.dtype is DType.FLOAT32 and array.size:
            if value not in self.seen:
                self.seen[value] = Statistics(width(value))
            self.seen[value].add(array, self.random)
        return array


def observe(model: Model, samples: Iterable[Sample]) -> Observations:
    observer = _Observer()
    for sample in samples:
        with within(sample.name), np.errstate(all="ignore"):
            observer.run(model.graphs[sample.entry], sample.arrays)
    return Observations(observer.seen, observer.patches)
