"""Read the operands of ONNX nodes: optional ones, constant ones, bounds and counts."""

import functools
from collections.abc import Sequence
from typing import Any, cast

from lowerpy.errors import NotKnown, Unsupported
from lowerpy.importers.onnx.registry import F, Ints
from lowerpy.ir import Array, DType, Value, build
from lowerpy.ir.build import as_index, as_scalar, length
from lowerpy.ir.dims import ENDLESS
from lowerpy.ir.folding import folded

INDEX = DType.INT32
MAX_PARTS = 4096


def limited(count: int, what: str) -> int:
    """A count of parts that each take nodes, which a small file could make enormous."""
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
    return (
        attribute if (x := given(x)) is None else tuple(map(int, known(x, what).ravel().tolist()))
    )


def as_bound(x: Value) -> Value:
    """`as_index` for numbers that may be past int32, as "no limit" is. Those saturate."""
    are_sizes = x.contents is not None and x.contents.dtype == object and None not in x.entries()
    if x.dtype.is_float:
        largest = ENDLESS if x.dtype is DType.FLOAT64 else 2**31 - 128  # ENDLESS is no float32.
        x = build.clip(build.cast(x, DType.FLOAT32) if x.dtype.bits < 32 else x, -largest, largest)
    elif x.dtype.bounds[1] > ENDLESS and not are_sizes and not x.is_known:
        x = build.clip(x, max(x.dtype.bounds[0], -ENDLESS), ENDLESS)
    return as_index(x)


def per_channel(values: Value, x: Value, axis: int = 1) -> Value:
    """A vector along an axis of `x`, or a single number, shaped to broadcast against it."""
    if values.size == 1:
        return as_scalar(values)
    return build.reshape(values, [*values.shape, *[1] * (x.rank - axis % x.rank - values.rank)])


def offsets(coordinates: Sequence[Value], x: Value) -> Value:
    """Where `coordinates` in the leading axes of `x` lie once those axes are merged.

    They broadcast.
    """
    offset = coordinates[0]
    for axis, coordinate in enumerate(coordinates[1:], 1):
        offset = offset * length(x, axis) + coordinate
    return offset


def in_float32(handler: F) -> F:
    """Compute float16 in float32, for a formula whose inner steps would round or overflow."""

    @functools.wraps(handler)
    def widened(*inputs: Value | None, **attributes: Any) -> Any:
        if not any(x and x.dtype is DType.FLOAT16 for x in inputs):
            return handler(*inputs, **attributes)
        results = build.keeping_float16(functools.partial(handler, **attributes), *inputs)
        return results if len(results) > 1 else results[0]

    return cast(F, widened)
