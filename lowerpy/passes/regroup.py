"""Regroup work so that a CPU's vector lanes are full.

Kernels run along the channels, so one with few of them leaves most lanes idle. Each rewrite here moves
neighbouring pixels into the channels, which is only a reshape, since they are neighbours in memory too.
"""

import itertools
import math
from collections import Counter
from typing import NamedTuple

import numpy as np

from lowerpy.ir import Array, DType, Graph, Model, Node, Op, Value, build, constant, ops
from lowerpy.passes.manager import Context, Pass
from lowerpy.passes.rules import rewrite, rule
from lowerpy.passes.simplify import reshapes, slices

LANES = 16
# Below these, the extra operators cost more than the rewrite saves.
LEAST_STEPS_SAVED = 50_000
LEAST_SPEED_UP = 1.3
LEAST_ROWS = 1024
# Wider filters may add this many bytes to a file, or this share of its weights if that is more.
ALLOWED_BYTES = 45_000
ALLOWED_SHARE = 0.02


def _is_plain(node: Node) -> bool:
    """Whether the node is a float32 convolution with constant weights and no dilation."""
    x, w, bias = node.inputs[:3]
    undilated = isinstance(node.op, ops.Windowed) and set(node.op.dilation) == {1}
    return undilated and x.dtype is w.dtype is DType.FLOAT32 and build.all_constant(w, bias)


def _repeated(bias: Value | None, times: int) -> Value | None:
    return bias and constant(np.tile(bias.data.ravel(), times))


@rule(ops.TransposedConv2D)
def convolve_phases(
    op: ops.TransposedConv2D, x: Value, w: Value, bias: Value | None, shape: Value | None, *, node: Node
) -> Value | None:
    """A transposed convolution  ->  a plain one with channels for each phase of the stride, then unfolded."""
    (rows, columns), y = op.stride, node.output
    outputs, height, width, _ = w.static_shape
    if not _is_plain(node) or height < rows or width < columns or rows not in (1, columns):
        return None
    taps = math.ceil(height / rows), math.ceil(width / columns)
    pads, cuts = [], []
    starts = [before for before, _ in op.pads(y.shape[1:3], (height, width))]
    for size, wanted, count, stride, start in zip(x.shape[1:3], y.shape[1:3], taps, op.stride, starts):
        end = (size + count - 1) * stride - start - wanted
        if not isinstance(end, int) or not 0 <= min(start, end) <= max(start, end) < count * stride:
            return None
        # Whole steps are cut by padding less, and the rest by a slice.
        pads.append((count - 1 - start // stride, count - 1 - end // stride))
        cuts.append((start % stride, -(end % stride) or None))

    # Neighbouring phases that have as many taps make one convolution.
    parts = []
    phases = (w.data[:, row::rows, column::columns][:, ::-1, ::-1] for row, column in np.ndindex(op.stride))
    for window, group in itertools.groupby(phases, key=lambda phase: phase.shape[1:3]):
        padding = tuple((before - count + own, after) for (before, after), count, own in zip(pads, taps, window))
        if min(before for before, _ in padding) < 0:
            return None
        filters = list(group)
        conv = ops.Conv2D(padding=padding, activation=op.activation)
        parts.append(conv(x, constant(np.concatenate(filters)), _repeated(bias, len(filters))))
    z = build.concat(parts, -1)
    z = build.reshape(z, [*z.shape[:2], z.shape[2] * columns, outputs]) if rows == 1 else ops.DepthToSpace(rows)(z)
    return build.slice_axis(build.slice_axis(z, 1, *cuts[0]), 2, *cuts[1])


class _Filter(NamedTuple):
    """A filter, and how the convolutions that share it slide along a row."""

    weights: bytes
    shape: tuple[int, ...]
    stride: int

    def size(self, pixels: int) -> int:
        """The bytes of the filter that computes so many pixels at once."""
        return len(self.weights) // self.shape[2] * (self.shape[2] + (pixels - 1) * self.stride) * pixels

    def steps(self, pixels: int) -> float:
        """Vector operations for one pixel of the result."""
        channels = self.shape[0] * pixels
        return self.size(pixels) / (4 * channels) * math.ceil(channels / LANES) / pixels

    def widened(self, pixels: int) -> Array:
        weights, room = np.frombuffer(self.weights, np.float32).reshape(self.shape), (pixels - 1) * self.stride
        shifts = range(0, room + 1, self.stride)
        return np.concatenate([np.pad(weights, [(0, 0), (0, 0), (n, room - n), (0, 0)]) for n in shifts])


def _filter_of(node: Node) -> _Filter | None:
    if not (isinstance(node.op, ops.Conv2D) and _is_plain(node)):
        return None
    (x, w, _), y = node.inputs, node.output
    is_narrow = w.size != 0 and w.static_shape[0] <= LANES // 2 and w.shape[3] == x.shape[3]
    has_rows = x.type.with_shape(x.shape[1:]).is_static and y.shape[2] >= 2 * LANES
    return _Filter(w.data.tobytes(), w.static_shape, node.op.stride[1]) if is_narrow and has_rows else None


def _choose_pixels(model: Model) -> dict[_Filter, int]:
    """How many pixels each filter computes at once. The bytes go first to where they save the most."""
    results: Counter[_Filter] = Counter()
    for node in model.all_nodes():
        if found := _filter_of(node):
            results[found] += node.output.shape[1] * node.output.shape[2]
    if not results:
        return {}
    stored = {x for node in model.all_nodes() for x in node.operands if build.all_constant(x)}
    spare = max(ALLOWED_BYTES, ALLOWED_SHARE * sum(x.data.nbytes for x in stored))
    doublings = []
    for found, count in results.items():
        for pixels in (1, 2, 4, 8):
            old, new = found.steps(pixels), found.steps(2 * pixels)
            if old >= new * LEAST_SPEED_UP and (saved := (old - new) * count) >= LEAST_STEPS_SAVED:
                price = found.size(2 * pixels) - found.size(pixels)
                doublings.append((saved / price, price, pixels, found))
    chosen: dict[_Filter, int] = {}
    for _, price, pixels, found in sorted(doublings, key=lambda doubling: -doubling[0]):
        if chosen.get(found, 1) == pixels and price <= spare:
            chosen[found], spare = 2 * pixels, spare - price
    return chosen


def _regroup_graph(graph: Graph, widened: dict[_Filter, tuple[int, Value]]) -> Counter[str]:
    @rule(ops.Conv2D)
    def compute_pixels_together(
        op: ops.Conv2D, x: Value, w: Value, bias: Value | None, *, node: Node
    ) -> Value | None:
        """A convolution with few outputs  ->  one that gives the outputs of several pixels as its channels."""
        if (found := _filter_of(node)) not in widened:
            return None
        (pixels, weights), (*leading, width, outputs) = widened[found], node.output.shape
        above_and_below, (left, right) = op.pads(x.shape[1:3], w.shape[1:3])
        extra = -width % pixels
        padding = above_and_below, (left, right + extra * op.stride[1])
        wide = op.replace(padding=padding, stride=(op.stride[0], op.stride[1] * pixels))
        y = build.reshape(wide(x, weights, _repeated(bias, pixels)), [*leading, width + extra, outputs])
        return build.slice_axis(y, 2, 0, width)

    changes = rewrite(graph, [convolve_phases, compute_pixels_together, pad_whole_rows])
    return changes and changes + rewrite(graph, reshapes.CHAINS + slices.CHAINS)


@rule(ops.TensorConstantPad, quantized=True)
def pad_whole_rows(op: Op, x: Value, amounts: Value, fill: Value | None, *, node: Node) -> Value | None:
    """A pad of a tensor with one channel  ->  a pad without that axis, which copies rows and not elements."""
    if x.rank < 3 or node.output.static_shape[-1] != 1 or math.prod(x.static_shape) < LEAST_ROWS:
        return None
    if not reshapes.only_moves(node):
        return None
    padded = op(build.reshape(x, x.shape[:-1]), build.ints(amounts.data[:-1]), fill)
    return build.reshape(padded, node.output.shape)


def regroup(model: Model, context: Context) -> Counter[str]:
    # A TFLite source keeps its own layers, and other targets have kernels of their own.
    if context.target.name != "litert" or model.is_flatbuffer:
        return Counter()
    widened = {found: (pixels, constant(found.widened(pixels))) for found, pixels in _choose_pixels(model).items()}
    return sum((_regroup_graph(graph, widened) for graph in model.all_graphs()), Counter())


PASS = Pass("regroup-pixels", "fill the vector lanes of layers with few channels, for LiteRT", regroup)
