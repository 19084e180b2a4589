import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter
from support.graphs import f32, model_of, rewritten, weights

import lowerpy
from lowerpy.ir import Activation, build, ops
from lowerpy.passes.targets.litert import xnnpack

POOL = ops.MaxPool2D((3, 3), stride=(2, 2), padding=((1, 1), (1, 1)))
FORMS = {
    "unit clamp": lambda x: [ops.ReLU0To1()(x)],
    "unsqueeze": lambda x: [build.unsqueeze(x, [1])],
    "broadcast": lambda x: [build.broadcast(x, (3, 6, 6, 6))],
    "large broadcast": lambda x: [build.broadcast(x, (40, 30, 6, 6, 6))],
    "3-D convolution": lambda x: [
        ops.Conv3D(padding="same")(
            build.reshape(x, [1, 6, 6, 2, 3]), weights(3, 3, 1, 3, 4), weights(4)
        )
    ],
    "unequal split": lambda x: ops.TensorSplit(3, 2).results(x, build.ints([2, -1])),
    "split in six": lambda x: ops.TensorSplit(3, 6).results(x),
    "unevenly padded maximum": lambda x: [POOL(ops.ReLU()(x))],
}


@pytest.mark.parametrize("form", FORMS)
def test_xnnpack_takes_the_whole_graph(form, tmp_path):
    def network():
        x = f32(1, 6, 6, 6)
        return [x], [ops.Tanh()(y) for y in FORMS[form](ops.Tanh()(x))]

    assert rewritten(xnnpack.PASS, *network()) != rewritten([], *network())
    lowerpy.convert(model_of(*network()), tmp_path / "model.tflite")
    runtime = Interpreter(str(tmp_path / "model.tflite"))
    runtime.allocate_tensors()
    assert [op["op_name"] for op in runtime._get_ops_details()].count("DELEGATE") == 1


def test_a_maximum_of_negative_numbers_is_not_padded_with_zeros():
    x = f32(1, 6, 6, 2)
    assert rewritten(xnnpack.PASS, [x], [POOL(x - np.float32(9))]) == "EltwiseSub MaxPool2D"


@pytest.mark.parametrize(
    ("window", "options", "parts"),
    [
        ((7, 7), {"padding": "same", "activation": Activation.RELU}, 3),
        ((9, 9), {"padding": ((4, 4), (4, 4))}, 5),
        ((5, 6), {"padding": "same", "dilation": (2, 3)}, 2),
        ((3, 11), {"padding": "same"}, 2),
        ((5, 5), {"padding": "same"}, 1),
        ((6, 6), {"padding": "same"}, 1),
        ((7, 7), {"padding": "valid"}, 1),
        ((7, 7), {"padding": "same", "stride": (2, 2)}, 1),
    ],
    ids=str,
)
def test_a_large_depthwise_window_is_split(window, options, parts):
    x = f32(1, 12, 12, 3)
    y = ops.DepthwiseConv2D(**options)(x, weights(1, *window, 6), weights(6))
    assert rewritten(xnnpack.PASS, [x], [y]).split().count("DepthwiseConv2D") == parts
