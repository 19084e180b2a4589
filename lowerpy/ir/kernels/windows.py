"""Sliding windows over channels-last arrays of any number of spatial axes."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import as_strided

from lowerpy.ir.types import Array

Sizes = Sequence[int]

# A convolution lays out about this many window elements at a time, so that they stay in the cache.
CHUNK = 2**18


def slide(
    x: Array, window: Sizes, stride: Sizes, dilation: Sizes, pads: Sequence[Sizes], fill: float
) -> Array:
    """A view of every window: [batch, *steps, *window, channels]."""
    if any(map(any, pads)):
        sizes = x.shape[1:-1]
        padded = np.full(
            (len(x), *(n + sum(pad) for n, pad in zip(sizes, pads)), x.shape[-1]), fill, x.dtype
        )
        padded[:, *(slice(before, before + n) for n, (before, _) in zip(sizes, pads))] = x
        x = padded
    x = np.ascontiguousarray(x)
    rooms = [
        n - (size - 1) * gap - 1
        for n, size, gap in zip(x.shape[1:-1], window, dilation, strict=True)
    ]
    if min(rooms) < 0:
        raise ValueError(f"a window of {list(window)} does not fit in {list(x.shape)}")
    steps = (room // step + 1 for room, step in zip(rooms, stride))
    jumps = (jump * step for jump, step in zip(x.strides[1:-1] * 2, (*stride, *dilation)))
    shape, strides = (len(x), *steps, *window, x.shape[-1]), (x.strides[0], *jumps, x.strides[-1])
    return as_strided(x, shape, strides, writeable=False)


def combine(function: np.ufunc, windows: Array) -> Array:
    """Reduce each window of `slide`'s result."""
    first = windows.ndim // 2
    window = windows.shape[first:-1]
    if math.prod(window) > math.prod(windows.shape[:first]):
        return np.asarray(function.reduce(windows, tuple(range(first, windows.ndim - 1))))
    # NumPy's own reduction would work on one pixel's channels at a time.
    taps = (windows[..., *tap, :] for tap in np.ndindex(window))
    y = next(taps).copy()
    for tap in taps:
        function(y, tap, out=y)
    return y


def convolve(windows: Array, w: Array) -> Array:
    """Multiply `slide`'s result by a filter [outputs, *window, inputs of one group]."""
    steps, taps = windows.shape[: windows.ndim // 2], math.prod(w.shape[1:-1])
    groups, depth = windows.shape[-1] // w.shape[-1], taps * w.shape[-1]
    if groups > 1 and w.shape[-1] == 1:
        return _convolve_channels(windows, w)
    filters = w.reshape(groups, len(w) // groups, depth).mT
    y = np.empty((*steps, len(w)), np.result_type(windows, w))
    rows = max(max(CHUNK, w.size) // max(math.prod(windows.shape[2:]), 1), 1)
    images = max(rows // steps[1], 1)
    for image in range(0, steps[0], images):
        for row in range(0, steps[1], rows):
            part = slice(image, image + images), slice(row, row + rows)
            columns = windows[part].reshape(-1, taps, groups, w.shape[-1]).transpose(2, 0, 1, 3)
            result = y[part].reshape(-1, groups, len(w) // groups).swapaxes(0, 1)
            np.matmul(columns.reshape(groups, -1, depth), filters, out=result)
    return y


def _convolve_channels(windows: Array, w: Array) -> Array:
    """A depthwise convolution, which has no matrix product worth the name."""
    first, channels = windows.ndim // 2, windows.shape[-1]
    steps, window = windows.shape[:first], w.shape[1:-1]
    filters = np.moveaxis(w.reshape(channels, -1, *window), 0, -1)
    if windows.strides[first - 1] == channels * windows.itemsize:
        # A row's pixels lie side by side, so NumPy's inner loop can cover them all and not just
        # one.
        rows = np.moveaxis(windows, first - 1, -2)
        windows, filters = (
            rows.reshape(*rows.shape[:-2], steps[-1] * channels),
            np.tile(filters, steps[-1]),
        )
    labels = "ijk"[: len(window)]
    results = [np.einsum(f"...{labels}c,{labels}c->...c", windows, one.copy()) for one in filters]
    y: Array = results[0] if len(results) == 1 else np.stack(results, -1)
    return y.reshape(*steps, len(w))


def scatter(
    x: Array, w: Array, stride: Sizes, dilation: Sizes, before: Sizes, sizes: Sizes
) -> Array:
    """A transposed convolution by [outputs, *window, inputs], cut to `sizes` from `before`."""
    window, lead = w.shape[1:-1], [max(-cut, 0) for cut in before]
    spans = [(n - 1) * step + 1 for n, step in zip(x.shape[1:-1], stride)]
    reach = [
        first + span + (k - 1) * gap for first, span, k, gap in zip(lead, spans, window, dilation)
    ]
    kept = [slice(max(cut, 0), max(cut, 0) + n) for cut, n in zip(before, sizes)]
    y = np.zeros((len(x), *(max(n, part.stop) for n, part in zip(reach, kept)), len(w)), x.dtype)
    for tap in np.ndindex(window):
        starts = [first + k * gap for first, k, gap in zip(lead, tap, dilation)]
        where = (
            slice(start, start + span, step) for start, span, step in zip(starts, spans, stride)
        )
        y[:, *where] += np.tensordot(x, w[:, *tap], (-1, -1))
    return y[:, *kept]
