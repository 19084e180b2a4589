"""The target for TFLite Micro, on the real interpreter and on Vela."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper, save
from support.devices import agrees, check_forms, needs, run_on
from support.graphs import assert_close, f32, interpret, model_of, op_names, tensor

import lowerpy
from lowerpy.ir import DType, Graph, Model, Quantization, Signature, build, constant, ops

pytestmark = needs("micro")
MODELS = Path(__file__).parents[4] / "models"
# Forms with shapes that only a run tells, or with types that Micro cannot make.
LACKING = (
    "fed|int64|to (f16|i64|u8)|through|ArgReduce|Fill|Range|NonZero|NonMax|i32 TensorTopK|"
    "two shapes|growing|"
    "past the end|empty|by row|^i32 .*(Reduce.M|SegmentM)"
)


@pytest.mark.parametrize("kind", ["f32", "qi8", "qu8", "qi16", "i32", "bool"])
def test_every_form_gives_the_right_values(kind):
    assert check_forms("micro", kind, LACKING)


def between_steps(function, scale, zero):
    quantize = ops.Quantize(DType.INT8, Quantization(scale, zero))
    return lambda t: quantize(function(ops.Dequantize()(t(1, 4, 4, 8))))


IN_INTEGERS = {
    "fine sigmoid": between_steps(ops.Sigmoid(), 0.9 / 512, -128),
    "fine softmax": between_steps(ops.TensorSoftmax(3), 0.5 / 256, -128),
    "tanh": between_steps(ops.Tanh(), 0.0079, 3),
    "hard sigmoid": between_steps(lambda x: build.clip(x * 0.4 + 0.5, 0, 1), 0.005, -100),
    "falling line": between_steps(lambda x: 1 - x * 3, 0.05, 0),
    "fine average": between_steps(ops.AvgPool2D((4, 4)), 0.004, 0),
    "gelu": between_steps(ops.GELU(), 0.01, -100),
}


@pytest.mark.parametrize("name", IN_INTEGERS)
def test_a_quantized_function_stays_in_integers(name):
    _, written = agrees("micro", IN_INTEGERS[name], "qi8", steps=1)
    assert not any(x.dtype.is_float for x in written.main.values())


@pytest.mark.skipif(not shutil.which("vela", path=Path(sys.executable).parent), reason="needs Vela")
def test_vela_maps_them_to_the_npu(tmp_path):
    from support.forms import Maker

    maker = Maker("qi8")
    outputs = [make(maker) for name, make in IN_INTEGERS.items() if name != "gelu"]
    lowerpy.convert(model_of(maker.inputs, outputs), tmp_path / "a.tflite", target="micro")
    command = [Path(sys.executable).with_name("vela"), "--accelerator-config=ethos-u55-128"]
    ran = subprocess.run([*command, "a.tflite"], cwd=tmp_path, capture_output=True, text=True)
    assert "CPU operators = 0" in ran.stdout


@pytest.mark.parametrize(("steps", "batch"), [(5, 1), (5, 2), (40, 2)])
def test_an_lstm_is_fused_and_starts_each_call_afresh(tmp_path, steps, batch):
    random = np.random.default_rng(0)
    shapes = {"w": (2, 12, 4), "r": (2, 12, 3), "b": (2, 24)}
    weights = [numpy_helper.from_array(random.random(n, "f") - 0.5, k) for k, n in shapes.items()]
    node = helper.make_node("LSTM", ["x", *shapes], ["y"], hidden_size=3, direction="bidirectional")
    x = helper.make_tensor_value_info("x", TensorProto.FLOAT, [steps, batch, 4])
    y = helper.make_tensor_value_info("y", TensorProto.FLOAT, None)
    save(helper.make_model(helper.make_graph([node], "g", [x], [y], weights)), tmp_path / "a.onnx")
    model, arrays = lowerpy.load(tmp_path / "a.onnx"), [random.random((steps, batch, 4), "f")]
    results, _, written = run_on("micro", model, arrays, calls=2)
    assert op_names(written).count("SequenceLSTM") == 2 and "Sigmoid" not in op_names(written)
    for found in results:
        assert_close(found, interpret(model, arrays))


@pytest.mark.parametrize("name", ["cnn.onnx", "cnn_int8.tflite", "attention.onnx"])
def test_the_arena_estimate_is_within_a_tenth(tmp_path, capfd, name):
    from tflite_micro.python.tflite_micro import runtime

    options = {"input_shapes": {"tokens": (1, 8)}, "io_type": "int32"} if "att" in name else {}
    done = lowerpy.convert(MODELS / name, tmp_path / "a.tflite", target="micro", **options)
    runtime.Interpreter.from_file(os.fspath(done.destination), None, 2**20).print_allocations()
    actual = int(re.findall(r"allocation total (\d+)", "".join(capfd.readouterr()))[0])
    assert done.arena == pytest.approx(actual, rel=0.1)
    found = lowerpy.inspect(done.destination, target="micro")
    assert found.arena == pytest.approx(actual, rel=0.1)
    assert found.flash == pytest.approx(done.size, rel=0.1)


def test_a_fully_masked_row_is_found():
    def make(t):
        mask = t.feed(np.float32([[0, -np.inf], [-np.inf, -np.inf]]))
        shares = ops.TensorSoftmax(1)(t(2, 2) + mask)
        return build.select(build.unequal(shares, shares), constant(0, shares.dtype), shares)

    agrees("micro", make)


def test_only_the_first_signature_stays():
    x, other = f32(3), f32(4)
    model = Model(Graph([x], [x * 2], output_names=["y"]), Graph([other], [other + other]))
    model.signatures = [Signature(key, at, {"x": 0}, {"y": 0}) for at, key in enumerate("ab")]
    (found,), done, _ = run_on("micro", model, [np.ones(3, "f")])
    assert found[0].tolist() == [2, 2, 2] and "left out 'b'" in done.notes[0]


def test_int64_is_refused_with_the_way_out(tmp_path):
    x = tensor(DType.INT64, 3)
    with pytest.raises(lowerpy.LowerpyError, match="--io-type int32"):
        lowerpy.convert(model_of([x], [build.cast(x, DType.FLOAT32)]), tmp_path / "a.cc")
