"""Functions that NumPy lacks."""

from typing import Any

import numpy as np

from lowerpy.ir.types import Array

# Past this, erf and the fit below are exactly 1 in float32, which GELU needs to reach 0.
ERF_FLAT = 4.25
# A minimax fit of atanh(erf(x)) / x as a polynomial in x * x on [0, 4], highest power first.
_ERF_COEFFICIENTS = (
    1.58956332e-07,
    -5.98563824e-06,
    8.97123351e-05,
    -0.00062571904,
    -0.000184384189,
    0.102765482,
    1.12837971,
)


def sigmoid(x: Array) -> Any:
    return 1 / (1 + np.exp(-x))


def erf_as_tanh_argument(x: Any) -> Any:
    """y such that tanh(y) = erf(x), for an array or a value within +-ERF_FLAT."""
    square = x * x
    total = square * _ERF_COEFFICIENTS[0]
    for coefficient in _ERF_COEFFICIENTS[1:-1]:
        total = (total + coefficient) * square
    return (total + _ERF_COEFFICIENTS[-1]) * x


def erf(x: Array) -> Any:
    return np.tanh(erf_as_tanh_argument(np.clip(x, -ERF_FLAT, ERF_FLAT)))
