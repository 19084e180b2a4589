"""MediaPipe's custom operators in plain ops. Their options are C structs."""

import numpy as np

from lowerpy.ir import build, ops
from lowerpy.ir.op import Activation, require
from lowerpy.ir.ops.spatial import Padding
from lowerpy.ir.value import Value, constant

_SAME = 1
_ACTIVATIONS = {1: Activation.RELU, 2: Activation.RELU_N1_TO_1, 3: Activation.RELU6}
# The definitions take a few ops for each cell of a window.
MAX_WINDOW = 256


def _numbers(raw: bytes, count: int) -> list[int]:
    require(len(raw) >= 4 * count, "its options are too short")
    return list(np.frombuffer(raw, "<i4", count).tolist())


def _pool(raw: bytes) -> ops.MaxPool2D:
    padding, across, down, width, height, activation = _numbers(raw, 6)
    require(min(across, down, width, height) > 0 and width * height <= MAX_WINDOW, "its window")
    return ops.MaxPool2D(
        (height, width),
        stride=(down, across),
        padding="same" if padding == _SAME else "valid",
        activation=_ACTIVATIONS.get(activation),
    )


def transposed_convolution(raw: bytes, x: Value, w: Value, bias: Value) -> Value:
    kind, across, down = _numbers(raw, 3)
    require(min(across, down) > 0, "a stride is not positive")
    padding: Padding = "same" if kind == _SAME else "valid"
    return ops.TransposedConv2D(stride=(down, across), padding=padding)(x, w, bias)


def max_pool_with_argmax(raw: bytes, x: Value) -> list[Value]:
    """The second result is the first maximum's place in its window, as a float plus 0.1."""
    pool = _pool(raw)
    y = pool.replace(activation=None)(x)
    pads = [(0, 0), *pool.pads(x.shape[1:3], pool.window), (0, 0)]
    padded = build.pad(x, pads, float(np.finfo(np.float32).min))
    places = None
    for place, corner in reversed(list(enumerate(np.ndindex(pool.window)))):
        cells, number = padded, constant(np.float32(place) + np.float32(0.1))
        for axis, (at, size, step) in enumerate(zip(corner, pool.window, pool.stride), 1):
            cells = build.slice_axis(cells, axis, at, at + 1 - size or None, step)
        places = build.select(build.equal(cells, y), number, places or number)
    assert places
    return [build.activate(y, pool.activation), build.shaped(places, y.shape)]


def max_unpool(raw: bytes, x: Value, places: Value) -> Value:
    pool = _pool(raw)
    require(pool.window == pool.stride, "its windows overlap or leave gaps")
    (rows, columns), (batch, height, width, channels) = pool.window, x.shape
    places = ops.EltwiseFloor()(places)
    cells = [build.select(build.equal(places, at), x, 0) for at in range(rows * columns)]
    lines = [
        build.flattened(build.concat(cells[at : at + columns], 3), 1, 2)
        for at in range(0, len(cells), columns)
    ]
    return build.reshape(
        build.concat(lines, 2), [batch, height * rows, width * columns, channels], x
    )
