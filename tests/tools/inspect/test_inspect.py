import json

import pytest
from support.graphs import f32, model_of, weights
from support.samples import (
    MODELS,
    awkward_model,
    cli,
    named,
    residual_chain,
    write_unsupported_onnx,
)

import lowerpy
from lowerpy import ops


@pytest.mark.parametrize(
    ("op", "x", "w", "expected"),
    [
        (ops.Conv2D(stride=(2, 2), padding="same"), (2, 8, 6, 3), (5, 3, 3, 3), 2 * 4 * 3 * 5 * 27),
        (ops.Conv2D(), (1, 2, 2, 6), (4, 1, 1, 3), 4 * 4 * 3),
        (ops.DepthwiseConv2D(), (1, 5, 5, 4), (1, 3, 3, 8), 9 * 8 * 9),
        (ops.TransposedConv2D(stride=(2, 2)), (1, 3, 3, 4), (5, 2, 2, 4), 9 * 4 * 5 * 4),
        (ops.FullyConnected(), (2, 3, 4), (7, 4), 6 * 4 * 7),
        (ops.MatMul(transpose_a=True), (2, 3, 4), (3, 5), 2 * 4 * 3 * 5),
        (ops.Gemm(transpose_b=True), (2, 3), (5, 3), 2 * 3 * 5),
        pytest.param(ops.FullyConnected(), (None, 4), (7, 4), 4 * 7, id="a dynamic batch is 1"),
    ],
)
def test_multiply_adds(op, x, w, expected):
    x, w = f32(*x), weights(*w)
    found = lowerpy.inspect(model_of([x], [op(x, w)]))
    assert (found.multiply_adds, found.parameters, found.uncounted_layers) == (expected, w.size, 0)


def test_dynamic_sizes_are_not_guessed():
    x = named(f32(1, None, 4), "x")
    model = model_of([x], [ops.MatMul()(x, weights(4, 5))])
    found = lowerpy.inspect(model)
    assert (found.multiply_adds, found.uncounted_layers, found.inputs[0]["shape"]) == (
        0,
        1,
        [1, "?", 4],
    )
    assert lowerpy.inspect(model, input_shapes={"x": (1, 3, 4)}).multiply_adds == 60


def test_one_network_costs_the_same_in_every_format():
    found = [
        lowerpy.inspect(MODELS / name) for name in ("cnn.tflite", "cnn_int8.tflite", "cnn.onnx")
    ]
    costs = [
        [(layer["multiply_adds"], layer["parameters"]) for layer in one.heaviest] for one in found
    ]
    assert costs[0] == costs[1] == costs[2] == sorted(costs[0], reverse=True)
    assert found[0].quantization == "none"
    assert "int8 per-channel" in found[1].quantization and found[1].quantization.endswith(
        "activations int8"
    )
    assert (
        found[0].operators["CONV_2D"] + found[0].operators["DEPTHWISE_CONV_2D"]
        == found[2].operators["Conv"]
    )


def test_a_model_that_the_importer_refuses(tmp_path):
    result = cli("inspect", write_unsupported_onnx(tmp_path / "odd.onnx"), "--json")
    found = json.loads(result.stdout)
    assert (result.exit_code, found["converts"]) == (0, False)
    assert sorted(found["operators"].values()) == [1, 2]
    (reason,) = found["cannot_run"]
    assert "Frobnicate" in reason and "the_odd_one" in reason


def test_a_custom_operator_is_reported_and_names_stay_text(tmp_path):
    lowerpy.save(awkward_model(), tmp_path / "custom.tflite")
    output = cli("inspect", tmp_path / "custom.tflite", "--target", "litert").stdout
    assert "converts, but will not run" in output
    assert "\\x1b[2J" in output and not any(
        text in output for text in ("\x1b[2J", "\x00", "\u202e")
    )


def test_the_model_given_is_not_changed():
    model = residual_chain(500)
    before = str(model)
    assert lowerpy.inspect(model).operators == {"Tanh": 500, "EltwiseMul": 500, "EltwiseAdd": 500}
    assert str(model) == before
