import itertools

import numpy as np
import pytest
from support.graphs import (
    assert_close,
    f32,
    interpret,
    model_of,
    on_runtime,
    op_names,
    random_inputs,
    rewritten,
    tensor,
    weights,
)

import lowerpy
from lowerpy.ir import Activation, DType, Quantization, build, constant, ops
from lowerpy.passes import targets
from lowerpy.passes.manager import Context
from lowerpy.passes.plan import Plan
from lowerpy.passes.targets.litert import regroup


def test_a_transposed_convolution_keeps_its_results_at_any_padding():
    regrouped = 0
    for stride, window, before, after in itertools.product(
        [1, 2, 3], [2, 3, 4, 5], [0, 1, 2], [-1, 0, 1, 3]
    ):
        x = f32(2, None if stride == 2 else 7, 6, 2)
        op = ops.TransposedConv2D(
            stride=(stride,) * 2, padding=((before, after), (0, 1)), activation=Activation.RELU
        )
        model = [x], [op(x, weights(3, window, 3, 2), weights(3))]
        regrouped += "Transposed" not in rewritten(regroup.PASS, *model)
    assert regrouped > 70


@pytest.mark.parametrize(
    ("stride", "window", "padding", "expected"),
    [
        ((2, 2), (2, 2), "valid", "Conv2D DepthToSpace"),
        ((1, 8), (1, 16), ((0, 0), (4, 4)), "Conv2D TensorReshape TensorStridedSlice"),
        (
            (2, 2),
            (3, 3),
            ((1, 0), (1, 0)),
            "Conv2D Conv2D Conv2D Conv2D TensorConcat DepthToSpace TensorStridedSlice",
        ),
        ((2, 1), (2, 2), "valid", "TransposedConv2D"),
    ],
)
def test_the_phases_of_a_transposed_convolution(stride, window, padding, expected):
    x = f32(1, 4, 4, 4)
    y = ops.TransposedConv2D(stride=stride, padding=padding)(x, weights(4, *window, 4), weights(4))
    model = model_of([x], [y])
    arrays = random_inputs(model)
    assert_close(on_runtime("litert", model, arrays), interpret(model, arrays))
    assert rewritten(regroup.PASS, [x], [y]) == expected


@pytest.mark.parametrize("padding", ["same", "valid", ((0, 2), (3, 1))])
@pytest.mark.parametrize(("outputs", "stride", "width"), [(1, 1, 640), (2, 2, 1301), (3, 1, 667)])
def test_a_long_filter_computes_pixels_together(outputs, stride, width, padding):
    x = f32(None, 4, width, 1)
    y = ops.Conv2D(stride=(1, stride), padding=padding)(
        x, weights(outputs, 1, 40, 1), weights(outputs)
    )
    assert rewritten(regroup.PASS, [x], [y]).startswith("Conv2D TensorReshape")


@pytest.mark.parametrize("padding", ["same", "valid", ((0, 2), (3, 1))])
@pytest.mark.parametrize(
    ("window", "stride"), [((3, 3), (1, 1)), ((7, 2), (2, 3)), ((1, 7), (1, 2))]
)
def test_a_window_with_few_outputs_is_taken_apart(window, stride, padding):
    x = f32(None, 60, 44, 32)
    op = ops.Conv2D(stride=stride, padding=padding, activation=Activation.RELU)
    y = op(x, weights(1, *window, 32), weights(1))
    assert rewritten(regroup.PASS, [x], [y]).startswith("Conv2D Conv2D")


def test_what_would_slow_narrow_vectors_down_is_left():
    x = f32(1, 64, 64, 16)
    assert rewritten(regroup.PASS, [x], [ops.Conv2D()(x, weights(8, 3, 3, 16))]) == "Conv2D"


def test_wider_filters_stay_within_the_allowance(tmp_path):
    x = f32(1, 1, 9000, 2)
    model = model_of([x], [ops.Conv2D()(x, weights(1, 1, 500, 2, seed=seed)) for seed in range(8)])
    plain = lowerpy.convert(model, tmp_path / "plain.tflite", skip_passes=[regroup.PASS.name])
    growth = lowerpy.convert(model, tmp_path / "wide.tflite").size - plain.size
    assert regroup.ALLOWED_BYTES / 2 < growth < 50_000


@pytest.mark.parametrize(
    ("window", "stride", "padding"),
    [(7, 2, ((3, 3), (3, 3))), (3, 2, "same"), (4, 4, "valid"), (5, 3, "same")],
)
def test_an_integer_stem_reads_a_stride_at_once_and_gives_the_same_integers(
    window, stride, padding
):
    x = tensor(DType.INT8, 1, 12, 12, 3, quant=Quantization(0.02, -5))
    stored = np.random.default_rng(0).integers(-127, 127, (2, window, window, 3))
    w = constant(stored, DType.INT8, Quantization([0.01, 0.02]))
    like = x.type.with_dtype(DType.INT8, Quantization(0.2, 3))
    y = ops.Conv2D(stride=(stride, stride), padding=padding)(x, w, like=like)
    model = model_of([x], [y])
    arrays = random_inputs(model)
    plain = on_runtime("litert", model, arrays, skip_passes=[regroup.PASS.name])
    assert_close(on_runtime("litert", model, arrays), plain)
    assert rewritten(regroup.PASS, [x], [y]) == "TensorReshape Conv2D"


def test_one_channel_is_padded_by_rows():
    x = f32(1, 40, 40, 1)
    y = build.pad(x, [(0, 0), (1, 0), (2, 3), (0, 0)], 0.5)
    assert rewritten(regroup.PASS, [x], [y]) == "TensorReshape TensorConstantPad TensorReshape"


def test_other_targets_keep_their_layers():
    x = f32(1, 4, 4, 4)
    y = ops.TransposedConv2D(stride=(2, 2))(x, weights(4, 2, 2, 4))
    Plan(model := model_of([x], [y]), Context(targets.get("generic"))).run()
    assert op_names(model) == "TransposedConv2D"
