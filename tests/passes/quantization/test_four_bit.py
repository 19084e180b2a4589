import numpy as np
import pytest
from support.graphs import assert_close, f32, interpret, model_of, random_inputs, weights

import lowerpy
from lowerpy.ir import DType, Quantization, constant, ops

OUTPUTS, INPUTS = 256, 128
RANDOM = np.random.default_rng(0)
BY_CHANNEL = RANDOM.uniform(0.01, 0.02, OUTPUTS)
BY_BLOCK = RANDOM.uniform(0.01, 0.02, (OUTPUTS, INPUTS // 32)) * np.array([1, 1, 1e-5, 1e-20])


@pytest.mark.parametrize("shape", [(3, INPUTS), (None, None, INPUTS)], ids=["fixed", "dynamic"])
@pytest.mark.parametrize(
    ("dtype", "quant", "tolerance"),
    [
        pytest.param(DType.INT4, Quantization(0.01), 1e-4, id="one scale"),
        pytest.param(DType.UINT4, Quantization(BY_CHANNEL, 5), 1e-4, id="by channel"),
        # XNNPACK rounds the scale of a block to bfloat16.
        pytest.param(DType.UINT4, Quantization(BY_BLOCK, 8, 1, 32), 2**-8, id="by block"),
        pytest.param(
            DType.UINT4,
            Quantization(BY_BLOCK, RANDOM.integers(6, 10, BY_BLOCK.shape), 1, 32),
            2**-8,
        ),
    ],
)
def test_four_bit_weights_stay_four_bit(dtype, quant, tolerance, shape, tmp_path):
    x, w = (
        f32(*shape),
        constant(RANDOM.integers(*dtype.bounds, (OUTPUTS, INPUTS), endpoint=True), dtype, quant),
    )
    model = model_of(
        [x], [ops.ReLU()(ops.MatMul(transpose_b=True)(x, ops.Dequantize()(w)) + weights(OUTPUTS))]
    )
    assert lowerpy.convert(model, tmp_path / "model.tflite").size < OUTPUTS * INPUTS
    (data,) = random_inputs(model)
    # A row whose ends are both ties, and one without a range.
    data[..., 0, :2], data[..., 1, :] = (-2, 2), 0
    found = lowerpy.run(tmp_path / "model.tflite", [data], runtime="litert")
    assert_close(found.values(), interpret(model, [data]), tolerance)
