import pytest
from support.graphs import (
    assert_close,
    f32,
    interpret,
    model_of,
    on_runtime,
    op_names,
    random_inputs,
    weights,
)
from support.random_graphs import channels_first

import lowerpy
from lowerpy.errors import InvalidInput
from lowerpy.ir import build, ops


def conv(x):
    return ops.ReLU()(channels_first(ops.Conv2D(), x, weights(4, 2, 2, x.shape[1]), weights(4)))


def converted(tmp_path, model, **options):
    lowerpy.convert(model, tmp_path / "model.tflite", verify_each=True, **options)
    return lowerpy.load(tmp_path / "model.tflite")


def shapes(model):
    return [value.shape for value in model.main.inputs + model.main.outputs]


@pytest.mark.parametrize("optimize", [True, False])
@pytest.mark.parametrize("channels", [1, 3])
def test_images_turn_and_keep_their_names(tmp_path, optimize, channels):
    x = f32(1, channels, 5, 6)
    model = model_of([x], [conv(conv(x)), x])
    (image,) = random_inputs(model)
    expected = [y.transpose(0, 2, 3, 1) for y in interpret(model, [image])]
    found = on_runtime(
        "litert", model, [image.transpose(0, 2, 3, 1)], channels_last=True, optimize=optimize
    )
    assert_close(found, expected)
    turned = converted(tmp_path, model, channels_last=True, optimize=optimize).main
    assert (turned.inputs[0].name, turned.output_names[0]) == (x.name, "y0")


def test_a_plain_cnn_has_no_transpose_left(tmp_path):
    x = f32(1, 3, 5, 6)
    assert "TensorTranspose" not in op_names(
        converted(tmp_path, model_of([x], [conv(conv(x))]), channels_last=True)
    )


def test_only_the_named_ones_turn(tmp_path):
    x = f32(1, 3, 5, 6)
    turned = converted(tmp_path, model_of([x], [conv(x)]), channels_last=["y0"])
    assert shapes(turned) == [(1, 3, 5, 6), (1, 4, 5, 4)]


@pytest.mark.parametrize("channels", [1, 3])
def test_what_is_channels_last_already_stays(tmp_path, channels):
    x = f32(1, 7, 6, channels)
    first = build.reshape(x, [1, 1, 7, 6]) if channels == 1 else build.move_axis(x, -1, 1)
    model = model_of([x], [build.move_axis(conv(first), 1, -1)])
    assert shapes(converted(tmp_path, model, channels_last=True)) == shapes(model)


@pytest.mark.parametrize(
    ("name", "message"), [("z", "no input or output 'z'"), ("y0", "needs rank 3")]
)
def test_a_name_that_cannot_turn_is_refused(tmp_path, name, message):
    x = f32(1, 3, 5, 6)
    with pytest.raises(InvalidInput, match=message):
        converted(tmp_path, model_of([x], [build.reshape(x, [1, -1])]), channels_last=[name])
