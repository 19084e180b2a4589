"""Tuning for onert keeps results within a step, weights in 8 bits and files about their size."""

import numpy as np
import pytest
from support.graphs import f32, interpret, model_of, random_inputs, tensor, weights
from support.sessions import answers, check_everywhere

import lowerpy
from lowerpy.ir import Activation, DType, Quantization, constant, ops

DATA, RESULT = Quantization(0.05, 9), Quantization(0.21, -20)


def tuned(model, folder):
    """The rules that fired, having checked the size of the file."""
    plain = lowerpy.convert(model, folder / "plain.circle", skip_passes=["tune-for-onert"])
    done = lowerpy.convert(model, folder / "tuned.circle", verify_each=True)
    assert done.size <= 1.15 * plain.size
    return set(next(step.changes for step in done.passes if step.name == "tune-for-onert"))


def layer(op, x, shape, by_channel=True, result=RESULT):
    random, channels = np.random.default_rng(0), shape[op.output_axis]
    scales = random.uniform(0.001, 0.004, channels if by_channel else 1)
    stored = random.integers(-127, 128, shape)
    w = constant(stored, DType.INT8, Quantization(scales, 0, op.output_axis))
    if not x.quant:
        return op(x, w, weights(channels))
    bias_quant = Quantization(scales * x.quant.scale)
    bias = constant(random.integers(-9000, 9000, channels), DType.INT32, bias_quant)
    return op(x, w, bias, like=x.type.with_dtype(DType.INT8, result))


LAYERS = {
    "3x3": (ops.Conv2D(padding="same"), (64, 3, 3, 64)),
    "strided": (ops.Conv2D(stride=(2, 2), activation=Activation.RELU), (64, 3, 3, 64)),
    "dilated": (ops.Conv2D(dilation=(2, 2), padding="same"), (64, 3, 3, 64)),
    "grouped": (ops.Conv2D(padding=((1, 0), (2, 1))), (128, 3, 3, 32)),
    "1x1": (ops.Conv2D(activation=Activation.RELU6), (512, 1, 1, 64)),
    "padded 1x1": (ops.Conv2D(padding=((1, 1), (0, 0))), (512, 1, 1, 64)),
    "depthwise": (ops.DepthwiseConv2D(activation=Activation.RELU_N1_TO_1), (1, 5, 5, 512)),
    "transposed": (ops.TransposedConv2D(stride=(2, 2)), (64, 3, 3, 64)),
    "dense": (ops.FullyConnected(keep_dims=True), (512, 64)),
}


@pytest.mark.parametrize("size", [12, None])
@pytest.mark.parametrize("by_channel", [True, False])
@pytest.mark.parametrize("name", LAYERS)
def test_an_integer_layer_stays_within_a_step(name, by_channel, size, tmp_path):
    op, shape = LAYERS[name]
    x = tensor(DType.INT8, 1, size, 12, 64, quant=DATA)
    model = model_of([x], [layer(op, x, shape, by_channel)])
    assert tuned(model, tmp_path) & {"run_layer_in_float", "multiply_in_float"}
    calls = [random_inputs(model, seed, dynamic) for seed, dynamic in enumerate((7, 10, 7))]
    for _, results in answers(model, calls, ["onert"]):
        for (found,), arrays in zip(results, calls, strict=True):
            errors = abs(found.astype(int) - interpret(model, arrays)[0])
            assert errors.max() <= 1
            assert errors.mean() < 0.005


def test_layers_hand_on_floats_and_store_what_leaves(tmp_path):
    x = tensor(DType.INT8, 1, 16, 16, 64, quant=DATA)
    first = layer(ops.Conv2D(padding="same"), x, (64, 5, 5, 64))
    second = layer(ops.Conv2D(), first, (64, 1, 1, 64), result=Quantization(0.4, 3))
    total = ops.EltwiseAdd(activation=Activation.RELU)(x, second, like=first)
    model = model_of([x], [first, second, total])
    assert tuned(model, tmp_path) == {"run_layer_in_float", "multiply_in_float"}
    nodes = lowerpy.load(tmp_path / "tuned.circle").main.nodes
    widened = [node.inputs[0] for node in nodes if isinstance(node.op, ops.Dequantize)]
    assert sorted(value.is_constant for value in widened) == [False, True, True]
    arrays = random_inputs(model)
    for _, (results,) in answers(model, [arrays], ["onert"]):
        for found, expected in zip(results, interpret(model, arrays), strict=True):
            assert abs(found.astype(int) - expected).mean() < 0.02


def test_verify_follows_tuned_layers_one_by_one(tmp_path):
    def chain(odd_one):
        y = x = tensor(DType.INT8, 1, 8, 8, 64, quant=DATA)
        for at in range(6):
            op = ops.Conv2D(padding="same", activation=Activation.RELU if at == odd_one else None)
            y = layer(op, y, (64, 3, 3, 64))
            y.name = f"layer{at}"
        x.name = "x"
        return model_of([x], [y])

    lowerpy.convert(chain(None), source := tmp_path / "source.tflite")
    lowerpy.convert(source, right := tmp_path / "right.circle")
    lowerpy.convert(chain(2), wrong := tmp_path / "wrong.circle")
    report = lowerpy.verify(source, right)
    assert report.ok
    assert report.layers >= 6
    assert lowerpy.verify(source, wrong).parting.difference.name == "layer2"


def test_a_hybrid_convolution_computes_in_float(tmp_path):
    x = f32(1, 16, 16, 64)
    model = model_of([x], [layer(ops.Conv2D(padding="same"), x, (64, 3, 3, 64))])
    assert tuned(model, tmp_path) == {"widen_hybrid_weights"}
    check_everywhere(model, [random_inputs(model)], targets=["onert"], tolerance=1e-4)


def test_a_small_file_does_not_grow(tmp_path):
    x = tensor(DType.INT8, 1, 64, 64, 4, quant=DATA)
    assert not tuned(model_of([x], [layer(ops.Conv2D(), x, (4, 3, 3, 4))]), tmp_path)


def _convolution(op, *shape):
    return lambda x: op(x, weights(*shape), weights(shape[op.output_axis]))


FLOATS = {
    "pad_channels": ((40, 3), _convolution(ops.Conv2D(padding="same"), 8, 3, 3, 3)),
    "gather_dilated_windows": (
        (40, 16),
        _convolution(ops.Conv2D(dilation=(2, 3), padding="same"), 16, 2, 3, 16),
    ),
    "sum_by_multiplying": ((40, 32), ops.TensorReduce((0, 3), ops.ReduceFunc.MEAN)),
    "spell_out_gelu": ((40, 32), ops.GELU()),
}


@pytest.mark.parametrize("size", [40, None])
@pytest.mark.parametrize("name", FLOATS)
def test_a_float_form_gives_what_the_plain_one_does(name, size, tmp_path):
    shape, compute = FLOATS[name]
    x, row = f32(1, size, *shape), f32(1, 200)
    # The dense layer makes the file large enough to allow a few more operators.
    model = model_of([x, row], [compute(x), ops.FullyConnected()(row, weights(800, 200))])
    assert tuned(model, tmp_path) == {name}
    calls = [random_inputs(model, seed, dynamic) for seed, dynamic in enumerate((7, 10, 7))]
    calls[1][0].flat[[5, 150, 700, 701, 702]] = np.nan, np.inf, -np.inf, 1e10, -1e10
    calls[2][0] *= 4
    ((_, plain),) = answers(model, calls, ["onert"], skip_passes=["tune-for-onert"])
    ((_, results),) = answers(model, calls, ["onert"])
    for (found, _), (expected, _) in zip(results, plain, strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-5)
