"""Every mode of onnxruntime's quantizer, from a float model to LiteRT."""

import numpy as np
import onnx
import pytest
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType
from support.graphs import assert_close, weights
from support.onnx_models import Call, check, fed, imported, parsed

import lowerpy
from lowerpy.ir import ops

NETWORK = """
<ir_version: 8, opset_import: ["": 17]>
network (float[1, 8, 8, 8] x) => (float[1, 8] y) {
    a = Conv <pads = [1, 1, 1, 1]> (x, filter, bias)
    b = Relu(a)
    c = Conv <pads = [1, 1, 1, 1], group = 8> (b, depthwise, bias2)
    d = Add(b, c)
    e = MaxPool <kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]> (d)
    f = Flatten(e)
    y = MatMul(f, matrix)
}
"""
SHAPES = {
    "filter": (8, 8, 3, 3),
    "bias": (8,),
    "depthwise": (8, 1, 3, 3),
    "bias2": (8,),
    "matrix": (128, 8),
}
X = weights(1, 8, 8, 8).data
I8, U8 = QuantType.QInt8, QuantType.QUInt8


class Samples(quantization.CalibrationDataReader):
    def __init__(self):
        self.feeds = iter([{"x": X}])

    def get_next(self):
        return next(self.feeds, None)


def converted(folder, quantize):
    """The layers of the converted model, having checked its results against onnxruntime's."""
    model = onnx.parser.parse_model(NETWORK)
    for name, shape in SHAPES.items():
        model.graph.initializer.append(
            onnx.numpy_helper.from_array(np.array(weights(*shape).data), name)
        )
    plain, source, result = (
        folder / name for name in ("float.onnx", "quantized.onnx", "model.tflite")
    )
    onnx.save(model, plain)
    quantize(plain, source)
    lowerpy.convert(source, result, verify_each=True)
    expected = lowerpy.run(source, [X], runtime="onnxruntime")
    assert_close(lowerpy.run(result, [X], runtime="litert").values(), expected.values(), 1e-2)
    return lowerpy.load(result).main.nodes


@pytest.mark.parametrize("format", [QuantFormat.QDQ, QuantFormat.QOperator], ids=str)
@pytest.mark.parametrize(
    ("data", "filters", "per_channel"),
    [(I8, I8, True), (I8, I8, False), (U8, I8, True), (U8, U8, False)],
    ids=str,
)
def test_a_static_model_is_integer_from_end_to_end(format, data, filters, per_channel, tmp_path):
    options = {
        "quant_format": format,
        "activation_type": data,
        "weight_type": filters,
        "per_channel": per_channel,
    }
    nodes = converted(
        tmp_path, lambda *paths: quantization.quantize_static(*paths, Samples(), **options)
    )
    layers = [node for node in nodes if isinstance(node.op, ops.Linear)]
    assert len(layers) == 3
    assert all(node.inputs[0].quant and node.output.quant for node in layers)


@pytest.mark.parametrize("filters", [I8, U8], ids=str)
def test_a_dynamic_model_is_hybrid(filters, tmp_path):
    nodes = converted(
        tmp_path, lambda *paths: quantization.quantize_dynamic(*paths, weight_type=filters)
    )
    layers = [node for node in nodes if isinstance(node.op, ops.Conv2D)]
    assert len(layers) >= 2
    assert all(node.inputs[1].quant and not node.output.quant for node in layers)


@pytest.mark.parametrize("suffix", ["tflite", "circle"])
@pytest.mark.parametrize("format", [QuantFormat.QDQ, QuantFormat.QOperator], ids=str)
def test_verify_compares_each_quantized_layer(format, suffix, tmp_path):
    options = {"quant_format": format, "activation_type": U8, "weight_type": I8}
    converted(tmp_path, lambda *paths: quantization.quantize_static(*paths, Samples(), **options))
    source, result = tmp_path / "quantized.onnx", tmp_path / f"model.{suffix}"
    lowerpy.convert(source, result)
    names = {value.name.partition("@")[0] for value in lowerpy.load(result).main.values()}
    assert len({name[0] for name in names if name.endswith("_scaled")} & set("abcde")) >= 3
    assert lowerpy.verify(source, result, [X]).ok


def test_a_dynamic_product_of_rows_whose_length_is_not_declared():
    model = parsed(
        """
        graph (float[2, 3, n] x) => (float[] y) <int8[2, 2] w = {1, -2, 3, 4}, float step = {0.5}> {
            q, scale, zero = DynamicQuantizeLinear(x)
            sums = MatMulInteger(q, w, zero)
            real = Cast<to = 1>(sums)
            both = Mul(scale, step)
            y = Mul(real, both)
        }"""
    )
    check(model, [weights(2, 3, 2).data], tolerance=1e-2)


def test_an_infinite_scale_is_refused():
    call = Call("QuantizeLinear", [fed(X), np.float32(np.inf)])
    with pytest.raises(lowerpy.Unsupported, match="scale is not finite"):
        imported(call.model())


@pytest.mark.parametrize("counted", [0, 1])
@pytest.mark.parametrize("dynamic", [False, True])
def test_a_quantized_average_in_ceil_mode(counted, dynamic):
    x = np.random.default_rng(0).integers(0, 256, (1, 2, 8, 7), np.uint8)
    scaling = [np.float32(0.1), np.uint8(9)] * 2
    window = {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1, 1, 1, 1]}
    attributes = window | {"ceil_mode": 1, "count_include_pad": counted}
    call = Call("com.microsoft.QLinearAveragePool", [fed(x, 2, 3), *scaling], attributes)
    check(call.model(dynamic), call.feeds, steps=1)
