"""Choose each tensor's range, so that rounding and clipping together do the least damage."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from lowerpy.ir import Activated, Array, DType, Node, Op, Value, ops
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
# Rounding errs the same way all over a flat region, and so adds up more than clipping does.
# Where the extremes are in doubt, clipping weighs more.
_CLIPPING_WEIGHT = 0.7
# 16 bits leave room for data that reaches this much further than the samples.
_INT16_HEADROOM = 2
# The ends that are tried, as shares of the furthest.
_SHARES = 0.94 ** np.arange(36)


class Evidence(NamedTuple):
    """What calibration has learnt. `felt` and `felt_as_shift` are the channels' sensitivities.

    `apart` are tensors whose channels get a scale each, at the cost of a multiplication.
    """

    seen: dict[Value, Statistics]
    felt: dict[Value, Array]
    felt_as_shift: dict[Value, Array]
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
        (least, most), (lows, highs) = self.heeded(x), self.extremes(x)
        return np.clip(lows.min(0), least, 0), np.clip(highs.max(0), 0, most)

    def doubt(self, x: Value) -> float:
        """How little the samples tell of a channel's extremes: 1 if each gives it one value."""
        own = self.seen[x]
        return float((own.runs / own.rows) ** (1 / 3))

    def extremes(self, x: Value) -> Array:
        """Each channel's least values in several runs, then its greatest, as other data may have
        them: spread further, by as much as they vary.
        """
        own = self.seen[x]
        runs = np.stack([*(ends for _, _, ends in own.drawn), np.stack([own.low, own.high])], 1)
        usual = runs.mean(1, np.float64, keepdims=True)
        spread = usual + (runs - usual) * (1 + self.doubt(x))
        bounds = _bounds(x.op)
        # An input's extreme that several runs reach is a real limit, such as that of a pixel.
        if not x.node and (runs[1, :-1] == own.high.max()).any(1).sum() > 1:
            bounds = own.low.min(), own.high.max()
        return np.asarray(np.clip(spread, *bounds) if bounds else spread)


def choose_ranges(
    integer: list[Node],
    wanted: list[Value],
    evidence: Evidence,
    factors: dict[Value, Array],
    dtype: DType,
) -> dict[Value, Array]:
    """Tensors that are only moved or joined share one range, so that no operator rescales them."""
    groups, copies = {x: [x] for x in wanted}, set[Value]()
    for node in integer:
        is_clamp = isinstance(node.op, ops.Clamp) and evidence.activation(node.inputs[0])
        if is_clamp or result_scale(node.op) is ResultScale.SAME:
            if activations(node) == data_operands(node):
                copies.update(node.outputs)
            first, *others = (
                groups.setdefault(x, [x]) for x in (*activations(node), *node.outputs)
            )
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


def _best_range(
    values: list[Value], evidence: Evidence, factors: dict[Value, Array], dtype: DType
) -> Array:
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
        noise += (_CLIPPING_WEIGHT + 8 * evidence.doubt(x) ** 2) * (below[:, None] + above)
    row, column = np.unravel_index(noise.argmin(), noise.shape)
    return np.array([lows[row], highs[column]], np.float32)


def _bounds(op: Op | None) -> tuple[float, float] | None:
    """Those that a clamp or a fused activation puts on the op's result."""
    if isinstance(op, ops.Clamp):
        return op.bounds
    return op.activation.value if isinstance(op, Activated) and op.activation else None


def _reach(x: Value, evidence: Evidence, factors: Array | int, dtype: DType) -> tuple[float, float]:
    ends = np.stack(evidence.useful_range(x)) * factors
    ends *= _INT16_HEADROOM if dtype is DType.INT16 else 1
    # A clamp that the range does not pass can be left to saturation.
    reader = evidence.activation(x)
    bounds = _bounds(reader.op if reader else None) or _bounds(x.op)
    ends = np.clip(ends, *bounds) if bounds else ends
    return float(ends.min()), float(ends.max())


def _clipping_noise(
    x: Value, evidence: Evidence, factors: Array | None, lows: Array, highs: Array
) -> Iterator[Array]:
    """The noise of clipping at each of `lows`, then at each of `highs`, after the activation."""
    own, reader = evidence.seen[x], evidence.activation(x)
    function = reader.op.evaluate if reader else np.asarray
    parts = [(rows, count) for rows, count, _ in own.drawn]
    parts += [(extremes.astype(np.float32), 1) for extremes in evidence.extremes(x)]
    points = np.concatenate([rows for rows, _ in parts])
    counts = np.concatenate([np.full(len(rows), count) for rows, count in parts])
    result = reader.output if reader else x
    counts = counts * own.runs / (own.rows * len(own.drawn))
    factors = np.ones(points.shape[1], np.float32) if factors is None else factors
    for sign, limits in ((-1, lows), (1, highs)):
        noise = np.zeros(len(limits))
        reach = sign * points * factors
        rows, columns = np.nonzero(reach > abs(limits[-1]))
        order = np.argsort(-reach[rows, columns], kind="stable")
        rows, columns = rows[order], columns[order]
        exact, shares = function(points[rows, columns]), counts[rows]
        weights = shares * evidence.felt[result][columns]
        ends = np.searchsorted(-reach[rows, columns], -abs(limits))
        inverses = 1 / factors[columns]
        for at, (limit, end) in enumerate(zip(limits.tolist(), ends)):
            errors = function(limit * inverses[:end]) - exact[:end]
            # Where much of a channel is clipped, its mean moves.
            shifts = np.bincount(columns[:end], errors * shares[:end], len(factors))
            noise[at] = weights[:end] @ errors**2 + shifts**2 @ evidence.felt_as_shift[result]
        yield noise
