"""3x3 convolutions by Winograd's F(4x4, 3x3): 36 products for 16 pixels, where there were 144."""

import math
from collections.abc import Sequence

import numpy as np

from lowerpy.exporters.native.memory import View
from lowerpy.exporters.native.program import Program
from lowerpy.ir import DType, Op, ops

PANEL = 16  # As kPanel in kernels/product.h.
MOST_TILES = 30  # At once, so that they stay in the cache between the kernel's three stages.
# The filter as a polynomial, at 0, 1, -1, 2, -2 and infinity, over the interpolation's divisors.
_POINTS = np.array([[1, 0, 0], [1, 1, 1], [1, -1, 1], [1, 2, 4], [1, -2, 4], [0, 0, 1]])
_FILTER = _POINTS / np.array([4, -6, -6, 24, 24, 1])[:, None]


def _tiles(y: View) -> int:
    return y.shape[0] * math.ceil(y.shape[1] / 4) * math.ceil(y.shape[2] / 4)


def pays(program: Program, op: Op, w: View, taps: tuple[int, ...], y: View) -> bool:
    """The weights grow fourfold, so there have to be enough tiles to use them, and no lack of room.

    `w` has a row for each output.
    """
    if program.options.embed or not isinstance(op, ops.Conv2D) or (data := w.data) is None:
        return False
    is_plain = taps == (3, 3) and max(*op.stride, *op.dilation) == 1
    is_large = min(w.shape[0], w.shape[1] // 9) >= 16 and min(y.shape[1:3]) >= 6
    return is_plain and is_large and _tiles(y) >= 12 and bool(abs(data).max() < 2**20)


def convolve(program: Program, w: View, y: View, window: Sequence[object], product: str) -> None:
    """`window` and `product` are the plain kernel's arguments."""
    assert w.data is not None
    outputs, inputs = w.shape[0], w.shape[1] // 9
    filters = np.pad(w.data, [(0, -outputs % PANEL), (0, 0)]).reshape(-1, PANEL, 9, inputs)
    spread = np.kron(_FILTER, _FILTER) @ filters.transpose(2, 0, 3, 1).reshape(9, -1)
    weights = program.constant(spread.astype(np.float32), ("winograd", str(w), w.shape))
    block = math.ceil(_tiles(y) / math.ceil(_tiles(y) / MOST_TILES))
    widths = sum(size + -size % PANEL for size in (inputs, outputs))
    scratch = program.new(DType.FLOAT32, (36, block * widths + 2 * PANEL))
    program.call("winograd.h", "convolve_3x3", *window, product, weights, block, scratch)
