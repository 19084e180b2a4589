import numpy as np
import pytest
from support.graphs import assert_close, f32, interpret, model_of, random_inputs, tensor, weights

import lowerpy
from lowerpy.ir import DType, Quantization, build, constant, ops
from lowerpy.ir.ops.integer import DynamicQuantize, MatMulInteger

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


def stored(dtype, width, block, zero_points):
    blocks = (OUTPUTS, -(-width // block) if block else 1)
    scales = RANDOM.uniform(0.01, 0.02, blocks) * (1e-6 if width == 100 else 1)
    zeros = RANDOM.choice(zero_points, blocks)
    quant = Quantization(scales, zeros, 1, block) if block else Quantization(*scales.T, *zeros.T)
    return constant(RANDOM.integers(*dtype.bounds, (OUTPUTS, width), endpoint=True), dtype, quant)


@pytest.mark.parametrize("runtime", ["litert", "onert"])
@pytest.mark.parametrize(
    "form",
    [
        pytest.param((DType.UINT4, 256, 32, [7, 8]), id="mirrored blocks"),
        pytest.param((DType.UINT4, 576, 128, [6, 7, 8, 9]), id="a short last block"),
        pytest.param((DType.INT4, 100, 32, [0]), id="tiny scales and a ragged width"),
        pytest.param((DType.UINT8, 256, 64, [127, 128]), id="bytes in blocks"),
        pytest.param((DType.INT8, 256, 0, [0]), id="bytes by row"),
    ],
)
def test_tied_table_stays_one_narrow_buffer(form, runtime, tmp_path):
    w, ids = stored(*form), tensor(DType.INT32, None, None)
    rows = ops.TensorGather()(ops.Dequantize()(w), ids)
    x = rows / w.quant.scale.max()
    model = model_of([ids], [rows, ops.MatMul(transpose_b=True)(x, ops.Dequantize()(w))])
    path = tmp_path / ("model.tflite" if runtime == "litert" else "model.circle")
    size = lowerpy.convert(model, path, strict=True, verify_each=True).size
    assert size < 1.5 * w.data.size * w.dtype.bits / 8 + 14_000
    for shape in [(2, 3), (1, 1)]:
        data = [RANDOM.integers(0, OUTPUTS, shape, np.int32)]
        found = list(lowerpy.run(path, data, runtime=runtime).values())
        for got, want, tolerance in zip(found, interpret(model, data), (2**-10, 0.01)):
            unit = np.abs(want).max()
            assert_close([got / unit], [want / unit], tolerance)


def test_dynamically_quantized_product_is_exact_on_ggml_weights(tmp_path):
    x = f32(None, 300)
    q, scale, zero = DynamicQuantize().results(x)
    w = constant(RANDOM.integers(0, 256, (300, OUTPUTS)), DType.UINT8)
    sums = MatMulInteger()(q, w, zero, constant(120, DType.UINT8))
    model = model_of([x], [build.cast(sums, DType.FLOAT32) * (scale * 0.01)])
    assert lowerpy.convert(model, tmp_path / "model.circle").size < 1.25 * w.data.size
    data = random_inputs(model)
    data[0][0, 0], data[0][1, 0] = -3, 4
    found = lowerpy.run(tmp_path / "model.circle", data, runtime="onert")
    assert_close(found.values(), interpret(model, data), 1e-5)
