"""The target for the GPU, on the accelerator. The runtime `gpu-only` allows no CPU operator."""

import numpy as np
import pytest
from support.devices import agrees, check_forms, needs, run_on
from support.graphs import f32, model_of, tensor

import lowerpy
from lowerpy.ir import DType, build, constant, ops
from lowerpy.ir.build import ints
from lowerpy.ir.ops import ReduceFunc

pytestmark = needs("gpu")
# Forms that stay on the CPU, or whose inputs or outputs the accelerator or its Python API lacks.
LACKING = (
    "fed|int64|i64|16|through|rank [5-8]|of [56]|3D|deep|ArgReduce|Shape|Zeros|Fill|Range|Scatter|"
    "NonZero|NonMax|TopK|While|two shapes|past the end|empty|per axis|Unsqueeze rank 4|"
    "Stack rank 4|SegmentSum|SparseToDense"
)


@pytest.mark.parametrize("kind", ["f32", "qi8"])
def test_every_form_gives_the_right_values(kind):
    assert check_forms("gpu-only", kind, LACKING)


def padded(x, value=0):
    return build.pad(x, [(0, 0), (1, 1), (1, 2), (0, 0)], value)


def test_forms_that_the_accelerator_would_get_wrong():
    def make(t):
        x = t(1, 5, 7, 4)
        up = ops.TransposedConv2D(stride=(2, 2), padding="same")
        shuffled = build.transpose(build.reshape(x, [1, 5, 7, 2, 2]), (0, 1, 2, 4, 3))
        return [
            ops.MaxPool2D((3, 3))(padded(x)),
            ops.AvgPool2D((3, 3))(padded(x)),
            t.linear(ops.Conv2D(), padded(x, 1), 4, 3, 3, 4),
            t.linear(up, x, 6, 3, 3, 4),
            t.linear(ops.Conv2D(stride=(2, 2)), x, 8, 1, 1, 4),
            t.linear(ops.Conv2D(), x, 4, 1, 1, 2),
            ops.EltwisePow()(x, constant(-1, x.dtype)),
            ops.MatMul(transpose_b=True)(x, x),
            ops.TensorReverse((1,))(t(3, 6)),
            ops.TensorArgReduce(ReduceFunc.MIN, 1, DType.INT32)(x),
            build.reshape(shuffled, x.shape),
            x,
        ]

    agrees("gpu-only", make, "f32*qi8", tolerance=3e-2, steps=0, optimize=False)


def test_a_loop_of_known_length_is_written_out():
    def step(at, h, rows, stored):
        h = ops.Tanh()(h + ops.TensorGather()(rows, at))
        start = build.vector([at, 0])
        return [at + 1, h, rows, ops.TensorUpdateSlice()(stored, build.unsqueeze(h, [0]), start)]

    def make(t):
        state = [ints(0), t(3), t(6, 3), constant(np.zeros((6, 3), "f"))]
        return build.loop(lambda at, *_: build.less(at, 6), step, state)[3]

    agrees("gpu-only", make, tolerance=1e-3)


def test_int64_takes_one_cast_and_the_rest_is_named():
    ids, x = tensor(DType.INT64, 1, 4), f32(1, 6)
    places = ops.TensorCumSum(1)(build.cast(build.greater(ids, 0), DType.INT64))
    best = ops.TensorTopK().results(x, ints(2))[0]
    best.name = "best"
    model = model_of([ids, x], [ops.TensorGather(1)(x, build.minimum(places, ids)), best])
    arrays = [np.array([[0, 5, 1, 4]]), np.arange(6, dtype="f")[None]]
    (found,), done, written = run_on("gpu", model, arrays)
    assert found[0].tolist() == [[[0, 1, 1, 3]]] and found[1].tolist() == [[5, 4]]
    assert [x for x in written.main.values() if x.dtype is DType.INT64] == written.main.inputs[:1]
    assert done.will_not_run and all("'best'" in reason for reason in done.will_not_run)


@pytest.mark.parametrize("skipped", [False, True])
def test_masks_and_norms_survive_float16(skipped):
    x, keep = f32(3, 8), f32(3, 8)
    outputs = [ops.Standardize((1,), 1e-12)(x), ops.TensorSoftmax(1)(x + (1 - keep) * -1e9)]
    model, rows = model_of([x, keep], outputs), np.arange(8, dtype="f")
    arrays = [np.stack([rows * 200, rows * 0, rows]), np.stack([rows < 5, rows < 9, rows < 0]) * 1]
    arrays = [array.astype("f") for array in arrays]
    skip = ["suit-float16"] * skipped
    (found,), _, _ = run_on("gpu-float16", model, arrays, skip_passes=skip)
    for got, want in zip(found, lowerpy.run(model, arrays).values()):
        assert np.allclose(got, want, atol=0.01) != skipped


def test_a_rounding_that_the_accelerator_skips_is_announced():
    x = f32(1, 4)
    model = model_of([x], [build.cast(build.cast(x, DType.FLOAT16), DType.FLOAT32) - 2048])
    _, done, _ = run_on("gpu", model, [np.float32([[2049, 2051, 2048.4, 2050]])])
    assert ["skips a cast to float16" in reason for reason in done.will_not_run] == [True]
