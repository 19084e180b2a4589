"""Tensors that turn out empty in one call of a session, and not in the next."""

import re

import numpy as np
import pytest
from support import forms
from support.graphs import f32, interpret, model_of, random_inputs, tensor, weights
from support.sessions import check_everywhere

from lowerpy.ir import DType, Graph, Quantization, build, ops
from lowerpy.ir.ops import ReduceFunc

# One test for each of these groups of forms.
GROUPS = [
    r"(Eltwise(Add|Mul|Div|Max|Less|Select|Atan2)|PReLU)(?!.*rank [67])|Quantize (to q.8|per)",
    r"(TensorReduce.(SUM|MAX|MIN|PROD)|Tensor(Log)?Softmax|RMSNorm|RoPE)(?!.* [67])",
    r"Tensor(Transpose|Reverse |Unstack|StridedSlice|Broadcast|OneHot|Gather )(?!.*rank [67])",
    r"MatMul|DepthToSpace|SpaceToDepth",
]


def can_be_empty(name):
    model, arrays, _ = forms.built([name], "f32", "cut")
    try:
        with np.errstate(all="ignore"):
            interpret(model, forms.emptied(model, arrays))
    except Exception:  # Such as an index into an empty axis.
        return False
    return any(x.name.endswith("_lengths") for x in model.main.inputs)


@pytest.mark.parametrize("pattern", GROUPS)
def test_forms_on_a_slice_that_keeps_nothing(pattern):
    names = [n for n in forms.names_for("f32") if re.match(pattern, n) and can_be_empty(n)]
    model, arrays, owners = forms.built(names, "f32", "cut")
    empty = forms.emptied(model, arrays)
    assert len(names) > 5
    check_everywhere(model, [empty, arrays, empty], None, 1e-4, owners, optimize=False)


def sessions(inputs, outputs, sizes, **options):
    model = model_of(inputs, outputs)
    check_everywhere(model, [random_inputs(model, dynamic=size) for size in sizes], **options)


def test_all_rows_but_the_first_of_one():
    x = f32(None, 4, 4, 2)
    rest = build.slice_axis(x, 0, 1)
    image = build.transpose(ops.Conv2D()(rest, weights(2, 3, 3, 2)), (0, 3, 1, 2))
    backwards = build.slice_axis(rest, 0, -1, None, -2)
    outputs = [rest + 1, image, backwards, build.reduce(ReduceFunc.SUM, rest, [0])]
    sessions([x], [*outputs, build.slice_axis(x, 1, 2, 2)], [3, 1, 4, 1])


def test_quantized_rows_may_be_none():
    x = f32(None, 4)
    q = ops.Quantize(DType.UINT8, Quantization(1 / 64, 128))(x)
    rest = build.transpose(build.slice_axis(build.slice_axis(q, 0, 1), 1, None, None, 2), (1, 0))
    sessions([x], [ops.Dequantize()(rest)], [3, 1, 4])


@pytest.mark.parametrize("dtype", [DType.INT32, DType.INT64])
def test_a_sum_over_a_range_of_no_numbers(dtype):
    x, count = f32(4), tensor(dtype)
    places = ops.TensorRange()(build.as_value(0, count), count, build.as_value(1, count))
    model = model_of([x, count], [build.total(ops.TensorGather()(x, places), [0])])
    check_everywhere(model, [[weights(4).data, np.array(n, dtype.numpy)] for n in (0, 3, 0)])


def test_a_batch_of_no_images():
    x = f32(None, 8, 8, 4)
    y = ops.Conv2D(stride=(2, 2), padding="same")(x, weights(4, 3, 3, 4), weights(4))
    y = ops.MaxPool2D(window=(2, 2), stride=(2, 2))(y + build.reduce(ReduceFunc.MEAN, x, [1, 2]))
    outputs = [build.transpose(y, (3, 0, 1, 2)), build.greater(y, 0), ops.TensorShape()(y)]
    outputs += [build.pad(y, [(1, 0), (0, 0), (0, 0), (0, 0)], 5)]
    sessions([x], outputs, [2, 0, 1, 0, 3], targets=["litert"])


def test_attention_over_no_tokens():
    q, k = f32(2, None, 4), f32(2, None, 4)
    y = ops.MatMul()(ops.TensorSoftmax(2)(ops.MatMul(transpose_b=True)(q, k)), k)
    sessions([q, k], [y], [3, 0, 1], targets=["litert"])


def test_the_mean_of_nothing_is_zero():
    x = f32(None, 2)
    model = model_of([x], [build.reduce(ReduceFunc.MEAN, build.slice_axis(x, 0, 1), [0])])
    calls = [[np.ones((rows, 2), np.float32)] for rows in (3, 1)]
    check_everywhere(model, calls, [[np.full((1, 2), n, np.float32)] for n in (1, 0)])


@pytest.mark.parametrize("side", [4, None])
def test_a_multiple_of_an_empty_batch(side):
    x = f32(None, 6, side, 2)
    frames = build.reshape(x, (x.shape[0] * 3, 2, x.shape[2], 2))
    y = ops.Conv2D(padding="same")(frames, weights(3, 3, 3, 2), weights(3))
    outputs = [y, build.greater(build.transpose(y, (3, 0, 1, 2)), 0)]
    model = model_of(
        [x], [*outputs, ops.MatMul()(weights(5, 2), build.transpose(frames, (0, 2, 1, 3)))]
    )
    calls = [[weights(3, 6, 4, 2).data[:batch]] for batch in (2, 0, 1, 3)]
    check_everywhere(model, calls, targets=["litert"])


@pytest.mark.parametrize("depthwise", [False, True])
def test_a_convolution_of_nothing_but_padding(depthwise):
    x = f32(1, None, 3, 2)
    padded = build.pad(x, [(0, 0), (2, 1), (1, 1), (0, 0)])
    op, w = (
        (ops.DepthwiseConv2D(), weights(1, 3, 3, 2))
        if depthwise
        else (ops.Conv2D(), weights(2, 3, 3, 2))
    )
    sessions([x], [op(padded, w, weights(2))], [3, 0, 4], targets=["litert"])


def test_a_batch_of_no_images_where_fitting_makes_the_convolution():
    x, clips = f32(None, 3, 3, 2), f32(None, 3, 3, 3, 2)
    y = ops.TransposedConv2D(stride=(2, 2), dilation=(2, 2))(x, weights(2, 2, 2, 2), weights(2))
    conv = ops.Conv3D(stride=(1, 1, 1), dilation=(2, 1, 1))
    z = conv(clips, weights(2, 2, 2, 2, 2), weights(2))
    sessions([x, clips], [y, z], [2, 0, 1], targets=["litert"])


def test_a_loop_that_takes_a_step_for_each_of_no_images():
    x, step, count, state = (
        f32(None, 3, 3, 2),
        tensor(DType.INT32),
        tensor(DType.INT32),
        f32(None, None, 3, 2),
    )
    variables = [step, count, state]
    condition = Graph(variables, [build.less(step, count)]).copy()
    loop = ops.While(
        condition, Graph(variables, [step + 1, count, build.concat([state, state], 1)])
    )
    y = ops.Conv2D(padding="same")(x, weights(2, 3, 3, 2), weights(2))
    last = loop.results(build.ints(0), build.length(y, 0), y)[2]
    last.type = last.type.with_shape((x.shape[0], *last.shape[1:]))
    sessions([x], [last], [2, 0, 1], targets=["litert"])
