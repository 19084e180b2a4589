"""Operators that read an image at places which the data decide."""

import functools
import itertools
import operator
from collections.abc import Sequence

from lowerpy.importers.onnx.handlers.resize import clamped, cubic, triangle
from lowerpy.importers.onnx.handlers.windows import Geometry, sliding, window_cells
from lowerpy.importers.onnx.operands import in_float32, offsets, per_channel
from lowerpy.importers.onnx.registry import MICROSOFT, Ints, choice, handles
from lowerpy.ir import Value, build, dims, ops
from lowerpy.ir.build import as_index, entry, equal, flattened, greater, iota, length, less, total
from lowerpy.ir.op import require

# Along one axis: the index of a neighbour, and its weight.
Tap = tuple[Value, Value]
_floor = ops.EltwiseFloor()


def _weighted(image: Value, batch: Value, taps: Sequence[Sequence[Tap]]) -> list[Value]:
    """The weighted neighbours in a channels-last image, for each combination of taps."""
    pixels, terms = flattened(image, image.rank - 1), []
    for chosen in itertools.product(*taps):
        indices, weights = zip(*chosen)
        weight = build.unsqueeze(functools.reduce(operator.mul, weights), [-1])
        terms.append(ops.TensorGather()(pixels, offsets([batch, *indices], image)) * weight)
    return terms


def _sum(terms: Sequence[Value]) -> Value:
    return functools.reduce(operator.add, terms)


def _neighbours(at: Value, radius: int) -> list[tuple[Value, Value]]:
    """The places around `at`, still as floats, and their weights.

    `radius` is 0 for the nearest alone.
    """
    if not radius:
        return [(ops.EltwiseRound()(at), build.as_value(1, at))]
    around = [
        _floor(at) + offset if offset else _floor(at) for offset in range(1 - radius, 1 + radius)
    ]
    return [(place, (triangle if radius == 1 else cubic)(place - at)) for place in around]


def _within(at: Value, size: Value) -> Value:
    return clamped(at, build.cast(size, at.dtype))


def _zero_outside(place: Value, weight: Value, size: Value) -> Tap:
    inside = _within(place, size)
    return as_index(inside), build.select(equal(inside, place), weight, 0)


def _reflected(at: Value, low: float, high: Value) -> Value:
    period = build.maximum((high - low) * 2, 1e-6)
    phase = (at - low) % period
    return build.minimum(phase, period - phase) + low


@handles("GridSample")
@handles("GridSample", domain=MICROSOFT)
@in_float32
def grid_sample(
    x: Value,
    grid: Value,
    *,
    align_corners: int = 0,
    mode: str = "linear",
    padding_mode: str = "zeros",
) -> Value:
    radius = choice(
        {"nearest": 0, "linear": 1, "bilinear": 1, "cubic": 2, "bicubic": 2}, mode, "mode"
    )
    choice(dict.fromkeys(("zeros", "border", "reflection")), padding_mode, "padding")
    count = x.rank - 2
    require(
        grid.rank == x.rank and grid.shape[-1] == count <= 3,
        f"the grid {grid.type} does not fit {x.type}",
    )
    margin, taps = 0.0 if align_corners else 0.5, []
    # The grid lists its coordinates from the last axis to the first.
    for axis, unit in enumerate(ops.TensorUnstack(x.rank - 1, count).results(grid)[::-1], 2):
        size = length(x, axis)
        edge = build.cast(size, grid.dtype) - (1 - margin)
        at = (unit + 1) * ((edge + margin) * 0.5) - margin
        around = _neighbours(at, radius)
        if padding_mode == "reflection":
            around = [
                (ops.EltwiseRound()(_reflected(place, -margin, edge)), weight)
                for place, weight in around
            ]
        if padding_mode == "zeros":
            taps.append([_zero_outside(place, weight, size) for place, weight in around])
        else:
            taps.append([(as_index(_within(place, size)), weight) for place, weight in around])
    terms = _weighted(ops.FeatureEncode()(x), iota(length(x, 0), count), taps)
    return ops.FeatureDecode()(_sum(terms))


@handles("AffineGrid")
@in_float32
def affine_grid(theta: Value, size: Value, *, align_corners: int = 0) -> Value:
    """ONNX's own body for it cannot be typed with a dynamic batch."""
    count = build.static_size(size, 0) - 2
    require(
        count in (2, 3) and theta.shape[1:] == (count, count + 1),
        f"{theta.type} is not a batch of maps of {count} axes",
    )
    *columns, grid = ops.TensorUnstack(2, count + 1).results(theta)
    grid = build.unsqueeze(grid, range(1, count + 1))
    for trailing, column in enumerate(columns, 1):
        cells = as_index(entry(size, count + 2 - trailing))
        doubled = build.cast(iota(cells, trailing) * 2 + (0 if align_corners else 1), theta.dtype)
        unit = (
            doubled
            / build.cast(build.maximum(cells - 1, 1) if align_corners else cells, theta.dtype)
            - 1
        )
        grid = grid + unit * build.unsqueeze(column, range(1, count + 1))
    return grid


def _region_taps(
    start: Value, span: Value, bins: int, ratio: int, size: Value
) -> tuple[list[Tap], Value]:
    """Along one axis, the taps [regions, bins, samples] and how many samples each region takes."""
    step = span / bins
    count = build.as_value(ratio, span) if ratio > 0 else ops.EltwiseCeil()(step)
    most: Value | int = ratio
    if ratio <= 0:
        # The 1 in front keeps the reduction from being empty where there is no region.
        counts = build.concat([build.ints([1]), flattened(as_index(count))], 0)
        most = build.reshape(build.reduce(ops.ReduceFunc.MAX, counts, [0]), ())
    sample = build.cast(iota(most), span.dtype)
    # Regions with fewer samples than the most repeat their last one, which an average then leaves
    # out.
    count = build.maximum(count, 1)
    at = (
        start
        + build.cast(iota(bins, 1), span.dtype) * step
        + (build.minimum(sample, count - 1) + 0.5) * step / count
    )
    near = equal(build.minimum(build.maximum(at, -1), build.cast(size, at.dtype)), at)
    near = near if ratio > 0 else ops.EltwiseAnd()(near, greater(step, 0))
    taps = [
        (as_index(_within(place, size)), build.select(near, weight, 0))
        for place, weight in _neighbours(_within(at, size), 1)
    ]
    return taps, build.with_rank(build.select(less(sample, count), 1 / count, 0), 3)


@handles("RoiAlign")
@in_float32
def roi_align(
    x: Value,
    regions: Value,
    batch: Value,
    *,
    opset: int,
    coordinate_transformation_mode: str = "",
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
) -> Value:
    modes = {"": opset >= 16, "half_pixel": True, "output_half_pixel": False}
    centred = choice(modes, coordinate_transformation_mode, "coordinate transformation")
    corners = build.unsqueeze(regions * spatial_scale - (0.5 if centred else 0), [1])
    left, top, right, bottom = ops.TensorSplit(2, 4).results(corners)
    taps = []
    # Everything broadcasts to [regions, rows, samples, columns, samples].
    for axis, start, end, bins, others in (
        (2, top, bottom, output_height, (3, 4)),
        (3, left, right, output_width, (1, 2)),
    ):
        span = end - start if centred else build.maximum(end - start, 1)
        along, share = _region_taps(start, span, bins, sampling_ratio, length(x, axis))
        share = share if mode == "avg" else build.as_value([[[1]]], x)
        taps.append(
            [(build.unsqueeze(i, others), build.unsqueeze(w * share, others)) for i, w in along]
        )
    terms = _weighted(ops.FeatureEncode()(x), build.unsqueeze(as_index(batch), range(1, 5)), taps)
    if choice({"avg": True, "max": False}, mode, "mode"):
        return ops.FeatureDecode()(total(_sum(terms), (2, 4)))
    return ops.FeatureDecode()(
        ops.Reduce(ops.ReduceFunc.MAX, (2, 4))(ops.Elementwise("max")(*terms))
    )


@handles("DeformConv")
@in_float32
def deformable_convolution(
    x: Value,
    w: Value,
    shifts: Value,
    bias: Value | None = None,
    mask: Value | None = None,
    *,
    group: int = 1,
    kernel_shape: Ints = (),
    offset_group: int = 1,
    **geometry: Geometry,
) -> Value:
    (batch, channels, *sizes), (outputs, _, *window), steps = (
        x.shape,
        w.static_shape,
        shifts.shape[2:],
    )
    count, cells, points = len(sizes), dims.product(window), dims.product(steps)
    require(
        count <= 3 and min(group, offset_group) > 0, "it has no group, or over three spatial axes"
    )
    # Each group of offsets is an image of its own; its samples are [images, cells, points].
    images = batch * offset_group
    image = ops.FeatureEncode()(build.reshape(x, [images, channels // offset_group, *sizes]))
    moves = ops.TensorUnstack(2, count).results(
        build.reshape(shifts, [images, cells, count, points], x)
    )
    taps = []
    grid = window_cells(
        x, steps, tuple(window), sliding(x.shape[2:], w.shape[2:], **geometry), shifts
    )
    for axis, (cell, move) in enumerate(zip(grid, moves), 2):
        at = (
            build.cast(flattened(build.broadcast(cell, [*window, *steps], shifts), count), x.dtype)
            + move
        )
        taps.append(
            [_zero_outside(place, weight, length(x, axis)) for place, weight in _neighbours(at, 1)]
        )
    samples = _sum(_weighted(image, iota(length(image, 0), 2), taps))
    samples = samples * build.reshape(mask, [images, cells, points, 1], x) if mask else samples
    columns = build.reshape(
        build.move_axis(samples, 3, 1), [batch, group, channels // group * cells, points], x
    )
    y = ops.MatMul()(
        build.reshape(w, [group, outputs // group, channels // group * cells]), columns
    )
    y = build.reshape(y, [batch, outputs, *steps], x, shifts)
    return y + per_channel(bias, y) if bias else y
