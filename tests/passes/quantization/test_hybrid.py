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
    weights,
)

from lowerpy.ir import DType, build, constant, ops
from lowerpy.ir.ops.integer import ConvInteger, DynamicQuantize, MatMulInteger
from lowerpy.passes import fuse, quantization

PASSES = [*quantization.BEFORE_LAYOUT, *fuse.PASSES]
SCALES = np.linspace(0.01, 0.04, 4)
WEIGHTS = [
    pytest.param(DType.INT8, 0, 0.01, id="int8"),
    pytest.param(DType.INT8, [0] * 4, SCALES, id="int8 by channel"),
    pytest.param(DType.UINT8, 128, 0.01, id="symmetric uint8"),
    pytest.param(DType.UINT8, 101, 0.01, id="uint8"),
    pytest.param(DType.UINT8, [90, 128, 0, 255], SCALES, id="uint8 by channel"),
    pytest.param(DType.INT8, 0, -SCALES, id="negative scales"),
]


def integers(dtype, *shape):
    return constant(np.random.default_rng(0).integers(*dtype.bounds, shape), dtype)


def dynamic(op, x, w, zero, scales):
    q, scale, q_zero = DynamicQuantize().results(x)
    return build.cast(op(q, w, q_zero, zero), DType.FLOAT32) * (scale * scales) + weights(4)


def check(network):
    """No integer arithmetic is left, and LiteRT rounds the data just as the source does."""
    model = model_of(*network())
    arrays = random_inputs(model)
    assert_close(on_runtime("litert", model, arrays), interpret(model, arrays), 1e-5)
    assert_close(on_runtime("onert", model, arrays), interpret(model, arrays), 3e-2)
    # The interpreter runs a hybrid layer without rounding its data.
    left = rewritten(PASSES, *network(), tolerance=3e-2)
    assert not {"DynamicQuantize", "MatMulInteger", "ConvInteger", "Cast"} & set(left.split())
    return left


@pytest.mark.parametrize("shape", [(4, 4), (None, None, 4)])
@pytest.mark.parametrize(("dtype", "zero", "scales"), WEIGHTS)
def test_a_product(dtype, zero, scales, shape):
    def network():
        x = f32(*shape)
        return [x], [
            dynamic(MatMulInteger(), x, integers(dtype, 4, 4), constant(zero, dtype), scales)
        ]

    assert "Dequantize" not in check(network)


@pytest.mark.parametrize(
    ("window", "inputs", "stride"), [(3, 4, 1), (1, 4, 1), (1, 4, 2), (3, 2, 1), (3, 1, 2)], ids=str
)
@pytest.mark.parametrize(("dtype", "zero", "scales"), [WEIGHTS[0], WEIGHTS[4]])
def test_a_convolution(dtype, zero, scales, window, inputs, stride):
    def network():
        x, w = f32(1, 4, 4, 4), integers(dtype, 4, window, window, inputs)
        op = ConvInteger((stride, stride), padding="same")
        return [x], [dynamic(op, x, w, constant(np.reshape(zero, (-1, 1, 1, 1)), dtype), scales)]

    assert ("Dequantize" in check(network)) == (inputs < 4)


def test_a_product_of_two_activations():
    def network():
        a, b = f32(2, 4, 4), f32(2, 4, 4)
        (p, p_scale, p_zero), (q, q_scale, q_zero) = (DynamicQuantize().results(x) for x in (a, b))
        return [a, b], [
            build.cast(MatMulInteger()(p, q, p_zero, q_zero), DType.FLOAT32) * (p_scale * q_scale)
        ]

    assert "MatMul" in check(network)


def test_sums_under_another_tensor_s_scale_stay():
    x = f32(4, 4)
    q, _, zero = DynamicQuantize().results(x)
    sums = MatMulInteger()(q, integers(DType.INT8, 4, 4), zero, constant(0, DType.INT8))
    y = build.cast(sums, DType.FLOAT32) * DynamicQuantize().results(ops.ReLU()(x))[1]
    assert "MatMulInteger" in rewritten(PASSES, [x], [y])
