"""Round a matrix to integers, with the scales and the roundings that change its products least."""

import numpy as np

from lowerpy.ir import Array
from lowerpy.passes.quantization.narrow import Form

# Scales to try, as shares of the one at which nothing is clipped.
_SHARES = np.linspace(0.72, 1.08, 10, dtype=np.float32)
# How many weights are worked on at a time, by the search and by the compensation.
_IN_CACHE, _IN_MEMORY = 2**16, 2**22
# Columns whose errors are passed on to the later ones in one product.
_PANEL = 64
_TINY = np.finfo(np.float32).tiny


def _bounds(form: Form) -> tuple[int, int]:
    low, high = form.dtype.bounds
    # Byte kernels may overflow on -128.
    return max(low, -127), high


def _storable(scales: Array, form: Form) -> Array:
    """The nearest scales that the file and its kernels hold exactly. None of them is 0."""
    if not form.block:
        return np.maximum(scales, _TINY)
    if not form.dtype.is_ggml:
        # XNNPACK keeps the scale of a block in bfloat16.
        scales = ((scales.view(np.uint32) + 0x8000) & 0xFFFF0000).view(np.float32)
    halves = scales.astype(np.float16)
    return np.where(halves, halves, np.finfo(np.float16).smallest_subnormal).astype(np.float32)


def _searched(blocks: Array, importance: Array, form: Form) -> Array:
    """The scales [block, 1, row] of least weighted squared error, for [block, column, row]."""
    low, high = _bounds(form)
    least, most = blocks.min(1, keepdims=True), blocks.max(1, keepdims=True)
    if form.dtype.is_ggml:
        # A negative scale gives the longer side of the integers to the larger weight.
        unclipped = np.where(most > -least, most, least) / low
    else:
        unclipped = np.maximum(most / high, least / low)
    unclipped = np.where(np.abs(unclipped) > _TINY, unclipped, _TINY)
    if form.dtype.bits == 8:
        return _storable(unclipped, form)
    blocks = blocks / unclipped
    best, best_gain = np.ones_like(unclipped), np.zeros_like(unclipped)
    for share in _SHARES:
        integers = np.rint(blocks * (1 / share)).clip(low, high)
        # For these integers the best scale is match / energy, and takes `gain` off the error.
        match, energy = importance @ (integers * blocks), importance @ np.square(integers)
        fitted = match / np.maximum(energy, _TINY)
        gain = match * fitted
        best, best_gain = np.where(gain > best_gain, fitted, best), np.maximum(gain, best_gain)
    return _storable(best * unclipped, form)


class Rounder:
    """Rounds matrices that multiply the same data, whose second `moments` may be known.

    With them, each column's error is made up for in the columns that are rounded after it, as in
    GPTQ, and the columns that meet the largest data come first.
    """

    def __init__(self, form: Form, importance: Array, moments: Array | None = None) -> None:
        self.form, self.block = form, form.block or len(importance)
        self.importance = (importance / importance.max()).astype(np.float32)
        self.order, self.feedback = np.argsort(-importance, kind="stable"), None
        if moments is not None:
            backwards = self.order[::-1]
            factor = np.linalg.cholesky(moments[np.ix_(backwards, backwards)])[::-1, ::-1]
            self.feedback = np.ascontiguousarray((factor / factor.diagonal()).T, np.float32)

    def rounded(self, weights: Array, column_scales: Array) -> tuple[Array, Array]:
        """The integers and the scales for `weights * column_scales`, padded to the form's width."""
        width, parts = len(self.importance), []
        for start in range(0, len(weights), step := max(_IN_MEMORY // width, 1)):
            rows = weights[start : start + step]
            columns = np.zeros((width, len(rows)), np.float32)
            columns[: rows.shape[1]] = rows.T * column_scales[:, None]
            scales = self._scales(columns)
            parts.append((self._integers(columns, scales).T, scales.T))
        integers, scales = (np.ascontiguousarray(np.concatenate(side)) for side in zip(*parts))
        return integers, scales

    def _scales(self, columns: Array) -> Array:
        blocks = columns.reshape(-1, self.block, columns.shape[1])
        importance = self.importance.reshape(-1, 1, self.block)
        step = max(_IN_CACHE // blocks[0].size, 1)
        parts = [slice(start, start + step) for start in range(0, len(blocks), step)]
        return np.concatenate([_searched(blocks[p], importance[p], self.form)[:, 0] for p in parts])

    def _integers(self, columns: Array, scales: Array) -> Array:
        low, high = _bounds(self.form)
        if self.feedback is None:
            steps = columns.reshape(len(scales), self.block, -1) / scales[:, None]
            return np.rint(steps).clip(low, high).astype(np.int8).reshape(columns.shape)
        integers, errors = np.empty(columns.shape, np.int8), columns[self.order]
        for start in range(0, len(columns), _PANEL):
            panel = slice(start, start + _PANEL)
            wanted = errors[panel] + self.feedback[panel, :start] @ errors[:start]
            for at, column in enumerate(self.order[panel], start):
                scale = scales[column // self.block]
                aim = wanted[at - start] + self.feedback[at, start:at] @ errors[start:at]
                integers[column] = nearest = np.minimum(np.maximum(np.rint(aim / scale), low), high)
                errors[at] -= nearest * scale
        return integers
