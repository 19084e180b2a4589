"""The onert target."""

from lowerpy.passes.targets import litert
from lowerpy.passes.targets.target import Target

TARGET = Target("onert", litert.KERNELS, keeps=litert.TARGET.keeps)
