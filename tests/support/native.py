"""Build compiled models with CMake, and run them."""

import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from support.graphs import assert_close, model_of, tensor, weights
from support.op_cases import cases_of

import lowerpy
from lowerpy.ir import Activation, DType, ops
from lowerpy.ir.interpreter import Interpreter

# Where .ci/install-tools unpacks Debian's arm64 packages.
ACL_ROOT = Path(os.environ.get("LOWERPY_ACL_ROOT", "/var/cache/lowerpy/acl"))
CROSS = "aarch64-linux-gnu"


def require(*programs):
    for program in programs:
        if not shutil.which(program):
            pytest.skip(f"{program} is not installed; .ci/install-tools installs it")


def call(*command, **options):
    return subprocess.run(
        list(map(str, command)), capture_output=True, text=True, errors="replace", **options
    )


class Workshop:
    """One build folder for many models, so that the kernels are compiled once."""

    def __init__(self, folder, *settings, launcher=()):
        require("cmake", "ninja")
        self.folder, self.settings, self.launcher = Path(folder), settings, launcher
        self.source, self.binary = self.folder / "source", self.folder / "build"
        self.params = self.source / "model.params"

    def build(self, model, **options):
        fresh = self.folder / "fresh"
        shutil.rmtree(fresh, ignore_errors=True)
        done = lowerpy.compile(model, fresh, **options)
        for new in [path for path in fresh.rglob("*") if path.is_file()]:
            old = self.source / new.relative_to(fresh)
            if new.suffix == ".params" or not old.exists() or old.read_bytes() != new.read_bytes():
                old.parent.mkdir(parents=True, exist_ok=True)
                new.replace(old)
        # Unlike make, Ninja keeps an object file while other models' flags come and go.
        configured = call(
            "cmake", "-G", "Ninja", "-S", self.source, "-B", self.binary, *self.settings
        )
        if "Eigen3Config.cmake" in configured.stderr:
            pytest.skip("Eigen is not installed; .ci/install-tools installs it")
        assert configured.returncode == 0, configured.stderr
        built = call("cmake", "--build", self.binary, "-j", 1)
        assert built.returncode == 0 and "warning" not in built.stdout, built.stdout[-4000:]
        return done

    def launch(self, *arguments):
        return call(*self.launcher, self.binary / "run", *arguments)

    def files(self, arrays, output_count):
        """The inputs written as files, and names for the outputs."""
        paths = [self.folder / f"tensor{index}.bin" for index in range(len(arrays) + output_count)]
        for path, array in zip(paths, arrays):
            path.write_bytes(array.tobytes())
        return paths

    def run(self, arrays, like, repeat=1):
        """The outputs, read with the types and shapes of the arrays in `like`."""
        paths = self.files(arrays, len(like))
        done = self.launch(self.params, *paths, "--repeat", repeat)
        assert (done.returncode, done.stderr) == (0, ""), done.stderr[:4000]
        return [
            np.fromfile(path, y.dtype).reshape(y.shape)
            for path, y in zip(paths[len(arrays) :], like)
        ]


def host(folder, flags="", *settings):
    require("c++")
    return Workshop(folder, f"-DCMAKE_CXX_FLAGS={flags}", *settings)


def sanitized(folder):
    """A portable build that is quick to make, under the address sanitizer."""
    return host(folder, "-fsanitize=address", "-DCMAKE_BUILD_TYPE=None", "-DLOWERPY_NATIVE=OFF")


def arm(folder, *settings):
    """Cross-compiles against Arm Compute Library, and runs under qemu."""
    require(f"{CROSS}-g++", "qemu-aarch64")
    if not (libraries := ACL_ROOT / "usr" / "lib" / CROSS).is_dir():
        pytest.skip(f"Arm Compute Library is not in {ACL_ROOT}; .ci/install-tools puts it there")
    toolchain = ["-DCMAKE_SYSTEM_NAME=Linux", f"-DCMAKE_CXX_COMPILER={CROSS}-g++"]
    launcher = [
        "qemu-aarch64",
        "-cpu",
        "cortex-a72",
        "-L",
        f"/usr/{CROSS}",
        "-E",
        f"LD_LIBRARY_PATH={libraries}",
    ]
    launcher += [
        "-E",
        "MALLOC_PERTURB_=165",
    ]  # Fresh memory is not zeros, so a layer that reads it goes wrong.
    return Workshop(
        folder, *toolchain, f"-DCMAKE_PREFIX_PATH={ACL_ROOT}/usr", *settings, launcher=launcher
    )


def examples(kind, count):
    """Seeded cases (op, *operands) of one op.

    Hypothesis's first few are trivial, and are left out.
    """
    found = []

    @settings(
        max_examples=count + 4,
        derandomize=True,
        database=None,
        suppress_health_check=list(HealthCheck),
    )
    @given(cases_of(kind))
    def collect(case):
        found.append(case)

    collect()
    return found[-count:]


class Pack:
    """Many ops in one model, since compiling costs far more than running."""

    def __init__(self):
        self.inputs, self.arrays, self.outputs, self.labels = [], [], [], []
        self.random = np.random.default_rng(0)

    def input(self, array):
        self.arrays.append(array := np.asarray(array))
        self.inputs.append(tensor(DType.of(array.dtype), *array.shape))
        return self.inputs[-1]

    def floats(self, *shape):
        return self.input(self.random.uniform(-2, 2, shape).astype(np.float32))

    def expect(self, *values, label=""):
        self.outputs += values
        self.labels += [label or f"{y.op} {y.node and y.node.inputs}" for y in values]

    def add(self, op, *operands):
        """In a case, an array stands for an input."""
        values = [self.input(x) if isinstance(x, np.ndarray | np.generic) else x for x in operands]
        self.expect(*op.results(*values))

    def check(self, workshop, calls=1, tolerance=1e-4, **options):
        """Compile the model, and compare its last call with the interpreter's.

        Returns the generated code.
        """
        model, interpreter = model_of(self.inputs, self.outputs), Interpreter()
        workshop.build(model, **options)
        expected = [interpreter.run(model.main, self.arrays) for _ in range(calls)][-1]
        wrong = []
        for label, got, want in zip(
            self.labels, workshop.run(self.arrays, expected, calls), expected
        ):
            try:
                assert_close([got], [want], tolerance)
            except AssertionError as error:
                wrong.append(f"{label}: {error}")
        assert not wrong, "\n".join(wrong)
        return (workshop.source / "model.cpp").read_text()


def add_windowed(pack, count, seed=0):
    """Convolutions and pools whose sizes straddle the edges of tiles, vectors and the image."""
    random = np.random.default_rng(seed)

    def one(*choices):
        return choices[random.integers(len(choices))]

    for index in range(count):
        kind = (ops.Conv2D, ops.DepthwiseConv2D, one(ops.MaxPool2D, ops.AvgPool2D))[index % 3]
        window = one((1, 1), (3, 3), (3, 3), (5, 5), (2, 2), (one(1, 2, 3, 7), one(1, 3, 4, 5)))
        stride = one((1, 1), (1, 1), (2, 2), (one(1, 2, 3), one(1, 2, 3)))
        dilation = one((1, 1), (1, 1), (2, 2), (1, 3)) if index % 3 < 2 else (1, 1)
        padding = one(
            "valid",
            "same",
            tuple(tuple(map(int, random.integers(size, size=2))) for size in window),
        )
        least = [
            1 if padding == "same" else (size - 1) * gap + 1 for size, gap in zip(window, dilation)
        ]
        channels, activation = (
            one(1, 3, 4, 16, 21, 40),
            one(None, Activation.RELU, Activation.RELU6),
        )
        x = pack.floats(one(1, 1, 2), *(size + one(0, 1, 6, 13, 20) for size in least), channels)
        attributes = {
            "stride": stride,
            "dilation": dilation,
            "padding": padding,
            "activation": activation,
        }
        if issubclass(kind, ops.Pool2D):
            pack.expect(kind(window, **attributes)(x))
            continue
        outputs = (
            one(1, 5, 16, 24, 47, 64, 83) if kind is ops.Conv2D else channels * one(1, 1, 1, 2)
        )
        w = (
            weights(outputs, *window, channels)
            if kind is ops.Conv2D
            else weights(1, *window, outputs)
        )
        pack.expect(kind(**attributes)(x, w, one(None, weights(outputs), weights(outputs))))
