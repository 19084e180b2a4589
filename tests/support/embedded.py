"""Build embedded code for several machines, and run it beside TFLite Micro."""

import re
from pathlib import Path

import numpy as np
import pytest
from support import native
from support.graphs import tensor

from lowerpy.ir import DType, Quantization, TensorType, constant
from lowerpy.ir.quantization import bias_type

BOARD = Path(__file__).parents[2] / "examples" / "cortex_m4" / "run.sh"
SANITIZERS = ("-fsanitize=address,undefined", "-fno-sanitize-recover=all")


def succeed(*command):
    done = native.call(*command, timeout=600)
    # qemu remarks on the board's unplugged network port, and on features that it lacks.
    complaints = re.sub(r"qemu-\S+ warning: .*\n", "", done.stderr)
    assert (done.returncode, complaints) == (0, ""), complaints[:4000]
    return done.stdout


def on_host(*flags, compiler="c++", launcher=()):
    def run(code, inputs, outputs):
        native.require(compiler, *launcher[:1])
        sources = [*code.rglob("*.cpp"), "-xc++", code / "main.c"]
        succeed(compiler, "-std=c++17", "-Wall", *flags, *sources, "-o", code / "run")
        succeed(*launcher, code / "run", inputs, outputs)

    return run


def on_cortex_m4(*flags):
    def run(code, inputs, outputs):
        native.require("arm-none-eabi-g++", "qemu-system-arm")
        succeed("sh", BOARD, code, inputs, outputs, *flags)

    return run


def results(machine, code, calls, like):
    """The outputs of each call, read with the types and shapes of those in `like`."""
    (code / "in.bin").write_bytes(b"".join(x.tobytes() for call in calls for x in call))
    machine(code, code / "in.bin", code / "out.bin")
    with open(code / "out.bin", "rb") as file:
        return [[np.fromfile(file, y.dtype, y.size).reshape(y.shape) for y in ys] for ys in like]


def on_micro(path, calls, output_count):
    runtime = pytest.importorskip("tflite_micro.python.tflite_micro.runtime")
    model = runtime.Interpreter.from_file(str(path), arena_size=16 << 20)
    found = []
    for call in calls:
        for index, x in enumerate(call):
            model.set_input(x, index)
        model.invoke()
        found.append([np.array(model.get_output(index)) for index in range(output_count)])
    return found


class Quantized:
    """Makes tensors of one type, with random scales that keep results in range."""

    def __init__(self, dtype, seed=0):
        self.dtype, self.inputs, self.random = dtype, [], np.random.default_rng(seed)

    def one(self, *choices):
        return choices[self.random.integers(len(choices))]

    def type(self, reach=4.0):
        """Covers about -reach to reach."""
        low, high = self.dtype.bounds
        zero = 0 if self.dtype is DType.INT16 else low + 128 + self.random.integers(-40, 40)
        scale = 2 * reach / (high - low) * self.random.uniform(0.7, 1.4)
        return TensorType(self.dtype, (), Quantization(scale, zero))

    def input(self, *shape, reach=4.0):
        self.inputs.append(tensor(self.dtype, *shape, quant=self.type(reach).quant))
        return self.inputs[-1]

    def weights(self, x, *shape, axis=0, per_channel=True):
        """Weights and a bias, for results about as large as `x`."""
        channels, is_unsigned = shape[axis], self.dtype is DType.UINT8
        scales = self.random.uniform(0.5, 1.5, channels if per_channel and not is_unsigned else 1)
        scales /= 127 * np.sqrt(np.prod(shape) / channels)
        quant = Quantization(scales, self.random.integers(110, 146) * is_unsigned, axis)
        steps = self.random.integers(-127, 128, shape) + 128 * is_unsigned
        dtype, bias_quant = bias_type(x, quant)
        bias = self.random.uniform(-1, 1, channels) / bias_quant.scale
        w = constant(steps, DType.UINT8 if is_unsigned else DType.INT8, quant)
        return w, constant(bias, dtype, bias_quant)
