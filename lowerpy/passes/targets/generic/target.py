"""What both circle and TFLite can say, in forms that LiteRT runs and ONE's compilers import."""

from lowerpy.ir import DType
from lowerpy.passes.legalize import limits
from lowerpy.passes.target import Preferences, Target
from lowerpy.passes.targets.litert import faults, kernels

# luci imports none of these, and each has a rewrite.
_NOT_IN_LUCI = {
    *("Conv3D", "TransposedConv3D", "EmbeddingLookup", "TensorUpdateSlice", "TensorReduce.ALL"),
    *("EltwiseAtan2", "EltwiseBitXor", "EltwiseRightShift", "EltwiseSign"),
}
KERNELS = [
    kernel._replace(names=(name,), limits=kernel.limits + (limits.UNGROUPED,) * (name == "Conv2D"))
    for kernel in kernels.KERNELS
    for name in kernel.names
    if name not in _NOT_IN_LUCI
]

TARGET = Target(
    "generic",
    KERNELS,
    *kernels.LIMITS,
    keeps=lambda node, is_made_for_it: True,
    empty_limits=(kernels.NO_EMPTY_UNSTACK,),
    faults=[fault for fault in faults.FAULTS if fault.rules],
    prefers=Preferences(activations=(DType.INT8, DType.UINT8, DType.INT16)),
)
