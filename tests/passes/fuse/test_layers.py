import numpy as np
import pytest
from support.graphs import f32, model_of, rewritten, tensor, weights

from lowerpy.ir import Activation, DType, Quantization, build, constant, ops
from lowerpy.passes import fuse, targets
from lowerpy.passes.manager import Context, run_passes

PASSES = list(fuse.PASSES)
relu = ops.ReLU()
# Height, width and channels are equal throughout, to catch an axis mix-up.
LAYERS = {
    "Conv2D": lambda x, **how: ops.Conv2D(**how)(x, weights(4, 1, 1, 4), weights(4)),
    "DepthwiseConv2D": lambda x, **how: ops.DepthwiseConv2D(**how)(x, weights(1, 1, 1, 4)),
    "TransposedConv2D": lambda x, **how: ops.TransposedConv2D(**how)(
        x, weights(4, 1, 1, 4), weights(4)
    ),
    "FullyConnected": lambda x, **how: ops.FullyConnected(keep_dims=True, **how)(x, weights(4, 4)),
}


def int8(*shape, scale=0.01):
    data = np.random.default_rng(0).integers(-127, 127, shape)
    return constant(data, DType.INT8, Quantization(scale))


@pytest.mark.parametrize("batch", [2, None])
@pytest.mark.parametrize("layer", LAYERS)
def test_batch_norm_and_activation_fold_into_a_layer(layer, batch):
    x = f32(batch, 4, 4, 4)
    y = (LAYERS[layer](x) - weights(4, seed=1)) / weights(1, 4, seed=2) * 3 + weights(4, seed=3)
    assert rewritten(PASSES, [x], [build.clip(1 - y, 0, 6)]) == layer


@pytest.mark.parametrize("layer", LAYERS)
def test_what_does_not_fold(layer):
    x, make = f32(1, 4, 4, 4), LAYERS[layer]
    assert rewritten(PASSES, [x], [make(x) * weights(4, 1)]) == f"{layer} EltwiseMul"
    assert rewritten(PASSES, [x], [weights(4) / make(x)]) == f"{layer} EltwiseDiv"
    assert (
        rewritten(PASSES, [x], [make(x, activation=Activation.RELU) * weights(4)])
        == f"{layer} EltwiseMul"
    )
    assert rewritten(PASSES, [x], [make(x) + weights(1, 1, 1, 1, 4)]) == f"{layer} EltwiseAdd"
    assert rewritten(PASSES, [x], [y := make(x), y + 1]) == f"{layer} EltwiseAdd"
    assert rewritten(PASSES, [x], [y := make(x), relu(y)]) == f"{layer} ReLU"


@pytest.mark.parametrize(("shape", "left"), [((4, 1), ""), ((4,), " EltwiseMul")])
def test_channels_are_followed_through_reshapes_and_transposes(shape, left):
    x = f32(1, 1, 4, 4)
    y = build.transpose(build.squeeze(LAYERS["Conv2D"](x), [1]), (0, 2, 1))
    assert (
        rewritten(PASSES, [x], [relu(y * weights(*shape))])
        == "Conv2D TensorSqueeze TensorTranspose" + left
    )


@pytest.mark.parametrize("layer", LAYERS)
def test_a_scale_and_shift_fold_into_the_next_layer(layer):
    x = f32(2, 4, 4, 4)
    y = LAYERS[layer](build.move_axis((x - weights(4, 1, 1)) / weights(4, 1, 1, seed=1), 1, -1))
    left = "EltwiseAdd " if layer == "TransposedConv2D" else ""
    assert rewritten(PASSES, [x], [y]) == f"{left}TensorTranspose {layer}"


@pytest.mark.parametrize(
    ("padding", "expected"),
    [("valid", "Conv2D"), ("same", "EltwiseAdd Conv2D"), (((1, 0), (0, 0)), "EltwiseAdd Conv2D")],
)
def test_a_shift_does_not_reach_the_padding(padding, expected):
    x = f32(1, 4, 4, 4)
    y = ops.Conv2D(padding=padding)(x * weights(4) + 2, weights(4, 3, 3, 4))
    assert rewritten(PASSES, [x], [y]) == expected


def test_a_scale_for_each_input_does_not_fold_into_groups():
    x = f32(1, 4, 4, 4)
    y = ops.Conv2D()(x * weights(4), weights(4, 1, 1, 2))
    assert rewritten(PASSES, [x], [y]) == "EltwiseMul Conv2D"


def test_large_shared_weights_take_a_bias_but_no_scale():
    x, w = f32(2, 64), weights(64, 64)
    y = ops.MatMul()(relu(ops.MatMul()(x, w) + weights(64)), w) * weights(64)
    assert rewritten(PASSES, [x], [y]) == "FullyConnected FullyConnected EltwiseMul"
    model = model_of([x], [ops.MatMul()(ops.MatMul()(x, w), w)])
    run_passes(model, PASSES, Context(targets.get("litert")))
    first, second = (node.inputs[1] for node in model.main.nodes)
    assert first is second
    assert np.shares_memory(first.data, w.data)


def test_float16_weights_take_a_bias_but_no_scale():
    x, w = f32(2, 4), ops.Dequantize()(constant(weights(4, 4).data, DType.FLOAT16))
    y = (ops.MatMul()(x, w) + weights(4)) * 0.3
    assert rewritten(PASSES, [x], [y], tolerance=1e-6) == "Dequantize FullyConnected EltwiseMul"


@pytest.mark.parametrize(
    ("scale", "lowest", "left"),
    [
        pytest.param([1, 2, 3, 4], -128, "", id="by channel"),
        pytest.param(3, -128, "", id="one"),
        pytest.param([1, -2, 3, 4], -127, "", id="negative"),
        pytest.param(
            [1, -2, 3, 4], -128, " EltwiseMul", id="negative, on a weight with no opposite"
        ),
        pytest.param([1, 0, 3, 4], -127, " EltwiseMul", id="zero"),
    ],
)
def test_a_scale_folds_into_the_scales_of_quantized_weights(scale, lowest, left):
    x, w = f32(2, 4), constant([[lowest, 5, -9, 127]] * 4, DType.INT8, Quantization(0.01))
    assert rewritten(PASSES, [x], [ops.FullyConnected()(x, w) * scale]) == "FullyConnected" + left


def test_an_activation_that_rescales_stays():
    x = tensor(DType.INT8, 2, 4, quant=Quantization(0.1))
    y = ops.FullyConnected()(x, int8(4, 4))
    assert rewritten(PASSES, [x], [relu(y)]) == "FullyConnected"
    finer = y.type.with_dtype(DType.INT8, Quantization(0.05, -128))
    assert rewritten(PASSES, [x], [relu(y, like=finer)]) == "FullyConnected ReLU"


def test_chains_of_constants_merge():
    x = f32(2, 4, 4)
    y = relu(((x - weights(4)) / weights(4, seed=1)) * weights(4, seed=2) + 1)
    assert rewritten(PASSES, [x], [y]) == "EltwiseMul EltwiseAdd"
    assert rewritten(PASSES, [x], [x * weights(4) * weights(4, 1)]) == "EltwiseMul EltwiseMul"


def test_rounding_by_a_large_constant_survives():
    x, magic = f32(2, 4), np.full(4, 1.5 * 2**23)
    assert rewritten(PASSES, [x], [x + magic - magic]) == "EltwiseAdd EltwiseSub"


def test_the_scale_of_attention_reaches_the_query_weights():
    x = f32(1, 6, 4)
    q, k = (build.reshape(ops.MatMul()(x, weights(4, 4, seed=n)), (1, 6, 2, 2)) for n in (1, 2))
    scores = ops.MatMul()(build.transpose(q, (0, 2, 1, 3)), build.transpose(k, (0, 2, 3, 1))) / 8
    assert "Eltwise" not in rewritten(PASSES, [x], [scores])


@pytest.mark.parametrize(
    ("amounts", "stride", "fill", "folds"),
    [
        ((1, 1), 1, 0, True),
        ((0, 1), 2, 0, True),
        ((1, 1), 2, 0, False),
        ((1, 1), 1, 1, False),
        ((2, 0), 1, 0, False),
    ],
)
def test_a_pad_becomes_same(amounts, stride, fill, folds):
    x = f32(1, 4, 4, 4)
    padded = build.pad(x, [(0, 0), amounts, amounts, (0, 0)], fill)
    y = ops.Conv2D(stride=(stride, stride))(padded, weights(4, 3, 3, 4))
    assert rewritten(PASSES, [x], [y]) == ("Conv2D" if folds else "TensorConstantPad Conv2D")


@pytest.mark.parametrize(
    ("before", "fill", "folds"),
    [(ops.EltwiseNeg(), 0, False), (ops.EltwiseNeg(), -np.inf, True), (relu, 0, True)],
)
def test_a_pad_joins_a_maximum_only_if_it_never_wins(before, fill, folds):
    x = f32(1, 4, 4, 4)
    y = ops.MaxPool2D((3, 3))(build.pad(before(x), [(0, 0), (1, 1), (1, 1), (0, 0)], fill))
    assert ("TensorConstantPad" not in rewritten(PASSES, [x], [y])) == folds
