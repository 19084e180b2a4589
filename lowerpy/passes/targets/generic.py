"""What both circle and TFLite can say, in forms that LiteRT runs and ONE's compilers import."""

from lowerpy.passes.targets import limits, litert
from lowerpy.passes.targets.target import Target

# luci imports none of these, and each has a rewrite.
_NOT_IN_LUCI = {
    *("Conv3D", "TransposedConv3D", "EmbeddingLookup", "TensorUpdateSlice", "TensorReduce.ALL"),
    *("EltwiseAtan2", "EltwiseBitXor", "EltwiseRightShift", "EltwiseSign"),
}
KERNELS = [
    kernel._replace(names=(name,), limits=kernel.limits + (limits.UNGROUPED,) * (name == "Conv2D"))
    for kernel in litert.KERNELS
    for name in kernel.names
    if name not in _NOT_IN_LUCI
]

TARGET = Target(
    "generic",
    KERNELS,
    *litert.TARGET.limits,
    keeps=lambda node, format: True,
    empty_limits=litert.TARGET.empty_limits,
    finish=litert.TARGET.finish,
)
