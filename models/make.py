"""Make the example models, without lowerpy: `python models/make.py [FOLDER]`.

The weights are seeded random numbers, so the models show structure and classify nothing.
"""

import sys
from pathlib import Path

import numpy as np
import onnx.parser
from onnx import numpy_helper
from tflite_builder import File

CLASSES = 10


def layers():
    """The CNN's filters and biases, in TFLite's layouts."""
    random = np.random.default_rng(0)
    shapes = {
        "stem": (8, 3, 3, 3),
        "depthwise": (1, 3, 3, 8),
        "pointwise": (8, 1, 1, 8),
        "head": (CLASSES, 8),
    }
    return {
        name: (
            random.uniform(-0.5, 0.5, shape).astype(np.float32),
            random.uniform(-0.2, 0.2, shape[-1 if name == "depthwise" else 0]).astype(np.float32),
        )
        for name, shape in shapes.items()
    }


def cnn_tflite(quantized):
    """A strided convolution, a depthwise-separable block with a residual, and a classifier."""
    file, parameters = File(), layers()
    graph = file.subgraph()
    relu, relu6 = (file.enum("ActivationFunctionType", name) for name in ("RELU", "RELU6"))
    scales = {}

    def activation(name, shape, low, high, make=graph.tensor):
        scale = (high - low) / 255 if name != "probabilities" else 1 / 256
        quant = scale, round(-128 - low / scale)
        index = make(shape, "INT8", name, quant) if quantized else make(shape, name=name)
        scales[index] = scale
        return index

    def operands(x, layer):
        (w, bias), names = parameters[layer], (f"{layer}/filter", f"{layer}/bias")
        if not quantized:
            return [x, graph.constant(w, name=names[0]), graph.constant(bias, name=names[1])]
        axis = 3 if layer == "depthwise" else 0
        others = None if layer == "head" else tuple(a for a in range(w.ndim) if a != axis)
        scale = np.abs(w).max(others, keepdims=True) / 127
        stored = graph.constant(
            np.rint(w / scale), np.int8, name=names[0], quant=(scale.ravel(), 0)
        )
        graph.table.tensors[stored].quantization.quantizedDimension = axis
        scale = scale.ravel() * scales[x]
        return [
            x,
            stored,
            graph.constant(np.rint(bias / scale), np.int32, name=names[1], quant=(scale, 0)),
        ]

    def add(builtin, int8_version, inputs, result, table, **options):
        version = int8_version if quantized else 1
        return graph.operator(builtin, inputs, [result], table, code_version=version, **options)

    def convolve(x, layer, high, stride=1, **options):
        y = activation(layer, (1, 16, 16, 8), 0 if options else -high, high)
        options |= {"stride_h": stride, "stride_w": stride}
        if layer == "depthwise":
            options["depth_multiplier"] = 1
            return add(
                "DEPTHWISE_CONV_2D", 3, operands(x, layer), y, "DepthwiseConv2DOptions", **options
            )
        return add("CONV_2D", 3, operands(x, layer), y, "Conv2DOptions", **options)

    image = activation("image", (1, 32, 32, 3), -1, 1, graph.input)
    stem = convolve(image, "stem", 4, stride=2, fused_activation_function=relu)
    x = convolve(convolve(stem, "depthwise", 6, fused_activation_function=relu6), "pointwise", 3)
    x = add("ADD", 2, [stem, x], activation("residual", (1, 16, 16, 8), -3, 6), "AddOptions")
    axes = graph.constant([1, 2], np.int32, name="axes")
    x = add("MEAN", 2, [x, axes], activation("pooled", (1, 8), -2, 2), "ReducerOptions")
    logits = activation("logits", (1, CLASSES), -2, 2)
    add("FULLY_CONNECTED", 4, operands(x, "head"), logits, "FullyConnectedOptions")
    probabilities = activation("probabilities", (1, CLASSES), 0, 1, graph.output)
    add("SOFTMAX", 2, [logits], probabilities, "SoftmaxOptions", beta=1.0)
    graph.signature()
    return file.to_bytes()


def onnx_file(text, weights):
    model = onnx.parser.parse_model('<ir_version: 8, opset_import: ["": 17]>' + text)
    for node in model.graph.node:
        node.name = node.output[0]
    model.graph.initializer.extend(
        numpy_helper.from_array(array, name) for name, array in weights.items()
    )
    onnx.checker.check_model(model, full_check=True)
    return model.SerializeToString()


def cnn_onnx():
    """The same network and weights as cnn.tflite, channels first and with a dynamic batch."""
    weights = {"zero": np.array(0, np.float32), "six": np.array(6, np.float32)}
    for name, (w, bias) in layers().items():
        order = {"depthwise": (3, 0, 1, 2), "head": (0, 1)}.get(name, (0, 3, 1, 2))
        weights |= {f"{name}_filter": w.transpose(order), f"{name}_bias": bias}
    text = """
    cnn (float[batch, 3, 32, 32] image) => (float[batch, 10] probabilities) {
        stem_sums = Conv<strides=[2, 2], pads=[0, 0, 1, 1]>(image, stem_filter, stem_bias)
        stem = Relu(stem_sums)
        depthwise_sums = Conv<group=8, pads=[1, 1, 1, 1]>(stem, depthwise_filter, depthwise_bias)
        depthwise = Clip(depthwise_sums, zero, six)
        pointwise = Conv(depthwise, pointwise_filter, pointwise_bias)
        residual = Sum(stem, pointwise)
        pooled = ReduceMean<axes=[2, 3], keepdims=0>(residual)
        logits = Gemm<transB=1>(pooled, head_filter, head_bias)
        probabilities = Softmax(logits)
    }"""
    return onnx_file(text, weights)


def attention_onnx():
    """One self-attention layer over token ids, with a dynamic length."""
    random = np.random.default_rng(1)
    shapes = {
        "table": (100, 16),
        "wq": (16, 16),
        "wk": (16, 16),
        "wv": (16, 16),
        "gamma": (16,),
        "beta": (16,),
    }
    weights = {
        name: random.uniform(-0.5, 0.5, shape).astype(np.float32) for name, shape in shapes.items()
    }
    text = """
    attention (int64[1, length] tokens) => (float[1, length, 16] features) {
        embedded = Gather(table, tokens)
        queries = MatMul(embedded, wq)
        keys = MatMul(embedded, wk)
        values = MatMul(embedded, wv)
        keys_across = Transpose<perm=[0, 2, 1]>(keys)
        scores = MatMul(queries, keys_across)
        scaled = Div(scores, root_of_width)
        shares = Softmax(scaled)
        attended = MatMul(shares, values)
        residual = Add(embedded, attended)
        features = LayerNormalization(residual, gamma, beta)
    }"""
    return onnx_file(text, weights | {"root_of_width": np.array(4, np.float32)})


if __name__ == "__main__":
    folder = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent
    (folder / "cnn.tflite").write_bytes(cnn_tflite(quantized=False))
    (folder / "cnn_int8.tflite").write_bytes(cnn_tflite(quantized=True))
    (folder / "cnn.onnx").write_bytes(cnn_onnx())
    (folder / "attention.onnx").write_bytes(attention_onnx())
