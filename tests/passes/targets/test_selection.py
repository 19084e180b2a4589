"""Graphs whose sizes depend on their data: sorting, searching, and finding nothing."""

import numpy as np
import pytest
from support.graphs import assert_close, f32, interpret, model_of, on_runtime, tensor, weights

import lowerpy
from lowerpy.ir import DType, build, constant, ops
from lowerpy.ir.ops import ReduceFunc

RUNTIMES = ["onert", "litert"]
SIZES = [1, 2, 3, 16, 17, 1500]


def check(runtime, inputs, outputs, *arrays):
    model = model_of(inputs, outputs)
    assert_close(on_runtime(runtime, model, list(arrays), strict=True), interpret(model, arrays))


@pytest.mark.parametrize("size", SIZES)
def test_top_k_of_a_dynamic_axis_keeps_ties_in_order(size):
    x, k = f32(2, None), tensor(DType.INT32)
    scores = np.random.default_rng(size).integers(0, size // 2 + 1, (2, size)).astype(np.float32)
    check("onert", [x, k], ops.TensorTopK().results(x, k), scores, np.array(size, np.int32))


def test_top_k_takes_as_many_operators_for_any_k(tmp_path):
    def operators(k):
        x = f32(40_000)
        model = model_of([x], ops.TensorTopK().results(x, build.ints(k)))
        return lowerpy.convert(model, tmp_path / "model.circle", strict=True).operators

    assert operators(30_000) == operators(100)


@pytest.mark.parametrize("size", SIZES)
def test_scatter_adds_repeated_places(size):
    places, updates, random = (
        tensor(DType.INT32, None, 1),
        f32(None, 3),
        np.random.default_rng(size),
    )
    y = ops.TensorScatterND()(places, updates, build.ints([size, 3]))
    arrays = random.integers(0, size, (size, 1), np.int32), random.random((size, 3), np.float32)
    check("onert", [places, updates], [y], *arrays)


@pytest.mark.parametrize("size", [*SIZES, 50_000])
def test_nonzero_of_a_long_vector(size):
    flags = tensor(DType.BOOL, None)
    check(
        "onert",
        [flags],
        [ops.TensorNonZero()(flags)],
        np.random.default_rng(size).random(size) < 0.4,
    )


AFTER_SELECTION = {
    "scale and shift": lambda x: x * 2 + weights(4),
    "int64 arithmetic": lambda x: build.cast(x, DType.INT64) * [1, 2, 3, 2**40] + 1,
    "select": lambda x: build.select(ops.EltwiseLess()(x, weights(4)), x, 0),
    "rank 5": lambda x: build.reshape(x, [1, -1, 2, 1, 2]) * weights(3, 1, 1, 2, 2),
    "squared difference": lambda x: ops.EltwiseSquaredDifference()(x, x * x),
    "sum of rows": lambda x: build.reduce(ReduceFunc.SUM, x, [0]),
    "product of rows": lambda x: build.reduce(ReduceFunc.PROD, x, [0]),
    "mean of each row": lambda x: build.reduce(ReduceFunc.MEAN, x, [1]),
    "all": lambda x: build.reduce(ReduceFunc.ALL, ops.EltwiseLess()(x, weights(4)), [0]),
    "softmax": lambda x: ops.TensorSoftmax(1)(x),
    "columns": lambda x: build.slice_axis(x, 1, 1, 3),
    "first rows": lambda x: build.slice_axis(x, 0, 0, 2),
    "later rows": lambda x: build.slice_axis(x, 0, 1),
    "broadcast": lambda x: build.broadcast(build.unsqueeze(x, [1]), [x.shape[0], 3, 4]),
    "unstack": lambda x: ops.TensorUnstack(1, 4).results(x)[2],
}


@pytest.mark.parametrize("runtime", RUNTIMES)
@pytest.mark.parametrize("hits", [0, 1, 3])
@pytest.mark.parametrize("name", AFTER_SELECTION)
def test_what_follows_a_selection_runs_however_many_rows_it_finds(name, hits, runtime):
    x, flags = f32(5, 4), tensor(DType.BOOL, 5)
    rows = ops.TensorGatherND()(x, ops.TensorNonZero()(flags))
    check(
        runtime,
        [x, flags],
        [AFTER_SELECTION[name](rows)],
        weights(5, 4).data * 3,
        np.arange(5) < hits,
    )


def test_a_slice_that_keeps_no_row_writes_none():
    # The row is so long that writing it past the empty result would crash onert.
    x = f32(None, 4_000_000)
    check(
        "onert",
        [x],
        [ops.TensorShape()(build.slice_axis(x, 0, 1))],
        np.ones((1, 4_000_000), np.float32),
    )


@pytest.mark.parametrize("count", [0, 3])
def test_a_range_may_be_empty(count):
    limit = tensor(DType.INT32)
    check(
        "onert",
        [limit],
        [ops.TensorRange()(build.ints(0), limit, build.ints(2))],
        np.array(count, np.int32),
    )


@pytest.mark.parametrize("runtime", RUNTIMES)
@pytest.mark.parametrize(("overlap", "expected"), [(0.5, [0, 1, 3, 0]), (1.5, [0, 1, 2, 3])])
def test_suppression_picks_a_box_without_area_once(runtime, overlap, expected):
    boxes, scores = f32(4, 4), f32(4)
    settings = build.ints(4), constant(overlap, DType.FLOAT32), constant(0, DType.FLOAT32)
    model = model_of([boxes, scores], ops.NonMaxSuppression().results(boxes, scores, *settings)[:1])
    corners = np.float32([[0, 1, 4, 1], [0, 0, 4, 4], [0, 0, 4, 5], [2, 2, 2, 2]])
    assert on_runtime(runtime, model, [corners, np.float32([4, 3, 2, 1])])[0].tolist() == expected
