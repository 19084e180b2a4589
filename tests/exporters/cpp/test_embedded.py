"""Embedded code and the options of `compile`, as a user meets them."""

from pathlib import Path

import numpy as np
from support import embedded, native
from support.graphs import assert_close, f32, model_of, tensor

import lowerpy
from lowerpy.ir import DType, constant, ops

MODELS = Path(__file__).parents[3] / "models"


def counter():
    x, state, one = f32(1, 1), f32(1, 1), constant(np.ones((1, 1), np.float32))
    state.is_variable = True
    y = ops.RNN(activation=None)(x, one, one, constant(np.zeros(1, np.float32)), state)
    return model_of([x], [y])


def test_two_models_link_into_a_c_program(tmp_path):
    native.require("cmake", "ninja")
    (index := tensor(DType.INT32, 1, 1)).name = 'an "index"'
    row = ops.TensorGather()(constant(np.float32([1, 2, 3])), index)
    picker = model_of([index], [ops.FullyConnected()(row, constant(np.float32([[10]])))])
    for name, model in ("pick", picker), ("count", counter()):
        lowerpy.compile(model, tmp_path / name, embed=True, name=name)
    (tmp_path / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.18)\nproject(user C CXX)\n"
        "add_subdirectory(pick)\nadd_subdirectory(count)\n"
        f'add_executable(user "{Path(__file__).with_name("two_models.c")}")\n'
        "target_link_libraries(user pick count)\n"
    )
    embedded.succeed("cmake", "-G", "Ninja", "-S", tmp_path, "-B", tmp_path / "build")
    assert "warning" not in embedded.succeed("cmake", "--build", tmp_path / "build", "-j", 1)
    assert embedded.succeed(tmp_path / "build" / "user").splitlines() == [
        'an "index" int32 2 4',
        "errors 1 2 3",
        "null 1 1",
        *("pick 0 0 30", "pick 5 4 0", "pick 0 0 10"),
        *("count 0 1", "count 0 2", "count 0 1"),
    ]


def test_state_as_an_input_and_output(tmp_path):
    done = lowerpy.compile(counter(), tmp_path, embed=True, state="io")
    assert [first.tolist() for first in done.state.values()] == [[[0]]]
    assert "#define MODEL_OUTPUTS 2" in (tmp_path / "model.h").read_text()


def test_a_float_model_on_a_cortex_m4(tmp_path):
    image = np.random.default_rng(0).uniform(-1, 1, (1, 32, 32, 3)).astype(np.float32)
    expected = list(lowerpy.run(MODELS / "cnn.tflite", [image], runtime="litert").values())
    lowerpy.compile(MODELS / "cnn.tflite", tmp_path, embed=True)
    (found,) = embedded.results(embedded.on_cortex_m4("-O1"), tmp_path, [[image]], [expected])
    assert_close(found, expected)


def test_quantizing_gives_integer_code(tmp_path):
    images = np.random.default_rng(0).uniform(-1, 1, (8, 1, 32, 32, 3)).astype(np.float32)
    options = {"quantize": "int8", "data": list(images), "io_type": "float32"}
    done = lowerpy.compile(MODELS / "cnn.tflite", tmp_path, embed=True, **options)
    assert done.quantization and not (tmp_path / "kernels" / "product.h").exists()
    expected = list(lowerpy.run(MODELS / "cnn.tflite", [images[0]], runtime="litert").values())
    (found,) = embedded.results(embedded.on_host(), tmp_path, [[images[0]]], [expected])
    assert_close(found, expected, tolerance=0.1)
