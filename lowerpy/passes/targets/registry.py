"""Find the targets that files are written for: each folder here that has a `target.py`."""

import importlib
from pathlib import Path

from lowerpy.errors import InvalidInput
from lowerpy.passes.target import Target

DEFAULTS = {"circle": "onert", "nnpackage": "onert", "tflite": "litert"}


def names() -> list[str]:
    return sorted(path.parent.name for path in Path(__file__).parent.glob("*/target.py"))


def get(target: str | Target) -> Target:
    """The target of this name. A user's own `Target` stands for itself."""
    if isinstance(target, Target):
        return target
    if target not in (known := names()):
        raise InvalidInput(
            f"there is no target named {target!r}; the targets are {', '.join(known)}"
        )
    found: Target = importlib.import_module(f"{__package__}.{target}.target").TARGET
    return found
