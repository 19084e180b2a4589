"""The cpu back end of onert 0.1.0."""

from lowerpy.ir import DType, Node, ops
from lowerpy.passes.legalize import limits
from lowerpy.passes.target import Preferences, Target
from lowerpy.passes.targets.generic.portable import TARGET as PORTABLE
from lowerpy.passes.targets.onert import empty, faults, kernels, scales, tuning


def _stays_in_integers(node: Node, target: Target) -> bool:
    """Fitting finds integer forms for int8 through uint8, and for some ops without a kernel."""
    return target.has(node.op, "qu8") or isinstance(
        node.op, ops.TransposedConv2D | ops.ReLU | ops.ReLU6
    )


TARGET = Target(
    "onert",
    kernels.KERNELS,
    *limits.COMMON,
    limits.DENSE,
    scales.NOT_TOO_SMALL,
    rank=6,
    interface=kernels.EVERY,
    fallback=PORTABLE,
    empty_limits=empty.LIMITS,
    faults=faults.FAULTS,
    tuning=(tuning.PASS,),
    runtime="onert",
    # onert's int8 convolution is several times slower than its uint8 one.
    prefers=Preferences(DType.UINT8, integer=_stays_in_integers),
    largest_file=2**31 - 1,
)
