"""Fourier transforms as matrix products, since the targets' own take only powers of two."""

import numpy as np

from lowerpy.importers.onnx.operands import in_float32, known
from lowerpy.importers.onnx.registry import handles
from lowerpy.importers.onnx.tensors import check_computable, element_type
from lowerpy.ir import Array, Value, build, constant, ops
from lowerpy.ir.build import as_index, as_scalar, flattened, iota, length
from lowerpy.ir.op import normalize_axis, require

# A power of two, so that scaling by it is exact, and far below float32's rounding.
_LEAN = 2.0**-30


def _basis(size: int, inputs: int, parts: int, inverse: bool, onesided: bool) -> Array:
    """[outputs, parts, inputs, parts], where the parts are the real and imaginary ones."""
    require(
        size > 0 and parts in (1, 2),
        "its length is not positive, or its last axis is neither 1 nor 2",
    )
    outputs = size // 2 + 1 if onesided and not inverse else size
    check_computable(4 * outputs * inputs)
    turns = np.outer(np.arange(outputs), np.arange(inputs)) % size / size
    waves = np.exp(2j * np.pi * turns) / size if inverse else np.exp(-2j * np.pi * turns)
    if onesided and inverse:
        # Each frequency also stands for its mirror image, unless it is its own.
        waves *= np.where(2 * np.arange(inputs) % size, 2, 1)
    if parts == 1 and not inverse:
        # A real signal's first and middle bins are real, so a phase there is pi or -pi by the sign
        # of a zero. onnxruntime leaves a rounding error in it, unless the size is a power of two.
        # Ours is the one that gives pi, as PyTorch does.
        real_bins = 2 * np.arange(outputs) % size == 0
        waves[real_bins] = waves[real_bins].real * (1 - 1j * _LEAN * (size.bit_count() > 1))
    by_part = np.stack([waves, waves * 1j][:parts], -1)
    return np.stack([by_part.real] if onesided and inverse else [by_part.real, by_part.imag], 1)


def _transformed(x: Value, size: int, inverse: bool = False, onesided: bool = False) -> Value:
    """The transform of [..., samples, parts], cut or padded to `size` samples."""
    count = min(build.static_size(x, -2), size // 2 + 1 if onesided and inverse else size)
    basis = _basis(size, count, build.static_size(x, -1), inverse, onesided)
    rows = flattened(build.slice_axis(x, -2, 0, count), x.rank - 2)
    y = ops.FullyConnected()(rows, constant(basis.reshape(-1, count * basis.shape[3]), x.dtype))
    return build.reshape(y, [*x.shape[:-2], *basis.shape[:2]], x)


@handles("DFT")
@in_float32
def fourier(
    x: Value,
    size: Value | None = None,
    axis_input: Value | None = None,
    *,
    opset: int,
    axis: int = 1,
    inverse: int = 0,
    onesided: int = 0,
) -> Value:
    axis = int(known(axis_input, "axis").item()) if axis_input else -2 if opset >= 20 else axis
    axis, samples = normalize_axis(axis, x.rank), build.static_size(x, axis)
    count = (
        int(known(size, "length").item())
        if size
        else 2 * (samples - 1)
        if inverse and onesided
        else samples
    )
    y = _transformed(build.move_axis(x, axis, -2), count, bool(inverse), bool(onesided))
    return build.move_axis(y, -2, axis)


@handles("STFT")
@in_float32
def short_time_fourier(
    x: Value,
    hop: Value,
    window: Value | None = None,
    frame: Value | None = None,
    *,
    onesided: int = 1,
) -> Value:
    x, hop = build.unsqueeze(x, [2]) if x.rank == 2 else x, as_scalar(as_index(hop))
    size = (
        int(known(frame, "frame length").item())
        if frame
        else build.static_size(window or x, 0 if window else 1)
    )
    frames = ops.TensorGather(1)(x, iota((length(x, 1) - size) // hop + 1, 1) * hop + iota(size))
    return _transformed(
        frames * build.unsqueeze(window, [1]) if window else frames, size, onesided=bool(onesided)
    )


@handles("MelWeightMatrix")
def mel_weights(
    bands: Value, size: Value, rate: Value, low: Value, high: Value, *, output_datatype: int = 1
) -> Value:
    count, length, hertz, *edges = (
        known(x, "inputs").item() for x in (bands, size, rate, low, high)
    )
    check_computable((length + 2) * (count + 2))
    first, last = 2595 * np.log10(1 + np.array(edges, float) / 700)
    mels = first + np.arange(count + 2) * (last - first) / (count + 2)
    corners = (length + 1) * 700 * (10 ** (mels / 2595) - 1) // hertz
    left, peak, right, bins = (
        corners[:-2],
        corners[1:-1],
        corners[2:],
        np.arange(length // 2 + 1)[:, None],
    )
    rising, falling = (
        (bins - left) / np.maximum(peak - left, 1),
        (right - bins) / np.maximum(right - peak, 1),
    )
    weights = np.where(bins == peak, 1, np.minimum(rising, falling).clip(0))
    return constant(weights, element_type(output_datatype))
