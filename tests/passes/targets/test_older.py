"""What tflite-runtime 2.14 and LiteRT 1.3 need. `test_tables.py` runs every form on them too."""

from pathlib import Path

import numpy as np
import pytest
from support import older
from support.graphs import f32, model_of, random_inputs, tensor, weights
from support.sessions import check_everywhere

import lowerpy
from lowerpy.formats.releases import raised_minimum
from lowerpy.formats.versions import version_of
from lowerpy.ir import Activation, DType, Graph, Quantization, build, constant, ops

pytestmark = pytest.mark.skipif(len(older.installed()) < 2, reason="see .ci/install-tools")
MODELS = Path(__file__).parents[3] / "models"


def check(inputs, outputs, **options):
    model = model_of(inputs, outputs)
    check_everywhere(model, [random_inputs(model)], targets=["litert"], **options)


def int8_weights(*shape, scales):
    return constant((weights(*shape).data * 127).round(), DType.INT8, Quantization(scales))


def test_a_hybrid_convolution_may_have_equal_scales():
    x = f32(1, 5, 5, 8)
    check([x], [ops.Conv2D()(x, int8_weights(4, 3, 3, 8, scales=0.01))], tolerance=0.02)


@pytest.mark.parametrize("precision", [np.float16, np.float32])
def test_float16_weights_keep_their_bias(precision):
    x, bias = f32(1, 5, 5, 8), weights(8).data.astype(precision) * 64
    w = ops.Dequantize()(constant(weights(8, 3, 3, 8).data, DType.FLOAT16))
    check([x], [ops.Conv2D(activation=Activation.RELU)(x, w, constant(bias, DType.FLOAT32))])


def test_a_slice_may_end_past_a_dynamic_axis():
    x = f32(None, 4)
    model = model_of([x], [build.slice_axis(x, 0, 0, 2), build.slice_axis(x, 0, 1, 3)])
    check_everywhere(model, [random_inputs(model, dynamic=rows) for rows in (4, 1, 2)])


def test_a_file_that_needs_a_newer_release_says_which(tmp_path):
    x, path = f32(2, 8), tmp_path / "a.tflite"
    model = model_of([x], [ops.FullyConnected()(x, int8_weights(2, 8, scales=[0.01, 0.02]))])
    notes = lowerpy.convert(model, path).notes
    assert notes == ["needs LiteRT 1.0 or newer, for version 12 of FULLY_CONNECTED"]
    assert older.call("litert-1.3", path, [random_inputs(model)])
    with pytest.raises(AssertionError, match="Didn't find op"):
        older.call("tflite-2.14", path, [random_inputs(model)])


def test_the_stated_minimum_rises_only_with_new_operators(tmp_path):
    def stated(model):
        lowerpy.convert(model, tmp_path / "a.tflite")
        return bytes(dict(lowerpy.load(tmp_path / "a.tflite").metadata)["min_runtime_version"])

    model = lowerpy.load(MODELS / "cnn.tflite")
    model.metadata = [("min_runtime_version", b"1.5.0".ljust(16, b"\0"))]
    assert stated(model) == b"1.5.0".ljust(16, b"\0")
    model.main.outputs[0] = ops.GELU()(model.main.outputs[0])
    model.main.nodes.append(model.main.outputs[0].node)
    assert stated(model) == b"2.14.0".ljust(16, b"\0")
    assert raised_minimum(b"2.9.0", [("RESHAPE", 1)]) == b"2.9.0"
    assert raised_minimum(b"2.9.0", [("FULLY_CONNECTED", 12)]) == b"2.18.0"


@pytest.mark.parametrize(("scale", "version"), [(0.25, 3), (0.5, 2)])
def test_a_product_that_scales_up_is_version_3(scale, version):
    x, y = (tensor(DType.INT8, 4, quant=Quantization(s)) for s in (0.5, scale))
    assert version_of("MUL", [x, x], y, {}) == version


@pytest.mark.parametrize("frames", [5, None])
def test_a_dilated_3d_convolution_with_more_channels_than_frames(frames):
    x = f32(None, frames, 4, 5, 8)
    conv = ops.Conv3D(stride=(1, 1, 1), dilation=(2, 1, 2))
    model = model_of([x], [conv(x, weights(2, 2, 2, 8, 3), weights(3))])
    check_everywhere(model, [[weights(2, 5, 4, 5, 8).data]], tolerance=1e-4, targets=["litert"])


def test_a_loop_whose_variables_are_resized():
    x, step, state = f32(None, 3), tensor(DType.INT32), f32(None, 3)
    condition = Graph([step, state], [build.less(step, 3)]).copy()
    loop = ops.While(condition, Graph([step, state], [step + 1, state * 0.5 + 1]))
    model = model_of([x], [loop.results(build.ints(0), x)[1]])
    calls = [random_inputs(model, dynamic=rows) for rows in (3, 1, 4)]
    check_everywhere(model, calls, targets=["litert"])


@pytest.mark.parametrize("slope", [0.25, -1.5, 0])
def test_a_prelu_with_a_single_slope(slope):
    x = f32(2, 3, 4, 8)
    model = model_of([x], [ops.PReLU()(x, constant([[[slope]]], DType.FLOAT32))])
    check_everywhere(model, [random_inputs(model)], targets=["litert"])
