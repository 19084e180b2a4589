"""What we write, as the `tflite` package reads it."""

import numpy as np
import pytest
import tflite
from support.flat import MODELS

import lowerpy


def described(content):
    """Each operator with its tensors' types, shapes, scales and weights."""
    model = tflite.Model.GetRootAs(content)
    graph = model.Subgraphs(0)

    def tensor(index):
        found = graph.Tensors(index)
        quant, data = found.Quantization(), model.Buffers(found.Buffer()).DataAsNumpy()
        scales = quant and [np.asarray(quant.ScaleAsNumpy()).tolist(), quant.ZeroPoint(0)]
        return found.Type(), found.ShapeAsNumpy().tolist(), scales, np.asarray(data).tolist()

    for operator in map(graph.Operators, range(graph.OperatorsLength())):
        name = tflite.opcode2name(model.OperatorCodes(operator.OpcodeIndex()).BuiltinCode())
        indices = (*operator.InputsAsNumpy(), *operator.OutputsAsNumpy())
        yield name, [tensor(index) for index in indices]


@pytest.mark.parametrize("name", ["cnn.tflite", "cnn_int8.tflite"])
def test_a_round_trip_keeps_every_operator_and_weight(name, tmp_path):
    lowerpy.convert(MODELS / name, tmp_path / name, optimize=False)
    assert list(described((tmp_path / name).read_bytes())) == list(
        described((MODELS / name).read_bytes())
    )


def test_an_onnx_model_arrives_in_builtin_operators(tmp_path):
    lowerpy.convert(
        MODELS / "cnn.onnx", path := tmp_path / "cnn.tflite", channels_last=True, batch=1
    )
    names = [name for name, _ in described(path.read_bytes())]
    assert names[:4] == ["CONV_2D", "DEPTHWISE_CONV_2D", "CONV_2D", "ADD"]
