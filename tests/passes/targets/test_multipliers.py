"""Quantized operators whose scales lie far apart."""

import numpy as np
import pytest
from support.graphs import assert_close, interpret, model_of, random_inputs, tensor

import lowerpy
from lowerpy.ir import DType, Quantization, TensorType, constant, ops

RUNTIMES = ["onert", "litert", "litert-builtin"]


def image(scale, dtype=DType.INT8):
    return tensor(dtype, 1, 4, 4, 8, quant=Quantization(scale, 128 * (dtype is DType.UINT8)))


def check(runtime, inputs, y):
    model = model_of(inputs, [y])
    arrays = random_inputs(model)
    assert_close(
        lowerpy.run(model, arrays, runtime=runtime).values(), interpret(model, arrays), steps=1
    )
    return model


@pytest.mark.parametrize("runtime", RUNTIMES)
@pytest.mark.parametrize("dtype", [DType.INT8, DType.UINT8])
@pytest.mark.parametrize("op", [ops.EltwiseAdd(), ops.EltwiseMul()], ids=str)
@pytest.mark.parametrize(
    ("second", "result"), [(2e9, 2e9), (1.3e36, 1.3e36), (0.1, 1e5), (0.1, 2e8), (0.1, 1e-6)]
)
def test_arithmetic(second, result, op, dtype, runtime):
    a, b = image(0.1, dtype), image(second, dtype)
    check(runtime, [a, b], op(a, b, like=image(result, dtype)))


@pytest.mark.parametrize("runtime", RUNTIMES)
@pytest.mark.parametrize(
    ("op", "shape"),
    [
        (ops.Conv2D(), (8, 1, 1, 8)),
        (ops.DepthwiseConv2D(), (1, 3, 3, 8)),
        (ops.FullyConnected(), (8, 8)),
    ],
    ids=str,
)
def test_a_dead_channel_gives_zeros_and_its_layer_stays_in_integers(op, shape, runtime, tmp_path):
    x, scales = image(0.1), np.array([0.01, 4e-10, 0.01, 5e-11] * 2)
    stored = np.random.default_rng(0).integers(-100, 100, shape)
    w = constant(stored, DType.INT8, Quantization(scales, 0, op.output_axis))
    bias = constant(np.arange(8) * 1000, DType.INT32, Quantization(scales * 0.1))
    model = check(
        runtime, [x], op(x, w, bias, like=TensorType(DType.INT8, None, Quantization(1, 7)))
    )
    assert not lowerpy.convert(model, tmp_path / "model.circle").notes
