"""What `compile` writes and refuses. Nothing here needs a compiler."""

import struct
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from support.embedded import Quantized
from support.graphs import f32, model_of, weights

import lowerpy
from lowerpy.cli import main
from lowerpy.ir import DType, Graph, Model, Signature, build, constant, ops

MODELS = Path(__file__).parents[2] / "models"


def files(folder):
    return {
        path.relative_to(folder).as_posix(): path.read_bytes()
        for path in folder.rglob("*")
        if path.is_file()
    }


def test_a_chain_is_one_loop_with_only_its_own_kernels(tmp_path):
    x = f32(4, 100)
    done = lowerpy.compile(model_of([x], [ops.GELU()(x * weights(100) + 1) - x]), tmp_path)
    written = files(tmp_path)
    assert [name for name in written if name.startswith("kernels/")] == ["kernels/scalar.h"]
    assert written["model.cpp"].count(b"void loop") == 1
    assert done.arena == 2 * 1600


def test_a_residual_is_overwritten(tmp_path):
    y = x = f32(16, 256)
    for seed in range(3):
        narrow = ops.FullyConnected()(y := ops.Tanh()(y), weights(16, 256, seed=seed))
        y = ops.FullyConnected()(narrow, weights(256, 16, seed=seed)) + y
    assert lowerpy.compile(model_of([x], [y]), tmp_path).arena == 2 * 16 * 256 * 4


def test_integer_layers_run_in_little_more_than_one_tensor(tmp_path):
    make = Quantized(DType.INT8)
    y = make.input(1, 64, 64, 16)
    for _ in range(2):
        y = ops.TensorConstantPad()(y, build.ints([[0, 0], [1, 1], [1, 1], [0, 0]]))
        y = ops.DepthwiseConv2D()(y, *make.weights(y, 1, 3, 3, 16, axis=3), like=make.type())
        y = ops.Conv2D()(y, *make.weights(y, 16, 1, 1, 16), like=make.type())
    model = model_of(make.inputs, [ops.MaxPool2D((64, 64))(y)])
    assert lowerpy.compile(model, tmp_path, embed=True).arena < 1.1 * 64 * 64 * 16


def test_branches_are_ordered_for_memory(tmp_path):
    x = f32(64, 4)
    wide = [ops.FullyConnected()(x, weights(256, 4, seed=seed)) for seed in range(4)]
    narrow = [ops.FullyConnected()(y, weights(2, 256)) for y in wide]
    model = model_of([x], [build.concat(narrow, 1)])
    model.main.nodes = [y.node for y in (*wide, *narrow, *model.main.outputs)]
    assert lowerpy.compile(model, tmp_path).arena < 2 * 64 * 256 * 4


def test_version_1_of_the_parameter_file(tmp_path):
    x = f32(2)
    lowerpy.compile(model_of([x], [x * constant(np.float32([1.5, -2]))]), tmp_path)
    content, payload = (tmp_path / "model.params").read_bytes(), struct.pack("<2f", 1.5, -2)
    assert (
        content[:32] == b"LWPYPARM" + struct.pack("<2Q", 1, 64) + payload
    )  # The sum of one word is that word.
    assert b'"%s"' % content[32:64] in (tmp_path / "model.cpp").read_bytes()
    assert content[64:] == payload + bytes(56)


def test_the_output_is_the_same_each_time(tmp_path):
    for name in "ab":
        lowerpy.compile(MODELS / "attention.onnx", tmp_path / name, input_shapes={"tokens": (1, 5)})
    assert files(tmp_path / "a") == files(tmp_path / "b")


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (
            lambda x: ops.TensorNonZero()(x),
            "TensorNonZero 'culprit': the shape of its result depends on the data",
        ),
        (lambda x: ops.RFFT2D()(x, build.ints([4, 4])), "RFFT2D 'culprit': there is no kernel"),
        (
            lambda x: ops.Opaque("Mine", (x.type,), b"", True)(x),
            "Mine 'culprit': it is a custom operator",
        ),
    ],
)
def test_an_op_is_refused_by_name(tmp_path, make, message):
    (y := make(x := f32(4, 4))).name = "culprit"
    with pytest.raises(lowerpy.Unsupported, match=message):
        lowerpy.compile(model_of([x], [y]), tmp_path / "code")
    assert not list(tmp_path.iterdir())


def test_only_an_earlier_compilation_is_overwritten(tmp_path):
    (tmp_path / "main.cpp").write_text("mine")
    with pytest.raises(lowerpy.InvalidInput, match="exists and lowerpy did not write it"):
        lowerpy.compile(MODELS / "cnn.tflite", tmp_path)
    assert files(tmp_path) == {"main.cpp": b"mine"}


def test_one_signature_is_compiled(tmp_path):
    a, b = f32(2), f32(3)
    model = Model(
        Graph([a], [a + 1], output_names=["small"]), Graph([b], [b + 1], output_names=["large"])
    )
    model.signatures = [Signature("first", 0, {}, {}), Signature("second", 1, {}, {})]
    assert "--signature chooses 'second'" in lowerpy.compile(model, tmp_path).notes[0]
    assert lowerpy.compile(model, tmp_path, signature="second").notes == []
    assert '"large"' in (tmp_path / "model.cpp").read_text()
    with pytest.raises(
        lowerpy.InvalidInput, match="no signature 'third'; it has 'first', 'second'"
    ):
        lowerpy.compile(model, tmp_path, signature="third")


@pytest.mark.parametrize(
    ("options", "status", "message"),
    [
        ("--input-shape image=1,3,32,32", 0, "of parameters, an arena of"),
        ("--input-shape image=1,3,32,32 --backend acl --acl-device opencl", 0, "of parameters"),
        ("", 0, "so the batch of 'image' is 1"),
        ("--embed --name door", 0, "of parameters"),
        ("--name ../door", 1, "cannot name C code"),
        ("--name math", 1, "would clash"),
        ("--threads 0", 1, "from 1 to"),
        ("--embed --threads 2", 1, "embedded code has no threads"),
        ("--quantize int8", 1, "needs real samples"),
        ("--quantize w8", 1, "would save nothing"),
        ("--acl-device opencl", 1, "add --backend acl"),
    ],
)
def test_the_command(tmp_path, options, status, message):
    done = CliRunner().invoke(
        main, ["compile", str(MODELS / "cnn.onnx"), str(tmp_path), *options.split()]
    )
    assert (done.exit_code, (tmp_path / "CMakeLists.txt").exists()) == (status, status == 0)
    assert message in done.output
