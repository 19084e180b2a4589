"""Round a layer's weights, and correct its bias for what that changes."""

import math
from typing import Any

import numpy as np

from lowerpy.ir import Array, DType, Node, Quantization, Value, constant, ops
from lowerpy.ir.quantization import for_range
from lowerpy.tools.quantize.observe import width


def _outputs_first(op: Any, w: Array) -> Array:
    return op.as_grouped(w) if isinstance(op, ops.Convolution) else w


def reads_channels(layer: Node) -> bool:
    """Whether each weight meets just one channel of the data. A dense layer may regroup them."""
    x, w = layer.inputs[:2]
    return isinstance(layer.op, ops.Convolution) or w.static_shape[1] % width(x) == 0


def blocks(layer: Node) -> Array:
    """The weights as [groups, outputs of a group, taps, input channels of a group]."""
    w = _outputs_first(layer.op, layer.inputs[1].data)
    channels = width(layer.inputs[0]) if reads_channels(layer) else 1
    groups = max(channels // w.shape[-1], 1)
    return w.reshape(groups, len(w) // groups, -1, channels // groups)


def as_stored(layer: Node, w: Array) -> Array:
    """The inverse of `blocks`."""
    stored = np.empty(layer.inputs[1].static_shape, w.dtype)
    view = _outputs_first(layer.op, stored)
    view[...] = w.reshape(view.shape)
    return stored


def scaled(w: Array, before: Array | None, after: Array | None) -> Array:
    """Blocks of weights for data and results whose channels are multiplied by these factors."""
    if before is not None:
        w = w / before.reshape(len(w), 1, 1, -1)
    return w if after is None else w * after.reshape(len(w), -1, 1, 1)


def mean_effect(layer: Node, w: Array, means: Array) -> Array:
    """What blocks of weights add to each result channel on average, given the data's means."""
    effect = np.einsum("gotc,gc->go", w, means.astype(np.float32).reshape(len(w), -1)).ravel()
    is_spreading = isinstance(layer.op, ops.TransposedConvolution)
    return np.asarray(effect / math.prod(layer.op.stride) if is_spreading else effect)  # type: ignore[attr-defined]


def rounded(w: Array, dtype: DType, least_scale: Array | float = 0) -> tuple[Array, Quantization]:
    """Weights with outputs first: symmetric int8 by channel, or uint8 with one scale."""
    if dtype is DType.UINT8:
        whole = for_range(w.min(), w.max(), dtype)
        quant = Quantization(np.maximum(whole.scale, np.max(least_scale)), whole.zero_point)
    else:
        rows = w.reshape(len(w), -1)
        scale = np.maximum(np.maximum(rows.max(1), -rows.min(1)) / 127, least_scale)
        quant = Quantization(np.where(scale > 1e-30, scale, 1))
    return quant.quantize(w, dtype), quant


def rounded_layer(
    layer: Node, w: Array, dtype: DType, least_scale: Array | float, means: Array | None
) -> tuple[Value, Array]:
    """The constant for blocks of weights, and what to add to the bias."""
    flat = w.reshape(-1, *w.shape[2:])
    integers, quant = rounded(flat, dtype, least_scale)
    correction = np.zeros(len(flat))
    if means is not None and reads_channels(layer):
        error = quant.dequantize(integers)
        error -= flat
        correction = -mean_effect(layer, error.reshape(w.shape), means)
    axis = layer.op.output_axis  # type: ignore[attr-defined]
    stored = constant(as_stored(layer, integers), dtype, quant.along(axis), layer.inputs[1].name)
    return stored, correction
