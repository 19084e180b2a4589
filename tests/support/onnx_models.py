"""Make small ONNX models, and hold their import against onnxruntime."""

import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
import onnxruntime
from ai_edge_litert.interpreter import Interpreter
from onnx import helper, numpy_helper
from support.graphs import assert_close, interpret

import lowerpy
from lowerpy.ir.verifier import verify

MICROSOFT = "com.microsoft"
IR_VERSION = 10
onnxruntime.set_default_logger_severity(4)


class Fed(NamedTuple):
    """A graph input. `dynamic` are the axes whose length the dynamic form of the
    model leaves open.
    """

    array: np.ndarray
    dynamic: tuple[int, ...]


def fed(array, *dynamic):
    return Fed(np.asarray(array), dynamic)


def free(array):
    """An input whose every axis may be dynamic."""
    return fed(array, *range(np.ndim(array)))


class Call(NamedTuple):
    """One node. An operand is a `Fed`, a constant, or None; a Python list is int64."""

    operator: str
    operands: list
    attributes: dict = {}
    opset: int = 21
    outputs: int = 1
    tolerance: float = 1e-4
    steps: int = 0

    @property
    def feeds(self):
        return [x.array for x in self.operands if isinstance(x, Fed)]

    def model(self, dynamic=False):
        domain, _, operator = self.operator.rpartition(".")
        names = ["" if x is None else f"x{index}" for index, x in enumerate(self.operands)]
        inputs, weights = [], []
        for name, x in zip(names, self.operands):
            if isinstance(x, Fed):
                shape = [
                    None if dynamic and a in x.dynamic else n for a, n in enumerate(x.array.shape)
                ]
                inputs.append(
                    helper.make_tensor_value_info(
                        name, helper.np_dtype_to_tensor_dtype(x.array.dtype), shape
                    )
                )
            elif x is not None:
                weights.append(
                    numpy_helper.from_array(
                        np.asarray(x, np.int64 if isinstance(x, list) else None), name
                    )
                )
        results = [f"y{index}" for index in range(self.outputs)]
        attributes = {name: value for name, value in self.attributes.items() if value is not None}
        node = helper.make_node(operator, names, results, domain=domain, **attributes)
        graph = helper.make_graph(
            [node], "test", inputs, [onnx.ValueInfoProto(name=y) for y in results], weights
        )
        opsets = [helper.make_opsetid("", self.opset), helper.make_opsetid(MICROSOFT, 1)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION)

    def __repr__(self):
        operands = (x.array if isinstance(x, Fed) else x for x in self.operands)
        shown = [
            f"{x.dtype}{list(x.shape)}" if isinstance(x, np.ndarray) and x.size > 6 else x
            for x in operands
        ]
        return f"{self.operator}-{self.opset} {shown} {self.attributes}"


def parsed(text, opset=21, domains=()):
    """A model from ONNX's text syntax, which needs no header here."""
    opsets = ", ".join([f'"": {opset}', *(f'"{domain}": 1' for domain in domains)])
    return onnx.parser.parse_model(f"<ir_version: {IR_VERSION}, opset_import: [{opsets}]>\n{text}")


def imported(model, **options):
    """The IR of a model, or of a file's bytes."""
    from lowerpy.importers.onnx import read

    content = model if isinstance(model, bytes) else model.SerializeToString()
    result = read(content, Path("model.onnx"), options.pop("input_shapes", {}), **options)
    verify(result)
    return result


def on_onnxruntime(model, feeds):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    source = str(model) if isinstance(model, Path) else model.SerializeToString()
    session = onnxruntime.InferenceSession(source, options)
    return session.run(
        None, {slot.name: x for slot, x in zip(session.get_inputs(), feeds, strict=True)}
    )


def on_litert(model, feeds):
    """Convert an IR model and run it in this process, which is quick enough for
    thousands of cases.
    """
    with tempfile.TemporaryDirectory() as folder:
        lowerpy.convert(model, path := Path(folder) / "model.tflite")
        runtime = Interpreter(model_content=path.read_bytes(), num_threads=1)
    slots = list(zip(runtime.get_input_details(), feeds, strict=True))
    for slot, x in slots:
        if tuple(slot["shape"]) != x.shape:
            runtime.resize_tensor_input(slot["index"], x.shape, strict=True)
    runtime.allocate_tensors()
    for slot, x in slots:
        if x.size:
            runtime.set_tensor(slot["index"], x)
    runtime.invoke()
    return [
        runtime.get_tensor(slot["index"])
        if slot["shape"].all()
        else np.zeros(slot["shape"], slot["dtype"])
        for slot in runtime.get_output_details()
    ]


def assert_typed_as(model, expected):
    """The importer may leave a size open, but may not claim a wrong one."""
    for value, array in zip(model.main.outputs, expected, strict=True):
        assert value.dtype.numpy == array.dtype
        assert value.type.shape_may_equal(array.shape), f"{value} cannot hold {array.shape}"


def check(model, *feed_sets, **closeness):
    """The import agrees with onnxruntime, in the interpreter and on LiteRT. Gives the IR."""
    result = imported(model)
    for feeds in feed_sets:
        feeds = [np.asarray(x) for x in feeds]
        expected = on_onnxruntime(model, feeds)
        assert_typed_as(result, expected)
        assert_close(interpret(result, feeds), expected, **closeness)
        assert_close(on_litert(result, feeds), expected, **closeness)
    return result
