"""Pictures as an input takes them: upright, at its size, in its layout and on its scale."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from lowerpy.errors import InvalidInput
from lowerpy.ir import Array, DType, Shape, Value
from lowerpy.tools.data.hints import Hints

if TYPE_CHECKING:
    from PIL.Image import Image

SUFFIXES = {".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".gif", ".webp", ".avif", ".tif", ".tiff"}
SUFFIXES |= {".ppm", ".pgm"}

Channels = float | Sequence[float] | None

_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
# A dynamic side follows the picture up to this length, in the steps that strided networks need.
_LONGEST_SIDE, _SIDE_STEP = 1024, 32


class Layout(NamedTuple):
    """How an input holds one picture. A side is None if it is dynamic."""

    height: int | None
    width: int | None
    channels: int
    channels_first: bool = False


def layout_of(shape: Shape | None) -> Layout | None:
    """None if the shape is not a picture's."""
    if shape is None or len(shape) not in (3, 4):
        return None
    first, middle, last = (size if isinstance(size, int) else None for size in shape[-3:])
    if last in _MODES and (first not in _MODES or last == 3 or first == last) and first != 1:
        return Layout(first, middle, last)
    if first in _MODES:
        return Layout(middle, last, first, channels_first=True)
    if len(shape) == 3 and first is None and middle and last:  # A batch of grey pictures.
        return Layout(middle, last, 1, channels_first=True)
    return None


class Scaling(NamedTuple):
    """The user's `(pixel - mean) / std`, with the channels in the model's order."""

    mean: Channels = None
    std: Channels = None
    bgr: bool = False

    @property
    def is_given(self) -> bool:
        return self.mean is not None or self.std is not None

    def check(self) -> None:
        mean = np.asarray(0 if self.mean is None else self.mean, float)
        std = np.asarray(1 if self.std is None else self.std, float)
        if not (np.isfinite(mean).all() and np.isfinite(std).all() and std.all()):
            raise InvalidInput("--mean and --std need finite numbers, and --std cannot be 0")
        if ((mean > 0) & (mean < 1)).all() and (np.abs(std) < 1).all():
            raise InvalidInput("--mean and --std are on the 0 to 255 scale; multiply them by 255")

    def applied(self, pixels: Array, x: Value, hints: Hints) -> Array:
        """Channels-last `pixels` as the real or stored numbers that `x` takes."""
        channels = pixels.shape[-1]
        if self.bgr and channels > 1:
            pixels = pixels[..., [2, 1, 0, 3][:channels]]
        if not self.is_given:
            # By TFLite's convention, 8-bit inputs take the pixels themselves.
            if x.dtype is DType.INT8 and not (hints.std and x.quant):
                return (pixels.astype(np.int16) - 128).astype(np.int8)
            if x.dtype is DType.UINT8 or (x.dtype.is_integer and not x.quant):
                return pixels
            if not hints.std:
                raise InvalidInput(
                    f"the model does not say how to scale pixels for input {x}; give --mean and "
                    "--std, such as --mean 127.5 --std 127.5 for -1 to 1, or --mean 0 --std 255 "
                    "for 0 to 1"
                )
        mean = np.asarray((hints.mean or 0) if self.mean is None else self.mean, np.float32)
        std = np.asarray((hints.std or 1) if self.std is None else self.std, np.float32)
        if not {mean.size, std.size} <= {1, channels}:
            raise InvalidInput(f"--mean and --std need 1 or {channels} numbers for input {x}")
        return np.asarray((pixels - mean) / std)


def read_picture(path: Path) -> "Image":
    from PIL import Image, ImageOps

    try:
        with Image.open(path) as picture:
            return ImageOps.exif_transpose(picture)
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise InvalidInput(f"cannot read the picture: {error}") from None


def picture_for(x: Value, picture: "Image", scaling: Scaling, hints: Hints) -> Array:
    """The picture in the layout of `x`, without a batch axis."""
    from PIL import Image

    layout = layout_of(x.type.shape)
    assert layout
    if picture.mode.startswith("I"):  # Pillow would clip 16-bit grey.
        picture = Image.fromarray((np.asarray(picture) >> 8).astype(np.uint8))
    if picture.mode == "P":
        picture = picture.convert("RGBA")
    picture = picture.convert(_MODES[layout.channels])
    picture = picture.resize(_size(layout, *picture.size), Image.Resampling.BILINEAR)
    array = scaling.applied(np.atleast_3d(np.asarray(picture)), x, hints)
    return np.moveaxis(array, -1, 0) if layout.channels_first else array


def _size(layout: Layout, width: int, height: int) -> tuple[int, int]:
    """A dynamic side keeps the picture's proportions."""
    zoom = min(1, _LONGEST_SIDE / max(width, height))
    if layout.height:
        zoom = layout.height / height
    elif layout.width:
        zoom = layout.width / width

    def side(length: int) -> int:
        return max(round(length * zoom / _SIDE_STEP), 1) * _SIDE_STEP

    return layout.width or side(width), layout.height or side(height)
