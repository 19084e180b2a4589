import pytest
from support.graphs import (
    assert_close,
    f32,
    interpret,
    model_of,
    on_runtime,
    random_inputs,
    rewritten,
    weights,
)

from lowerpy.ir import DType, build, constant, ops
from lowerpy.passes import fuse

PASSES = list(fuse.PASSES)


def mean(x, axis=-1):
    return build.reduce(ops.ReduceFunc.MEAN, x, [axis])


def rms_norm(x, axis=-1):
    squares = ops.EltwisePow()(x, constant(2, DType.FLOAT32))
    return weights(4) * (x * (1 / ops.EltwiseSqrt()(mean(squares, axis) + 1e-2)))


def layer_norm(x):
    centred = x - mean(x)
    return centred / ops.EltwiseSqrt()(mean(centred * centred) + 1e-2) * weights(4) + weights(
        4, seed=1
    )


def rope(x, rows, order=1):
    first, second = [build.slice_axis(x, -1, 0, 2), build.slice_axis(x, -1, 2)][::order]
    rotated = build.concat([ops.EltwiseNeg()(second), first], -1)
    return x * weights(rows, 4) + rotated * weights(rows, 4, seed=1)


@pytest.mark.parametrize(
    ("formula", "operator", "fuses"),
    [
        pytest.param(rms_norm, "RMSNorm", True, id="rms norm"),
        pytest.param(lambda x: rms_norm(x, -2), "RMSNorm", False, id="rms norm along another axis"),
        pytest.param(layer_norm, "RMSNorm", True, id="layer norm"),
        pytest.param(
            lambda x: ops.Standardize((3,), 1e-2)(x), "RMSNorm", True, id="layer norm as one op"
        ),
        pytest.param(lambda x: rope(x, 1), "RoPE", True, id="rope at one position"),
        pytest.param(
            lambda x: rope(x, 4), "RoPE", False, id="rope at several, which onert gets wrong"
        ),
        pytest.param(lambda x: rope(x, 1, -1), "RoPE", False, id="halves that are not swapped"),
    ],
)
def test_onert_gets_its_own_operators_and_litert_does_not(formula, operator, fuses):
    x = f32(1, 4, 4, 4)
    assert (operator in rewritten(PASSES, [x], [formula(x)], "onert")) == fuses
    assert operator not in rewritten(PASSES, [x], [formula(x)], "litert")
    model = model_of([x], [formula(x)])
    arrays = random_inputs(model)
    assert_close(on_runtime("onert", model, arrays), interpret(model, arrays))


def test_the_scale_joins_the_norm():
    x = f32(2, 4, 4)
    assert rewritten(PASSES, [x], [rms_norm(x)], "onert") == "RMSNorm"
