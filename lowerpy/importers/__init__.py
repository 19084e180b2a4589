"""Read TFLite, circle and ONNX files into the IR."""

from lowerpy.importers.loading import (
    load as load,
    model_file as model_file,
    require_unchanged as require_unchanged,
)
