"""Generated C++."""

from lowerpy.passes.targets.native.kernels import KERNELS as KERNELS, target as target
