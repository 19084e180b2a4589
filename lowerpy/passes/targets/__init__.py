"""What each runtime runs, and the pass that rewrites a model until it fits."""

import importlib

from lowerpy.errors import InvalidInput
from lowerpy.passes.targets.target import Kernel, Limit, Target, runs

__all__ = ["NAMES", "Kernel", "Limit", "Target", "get", "runs"]

NAMES = ("onert", "litert", "generic")


def get(name: str) -> Target:
    if name not in NAMES:
        raise InvalidInput(f"there is no target named {name!r}; the targets are {', '.join(NAMES)}")
    target: Target = importlib.import_module(f"{__name__}.{name}").TARGET
    return target
