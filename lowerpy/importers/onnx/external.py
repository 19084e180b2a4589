"""Find the weights that a model keeps in other files."""

import os
from pathlib import Path

from lowerpy.errors import InvalidModel
from lowerpy.files import map_file
from lowerpy.importers.onnx.proto import TensorProto


class ExternalData:
    """Maps each file once, and only files that belong to the model."""

    def __init__(self, model_path: Path) -> None:
        self._folder = model_path.parent
        # A Hugging Face cache links the model and its data into one folder of blobs elsewhere.
        self._allowed = (self._folder.resolve(), model_path.resolve().parent)
        self._files: dict[str, memoryview] = {}

    @property
    def paths(self) -> list[Path]:
        """The files read so far."""
        return [self._folder / location for location in self._files]

    def read(self, tensor: TensorProto, size: int) -> memoryview:
        """The `size` bytes of `tensor`."""
        entries = {entry.key: entry.value for entry in tensor.external_data}
        location = entries.get("location", "")
        try:
            offset, length = int(entries.get("offset", 0)), int(entries.get("length", 0)) or size
        except ValueError:
            raise InvalidModel(
                "the offset or length of its external data is not a number"
            ) from None
        if location not in self._files:
            self._files[location] = memoryview(map_file(self._locate(location)))
        file = self._files[location]
        if not 0 <= offset <= offset + length <= len(file):
            raise InvalidModel(
                f"its external data {location!r} is too short: it has {len(file)} bytes, "
                f"and the tensor takes {length} from offset {offset}"
            )
        return file[offset : offset + length]

    def _locate(self, location: str) -> Path:
        if not location or "\0" in location:
            raise InvalidModel("its external data has no usable file name")
        path = Path(os.path.realpath(self._folder / location))
        if not any(path.is_relative_to(folder) for folder in self._allowed):
            raise InvalidModel(f"its external data {location!r} is outside the model's folder")
        if not os.path.isfile(path):
            raise InvalidModel(f"its external data {location!r} is missing from {self._allowed[0]}")
        return path
