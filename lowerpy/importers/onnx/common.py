"""What handlers of several families share."""

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, cast

from numpy.typing import ArrayLike

from lowerpy.errors import InvalidModel, NotKnown, Unsupported
from lowerpy.importers.onnx.registry import F, Ints
from lowerpy.importers.onnx.tensors import MAX_COMPUTED
from lowerpy.ir import Array, DType, Node, Size, Value, build, constant, dims, ops
from lowerpy.ir.interpreter import evaluate_values
from lowerpy.ir.op import as_list

INDEX = DType.INT32
MAX_PARTS = 4096
# Exporters compute weights and parameters in a few steps. Looking no deeper keeps the cost linear.
_MAX_FOLD_DEPTH = 48
_MAX_FOLD_GROWTH = 2**18  # Elements. What grows more is left for the passes to weigh.


def folded(x: Value) -> Value:
    """`x` as a constant if it is computed from plain constants, else `x` itself."""
    done: dict[Node, list[Array]] = {}

    def fold(value: Value, depth: int) -> Value:
        if value.is_constant:
            return value
        if value.is_known:
            return constant(value.data, value.dtype, name=value.name)
        node = value.node
        if node is None or depth > _MAX_FOLD_DEPTH or node.op.graphs or node.op.has_effects or node.is_quantized:
            raise NotKnown
        if node not in done:
            inputs = [x and fold(x, depth + 1) for x in node.inputs]
            results, read = node.rebuilt(*inputs), sum(x.data.size for x in inputs if x)
            if sum(math.prod(y.static_shape) for y in results) > min(read + _MAX_FOLD_GROWTH, MAX_COMPUTED):
                raise NotKnown
            done[node] = evaluate_values(results)
        return constant(done[node][node.outputs.index(value)], value.dtype, name=value.name)

    try:
        return fold(x, 0)
    except NotKnown:
        return x


def limited(count: int, what: str) -> int:
    """A count of parts that each take nodes of their own, which a small file could make enormous."""
    if count > MAX_PARTS:
        raise Unsupported(f"{count} {what} are past the limit of {MAX_PARTS}")
    return count


def given(x: Value | None) -> Value | None:
    """An optional input. Some exporters pass an empty tensor in place of none."""
    return None if x is None or x.type.shape == (0,) else x


def known(x: Value, what: str) -> Array:
    if not (x := folded(x)).is_known:
        raise NotKnown(f"its {what} must be constant, not computed at run time")
    return x.data


def known_ints(x: Value | None, attribute: Ints, what: str) -> Ints:
    """Numbers that later opsets take as an input, and earlier ones as an attribute."""
    return attribute if (x := given(x)) is None else tuple(map(int, known(x, what).ravel().tolist()))


def as_index(x: Value) -> Value:
    """`x` in int32, the type that every target takes for sizes and indices."""
    return build.ints(x.data) if x.is_known and x.dtype.is_integer else build.cast(x, INDEX)


def as_bound(x: Value) -> Value:
    """`as_index` for a number that may be as large as int64 allows, to mean "no limit"."""
    if x.dtype is DType.INT64 and not x.is_known and None in x.entries():
        x = build.clip(x, -ops.ENDLESS, ops.ENDLESS)
    return as_index(x)


def as_scalar(x: Value) -> Value:
    return build.reshape(x, ())


def number(size: Size | Value, *sources: Value) -> Value:
    """A size as an int32 scalar. A dynamic one is read from the shapes of `sources`."""
    if isinstance(size, Value):
        return size
    return build.ints(size) if isinstance(size, int) else as_scalar(build.sizes([size], *sources))


def length(x: Value, axis: int) -> Value:
    return number(x.shape[axis], x)


def vector(entries: Iterable[int | Value]) -> Value:
    """An int32 vector of numbers and one-element values."""
    parts = [x.data.item() if isinstance(x, Value) and x.is_known else x for x in entries]
    if not any(isinstance(part, Value) for part in parts):
        return build.ints(parts)
    return build.concat(
        [build.reshape(as_index(x), [1]) if isinstance(x, Value) else build.ints([x]) for x in parts], 0
    )


def entry(x: Value, index: int) -> Value:
    """One element of a vector, as a scalar."""
    if x.is_known and x.rank == 1:
        return constant(x.data[index], x.dtype)
    return as_scalar(build.slice_axis(x, 0, index, index + 1))


def iota(count: Value | int, trailing: int = 0) -> Value:
    """0 to count - 1 in int32, along an axis that has `trailing` axes of length 1 after it."""
    count = number(count)
    steps = shaped(ops.TensorRange()(build.ints(0), count, build.ints(1)), ops.sizes_in(count))
    return build.unsqueeze(steps, range(1, trailing + 1))


def places(x: Value, axis: int) -> Value:
    """The indices along an axis of `x`, shaped to broadcast against it."""
    return iota(length(x, axis), x.rank - 1 - axis % x.rank)


def shaped(y: Value, shape: Iterable[Size]) -> Value:
    """The new value `y`, typed with the sizes that its operator's definition promises and inference misses."""
    shape = tuple(shape)
    if not y.type.shape_may_equal(shape):
        raise InvalidModel(f"the shapes of its inputs do not fit together: {y.type} should be {list(shape)}")
    y.type = y.type.with_shape(shape).refined(y.type)
    return y


def filled(shape: Iterable[Size], value: ArrayLike, dtype: DType, *sources: Value) -> Value:
    shape = tuple(shape)
    return shaped(ops.TensorFill()(build.sizes(shape, *sources), constant(value, dtype)), shape)


def flattened(x: Value, *cuts: int) -> Value:
    """`x` with the axes between neighbouring `cuts` merged; with no cuts, a vector."""
    edges = (0, *cuts, x.rank)
    return build.reshape(x, [dims.product(x.shape[a:b]) for a, b in itertools.pairwise(edges)])


def per_channel(values: Value, x: Value, axis: int = 1) -> Value:
    """A vector along an axis of `x`, or a single number, shaped to broadcast against it."""
    if values.size == 1:
        return as_scalar(values)
    return build.reshape(values, [*values.shape, *[1] * (x.rank - axis % x.rank - values.rank)])


def offsets(coordinates: Sequence[Value], x: Value) -> Value:
    """Where `coordinates` in the leading axes of `x` lie once those axes are merged. They broadcast."""
    offset = coordinates[0]
    for axis, coordinate in enumerate(coordinates[1:], 1):
        offset = offset * length(x, axis) + coordinate
    return offset


def flipped(x: Value, axis: int, wanted: int) -> Value:
    return ops.TensorReverse((axis,))(x) if wanted else x


def total(x: Value, axes: Iterable[int]) -> Value:
    """The sum along `axes`, which are dropped."""
    axes = tuple(axes)
    return build.squeeze(build.reduce(ops.ReduceFunc.SUM, x, axes), axes) if axes else x


def _comparison(op: ops.Comparison) -> Callable[[Value, Value | ArrayLike], Value]:
    return lambda a, b: op(a, build.as_value(b, a))


less, greater = _comparison(ops.EltwiseLess()), _comparison(ops.EltwiseGreater())
equal, unequal = _comparison(ops.EltwiseEqual()), _comparison(ops.EltwiseNotEqual())
at_least = _comparison(ops.EltwiseGreaterEqual())


def in_float32(handler: F) -> F:
    """Compute float16 in float32, for a formula whose inner steps would round or overflow."""

    @functools.wraps(handler)
    def widened(*inputs: Value | None, **attributes: Any) -> Any:
        if not any(x and x.dtype is DType.FLOAT16 for x in inputs):
            return handler(*inputs, **attributes)
        wide = (build.cast(x, DType.FLOAT32) if x and x.dtype is DType.FLOAT16 else x for x in inputs)
        results = as_list(handler(*wide, **attributes))
        narrow = cast(Value, inputs[0]).dtype is DType.FLOAT16
        results = [build.cast(y, DType.FLOAT16) if narrow and y.dtype.is_float else y for y in results]
        return results if len(results) > 1 else results[0]

    return cast(F, widened)
