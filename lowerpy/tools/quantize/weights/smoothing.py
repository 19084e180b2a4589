"""Move outliers from a layer's data to its weights, as far as that lowers the error of both."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from lowerpy.ir import Array, Op, Value, ops
from lowerpy.ir.kernels import hybrid
from lowerpy.passes.quantization.narrow import Form

# A column is scaled by the data's spread to one of these powers, over the weights' to another.
_DATA_POWERS, _WEIGHT_POWERS = (0, 0.25, 0.5, 0.75), (0, 0.6)
# A channel that the samples left quiet may not stay so. None counts as below this share of most.
_FLOOR = 0.2
# A shift or a scaling costs an operator, so it has to leave no more than this share of the noise.
_WORTHWHILE = 0.9
# Error-compensating rounding leaves about this share of the weights' noise.
_UNCOMPENSATED = 0.5
# A gain of this many typical ones makes an outlier. A small gain tells nothing: it often tames one.
_OUTLYING_GAIN = 2


class Smoothing(NamedTuple):
    """Data becomes (x - shift) / scales, and weights w * scales.

    The noises are what rounding each then adds to a row of the result, as a share of its power.
    """

    shift: Array
    scales: Array
    weight_noise: float = 0
    data_noise: float = 0

    @property
    def cost(self) -> float:
        operators = int(self.shift.any()) + int((self.scales != 1).any())
        return (self.weight_noise + self.data_noise) / _WORTHWHILE**operators


def typical(values: Array) -> float:
    """The median of the positive values, or 1 if there are none."""
    positive = values[values > 0]
    return float(np.median(positive)) if positive.size else 1


def _spread(power: Array) -> Array:
    return np.maximum(np.sqrt(power / typical(power)), _FLOOR)


def _noises(data: Array, centred: Array, weights: Array, form: Form) -> tuple[Array, Array]:
    """The squared error in each row of data @ weights.T, from rounding the weights and the data."""
    padding = (0, 0), (0, form.padded(data.shape[1]) - data.shape[1])
    data, centred, weights = (np.pad(rows, padding) for rows in (data, centred, weights))
    blocks = weights.reshape(len(weights), -1, form.block or weights.shape[1])
    variances = np.square(np.abs(blocks).max(-1) / form.dtype.bounds[1]).sum(0) / 12
    # The error that the mean would meet is corrected or compensated for, with a shift or without.
    of_weights = np.square(centred).reshape(len(data), len(variances), -1).sum(-1) @ variances
    # Many small values round the same way, so the data's error is measured and not estimated.
    lost = hybrid.rounded(data, form.dtype.is_ggml) - data
    return _UNCOMPENSATED * of_weights, np.square(lost @ weights.T).sum(1)


def best_smoothing(
    data: Array, mean: Array, variance: Array, weights: Array, form: Form
) -> Smoothing:
    """The smoothing of least cost on some rows of the `data` and of the `weights`."""
    signal = np.square(data @ weights.T).sum(1)
    signal = np.maximum(signal, typical(signal) / 10)
    of_weights = _spread(np.square(weights).mean(0))

    def candidates() -> Iterator[Smoothing]:
        for shift in (np.zeros_like(mean), mean):
            of_data = _spread(variance + np.square(mean - shift))
            for a, b in itertools.product(_DATA_POWERS, _WEIGHT_POWERS):
                scales = of_data**a / of_weights**b
                noises = _noises(
                    (data - shift) / scales, (data - mean) / scales, weights * scales, form
                )
                yield Smoothing(shift, scales, *(float(np.mean(n / signal)) for n in noises))

    return min(candidates(), key=lambda smoothing: smoothing.cost)


def _peeled(x: Value, op: Op, width: int) -> tuple[Value, Array | None]:
    """What `x` was before `op` with a constant for each column, and that constant."""
    if x.node and x.op == op:
        for rest, vector in (x.node.inputs, x.node.inputs[::-1]):
            if vector.is_constant and vector.shape[-1:] == (vector.size,) == (width,):
                return rest, vector.data.ravel() if np.isfinite(vector.data).all() else None
    return x, None


def guessed_smoothing(x: Value, width: int) -> Smoothing:
    """Without samples, a normalization's offsets and gains tell the mean and the spread of `x`."""
    x, offsets = _peeled(x, ops.EltwiseAdd(), width)
    _, gains = _peeled(x, ops.EltwiseMul(), width)
    zeros = np.zeros(width, np.float32)
    if gains is None:
        return Smoothing(zeros, zeros + 1)
    scales = np.maximum(_spread(np.square(gains)) / _OUTLYING_GAIN, 1) ** 0.75
    return Smoothing(zeros if offsets is None else offsets, scales)
