"""What is proved of sizes and of floats holds for every number tried."""

import itertools
import random

import numpy as np
from support.graphs import f32, interpret, model_of, weights

import lowerpy
from lowerpy.ir import build, dims, ops
from lowerpy.passes.intervals import interval

SIZE_STEPS = [
    lambda a, b, k: a + b,
    lambda a, b, k: a * b,
    lambda a, b, k: a - k,
    lambda a, b, k: a + k,
    lambda a, b, k: a - b,
    lambda a, b, k: a // k,
    lambda a, b, k: dims.ceil_divide(a, k),
    lambda a, b, k: dims.minimum(a, b),
    lambda a, b, k: dims.minimum(a, k),
    lambda a, b, k: dims.positive_part(a),
]


def test_a_size_that_is_called_positive_is():
    def size(seed, *sizes):
        choose, sizes = random.Random(seed).choice, list(sizes)
        for _ in range(4):
            sizes.append(choose(SIZE_STEPS)(sizes[-1], choose(sizes), choose([1, 2, 3])))
        return sizes[-1]

    m, n = dims.unknown(), dims.unknown()
    proved = [seed for seed in range(1500) if dims.is_positive(size(seed, m, n), {m: 1, n: 1})]
    assert len(proved) > 400
    for seed, sizes in itertools.product(proved, itertools.product([1, 2, 3, 7], repeat=2)):
        assert size(seed, *sizes) > 0, (seed, sizes)


def test_sizes_that_are_positive_cost_no_guards(tmp_path):
    x = f32(None, None, 4)
    y = build.slice_axis(build.slice_axis(x, 1, None, None, 2), 1, None, 512)
    model = model_of([x], [ops.TensorSoftmax(2)(y + weights(4))])
    assert lowerpy.convert(model, tmp_path / "a.circle", optimize=False).operators == 4


UNARY = [ops.Tanh(), ops.EltwiseAbs(), ops.EltwiseNeg(), ops.EltwiseExp(), ops.ReLU6(), ops.GELU()]
UNARY += [ops.EltwiseSqrt(), ops.EltwiseRsqrt(), ops.HardSwish(), ops.LeakyReLU(-0.5), ops.ELU()]
BINARY = [ops.EltwiseAdd(), ops.EltwiseSub(), ops.EltwiseMul(), ops.EltwiseDiv(), ops.MatMul()]
BINARY += [ops.EltwiseMax(), ops.EltwiseSquaredDifference(), ops.PReLU()]
BINARY += [ops.EltwiseAdd(activation=ops.ReLU.fused)]


def test_floats_lie_in_their_intervals():
    for seed in range(150):
        choose, x = random.Random(seed).choice, f32(8, 8)
        values = [weights(8, 8), ops.EltwiseSin()(x) * 3 - choose([0, 5])]
        for _ in range(5):
            op = choose(UNARY + BINARY)
            values.append(op(values[-1], *[choose(values)] * (op in BINARY)))
        values.append(build.reduce(ops.ReduceFunc.SUM, values[-1], [0]))
        with np.errstate(all="ignore"):
            results = interpret(model_of([x], values), [weights(8, 8, seed=seed).data * 9])
        for y, result in zip(values, results):
            (low, high), finite = interval(y), result[np.isfinite(result)].astype(float)
            slack = 1e-5 * (1 + abs(finite))
            assert (low - slack <= finite).all() and (finite <= high + slack).all(), (seed, y.op)
