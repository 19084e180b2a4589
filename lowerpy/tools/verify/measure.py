"""How far two tensors are apart, and how far they may be."""

from collections.abc import Iterable
from enum import Enum
from typing import NamedTuple

import numpy as np

from lowerpy.ir import Array, DType, Node, Value, ops
from lowerpy.ir.interpreter import real_numbers
from lowerpy.tools.fidelity import MASKED, Fidelity

# Below this, a tensor's largest magnitude is too near zero to measure errors by.
LEAST_SCALE = 1e-3
# A part of a tensor may err by this many tolerances of its own scale.
PART_SLACK = 4
# A slice is a part if it has this many elements, and a band if a gap of this many bits is above it.
_LEAST_PART, _GAP_BITS = 4, 8
_NO_EXPONENT = 2**12
_HALF_MAX = float(np.finfo(np.float16).max)


class Precision(float, Enum):
    """How finely something is computed: the error allowed, as a share of the scale."""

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
    """The worst `error` in a tensor, the one `allowed` there, and the `share` of elements past it.

    `mismatch` is a reason to fail that these numbers do not show, and `doubt` one why they prove
    nothing. `where` names the call, and `fidelity` covers all calls.
    """

    name: str
    error: float
    allowed: float
    share: float = 0
    mismatch: str = ""
    doubt: str = ""
    where: str = ""
    fidelity: Fidelity | None = None

    @property
    def differs(self) -> bool:
        return bool(self.mismatch) or self.error > self.allowed

    @property
    def ok(self) -> bool:
        return not (self.differs or self.doubt)

    def __str__(self) -> str:
        text = f"off by {self.error:.3g}"
        if self.allowed < np.inf:
            text += f" (allowed {self.allowed:.3g})"
        if self.differs:
            text += f", in {self.share * 100:.3g}% of its elements"
        place = f", {self.where}" if self.where and not self.ok else ""
        parts = (self.mismatch or text) + place, self.fidelity, self.doubt
        return "; ".join(str(part) for part in parts if part)


def difference(
    name: str, expected: Array, found: Array, tolerance: float, least: float | Array = 0
) -> Difference:
    """Real numbers may differ by `tolerance` of their scale, or by `least`; others not at all.

    An element's scale is the tensor's largest magnitude, or a few times its part's if that is less.
    """
    if expected.shape != found.shape or expected.dtype.kind != found.dtype.kind:
        described = (f"{x.dtype}{list(x.shape)}" for x in (found, expected))
        return Difference(name, np.inf, 0, 1, ", not ".join(described))
    if expected.dtype.hasobject:
        share = float(np.mean(expected != found)) if expected.size else 0
        return Difference(name, np.inf if share else 0, 0, share, "other text" * bool(share))
    apart, allowed = errors(expected, found), np.asarray(least, np.float64)
    if expected.dtype.kind in "fc" and tolerance:
        sizes = magnitudes(expected)
        scale: Array | np.float64 = np.float64(sizes.max(initial=0))
        # The parts matter only to an error that the least of them would not allow.
        if apart.max(initial=0) > max(tolerance * LEAST_SCALE, allowed.min(initial=np.inf)):
            scale = np.minimum(scale, PART_SLACK * by_part(sizes, sizes).astype(np.float64))
        else:
            scale = np.float64(peak(expected))
        allowed = np.maximum(tolerance * np.maximum(scale, LEAST_SCALE), allowed)
    if not apart.size:
        return Difference(name, 0, 0)
    allowed = np.broadcast_to(allowed, apart.shape)
    beyond = apart > allowed
    worst = np.argmax(apart * beyond if beyond.any() and apart.max() < np.inf else apart)
    share = float(beyond.mean())
    return Difference(name, float(apart.flat[worst]), float(allowed.flat[worst]), share)


def errors(expected: Array, found: Array) -> Array:
    """Each element's distance: 0 for the same NaN or infinity, and infinite for another."""
    differs = expected != found
    if expected.dtype.kind not in "fc":  # Large integers that differ may be equal as floats.
        return np.asarray(np.maximum(np.abs(expected.astype(np.float64) - found), differs))
    with np.errstate(all="ignore"):
        apart = np.asarray(np.abs(expected - found))
    if (odd := np.isnan(apart)).any():
        differs &= ~(np.isnan(expected) & np.isnan(found))
        apart = np.where(odd, np.where(differs, np.inf, 0), apart)
    return apart


def magnitudes(x: Array) -> Array:
    return np.asarray(np.where(np.isfinite(x), np.abs(x), 0))


def peak(x: Array) -> float:
    """The largest magnitude, apart from infinities and the huge numbers that stand for them."""
    sizes = np.abs(x)
    return float(np.max(sizes, initial=0, where=sizes < -MASKED) or magnitudes(x).max(initial=0))


def by_part(values: Array, sizes: Array) -> Array:
    """For each element, the largest of `values` in the least of the parts that it belongs to.

    The parts are the slices along each axis, such as a detector's scores beside its coordinates,
    and the bands of `sizes` that wide gaps set apart, such as logits beside a mask.
    """
    exponents = np.where(sizes > 0, np.frexp(sizes)[1], _NO_EXPONENT)
    # Zeros go with the least of the others, or with 1 if those are all huge.
    exponents = np.where(sizes > 0, exponents, min(exponents.min(), 0))
    lowest = exponents.min()
    present = np.flatnonzero(np.bincount(np.ravel(exponents - lowest))) + lowest
    found = np.full(values.shape, values.max())
    for start in present[1:][np.diff(present) > _GAP_BITS][::-1]:
        below = exponents < start
        found[below] = values[below].max()
    return np.asarray(np.minimum(found, by_slice(values)))


def by_slice(values: Array) -> Array:
    """For each element, the least of the largest values of the slices through it."""
    found = np.asarray(values.max(initial=0))
    for axis, length in enumerate(values.shape):
        if length > 1 and values.size >= _LEAST_PART * length:
            others = tuple(other for other in range(values.ndim) if other != axis)
            found = np.minimum(found, values.max(others, keepdims=True))
    return found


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


def stored_behind(value: Value) -> Value:
    """The quantized value that this one only dequantizes, relabels or moves, or else itself."""
    x = value
    while not x.quant and x.node and x.node.inputs and x.node.inputs[0]:
        op = x.node.op
        if not (isinstance(op, ops.Dequantize | ops.TensorReinterpret) or op.only_moves):
            break
        x = x.node.inputs[0]
    return x if x.quant and not x.is_constant else value
