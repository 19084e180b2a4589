"""Sliding windows over channels-last arrays of any number of spatial axes."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from lowerpy.ir.types import Array

Sizes = Sequence[int]


def slide(x: Array, window: Sizes, stride: Sizes, dilation: Sizes, pads: Sequence[Sizes], fill: float) -> Array:
    """A view of every window: [batch, *steps, *window, channels]."""
    if any(map(any, pads)):
        x = np.pad(x, np.array([(0, 0), *pads, (0, 0)]), constant_values=fill)
    extents = [(size - 1) * gap + 1 for size, gap in zip(window, dilation)]
    view = sliding_window_view(x, extents, tuple(range(1, x.ndim - 1)))
    view = np.moveaxis(view, x.ndim - 1, -1)
    return np.asarray(view[:, *(slice(None, None, step) for step in (*stride, *dilation))])


def combine(function: np.ufunc, windows: Array) -> Array:
    """Reduce each window of `slide`'s result."""
    return np.asarray(function.reduce(windows, tuple(range(windows.ndim // 2, windows.ndim - 1))))


def convolve(windows: Array, w: Array) -> Array:
    """Multiply `slide`'s result by a filter [outputs, *window, inputs of one group]."""
    steps, taps = windows.shape[: windows.ndim // 2], math.prod(w.shape[1:-1])
    groups = windows.shape[-1] // w.shape[-1]
    columns = np.moveaxis(windows.reshape(-1, taps, groups, w.shape[-1]), 2, 0)
    y = columns.reshape(groups, -1, taps * w.shape[-1]) @ w.reshape(groups, len(w) // groups, -1).mT
    return np.moveaxis(y, 0, 1).reshape(*steps, len(w))


def scatter(x: Array, w: Array, stride: Sizes, dilation: Sizes, before: Sizes, sizes: Sizes) -> Array:
    """A transposed convolution by a filter [outputs, *window, inputs], cut to `sizes` from `before`."""
    window, lead = w.shape[1:-1], [max(-cut, 0) for cut in before]
    spans = [(n - 1) * step + 1 for n, step in zip(x.shape[1:-1], stride)]
    reach = [first + span + (k - 1) * gap for first, span, k, gap in zip(lead, spans, window, dilation)]
    kept = [slice(max(cut, 0), max(cut, 0) + n) for cut, n in zip(before, sizes)]
    y = np.zeros((len(x), *(max(n, part.stop) for n, part in zip(reach, kept)), len(w)), x.dtype)
    for tap in np.ndindex(window):
        starts = [first + k * gap for first, k, gap in zip(lead, tap, dilation)]
        where = (slice(start, start + span, step) for start, span, step in zip(starts, spans, stride))
        y[:, *where] += np.tensordot(x, w[:, *tap], (-1, -1))
    return y[:, *kept]
