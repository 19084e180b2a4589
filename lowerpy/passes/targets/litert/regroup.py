"""Regroup work so that a CPU's vector lanes are full.

Kernels run along the channels, so one with few of them leaves most lanes idle. Each rewrite here
moves something else into the channels: neighbouring pixels, the phases of a stride, or the rows of
a window.
"""

import itertools
import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lowerpy.ir import Array, DType, Model, Node, Op, Value, build, constant, ops
from lowerpy.passes.manager import Context, Pass
from lowerpy.passes.rules import Rule, rewrite, rule
from lowerpy.passes.simplify import reshapes, slices

# A rewrite has to gain where kernels take many channels at once, and must not lose where they take
# few.
LANES, FEW_LANES = 16, 8
MOST_SLOW_DOWN = 1.05
# Moving on to the next tap of a window costs about as much as this many input channels.
STEPS_FOR_A_TAP = 3
# Below these, the extra operators cost more than the rewrite saves.
LEAST_STEPS_SAVED = 50_000
LEAST_SPEED_UP = 1.3
LEAST_ROWS = 1024
# Wider filters may add this many bytes to a file, or this share of its weights if that is more.
ALLOWED_BYTES = 45_000
ALLOWED_SHARE = 0.02
ASSUMED_DYNAMIC_SIZE = 256

# The shapes of filters, each with how often it is applied for one pixel of the result.
Work = list[tuple[Sequence[int], float]]


def _is_plain(node: Node) -> bool:
    """Whether the node is a float32 convolution with constant weights and no dilation."""
    x, w, bias = node.inputs[:3]
    undilated = isinstance(node.op, ops.Windowed) and set(node.op.dilation) == {1}
    return undilated and x.dtype is w.dtype is DType.FLOAT32 and build.all_constant(w, bias)


def _is_narrow(node: Node) -> bool:
    """Whether the node is a plain, ungrouped convolution that fills at most half the lanes."""
    if not (isinstance(node.op, ops.Conv2D) and _is_plain(node)):
        return False
    x, w, _ = node.inputs
    return bool(w.size and w.shape[0] <= LANES // 2 and w.shape[3] == x.shape[3])


def _steps(filter_shape: Sequence[int], lanes: int) -> int:
    """The vector operations for one pixel of a convolution's result."""
    outputs, height, width, inputs = filter_shape
    return height * width * (inputs + STEPS_FOR_A_TAP) * math.ceil(outputs / lanes)


def _saving(old: Work, new: Work) -> float:
    """The steps that a rewrite saves for each pixel, or 0 if it is not worth making."""
    before, after, before_on_few, after_on_few = (
        sum(times * _steps(shape, lanes) for shape, times in work)
        for lanes in (LANES, FEW_LANES)
        for work in (old, new)
    )
    return (
        before - after
        if before >= after * LEAST_SPEED_UP and after_on_few <= before_on_few * MOST_SLOW_DOWN
        else 0
    )


def _pixels(y: Value) -> int:
    return math.prod(
        size if isinstance(size, int) else ASSUMED_DYNAMIC_SIZE for size in y.shape[1:3]
    )


def _repeated(bias: Value | None, times: int) -> Value | None:
    return bias and constant(np.tile(bias.data.ravel(), times))


@rule(ops.TransposedConv2D)
def convolve_phases(
    op: ops.TransposedConv2D,
    x: Value,
    w: Value,
    bias: Value | None,
    shape: Value | None,
    *,
    node: Node,
) -> Value | None:
    """A transposed convolution  ->  a plain one with channels for each phase, unfolded."""
    (rows, columns), y = op.stride, node.output
    outputs, height, width, _ = w.static_shape
    if not _is_plain(node) or height < rows or width < columns or rows not in (1, columns):
        return None
    taps = math.ceil(height / rows), math.ceil(width / columns)
    pads, cuts = [], []
    starts = [before for before, _ in op.pads(y.shape[1:3], (height, width))]
    for size, wanted, count, stride, start in zip(
        x.shape[1:3], y.shape[1:3], taps, op.stride, starts
    ):
        end = (size + count - 1) * stride - start - wanted
        if not isinstance(end, int) or not 0 <= min(start, end) <= max(start, end) < count * stride:
            return None
        # Whole steps are cut by padding less, and the rest by a slice.
        pads.append((count - 1 - start // stride, count - 1 - end // stride))
        cuts.append((start % stride, -(end % stride) or None))

    # Neighbouring phases that have as many taps make one convolution.
    parts = []
    phases = (
        w.data[:, row::rows, column::columns][:, ::-1, ::-1]
        for row, column in np.ndindex(op.stride)
    )
    for window, group in itertools.groupby(phases, key=lambda phase: phase.shape[1:3]):
        padding = tuple(
            (before - count + own, after) for (before, after), count, own in zip(pads, taps, window)
        )
        if min(before for before, _ in padding) < 0:
            return None
        filters = list(group)
        conv = ops.Conv2D(padding=padding, activation=op.activation)
        parts.append(conv(x, constant(np.concatenate(filters)), _repeated(bias, len(filters))))
    z = build.concat(parts, -1)
    z = (
        build.reshape(z, [*z.shape[:2], z.shape[2] * columns, outputs])
        if rows == 1
        else ops.DepthToSpace(rows)(z)
    )
    return build.slice_axis(build.slice_axis(z, 1, *cuts[0]), 2, *cuts[1])


@rule(ops.Conv2D)
def convolve_in_two_steps(
    op: ops.Conv2D, x: Value, w: Value, bias: Value | None, *, node: Node
) -> Value | None:
    """A convolution with few outputs  ->  one with channels for each row of the window, and a sum
    of the rows.

    A window of one row is taken apart by its columns.
    """
    if not _is_narrow(node):
        return None
    axis = int(w.shape[1] == 1)
    outputs, taps = w.static_shape[0], w.static_shape[1 + axis]
    apart = np.expand_dims(
        np.moveaxis(w.data, 1 + axis, 1).reshape(outputs * taps, -1, w.static_shape[3]), 1 + axis
    )
    # Output o takes, at tap t, channel (o, t).
    picks = np.expand_dims(
        np.eye(outputs * taps, dtype=np.float32).reshape(outputs, taps, -1), 2 - axis
    )
    saved = _saving([(w.static_shape, 1)], [(apart.shape, op.stride[axis]), (picks.shape, 1)])
    if saved * _pixels(node.output) < LEAST_STEPS_SAVED:
        return None

    def along(kept: int) -> ops.Conv2D:
        stride = tuple(step if at == kept else 1 for at, step in enumerate(op.stride))
        if isinstance(op.padding, str):
            return op.replace(stride=stride)
        return op.replace(
            stride=stride,
            padding=tuple(p if at == kept else (0, 0) for at, p in enumerate(op.padding)),
        )

    return along(axis)(
        along(1 - axis).replace(activation=None)(x, constant(apart)), constant(picks), bias
    )


@rule(ops.Conv2D, quantized=True)
def fold_stride_into_inputs(
    op: ops.Conv2D, x: Value, w: Value, bias: Value | None, *, node: Node
) -> Value | None:
    """A strided int8 convolution of a few channels  ->  one that reads a stride's pixels as its
    channels.

    Integer kernels take their inputs several at a time, and the three of an image leave most places
    empty.
    """
    if (
        w.dtype is not DType.INT8
        or not (w.is_constant and w.quant)
        or w.quant.block
        or w.quant.zero_point.any()
    ):
        return None
    stride, (outputs, height, width, inputs) = op.stride[1], w.static_shape
    is_simple = (
        set(op.dilation) == {1} and inputs == x.shape[3] and (not x.quant or x.quant.per_tensor)
    )
    if not is_simple or stride == 1 or inputs > FEW_LANES // 2 or width < stride:
        return None
    columns, rest = divmod(build.static_size(x, 2), stride)
    above_and_below, (left, _) = op.pads(x.shape[1:3], (height, width))
    # The window grows with zeros until it starts and ends where a stride does.
    grown = np.pad(w.data, [(0, 0), (0, 0), (-left % stride, (left - width) % stride), (0, 0)])
    taps, left = grown.shape[2] // stride, math.ceil(left / stride)
    right = build.static_size(node.output, 2) - 1 + taps - left - columns
    if rest or right < 0 or not (w.quant.per_tensor or w.quant.axis == 0):
        return None
    folded = op.replace(stride=(op.stride[0], 1), padding=(above_and_below, (left, right)))
    weights = constant(grown.reshape(outputs, height, taps, -1), w.dtype, w.quant)
    return folded(
        build.reshape(x, [*x.shape[:2], columns, inputs * stride]), weights, bias, like=node.output
    )


class _Filter(NamedTuple):
    """A filter, and how the convolutions that share it slide along a row."""

    weights: bytes
    shape: tuple[int, ...]
    stride: int

    def shape_for(self, pixels: int) -> tuple[int, ...]:
        """The shape of the filter that computes so many pixels at once."""
        outputs, height, width, inputs = self.shape
        return outputs * pixels, height, width + (pixels - 1) * self.stride, inputs

    def widened(self, pixels: int) -> Array:
        weights, room = (
            np.frombuffer(self.weights, np.float32).reshape(self.shape),
            (pixels - 1) * self.stride,
        )
        shifts = range(0, room + 1, self.stride)
        return np.concatenate(
            [np.pad(weights, [(0, 0), (0, 0), (n, room - n), (0, 0)]) for n in shifts]
        )


def _filter_of(node: Node) -> _Filter | None:
    if not (isinstance(node.op, ops.Conv2D) and _is_narrow(node)):
        return None
    x, w, _ = node.inputs
    has_rows = (
        x.type.with_shape(x.shape[1:]).is_static and build.static_size(node.output, 2) >= 2 * LANES
    )
    return _Filter(w.data.tobytes(), w.static_shape, node.op.stride[1]) if has_rows else None


def _choose_pixels(model: Model) -> dict[_Filter, int]:
    """How many pixels each filter computes at once.

    The bytes go first to where they save the most.
    """
    results: Counter[_Filter] = Counter()
    for node in model.all_nodes():
        if found := _filter_of(node):
            results[found] += _pixels(node.output)
    if not results:
        return {}
    stored = {x for node in model.all_nodes() for x in node.operands if build.all_constant(x)}
    spare = max(ALLOWED_BYTES, ALLOWED_SHARE * sum(x.data.nbytes for x in stored))
    doublings = []
    for found, count in results.items():
        for pixels in (1, 2, 4, 8):
            old, new = found.shape_for(pixels), found.shape_for(2 * pixels)
            if (
                saved := _saving([(old, 1 / pixels)], [(new, 0.5 / pixels)]) * count
            ) >= LEAST_STEPS_SAVED:
                price = (math.prod(new) - math.prod(old)) * DType.FLOAT32.numpy.itemsize
                doublings.append((saved / price, price, pixels, found))
    chosen: dict[_Filter, int] = {}
    for _, price, pixels, found in sorted(doublings, key=lambda doubling: -doubling[0]):
        if chosen.get(found, 1) == pixels and price <= spare:
            chosen[found], spare = 2 * pixels, spare - price
    return chosen


def _widening(model: Model) -> Rule:
    widened = {
        found: (pixels, constant(found.widened(pixels)))
        for found, pixels in _choose_pixels(model).items()
    }

    @rule(ops.Conv2D)
    def compute_pixels_together(
        op: ops.Conv2D, x: Value, w: Value, bias: Value | None, *, node: Node
    ) -> Value | None:
        """A convolution with few outputs  ->  one whose channels are several pixels' outputs."""
        if (found := _filter_of(node)) not in widened:
            return None
        (pixels, weights), (*leading, _, outputs) = widened[found], node.output.shape
        width = build.static_size(node.output, 2)
        above_and_below, (left, right) = op.pads(x.shape[1:3], w.shape[1:3])
        extra = -width % pixels
        padding = above_and_below, (left, right + extra * op.stride[1])
        wide = op.replace(padding=padding, stride=(op.stride[0], op.stride[1] * pixels))
        y = build.reshape(
            wide(x, weights, _repeated(bias, pixels)), [*leading, width + extra, outputs]
        )
        return build.slice_axis(y, 2, 0, width)

    return compute_pixels_together


@rule(ops.TensorConstantPad, quantized=True)
def pad_whole_rows(
    op: Op, x: Value, amounts: Value, fill: Value | None, *, node: Node
) -> Value | None:
    """A pad of one channel  ->  a pad without that axis, which copies rows and not elements."""
    if x.rank < 3 or node.output.static_shape[-1] != 1 or math.prod(x.static_shape) < LEAST_ROWS:
        return None
    if not node.keeps_storage:
        return None
    padded = op(build.reshape(x, x.shape[:-1]), build.ints(amounts.data[:-1]), fill)
    return build.reshape(padded, node.output.shape)


def regroup(model: Model, context: Context) -> Counter[str]:
    def sweep(*rules: Rule) -> Counter[str]:
        return sum((rewrite(graph, rules) for graph in model.all_graphs()), Counter())

    changes = sweep(convolve_phases, convolve_in_two_steps, fold_stride_into_inputs)
    changes += sweep(_widening(model), pad_whole_rows)
    return changes and changes + sweep(*reshapes.CHAINS, *slices.CHAINS)


PASS = Pass(
    "regroup-pixels",
    "for litert, vectorize convolutions with few channels",
    regroup,
    exchanges=True,
)
