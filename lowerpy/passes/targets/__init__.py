"""One folder for each runtime, with its kernels, its faults and its tuning."""

from lowerpy.passes.legalize import fit
from lowerpy.passes.target import Fault, Kernel, Limit, Preferences, Target, runs
from lowerpy.passes.targets.registry import DEFAULTS, get, names

__all__ = [
    "DEFAULTS",
    "Fault",
    "Kernel",
    "Limit",
    "Preferences",
    "Target",
    "fit",
    "get",
    "names",
    "runs",
]
