"""Quantize a family of dense layers and lookups, and rebuild them on the target's kernels."""

from functools import cache

import numpy as np

from lowerpy.ir import Array, Node, Value, build, constant, ops
from lowerpy.passes.legalize.ggml import finished
from lowerpy.passes.quantization import narrow
from lowerpy.tools.quantize.weights.families import Family, identity, weights_of
from lowerpy.tools.quantize.weights.rounding import Rounder
from lowerpy.tools.quantize.weights.smoothing import (
    Smoothing,
    best_smoothing,
    guessed_smoothing,
    typical,
)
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
    # GGML rounds data with float16 scales, so very small or large data is brought nearer to 1.
    unit = narrow.in_half_range(seen.examples / 16) if form.dtype.is_ggml else 1
    data, mean, variance = seen.examples / unit, seen.mean / unit, seen.variance / unit**2
    best = best_smoothing(data, mean, variance, trial, form)
    return Smoothing(best.shift * unit, best.scales * unit)


def _damped_moments(
    family: Family, form: narrow.Form, seen: Moments, centre: Array, scales: Array
) -> Array:
    """The second moments of the smoothed and padded data, made safe to invert."""
    moments = seen.moments_about(centre)
    power, unit = moments.diagonal(), typical(moments.diagonal())
    damping = seen.variance * _DAMPING_FOR_FEW_ROWS * seen.width / seen.rows + power * _DAMPING
    # A lookup reads every column alike, whatever a tied dense layer's data is.
    np.fill_diagonal(moments, power + damping + unit * (1 if family.has_table else _DAMPING))
    moments /= np.outer(scales, scales * unit)
    if extra := form.padded(seen.width) - seen.width:
        least = moments.diagonal().min()
        moments = np.pad(moments, (0, extra))
        np.fill_diagonal(moments[-extra:, -extra:], least)
    return moments


class QuantizedFamily:
    """The family as ((x - shift) / scales) @ round(w * scales).T + a corrected bias.

    The bias makes the result exact where x is `centre`: the data's mean, or 0 if a bias that the
    layer lacks would cost an operator.
    """

    def __init__(self, family: Family, form: narrow.Form, seen: Moments | None) -> None:
        self.form, self.width, matrices = form, family.width, family.matrices
        self.shift = self.centre = np.zeros(self.width, np.float32)
        self.scales = np.ones(self.width, np.float32)
        rounder = Rounder(form, np.ones(form.padded(self.width)))
        if seen and seen.rows:
            self.shift, self.scales = _smoothing(family, form, seen)[:2]
            is_free = not form.dtype.is_ggml or all(node.inputs[2] for node in family.dense)
            self.centre = seen.mean if is_free else self.shift
            moments = _damped_moments(family, form, seen, self.centre, self.scales)
            rounder = Rounder(form, moments.diagonal(), moments)
        elif family.dense:
            self.shift, self.scales = guessed_smoothing(family.dense[0].inputs[0], self.width)[:2]
            self.centre = self.shift
        self.factor = 1.0
        if form.block:
            ends = [end for w in matrices.values() for end in (w.data.min(0), w.data.max(0))]
            self.factor = narrow.in_half_range(self.scales * ends / form.dtype.bounds[1])
        self.stored = {key: self._stored(w, rounder) for key, w in matrices.items()}
        self.smoothed = cache(self._smoothed)

    def _stored(self, w: Value, rounder: Rounder) -> tuple[Value, Array]:
        """The quantized weights, and what to add to their bias."""
        integers, scales = rounder.rounded(w.data, self.scales / self.factor)
        point = np.zeros(integers.shape[1], np.float32)
        point[: self.width] = (self.centre - self.shift) / self.scales
        blocks, point = integers.reshape(*scales.shape, -1), point.reshape(scales.shape[1], -1)
        found = (np.einsum("rbc,bc->rb", blocks, point) * scales).sum(1) * self.factor
        return self.form.stored(integers, scales, w.name), w.data @ self.centre - found

    def _smoothed(self, x: Value, keep_dims: bool) -> Value:
        x = x if keep_dims else build.reshape(x, [-1, self.width])
        x = _scaled(x - self.shift if self.shift.any() else x, 1 / self.scales)
        return narrow.widened(x, self.form.padded(self.width) - self.width)

    def rebuilt(self, node: Node) -> Value:
        op, w, y = node.op, weights_of(node), node.output
        stored, correction = self.stored[identity(w)]
        if not isinstance(op, ops.FullyConnected):
            (indices,) = (x for x in node.inputs if x is not w)
            rows = narrow.as_rows_of(narrow.looked_up(stored, indices), indices, y)
            return _scaled(rows, self.factor / self.scales)
        x, _, bias = node.inputs
        bias = with_offset(bias, correction) if self.centre.any() else bias
        # GGML multiplies matrices, and layers on the same data can share the reshape.
        dense = op.replace(keep_dims=op.keep_dims and not self.form.dtype.is_ggml)
        data = self.smoothed(x, dense.keep_dims)
        if self.factor == 1:
            result = dense(data, stored, bias)
        else:
            product = dense.replace(activation=None)(data, stored) * self.factor
            result = finished(product, bias, op.activation)
        return result if dense == op else build.reshape(result, y.shape, x)


def _scaled(x: Value, factors: Array) -> Value:
    return x if (factors == 1).all() else x * factors


def with_offset(bias: Value | None, offset: Array) -> Value:
    if bias is None:
        return constant(offset)
    return constant(bias.data + offset, name=bias.name) if bias.is_constant else bias + offset
