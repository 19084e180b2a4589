"""TFLite Micro's kernels, in the forms that Vela maps to an Ethos-U."""

from lowerpy.ir import DType
from lowerpy.passes import schedule
from lowerpy.passes.target import Preferences, Target
from lowerpy.passes.targets.micro import kernels

TARGET = Target(
    "micro",
    kernels.KERNELS,
    *kernels.LIMITS,
    format="tflite",
    prefers=Preferences(activations=(DType.INT8, DType.UINT8, DType.INT16)),
    fixed_shapes=True,
    finishing=(schedule.PASS,),
)
