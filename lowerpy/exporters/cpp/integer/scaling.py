"""Scales and zero points as the integer kernels take them."""

import numpy as np
from numpy.typing import ArrayLike

from lowerpy.exporters.native.memory import View, braces
from lowerpy.exporters.native.program import Program
from lowerpy.ir import Activation, Array, TensorType, Value
from lowerpy.ir.quantization import fixed_point, stored_bounds

LANES = 16  # In the widest vector.


def scale(x: Value | TensorType) -> float:
    assert x.quant
    return float(x.quant.scale.item())


def zero(x: Value | TensorType) -> int:
    assert x.quant
    return int(x.quant.zero_point.flat[0])


def padded(program: Program, data: Array, spare: int | None = None) -> View:
    """A constant with room after it for a vector to read into: by default, to a whole vector."""
    spare = -data.size % LANES if spare is None else spare
    return program.table(np.pad(data.ravel(), (0, spare)))


def scaling(
    program: Program,
    factors: ArrayLike,
    y: Value | TensorType,
    activation: Activation | None = None,
    wide: bool = False,
) -> str:
    """The kernels' `Scaling`. With `wide`, sums are rounded as those of 64 bits are."""
    per_channel = np.size(factors) > 1
    multipliers, shifts = fixed_point(factors if per_channel else np.full(LANES, factors))
    arrays = padded(program, multipliers.astype(np.int32)), padded(program, shifts.astype(np.int8))
    bounds = stored_bounds(y, activation and activation.value)
    return braces([*arrays, per_channel, wide, zero(y), *bounds])


def rescaled(expression: str, factor: float) -> str:
    """C++ for an int32 expression times a real factor."""
    multiplier, shift = fixed_point(factor)
    return f"integer::rescale<std::int32_t>({expression}, {multiplier}, {shift})"


def stored(
    expression: str, y: Value | TensorType, bounds: tuple[float, float] | None = None
) -> str:
    """C++ for the stored value that lies `expression` steps from y's zero point."""
    low, high = stored_bounds(y, bounds)
    return f"integer::bounded<std::int32_t>({expression} + {zero(y)}, {low}, {high})"
