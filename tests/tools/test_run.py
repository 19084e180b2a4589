import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from support.graphs import assert_close, f32, model_of, tensor, weights
from support.op_cases import state

import lowerpy
from lowerpy import InvalidInput, LowerpyError
from lowerpy.cli import main
from lowerpy.ir import DType, Graph, Model, Signature, build, constant, ops
from lowerpy.tools import runtimes

MODELS = Path(__file__).parents[2] / "models"
IMAGE = np.random.default_rng(0).uniform(-1, 1, (1, 32, 32, 3)).astype(np.float32)


def command(*words):
    return CliRunner().invoke(main, ["run", *map(str, words)])


@pytest.mark.parametrize(
    ("name", "runtime"),
    [("cnn.tflite", name) for name in ("litert", "litert-builtin", "onert")]
    + [("cnn.onnx", name) for name in ("numpy", "onnxruntime", "litert", "onert")],
)
def test_every_runtime_gives_the_same(name, runtime):
    image = IMAGE.transpose(0, 3, 1, 2) if name.endswith("onnx") else IMAGE
    found = lowerpy.run(MODELS / name, {"image": image}, runtime=runtime)
    assert list(found) == ["probabilities"]
    assert_close(found.values(), lowerpy.run(MODELS / "cnn.tflite", [IMAGE]).values())


@pytest.mark.parametrize(
    ("name", "inputs", "message"),
    [
        ("cnn.tflite", [], "0 inputs were given, but the model takes 1: 'image'"),
        ("cnn.tflite", {}, r"input 'image' f32\[1,32,32,3\] is missing"),
        ("cnn.tflite", {"picture": IMAGE}, "no input 'picture'; its inputs are 'image'"),
        ("cnn.tflite", [IMAGE.astype(float)], "needs float32, not float64"),
        ("cnn.tflite", [IMAGE[0]], r"cannot take the shape \[32, 32, 3\]"),
        ("cnn_int8.tflite", [IMAGE], r"needs int8, not float32; give round\(real / "),
        ("attention.onnx", [[[1.5]]], "needs int64, not float64"),
        ("attention.onnx", [[[1], [2, 3]]], "cannot take this data"),
    ],
)
def test_wrong_inputs_are_explained(name, inputs, message):
    with pytest.raises(InvalidInput, match=message):
        lowerpy.run(MODELS / name, inputs)


def test_python_lists_take_the_inputs_type():
    assert lowerpy.run(MODELS / "attention.onnx", [[[4, 5, 6]]])["features"].shape == (1, 3, 16)


@pytest.mark.parametrize(
    ("name", "runtime"), [("cnn.tflite", "litert"), ("cnn.onnx", "onnxruntime")]
)
def test_inner_tensors_are_given_by_name(name, runtime):
    wanted = [
        node.output.name for node in lowerpy.load(MODELS / name).main.nodes if node.output.name
    ][:2]
    own, theirs = (
        lowerpy.run(MODELS / name, tensors=wanted, runtime=each) for each in ("numpy", runtime)
    )
    assert list(own) == list(theirs) == ["probabilities", *wanted]
    assert_close(own.values(), theirs.values())


def test_outputs_of_one_name_are_all_given():
    x = f32(1)
    model = Model(Graph([x], [x + 1, x + 2, x + 3], output_names=["y", "y", ""]))
    assert {name: y.item() for name, y in lowerpy.run(model, [[0]]).items()} == {
        "y": 1,
        "y_1": 2,
        "output_2": 3,
    }


@pytest.mark.parametrize("runtime", ["numpy", "litert"])
def test_a_signature_picks_the_graph(runtime):
    a, b = f32(1), f32(1)
    model = Model(
        Graph([a], [a + 1], output_names=["y"]), Graph([b], [b * 2, b * 3], output_names=["z", "a"])
    )
    model.signatures = [
        Signature("add", 0, {"x": 0}, {"y": 0}),
        Signature("scale", 1, {"x": 0}, {"z": 0, "a": 1}),
    ]
    found = lowerpy.run(model, {"x": [5]}, signature="scale", runtime=runtime)
    assert {name: y.item() for name, y in found.items()} == {"z": 10, "a": 15}
    with pytest.raises(InvalidInput, match="no signature 'other'; it has 'add', 'scale'"):
        lowerpy.run(model, signature="other")


def test_state_carries_on_only_when_asked_to():
    x = f32(1, 1)
    model = model_of(
        [x],
        [ops.SVDF(1)(x, constant([[1]], x.dtype), constant([[1, 1]], x.dtype), None, state(1, 2))],
    )
    for kept, expected in ((None, [1, 1]), ({}, [1, 2])):
        assert [lowerpy.run(model, [[[1]]], state=kept)["y0"].item() for _ in range(2)] == expected


def made_up(inputs, outputs):
    """The inputs that `run` makes up."""
    return list(lowerpy.run(model_of(inputs, outputs), tensors=[x.name for x in inputs]).values())[
        len(outputs) :
    ]


def test_made_up_indices_cover_the_smallest_table():
    x = tensor(DType.INT64, 500)
    rows = build.cast(build.unsqueeze(x, [0]), DType.INT32)
    (ids,) = made_up([x], [ops.TensorGather()(weights(count, 2), rows) for count in (9, 7)])
    assert set(ids.tolist()) == set(range(7))


def test_made_up_inputs_suit_their_use():
    divisor, rate, root = tensor(DType.INT32, 99), tensor(DType.INT64), f32(99)
    results = [7 / divisor, ops.EltwiseEqual()(rate, constant(16000)), ops.EltwiseLog()(root)]
    divisors, rates, roots = made_up([divisor, rate, root], results)
    assert (divisors.min(), rates.item(), roots.min() > 0) == (1, 16000, True)


def test_made_up_sizes_are_large_enough():
    x = f32(None, None, None, 1)
    (image,) = made_up([x], [ops.MaxPool2D((40, 40), stride=(40, 40))(x)])
    assert image.shape == (2, 224, 256, 1)


def test_made_up_inputs_silence_noise():
    scales = f32(3)
    noise = ops.RandomNormal()(build.ints([4])) * 2 * ops.TensorGather()(scales, build.ints(2))
    assert (made_up([scales], [noise])[0] == 0).tolist() == [False, False, True]


def test_a_crash_is_an_error_and_the_next_call_works(tmp_path):
    (tmp_path / "bad.circle").write_bytes(b"\xff" * 64)
    with pytest.raises(LowerpyError, match=r"onert (crashed|failed)"):
        runtimes.call("onert", tmp_path / "bad.circle", [(None, [IMAGE])])
    assert lowerpy.run(MODELS / "cnn.tflite", [IMAGE], runtime="onert")["probabilities"].shape == (
        1,
        10,
    )


@pytest.mark.skipif(sys.platform != "linux", reason="it needs fork")
def test_a_runtime_ends_when_its_caller_is_killed(tmp_path):
    a, b = f32(2), f32(2)
    endless = ops.While(Graph([a], [constant(True)]), Graph([b], [b + 1]))
    lowerpy.save(model_of([x := f32(2)], endless.results(x)), path := tmp_path / "endless.tflite")
    script = """if True:
        import glob, os, sys, threading, time, lowerpy
        threading.Thread(target=lambda: lowerpy.run(sys.argv[1], runtime="litert")).start()
        while not glob.glob(os.environ["TMPDIR"] + "/*/log"):
            time.sleep(0.05)
        time.sleep(0.2)
        os._exit(0)
    """
    # The worker shares the caller's stderr, so this returns only when both have ended.
    subprocess.run(
        [sys.executable, "-c", script, path],
        env={"TMPDIR": tmp_path},
        capture_output=True,
        check=True,
        timeout=120,
    )


def test_the_command_reads_and_writes_arrays(tmp_path):
    np.save(tmp_path / "x.npy", IMAGE)
    np.savez(tmp_path / "all.npz", image=IMAGE)
    for given in (f"image={tmp_path}/x.npy", tmp_path / "all.npz"):
        done = command(MODELS / "cnn.tflite", "-i", given, "-o", tmp_path / "y.npz")
        assert done.output.startswith("probabilities: float32[1, 10]")
        assert_close(
            np.load(tmp_path / "y.npz").values(),
            lowerpy.run(MODELS / "cnn.tflite", [IMAGE]).values(),
        )


def test_the_command_is_seeded():
    first, again, other = (
        command(MODELS / "attention.onnx", "--seed", seed).output for seed in (1, 1, 2)
    )
    assert first == again != other
    assert "[1, 5, 16]" in command(MODELS / "attention.onnx", "--input-shape", "tokens=1,5").output


@pytest.mark.parametrize(
    ("name", "message"), [("none.npy", "cannot read"), ("README.md", "not a file of NumPy")]
)
def test_the_command_explains_a_bad_file(name, message):
    done = command(MODELS / "cnn.tflite", "-i", f"image={MODELS / name}")
    assert (done.exit_code, message in done.output) == (1, True)


@pytest.mark.skipif(sys.platform != "linux", reason="it needs RLIMIT_AS")
@pytest.mark.parametrize(
    "words", [["run"], ["run", "--runtime", "litert"], ["verify", "vast.tflite"]]
)
@pytest.mark.parametrize(
    "shapes", [[(2**20, 1), (1, 2**20)], [(2**20, 2**20), ()]], ids=["result", "input"]
)
def test_a_tiny_file_cannot_ask_for_terabytes(tmp_path, words, shapes):
    a, b = (f32(*shape) for shape in shapes)
    lowerpy.save(model_of([a, b], [a + b]), tmp_path / "vast.tflite")
    capped = (
        "import resource as r, lowerpy.cli; r.setrlimit(r.RLIMIT_AS, (2**30, 2**30)); "
        "lowerpy.cli.main()"
    )
    arguments = [sys.executable, "-c", capped, *words, "vast.tflite"]
    done = subprocess.run(
        arguments, cwd=tmp_path, capture_output=True, text=True, env={"OPENBLAS_NUM_THREADS": "1"}
    )
    assert (done.returncode, "Traceback" in done.stderr) == (1 + ("verify" in words), False)
    assert "past the limit of 8 GiB" in done.stderr
