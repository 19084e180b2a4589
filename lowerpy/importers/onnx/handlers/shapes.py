"""Operators that make a tensor, read a shape, or give the same elements another one."""

from lowerpy.errors import NotKnown
from lowerpy.importers.onnx.operands import as_bound, known_ints
from lowerpy.importers.onnx.registry import MICROSOFT, Floats, Ints, Item, choice, handles
from lowerpy.importers.onnx.tensors import element_type
from lowerpy.ir import Dim, DType, Value, build, constant, dims, ops
from lowerpy.ir.build import as_index, as_scalar, at_least, equal, flattened, places, shaped
from lowerpy.ir.op import normalize_axis, require
from lowerpy.ir.value import sizes_in


def _as_sizes(x: Value) -> Value:
    require(x.rank == 1 and x.dtype.is_integer, f"its sizes {x.type} are not a vector of integers")
    return as_index(x)


@handles("Identity")
def identity(x: Item) -> list[Item]:
    return [x]


@handles("Constant")
def literal(
    *,
    value: Value | None = None,
    sparse_value: Value | None = None,
    value_int: int | None = None,
    value_ints: Ints | None = None,
    value_float: float | None = None,
    value_floats: Floats | None = None,
) -> Value:
    (found,) = (
        x
        for x in (value, sparse_value, value_int, value_ints, value_float, value_floats)
        if x is not None
    )
    if isinstance(found, Value):
        return found
    return constant(
        found, DType.FLOAT32 if value_int is None and value_ints is None else DType.INT64
    )


@handles("ConstantOfShape")
def constant_of_shape(shape: Value, *, value: Value | None = None) -> Value:
    element = constant(value.data.reshape(()), value.dtype) if value else constant(0, DType.FLOAT32)
    return element if shape.shape == (0,) else ops.TensorFill()(_as_sizes(shape), element)


@handles("Range")
@handles("Range", domain=MICROSOFT)
def steps(start: Value, limit: Value, delta: Value | None = None, *, stash_type: int = 1) -> Value:
    dtype = DType.FLOAT32 if start.dtype is DType.FLOAT16 else start.dtype
    first, last, step = (
        build.cast(as_scalar(x), dtype) for x in (start, limit, delta or build.ints(1))
    )
    if not (first.is_known and last.is_known):
        # ONNX gives an empty range where the limit lies behind the start, but runtimes fail.
        (a,), (b,), sign = first.entries(), last.entries(), build.scalar(step)
        if sign is None:
            last = build.select(
                at_least(step, 0), build.maximum(last, first), build.minimum(last, first)
            )
        elif a is None or b is None or not dims.is_nonnegative((b - a) * (1 if sign > 0 else -1)):
            last = build.maximum(last, first) if sign > 0 else build.minimum(last, first)
    return build.cast(ops.TensorRange()(first, last, step), start.dtype)


@handles("EyeLike")
def eye_like(x: Value, *, dtype: int = 0, k: int = 0) -> Value:
    require(x.rank == 2, "its input is not a matrix")
    return build.cast(
        equal(places(x, 0) + k, places(x, 1)), element_type(dtype) if dtype else x.dtype
    )


@handles("Trilu")
@handles("Trilu", domain=MICROSOFT)
def triangle(x: Value, k: Value | None = None, *, upper: int = 1) -> Value:
    diagonal, offset = places(x, -1) - places(x, -2), as_scalar(as_bound(k)) if k else build.ints(0)
    return build.select(at_least(diagonal, offset) if upper else at_least(offset, diagonal), x, 0)


@handles("Shape")
def shape_of(x: Value, *, start: int = 0, end: int | None = None) -> Value:
    if x.type.is_static:
        return constant(x.static_shape[start:end], DType.INT64)
    sizes = ops.TensorShape()(x)
    return build.cast(
        build.slice_axis(sizes, 0, start, end) if start or end is not None else sizes, DType.INT64
    )


@handles("Size")
def size_of(x: Value) -> Value:
    if isinstance(size := x.size, int):
        return constant(size, DType.INT64)
    return as_scalar(build.reduce(ops.ReduceFunc.PROD, shape_of(x), [0]))


@handles("Reshape")
def reshape(x: Value, shape: Value, *, allowzero: int = 0) -> Value:
    """Unless `allowzero`, a size of 0 stands for the input's size on that axis."""
    vector = _as_sizes(shape)
    asked, open_ended = sizes_in(shape), None in shape.entries()
    sizes = [
        x.shape[axis] if size == 0 and not allowzero else size for axis, size in enumerate(asked)
    ]
    if -1 in sizes and x.type.shape is not None and not open_ended:
        # Sizes often cancel, as in [batch, steps, -1], and leave a number.
        rest = dims.product(size for size in sizes if size != -1)
        if rest != 0 and isinstance(left := x.size // rest, int):
            sizes[sizes.index(-1)] = left
    dynamic = sum(isinstance(size, Dim) or size == -1 for size in sizes)
    if shape.is_known or (dynamic == 1 and not open_ended and 0 not in sizes):
        return build.reshape(x, sizes)
    if not allowzero and (open_ended or 0 in asked) and x.type.shape:
        own = build.sizes([*x.shape, *[0] * len(asked)][: len(asked)], x)
        copies = equal(vector, 0) if open_ended else constant([size == 0 for size in asked])
        vector = build.select(copies, own, vector)
    y = ops.TensorReshape()(x, vector)
    return shaped(y, (found if size == -1 else size for size, found in zip(sizes, y.shape)))


@handles("Flatten")
def flatten(x: Value, *, axis: int = 1) -> Value:
    return flattened(x, axis if axis == x.rank else normalize_axis(axis, x.rank))


@handles("Squeeze")
def squeeze(x: Value, axes_input: Value | None = None, *, axes: Ints = ()) -> Value:
    axes = known_ints(axes_input, axes, "axes")
    if not axes and not x.type.is_static:
        raise NotKnown(
            f"without axes, its rank depends on the sizes of {x}; pin them with --input-shape"
        )
    return build.squeeze(x, axes or [axis for axis, size in enumerate(x.shape) if size == 1])


@handles("Unsqueeze")
def unsqueeze(x: Value, axes_input: Value | None = None, *, axes: Ints = ()) -> Value:
    return build.unsqueeze(x, known_ints(axes_input, axes, "axes"))


@handles("Transpose")
def transpose(x: Value, *, perm: Ints = ()) -> Value:
    return build.transpose(x, perm or range(x.rank)[::-1])


@handles("Expand")
def expand(x: Value, shape: Value) -> Value:
    """Both sides broadcast, so a size of 1 in `shape` keeps the input's."""
    asked = sizes_in(shape)
    result = dims.broadcast_shapes(x.shape, asked)
    if result == x.shape:
        return x
    if result == asked:
        vector = _as_sizes(shape)
    else:
        try:
            vector = build.sizes(result, x)
        except NotKnown:
            vector = build.pad(_as_sizes(shape), [(len(result) - len(asked), 0)], 1)
            own = build.sizes([*[1] * (len(result) - x.rank), *x.shape], x)
            vector = build.select(equal(vector, 1), own, vector)
    return shaped(ops.TensorBroadcast()(x, vector), result)


@handles("Tile")
def tile(x: Value, repeats: Value) -> Value:
    return x if set(repeats.entries()) <= {1} else ops.TensorTile()(x, _as_sizes(repeats))


def _swap_channel_groups(x: Value, first: dims.Size, second: dims.Size) -> Value:
    """Channels-last `x`, with channels that ran as (first, second) now as (second, first)."""
    if 1 in (first, second):
        return x
    split = build.reshape(x, [dims.product(x.shape[:-1]), first, second])
    return build.reshape(build.transpose(split, (0, 2, 1)), x.shape, x)


def _is_channel_major(mode: str) -> bool:
    return bool(choice({"DCR": False, "CRD": True}, mode, "mode"))


@handles("DepthToSpace")
def depth_to_space(x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    require(blocksize > 0, "its block size is not positive")
    x = ops.FeatureEncode()(x)
    if _is_channel_major(mode):
        x = _swap_channel_groups(x, x.shape[-1] // blocksize**2, blocksize**2)
    return ops.FeatureDecode()(ops.DepthToSpace(blocksize)(x))


@handles("SpaceToDepth")
def space_to_depth(x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    require(blocksize > 0, "its block size is not positive")
    y = ops.SpaceToDepth(blocksize)(ops.FeatureEncode()(x))
    return ops.FeatureDecode()(
        _swap_channel_groups(y, blocksize**2, x.shape[1]) if _is_channel_major(mode) else y
    )
