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

from lowerpy.ir import DType, Quantization, build, constant, ops
from lowerpy.passes import fuse, quantization, targets
from lowerpy.passes.manager import Context, run_passes
from lowerpy.passes.plan import Plan

PASSES = [*quantization.BEFORE_LAYOUT, *fuse.PASSES, *quantization.AFTER_FUSION]
I8, U8 = DType.INT8, DType.UINT8
dequantize = ops.Dequantize()


def quantize(x, scale=0.05, zero=3, dtype=I8):
    return ops.Quantize(dtype, Quantization(scale, zero + 128 * (dtype is U8)))(x)


def rounded(x, *how, **options):
    return dequantize(quantize(x, *how, **options))


def stored(*shape, dtype=I8, zero=0, axis=None):
    """Weights as a source has them: dequantized from a constant."""
    scale = 0.004 if axis is None else np.linspace(0.002, 0.006, shape[axis])
    quant = Quantization(scale, zero + 128 * (dtype is U8), axis or 0)
    return dequantize(constant(quant.quantize(weights(*shape).data / 4, dtype), dtype, quant))


def kernels(inputs, outputs, target="litert"):
    """The ops left, each with its result's type, having checked that no result moves by more than a
    step.
    """
    model = model_of(inputs, outputs)
    arrays = random_inputs(model)
    expected = interpret(model, arrays)
    run_passes(model, PASSES, Context(targets.get(target)), verify_each=True)
    assert_close(interpret(model, arrays), expected, steps=1)
    return " ".join(f"{node.op.name}:{node.outputs[0].dtype.label}" for node in model.main.nodes)


def source_conv(x, w, bias=None):
    """A convolution as the ONNX importer leaves it."""
    y = ops.Conv2D(padding=((1, 1), (1, 1)))(
        build.move_axis(x, 1, -1), build.move_axis(w, 1, -1), bias
    )
    return build.move_axis(y, -1, 1)


BIASES = {
    "no bias": lambda: None,
    "float bias": lambda: weights(4),
    "int32 bias of another scale": lambda: dequantize(
        constant([9, -700, 0, 55], DType.INT32, Quantization(1e-3))
    ),
}


@pytest.mark.parametrize("bias", BIASES)
@pytest.mark.parametrize(
    ("data", "filter", "kernel"),
    [
        pytest.param(I8, {"axis": 0}, "i8", id="int8"),
        pytest.param(U8, {"axis": 0}, "i8", id="uint8 data, int8 weights"),
        pytest.param(U8, {"dtype": U8}, "i8", id="symmetric uint8 weights"),
        pytest.param(U8, {"dtype": U8, "zero": -9}, "u8", id="uint8"),
        pytest.param(I8, {"zero": 9}, "u8", id="int8 weights with a zero point"),
        pytest.param(I8, {"zero": 9, "axis": 0}, "f32", id="zero points for each channel"),
        pytest.param(I8, {"axis": 1}, "f32", id="scales along the inputs"),
    ],
)
def test_a_convolution_takes_the_kernel_that_its_weights_allow(data, filter, kernel, bias):
    def network():
        x = f32(2, 4, 4, 4)
        y = source_conv(rounded(x, dtype=data), stored(4, 4, 3, 3, **filter), BIASES[bias]())
        return [x], [quantize(ops.ReLU()(y), 0.02, -100, data)]

    assert f"Conv2D:{kernel}" in kernels(*network())
    model = model_of(*network())
    arrays = random_inputs(model)
    for runtime in ("litert", "onert"):
        assert_close(on_runtime(runtime, model, arrays), interpret(model, arrays), steps=1)


def test_a_uint8_network_runs_in_int8_throughout():
    x = f32(1, 4, 4, 4)
    a = rounded(x, dtype=U8)
    b = rounded(ops.Conv2D(padding="same")(a, stored(4, 3, 3, 4)), 0.04, dtype=U8)
    c = rounded(ops.MaxPool2D((2, 2))(rounded(a + b, 0.06, dtype=U8)), 0.06, dtype=U8)
    d = rounded(build.reshape(build.reduce(ops.ReduceFunc.MEAN, c, [1, 2]), (1, 4)), dtype=U8)
    y = quantize(ops.MatMul()(d, stored(4, 5, axis=1)) + weights(5), dtype=U8)
    expected = "Quantize Conv2D EltwiseAdd MaxPool2D TensorReduce TensorReshape FullyConnected"
    assert kernels([x], [y]) == " ".join(f"{name}:i8" for name in expected.split()) + " Quantize:u8"


def test_a_batch_norm_before_the_quantization_joins_the_integer_layer():
    x = f32(1, 4, 4, 4)
    y = source_conv(rounded(x), stored(4, 4, 3, 3, axis=0)) * weights(4, 1, 1) + weights(
        4, 1, 1, seed=1
    )
    assert (
        kernels([x], [quantize(y)]) == "Quantize:i8 TensorTranspose:i8 Conv2D:i8 TensorTranspose:i8"
    )


def test_a_result_that_is_also_needed_in_float_stays_float():
    x = f32(2, 4)
    y = ops.MatMul()(rounded(x), stored(4, 4))
    assert "FullyConnected:f32" in kernels([x], [y, quantize(y)])


def test_a_bias_past_32_bits_stays_float():
    x = f32(2, 4)
    y = ops.FullyConnected()(
        rounded(x, 1e-4), stored(4, 4), constant([1e4, 0, 0, 0], DType.FLOAT32)
    )
    assert "FullyConnected:f32" in kernels([x], [quantize(y, 100)])


@pytest.mark.parametrize(("zero", "kernel"), [(-128, "i8"), (0, "f32")])
def test_a_clamp_goes_where_quantizing_does_its_work(zero, kernel):
    x = f32(8, 4)
    y = build.clip(ops.MatMul()(rounded(x), stored(4, 4)), 0, 0.1 + (zero < 0))
    assert f"FullyConnected:{kernel}" in kernels([x], [quantize(y, 0.001, zero)])


def test_a_relu_between_equal_scales_joins_the_layer():
    x = f32(8, 4)
    y = ops.ReLU()(rounded(ops.MatMul()(rounded(x), stored(4, 4))))
    assert kernels([x], [quantize(y)]) == "Quantize:i8 FullyConnected:i8"


def test_a_concatenation_requantizes_only_what_differs():
    x = f32(2, 4)
    y = quantize(build.concat([rounded(x), rounded(x, 0.02)], 1))
    assert kernels([x], [y], "generic") == "Quantize:i8 Quantize:i8 Quantize:i8 TensorConcat:i8"


def test_a_change_of_scale_rounds_as_the_source_does_on_litert():
    q = tensor(I8, 256, quant=Quantization(0.000288703, -9))
    model, arrays = (
        model_of([q], [quantize(dequantize(q), 0.00760544)]),
        [np.arange(-128, 128).astype(np.int8)],
    )
    assert_close(on_runtime("litert", model, arrays), interpret(model, arrays))


@pytest.mark.parametrize(("target", "kernel"), [("litert", "f32"), ("generic", "i8")])
def test_a_sum_of_very_different_scales_is_float_where_xnnpack_would_refuse_it(target, kernel):
    x = f32(2, 4)
    assert f"EltwiseAdd:{kernel}" in kernels([x], [quantize(rounded(x) + rounded(x, 1e-7))], target)


def test_a_coarse_step_between_fine_ones_is_kept():
    x = f32(8, 4)
    assert kernels([x], [quantize(rounded(rounded(x), 0.5))]).count("Quantize") == 3


def test_padding_is_with_real_zero():
    x = f32(1, 4, 4, 4)
    y = ops.Conv2D()(
        build.pad(rounded(x, zero=40), [(0, 0), (1, 1), (1, 1), (0, 0)]), stored(4, 3, 3, 4)
    )
    assert kernels([x], [quantize(y)]) == "Quantize:i8 Conv2D:i8"


@pytest.mark.parametrize(
    ("target", "scale", "kernel"),
    [("generic", 1 / 256, "i8"), ("generic", 1 / 255, "f32"), ("litert", 1 / 256, "f32")],
)
def test_softmax_is_integer_only_at_its_own_scale_and_where_that_is_no_slower(
    target, scale, kernel
):
    x = f32(2, 8)
    y = quantize(ops.TensorSoftmax(1)(rounded(x)), scale, -128)
    assert f"TensorSoftmax:{kernel}" in kernels([x], [y], target)


@pytest.mark.parametrize(
    "table",
    [
        pytest.param(lambda: stored(9, 9, dtype=U8, zero=5), id="one scale"),
        pytest.param(lambda: stored(9, 9, axis=0, zero=5), id="a scale for each row"),
        pytest.param(lambda: stored(9, 9, axis=1), id="a scale for each column"),
        pytest.param(lambda: dequantize(constant(weights(9, 9).data, DType.FLOAT16)), id="float16"),
    ],
)
def test_only_the_rows_looked_up_are_widened(table):
    ids = tensor(DType.INT32, 2, 9)
    left = rewritten(PASSES, [ids], [ops.TensorGather()(table(), ids)], tolerance=1e-6)
    assert left.startswith("TensorGather Dequantize")


def test_weights_alone_are_widened_from_int8_and_computed_with_exactly():
    x = f32(2, 4)
    model = model_of([x], [ops.MatMul()(x, stored(4, 4, dtype=U8, zero=7))])
    arrays = random_inputs(model)
    assert_close(on_runtime("litert", model, arrays), interpret(model, arrays), 1e-6)
    Plan(model, Context(targets.get("litert"))).run()
    assert [node.inputs[0].dtype for node in model.main.nodes] == [I8, DType.FLOAT32]


@pytest.mark.parametrize("asked", [None, ["make-integer"]])
def test_a_tflite_source_keeps_its_float_operators_unless_asked(asked):
    x = f32(2, 4)
    model = model_of([x], [quantize(ops.FullyConnected()(rounded(x), stored(4, 4)))])
    model.format = "tflite"
    Plan(model, Context(targets.get("litert")), asked).run()
    (dense,) = (node for node in model.main.nodes if isinstance(node.op, ops.FullyConnected))
    assert dense.is_quantized == bool(asked)


def test_sixteen_bit_activations_make_an_integer_layer():
    def narrow(x, scale):
        return ops.Quantize(DType.INT16, Quantization(scale))(x)

    x = f32(2, 4)
    y = ops.FullyConnected()(dequantize(narrow(x, 2**-13)), stored(4, 4), weights(4))
    model = model_of([x], [dequantize(narrow(y, 2**-11))])
    arrays = random_inputs(model)
    assert_close(
        on_runtime("litert", model, arrays, target="generic"), interpret(model, arrays), 1e-3
    )
    Plan(model, Context(targets.get("generic"))).run()
    (layer,) = [node for node in model.main.nodes if isinstance(node.op, ops.Linear)]
    assert [x.dtype for x in layer.inputs] == [DType.INT16, I8, DType.INT64]
