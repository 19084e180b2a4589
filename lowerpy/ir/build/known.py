"""Make constants, and ask what is known of a value before a run."""

from typing import Any

import numpy as np

from lowerpy.errors import NotKnown
from lowerpy.ir.dims import ENDLESS
from lowerpy.ir.types import Array, DType
from lowerpy.ir.value import Value, constant


def ints(values: Any) -> Value:
    """An int32 constant, the type that every reader takes for shapes and indices.

    Larger numbers saturate.
    """
    return constant(
        np.minimum(np.maximum(np.asarray(values, np.int64), -ENDLESS), ENDLESS), DType.INT32
    )


def static_size(x: Value, axis: int) -> int:
    """The length of an axis that has to be fixed."""
    if not isinstance(size := x.shape[axis], int):
        raise NotKnown(f"axis {axis} of {x} is not fixed; pin it with --input-shape")
    return size


def all_constant(*values: Value | None) -> bool:
    """Whether each value that is present is a plain constant, whose `data` are its real numbers."""
    return all(x is None or (x.is_constant and not x.quant and not x.encoded) for x in values)


def scalar(x: Value) -> Any:
    """The number in a known, unquantized value of one element, or None."""
    return x.data.item() if x.is_known and not x.quant and x.size == 1 else None


def per_channel(value: Value, x: Value, axis: int = -1) -> Array | None:
    """A plain constant as one number for each channel of `x`, if it broadcasts so and only so."""
    if (
        not all_constant(value)
        or value.rank > x.rank
        or not isinstance(channels := x.shape[axis], int)
    ):
        return None
    shape = (1,) * (x.rank - value.rank) + value.shape
    if value.size != shape[axis] or value.size not in (1, channels):
        return None
    return np.broadcast_to(value.data.reshape(-1), channels)
