"""Round a layer's weights, making up for the error in other weights and in the bias."""

import math
from typing import Any

import numpy as np

from lowerpy.ir import Array, DType, Node, Quantization, Value, constant, ops
from lowerpy.ir.quantization import for_range
from lowerpy.passes.quantization import narrow
from lowerpy.tools.quantize.observe import Patches, width

# Covariances from few samples show false likenesses, so each variance is raised by this share.
_DAMPING = 0.02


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


def moments(
    layer: Node, factors: Array | None, means: Array | None, patches: Patches | None
) -> tuple[Array | None, Array | None]:
    """For each group, the mean and the covariance of what the weights meet, as far as known."""
    groups, _, taps, depth = blocks(layer).shape

    def by_weight(numbers: Array) -> Array:
        return np.tile(numbers.reshape(groups, depth), taps)

    scales = np.ones((groups, taps * depth)) if factors is None else by_weight(factors)
    if patches and patches.sum.shape == scales.shape:
        covariance = patches.covariance() * scales[:, :, None] * scales[:, None]
        return patches.sum / patches.count * scales, covariance
    if means is None or not reads_channels(layer):
        return None, None
    op = layer.op
    spread = math.prod(op.stride) if isinstance(op, ops.TransposedConvolution) else 1
    return by_weight(means) * scales / spread, None


def _compensated(steps: Array, covariance: Array, low: float, high: float) -> Array:
    """Round [groups, outputs, terms] a term at a time, and let the rest make up for its error."""
    variances = np.diagonal(covariance, axis1=1, axis2=2)
    order = np.argsort(-variances.sum(0), kind="stable")
    damping = _DAMPING * (variances + variances.mean(1, keepdims=True) / 10) + 1e-30
    damped = covariance + damping[:, None] * np.eye(len(order))
    try:
        # With the terms reversed, this factor says how each one leans on those rounded before it.
        leaning = np.linalg.cholesky(damped[:, order[::-1]][:, :, order[::-1]])[:, ::-1, ::-1]
    except np.linalg.LinAlgError:
        return np.asarray(np.clip(np.rint(steps), low, high))
    leaning = (leaning / np.diagonal(leaning, axis1=1, axis2=2)[:, None]).mT.astype(np.float32, "C")
    exact = np.ascontiguousarray(steps.mT[:, order], np.float32)
    found, errors = np.empty_like(exact), np.empty_like(exact)
    for at, term in enumerate(order):
        aim = exact[:, at] + (leaning[:, at, None, :at] @ errors[:, :at])[:, 0]
        found[:, term] = np.clip(np.rint(aim), low, high)
        errors[:, at] = exact[:, at] - found[:, term]
    return found.mT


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


def in_blocks(w: Array, form: narrow.Form, name: str) -> Value:
    """A dense layer's weights in 8 bits, with a float16 scale for each block of a row."""
    parts = w.reshape(len(w), -1, form.block)
    scales = (abs(parts).max(2) / 127).astype(np.float16).astype(np.float32)
    steps = parts / np.where(scales, scales, np.inf)[..., None]
    integers = np.clip(np.rint(steps), -127, 127).astype(np.int8)
    return form.stored(integers.reshape(w.shape), scales, name)


def rounded_layer(
    layer: Node[Any],
    w: Array,
    dtype: DType,
    least_scale: Array | float,
    means: Array | None,
    covariance: Array | None,
) -> tuple[Value, Array]:
    """The constant for blocks of weights, and what to add to the bias."""
    by_group = (*w.shape[:2], -1)
    rows = w.reshape(len(w) * w.shape[1], -1)
    integers, quant = rounded(rows, dtype, least_scale)
    if covariance is not None:
        zero = int(quant.zero_point[0])
        bounds = (-zero, 255 - zero) if dtype is DType.UINT8 else (-127, 127)
        steps = (rows / quant.scale[:, None]).reshape(by_group)
        integers = (
            (_compensated(steps, covariance, *bounds) + zero)
            .astype(dtype.numpy)
            .reshape(rows.shape)
        )
    correction = np.zeros(len(rows))
    if means is not None:
        error = quant.dequantize(integers)
        error -= rows
        correction -= (error.reshape(by_group) @ means.astype(np.float32)[:, :, None]).ravel()
    quant = quant.along(layer.op.output_axis)
    return constant(as_stored(layer, integers), dtype, quant, layer.inputs[1].name), correction
