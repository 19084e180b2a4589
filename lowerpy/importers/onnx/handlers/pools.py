"""Pools, and the operators that put windows back."""

import functools
from typing import Annotated, Any

import numpy as np

from lowerpy.importers.onnx.handlers.scatters import scattered, summed_at
from lowerpy.importers.onnx.handlers.windows import (
    Geometry,
    padded_by,
    run_time_pads,
    sliding,
    window_cells,
)
from lowerpy.importers.onnx.operands import INDEX, in_float32, known_ints, offsets
from lowerpy.importers.onnx.registry import Ints, handles
from lowerpy.ir import DType, Size, TensorType, Value, build, dims, ops
from lowerpy.ir.build import as_index, equal, filled, flattened, length, number, places
from lowerpy.ir.ops import ReduceFunc
from lowerpy.ir.ops.legacy_pool import Pool


def _pool(
    x: Value,
    kind: Any,
    counted: int = 0,
    *,
    kernel_shape: Ints,
    ceil_mode: int = 0,
    **geometry: Geometry,
) -> Pool:
    slide = sliding(x.shape[2:], kernel_shape, **geometry)
    return Pool(kind, kernel_shape, *slide, bool(ceil_mode), bool(counted))


def _applied(pool: Pool, x: Value) -> Value:
    return ops.FeatureDecode()(pool(ops.FeatureEncode()(x)))


def _late_padding(
    x: Value, attributes: dict[str, Any], needs_amounts: bool
) -> tuple[list[tuple[Size, Size]], dict[str, Any]]:
    """Padding that only a run can tell and the IR's "same" cannot stand for, and what remains."""
    geometry = {key: attributes[key] for key in attributes.keys() - {"kernel_shape", "ceil_mode"}}
    modes = ["SAME_LOWER", "SAME_UPPER"] if needs_amounts else ["SAME_LOWER"]
    pads = run_time_pads(x, attributes["kernel_shape"], geometry, *modes)
    return pads, attributes | {"auto_pad": "VALID", "ceil_mode": 0} if pads else attributes


@handles("AveragePool")
def average_pool(
    x: Value, *, count_include_pad: int = 0, **attributes: Annotated[Any, _pool]
) -> Value:
    pads, attributes = _late_padding(x, attributes, bool(count_include_pad))
    pool = _pool(x, "average", counted=count_include_pad, **attributes)
    y = _applied(pool, padded_by(x, pads) if pads else x)
    if pads and not count_include_pad:
        return y / _applied(pool, padded_by(filled([1, 1, *x.shape[2:]], 1, x.dtype, x), pads))
    return y


def average_pool_with_overhang(
    x: Value, *, count_include_pad: int = 0, **attributes: Annotated[Any, _pool]
) -> Value:
    """onnxruntime's quantized average, which counts ceil mode's overhang along with the padding."""
    if _late_padding(x, attributes, True)[0]:
        return average_pool(x, count_include_pad=count_include_pad, **attributes)
    pool = _pool(x, "average", counted=count_include_pad, **attributes)
    if pool.count_padding and pool.ceil_mode:
        pool = pool.replace(padding=pool.reach(ops.FeatureEncode()(x)), ceil_mode=False)
    return _applied(pool, x)


@handles("MaxPool")
def max_pool(
    x: Value, *, outputs: int, storage_order: int = 0, **attributes: Annotated[Any, _pool]
) -> list[Value]:
    pads, attributes = _late_padding(x, attributes, outputs > 1)
    pool = _pool(x, "max", **attributes)
    lowest = build.as_value(-np.inf if x.dtype.is_float else x.dtype.bounds[0], x)
    y = _applied(pool, padded_by(x, pads, lowest) if pads else x)
    return [y, _places_of_maxima(x, y, pool, pads, bool(storage_order))] if outputs > 1 else [y]


def _nearest_inside(cells: list[Value], x: Value) -> tuple[list[Value], Value]:
    """The coordinates moved into the spatial axes of `x`, and whether they were there already."""
    moved = [
        build.minimum(build.maximum(c, 0), length(x, axis) - 1) for axis, c in enumerate(cells, 2)
    ]
    return moved, functools.reduce(ops.EltwiseAnd(), map(equal, moved, cells))


def _places_of_maxima(
    x: Value, y: Value, pool: Pool, late_pads: list[tuple[Size, Size]], column_major: bool
) -> Value:
    """For each window, the index in the flattened `x` of its first maximum."""
    count = len(pool.window)
    slide = sliding(x.shape[2:], pool.window)._replace(
        stride=pool.stride, dilation=pool.dilation, padding=pool.padding
    )
    cells = window_cells(x, y.shape[2:], pool.window, slide)
    for axis, (before, _) in enumerate(late_pads):
        cells[axis] -= number(before, x)
    cells, inside = _nearest_inside(cells, x)
    spatial, planes = build.move_axis(flattened(x, *range(2, x.rank)), 0, -1), flattened(x, 2)
    table, inside = flattened(offsets(cells, spatial), count), flattened(inside, count)
    hits = equal(ops.TensorGather(1)(planes, table), build.unsqueeze(flattened(y, 2), [1]))
    first = ops.TensorArgReduce(ReduceFunc.MAX, 1, INDEX)(as_index(ops.EltwiseAnd()(hits, inside)))
    if column_major:
        table = flattened(
            offsets(cells[::-1], build.transpose(spatial, [*range(count)[::-1], count])), count
        )
    within = ops.TensorGather()(flattened(table), offsets([first, places(first, 1)], table))
    return build.cast(
        build.reshape(offsets([places(first, 0), within], planes), y.shape, y), DType.INT64
    )


def _power(x: Value, p: float) -> Value:
    if p in (1, 2, 0.5):
        return x if p == 1 else x * x if p == 2 else ops.EltwiseSqrt()(x)
    return ops.EltwisePow()(x, build.as_value(p, x))


@handles("LpPool")
@in_float32
def lp_pool(x: Value, *, p: int = 2, **attributes: Annotated[Any, _pool]) -> Value:
    pads, attributes = _late_padding(x, attributes, True)
    x = padded_by(x, pads) if pads else x
    pool = _pool(x, "average", counted=True, **attributes)
    # A sum has to count the overhang too, so that becomes padding.
    pool = pool.replace(padding=pool.reach(ops.FeatureEncode()(x)), ceil_mode=False)
    return _power(_applied(pool, _power(ops.EltwiseAbs()(x), p)) * np.prod(pool.window), 1 / p)


@handles("GlobalAveragePool", func=ReduceFunc.MEAN)
@handles("GlobalMaxPool", func=ReduceFunc.MAX)
def global_pool(x: Value, *, func: ReduceFunc) -> Value:
    return ops.Reduce(func, tuple(range(2, x.rank)), True)(x)


@handles("GlobalLpPool")
@in_float32
def global_lp_pool(x: Value, *, p: int = 2) -> Value:
    return _power(global_pool(_power(ops.EltwiseAbs()(x), p), func=ReduceFunc.SUM), 1 / p)


@handles("MaxUnpool")
def max_unpool(
    x: Value,
    indices: Value,
    shape: Value | None = None,
    *,
    kernel_shape: Ints,
    **geometry: Geometry,
) -> Value:
    slide = sliding(x.shape[2:], kernel_shape, **geometry)
    sizes = ops.TransposedConvolution(**slide._asdict()).sizes(x.shape[2:], kernel_shape)
    zeros = filled([*x.shape[:2], *sizes], 0, x.dtype, x)
    if shape:
        zeros = ops.TensorFill()(as_index(shape), build.as_value(0, x))
    return build.reshape(
        scattered(flattened(zeros), flattened(as_index(indices)), flattened(x)), zeros.shape, zeros
    )


@handles("Col2Im")
def columns_to_image(
    x: Value, image_shape: Value, block_shape: Value, **geometry: Geometry
) -> Value:
    sizes, window = (
        known_ints(image_shape, (), "image shape"),
        known_ints(block_shape, (), "block shape"),
    )
    slide, cells_each = sliding(sizes, window, **geometry), dims.product(window)
    batch, channels = x.shape[0], x.shape[1] // cells_each
    image = Value(TensorType(x.dtype, (1, 1, *sizes)))
    steps = ops.Windowed(**slide._asdict()).slid(ops.FeatureEncode()(image), window, 1).shape or ()
    cells, inside = _nearest_inside(window_cells(image, steps[1:-1], window, slide), image)
    rows = flattened(offsets(cells, build.squeeze(image, [0, 1])))
    columns = build.transpose(build.reshape(x, [batch * channels, rows.size]), (1, 0))
    kept = build.select(build.unsqueeze(flattened(inside), [1]), columns, 0)
    y = build.transpose(summed_at(rows, kept, build.ints(dims.product(sizes))), (1, 0))
    return build.reshape(y, [batch, channels, *sizes], x)
