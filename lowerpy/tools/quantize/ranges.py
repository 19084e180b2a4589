"""Choose each tensor's range, so that rounding and clipping together do the least damage."""

import os
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from lowerpy.ir import Array, DType, Node, Value, ops
from lowerpy.ir.quantization import ResultScale, result_scale
from lowerpy.passes.operands import data_operands
from lowerpy.tools.quantize.observe import Statistics
from lowerpy.tools.quantize.placement import activations
from lowerpy.tools.quantize.prepare import SiLU

# What each activation tells apart. Beyond that it is flat, or nearly so.
_HEEDED: dict[Any, tuple[float, float]] = {
    ops.HardSwish: (-3, np.inf),
    SiLU: (-6, np.inf),
    ops.GELU: (-3.5, np.inf),
    ops.ELU: (-6, np.inf),
    ops.Sigmoid: (-16, 8),
    ops.Tanh: (-4, 4),
}
# Clipping errs to one side over whole regions, and so adds up more than rounding does.
_CLIPPING_WEIGHT = float(os.environ.get("CW", 4))
# How much further than the samples other data is taken to reach.
_HEADROOM = {8: float(os.environ.get("HR", 1.1)), 16: 2}
_SHARES = 0.94 ** np.arange(36)


class Evidence(NamedTuple):
    """What calibration has learnt. `felt` holds each channel's sensitivity.

    `apart` are tensors whose channels get a scale each, at the cost of a multiplication.
    """

    seen: dict[Value, Statistics]
    felt: dict[Value, Array]
    readers: dict[Value, list[Node | None]]
    apart: set[Value]

    def activation(self, x: Value) -> Node | None:
        """The activation that is the only reader of `x`."""
        node, *others = self.readers.get(x, [None])
        is_one = node and not others and isinstance(node.op, (ops.Clamp, *_HEEDED))
        return node if is_one else None

    def heeded(self, x: Value) -> tuple[float, float]:
        if not (node := self.activation(x)):
            return -np.inf, np.inf
        return node.op.bounds if isinstance(node.op, ops.Clamp) else _HEEDED[type(node.op)]

    def useful_range(self, x: Value) -> tuple[Array, Array]:
        """Each channel's range, with zero and without what the next activation ignores."""
        (least, most), own = self.heeded(x), self.seen[x]
        return np.clip(own.low, least, 0).astype(np.float64), np.clip(own.high, 0, most).astype(np.float64)


def choose_ranges(
    integer: list[Node], wanted: list[Value], evidence: Evidence, factors: dict[Value, Array], dtype: DType
) -> dict[Value, Array]:
    """Tensors that are only moved or joined share one range, so that no operator rescales them."""
    groups, copies = {x: [x] for x in wanted}, set()
    for node in integer:
        is_clamp = isinstance(node.op, ops.Clamp) and evidence.activation(node.inputs[0])
        if is_clamp or result_scale(node.op) is ResultScale.SAME:
            if activations(node) == data_operands(node):
                copies.update(node.outputs)
            first, *others = (groups.setdefault(x, [x]) for x in (*activations(node), *node.outputs))
            for other in others:
                if groups[other[0]] is not first:
                    first += other
                    groups |= dict.fromkeys(other, first)
    found: dict[Value, Array] = {}
    for x in wanted:
        if x not in found:
            sources = [y for y in groups[x] if y not in copies and y in evidence.seen]
            found |= dict.fromkeys(groups[x], _best_range(sources or [x], evidence, factors, dtype))
    return {x: found[x] for x in wanted}


def _best_range(values: list[Value], evidence: Evidence, factors: dict[Value, Array], dtype: DType) -> Array:
    sides = np.array([_reach(x, evidence, factors.get(x, 1), dtype) for x in values])
    low, high = sides[:, 0].min(), sides[:, 1].max()
    if dtype is DType.INT16:
        return np.array([low, high], np.float32)
    lows, highs = low * _SHARES, high * _SHARES
    felt = sum((evidence.felt[x] / factors.get(x, 1) ** 2).sum() for x in values)
    noise = felt * ((highs - lows[:, None]) / 255) ** 2 / 12
    for x in values:
        with np.errstate(over="ignore"):
            below, above = _clipping_noise(x, evidence, factors.get(x), lows, highs)
        noise += _CLIPPING_WEIGHT * (below[:, None] + above)
    row, column = np.unravel_index(noise.argmin(), noise.shape)
    return np.array([lows[row], highs[column]], np.float32)


def _headroom(x: Value, bits: int) -> float:
    """An input's extremes tend to be real limits, such as those of a pixel."""
    return _HEADROOM[bits] if x.node or bits > 8 else 1


def _reach(x: Value, evidence: Evidence, factors: Array | int, dtype: DType) -> tuple[float, float]:
    own, (least, most) = evidence.seen[x], evidence.heeded(x)
    ends = np.clip(np.stack([own.low, own.high]) * _headroom(x, dtype.bits), least, most) * factors
    # A clamp that the range does not pass can be left to saturation.
    fused = getattr(x.op, "activation", None)
    bounds = getattr(x.op, "bounds", None) or (fused and fused.value)
    if (clamp := evidence.activation(x)) and isinstance(clamp.op, ops.Clamp):
        bounds = clamp.op.bounds
    ends = np.clip(ends, *bounds) if bounds else ends
    return min(float(ends.min()), 0), max(float(ends.max()), 0)


def _clipping_noise(
    x: Value, evidence: Evidence, factors: Array | None, lows: Array, highs: Array
) -> Iterator[Array]:
    """The noise of clipping at each of `lows`, then at each of `highs`, after the activation."""
    own, reader = evidence.seen[x], evidence.activation(x)
    function = reader.op.evaluate if reader else np.asarray
    parts = [(rows, count) for rows, count, _ in own.drawn]
    parts += [(extremes * _headroom(x, 8), 1) for _, _, extremes in own.drawn]
    points = np.concatenate([rows for rows, _ in parts])
    counts = np.concatenate([np.full(len(rows), count) for rows, count in parts])
    felt = evidence.felt[reader.output if reader else x] * own.runs / (own.rows * len(own.drawn))
    factors = np.ones(points.shape[1], np.float32) if factors is None else factors
    for sign, limits in ((-1, lows), (1, highs)):
        noise = np.zeros(len(limits))
        reach = sign * points * factors
        rows, columns = np.nonzero(reach > abs(limits[-1]))
        order = np.argsort(-reach[rows, columns], kind="stable")
        rows, columns = rows[order], columns[order]
        exact, weights = function(points[rows, columns]), counts[rows] * felt[columns]
        ends = np.searchsorted(-reach[rows, columns], -abs(limits))
        inverses = 1 / factors[columns]
        for at, (limit, end) in enumerate(zip(limits.tolist(), ends)):
            noise[at] = weights[:end] @ (function(limit * inverses[:end]) - exact[:end]) ** 2
        yield noise
