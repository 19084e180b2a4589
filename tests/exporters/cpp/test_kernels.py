"""Compiled code against the interpreter. Every build has to be free of warnings."""

import random

import numpy as np
import pytest
from support import native, op_cases
from support.graphs import f32, model_of, tensor, weights

from lowerpy.ir import Activation, DType, Graph, Model, build, constant, ops
from lowerpy.passes.targets import native as table
from lowerpy.passes.targets.native.state import StoreState

# Complex and random numbers, a shape that depends on the data, and an op that only ever takes a
# constant.
LACKING = (
    ops.ComplexPart,
    ops.RFFT2D,
    ops.TensorNonZero,
    ops.Unique,
    ops.Densify,
    ops.RandomNormal,
    ops.RandomUniform,
)


def test_every_op(sanitized):
    pack, kinds = native.Pack(), [kind for kind in op_cases.CASES if not issubclass(kind, LACKING)]
    for kind in sorted(kinds, key=lambda kind: kind.__name__):
        for case in native.examples(kind, 2):
            pack.add(*case)
    pack.check(sanitized, calls=2)


def test_the_table_names_only_real_ops():
    unknown = [row for row in table.target("cpp").table if not hasattr(ops, row.split(".")[0])]
    assert unknown == [StoreState.__name__]


def add_products(pack):
    for rows, depth, width in [(1, 70, 100), (2, 5, 17), (7, 16, 64), (15, 33, 35), (450, 160, 50)]:
        x, bias = pack.floats(rows, depth), weights(width)
        y = ops.FullyConnected()(x, weights(width, depth), bias)
        pack.expect(
            ops.EltwiseAdd(activation=Activation.RELU)(y, ops.Tanh()(pack.floats(rows, width)))
        )
        pack.expect(ops.FullyConnected()(x, pack.floats(width, depth), pack.floats(width)))
    heads = [build.transpose(pack.floats(2, 9, 3, 20), (0, 2, 1, 3)) for _ in range(3)]
    scores = ops.TensorSoftmax(3)(ops.MatMul(transpose_b=True)(*heads[:2]))
    pack.expect(ops.MatMul()(scores, heads[2]), ops.MatMul(True)(heads[0], pack.floats(3, 9, 4)))
    pack.expect(ops.Standardize((1, 2), 1e-5)(pack.floats(3, 5, 11) + 100))
    x = ops.Tanh()(pack.floats(1, 9, 9, 24))
    pack.expect(
        ops.Conv2D(padding="same")(x, weights(24, 3, 3, 24)) + x,
        label="a residual that is also the input",
    )
    pack.expect(
        ops.Conv2D(padding="same")(x, weights(24, 3, 3, 8)) + pack.floats(1, 9, 9, 24),
        label="groups",
    )


@pytest.mark.parametrize("flavour", ["release", "sanitized"])
def test_tiles_and_borders(request, flavour):
    pack = native.Pack()
    native.add_windowed(pack, 60)
    add_products(pack)
    pack.check(request.getfixturevalue(flavour))


def test_winograd_and_bands_on_threads(tmp_path):
    pack = native.Pack()
    for shape, outputs, padding in ((2, 13, 18, 21), 37, "same"), ((1, 30, 27, 64), 64, "valid"):
        x, w = pack.floats(*shape), weights(outputs, 3, 3, shape[3])
        y = ops.Conv2D(padding=padding)(x, w, weights(outputs))
        pack.expect(
            ops.EltwiseAdd(activation=Activation.RELU)(y, ops.Tanh()(pack.floats(*y.shape)))
        )
    spiked = np.ones((1, 16, 16, 16), np.float32)
    spiked[0, 3, 4, 5], spiked[0, 12, 9, 1] = np.inf, np.nan
    pack.expect(ops.Conv2D()(pack.input(spiked), weights(16, 3, 3, 16)))
    pack.expect(ops.MaxPool2D((3, 3))(ops.DepthwiseConv2D()(x, weights(1, 3, 3, 64))))
    pack.expect(ops.FullyConnected()(pack.floats(3, 300), weights(500, 300)))
    image = pack.floats(2, 37, 30, 8)
    for taps, stride, padding in (3, 1, "same"), (5, 2, ((7, 1), (0, 2))):
        wide = ops.Conv2D(activation=Activation.RELU6)(image, weights(70, 1, 1, 8, seed=taps))
        layer = ops.DepthwiseConv2D(stride=(stride, stride), padding=padding)
        y = ops.Conv2D()(layer(wide, weights(1, taps, taps, 70)), weights(8, 1, 1, 70), weights(8))
        pack.expect(y + image if stride == 1 else y)
    y = ops.DepthwiseConv2D(dilation=(2, 1))(pack.floats(1, 70, 50, 48), weights(1, 3, 3, 48))
    pack.expect(ops.Conv2D()(y, weights(5, 1, 1, 48)))
    workshop = native.host(tmp_path, "-fsanitize=address", "-DCMAKE_BUILD_TYPE=None")
    code = pack.check(workshop, calls=3, threads=3)
    assert (code.count("convolve_3x3("), code.count("separable(")) == (3, 3)


def test_functions_are_exact_over_their_range(release):
    special = [0, np.inf, -np.inf, np.nan, 88.7, 88.8, -104, 1e30, -1e30]
    x = np.float32([*special, *np.linspace(-86, 88, 5000), *np.geomspace(1e-20, 1, 200)])
    value = f32(len(x))
    outputs = [op(value) for op in (ops.EltwiseExp(), ops.Tanh(), ops.Sigmoid(), ops.ReLU6())]
    release.build(model_of([value], outputs))
    with np.errstate(over="ignore"):
        exact = x.astype(float)
        expected = np.float32(
            [np.exp(exact), np.tanh(exact), 1 / (1 + np.exp(-exact)), exact.clip(0, 6)]
        )
    np.testing.assert_allclose(release.run([x], expected), expected, rtol=5e-7, atol=2e-38)


def test_integers_neither_trap_nor_round(release):
    least, most = DType.INT64.bounds
    a, b = np.int64([least, 7, -7, 7, most, 5]), np.int64([-1, 0, 2, -2, 1, 2**62])
    x, y = (tensor(DType.INT64, 6) for _ in range(2))
    release.build(
        model_of([x, y], [x / y, x // y, x % y, x + y, build.maximum(x, least) - (2**53 + 1)])
    )
    with np.errstate(all="ignore"):
        expected = [np.int64([least, 0, -3, -3, most, 0]), a // b, a % b, a + b, a - (2**53 + 1)]
    np.testing.assert_array_equal(release.run([a, b], expected), expected)


def add_tangle(pack, seed, length):
    """Square tensors, so that any step can take any earlier result: views, fusions and overwrites
    all meet.
    """
    chance = random.Random(seed)
    steps = [
        lambda a, b: ops.Tanh()(a * b + a),
        lambda a, b: a - b,
        lambda a, b: build.transpose(a, (1, 0)),
        lambda a, b: ops.TensorReverse((0,))(a),
        lambda a, b: build.broadcast(build.slice_axis(a, 0, 2, 3), a.shape),
        lambda a, b: build.reshape(
            build.transpose(build.reshape(a, (2, 3, 6)), (1, 0, 2)), a.shape
        ),
        lambda a, b: build.slice_axis(build.concat([a, b], 1), 1, 3, 9),
        lambda a, b: ops.FullyConnected()(a, weights(6, 6) * 0.3) + b,
        lambda a, b: ops.MatMul()(ops.TensorSoftmax(1)(a), b),
        lambda a, b: a - build.reduce(ops.ReduceFunc.MEAN, b, [0]),
    ]
    values = [pack.floats(6, 6), pack.floats(6, 6)]
    for _ in range(length):
        values.append(
            chance.choice(steps)(values[-chance.choice([1, 1, 2])], chance.choice(values[-6:]))
        )
    pack.expect(*values[-2:], chance.choice(values), label=f"seed {seed}")


def test_memory_is_reused_only_when_it_is_free(sanitized):
    pack = native.Pack()
    for seed in range(10):
        add_tangle(pack, seed, 25)
    pack.check(sanitized, calls=2)


def function(body, *like):
    inputs = [tensor(x.dtype, *x.shape) for x in like]
    return Graph(inputs, body(*inputs))


def test_control_flow_keeps_what_later_steps_need(sanitized):
    pack = native.Pack()
    count, a, b, w = (
        pack.input(np.int32(5)),
        pack.floats(6, 6),
        pack.floats(6, 6),
        ops.Tanh()(pack.floats(6, 6)),
    )

    def body(n, a, b, w):
        is_odd = ops.EltwiseEqual()(n % 2, build.ints(1))
        choice = ops.If(
            function(lambda a, w: [ops.MatMul()(a, w)], a, w), function(lambda a, w: [w], a, w)
        )
        # The variables swap, one of them as a view, and `w` is last read before the step's own
        # temporaries.
        return [
            n - 1,
            ops.TensorSoftmax(1)(ops.MatMul()(choice(is_odd, a, w), b)) + b,
            build.transpose(a, (1, 0)),
            w,
        ]

    condition = function(lambda n, *_: [ops.EltwiseGreater()(n, build.ints(0))], count, a, b, w)
    loop = ops.While(condition, function(body, count, a, b, w))
    pack.expect(*loop.results(count, a, b, w)[:3], *loop.results(count - 5, a, b, w)[1:3])
    # Outputs that are an input, a constant, each other, empty, and float16.
    pack.expect(a, weights(3), b * 2, pack.floats(0, 3) + 1, build.cast(a, DType.FLOAT16))
    pack.expect(
        pack.outputs[-3], ops.TensorSlice()(a, pack.input(np.int32([2, 1])), build.ints([3, 4]))
    )
    pack.check(sanitized)


def test_variables_last_from_run_to_run(sanitized):
    def handle():
        return ops.VariableHandle("", "total")()

    start = handle()
    fill = Graph(
        [], [], nodes=[start.node, ops.AssignVariable().node(start, constant(np.float32([10, 20])))]
    )
    x, total = f32(2), handle()
    before = ops.ReadVariable(x.type)(total)
    after = before + x
    nodes = [
        ops.CallOnce(fill).node(),
        total.node,
        before.node,
        after.node,
        ops.AssignVariable().node(total, after),
    ]
    sanitized.build(Model(Graph([x], [before], nodes=nodes, output_names=["before"])))
    step = np.float32([1, 2])
    np.testing.assert_array_equal(sanitized.run([step], [step], repeat=4), [[13, 26]])


@pytest.mark.parametrize("index", [-1, 5])
def test_an_index_out_of_range_is_an_error(sanitized, index):
    indices = tensor(DType.INT32, 1)
    sanitized.build(model_of([indices], [ops.TensorGather()(weights(5, 3), indices)]))
    done = sanitized.launch(sanitized.params, *sanitized.files([np.int32([index])], 1))
    assert (done.returncode, done.stderr) == (
        1,
        f"error: index {index} is out of range for an axis of 5\n",
    )
