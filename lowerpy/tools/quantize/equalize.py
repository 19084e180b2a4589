"""Choose a factor for each channel, so that the noise of all rounding together is least.

Factors move precision between a tensor's channels, and between data and weights: this is
cross-layer equalization and outlier smoothing in one. With each maximum taken as a p-norm, the
expected noise is convex in the logarithms of the factors. Each term says how much it gains and
loses as a factor grows, and the factors move until the two balance.
"""

from collections.abc import Iterable, Iterator

import numpy as np

from lowerpy.ir import Activation, Array, Node, Value, ops
from lowerpy.tools.quantize import layers
from lowerpy.tools.quantize.channels import Channels
from lowerpy.tools.quantize.form import Form
from lowerpy.tools.quantize.prepare import GATE_STEPS, GATED
from lowerpy.tools.quantize.ranges import Evidence

_P, _ROUNDS, _LARGEST_FACTOR = 8, 40, 64
# Other samples will reach further, most of all in channels that were quiet. At the most, each
# channel's range grows by this many times the mean one.
_SLACK = 2
# A multiplication of its own is worth it where the widest channel is this far above the others.
_UNEVEN = 3
# A gate keeps its factors if the share of noise that they save is this many times that of the work.
_PRICE_OF_WORK = 4
# Of a large layer with a scale for each output, this many outputs stand for all.
_MOST_OUTPUTS = 512


def is_uneven(span: Array) -> bool:
    return bool(span.max() > _UNEVEN * np.sqrt(np.mean(span**2)))


class _Activation:
    def __init__(self, x: Value, ids: Array, evidence: Evidence, levels: int) -> None:
        self.ids, self.felt = ids, evidence.felt[x] / (12 * levels**2)
        low, high = evidence.useful_range(x)
        self.elements = evidence.seen[x].elements
        slack = 0 if x in evidence.apart else _SLACK * evidence.doubt(x)
        self.sides = [side + slack * side.mean() for side in (-low, high) if side.any()]

    def noise(self, own: Array) -> float:
        span = sum((side * own).max() for side in self.sides)
        return float(span**2 * (self.felt / own**2).sum())

    def add_slopes(self, factors: Array, gains: Array, losses: Array) -> None:
        own, span, shares = factors[self.ids], 0, np.zeros(len(self.ids))
        for side in self.sides:
            top = (reach := side * own).max()
            powers = (reach / top) ** _P
            norm = top * powers.sum() ** (1 / _P)
            span, shares = span + norm, shares + norm * powers / powers.sum()
        noise = span * self.felt / own**2
        np.add.at(gains, self.ids, span * noise)
        np.add.at(losses, self.ids, noise.sum() * shares)


class _Weights:
    def __init__(
        self, layer: Node, channels: Channels, evidence: Evidence, per_channel: bool
    ) -> None:
        x, y, w = layer.inputs[0], layer.output, layers.blocks(layer)
        groups, outputs, taps, _ = w.shape
        every = -(-outputs // _MOST_OUTPUTS) if per_channel else 1
        self.before = channels.ids[x].reshape(groups, -1, 1)
        self.after = channels.ids[y].reshape(groups, -1, 1)[:, ::every]
        peaks = abs(w[:, ::every]).max(2).astype(np.float64)
        top = peaks.max() or 1
        self.powers, self.per_channel = (peaks / top + 1e-6) ** _P, per_channel
        felt = evidence.felt[y].reshape(groups, -1, 1)
        kept = felt[:, ::every] * felt.sum() / felt[:, ::every].sum()
        self.felt = kept * taps * top**2 / (12 * 127**2)
        # Bias correction takes away what the means would add.
        power, mean = evidence.seen[x].power, evidence.seen[x].mean
        variance = power - 0.99 * mean**2
        self.variance = (variance + variance.mean() / 1000 + 1e-30).reshape(groups, -1, 1)

    def add_slopes(self, factors: Array, gains: Array, losses: Array) -> None:
        before, after = factors[self.before], factors[self.after]
        energies, shrinking = self.variance * before**2, before**-_P
        energy, rows = energies.sum(1, keepdims=True), self.powers @ shrinking
        if self.per_channel:
            noise = self.felt * energy * rows ** (2 / _P)
            pull = noise / rows
        else:
            total = (rows * after**_P).sum()
            noise = self.felt / after**2 * energy * total ** (2 / _P)
            pull = noise.sum() * after**_P / total
            np.add.at(gains, self.after, noise)
            np.add.at(losses, self.after, pull * rows)
        np.add.at(gains, self.before, self.powers.mT @ pull * shrinking)
        np.add.at(losses, self.before, noise.sum(1, keepdims=True) * energies / energy)


def equalize(
    channels: Channels,
    form: Form,
    integer: list[Node],
    rounded: Iterable[Value],
    evidence: Evidence,
) -> dict[Value, Array]:
    """The factors of the tensors that have any. `rounded` are those with a range of their own."""
    ids, levels = channels.ids, 2**form.dtype.bits
    tensors = [_Activation(x, ids[x], evidence, levels) for x in rounded if x in ids]
    terms: list[_Activation | _Weights] = list(tensors)
    for node in integer:
        # With a scale for each channel, depthwise weights take any factors at no cost.
        is_free = form.per_channel and isinstance(node.op, ops.DepthwiseConv2D)
        if isinstance(node.op, ops.Linear) and layers.reads_channels(node) and not is_free:
            terms.append(_Weights(node, channels, evidence, form.per_channel))
    gates = [n.inputs[0] for n in integer if isinstance(n.op, GATED) and n.inputs[0] in ids]
    lowest, highest = _bounds(channels, evidence, form)
    factors = np.ones(len(lowest))
    for done in range(_ROUNDS):
        if done == _ROUNDS // 2 and form.per_channel and form.dtype.bits == 8:
            idle = channels.mask(_not_worth_it(gates, tensors, factors, ids, evidence))
            lowest[idle] = highest[idle] = 1
        gains, losses = np.full((2, len(factors)), 1e-200)
        for term in terms:
            term.add_slopes(factors, gains, losses)
        steps = np.clip((gains / losses) ** (1 / (_P + 2)), 0.5, 2)
        factors = np.clip(factors * steps, lowest, highest)
    for x in gates:
        least = factors[ids[x]].min() * GATE_STEPS
        factors[ids[x]] = least / np.ceil(least / factors[ids[x]] - 1e-6)
    return channels.by_tensor(factors)


def _not_worth_it(
    gates: list[Value],
    tensors: list[_Activation],
    factors: Array,
    ids: dict[Value, Array],
    evidence: Evidence,
) -> Iterator[Value]:
    """The gates whose factors save too little noise for the work that they add.

    Without factors, a gated function is one lookup in a table.
    """
    saved, noise = np.zeros(len(factors)), 1e-200
    for term in tensors:
        noise += (own := term.noise(factors[term.ids]))
        saved[term.ids] += (term.noise(np.ones(len(term.ids))) - own) / len(term.ids)
    work = sum(term.elements for term in tensors)
    for x in gates:
        if saved[ids[x]].sum() / noise < _PRICE_OF_WORK * evidence.seen[x].elements / work:
            yield x


def _bounds(channels: Channels, evidence: Evidence, form: Form) -> tuple[Array, Array]:
    seen = evidence.seen
    even = (
        x
        for x in channels.borders
        if form.throughout or x not in seen or not is_uneven(seen[x].span)
    )
    fixed = channels.fixed | channels.mask(x for x in even if x not in evidence.apart)
    highest = np.where(channels.mask(evidence.apart), 1e6, _LARGEST_FACTOR)
    for x, ids in channels.ids.items():
        if isinstance(x.op, ops.ReLU6) or getattr(x.op, "activation", None) is Activation.RELU6:
            # The top stays at 6, so only channels that stay clear of it can be scaled.
            reach = np.full(len(ids), 6.0)
            if x in seen:
                high = evidence.useful_range(x)[1]
                reach = high + _SLACK * evidence.doubt(x) * high.mean() + 1e-6
            fixed[ids[reach >= 6]] = True
            np.minimum.at(highest, ids, 6 / reach)
    return np.where(fixed, 1, 1 / _LARGEST_FACTOR), np.where(fixed, 1, highest)
