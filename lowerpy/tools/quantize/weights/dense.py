"""Quantize a family of dense layers and lookups, and rebuild them on the target's kernels."""

from functools import cache

import numpy as np

from lowerpy.ir import Array, Node, Value, build, constant, ops
from lowerpy.passes.quantization import narrow
from lowerpy.tools.quantize.weights.families import Family, identity, weights_of
from lowerpy.tools.quantize.weights.rounding import Rounder
from lowerpy.tools.quantize.weights.smoothing import Smoothing, best_smoothing, typical
from lowerpy.tools.quantize.weights.statistics import Moments

# Rows of the weights that smoothings are tried on.
_TRIAL_ROWS = 128
# The correlations of few rows are partly chance, so they are shrunk: by this much, and by more
# the fewer rows there are for each column.
_DAMPING, _DAMPING_FOR_FEW_ROWS = 0.02, 0.5


def _smoothing(family: Family, form: narrow.Form, seen: Moments) -> Smoothing:
    matrices = [w.data for w in family.matrices.values()]
    stride = sum(map(len, matrices)) // _TRIAL_ROWS + 1
    trial = np.concatenate([w[::stride] for w in matrices])
    return best_smoothing(seen.examples, seen.mean, seen.variance, trial, form)


def _damped_moments(
    family: Family, form: narrow.Form, seen: Moments, smoothing: Smoothing
) -> Array:
    """The second moments of the smoothed and padded data, made safe to invert."""
    moments = seen.moments_about(smoothing.shift)
    power, unit = moments.diagonal(), typical(moments.diagonal())
    damping = seen.variance * _DAMPING_FOR_FEW_ROWS * seen.width / seen.rows + power * _DAMPING
    # A lookup reads every column alike, whatever a tied dense layer's data is.
    np.fill_diagonal(moments, power + damping + unit * (1 if family.has_table else _DAMPING))
    moments /= np.outer(smoothing.scales, smoothing.scales * unit)
    if extra := form.padded(seen.width) - seen.width:
        least = moments.diagonal().min()
        moments = np.pad(moments, (0, extra))
        np.fill_diagonal(moments[-extra:, -extra:], least)
    return moments


class QuantizedFamily:
    """The family as ((x - shift) / scales) @ round(w * scales).T + (bias + w @ shift).

    Centred data has no mean for the weights' error to multiply, which corrects the bias.
    """

    def __init__(self, family: Family, form: narrow.Form, seen: Moments | None) -> None:
        self.width, matrices = family.width, family.matrices
        smoothing = Smoothing(np.zeros(self.width, np.float32), np.ones(self.width, np.float32))
        rounder = Rounder(form, np.ones(form.padded(self.width)))
        if seen and seen.rows:
            smoothing = _smoothing(family, form, seen)
            moments = _damped_moments(family, form, seen, smoothing)
            rounder = Rounder(form, moments.diagonal(), moments)
        self.shift, self.scales = smoothing.shift, smoothing.scales
        if form.block:
            ends = [end for w in matrices.values() for end in (w.data.min(0), w.data.max(0))]
            self.scales /= narrow.in_half_range(self.scales * ends / form.dtype.bounds[1])
        self.stored = {
            key: form.stored(*rounder.rounded(w.data, self.scales), w.name)
            for key, w in matrices.items()
        }
        self.smoothed = cache(self._smoothed)

    def _unscaled(self, x: Value) -> Value:
        return x if (self.scales == 1).all() else x * (1 / self.scales)

    def _smoothed(self, x: Value, keep_dims: bool, padded: int) -> Value:
        x = x if keep_dims else build.reshape(x, [-1, self.width])
        x = self._unscaled(x - self.shift if self.shift.any() else x)
        return narrow.widened(x, padded - self.width)

    def rebuilt(self, node: Node) -> Value:
        op, w = node.op, weights_of(node)
        stored = self.stored[identity(w)]
        if not isinstance(op, ops.FullyConnected):
            (indices,) = (x for x in node.inputs if x is not w)
            rows = narrow.looked_up(stored, indices)
            return self._unscaled(narrow.as_rows_of(rows, indices, node.output))
        x, bias = self.smoothed(node.inputs[0], op.keep_dims, stored.shape[1]), node.inputs[2]
        if self.shift.any():
            bias = with_offset(bias, w.data @ self.shift)
        return op(x, stored, bias)


def with_offset(bias: Value | None, offset: Array) -> Value:
    if bias is None:
        return constant(offset)
    return constant(bias.data + offset, name=bias.name) if bias.is_constant else bias + offset
