"""Normalisations."""

from lowerpy.importers.onnx.operands import in_float32, per_channel
from lowerpy.importers.onnx.registry import MICROSOFT, Ints, choice, handles
from lowerpy.importers.onnx.tensors import element_type
from lowerpy.ir import DType, Value, build, dims, ops
from lowerpy.ir.build import unequal
from lowerpy.ir.op import normalize_axes, normalize_axis, require
from lowerpy.ir.ops import ReduceFunc
from lowerpy.ir.ops.legacy_pool import Pool


def _moments(x: Value, axes: Ints) -> tuple[Value, Value]:
    mean = build.reduce(ReduceFunc.MEAN, x, axes)
    return mean, build.reduce(ReduceFunc.MEAN, ops.EltwiseSquare()(x - mean), axes)


def _wide(x: Value) -> Value:
    """Squares overflow float16, and a usual epsilon is 0 in it."""
    return build.cast(x, DType.FLOAT32) if x.dtype is DType.FLOAT16 else x


def _standardized(x: Value, axes: Ints, epsilon: float) -> Value:
    return build.cast(ops.Standardize(axes, epsilon)(_wide(x)), x.dtype)


def _from_axis(x: Value, axis: int) -> Ints:
    return tuple(range(normalize_axis(axis, x.rank), x.rank))


@handles("BatchNormalization")
def batch_norm(
    x: Value,
    scale: Value,
    bias: Value,
    mean: Value,
    variance: Value,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: int = 1,
    training_mode: int = 0,
) -> list[Value]:
    running, dtype = [], _wide(x).dtype
    if training_mode:
        kept = (mean, variance)
        mean, variance = (
            build.reshape(m, mean.shape) for m in _moments(_wide(x), (0, *range(2, x.rank)))
        )
        running = [
            old * momentum + build.cast(new, old.dtype) * (1 - momentum)
            for old, new in zip(kept, (mean, variance))
        ]
    scale, bias, mean, variance = (
        build.cast(part, dtype) for part in (scale, bias, mean, variance)
    )
    factor = scale / ops.EltwiseSqrt()(variance + epsilon)
    factor, shift = (
        per_channel(build.cast(part, x.dtype), x) for part in (factor, bias - mean * factor)
    )
    return [x * factor + shift, *running]


@handles("InstanceNormalization")
def instance_norm(x: Value, scale: Value, bias: Value, *, epsilon: float = 1e-5) -> Value:
    return _standardized(x, _from_axis(x, 2), epsilon) * per_channel(scale, x) + per_channel(
        bias, x
    )


@handles("GroupNormalization")
def group_norm(
    x: Value,
    scale: Value,
    bias: Value,
    *,
    opset: int,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Value:
    """Before opset 21 the scale and bias are for each group, and since then for each channel."""
    require(num_groups > 0, "it has no group")
    groups = build.reshape(
        x, [x.shape[0], num_groups, x.shape[1] // num_groups, dims.product(x.shape[2:])]
    )
    y = _standardized(groups, (2, 3), epsilon)
    if opset < 21 and scale.size == num_groups:
        return build.reshape(y * per_channel(scale, y) + per_channel(bias, y), x.shape, x)
    return build.reshape(y, x.shape, x) * per_channel(scale, x) + per_channel(bias, x)


@handles("LayerNormalization")
def layer_norm(
    x: Value,
    scale: Value,
    bias: Value | None = None,
    *,
    outputs: int = 1,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> list[Value]:
    axes = _from_axis(x, axis)
    y = build.cast(_standardized(x, axes, epsilon), scale.dtype) * scale
    results = [y + bias if bias else y]
    if outputs > 1:
        mean, variance = _moments(build.cast(x, element_type(stash_type)), axes)
        results += [mean, ops.EltwiseRsqrt()(variance + epsilon)]
    return results


@handles("RMSNormalization", "SimplifiedLayerNormalization")
def rms_norm(
    x: Value, scale: Value, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> list[Value]:
    wide = _wide(x)
    factor = ops.EltwiseRsqrt()(
        build.reduce(ReduceFunc.MEAN, ops.EltwiseSquare()(wide), _from_axis(x, axis)) + epsilon
    )
    return [build.cast(wide * factor, scale.dtype) * scale, factor]


@handles("SkipLayerNormalization", domain=MICROSOFT)
def skip_layer_norm(
    x: Value,
    skip: Value,
    scale: Value,
    shift: Value | None = None,
    bias: Value | None = None,
    *,
    epsilon: float = 1e-12,
) -> list[Value]:
    summed = x + skip + bias if bias else x + skip
    return [*layer_norm(summed, scale, shift, outputs=3, epsilon=epsilon), summed]


@handles("SkipSimplifiedLayerNormalization", domain=MICROSOFT)
def skip_rms_norm(
    x: Value, skip: Value, scale: Value, bias: Value | None = None, *, epsilon: float = 1e-12
) -> list[Value]:
    summed = x + skip + bias if bias else x + skip
    y, factor = rms_norm(summed, scale, epsilon=epsilon)
    return [y, ops.ZerosLike()(factor), factor, summed]


@handles("MeanVarianceNormalization")
@in_float32
def mean_variance_norm(x: Value, *, axes: Ints = (0, 2, 3), epsilon: float = 1e-9) -> Value:
    mean, variance = _moments(x, normalize_axes(axes or range(x.rank), x.rank))
    return (x - mean) / (ops.EltwiseSqrt()(variance) + epsilon)


@handles("LpNormalization")
@in_float32
def lp_norm(x: Value, *, axis: int = -1, p: int = 2) -> Value:
    sums = build.reduce(
        ReduceFunc.SUM, choice({1: ops.EltwiseAbs(), 2: ops.EltwiseSquare()}, p, "order")(x), [axis]
    )
    return x / build.select(unequal(sums, 0), ops.EltwiseSqrt()(sums) if p == 2 else sums, 1)


@handles("LRN")
@in_float32
def local_response_norm(
    x: Value, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Value:
    require(0 < size < 2**31, "its size is out of range")
    x = ops.FeatureEncode()(x)
    if size % 2:
        return ops.FeatureDecode()(ops.LocalResponseNorm(size // 2, bias, alpha / size, beta)(x))
    # An even window reaches one channel further up than down.
    rows = build.reshape(x * x, [dims.product(x.shape[:-1]), x.shape[-1], 1])
    means = Pool("average", (size,), (1,), (1,), ((size // 2 - 1, size // 2),), count_padding=True)(
        rows
    )
    factor = ops.EltwisePow()(
        build.reshape(means, x.shape, x) * alpha + bias, build.as_value(-beta, x)
    )
    return ops.FeatureDecode()(x * factor)
