import operator

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from support.graphs import f32, interpret, model_of

from lowerpy import InvalidModel
from lowerpy.ir import build, dims, ops, unknown


def test_equal_means_provably_equal():
    n, m = unknown("n"), unknown("n")
    assert (n + 1) * (n - 1) == n * n - 1
    assert (n + 3) // 2 == (n + 1) // 2 + 1
    assert (6 * n * m) // (2 * m) == 3 * n
    assert n - n == 0
    assert n != m
    assert n // 2 * 2 != n


def test_broadcast_of_two_unknowns_is_neither():
    n, m = unknown(), unknown()
    (both,) = dims.broadcast_shapes((n,), (m,))
    assert both not in (n, m)
    assert dims.broadcast_shapes((both, n, 1), (n, 5, m)) == (both, 5, m)
    with pytest.raises(InvalidModel, match="do not broadcast"):
        dims.broadcast_shapes((2,), (3,))


def test_repeated_squaring_stays_small():
    size = unknown() + unknown()
    for _ in range(40):
        size = size * size + 1
    assert sum(map(len, size.terms)) <= dims.MAX_FACTORS


STEPS = [operator.add, operator.sub, operator.mul, dims.minimum, dims.maximum]


@settings(derandomize=True, deadline=None, max_examples=150)
@given(
    st.lists(
        st.tuples(st.sampled_from([*STEPS, operator.floordiv]), st.integers(0, 5)), max_size=4
    ),
    st.tuples(st.integers(1, 9), st.integers(1, 9)),
)
def test_a_symbolic_size_computes_to_what_integers_give(steps, shape):
    def size_from(height, width):
        size = height
        for step, operand in steps:
            size = step(size, operand or width)
        return size

    x = f32(None, None)
    (found,) = interpret(
        model_of([x], [build.sizes([size_from(*x.shape)], x)]), [np.zeros(shape, np.float32)]
    )
    assert found.tolist() == [size_from(*shape)]


def test_shape_arithmetic_resolves_as_it_is_built():
    x = f32(None, 4, 6)
    batch = ops.TensorGather()(ops.TensorShape()(x), build.ints([0]))
    y = ops.TensorReshape()(x, build.concat([batch * 2, build.ints([-1])], 0))
    assert y.shape == (x.shape[0] * 2, 12)


def test_the_shape_of_a_scalar_is_known():
    assert ops.TensorShape()(f32()).ints() == ()


@pytest.mark.parametrize("bounds", [(9, 2), (2, 0), (-1, -3), (1, 4, -1)])
def test_a_backward_slice_is_empty_at_any_size(bounds):
    assert build.slice_axis(f32(None, 3), 0, *bounds).shape == (0, 3)
