"""Ops that resample or rearrange channels-last images."""

from typing import Any

import numpy as np

from lowerpy.ir import dims
from lowerpy.ir.op import FIRST, Op, require
from lowerpy.ir.ops.slicing import TensorConstantPad
from lowerpy.ir.types import Array, TensorType
from lowerpy.ir.value import Value, sizes_in


class Resize(Op):
    """To `size`, a vector (height, width), with TFLite's three ways to place the samples."""

    align_corners: bool = False
    half_pixel_centers: bool = False

    def infer(self, x: Value, size: Value) -> TensorType:
        (batch, _, _, channels), (height, width) = x.shape, sizes_in(size)
        return x.type.with_shape([batch, height, width, channels])

    def positions(self, old: int, new: int) -> Array:
        """Each sample's distance from the image's edge, in float32, to round as runtimes do."""
        corners = int(self.align_corners and new > 1)
        scale = np.float32(old - corners) / np.float32(new - corners)
        return (np.arange(new, dtype=np.float32) + 0.5 * self.half_pixel_centers) * scale


class ResizeNearest(Resize):
    moves = FIRST

    def sources(self, old: int, new: int) -> Array:
        """The index that each sample copies."""
        return np.minimum(
            (self.positions(old, new) + 0.5 * self.align_corners).astype(np.int32), old - 1
        )

    def evaluate(self, x: Array, size: Array) -> Array:
        for axis, new in enumerate(size.ravel().tolist(), 1):
            x = x.take(self.sources(x.shape[axis], new), axis)
        return x


class ResizeBilinear(Resize):
    def evaluate(self, x: Array, size: Array) -> Array:
        for axis, new in enumerate(size.ravel().tolist(), 1):
            last = x.shape[axis] - 1
            at = np.clip(self.positions(last + 1, new) - 0.5 * self.half_pixel_centers, 0, last)
            low = np.floor(at)
            near, far = (
                x.take(np.minimum(low + step, last).astype(np.intp), axis) for step in (0, 1)
            )
            x = near + (far - near) * (at - low).reshape(-1, *[1] * (3 - axis))
        return x


def _divided(size: dims.Size, block: int) -> dims.Size:
    require(dims.may_equal(size % block, 0), f"{size} is not a multiple of {block}")
    return size // block


class DepthToSpace(Op):
    """Channels are (block row, block column, channel)."""

    block: int
    moves = FIRST

    def infer(self, x: Value) -> TensorType:
        n, h, w, c = x.shape
        return x.type.with_shape([n, h * self.block, w * self.block, _divided(c, self.block**2)])

    def evaluate(self, x: Array) -> Array:
        (n, h, w, c), b = x.shape, self.block
        return x.reshape(n, h, w, b, c // b).swapaxes(2, 3).reshape(n, h * b, w * b, c // b**2)


class SpaceToDepth(Op):
    block: int
    moves = FIRST

    def infer(self, x: Value) -> TensorType:
        n, h, w, c = x.shape
        return x.type.with_shape(
            [n, _divided(h, self.block), _divided(w, self.block), c * self.block**2]
        )

    def evaluate(self, x: Array) -> Array:
        (n, h, w, c), b = x.shape, self.block
        return (
            x.reshape(n, h // b, b, w // b, b * c)
            .swapaxes(2, 3)
            .reshape(n, h // b, w // b, c * b * b)
        )


class SpaceToBatch(Op):
    """Pad the spatial axes, then move each position within a block to its own batch."""

    block: tuple[int, ...]
    only_moves = True

    def infer(self, x: Value, paddings: Value) -> TensorType:
        pads, count = sizes_in(paddings), len(self.block)
        sizes = [
            _divided(x.shape[i + 1] + pads[2 * i] + pads[2 * i + 1], b)
            for i, b in enumerate(self.block)
        ]
        return x.type.with_shape(
            [x.shape[0] * dims.product(self.block), *sizes, *x.shape[count + 1 :]]
        )

    def evaluate(self, x: Array, paddings: Array) -> Array:
        x = TensorConstantPad().evaluate(
            x, np.pad(paddings, [(1, x.ndim - 1 - len(paddings)), (0, 0)])
        )
        return np.concatenate([x[_phase(at, self.block)] for at in np.ndindex(self.block)])


class BatchToSpace(Op):
    """The reverse of `SpaceToBatch`."""

    block: tuple[int, ...]
    moves = FIRST

    def infer(self, x: Value, crops: Value) -> TensorType:
        cuts, count = sizes_in(crops), len(self.block)
        sizes = [
            x.shape[i + 1] * b - cuts[2 * i] - cuts[2 * i + 1] for i, b in enumerate(self.block)
        ]
        return x.type.with_shape(
            [_divided(x.shape[0], int(np.prod(self.block))), *sizes, *x.shape[count + 1 :]]
        )

    def evaluate(self, x: Array, crops: Array) -> Array:
        parts = np.split(x, int(np.prod(self.block)))
        factors = (1, *self.block, *[1] * x.ndim)
        y = np.empty([size * factor for size, factor in zip(parts[0].shape, factors)], x.dtype)
        for at, part in zip(np.ndindex(self.block), parts):
            y[_phase(at, self.block)] = part
        return y[
            :, *(slice(before, size - after) for size, (before, after) in zip(y.shape[1:], crops))
        ]


def _phase(offsets: tuple[int, ...], block: tuple[int, ...]) -> Any:
    return slice(None), *(slice(offset, None, step) for offset, step in zip(offsets, block))
