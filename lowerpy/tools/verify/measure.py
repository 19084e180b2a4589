"""How far two tensors are apart, and how far they may be."""

from collections.abc import Iterable
from enum import Enum
from typing import NamedTuple

import numpy as np

from lowerpy.ir import Array, DType, Node, Value
from lowerpy.ir.interpreter import real_numbers

# Below this, a tensor's largest magnitude is too near zero to measure errors by.
LEAST_SCALE = 1e-3
_HALF_MAX = float(np.finfo(np.float16).max)


class Precision(float, Enum):
    """How finely something is computed: the error allowed, as a share of a tensor's largest
    magnitude.
    """

    FLOAT32 = 1e-3
    FLOAT16 = 1e-2
    # Integer kernels round differently from one runtime to the next, and the steps add up over the
    # layers.
    QUANTIZED = 8e-2

    @staticmethod
    def of(nodes: Iterable[Node]) -> "Precision":
        """The coarsest among the nodes' own computations."""
        return max(map(_precision, nodes), default=Precision.FLOAT32)


def _precision(node: Node) -> Precision:
    if all(x.is_known for x in node.operands):  # Unpacking a weight is exact.
        return Precision.FLOAT32
    in_bytes = any(x.dtype in (DType.INT8, DType.UINT8) and x.node for x in node.operands)
    # These are imported as float operators, though their own runtime rounds their data to bytes.
    rounds_inside = node.origin and node.origin.operator in ("DynamicQuantizeLSTM", "QAttention")
    if node.is_quantized or in_bytes or rounds_inside:
        return Precision.QUANTIZED
    is_half = any(y.dtype in (DType.FLOAT16, DType.BFLOAT16) for y in node.outputs)
    return Precision.FLOAT16 if is_half else Precision.FLOAT32


class Difference(NamedTuple):
    """The largest `error` in a tensor and the one `allowed`, and the `share` of elements that are
    past that.

    `mismatch` says what differs where the elements cannot be compared at all.
    """

    name: str
    error: float
    allowed: float
    share: float = 0
    mismatch: str = ""

    @property
    def ok(self) -> bool:
        return self.error <= self.allowed

    def __str__(self) -> str:
        if self.mismatch:
            return self.mismatch
        spread = "" if self.ok else f", in {self.share * 100:.3g}% of its elements"
        return f"off by {self.error:.3g} (allowed {self.allowed:.3g}){spread}"


def difference(
    name: str, expected: Array, found: Array, tolerance: float, step: float = 0
) -> Difference:
    """Real numbers may differ by `tolerance` of the largest magnitude or by `step`; others not at
    all.
    """
    if expected.shape != found.shape or expected.dtype.kind != found.dtype.kind:
        described = (f"{x.dtype}{list(x.shape)}" for x in (found, expected))
        return Difference(name, np.inf, 0, 1, ", not ".join(described))
    allowed = step
    if expected.dtype.kind in "fc":
        scale = np.abs(expected).max(initial=LEAST_SCALE, where=np.isfinite(expected))
        allowed = max(tolerance * float(scale), step)
    differs = expected != found
    if not differs.any():
        return Difference(name, 0, allowed)
    if expected.dtype.hasobject:
        return Difference(name, np.inf, 0, float(differs.mean()), "other text")
    with np.errstate(all="ignore"):
        if expected.dtype.kind in "fc":
            errors = np.where(
                differs & ~(np.isnan(expected) & np.isnan(found)), np.abs(expected - found), 0
            )
        else:  # Large integers that differ may be equal as floats.
            errors = np.maximum(np.abs(expected.astype(np.float64) - found), differs)
    error = float(errors.max())
    return Difference(
        name, np.inf if np.isnan(error) else error, allowed, float(np.mean(~(errors <= allowed)))
    )


def comparable(first: Value, a: Array, second: Value, b: Array) -> tuple[Array, Array]:
    """The two tensors in real numbers.

    ONNX keeps scales apart from the integers, so one's may serve both.
    """
    if first.dtype is second.dtype and bool(first.quant) != bool(second.quant):
        first = second = first if first.quant else second
    a, b = real_numbers(first, a), real_numbers(second, b)
    if (first.dtype is DType.FLOAT16) != (
        second.dtype is DType.FLOAT16
    ) and a.dtype.kind == b.dtype.kind == "f":
        # What overflows in half floats, as a masked score does, stays finite once it is widened.
        a, b = (np.asarray(np.clip(x, -_HALF_MAX, _HALF_MAX)) for x in (a, b))
    return a, b


def step_of(*values: Value) -> float:
    """The coarsest step in which the values are stored, or 0 if none is quantized."""
    return max((float(value.quant.scale.max()) for value in values if value.quant), default=0)
