"""Run a model, in the reference interpreter or on a real runtime."""

import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from lowerpy.errors import InvalidInput
from lowerpy.files import PathLike
from lowerpy.importers import load
from lowerpy.ir import Array, Model
from lowerpy.ir.interpreter import Interpreter


def run(model: Model | PathLike, inputs: Any, *, runtime: str = "numpy") -> dict[str, Array]:
    """Run a model or a file on inputs, given in order or by name, and return the outputs by name, in order.

    runtime: "numpy", "litert", "litert-builtin" (without XNNPACK), "onert" or "onnxruntime".
    """
    from lowerpy.tools import runtimes

    if runtime == "onnxruntime":
        if isinstance(model, Model):
            raise InvalidInput("onnxruntime runs only ONNX files")
        given = {k: np.asarray(x) for k, x in inputs.items()} if isinstance(inputs, Mapping) else list(inputs)
        return dict(runtimes.call(runtime, Path(model), [(None, given)])[0][0])
    loaded = model if isinstance(model, Model) else load(model)
    graph = loaded.main
    ordered: Sequence[Any] = [inputs[x.name] for x in graph.inputs] if isinstance(inputs, Mapping) else inputs
    arrays = [np.asarray(x) for x in ordered]
    if runtime == "numpy":
        results = Interpreter().run(graph, arrays)
    else:
        with tempfile.TemporaryDirectory() as folder:
            readable = ("circle", "tflite") if runtime == "onert" else ("tflite",)
            if isinstance(model, Model) or loaded.format not in readable:
                from lowerpy.tools.convert import convert

                convert(loaded, model := Path(folder) / f"model.{readable[0]}", optimize=False)
            results = [y for _, y in runtimes.call(runtime, Path(model), [(None, arrays)])[0][0]]
        results = [y.reshape(()) if v.type.shape == () else y for v, y in zip(graph.outputs, results)]
    outputs: dict[str, Array] = {}
    for index, (name, y) in enumerate(zip(graph.output_names, results)):
        outputs[name if name and name not in outputs else f"{name or 'output'}_{index}"] = y
    return outputs
