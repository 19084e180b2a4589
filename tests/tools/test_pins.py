"""--dim, wildcards in --input-shape, --fix-input, and several models as signatures."""

import numpy as np
import onnx
import pytest
from ai_edge_litert.interpreter import Interpreter
from click.testing import CliRunner
from support.onnx_models import parsed

import lowerpy
from lowerpy.cli.convert import command

SUMS = """g (float[b, p] past_a, float[b, p] past_b, float[b, s] new, float[b, t] mask)
    => (float[?, ?] y) {
    past = Add(past_a, past_b)
    whole = Concat<axis = 1>(past, new)
    y = Mul(whole, mask)
}"""
MERGED = """g (float[2] x, bool[1] flag) => (float[2] y, float[?] kept) {
    y, kept = If(flag) <
        then_branch = a () => (float[2] n, float[0] e) {
            n = Neg(x)
            e = Constant<value = float[0] {}>()
        },
        else_branch = b () => (float[2] r, float[2] s) {
            r = Relu(x)
            s = Abs(x)
        }>
}"""


@pytest.fixture
def sums(tmp_path):
    model = parsed(SUMS)
    model.graph.input[3].type.tensor_type.shape.dim[1].dim_param = "p + 2*s - 3"
    onnx.save(model, tmp_path / "sums.onnx")
    return tmp_path / "sums.onnx"


def shapes(path):
    inputs = lowerpy.load(path).main.inputs
    return [tuple(n if isinstance(n, int) else -1 for n in x.shape) for x in inputs]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("--dim b=1 --dim p=4 --dim s=3 --verify", [(1, 4), (1, 4), (1, 3), (1, 7)]),
        ("--dim p=4", [(-1, 4), (-1, 4), (-1, -1), (-1, -1)]),
        ("--input-shape past_*=2,5", [(2, 5), (2, 5), (-1, -1), (-1, -1)]),
        ("--input-shape past_b=1,5 --input-shape past_?=2,5", [(2, 5), (1, 5), (-1, -1), (-1, -1)]),
        ("--input-shape *_?=-1,5 --dim b=2 --dim p=9", [(2, 5), (2, 5), (2, -1), (2, -1)]),
    ],
)
def test_pinning(sums, options, expected):
    result = sums.with_suffix(".tflite")
    ran = CliRunner().invoke(command, [str(sums), str(result), *options.split()])
    assert ran.exit_code == 0, ran.output
    assert shapes(result) == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dims": {"q": 1}}, "no dynamic dimension 'q'; it has 'b', 'p', 's'"),
        ({"dims": {"p": 0, "s": 1}}, "would be -1"),
        ({"dims": {"p": 1.5}}, "cannot be 1.5"),
        ({"input_shapes": {"future*": (1, 1)}}, "no input 'future"),
        ({"fixed_inputs": {"old": 1}}, "no input 'old'"),
        ({"fixed_inputs": {"new": "text"}, "dims": {"b": 1, "s": 1}}, "takes numbers"),
    ],
)
def test_bad_pins(sums, options, message):
    with pytest.raises(lowerpy.InvalidInput, match=message):
        lowerpy.convert(sums, sums.with_suffix(".tflite"), **options)


def test_fixing_an_input_chooses_a_branch(tmp_path):
    source, result = tmp_path / "merged.onnx", tmp_path / "merged.tflite"
    onnx.save(parsed(MERGED), source)
    assert "--fix-input" in lowerpy.convert(source, result).notes[0]
    x = np.array([1, -2], np.float32)
    for flag, expected in (("True", {"y": [-1, 2]}), ("0", {"y": [1, 0], "kept": [1, 2]})):
        ran = CliRunner().invoke(command, [str(source), str(result), "--fix-input", f"flag={flag}"])
        assert ran.exit_code == 0, ran.output
        found = Interpreter(model_content=result.read_bytes()).get_signature_runner()(x=x)
        assert {name: y.tolist() for name, y in found.items()} == expected


def test_signatures_share_their_weights(tmp_path):
    source, result = tmp_path / "dense.onnx", tmp_path / "both.tflite"
    model = parsed("g (float[n, 128] x) => (float[n, 128] y) { y = MatMul(x, w) }")
    w = np.random.default_rng(0).standard_normal((128, 128), np.float32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(w, "w"))
    onnx.save(model, source)
    both = lowerpy.combine({"one": source, "many": source})
    done = lowerpy.convert(both, result, input_shapes={"one:x": (1, 128), "many:x": (5, 128)})
    assert done.size < 1.1 * w.nbytes
    runtime = Interpreter(str(result))
    for key, rows in (("one", 1), ("many", 5)):
        runner = runtime.get_signature_runner(key)
        assert runner.get_input_details()["x"]["shape_signature"].tolist() == [rows, 128]
        np.testing.assert_allclose(runner(x=w[:rows])["y"], w[:rows] @ w, atol=1e-4)
    lowerpy.convert(both, result, dims={"n": 3})
    assert [graph.inputs[0].shape for graph in lowerpy.load(result).graphs] == [(3, 128)] * 2
    assert "only the first" in lowerpy.convert(both, tmp_path / "both.circle").notes[0]
