"""Resize in all its modes: by the targets' own operators where those agree, else by gathers."""

import functools
import math
import operator
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from lowerpy.errors import InvalidModel, NotKnown
from lowerpy.importers.onnx.operands import INDEX, MAX_PARTS, given, known, limited, per_channel
from lowerpy.importers.onnx.registry import Floats, Ints, choice, handles
from lowerpy.importers.onnx.tensors import check_computable
from lowerpy.ir import DType, Value, build, constant, ops
from lowerpy.ir.build import as_index, at_least, entry, equal, greater, iota, length, less, vector
from lowerpy.ir.folding import folded
from lowerpy.ir.op import normalize_axis, require

_floor = ops.EltwiseFloor()
# A position this near to halfway is a tie that rounding has moved. onnxruntime allows the same.
_TIE = 1e-6


def real(x: Value) -> Value:
    """Positions are float32, as in onnxruntime, so that they round the same way."""
    return build.cast(x, DType.FLOAT32)


class Axis(NamedTuple):
    """One resized axis. The lengths are int32 scalars, and the rest float32 scalars."""

    old: Value
    new: Value
    scale: Value
    start: Value
    end: Value


def _if_several(axis: Axis, several: Value, single: Value | float) -> Value:
    return build.select(greater(axis.new, 1), several, single)


def _half_pixel(i: Value, axis: Axis) -> Value:
    return (i + 0.5) / axis.scale - 0.5


def _symmetric(i: Value, axis: Axis) -> Value:
    old = real(axis.old)
    return old * 0.5 * (1 - real(axis.new) / (axis.scale * old)) + (i + 0.5) / axis.scale - 0.5


def _cropped(i: Value, axis: Axis) -> Value:
    last = real(axis.old - 1)
    several = axis.start * last + i * (axis.end - axis.start) * last / real(axis.new - 1)
    return _if_several(axis, several, (axis.start + axis.end) * 0.5 * last)


# Where sample i of the result falls in the input.
_POSITIONS: dict[str, Callable[[Value, Axis], Value]] = {
    "half_pixel": _half_pixel,
    "half_pixel_symmetric": _symmetric,
    "pytorch_half_pixel": lambda i, axis: _if_several(axis, _half_pixel(i, axis), 0),
    "align_corners": lambda i, axis: i * real(axis.old - 1) / real(build.maximum(axis.new - 1, 1)),
    "asymmetric": lambda i, axis: i / axis.scale,
    "tf_half_pixel_for_nn": lambda i, axis: (i + 0.5) / axis.scale,
    "tf_crop_and_resize": _cropped,
}
_ROUNDINGS: dict[str, Callable[[Value], Value]] = {
    "round_prefer_floor": lambda at: _floor(at) + real(greater(at - _floor(at), 0.5 + _TIE)),
    "round_prefer_ceil": lambda at: _floor(at) + real(at_least(at - _floor(at), 0.5 - _TIE)),
    "floor": _floor,
    "ceil": ops.EltwiseCeil(),
}


def triangle(distance: Value) -> Value:
    return build.maximum(1 - ops.EltwiseAbs()(distance), 0)


def cubic(distance: Value, a: float = -0.75) -> Value:
    """Keys's interpolation kernel."""
    d = build.minimum(ops.EltwiseAbs()(distance), 2)
    return build.select(
        less(d, 1), (d * (a + 2) - (a + 3)) * d * d + 1, (((d - 5) * d + 8) * d - 4) * a
    )


def clamped(index: Value, size: Value) -> Value:
    return build.minimum(build.maximum(index, 0), size - 1)


class Method(NamedTuple):
    """How to resample. `radius` is 0 for nearest, 1 for linear and 2 for cubic."""

    radius: int
    position: Callable[[Value, Axis], Value]
    rounding: Callable[[Value], Value]
    cubic_a: float
    antialias: bool
    exclude_outside: bool

    def positions(self, axis: Axis) -> Value:
        return self.position(real(iota(axis.new)), axis)

    def nearest(self, axis: Axis) -> Value:
        return clamped(as_index(self.rounding(self.positions(axis))), axis.old)

    def taps(self, axis: Axis) -> list[tuple[Value, Value]]:
        """For each neighbour that a sample takes in, the vectors of its index and its weight."""
        shrink = min(known(axis.scale, "scale").item(), 1) if self.antialias else 1
        reach, at = math.ceil(self.radius / shrink), self.positions(axis)
        check_computable(2 * limited(2 * reach, "taps of a filter") * (build.scalar(axis.new) or 0))
        indices, weights = [], []
        for offset in range(1 - reach, 1 + reach):
            place = _floor(at) + offset
            distance = place - at if shrink == 1 else (place - at) * shrink
            weight = triangle(distance) if self.radius == 1 else cubic(distance, self.cubic_a)
            indices.append(clamped(as_index(place), axis.old))
            weights.append(
                build.select(equal(indices[-1], as_index(place)), weight, 0)
                if self.exclude_outside
                else weight
            )
        if self.exclude_outside or shrink < 1:
            whole = functools.reduce(operator.add, weights)
            weights = [weight / whole for weight in weights]
        return list(zip(indices, weights))

    def along(self, x: Value, number: int, axis: Axis) -> Value:
        gather = ops.TensorGather(number)
        if not self.radius:
            return gather(x, folded(self.nearest(axis)))
        terms = (
            gather(x, folded(index)) * folded(per_channel(build.cast(weight, x.dtype), x, number))
            for index, weight in self.taps(axis)
        )
        return functools.reduce(operator.add, terms)

    def is_matched_by(self, op: ops.Resize, axis: Axis) -> bool:
        """Whether a target's operator takes the same samples along an axis of known lengths."""
        (old,), (new,) = axis.old.ints(), axis.new.ints()
        if isinstance(op, ops.ResizeNearest):
            return np.array_equal(known(self.nearest(axis), "size"), op.sources(old, new))
        ours = known(self.positions(axis), "size")
        theirs = op.positions(old, new) - 0.5 * op.half_pixel_centers
        return np.allclose(ours.clip(0, old - 1), theirs.clip(0, old - 1), rtol=3e-7, atol=1e-6)

    def always_matches(self, op: ops.Resize, axis: Axis, exact: bool) -> bool:
        """Whether a target's operator takes the same samples at every length that `axis` can have.

        `exact` says that the scale is the ratio of the lengths.
        """
        if axis.old.is_known and axis.new.is_known and axis.scale.is_known:
            return self.is_matched_by(op, axis)
        scale = build.scalar(axis.scale) or 0
        whole = int(scale) if scale % 1 == 0 else 0
        if self.position is _POSITIONS["align_corners"]:
            return bool(self.radius) and op.align_corners
        if op.align_corners:
            return False
        if not self.radius:
            # Under a whole scale the positions repeat with each input cell, so one cell decides.
            # The operator multiplies by 1 / scale, which is exact only for a power of two.
            if not 0 < whole <= MAX_PARTS or (whole.bit_count() > 1 and not op.half_pixel_centers):
                return False
            cell = axis._replace(old=build.ints(1), new=build.ints(whole))
            return not known(self.rounding(self.positions(cell)), "size").any()
        centred = [_POSITIONS["half_pixel"], _POSITIONS["half_pixel_symmetric"]]
        if whole or (build.scalar(axis.new) or 0) > 1:
            centred.append(_POSITIONS["pytorch_half_pixel"])  # It differs only for a single sample.
        same = centred if op.half_pixel_centers else [_POSITIONS["asymmetric"]]
        return bool(exact or whole) and self.position in same


def _by_operator(x: Value, axes: dict[int, Axis], method: Method, exact: bool) -> Value | None:
    """The result from one of the targets' image operators, if one gives it."""
    image = next(
        (pair for pair in ((x.rank - 2, x.rank - 1), (1, 2)) if axes.keys() <= set(pair)), None
    )
    if x.rank not in (3, 4) or not image or method.radius == 2 or method.antialias:
        return None
    kind = ops.ResizeBilinear if method.radius else ops.ResizeNearest
    try:
        for op in (kind(), kind(half_pixel_centers=True), kind(align_corners=True)):
            if all(method.always_matches(op, axis, exact) for axis in axes.values()):
                break
        else:
            return None
    except NotKnown:
        return None
    if x.rank == 3 and axes.keys() == {2}:
        size = vector([1, axes[2].new])
        return build.squeeze(
            ops.FeatureDecode()(op(ops.FeatureEncode()(build.unsqueeze(x, [2])), size)), [2]
        )
    size = vector(axes[number].new if number in axes else length(x, number) for number in image)
    if x.rank == 3:
        return build.squeeze(op(build.unsqueeze(x, [3]), size), [3])
    return op(x, size) if image == (1, 2) else ops.FeatureDecode()(op(ops.FeatureEncode()(x), size))


def _scaled(old: Value, scale: Value) -> Value:
    factor = build.scalar(scale)
    require(factor is None or 0 < factor < 2**31, f"the scale {factor} is out of range")
    return (
        old * int(factor)
        if factor and factor % 1 == 0
        else build.cast(_floor(real(old) * scale), INDEX)
    )


@handles("Resize")
def resize(
    x: Value,
    roi: Value | None = None,
    scales: Value | None = None,
    sizes: Value | None = None,
    *,
    opset: int,
    antialias: int = 0,
    axes: Ints = (),
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
) -> Value:
    if opset < 11:
        return upsample(x, roi, mode=mode)
    numbers = [normalize_axis(axis, x.rank) for axis in axes or range(x.rank)]
    scales, sizes = given(scales), given(sizes)
    request = sizes or scales
    if request is None or request.shape != (len(numbers),):
        raise InvalidModel(f"it needs a scale or a size for each of {len(numbers)} axes")
    old, asked = (
        [length(x, number) for number in numbers],
        [entry(request, at) for at in range(len(numbers))],
    )
    if not sizes:
        factors, new = asked, list(map(_scaled, old, asked))
    else:
        new = list(map(as_index, asked))
        factors = [
            constant(1, DType.FLOAT32) if _same(a, b) else real(b) / real(a)
            for a, b in zip(old, new)
        ]
        policies = {
            "stretch": None,
            "not_larger": ops.EltwiseMin(),
            "not_smaller": ops.EltwiseMax(),
        }
        if policy := choice(policies, keep_aspect_ratio_policy, "aspect ratio policy"):
            factors = [functools.reduce(policy, factors)] * len(old)
            new = [as_index(_floor(real(size) * factors[0] + 0.5)) for size in old]

    crops = coordinate_transformation_mode == "tf_crop_and_resize"
    region = (
        real(roi)
        if crops and (roi := given(roi))
        else constant([0] * len(old) + [1] * len(old), DType.FLOAT32)
    )
    resized = {}
    for at, number in enumerate(numbers):
        axis = Axis(old[at], new[at], factors[at], entry(region, at), entry(region, at + len(old)))
        if tuple(map(build.scalar, axis[2:])) != (1, 0, 1):
            resized[number] = axis
    method = Method(
        choice({"nearest": 0, "linear": 1, "cubic": 2}, mode, "mode"),
        choice(_POSITIONS, coordinate_transformation_mode, "coordinate transformation"),
        choice(_ROUNDINGS, nearest_mode, "nearest mode"),
        cubic_coeff_a,
        bool(antialias),
        bool(exclude_outside),
    )
    exact = bool(sizes) and keep_aspect_ratio_policy == "stretch"
    return _resampled(x, resized, method, exact, extrapolation_value if crops else None)


def _same(a: Value, b: Value) -> bool:
    return a.entries() == b.entries() != (None,)


def _resampled(
    x: Value, axes: dict[int, Axis], method: Method, exact: bool, outside: float | None = None
) -> Value:
    """`outside` is the result for samples outside the input, unless the border repeats."""
    # onnxruntime and PyTorch copy an image that keeps its shape, even under a scale such as 1.1.
    if not axes or (outside is None and all(_same(axis.old, axis.new) for axis in axes.values())):
        return x
    require(
        all(build.scalar(size) != 0 for axis in axes.values() for size in axis[:2]),
        "a resized axis is empty",
    )
    dtype = x.dtype
    x = x if dtype.is_float or not method.radius else real(x)
    if outside is not None or (y := _by_operator(x, axes, method, exact)) is None:
        y = x
        for number, axis in axes.items():
            y = method.along(y, number, axis)
        for number, axis in axes.items() if outside is not None else ():
            at = method.positions(axis)
            inside = equal(build.minimum(build.maximum(at, 0), real(axis.old - 1)), at)
            y = build.select(per_channel(inside, y, number), y, outside or 0)
    return build.cast(y, dtype)


@handles("Upsample")
def upsample(
    x: Value, factors: Value | None = None, *, mode: str = "nearest", scales: Floats = ()
) -> Value:
    """Also Resize in opset 10, whose nearest mode rounds up where it shrinks."""
    factors = factors or constant(scales, DType.FLOAT32)
    require(factors.shape == (x.rank,), f"it needs a scale for each of {x.rank} axes")
    radius = choice({"nearest": 0, "linear": 1, "bilinear": 1}, mode, "mode")

    def rounded_up_if_shrunk(i: Value, axis: Axis) -> Value:
        at = i / axis.scale
        return build.select(less(axis.scale, 1), ops.EltwiseCeil()(at), at)

    position = _POSITIONS["asymmetric"] if radius else rounded_up_if_shrunk
    axes = {}
    for number in range(x.rank):
        old, scale = length(x, number), entry(factors, number)
        if build.scalar(scale) != 1:
            axes[number] = Axis(old, _scaled(old, scale), scale, scale, scale)
    return _resampled(x, axes, Method(radius, position, _floor, 0, False, False), exact=False)
