import numpy as np
import pytest
from support.graphs import (
    assert_close,
    f32,
    interpret,
    model_of,
    on_runtime,
    random_inputs,
    rewritten,
    tensor,
    weights,
)

import lowerpy
from lowerpy.ir import DType, build, constant, ops
from lowerpy.passes import fuse, quantization

PASSES = [*quantization.BEFORE_LAYOUT, *fuse.PASSES]
HALF = DType.FLOAT16


def halves(*shape):
    return constant(weights(*shape).data, HALF)


def test_only_the_interface_and_the_weights_stay_float16():
    x = tensor(HALF, None, 4)
    y = ops.Tanh()(ops.ReLU()(ops.MatMul()(x, halves(4, 4)) + halves(4)))
    assert rewritten(PASSES, [x], [y], tolerance=2e-3) == "Cast Dequantize FullyConnected Tanh Cast"


def test_a_round_trip_through_float16_still_rounds():
    x = f32(8)
    y = build.cast(build.cast(x, HALF), DType.FLOAT32)
    assert rewritten(PASSES, [x], [y], tolerance=0) == "Cast Cast"


@pytest.mark.parametrize("computed_in", [HALF, DType.FLOAT32])
def test_tied_float16_weights_are_stored_once_and_narrow(computed_in, tmp_path):
    ids, table = tensor(DType.INT32, 5), build.cast(halves(512, 128), computed_in)
    scores = ops.MatMul()(
        ops.TensorGather()(table, ids), build.transpose(table, (1, 0))
    ) * np.float16(0.3)
    model = model_of([ids], [build.cast(scores, DType.FLOAT32)])
    assert lowerpy.convert(model, tmp_path / "model.tflite").size < 1.05 * 512 * 128 * 2
    arrays = random_inputs(model)
    assert_close(on_runtime("litert", model, arrays), interpret(model, arrays), 2e-3)
