import io
import pickle
import resource
import shutil
import signal
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from support.graphs import assert_close

import lowerpy
from lowerpy.cli import main

MODELS = Path(__file__).parents[2] / "models"


def convert(*words):
    return CliRunner().invoke(main, ["convert", *map(str, words)], catch_exceptions=False)


def modules_after(*words):
    code = (
        "import sys; from lowerpy.cli import main; main(standalone_mode=False); print(*sys.modules)"
    )
    return subprocess.run(
        [sys.executable, "-c", code, *words], capture_output=True, text=True, check=True
    ).stdout.split()


def zipped(member):
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        archive.writestr(member, "{}")
    return content.getvalue()


@pytest.mark.parametrize("source", ["cnn.tflite", "cnn_int8.tflite", "cnn.onnx", "attention.onnx"])
@pytest.mark.parametrize("destination", ["a.circle", "a.tflite", "a.nnpkg"])
def test_each_example_converts_and_verifies(tmp_path, source, destination):
    result = convert(
        MODELS / source, tmp_path / destination, "--verify", "--strict", "--verify-each"
    )
    assert result.exit_code == 0, result.output
    assert "operators" in result.stdout


@pytest.mark.parametrize("source", ["cnn.tflite", "attention.onnx"])
def test_the_same_input_gives_the_same_bytes(tmp_path, source):
    convert(MODELS / source, tmp_path / "a.circle")
    command = [
        sys.executable,
        "-m",
        "lowerpy",
        "convert",
        "-q",
        MODELS / source,
        tmp_path / "b.circle",
    ]
    assert subprocess.run(command, check=True, capture_output=True).stdout == b""
    assert (tmp_path / "a.circle").read_bytes() == (tmp_path / "b.circle").read_bytes()


def test_start_up_imports_only_what_it_needs(tmp_path):
    assert "numpy" not in modules_after("--help")
    for source in ("cnn.tflite", "cnn.onnx"):
        assert not {"onnx", "networkx", "rich"} & set(
            modules_after("convert", MODELS / source, tmp_path / "a.circle")
        )


@pytest.mark.parametrize(
    "name", ["MODEL.TFLITE", "model.lite", "model.bin", "mod\u00e8le \u6a21\u578b.onnx", "model"]
)
def test_content_tells_the_format_whatever_the_name(tmp_path, name):
    (tmp_path / name).symlink_to(MODELS / "cnn.tflite")
    assert convert(tmp_path / name, tmp_path / "new folder" / "OUT.CIRCLE").exit_code == 0
    assert (tmp_path / "new folder" / "OUT.CIRCLE").read_bytes()[4:8] == b"CIR0"


@pytest.mark.parametrize(
    "spelling", ["2,3,32,32", "2x3x32x32", "[2, 3, 32, 32]", "(2, 3, 32, 32)", "2 3 32 32"]
)
def test_shapes_as_people_type_them(tmp_path, spelling):
    assert (
        convert(
            MODELS / "cnn.onnx", tmp_path / "a.tflite", "--input-shape", f"image={spelling}"
        ).exit_code
        == 0
    )
    assert lowerpy.load(tmp_path / "a.tflite").main.outputs[0].shape == (2, 10)


def test_channels_last_takes_the_transposed_image(tmp_path):
    image = np.random.default_rng(0).random((1, 32, 32, 3), np.float32)
    assert (
        convert(MODELS / "cnn.onnx", tmp_path / "a.tflite", "--channels-last", "--verify").exit_code
        == 0
    )
    found = lowerpy.run(tmp_path / "a.tflite", [image], runtime="litert")
    assert_close(
        found.values(), lowerpy.run(MODELS / "cnn.tflite", [image], runtime="litert").values()
    )


def test_verbose_and_dump_passes_show_what_each_pass_did(tmp_path):
    result = convert(
        MODELS / "cnn.tflite", tmp_path / "a.circle", "-v", "--dump-passes", tmp_path / "passes"
    )
    assert "lower_reduce" in result.stdout
    assert any("lower-reduce" in path.name for path in (tmp_path / "passes").iterdir())


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        ((MODELS / "cnn.tflite").read_bytes()[:700], "cut off"),
        ((MODELS / "cnn.onnx").read_bytes()[:700], "cut off"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n", "git lfs pull"),
        (b"\n\n<!DOCTYPE html>\n<html></html>", "web page"),
        (b"\x89HDF\r\n\x1a\n" + bytes(50), "Keras HDF5.*TFLiteConverter"),
        (zipped("metadata.json"), "Keras.*TFLiteConverter"),
        (zipped("resnet/data.pkl"), r"PyTorch.*torch\.onnx\.export"),
        (pickle.dumps({}, 2), r"torch\.onnx\.export"),
        (zipped("model.tflite"), "unpack it"),
        (b"Not found", "not a TFLite, circle or ONNX"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_named_and_nothing_is_written(tmp_path, content, cause):
    (source := tmp_path / "model.tflite").write_bytes(content)
    with pytest.raises(lowerpy.InvalidModel, match=cause):
        lowerpy.load(source)
    result = convert(source, tmp_path / "a.circle")
    assert result.exit_code == 1
    assert str(source) in result.stderr
    assert list(tmp_path.iterdir()) == [source]


def test_a_saved_model_folder_says_what_to_do(tmp_path):
    (tmp_path / "saved_model.pb").write_bytes(b"\x08\x01")
    for source in (tmp_path, tmp_path / "saved_model.pb"):
        assert "TFLiteConverter" in convert(source, tmp_path / "a.circle").stderr


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["missing.onnx", "a.circle"], "No such file"),
        (["cnn.tflite", "a.txt"], "end it in .circle"),
        (["cnn.tflite", "cnn.tflite"], "is the source"),
        (["cnn.tflite", "link.tflite"], "is the source"),
        (["cnn.tflite", "cnn.tflite/a.circle"], "cannot write"),
        (["cnn.tflite", "a.circle", "--input-shape", "image=1,32,32,5"], "CONV_2D"),
        (["cnn.tflite", "a.circle", "--input-shape", "img=1,32,32,3"], "its inputs are 'image'"),
        (["cnn.tflite", "a.circle", "--input-shape", "image=1,a"], "NAME=1,3,224,224"),
        (["cnn.tflite", "a.circle", "--skip-pass", "nothing"], "no pass named"),
    ],
)
def test_bad_arguments_harm_nothing(tmp_path, monkeypatch, words, cause):
    monkeypatch.chdir(tmp_path)
    shutil.copy(MODELS / "cnn.tflite", tmp_path)
    Path("link.tflite").symlink_to("cnn.tflite")
    Path("a.circle").write_bytes(b"earlier")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    result = convert(*words)
    assert result.exit_code != 0
    assert cause in result.stderr
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_running_out_of_space_leaves_nothing(tmp_path):
    def limit_file_size():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

    command = [
        sys.executable,
        "-B",
        "-m",
        "lowerpy",
        "convert",
        MODELS / "cnn.tflite",
        tmp_path / "a.circle",
    ]
    result = subprocess.run(command, preexec_fn=limit_file_size, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (
        1,
        f"Error: cannot write {command[-1]}: File too large\n",
    )
    assert not list(tmp_path.iterdir())
