"""Write arrays to a .npz file under any names."""

import zipfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from lowerpy.files import replacing
from lowerpy.ir import Array


def write_arrays(path: Path, arrays: Mapping[str, Array]) -> None:
    """numpy.savez takes the names as keywords, so it cannot store a tensor named "file"."""
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                np.save(member, array.astype(bytes) if array.dtype.hasobject else array)
