import numpy as np
import pytest
from support.graphs import f32, rewritten, tensor, weights

from lowerpy.ir import DType, build, constant, ops
from lowerpy.passes import fuse

PASSES = list(fuse.PASSES)


@pytest.mark.parametrize("shape", [(4, 4), (2, 4, 4), (None, None, 4)])
@pytest.mark.parametrize("transpose_b", [False, True])
def test_matmul_and_add_become_a_dense_layer(shape, transpose_b):
    x = f32(*shape)
    y = weights(4) + ops.MatMul(transpose_b=transpose_b)(x, weights(4, 4))
    assert rewritten(PASSES, [x], [y]) == "FullyConnected"


@pytest.mark.parametrize(
    ("x_shape", "w_shape", "expected"),
    [
        ((2, 4, 4), (1, 4, 4), "FullyConnected"),
        ((2, 4, 4), (2, 4, 4), "MatMul"),
        ((4, 4), (1, 4, 4), "MatMul"),
    ],
)
def test_only_one_matrix_makes_a_dense_layer(x_shape, w_shape, expected):
    x = f32(*x_shape)
    assert rewritten(PASSES, [x], [ops.MatMul()(x, weights(*w_shape))]) == expected


@pytest.mark.parametrize(("turned", "expected"), [(True, "FullyConnected"), (False, "MatMul")])
def test_tied_weights_are_not_stored_twice(turned, expected):
    ids, table = tensor(DType.INT32, 5), weights(64, 64)
    y = ops.MatMul()(
        ops.TensorGather()(table, ids), build.transpose(table, (1, 0)) if turned else table
    )
    assert rewritten(PASSES, [ids], [y]) == f"TensorGather {expected}"


@pytest.mark.parametrize(
    ("perm", "expected"), [((0, 2, 1), "MatMul"), ((1, 0, 2), "TensorTranspose MatMul")]
)
@pytest.mark.parametrize("transpose_b", [False, True])
def test_a_transpose_becomes_a_flag(perm, transpose_b, expected):
    a, b = f32(4, 4, 4), f32(4, 4, 4)
    y = ops.MatMul(transpose_b=transpose_b)(a, build.transpose(b, perm))
    assert rewritten(PASSES, [a, b], [y]) == expected


@pytest.mark.parametrize(("shape", "left"), [((2, 3, 4), ""), ((3, 2, 4), " TensorReshape")])
def test_reshapes_around_a_dense_layer_go(shape, left):
    x = f32(2, 3, 4)
    y = build.reshape(ops.MatMul()(build.reshape(x, (6, 4)), weights(4, 4)) + weights(4), shape)
    assert rewritten(PASSES, [x], [y]) == "FullyConnected" + left


@pytest.mark.parametrize(("steps", "looked_up"), [(range(4), True), ([0, 2, 1, 3], False)])
def test_a_one_hot_product_is_a_look_up(steps, looked_up):
    ids = tensor(DType.INT32, 2, 20, 1)
    # The indices run from -1 to 5, past both ends of the table.
    hot = ops.EltwiseEqual()(ids * 3 - 4, constant(np.array(steps), DType.INT32))
    y = ops.MatMul()(build.cast(hot, DType.FLOAT32), weights(4, 3))
    assert ("TensorGather" in rewritten(PASSES, [ids], [y])) == looked_up


def test_a_transposed_product_swaps_its_factors():
    a, b = f32(4, 4, 4), f32(4, 4, 4)
    y = build.transpose(ops.MatMul(transpose_b=True)(a, b), (0, 2, 1))
    assert rewritten(PASSES, [a, b], [y]) == "MatMul"


@pytest.mark.parametrize("length", [2, None])
@pytest.mark.parametrize(("axis", "shared"), [(2, True), (1, False)])
def test_grouped_attention_does_not_copy_its_keys(axis, shared, length):
    q, k = f32(1, 4, length, 2), f32(1, 2, 2, 2)
    keys = build.reshape(build.broadcast(build.unsqueeze(k, [axis]), (1, 2, 2, 2, 2)), (1, 4, 2, 2))
    y = ops.MatMul()(q * 0.5, keys * 0.25)
    assert ("TensorBroadcast" not in rewritten(PASSES, [q, k], [y])) == shared
