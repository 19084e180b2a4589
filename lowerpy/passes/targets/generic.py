"""The generic target."""

from lowerpy.passes.targets import litert
from lowerpy.passes.targets.target import Target

TARGET = Target("generic", litert.KERNELS, keeps=litert.TARGET.keeps)
