"""The file beside a model that holds the first values of its state."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from lowerpy.ir import Array


def path_beside(model: Path) -> Path:
    return model.with_name(f"{model.name}.state.npz")


def write(model: Path, state: Mapping[str, "Array"]) -> list[str]:
    """Store the values unless all are zero, and return the notes on that."""
    from lowerpy.tools.npz import write_arrays

    path = path_beside(model)
    if not any(array.any() for array in state.values()):
        path.unlink(missing_ok=True)  # An earlier conversion's would mislead.
        return ["the state starts as zeros"]
    write_arrays(path, state)
    return [f"the state's first values are in {path.name}"]
