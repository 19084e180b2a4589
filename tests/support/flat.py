"""Make, open and run TFLite and circle files with their makers' bindings, not with our own code."""

import io
import runpy
import tempfile
from pathlib import Path

import numpy as np
from ai_edge_litert import schema_py_generated
from circle_schema.v0_10 import circle

from lowerpy.exporters.flatbuffer import write
from lowerpy.tools import runtimes

MODELS = Path(__file__).parents[2] / "models"
_BUILTINS = {number: name for name, number in vars(circle.BuiltinOperator.BuiltinOperator).items()}


class File(runpy.run_path(str(MODELS / "tflite_builder.py"))["File"]):
    """The examples' builder, on the bindings that have circle's and LiteRT's newest tables."""

    def __init__(self, format="tflite"):
        self.format = format
        if format == "circle":
            self.identifier, self.version = b"CIR0", 0
        super().__init__()

    def binding(self, name, suffix=""):
        module = schema_py_generated if self.format == "tflite" else getattr(circle, name)
        return getattr(module, name + suffix)


def written(model, format="tflite"):
    """The writer's output, with no pass before it."""
    write(model, file := io.BytesIO(), format)
    return file.getvalue()


def unpacked(content):
    root = circle.Model.ModelT if content[4:8] == b"CIR0" else schema_py_generated.ModelT
    return root.InitFromPackedBuf(content, 0)


def operators(content, versions=False):
    """The builtin names of every subgraph's operators, in one string."""
    root = unpacked(content)
    codes = [
        root.operatorCodes[op.opcodeIndex] for graph in root.subgraphs for op in graph.operators
    ]
    return " ".join(_BUILTINS[code.builtinCode] + f"/{code.version}" * versions for code in codes)


def run_file(content, arrays, runtime="litert-builtin", calls=1):
    """The outputs of the last of `calls` calls."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / ("model.circle" if content[4:8] == b"CIR0" else "model.tflite")
        path.write_bytes(content)
        outputs, _ = runtimes.call(runtime, path, [(None, list(map(np.asarray, arrays)))] * calls)[
            -1
        ]
    return [array for _, array in outputs]
