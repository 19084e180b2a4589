"""The real runtimes. Adding one takes a row here and a file in `drivers`."""

import io
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import NamedTuple

from lowerpy.ir import DType, Graph, Model, TensorType, Value
from lowerpy.tools.runtimes.onnx_options import onnx_options


class Runtime(NamedTuple):
    """What the tools need to know of a runtime."""

    module: str  # Imported in the worker and handed to the driver.
    driver: str
    reads: tuple[str, ...]
    target: str = ""  # What a model in another format is converted for.
    options: Callable[[Path], dict[str, object]] = lambda path: {}  # The driver's, for a file.
    has_signatures: bool = False
    gives_inner: bool = False
    resizes: bool = False  # Even an input that the file declares as fixed.
    scalars_are_vectors: bool = False
    half_precision: bool = False  # It may compute float32 operators in float16.
    error_lines: int = 1  # How many of its last lines of output hold the cause of a failure.
    install: str = "pip install 'lowerpy[verify]'"


@cache
def _float_circle() -> bytes:
    """The smallest file with a float input."""
    from lowerpy.exporters import flatbuffer

    x, file = Value(TensorType(DType.FLOAT32, (1,)), "x"), io.BytesIO()
    flatbuffer.write(Model(Graph([x], [x + x], output_names=["y"])), file, "circle")
    return file.getvalue()


_LITERT = Runtime(
    "ai_edge_litert.interpreter",
    "litert",
    ("tflite",),
    "litert",
    has_signatures=True,
    gives_inner=True,
    resizes=True,
)
_GPU = Runtime("ai_edge_litert.compiled_model", "gpu", ("tflite",), "gpu", scalars_are_vectors=True)
RUNTIMES = {
    "litert": _LITERT,
    "litert-builtin": _LITERT._replace(options=lambda path: {"xnnpack": False}),
    "gpu": _GPU,
    "gpu-only": _GPU._replace(options=lambda path: {"alone": True}),
    "gpu-float16": _GPU._replace(options=lambda path: {"half": True}, half_precision=True),
    "micro": Runtime(
        "tflite_micro.python.tflite_micro.runtime",
        "micro",
        ("tflite",),
        "micro",
        scalars_are_vectors=True,
        error_lines=3,
        install="pip install tflite-micro",
    ),
    "onert": Runtime(
        "onert.native.libnnfw_api_pybind",
        "onert",
        ("circle", "tflite"),
        "onert",
        options=lambda path: {"spare": _float_circle()},
        scalars_are_vectors=True,
        error_lines=2,
    ),
    "onnxruntime": Runtime(
        "onnxruntime", "onnxruntime", ("onnx",), options=onnx_options, gives_inner=True
    ),
}
