"""Kinds of wrong results that runtimes and rewrites once gave, each with its right value."""

import numpy as np
import pytest
from support.graphs import f32, interpret, model_of, tensor, weights
from support.sessions import check_everywhere

import lowerpy
from lowerpy.ir import DType, Graph, Quantization, TensorType, build, constant, ops

INF, NAN = np.inf, np.nan
SPECIAL = np.float32([NAN, INF, -INF, 0, 1, -2, 3.5])


def floats(*shape):
    return np.random.default_rng(shape).uniform(-1, 1, shape).astype(np.float32)


def test_a_select_of_zero_drops_nan():
    x = f32(4)
    model = model_of([x], [build.select(build.greater(x, 0), x, 0)])
    check_everywhere(model, [[np.float32([NAN, 1, -3, 2])]], [[np.float32([0, 1, 0, 2])]])


def test_the_root_of_a_square_is_whole():
    x, roots = f32(None), np.arange(1, 2000, dtype=np.int32)
    root = ops.EltwiseSqrt()(x)
    outputs = [build.cast(root, DType.INT32), build.at_least(root, ops.EltwiseRound()(root))]
    check_everywhere(model_of([x], outputs), [[np.float32(roots**2)]], [[roots, roots > 0]])


def test_arithmetic_that_becomes_an_integer_keeps_its_order():
    x, steps = f32(500, 2), [49, 41]
    model = model_of([x], [build.cast(x / steps * 3, DType.INT32)])
    counts = np.arange(1000, dtype=np.int32).reshape(500, 2)
    check_everywhere(model, [[np.float32(counts * steps)]], [[counts * 3]])


def test_a_fully_masked_row_is_found():
    x, mask = f32(2, 4), f32(2, 4)
    y = ops.TensorSoftmax(1)(x + mask)
    model = model_of([x, mask], [build.select(build.unequal(y, y), constant(0, y.dtype), y)])
    arrays = [np.zeros((2, 4), np.float32), np.float32([[0, 0, -INF, -INF], [-INF] * 4])]
    check_everywhere(model, [arrays], [[np.float32([[0.5, 0.5, 0, 0], [0] * 4])]])


def test_tests_see_the_infinities_and_nans_of_arithmetic():
    a, b = f32(None), f32(None)
    results = [a + b, a - b, a * b, a / b, a / b - a, ops.EltwiseLog()(a), ops.EltwiseExp()(a)]
    results += [ops.EltwiseSqrt()(a)]
    tests = [build.equal(y, bound) for y in results for bound in (INF, -INF, y)]
    pairs = [grid.ravel() for grid in np.meshgrid(SPECIAL, SPECIAL)]
    check_everywhere(model_of([a, b], tests), [pairs, [pair[:1] for pair in pairs]])


@pytest.mark.parametrize(("suffix", "count"), [(".tflite", 2), (".circle", 1)])
def test_an_output_that_may_lose_its_infinity_is_noted(tmp_path, suffix, count):
    a, b = f32(2), f32(2)
    outputs = [a / b, a + np.float32([0, -INF]), a / (b * b + 1), a + b]
    notes = lowerpy.convert(model_of([a, b], outputs), tmp_path / f"a{suffix}").notes
    assert sum("largest float" in note for note in notes) == count


@pytest.mark.parametrize("dtype", [DType.UINT8, DType.INT8])
def test_quantizing_saturates(dtype):
    x, (low, high) = f32(5), dtype.bounds
    model = model_of([x], [ops.Quantize(dtype, Quantization(0.0517, low + 100))(x)])
    expected = np.array([low + 119, high, high, low, low], dtype.numpy)
    check_everywhere(model, [[np.float32([1, 1e9, INF, -1e9, -INF])]], [[expected]])


def test_an_integer_root_of_zero_saturates():
    x = tensor(DType.INT8, 2, quant=Quantization(0.0156113, -128))
    y = ops.EltwiseRsqrt()(x, like=TensorType(DType.INT8, None, Quantization(0.00988599, -128)))
    check_everywhere(model_of([x], [y]), [[np.int8([-128, 0])]], [[np.int8([127, -56])]])


def test_bounded_floats_are_quantized_as_they_are(tmp_path):
    x = f32(4)
    y = ops.Quantize(DType.UINT8, Quantization(0.0123457))(ops.Tanh()(x) * 3)
    assert lowerpy.convert(model_of([x], [y]), tmp_path / "a.tflite").operators == 3


@pytest.mark.parametrize("scale", [2, 0.25, 10])
def test_quantizing_rounds_halves_to_even(scale):
    x = f32(5)
    model = model_of([x], [ops.Quantize(DType.INT8, Quantization(scale))(x)])
    halves = np.float32([0.5, 1.5, 2.5, -0.5, -2.5]) * scale
    check_everywhere(model, [[halves]], [[np.int8([0, 2, 2, 0, -2])]])


def test_a_cast_to_float16_and_back_rounds():
    x, halves = f32(None), np.arange(0x7C00, dtype=np.uint16).view(np.float16).astype(np.float32)
    ties = (halves[1:] + halves[:-1]) / 2
    near = [ties, np.nextafter(ties, 0), np.nextafter(ties, INF), -ties, [65519, 65520, -1e9, INF]]
    numbers = np.concatenate(near, dtype=np.float32)
    model = model_of([x], [build.cast(build.cast(x, DType.FLOAT16), DType.FLOAT32)])
    with np.errstate(over="ignore"):
        expected = numbers.astype(np.float16).astype(np.float32)
    check_everywhere(model, [[numbers]], [[expected]], tolerance=0, targets=["onert"])


def test_a_product_with_zero_keeps_its_shape():
    x = f32(6)
    outputs = [build.maximum(constant([0.75], x.dtype), y) for y in (x * 0, 0 / x, x - x, x / x)]
    check_everywhere(model_of([x], outputs), [[floats(6)]])


@pytest.mark.parametrize("window", [1, 3])
def test_a_uint8_convolution_follows_the_size_of_each_call(window):
    x, quant = f32(None, None, None, 8), Quantization(0.0213, 128)
    w = constant(quant.quantize(floats(8, window, window, 8), DType.UINT8), DType.UINT8, quant)
    like = TensorType(DType.UINT8, None, Quantization(0.1017, 128))
    y = ops.Conv2D()(ops.Quantize(DType.UINT8, quant)(x), w, like=like)
    calls = [[floats(*shape, 8)] for shape in [(1, 16, 16), (1, 8, 8), (4, 9, 8)]]
    check_everywhere(model_of([x], [ops.Dequantize()(y)]), calls, tolerance=0.05, targets=["onert"])


def test_a_dynamic_size_may_broadcast_in_a_later_call():
    a, b = f32(None, None, None), f32(None, None, None)
    calls = [[floats(3, 3, 3), floats(*shape)] for shape in [(3, 3, 3), (3, 1, 1), (1, 3, 1)]]
    check_everywhere(model_of([a, b], [a + b, b * a]), calls)


def test_a_dynamic_second_signature_leaves_the_first_running():
    x, z = f32(None, 3), f32(None, 6)
    model = model_of([x], [x + x])
    model.graphs = [model.main, Graph([z], [ops.Tanh()(z + z)], "other", output_names=["t"])]
    calls = [[floats(3, 3)], [floats(5, 3)]]
    check_everywhere(model, calls, [[2 * x] for (x,) in calls], targets=["onert"])


LONG = {
    "cumulative sum": lambda x: ops.TensorCumSum(1)(x),
    "exclusive sum from the end": lambda x: ops.TensorCumSum(1, exclusive=True, reverse=True)(x),
    "reflect": lambda x: ops.TensorMirrorPad("reflect")(x, build.ints([[1, 0], [3, 4]])),
    "symmetric": lambda x: ops.TensorMirrorPad("symmetric")(x, build.ints([[0, 0], [0, 4]])),
    "tile": lambda x: ops.TensorTile()(build.cast(x, DType.INT32), build.ints([1, 2])),
    "update": lambda x: ops.TensorUpdateSlice()(x, weights(1, 4), build.ints([0, 5])),
}


@pytest.mark.parametrize("length", [70_000, 100_000_000])
def test_no_rewrite_makes_a_constant_as_large_as_the_data(tmp_path, length):
    x = f32(2, length)
    model = model_of([x], [make(x) for make in LONG.values()])
    assert lowerpy.convert(model, tmp_path / "a.circle").size < 50_000
    if length < 100_000:
        arrays = [(floats(2, length) * 3).round()]
        check_everywhere(model, [arrays], labels=list(LONG), targets=["onert"])


def test_a_quantized_operator_takes_zeros_that_have_no_scale():
    x, quant = f32(4), Quantization(0.001237)
    offset, q = constant(np.zeros(4), DType.INT16), ops.Quantize(DType.INT16, quant)(x)
    model = model_of([x], [ops.Dequantize()(ops.EltwiseSub()(offset, q, like=q))])
    check_everywhere(model, [[floats(4)]], [[-floats(4)]], tolerance=2e-3, targets=["onert"])


def test_integers_without_a_scale_cannot_be_quantized(tmp_path):
    x = tensor(DType.INT8, 4)
    y = ops.Dequantize()(ops.Quantize(DType.INT16, Quantization(0.5))(x))
    with pytest.raises(lowerpy.LowerpyError, match="no valid scale"):
        lowerpy.convert(model_of([x], [y]), tmp_path / "a.circle")


UNARY = [ops.EltwiseAbs(), ops.EltwiseNeg(), ops.EltwiseFloor(), ops.EltwiseSquare()]
STEPS = [
    *(lambda a, b, op=op: op(a) for op in UNARY),
    lambda a, b: build.select(build.greater(a, 0), a, 0),
    lambda a, b: build.select(build.at_least(a, 0), a * 2, b),
    lambda a, b: build.select(build.less(a, b), a, b),
    lambda a, b: build.select(build.unequal(a, a), b, a),
    lambda a, b: a * 1 + 0,
    lambda a, b: a * 0,
    lambda a, b: (a * 2 + 1) / 4,
    lambda a, b: a - b,
    lambda a, b: a / b,
    lambda a, b: build.concat([build.slice_axis(a, 0, 1), build.slice_axis(b, 0, 0, 1)], 0),
    lambda a, b: ops.TensorReverse((0,))(a),
    lambda a, b: build.reduce(ops.ReduceFunc.SUM, a, [0]) + b,
]


@pytest.mark.parametrize("seed", range(40))
def test_passes_keep_nan_and_infinity_at_any_size(tmp_path, seed):
    random, inputs = np.random.default_rng(seed), [f32(None, 7)]
    values = [inputs[0], ops.TensorReverse((1,))(inputs[0])]
    for _ in range(8):
        other = values[random.integers(len(values))]
        values.append(STEPS[random.integers(len(STEPS))](values[-1], other))
    model, path = model_of(inputs, values[-1:]), tmp_path / ("a.circle", "a.tflite")[seed % 2]
    converted = []
    lowerpy.convert(model, path, after_pass=lambda done, step: converted.append(done))
    for rows in (0, 1, 5)[1 - seed % 2 :]:
        arrays = [random.choice(SPECIAL, (rows, 7))]
        with np.errstate(all="ignore"):
            found, expected = interpret(converted[-1], arrays), interpret(model, arrays)
        np.testing.assert_allclose(found[0], expected[0], rtol=1e-6, strict=True)
