"""The attributes that convolutions and pools share."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, NamedTuple, TypeAlias

from lowerpy.importers.onnx.registry import Ints, choice
from lowerpy.ir import Dim, Shape, Size, Value, build, dims, ops
from lowerpy.ir.build import as_scalar, iota, number
from lowerpy.ir.op import require
from lowerpy.ir.ops.spatial import Padding, Pads


class Sliding(NamedTuple):
    """How a window moves over the spatial axes. The fields are named as the IR's attributes."""

    stride: Ints
    dilation: Ints
    padding: Padding

    def pads(self, sizes: Shape, window: Shape) -> Pads:
        return ops.Windowed(**self._asdict()).pads(sizes, window)

    def extents(self, window: Shape) -> list[int]:
        return ops.Windowed(**self._asdict()).extents(window)


def sliding(
    sizes: Shape,
    window: Shape,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Sliding:
    count = len(sizes)
    stride, dilation, pads = (
        strides or (1,) * count,
        dilations or (1,) * count,
        pads or (0,) * 2 * count,
    )
    fits = count == len(window) == len(stride) == len(dilation) == len(pads) / 2 > 0
    require(fits, f"its window, strides, dilations or pads do not fit {count} spatial axes")
    numbers = (*stride, *dilation, *(n for n in window if isinstance(n, int)))
    require(
        all(type(n) is int and 0 < n < 2**31 for n in numbers),
        "a window, stride or dilation is out of range",
    )
    require(all(type(n) is int and 0 <= n < 2**31 for n in pads), "a padding is out of range")
    explicit = tuple(zip(pads, pads[count:])) if any(pads) else "valid"
    paddings = {
        "NOTSET": explicit,
        "": explicit,
        "VALID": "valid",
        "SAME_UPPER": "same",
        "SAME_LOWER": "same",
    }
    result = Sliding(stride, dilation, choice(paddings, auto_pad, "padding"))
    if auto_pad == "SAME_LOWER":
        return result._replace(
            padding=tuple((after, before) for before, after in result.pads(sizes, window))
        )
    return result


Geometry: TypeAlias = Annotated[Any, sliding]


def run_time_pads(
    x: Value, window: Shape, geometry: Mapping[str, Any], *modes: str
) -> list[tuple[Size, Size]]:
    """The SAME padding of channels-first `x`, if it has one of `modes` and only a run can tell it.

    That is so for a stride along a dynamic axis.
    """
    if geometry.get("auto_pad") not in modes:
        return []
    slide = sliding(x.shape[2:], window, **{**geometry, "auto_pad": "VALID"})
    totals = [
        dims.positive_part(extent - 1 - (size - 1) % stride) if extent > 1 else 0
        for size, extent, stride in zip(x.shape[2:], slide.extents(window), slide.stride)
    ]
    pads = [(total // 2, total - total // 2) for total in totals]
    if not any(isinstance(total, Dim) for total in totals):
        return []
    return pads if geometry["auto_pad"] == "SAME_UPPER" else [(b, a) for a, b in pads]


def padded_by(x: Value, pads: Sequence[tuple[Size, Size]], fill: Value | None = None) -> Value:
    """Channels-first `x` with its spatial axes padded by amounts that are never negative."""
    amounts = build.sizes([0, 0, 0, 0, *(amount for pair in pads for amount in pair)], x)
    y = ops.TensorConstantPad()(x, build.reshape(amounts, [x.rank, 2]), fill and as_scalar(fill))
    return build.shaped(y, [*x.shape[:2], *(n + sum(p) for n, p in zip(x.shape[2:], pads))])


def window_cells(
    x: Value, steps: Shape, window: Ints, slide: Sliding, *sources: Value
) -> list[Value]:
    """For each spatial axis of channels-first `x`, the coordinate of every cell of every window.

    They broadcast to [*window, *steps], and lie outside `x` where a cell is padding.
    """
    count, cells = len(window), []
    for axis, (before, _) in enumerate(slide.pads(x.shape[2:], window)):
        within = iota(window[axis], 2 * count - 1 - axis) * slide.dilation[axis]
        starts = iota(number(steps[axis], x, *sources), count - 1 - axis) * slide.stride[axis]
        cells.append(within + (starts - before))
    return cells
