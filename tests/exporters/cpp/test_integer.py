"""Integer code against TFLite Micro, bit for bit, on each instruction set."""

import platform
from pathlib import Path

import numpy as np
import pytest
from support import embedded, native
from support.embedded import Quantized, on_cortex_m4, on_host
from support.graphs import assert_close, interpret, model_of, random_inputs

import lowerpy
from lowerpy.exporters import flatbuffer
from lowerpy.ir import Activation, DType, Quantization, TensorType, Value, build, constant, ops
from lowerpy.ir.quantization import fixed_result

MODELS = Path(__file__).parents[3] / "models"


def windows(make, count):
    """Layers whose sizes straddle the edges of tiles, panels, vectors and the image."""
    one = make.one
    for index in range(count):
        window, stride = one((1, 1), (3, 3), (3, 3), (2, 5)), one((1, 1), (1, 1), (2, 2), (1, 3))
        channels, outputs = one(1, 3, 8, 21, 36), one(1, 6, 16, 37, 50, 70)
        x = make.input(one(1, 2), one(5, 6, 9), one(9, 14, 21), channels)
        settings = {"stride": stride, "padding": one("same", "valid")}
        settings["activation"] = one(None, Activation.RELU, Activation.RELU6)
        dilation = one((1, 1), (1, 1), (2, 2))
        if index % 5 < 2:
            operands = make.weights(x, outputs, *window, channels)
            yield ops.Conv2D(dilation=dilation, **settings)(x, *operands, like=make.type())
        elif index % 5 < 4:
            operands = make.weights(x, 1, *window, channels * one(1, 1, 2), axis=3)
            yield ops.DepthwiseConv2D(dilation=dilation, **settings)(x, *operands, like=make.type())
        else:
            yield from (kind(window, **settings)(x) for kind in (ops.MaxPool2D, ops.AvgPool2D))


def products(make):
    for rows, inputs, outputs in (1, 64, 10), (7, 13, 33), (19, 600, 48):
        x = make.input(rows, inputs)
        operands = make.weights(x, outputs, inputs, per_channel=rows == 7)
        yield ops.FullyConnected()(x, *operands, like=make.type())
    x = make.input(1, 4, 5, 6)
    operands = *make.weights(x, 7, 3, 4, 6), build.ints([1, 8, 15, 7])
    yield ops.TransposedConv2D(stride=(2, 3), padding="same")(x, *operands, like=make.type())
    x = make.input(1, 6, 5, 8)
    yield ops.Conv2D(padding="same")(x, *make.weights(x, 6, 3, 3, 4), like=make.type())


def chain(make):
    """Each result trails its operand through the arena."""
    y = make.input(1, 13, 19, 3)
    for channels, stride in (8, 1), (20, 2), (4, 1):
        y = ops.Conv2D(padding="same")(y, *make.weights(y, 12, 3, 3, y.shape[3]), like=make.type())
        y = ops.TensorConstantPad()(y, build.ints([[0, 0], [2, 1], [0, 3], [0, 0]]))
        operands = make.weights(y, 1, 3, 3, 12, axis=3)
        y = ops.DepthwiseConv2D(stride=(stride, stride))(y, *operands, like=make.type())
        y = ops.Conv2D()(y, *make.weights(y, channels, 1, 1, 12), like=make.type())
    yield ops.MaxPool2D((2, 2), padding="same")(y)


def elementwise(make):
    x, row = make.input(50, 64, reach=9), make.input(1, 64, reach=2)
    for op in ops.EltwiseAdd(activation=Activation.RELU), ops.EltwiseSub(), ops.EltwiseMul():
        yield op(x, row, like=make.type(12))
    yield ops.EltwiseSquaredDifference()(x, row, like=make.type(100))
    yield from (op(x, like=make.type(7)) for op in (ops.ReLU(), ops.LeakyReLU(0.2)))
    yield ops.Quantize(make.dtype, make.type(7).quant)(x)
    yield ops.Quantize(make.dtype, make.type(7).quant)(ops.Dequantize()(x))
    for op in ops.Sigmoid(), ops.Tanh(), ops.TensorSoftmax(1), ops.TensorSoftmax(1, beta=0.3):
        like = TensorType(make.dtype, (), fixed_result(op, make.dtype))
        yield from (op(v, like=like) for v in (x, row))
    image = make.input(2, 5, 7, 6)
    for func, axes in (ops.ReduceFunc.MEAN, (1, 2)), (ops.ReduceFunc.SUM, (1, 3)):
        yield ops.TensorReduce(func=func, axes=axes)(
            image, like=make.type(12 if axes[1] == 3 else 1)
        )
    yield ops.TensorConstantPad()(image, build.ints([[0, 0], [1, 0], [0, 2], [1, 1]]))
    yield build.concat([build.transpose(image, (0, 2, 1, 3))] * 2, 3)
    if make.dtype is DType.INT8:
        yield from (
            op(v, like=make.type()) for op in (ops.HardSwish(), ops.ELU()) for v in (x, row)
        )
        for setting in {}, {"align_corners": True}, {"half_pixel_centers": True}:
            yield ops.ResizeBilinear(**setting)(image, build.ints([11, 4]))
        yield ops.MatMul()(image, make.input(2, 5, 6, 3), like=make.type(20))
        slopes = constant(np.arange(64) - 20, DType.INT8, Quantization(0.01, 3))
        yield ops.PReLU()(x, slopes, like=make.type(7))
        shares = TensorType(DType.INT16, (), Quantization(2**-16, -(2**15)))
        yield ops.TensorSoftmax(1)(x, like=shares)


def state(dtype, quant, *shape):
    x = Value(TensorType(dtype, shape, quant))
    x.is_variable = True
    return x


def recurrent(make):
    for time_major, cell_scale in (False, 2**-11), (True, 2**-13):
        x, batch = make.input(3, 4, 10), 4 if time_major else 3
        hidden = state(make.dtype, make.type(1).quant, batch, 6)
        driven, biases = zip(*(make.weights(x, 6, 10, per_channel=False) for _ in range(4)))
        fed_back = [make.weights(hidden, 6, 6, per_channel=False)[0] for _ in range(4)]
        cell = state(DType.INT16, Quantization(cell_scale), batch, 6)
        operands = *driven, *fed_back, *[None] * 3, *biases, None, None, hidden, cell, *[None] * 4
        op = ops.SequenceLSTM(time_major=time_major, cell_clip=1.5 * time_major)
        yield op(x, *operands, like=hidden)
    for dtype in (DType.INT8, DType.INT16) if make.dtype is DType.INT8 else ():
        x, steps = make.input(2, 9), dtype.bounds[1]
        memory = state(dtype, Quantization(8 / steps, 5 * (dtype is DType.INT8)), 2, 12 * 3)
        time = constant(make.random.integers(-99, 99, (12, 3)), dtype, Quantization(0.005))
        bias = constant(np.arange(6) * 50, DType.INT32, Quantization(memory.quant.scale * 0.005))
        feature, _ = make.weights(x, 12, 9, per_channel=False)
        op = ops.SVDF(2, activation=Activation.RELU)
        yield op(x, feature, time, bias, memory, like=make.type())


def exported(folder, path, calls):
    """The code for a file, and Micro's results."""
    done = lowerpy.compile(path, folder / "code", embed=True)
    assert done.notes == []
    model = lowerpy.load(path)
    labels = [f"{y.op} {y.node.inputs[0].type}" for y in model.main.outputs]
    return folder / "code", calls, embedded.on_micro(path, calls, len(labels)), labels


def packed(folder, dtype):
    make = Quantized(dtype)
    outputs = [*windows(make, 20), *products(make), *chain(make), *elementwise(make)]
    outputs += recurrent(make)
    return written(folder, model_of(make.inputs, outputs))


def written(folder, model):
    with open(folder / "model.tflite", "wb") as file:
        flatbuffer.write(model, file, "tflite")
    return exported(folder, folder / "model.tflite", [random_inputs(model, n) for n in range(3)])


def check(machine, code, calls, expected, labels):
    found = embedded.results(machine, code, calls, expected)
    wrong = {
        f"{label}: {np.count_nonzero(got != want)} of {want.size}"
        for results in zip(found, expected, strict=True)
        for label, got, want in zip(labels, *results, strict=True)
        if not np.array_equal(got, want)
    }
    assert not wrong, "\n".join(sorted(wrong))


@pytest.fixture(scope="module")
def int8(tmp_path_factory):
    return packed(tmp_path_factory.mktemp("int8"), DType.INT8)


ON_ARM = {"compiler": f"{native.CROSS}-g++", "launcher": ["qemu-aarch64"]}
MACHINES = {
    "native": on_host("-march=native", "-O1"),
    "baseline, sanitized": on_host(*embedded.SANITIZERS),
    "neon": on_host("-static", **ON_ARM),
    "cortex-m4": on_cortex_m4("-O1"),
}
if platform.machine() == "x86_64":
    MACHINES["avx2"] = on_host("-march=haswell", launcher=["qemu-x86_64", "-cpu", "max"])


@pytest.mark.parametrize("machine", MACHINES)
def test_int8_matches_micro(int8, machine):
    check(MACHINES[machine], *int8)


def test_16x8_matches_micro(tmp_path):
    check(on_host("-DLOWERPY_PORTABLE", *embedded.SANITIZERS), *packed(tmp_path, DType.INT16))


def test_an_input_outlives_the_loop_that_first_reads_it(tmp_path):
    make = Quantized(DType.INT8, seed=1)
    outputs = [*recurrent(make), *recurrent(make)]
    check(on_host(), *written(tmp_path, model_of(make.inputs, outputs)))


def test_the_optimizer_keeps_a_loop_over_fixed_addresses(tmp_path):
    make = Quantized(DType.INT8, seed=7)
    x = make.input(2, 5, 7, 6)
    mean = ops.TensorReduce(func=ops.ReduceFunc.MEAN, axes=(1, 2))(x, like=make.type(1))
    check(on_host("-O2"), *written(tmp_path, model_of([x], [mean])))


def test_a_whole_model_on_a_cortex_m4(tmp_path):
    path = MODELS / "cnn_int8.tflite"
    calls = [random_inputs(lowerpy.load(path), seed) for seed in range(4)]
    check(on_cortex_m4(), *exported(tmp_path, path, calls))
    needed = embedded.succeed("arm-none-eabi-nm", "-uj", tmp_path / "code" / "model.o").split()
    assert all(name.startswith(("mem", "__aeabi_")) for name in needed), needed


@pytest.mark.parametrize("machine", ["native", "cortex-m4"])
def test_what_micro_lacks_is_within_a_step_of_the_real_result(tmp_path, machine):
    make, signed = Quantized(DType.UINT8), Quantized(DType.INT8)
    outputs = [*windows(make, 10), *products(make), *elementwise(make)]
    a, b = signed.input(2, 3, 5, 7), signed.input(3, 4, 7)
    outputs.append(ops.MatMul(transpose_b=True)(a, b, like=signed.type(20)))
    outputs.append(ops.MatMul()(a, signed.weights(a, 7, 18, axis=1)[0], like=signed.type()))
    outputs.append(ops.GELU()(a, like=signed.type()))
    model = model_of(make.inputs + signed.inputs, outputs)
    assert lowerpy.compile(model, tmp_path, embed=True).notes == []
    expected = interpret(model, arrays := random_inputs(model))
    (found,) = embedded.results(MACHINES[machine], tmp_path, [arrays], [expected])
    assert_close(found, expected, steps=1)
