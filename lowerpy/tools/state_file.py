"""The file beside a model that holds the first values of its state."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from lowerpy.files import replacing

if TYPE_CHECKING:
    from lowerpy.ir import Array


def path_beside(model: Path) -> Path:
    return model.with_name(f"{model.name}.state.npz")


def write(model: Path, state: Mapping[str, "Array"]) -> list[str]:
    """Store the values unless all are zero, and return the notes on that."""
    import zipfile

    import numpy as np

    path = path_beside(model)
    if not any(array.any() for array in state.values()):
        path.unlink(missing_ok=True)  # An earlier conversion's would mislead.
        return ["the state starts as zeros"]
    # np.savez takes some names for its own arguments.
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in state.items():
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as entry:
                np.lib.format.write_array(entry, array, allow_pickle=False)
    return [f"the state's first values are in {path.name}"]
