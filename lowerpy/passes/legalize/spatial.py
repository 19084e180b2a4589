"""Rewrites of convolutions, pools and matrix products."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lowerpy.errors import NotKnown
from lowerpy.ir import (
    Activation,
    Array,
    Dim,
    Node,
    Quantization,
    Shape,
    Size,
    Value,
    build,
    constant,
    ops,
)
from lowerpy.ir.build import filled, ints, reinterpret
from lowerpy.ir.dims import positive_part
from lowerpy.ir.quantization import bias_type
from lowerpy.passes.legalize.moving import interleave
from lowerpy.passes.rules import rule

_POSITIVE = (Activation.RELU, Activation.RELU6)


def _rearranged(
    w: Value, move: Callable[[Value], Value], axis: int, channels: Any = slice(None)
) -> Value:
    """Weights or a bias after `move`, which puts these of their output channels on `axis`."""
    if not (quant := w.quant) or quant.per_tensor:
        return move(w)
    return reinterpret(
        move(reinterpret(w, None)),
        Quantization(quant.scale[channels], quant.zero_point[channels], axis),
    )


def _scales_follow_channels(op: ops.Linear, w: Value) -> bool:
    quant = w.quant
    return (
        not quant
        or quant.per_tensor
        or (quant.axis == op.output_axis and not quant.block and not quant.zero_point.any())
    )


def _bias_for(bias: Value | None, channels: Array) -> Value | None:
    return bias and _rearranged(
        bias, lambda b: ops.TensorGather()(build.reshape(b, [-1]), ints(channels)), 0, channels
    )


def _padded(x: Value, pads: Sequence[Sequence[Any]], value: float = 0) -> Value:
    amounts = [(0, 0), *pads, (0, 0)]
    sizes = [size for pair in amounts for size in pair]
    if not any(isinstance(size, Dim) for size in sizes):
        return build.pad(x, amounts, value)
    fill = constant(
        x.quant.quantize(np.array(value), x.dtype) if x.quant else value, x.dtype, x.quant
    )
    return ops.TensorConstantPad()(
        x, build.reshape(build.sizes(sizes, x), [-1, 2]), fill if value else None
    )


def _pads(op: ops.Windowed, x: Value, window: Shape) -> Sequence[Sequence[Size]]:
    """The op's padding, even where it depends on a dynamic size."""
    if op.padding != "same":
        return op.pads(x.shape[1:-1], window)
    steps = zip(x.shape[1:], op.extents(window), op.stride)
    totals = (
        positive_part(extent - 1 - (size - 1) % step) if extent > 1 else 0
        for size, extent, step in steps
    )
    return [(total // 2, total - total // 2) for total in totals]


def _cropped(x: Value, cuts: Sequence[Sequence[int]]) -> Value:
    if not any(map(any, cuts)):
        return x
    before, after = np.array([(0, 0), *cuts, (0, 0)]).T
    if x.type.is_static:
        return ops.TensorSlice()(x, ints(before), ints(np.array(x.shape) - before - after))
    open_ends = sum(1 << axis for axis, cut in enumerate(after) if not cut)
    return ops.TensorStridedSlice(0, open_ends)(x, ints(before), ints(-after), ints([1] * x.rank))


def window_taps(x: Value, axis: int, count: int, dilation: int, stride: int) -> list[Value]:
    """What each cell of a window sees as it slides along one axis."""
    return [
        build.slice_axis(x, axis, tap * dilation, (tap + 1 - count) * dilation or None, stride)
        for tap in range(count)
    ]


@rule(ops.Linear, quantized=True)
def add_zero_bias(
    op: ops.Linear, x: Value, w: Value, bias: None, *rest: Any, node: Node
) -> tuple[Value, ...]:
    """op(x, w)  ->  op(x, w, 0)."""
    zeros = np.zeros(build.static_size(w, op.output_axis))
    if x.quant and w.quant:
        return node.rebuilt(x, w, constant(zeros, *bias_type(x, w.quant)), *rest)
    return node.rebuilt(x, w, constant(zeros, x.dtype), *rest)


def _padded_for_maximum(x: Value, pads: Sequence[Sequence[Size]]) -> Value:
    # A plain Pad is quicker, and is all that XNNPACK takes.
    if getattr(x.op, "activation", None) in _POSITIVE or isinstance(x.op, ops.ReLU | ops.ReLU6):
        return _padded(x, pads)
    return _padded(x, pads, -np.inf if x.quant or x.dtype.is_float else x.dtype.bounds[0])


@rule(ops.Conv2D, ops.DepthwiseConv2D, ops.Conv3D, ops.Pool2D, quantized=True)
def name_padding(op: ops.Windowed, x: Value, *rest: Any, node: Node) -> Any:
    """Explicit padding  ->  "same" or "valid", where it is that."""
    if named := op.with_named_padding(node):
        return node.rebuilt(x, *rest, op=named)
    return None


@rule(ops.Conv2D, ops.DepthwiseConv2D, ops.Conv3D, ops.Pool2D, quantized=True)
def pad_explicitly(op: ops.Windowed, x: Value, *rest: Any, node: Node) -> Any:
    """Any padding  ->  a Pad and "valid"."""
    valid, pads = op.replace(padding="valid"), _pads(op, x, op.window_at(node))
    if rest or isinstance(op, ops.MaxPool2D):
        return node.rebuilt((_padded if rest else _padded_for_maximum)(x, pads), *rest, op=valid)
    if x.quant or not isinstance(op, ops.AvgPool2D):
        return None
    return _averaged(op, x, valid.replace(activation=None))


def _averaged(op: ops.Pool2D, x: Value, pool: Callable[[Value], Value]) -> Value:
    """An average that leaves the padding out, from a `pool` that is linear."""
    pads = _pads(op, x, op.window)
    ones = filled([1, *x.shape[1:-1], 1], 1, x.dtype, x)
    return ops.EltwiseDiv(activation=op.activation)(
        pool(_padded(x, pads)), pool(_padded(ones, pads))
    )


@rule(ops.MaxPool2D, ops.AvgPool2D)
def pool_by_slicing(op: ops.Pool2D, x: Value) -> Value | None:
    """A pool  ->  along each axis, combine one strided slice for each cell of the window."""

    def pool(padded: Value) -> Value:
        combine = ops.EltwiseMax() if isinstance(op, ops.MaxPool2D) else ops.EltwiseAdd()
        for axis, steps in enumerate(zip(op.window, op.dilation, op.stride), 1):
            padded = functools.reduce(combine, window_taps(padded, axis, *steps))
        return padded

    if isinstance(op, ops.AvgPool2D):
        return _averaged(op, x, pool) if x.dtype.is_float else None
    return build.activate(pool(_padded_for_maximum(x, _pads(op, x, op.window))), op.activation)


@rule(ops.L2Pool2D)
def pool_squares(op: ops.L2Pool2D, x: Value) -> Value:
    """L2Pool  ->  sqrt(average(x * x))."""
    average = ops.AvgPool2D(**op.attributes).replace(activation=None)
    return build.activate(ops.EltwiseSqrt()(average(x * x)), op.activation)


@rule(ops.Conv2D, quantized=True)
def split_groups(
    op: ops.Conv2D, x: Value, w: Value, bias: Value | None, *, node: Node
) -> Value | None:
    """A grouped convolution  ->  a depthwise one, or one for each group."""
    groups, outputs = op.groups(x, w), build.static_size(w, 0)
    if groups == 1 or not _scales_follow_channels(op, w):
        return None
    if w.shape[3] == 1:
        filters = _rearranged(w, lambda w: build.transpose(w, (3, 1, 2, 0)), 3)
        return ops.DepthwiseConv2D(**op.attributes)(x, filters, bias, like=node.output)
    parts = []
    for part, channels in zip(
        ops.TensorSplit(3, groups).results(x), np.split(np.arange(outputs), groups)
    ):
        cut = functools.partial(
            build.slice_axis, axis=0, start=int(channels[0]), stop=int(channels[-1]) + 1
        )
        parts.append(
            op(part, _rearranged(w, cut, 0, channels), _bias_for(bias, channels), like=node.output)
        )
    return build.concat(parts, 3)


@rule(ops.Conv3D, quantized=True)
def fold_depth_into_channels(
    op: ops.Conv3D, x: Value, w: Value, bias: Value | None, *, node: Node
) -> Value | None:
    """Conv3D  ->  Conv2D on the frames that each window spans, side by side as channels."""
    if not _scales_follow_channels(op, w):
        return None
    depth, height, width, inputs, outputs = w.static_shape
    first = _pads(op, x, (depth, height, width))[0]
    frames = build.concat(
        window_taps(_padded(x, [first, (0, 0), (0, 0)]), 1, depth, op.dilation[0], op.stride[0]), 4
    )
    shape = (outputs, height, width, depth * inputs)
    filters = _rearranged(w, lambda w: build.reshape(build.transpose(w, (4, 1, 2, 0, 3)), shape), 0)
    padding = op.padding if isinstance(op.padding, str) else op.padding[1:]
    conv = ops.Conv2D(
        stride=op.stride[1:], dilation=op.dilation[1:], padding=padding, activation=op.activation
    )
    y = conv(build.reshape(frames, [-1, *frames.shape[2:]]), filters, bias, like=node.output)
    return build.reshape(y, frames.shape[:2] + y.shape[1:], frames)


def _cuts(op: ops.TransposedConvolution, node: Node) -> list[tuple[int, int]]:
    """What a transposed convolution crops from its full result; negative where it pads."""
    (x, w, *_), sizes = node.inputs, node.output.shape[1:-1]
    window = op.window(w.static_shape)
    full = op.replace(padding="valid").sizes(x.shape[1:-1], window)
    cuts = [
        (pad[0], whole - pad[0] - size)
        for pad, whole, size in zip(op.pads(sizes, window), full, sizes)
    ]
    known = [(before, after) for before, after in cuts if isinstance(after, int)]
    if len(known) < len(cuts):
        raise NotKnown("the padding depends on a dynamic size")
    return known


@rule(ops.TransposedConvolution, quantized=True)
def crop_transposed_conv(
    op: ops.TransposedConvolution, x: Value, w: Value, bias: Any, shape: Any, *, node: Node
) -> Value:
    """Explicit padding  ->  "same" where it is that, or else the full result, cropped."""
    if named := op.with_named_padding(node):
        return node.rebuilt(x, w, bias, build.sizes(node.output.shape, x), op=named)[0]
    cuts = _cuts(op, node)
    # Zeros around the input make room for cells that hold only the bias.
    pads = [[max(-(cut // step), 0) for cut in pair] for pair, step in zip(cuts, op.stride)]
    y = op.replace(padding="valid")(_padded(x, pads), w, bias, like=node.output)
    return _cropped(y, np.array(cuts) + np.array(pads) * np.array(op.stride)[:, None])


@rule(ops.TransposedConvolution, quantized=True)
def convolve_each_phase(
    op: ops.TransposedConvolution, x: Value, w: Value, bias: Any, shape: Any, *, node: Node
) -> Value | None:
    """A transposed convolution  ->  a plain one with channels for each phase, interleaved."""
    if not _scales_follow_channels(op, w):
        return None
    count, window, stride = len(op.stride), op.window(w.static_shape), op.stride
    outputs, phases = build.static_size(w, op.output_axis), math.prod(stride)
    extents = op.extents(window)
    taps = [-(-extent // step) for extent, step in zip(extents, stride)]

    def by_phase(w: Value) -> Value:
        w = build.move_axis(w, op.output_axis, 0)
        w = build.pad(w, [(0, 0), *[(0, 1)] * count, (0, 0)])  # One zero cell stands for every gap.
        for axis, (size, gap, tap, step) in enumerate(zip(window, op.dilation, taps, stride), 1):
            cell, rest = divmod(np.arange(tap)[::-1] * step + np.arange(step)[:, None], gap)
            w = ops.TensorGather(2 * axis - 1)(
                w, ints(np.where((rest == 0) & (cell < size), cell, size))
            )
        w = build.transpose(
            w, [*range(1, 2 * count, 2), 0, *range(2, 2 * count + 1, 2), 2 * count + 1]
        )
        w = build.reshape(w, [phases * outputs, *taps, w.shape[-1]])
        return w if count == 2 else build.move_axis(w, 0, -1)

    pads, crops = [], []
    for (before, after), tap, step, extent in zip(_cuts(op, node), taps, stride, extents):
        after += tap * step - extent
        pads.append((max(tap - 1 - before // step, 0), max(tap - 1 - after // step, 0)))
        crops.append([cut - (tap - 1 - pad) * step for cut, pad in zip((before, after), pads[-1])])
    conv = (ops.Conv2D if count == 2 else ops.Conv3D)(padding=tuple(pads), activation=op.activation)
    channels = np.tile(np.arange(outputs), phases)
    y = conv(
        x,
        _rearranged(w, by_phase, conv.output_axis, channels),
        _bias_for(bias, channels),
        like=node.output,
    )
    if phases > 1:
        y = ops.DepthToSpace(stride[0])(y) if stride == (stride[0],) * 2 else interleave(y, stride)
    return _cropped(y, crops)


@rule(ops.MatMul, quantized=True)
def swap_factors(op: ops.MatMul, a: Value, b: Value, *, node: Node) -> Value | None:
    """a @ b  ->  (b.T @ a.T).T, which puts a constant on the right."""
    if not a.is_constant or b.is_constant:
        return None
    return build.move_axis(
        ops.MatMul(not op.transpose_b, not op.transpose_a)(b, a, like=node.output), -1, -2
    )
