"""The generated class and program, as a user meets them."""

import re
from pathlib import Path

import numpy as np
import pytest
from support import native
from support.graphs import assert_close, f32, model_of, weights

import lowerpy
from lowerpy.exporters.native import params
from lowerpy.ir import Graph, Model, ops

MODELS = Path(__file__).parents[3] / "models"
RANDOM = np.random.default_rng(0)


@pytest.mark.parametrize(
    ("file", "runtime", "name", "x"),
    [
        ("cnn.tflite", "litert", "image", RANDOM.uniform(-1, 1, (1, 32, 32, 3)).astype(np.float32)),
        (
            "cnn.onnx",
            "onnxruntime",
            "image",
            RANDOM.uniform(-1, 1, (2, 3, 32, 32)).astype(np.float32),
        ),
        ("attention.onnx", "onnxruntime", "tokens", RANDOM.integers(100, size=(1, 13))),
    ],
    ids=["tflite", "onnx", "attention"],
)
def test_agrees_with_the_sources_runtime(release, file, runtime, name, x):
    release.build(MODELS / file, input_shapes={name: x.shape})
    expected = list(lowerpy.run(MODELS / file, [x], runtime=runtime).values())
    assert_close(release.run([x], expected), expected)


def test_a_bad_parameter_file_or_input_is_named(release, tmp_path):
    x = f32(2, 3)
    lowerpy.compile(model_of([x], [x + weights(3, seed=1)]), tmp_path)
    release.build(model_of([x], [x + weights(3)]))
    good, files = release.params.read_bytes(), release.files([np.zeros((2, 3), np.float32)], 1)
    magic, version, *rest = params.HEADER.unpack_from(good)
    contents = {
        "is not a lowerpy parameter file": b"",
        "has format version 2; this program reads version 1": params.HEADER.pack(
            magic, version + 1, *rest
        ),
        "belongs to another model": (tmp_path / "model.params").read_bytes(),
        "is cut short": good[:-1],
        "is damaged": good[:64] + bytes([good[64] ^ 1]) + good[65:],
    }
    for message, content in contents.items():
        (bad := tmp_path / "bad.params").write_bytes(content)
        done = release.launch(bad, *files)
        assert done.returncode == 1 and done.stderr.startswith(f"error: {bad} {message}")
    assert "cannot open" in release.launch(tmp_path / "missing", *files).stderr
    assert "cannot read" in release.launch(release.params, tmp_path, files[1]).stderr
    assert "cannot write" in release.launch(release.params, files[0], tmp_path).stderr
    assert re.fullmatch(
        r"\d+\.\d+ ms\n", release.launch(release.params, *files, "--repeat", 3).stdout
    )
    assert release.launch(release.params, *files, "--repeat", "0").returncode == 2
    files[0].write_bytes(bytes(20))
    assert (
        "takes 6 float32 elements in 24 bytes, not 20 bytes"
        in release.launch(release.params, *files).stderr
    )


def test_names_stay_text(release):
    x = f32(2)
    x.name, name = '"); exit(3); /* ??/ \u00e97 $0+0$ @steps \\', "*/\n#error y\\\n%s"
    (y := x * 2).name = name
    release.build(Model(Graph([x], [y])))
    assert release.launch(release.params).stderr.endswith(
        f"input {x.name}: float32[2]\n  output {name}: float32[2]\n"
    )


def test_the_class(release, tmp_path):
    image, state = f32(1, 8, 8, 4), f32(1, 4)
    image.name, state.name = "image", "state"
    features = ops.MaxPool2D((8, 8))(ops.Conv2D(padding="same")(image, weights(4, 3, 3, 4)))
    outputs = [ops.MatMul()(features, ops.MatMul(True)(state, state)), state + 1]
    release.build(Model(Graph([image, state], outputs, output_names=["scores", "next"])))
    source, library = Path(__file__).with_name("user.cpp"), release.binary / "libmodel.a"
    built = native.call(
        "c++", "-std=c++17", "-I", release.source, source, library, "-o", tmp_path / "user"
    )
    assert built.returncode == 0, built.stderr
    assert native.call(tmp_path / "user", release.params).stdout.splitlines() == [
        "there are no outputs before a run has finished",
        "'picture' is not one of 'image' 'state'",
        "'state' holds float32, not int32",
        "next: 4 5 6 7",
        "allocations: some to construct, 0 to run",
        "input 'image' has to be set before each run",
    ]
