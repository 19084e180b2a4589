"""An nnpackage: the folder, holding a circle file and a manifest, that onert opens."""

import json
from pathlib import Path

from lowerpy.exporters import flatbuffer
from lowerpy.ir import Model

MODEL_FILE = "model.circle"
MANIFEST = {
    "major-version": "1",
    "minor-version": "2",
    "patch-version": "0",
    "configs": [],
    "models": [MODEL_FILE],
    "model-types": ["circle"],
}


def write(model: Model, folder: Path) -> flatbuffer.Contents:
    """Fill `folder` with the model and its manifest."""
    (folder / "metadata").mkdir(parents=True, exist_ok=True)
    (folder / "metadata" / "MANIFEST").write_text(json.dumps(MANIFEST, indent=2) + "\n")
    with open(folder / MODEL_FILE, "wb") as file:
        return flatbuffer.write(model, file, "circle")
