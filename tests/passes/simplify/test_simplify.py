import numpy as np
import pytest
from support.graphs import f32, model_of, rewritten, tensor, weights
from support.random_graphs import random_model

import lowerpy
from lowerpy.ir import Activation, DType, Quantization, build, constant, ops
from lowerpy.passes import fold, layout, simplify

PASSES = [simplify.SIZES, simplify.PASS, fold.REMOVE_DEAD_CODE]
cut, cast = build.slice_axis, build.cast


def casts(x, *dtypes):
    for dtype in dtypes:
        x = cast(x, dtype)
    return x


def int64(numbers):
    return constant(numbers, DType.INT64)


CASES = {
    "whole slice": (lambda x: cut(x, 1, 0, 99), ""),
    "reversing slice": (lambda x: cut(x, 1, step=-1), "TensorStridedSlice"),
    "tile once": (lambda x: ops.TensorTile()(x, build.ints([1, 1, 1])), ""),
    "stack of one": (lambda x: ops.TensorStack(1)(x), "TensorReshape"),
    "sum of one": (lambda x: build.reduce(ops.ReduceFunc.SUM, x, [0]), ""),
    "reshapes": (lambda x: build.unsqueeze(build.reshape(x, [2, 8]), [0, 2]), "TensorReshape"),
    "reshapes that cancel": (lambda x: build.squeeze(build.unsqueeze(x, [1]), [1]), ""),
    "transposes": (
        lambda x: build.transpose(build.transpose(x, [2, 1, 0]), [1, 0, 2]),
        "TensorReshape",
    ),
    "slices": (lambda x: cut(cut(cut(x, 1, 1, None, 2), 2, -3), 1, 1), "TensorStridedSlice"),
    "slice of one part": (lambda x: cut(build.concat([-x, x], 1), 1, 5, 7), "TensorStridedSlice"),
    "slice of two parts": (
        lambda x: cut(build.concat([x, x], 1), 1, 3, 5),
        "TensorConcat TensorStridedSlice",
    ),
    "gather of a run": (lambda x: ops.TensorGather(2)(x, build.ints([1, 2])), "TensorStridedSlice"),
    "gather with a gap": (lambda x: ops.TensorGather(2)(x, build.ints([1, 3])), "TensorGather"),
    "pads": (lambda x: build.pad(build.pad(x, [(0, 1)] * 3), [(2, 1)] * 3), "TensorConstantPad"),
    "pads that differ": (
        lambda x: build.pad(build.pad(x, [(0, 1)] * 3, 5), [(2, 1)] * 3),
        "TensorConstantPad TensorConstantPad",
    ),
    "concats": (
        lambda x: build.concat([build.concat([x, x], 1), cut(x, 1, 0, 0), x], 1),
        "TensorConcat",
    ),
    "split and joined": (lambda x: build.concat(ops.TensorSplit(1, 2).results(x), 1), ""),
    "split and swapped": (
        lambda x: build.concat(ops.TensorSplit(1, 2).results(x)[::-1], 1),
        "TensorSplit TensorConcat",
    ),
    "neutral operands": (lambda x: build.maximum(1 * (x + np.zeros(4)) / 1 - 0, -np.inf), ""),
    "zero minus x": (lambda x: 0 - x, "EltwiseSub"),
    "zeros that broadcast": (lambda x: x + np.zeros([2, 1, 1]), "EltwiseAdd"),
    "zero and an activation": (
        lambda x: ops.EltwiseAdd(activation=Activation.RELU)(x, constant(0, DType.FLOAT32)),
        "ReLU",
    ),
    "constant choice": (lambda x: build.select(constant([False] * 4), -x, x), ""),
    "casts that lose nothing": (lambda x: casts(x, DType.FLOAT64, DType.FLOAT32), ""),
    "casts that round": (lambda x: casts(x, DType.FLOAT16, DType.FLOAT32), "Cast Cast"),
    "casts that cut": (lambda x: casts(x, DType.INT32, DType.FLOAT32), "Cast Cast"),
    "idle broadcast": (
        lambda x: x * build.broadcast(cut(x, 1, 0, 1), x.shape),
        "TensorStridedSlice EltwiseMul",
    ),
    "needed broadcast": (lambda x: x * build.broadcast(x, [3, 4, 4]), "TensorBroadcast EltwiseMul"),
}


@pytest.mark.parametrize("case", CASES)
def test_simplify(case):
    x, (function, expected) = f32(1, 4, 4), CASES[case]
    assert rewritten(PASSES, [x], [function(x)]) == expected


def test_long_chains_of_concats_settle():
    x = grown = f32(2)
    rolled = build.concat([x] * 150, 0)
    for _ in range(300):
        grown, rolled = (
            build.concat([grown, x], 0),
            build.concat([cut(rolled, 0, 1), cut(x, 0, 1)], 0),
        )
    names = rewritten(PASSES, [x], [grown, cut(rolled, 0, 0, 1)])
    assert names.count("TensorConcat") <= 300 + 34 + 1


def test_a_concat_that_changes_the_scale_is_kept():
    x = tensor(DType.INT8, 2, 2, quant=Quantization(0.1))
    inner = ops.TensorConcat(0)(x, x, like=x.type.with_dtype(x.dtype, Quantization(0.7)))
    assert (
        rewritten(PASSES, [x], [ops.TensorConcat(0)(inner, x, like=x)])
        == "TensorConcat TensorConcat"
    )


def test_a_transpose_of_units_among_dynamic_sizes():
    x = f32(None, 1, None, None)
    assert rewritten(PASSES, [x], [build.move_axis(x, 1, -1)]) == "TensorSqueeze TensorUnsqueeze"


def test_squeezes_among_dynamic_sizes():
    x = f32(None, None)
    y = build.unsqueeze(build.squeeze(build.unsqueeze(x, [1, 2]), [1, 2]), [0, 2])
    assert rewritten(PASSES, [x], [build.squeeze(y, [0])]) == "TensorUnsqueeze"


def test_indices_that_fit_are_narrowed():
    x = tensor(DType.INT32, 2, 3)
    indices = build.minimum(build.concat([cast(x, DType.INT64), int64([[0, 1, 2]])], 0), 2)
    y = ops.TensorGather()(weights(3, 5), indices)
    assert rewritten(PASSES, [x], [y]) == "TensorConcat EltwiseMin TensorGather"


@pytest.mark.parametrize("function", [lambda x: x * (2**31 - 1), lambda x: build.maximum(x, 2**40)])
def test_what_may_not_fit_stays_wide(function):
    x = tensor(DType.INT32, 8)
    assert rewritten(PASSES, [x], [function(cast(x, DType.INT64))]).startswith("Cast Eltwise")


def test_a_widening_cast_and_a_squeeze_do_not_chase_each_other():
    x = tensor(DType.UINT8, 8, 1)
    assert (
        rewritten(PASSES, [x], [build.squeeze(cast(x, DType.INT64), [1])])
        == "Cast TensorSqueeze Cast"
    )


def test_random_integer_graphs_keep_their_results():
    for seed in range(200):
        graph = random_model(seed, dynamic=seed % 3 == 0, dtype=DType.INT32).main
        rewritten([*PASSES, layout.PASS, *PASSES], graph.inputs, graph.outputs)


def test_one_dynamic_size_needs_no_arithmetic():
    x = f32(None, 4, 4)
    shape = build.concat([cut(ops.TensorShape(DType.INT64)(x), 0, 0, 1), int64([16])], 0)
    assert rewritten(PASSES, [x], [ops.TensorReshape()(x, shape)]) == "TensorReshape"


def test_sizes_come_from_the_inputs_once():
    def regrouped(y):
        shape = build.concat([cut(ops.TensorShape(DType.INT64)(y), 0, 0, 2), int64([2, 2])], 0)
        return ops.TensorReshape()(y, shape)

    x = f32(None, None, 4)
    names = rewritten(
        [*PASSES, fold.MERGE_COMMON], [x], [regrouped(ops.Tanh()(x)), regrouped(ops.ReLU()(x))]
    )
    assert (names.count("TensorShape"), names.count("TensorConcat"), names.count("Cast")) == (
        1,
        1,
        0,
    )


@pytest.mark.parametrize(("change", "copies"), [(0, 1), (1e-3, 2)])
def test_a_tied_table_is_stored_once(tmp_path, change, copies):
    ids, table = tensor(DType.INT32, 1, 3), weights(500, 64)
    head = table.data.T.copy()
    head[1, 1] += change
    model = model_of([ids], [ops.MatMul()(ops.TensorGather()(table, ids), constant(head))])
    assert lowerpy.convert(model, tmp_path / "model.tflite").size // head.nbytes == copies
