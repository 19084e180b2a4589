import numpy as np
import pytest
from support.graphs import f32, model_of, op_names, rewritten, weights
from support.random_graphs import channels_first

import lowerpy
from lowerpy.ir import DType, Quantization, build, constant, ops
from lowerpy.passes import fold, fuse, layout, simplify
from lowerpy.passes.layout.search import MAX_OFFERS, MAX_ROUNDS, Site

# Height, width and channels are all equal, so that a wrong axis shows in the values alone.
N = 4
PASSES = [layout.PASS, simplify.PASS, fuse.MATMUL, layout.PERMUTE_WEIGHTS, fold.REMOVE_DEAD_CODE]
SCALE = Quantization(0.05, 3)


def conv(x, outputs=N):
    return channels_first(
        ops.Conv2D(padding="same"), x, weights(outputs, 3, 3, x.shape[1]), weights(outputs)
    )


def transposes(x, *outputs, **closeness):
    return rewritten(PASSES, [x], outputs, **closeness).split().count("TensorTranspose")


def shape_of(x):
    return ops.TensorShape()(x)


BETWEEN = {
    "activation": ops.ReLU(),
    "scale for each channel": lambda x: x * weights(N, 1, 1),
    "scale along the width": lambda x: x * weights(N),
    "operand of a lower rank": lambda x: (
        x + build.squeeze(build.reduce(ops.ReduceFunc.MAX, x, [0, 1, 3]), [0, 1])
    ),
    "pad": lambda x: build.pad(x, [(0, 0), (0, 0), (1, 0), (0, 2)], 0.5),
    "slice": lambda x: build.slice_axis(x, 2, 1, None, 2),
    "concat": lambda x: build.concat([x, ops.Tanh()(x)], 1),
    "split": lambda x: ops.EltwiseSub()(*ops.TensorSplit(1, 2).results(x)),
    "gather": lambda x: ops.TensorGather(1)(x, build.ints([3, 0, 1])),
    "stack": lambda x: ops.Reduce(ops.ReduceFunc.MAX, (2,)).expand(ops.TensorStack(2)(x, -x)),
    "mean": lambda x: x - build.reduce(ops.ReduceFunc.MEAN, x, [2, 3]),
    "softmax of the channels": ops.TensorSoftmax(1),
    "quantize pair": lambda x: ops.Dequantize()(ops.Quantize(DType.INT8, SCALE)(x)),
    "group norm": lambda x: build.reshape(
        ops.Standardize((2, 3, 4), 1e-3)(build.reshape(x, [x.shape[0], 2, 2, *x.shape[2:]])),
        x.shape,
    ),
    "group norm of flattened groups": lambda x: build.reshape(
        ops.Standardize((2,), 1e-3)(build.reshape(x, [x.shape[0], 2, 2 * N * N])), x.shape
    ),
    "tokens": lambda x: build.reshape(
        build.transpose(
            ops.Tanh()(build.transpose(build.reshape(x, [*x.shape[:2], N * N]), [0, 2, 1])),
            [0, 2, 1],
        ),
        x.shape,
    ),
    "sizes read at run time": lambda x: ops.TensorBroadcast()(
        build.reduce(ops.ReduceFunc.SUM, x, [2]), shape_of(x)
    ),
}


@pytest.mark.parametrize("batch", [1, N, None])
@pytest.mark.parametrize("between", BETWEEN)
def test_an_order_crosses(between, batch):
    x = f32(batch, N, N, N)
    assert transposes(x, conv(BETWEEN[between](conv(x)))) == 2


def test_transposes_move_away_from_the_convolutions():
    x = f32(1, N, N, N)
    y = ops.ReLU()(conv(x * weights(N, 1, 1)))
    assert rewritten(PASSES, [x], [y]) == "TensorTranspose EltwiseMul Conv2D ReLU TensorTranspose"


def test_the_transpose_goes_where_the_tensor_is_smallest():
    x = f32(1, N, N, N)
    y = ops.TensorTile()(build.slice_axis(conv(x), 2, 0, 2), build.ints([1, 2, 4, 2]))
    assert rewritten(PASSES, [x], [y]).endswith("TensorStridedSlice TensorTranspose TensorTile")


def test_a_channel_shuffle_keeps_only_its_own_transpose():
    x, pool = f32(1, 6, N, N), ops.MaxPool2D((2, 2), padding="same")
    groups = build.reshape(channels_first(pool, x), [1, 2, 3, N, N])
    y = channels_first(pool, build.reshape(build.transpose(groups, [0, 2, 1, 3, 4]), x.shape))
    assert transposes(x, y) == 3


def test_a_tensor_added_to_its_own_transpose():
    x = f32(1, N, N, N)
    y = conv(x)
    assert transposes(x, conv(y + build.transpose(y, [0, 2, 1, 3]))) == 3


def test_a_value_that_is_also_an_output_keeps_its_order_there():
    x = f32(1, N, N, N)
    middle = ops.ReLU()(conv(x))
    assert transposes(x, middle, conv(middle), middle) == 3


def test_heads_that_flatten_and_join_need_no_transpose():
    x = f32(1, N, N, N)
    heads = [build.reshape(conv(y), [1, N, -1]) for y in (x, build.slice_axis(x, 2, 2))]
    assert transposes(x, build.transpose(build.concat(heads, 2), [0, 2, 1])) == 1


def test_the_best_class_of_each_pixel_needs_no_transpose():
    x = f32(1, N, N, N)
    assert transposes(x, ops.TensorArgReduce(ops.ReduceFunc.MAX, 1)(conv(x))) == 1


def test_one_dimensional_convolutions_stay_at_rank_four():
    def conv1d(x):
        return build.squeeze(conv(build.unsqueeze(x, [2])), [2])

    x = f32(1, N, N)
    y = conv1d(x)
    names = rewritten(PASSES, [x], [conv1d(y + conv1d(ops.ReLU()(y * weights(N, 1))))])
    assert "Conv2D EltwiseMul ReLU Conv2D EltwiseAdd Conv2D" in names
    assert names.count("TensorTranspose") == 2


def test_three_dimensional_convolutions():
    x = y = f32(1, N, N, N, N)
    for _ in range(3):
        y = ops.ReLU()(channels_first(ops.Conv3D(padding="same"), y, weights(2, 2, 2, N, N)))
    assert transposes(x, y) == 2


def int8_weights(*shape, axis):
    stored = np.random.default_rng(0).integers(-127, 127, shape)
    return ops.Dequantize()(constant(stored, DType.INT8, Quantization([0.01, 0.02, 0.03], 0, axis)))


@pytest.mark.parametrize("batch", [1, N, None])
@pytest.mark.parametrize(
    "dense",
    [
        lambda x: ops.MatMul()(x, weights(N**3, 3)),
        lambda x: ops.MatMul(transpose_b=True)(ops.ReLU()(x), weights(3, N**3)),
        lambda x: ops.FullyConnected()(x, weights(3, N**3), weights(3)),
        lambda x: ops.MatMul()(x, int8_weights(N**3, 3, axis=1)),
    ],
)
def test_a_dense_layer_takes_in_the_transpose_before_a_flatten(dense, batch):
    x = f32(batch, N, N, N)
    assert transposes(x, dense(build.reshape(ops.ReLU()(conv(x)), [x.shape[0], N**3]))) == 1


@pytest.mark.parametrize("first", [True, False])
def test_a_shuffle_of_channels_goes_into_the_weights_on_either_side(first):
    x = f32(1, 6, N, N)
    y = ops.Tanh()(
        conv(x, 6) if first else channels_first(ops.MaxPool2D((2, 2), padding="same"), x)
    )
    y = build.reshape(build.transpose(build.reshape(y, [1, 2, 3, N, N]), [0, 2, 1, 3, 4]), x.shape)
    assert transposes(x, channels_first(ops.MaxPool2D((2, 2)), y) if first else conv(y)) == 2


def test_a_pointwise_convolution_takes_its_pixels_in_any_order():
    x = f32(1, N, N, N)
    y = channels_first(ops.Conv2D(), build.transpose(conv(x), [0, 1, 3, 2]), weights(N, 1, 1, N))
    assert transposes(x, y) == 2


@pytest.mark.parametrize(
    ("corners", "sliced"),
    [
        ([(0, 0), (0, 1), (1, 0), (1, 1)], False),
        ([(0, 0), (1, 0), (0, 1), (1, 1)], False),
        ([(0, 0), (1, 1), (0, 1), (1, 0)], True),
    ],
)
def test_the_phases_of_an_input_join_its_transpose(corners, sliced):
    x = f32(1, N, N, N)
    phases = [
        build.slice_axis(build.slice_axis(x, 2, i, None, 2), 3, j, None, 2) for i, j in corners
    ]
    names = rewritten([simplify.PASS, *PASSES], [x], [conv(build.concat(phases, 1))])
    assert (names.count("TensorTranspose"), "Slice" in names) == (2, sliced)


def test_weights_that_another_layer_shares_are_not_permuted():
    x, w = f32(1, N, N, N), weights(N**3, 3)
    assert transposes(x, *(ops.MatMul()(build.reshape(y, [1, -1]), w) for y in (conv(x), x))) == 2


def test_reshapes_around_a_transpose_that_undo_each_other():
    x = f32(1, N, N, N)
    y = build.reshape(build.transpose(build.reshape(x, [N, N, N]), [0, 2, 1]), x.shape)
    assert rewritten(PASSES, [x], [y]) == "TensorTranspose"


def test_an_integer_mean_of_a_tflite_source_keeps_its_axes():
    x = ops.Quantize(DType.INT8, SCALE)(source := f32(1, N, N, N))
    y = build.reduce(ops.ReduceFunc.MEAN, build.move_axis(x, -1, 1), [2, 3])
    model = model_of([source], [y])
    model.format = "tflite"
    lowerpy.apply(model, "layout")
    assert model.main.outputs[0].op.axes == (2, 3)


def test_the_search_is_linear(monkeypatch):
    x = y = f32(2, 2, 2, 2, 2)
    random, depth = np.random.default_rng(0), 300
    for _ in range(depth):
        y = y + build.transpose(y, random.permutation(5).tolist())
    steps, take = [], Site.take
    monkeypatch.setattr(Site, "take", lambda site, order: steps.append(site) or take(site, order))
    model = model_of([x], [y])
    lowerpy.apply(model, "layout")
    assert op_names(model).count("EltwiseAdd") == depth
    # A site is changed three times for each order that one of its two tensors is offered.
    assert len(steps) <= depth * 3 * 2 * MAX_OFFERS * MAX_ROUNDS
