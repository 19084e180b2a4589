"""What both circle and TFLite can say, in forms that LiteRT runs.

A file that its target will not read is written for this one, so that it suits other readers.
"""

from lowerpy.ir import DType
from lowerpy.passes.target import Preferences, Target
from lowerpy.passes.targets.litert import faults, kernels, values

TARGET = Target(
    "generic",
    kernels.KERNELS,
    *kernels.LIMITS,
    keeps=lambda node, is_made_for_it: True,
    faults=[fault for fault in (*values.FAULTS, *faults.FAULTS) if fault.rules],
    prefers=Preferences(activations=(DType.INT8, DType.UINT8, DType.INT16)),
)
