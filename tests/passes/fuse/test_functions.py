import math

import numpy as np
import pytest
from support.graphs import f32, interpret, model_of, on_runtime, rewritten, tensor, weights

from lowerpy.ir import Activation, DType, build, constant, ops
from lowerpy.passes import fuse, targets
from lowerpy.passes.manager import Context, run_passes

K = math.sqrt(2 / math.pi)
erf, tanh, relu, sqrt = ops.EltwiseErf(), ops.Tanh(), ops.ReLU(), ops.EltwiseSqrt()


def c(number):
    return constant(number, DType.FLOAT32)


def power(x, n):
    return ops.EltwisePow()(x, c(n))


def fused(formula, shape=(2, 4, 4, 4)):
    x = f32(*shape)
    return rewritten(list(fuse.PASSES), [x], [formula(ops.TensorReverse((0,))(x * 4))]).split()[2:]


def case(name, formula, expected):
    return pytest.param(formula, expected, id=name)


@pytest.mark.parametrize("shape", [(2, 4, 4, 4), (None, 4, 4)], ids=["fixed", "dynamic"])
@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        case("gelu, halved last", lambda x: x * (erf(x / math.sqrt(2)) + 1) * 0.5, "GELU"),
        case("gelu, halved first", lambda x: (x * 0.5) * (1 + erf(x * math.sqrt(0.5))), "GELU"),
        case("gelu, halved inside", lambda x: x * (0.5 + 0.5 * erf(x / math.sqrt(2))), "GELU"),
        case(
            "gelu by a power",
            lambda x: x * 0.5 * (tanh((x + power(x, 3) * 0.044715) * K) + 1),
            "GELU",
        ),
        case(
            "gelu factored", lambda x: x * 0.5 * (tanh(x * K * (1 + 0.044715 * x * x)) + 1), "GELU"
        ),
        case("gelu of float16", lambda x: x * (erf(x / 1.4140625) + 1) * 0.5, "GELU"),
        case("gelu, scaled", lambda x: x * (erf(x / math.sqrt(2)) + 1), "GELU EltwiseMul"),
        case("hard swish", lambda x: x * build.clip(x + 3, 0, 6) / 6, "HardSwish"),
        case(
            "hard swish by hard sigmoid",
            lambda x: x * build.clip(x * (1 / 6) + 0.5, 0, 1),
            "HardSwish",
        ),
        case("hard swish, gate divided", lambda x: (ops.ReLU6()(x + 3) / 6) * x, "HardSwish"),
        case("relu", lambda x: build.maximum(x, 0), "ReLU"),
        case("relu6", lambda x: build.clip(x, 0, 6), "ReLU6"),
        case("relu6, backwards", lambda x: build.maximum(build.minimum(x, 6), 0), "ReLU6"),
        case("clamp to one", lambda x: build.clip(x, -1, 1), "ReLUN1To1"),
        case("leaky by maximum", lambda x: build.maximum(x, x * 0.2), "LeakyReLU"),
        case(
            "leaky by choice",
            lambda x: build.select(ops.EltwiseGreater()(x, c(0)), x, x * 3),
            "LeakyReLU",
        ),
        case("prelu", lambda x: relu(x) + build.minimum(x, 0) * c([-1, 0, 0.5, 2]), "PReLU"),
        case("prelu of keras", lambda x: relu(x) - weights(4, 1) * relu(-x), "PReLU"),
        case("square", lambda x: power(x, 2), "EltwiseSquare"),
        case(
            "rsqrt", lambda x: 1 / sqrt(power(x, 2) + 1e-5), "EltwiseSquare EltwiseAdd EltwiseRsqrt"
        ),
        case(
            "rsqrt, perhaps of zero", lambda x: power(relu(x), -0.5), "ReLU EltwiseSqrt EltwiseDiv"
        ),
    ],
)
def test_a_formula_becomes_its_operator(formula, expected, shape):
    assert " ".join(fused(formula, shape)) == expected


@pytest.mark.parametrize(
    "formula",
    [
        pytest.param(lambda x: x * (erf(x / 1.41) + 1) * 0.5, id="gelu with another root"),
        pytest.param(lambda x: x * (erf(x / math.sqrt(2)) + 2), id="gelu with another offset"),
        pytest.param(lambda x: x * (tanh((x + x * x * 0.044715) * K) + 1), id="gelu with a square"),
        pytest.param(lambda x: x * (erf(relu(x) / math.sqrt(2)) + 1), id="gelu of two values"),
        pytest.param(
            lambda x: x * (erf(x / math.sqrt(2)) + c([[[[[1]]]]])), id="gelu that adds an axis"
        ),
        pytest.param(lambda x: x * build.clip(x * 0.2 + 0.5, 0, 1), id="another hard sigmoid"),
        pytest.param(
            lambda x: x * ops.ReLU6()(ops.EltwiseAdd(activation=Activation.RELU_N1_TO_1)(x, c(3))),
            id="an activation inside",
        ),
        pytest.param(lambda x: build.maximum(x, x * 2), id="a maximum that is steeper above"),
        pytest.param(
            lambda x: build.select(ops.EltwiseGreater()(x, c(1)), x, x * 0.1),
            id="another threshold",
        ),
    ],
)
def test_a_near_miss_stays(formula):
    assert not {"GELU", "HardSwish", "PReLU", "LeakyReLU"} & set(fused(formula))


def test_crossed_bounds_are_no_relu():
    assert fused(lambda x: build.minimum(build.maximum(x, 6), 0)) == ["EltwiseMax", "EltwiseMin"]


def test_a_step_that_is_also_an_output_stays():
    x = f32(3, 4)
    gate = erf(x / math.sqrt(2))
    assert "GELU" not in rewritten(fuse.FUNCTIONS, [x], [x * (gate + 1), gate])


def test_integers_are_left_alone():
    x = tensor(DType.INT32, 3, 4)
    assert rewritten(list(fuse.PASSES), [x], [build.clip(x / 2 * 2, 0, 6)]).count("Eltwise") == 4


def test_scalar_arithmetic_before_a_floor_keeps_its_rounding():
    x = f32(3, 4)
    y = ops.EltwiseFloor()(ops.EltwiseRound()(x * 100) * 49 / 49 / 49)
    assert rewritten(list(fuse.PASSES), [x], [y], tolerance=0).count("EltwiseDiv") == 2


@pytest.mark.parametrize(
    "spelling",
    [
        lambda x: relu(x) + weights(4) * (x - ops.EltwiseAbs()(x)) * 0.5,
        lambda x: x - relu(-x) * -0.75,
        lambda x: build.maximum(x, x * c([0, 0.5, 0.5, 0.5])),
        lambda x: relu(x) + build.minimum(x, 0) * c([-1, 0, 0.5, 2]),
        lambda x: build.maximum(x, x * 0.25),
    ],
)
def test_a_prelu_keeps_its_values_at_infinity(spelling):
    x = f32(3, 4)
    model = model_of([x], [spelling(x)])
    ends = np.repeat(np.float32([[np.inf], [-np.inf], [np.nan]]), 4, 1)
    with np.errstate(invalid="ignore"):
        expected = interpret(model, [ends])
        run_passes(model, list(fuse.PASSES), Context(targets.get("litert")))
        np.testing.assert_array_equal(interpret(model, [ends]), expected)


def test_softmax():
    def softmax(x):
        powers = ops.EltwiseExp()(x - build.reduce(ops.ReduceFunc.MAX, x, [-1]))
        return powers / build.reduce(ops.ReduceFunc.SUM, powers, [-1])

    assert fused(softmax) == ["TensorSoftmax"]


@pytest.mark.parametrize(
    ("mask", "guarded"),
    [
        pytest.param(lambda flags: c(np.triu(np.full((4, 4), -np.inf), 1)), False, id="causal"),
        pytest.param(
            lambda flags: c(np.triu(np.full((4, 4), -np.inf))), True, id="a row is masked out"
        ),
        pytest.param(
            lambda flags: build.select(flags, c(0), -1e30), False, id="finite at run time"
        ),
        pytest.param(
            lambda flags: build.select(flags, c(0), -np.inf), True, id="infinite at run time"
        ),
    ],
)
def test_the_nan_guard_goes_only_where_it_is_idle(mask, guarded):
    q, flags = f32(2, 4, 3), tensor(DType.BOOL, 4, 1)
    p = ops.TensorSoftmax(2)(ops.MatMul(transpose_b=True)(q, q) + mask(flags))
    y = build.select(ops.EltwiseNotEqual()(p, p), c(0), p)
    assert ("EltwiseNotEqual" in rewritten(fuse.FUNCTIONS, [q, flags], [y])) == guarded


def test_the_inverse_root_of_zero_is_infinite_on_litert():
    x = f32(32)
    (y,) = on_runtime("litert", model_of([x], [power(x, -0.5)]), [np.zeros(32, np.float32)])
    assert (y == np.inf).all()
