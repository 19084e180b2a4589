"""What the samples tell of the data that weights multiply."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from lowerpy.errors import within
from lowerpy.ir import Array, Model, Node
from lowerpy.ir.interpreter import Interpreter
from lowerpy.tools.data import Sample
from lowerpy.tools.quantize.weights.smoothing import typical

# Rows that are kept to try smoothings on.
_MOST_EXAMPLES = 256
# Rows are multiplied out in batches, since that reads the whole matrix of moments.
_BATCH = 512


def _energy(rows: Array) -> Array:
    return np.asarray(np.einsum("ij,ij->i", rows, rows))


class ChannelMeans:
    """The mean of each channel of a layer's data, over the rows that are finite."""

    def __init__(self, width: int) -> None:
        self.width, self.count, self.total = width, 0.0, np.zeros(width)

    @property
    def mean(self) -> Array:
        return (self.total / self.count).astype(np.float32)

    def add(self, data: Array, result: Array) -> None:
        rows = data.reshape(-1, self.width)
        rows = rows[np.isfinite(_energy(rows))]
        self.count += len(rows)
        self.total += rows.sum(0, np.float64)

    def finish(self) -> None:
        """Take in what is pending."""


class Moments(ChannelMeans):
    """The second moments of a dense layer's data too, and evenly spaced `examples` of its rows."""

    def __init__(self, width: int) -> None:
        super().__init__(width)
        self.pending: list[tuple[Array, Array]] = []
        self.examples = np.empty((0, width), np.float32)
        self.rows, self.stride = 0, 1
        # Products are taken about a first guess at the mean, so that float32 keeps the variance.
        self.origin = np.zeros(width, np.float32)
        self.products = np.zeros((width, width), np.float32)

    @staticmethod
    def bytes_for(width: int) -> int:
        return 4 * width * (width + _BATCH + _MOST_EXAMPLES)

    def add(self, data: Array, result: Array) -> None:
        rows, energy = data.reshape(-1, self.width), _energy(result.reshape(-1, result.shape[-1]))
        is_finite = np.isfinite(energy) & np.isfinite(_energy(rows))
        self.pending.append((rows[is_finite], energy[is_finite]))
        if sum(len(rows) for rows, _ in self.pending) >= _BATCH:
            self.finish()

    def finish(self) -> None:
        pending, self.pending = self.pending, []
        if not any(len(rows) for rows, _ in pending):
            return
        rows, energy = map(np.concatenate, zip(*pending))
        # An error counts relative to its row's result. The results for a model's special tokens
        # can be thousands of times larger than the others, and would decide for all.
        most = typical(energy)
        weights = most / np.maximum(energy, most)
        if not self.rows:
            self.origin = weights @ rows / weights.sum()
        deviations = (rows - self.origin) * np.sqrt(weights)[:, None]
        self.products += deviations.T @ deviations
        self.count += float(weights.sum())
        self.total += weights @ rows
        picked = rows[-self.rows % self.stride :: self.stride]
        self.examples, self.rows = np.concatenate([self.examples, picked]), self.rows + len(rows)
        while len(self.examples) > _MOST_EXAMPLES:
            # An odd stride does not fall in step with sequences of a round length.
            self.examples, self.stride = self.examples[::3].copy(), self.stride * 3

    @property
    def variance(self) -> Array:
        power = self.products.diagonal() / self.count
        return np.asarray(np.maximum(power - np.square(self.mean - self.origin), 0))

    def moments_about(self, centre: Array) -> Array:
        moments: Array = self.products / self.count
        moments -= np.outer(self.mean - self.origin, self.mean - self.origin)
        moments += np.outer(self.mean - centre, self.mean - centre)
        return moments


class _Observer(Interpreter):
    def __init__(self, watched: Mapping[Node, ChannelMeans]) -> None:
        super().__init__()
        self.watched = watched

    def run_node(self, node: Node, operands: Sequence[Any]) -> list[Array]:
        results = super().run_node(node, operands)
        if node in self.watched:
            self.watched[node].add(operands[0], results[0])
        return results


def observe(model: Model, samples: Iterable[Sample], watched: Mapping[Node, ChannelMeans]) -> None:
    """Run the samples, and add the data of each watched node, in any subgraph, to its record."""
    interpreter = _Observer(watched)
    for sample in samples:
        with within(sample.name):
            interpreter.run(model.graphs[sample.entry], sample.arrays)
    for record in watched.values():
        record.finish()
