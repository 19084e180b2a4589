"""What an earlier call's sizes leave behind in a LiteRT session."""

import numpy as np
import pytest
from support.graphs import f32, model_of
from support.sessions import check_everywhere

from lowerpy.ir import build, ops


def arrays(*shapes):
    return [np.random.default_rng(0).normal(size=shape).astype(np.float32) for shape in shapes]


@pytest.mark.parametrize("op", [ops.EltwiseMul(), ops.EltwiseMax()])
@pytest.mark.parametrize("columns", [1, None])
def test_an_operand_that_had_the_size_of_the_result_is_broadcast_again(op, columns):
    x, scale = f32(None, None), f32(None, columns)
    model = model_of([x, scale], [ops.Tanh()(op(x, ops.Sigmoid()(scale)))])
    wide, tall = arrays((6, 4), (6, 1)), arrays((9, 1), (9, 1))
    check_everywhere(model, [wide, tall, wide], targets=["litert"])


def test_an_operand_that_was_as_empty_as_the_result_is_broadcast_again():
    x, other = f32(None, 4), f32(None)
    rest = build.slice_axis(x, 0, 1)
    y = rest * ops.Sigmoid()(build.slice_axis(rest, 1, 0, 1))
    model = model_of([x, other], [ops.Tanh()(y), ops.Tanh()(ops.Sigmoid()(other))])
    full, empty = arrays((6, 4), (2,)), arrays((1, 4), (64,))
    check_everywhere(model, [full, empty, full], targets=["litert"])
