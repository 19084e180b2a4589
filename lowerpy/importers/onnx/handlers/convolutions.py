"""Convolutions and their transposes, in one to three dimensions."""

from collections.abc import Callable
from typing import Annotated, Any

from lowerpy.errors import NotKnown, Unsupported
from lowerpy.importers.onnx.handlers import activations
from lowerpy.importers.onnx.handlers.slicing import padded
from lowerpy.importers.onnx.handlers.windows import (
    Geometry,
    Sliding,
    padded_by,
    run_time_pads,
    sliding,
)
from lowerpy.importers.onnx.operands import limited
from lowerpy.importers.onnx.registry import MICROSOFT, Floats, Ints, choice, handles
from lowerpy.ir import Value, build, dims, ops
from lowerpy.ir.op import require

_encode, _decode = ops.FeatureEncode(), ops.FeatureDecode()


def in_two_or_three(
    x: Value, w: Value, slide: Sliding, apply: Callable[[Value, Value, Sliding], Value]
) -> Value:
    """`apply` to channels-last x at two or three spatial axes: a single axis becomes the width."""
    if x.rank > 5:
        raise Unsupported(f"{x.rank - 2} spatial axes are more than the three that are supported")
    if x.rank > 3:
        return _decode(apply(_encode(x), w, slide))
    padding = slide.padding if isinstance(slide.padding, str) else ((0, 0), *slide.padding)
    planar = Sliding((1, *slide.stride), (1, *slide.dilation), padding)
    return build.squeeze(
        in_two_or_three(build.unsqueeze(x, [2]), build.unsqueeze(w, [2]), planar, apply), [2]
    )


def _convolve(x: Value, w: Value, bias: Value | None, slide: Sliding, groups: int) -> Value:
    channels = w.shape[1] * groups
    require(
        groups > 0 and dims.may_equal(x.shape[1], channels),
        f"{x.type} does not fit {groups} x {w.type}",
    )

    def apply(x: Value, w: Value, slide: Sliding) -> Value:
        if groups > 1:
            # The IR tells the groups by the channels, so those have to be fixed.
            x = build.reshape(x, [*x.shape[:-1], channels])
        if x.rank == 4 and groups > 1 and w.shape[1] == 1:
            return ops.DepthwiseConv2D(**slide._asdict())(x, ops.DepthwiseFilterEncode()(w), bias)
        if x.rank == 4 or groups == 1:
            return (ops.Conv2D if x.rank == 4 else ops.Conv3D)(**slide._asdict())(
                x, ops.FilterEncode()(w), bias
            )
        return _grouped_in_depth(x, w, bias, slide, groups)

    return in_two_or_three(x, w, slide, apply)


def _grouped_in_depth(x: Value, w: Value, bias: Value | None, slide: Sliding, groups: int) -> Value:
    """No target groups a 3-D convolution, so add up a 2-D one for each plane of the filter."""
    window = w.static_shape[2:]
    first, *others = slide.pads(x.shape[1:-1], window)
    x = build.pad(x, [(0, 0), first, (0, 0), (0, 0), (0, 0)])
    planar = Sliding(slide.stride[1:], slide.dilation[1:], tuple(others))
    y: Any = None
    for plane in range(limited(window[0], "planes of a filter")):
        start, spare = plane * slide.dilation[0], (window[0] - 1 - plane) * slide.dilation[0]
        part = build.slice_axis(x, 1, start, -spare or None, slide.stride[0])
        images = build.reshape(part, [part.shape[0] * part.shape[1], *part.shape[2:]])
        kernel = build.squeeze(build.slice_axis(w, 2, plane, plane + 1), [2])
        term = _encode(_convolve(_decode(images), kernel, None if y else bias, planar, groups))
        y = y + term if y else term
    return build.reshape(y, [*part.shape[:2], *y.shape[1:]], part)


def with_fixed_window(w: Value, kernel_shape: Ints) -> Value:
    """The filter, with the sizes that the attribute gives for those that are dynamic."""
    if all(isinstance(size, int) for size in w.shape[2:]):
        return w
    if not kernel_shape:
        raise NotKnown(
            f"the kernel size of its filter {w.type} is dynamic; pin it with --input-shape"
        )
    return build.reshape(w, [*w.shape[:2], *kernel_shape])


@handles("Conv")
def convolution(
    x: Value,
    w: Value,
    bias: Value | None = None,
    *,
    group: int = 1,
    kernel_shape: Ints = (),
    **geometry: Geometry,
) -> Value:
    require(x.dtype is w.dtype, "its input and filter differ in type")
    w = with_fixed_window(w, kernel_shape)
    # The IR's "same" is SAME_UPPER, except where a filter is taken plane by plane.
    modes = ["SAME_LOWER", "SAME_UPPER"] if x.rank == 5 and group > 1 else ["SAME_LOWER"]
    if pads := run_time_pads(x, w.shape[2:], geometry, *modes):
        x, geometry = padded_by(x, pads), geometry | {"auto_pad": "VALID", "pads": ()}
    return _convolve(x, w, bias, sliding(x.shape[2:], w.shape[2:], **geometry), group)


@handles("FusedConv", domain=MICROSOFT)
def fused_convolution(
    x: Value,
    w: Value,
    bias: Value | None = None,
    addend: Value | None = None,
    *,
    activation: str = "",
    activation_params: Floats = (),
    **attributes: Annotated[Any, convolution],
) -> Value:
    y, parameters = convolution(x, w, bias, **attributes), iter(activation_params)
    y = y + addend if addend else y
    return activations.named(activation, parameters, parameters)(y) if activation else y


def _spread(x: Value, axis: int, stride: int) -> Value:
    """`x` with stride - 1 zeros after each element along `axis`."""
    if stride == 1:
        return x
    rows = build.reshape(
        x, [dims.product(x.shape[: axis + 1]), 1, dims.product(x.shape[axis + 1 :])]
    )
    shape = [size * stride if a == axis else size for a, size in enumerate(x.shape)]
    return build.reshape(build.pad(rows, [(0, 0), (0, stride - 1), (0, 0)]), shape, x)


def _transposed_in_groups(
    x: Value, w: Value, bias: Value | None, slide: Sliding, groups: int
) -> Value:
    """No target groups a transposed convolution, so spread the input and mirror the filter."""
    inputs, outputs, *window = w.static_shape
    require(inputs % groups == 0, f"{inputs} channels do not divide into {groups} groups")
    pairs = [(0, 0), (0, 0)]
    sides = zip(slide.pads(x.shape[2:], w.shape[2:]), slide.extents(w.shape[2:]), slide.stride)
    for axis, ((before, after), extent, stride) in enumerate(sides, 2):
        x = _spread(x, axis, stride)
        pairs.append((extent - 1 - before, extent - stride - after))
    x = padded(x, [[build.ints(amount) for amount in pair] for pair in pairs])
    by_group = build.reshape(w, [groups, inputs // groups, outputs, dims.product(window)])
    mirrored = ops.TensorReverse((3,))(build.transpose(by_group, (0, 2, 1, 3)))
    plain = Sliding((1,) * len(window), slide.dilation, "valid")
    return _convolve(
        x,
        build.reshape(mirrored, [groups * outputs, inputs // groups, *window]),
        bias,
        plain,
        groups,
    )


@handles("ConvTranspose")
def transposed_convolution(
    x: Value,
    w: Value,
    bias: Value | None = None,
    *,
    auto_pad: str = "NOTSET",
    group: int = 1,
    kernel_shape: Ints = (),
    output_padding: Ints = (),
    output_shape: Ints = (),
    **geometry: Geometry,
) -> Value:
    require(
        x.dtype is w.dtype and group > 0, "its input and filter differ in type, or it has no group"
    )
    w = with_fixed_window(w, kernel_shape)
    sizes, window = x.shape[2:], w.static_shape[2:]
    slide = sliding(sizes, window, **geometry)
    same = choice(
        {"NOTSET": False, "": False, "VALID": False, "SAME_UPPER": True, "SAME_LOWER": True},
        auto_pad,
        "padding",
    )
    pads = []
    sides = zip(
        slide.pads(sizes, window),
        slide.extents(window),
        output_padding or (0,) * len(sizes),
        strict=True,
    )
    for axis, ((before, after), extent, extra) in enumerate(sides):
        stride = slide.stride[axis]
        if output_shape or same:
            cut = max(extent + extra - stride, 0)
            if output_shape:
                full = (build.static_size(x, axis + 2) - 1) * stride + extent + extra
                cut = full - output_shape[axis - len(sizes)]
            before = max(cut + (auto_pad != "SAME_UPPER"), 0) // 2
            after = cut - before
        pads.append((before, after - extra))
    slide = slide._replace(padding=tuple(pads) if any(map(any, pads)) else "valid")
    if group > 1:
        return _transposed_in_groups(x, w, bias, slide, group)

    def apply(x: Value, w: Value, slide: Sliding) -> Value:
        op = ops.TransposedConv2D if x.rank == 4 else ops.TransposedConv3D
        return op(**slide._asdict())(
            x, build.transpose(w, (1, 2, 3, 0) if x.rank == 4 else (2, 3, 4, 1, 0)), bias
        )

    return in_two_or_three(x, w, slide, apply)
