import pytest
from support.graphs import f32, interpret, model_of, op_names
from support.samples import floats, loop_model, write_unsupported_onnx

import lowerpy
from lowerpy import LowerpyError, build, ops, rule


@rule(ops.EltwiseAdd)
def add_to_subtraction(op, a, b):
    return a - b


def test_rules_and_passes_run_in_the_order_given():
    for steps, expected in [
        (["lower-elementwise", add_to_subtraction], "EltwiseSub"),
        ([add_to_subtraction, "lower-elementwise"], "EltwiseAdd"),
    ]:
        x = f32(2)
        lowerpy.apply(model := model_of([x], [ops.Elementwise("add")(x, x)]), *steps)
        assert op_names(model) == expected


def test_rules_reach_subgraphs():
    assert lowerpy.apply(loop_model(), add_to_subtraction) == {"add_to_subtraction": 1}


def test_a_rule_that_breaks_a_shape_is_named():
    @rule(ops.Tanh)
    def flatten(op, x):
        return build.reshape(x, [6])

    x = f32(2, 3)
    with pytest.raises(LowerpyError, match=r"rule flatten replaces f32\[2,3\] with f32\[6\]"):
        lowerpy.apply(model_of([x], [ops.Tanh()(x)]), flatten)


@pytest.mark.parametrize(
    ("step", "message"), [("no-such-pass", "no pass named"), (print, "marked with @rule")]
)
def test_a_bad_step_is_refused(step, message):
    with pytest.raises(lowerpy.InvalidInput, match=message):
        lowerpy.apply(loop_model(), step)


def test_a_rule_mends_an_onnx_operator_that_is_not_supported(tmp_path):
    @rule(ops.Refused)
    def amplify(op, x):
        return x * op.options["gain"] if op.operator == "Frobnicate" else None

    model = lowerpy.load(write_unsupported_onnx(tmp_path / "odd.onnx"), lenient=True)
    with pytest.raises(lowerpy.Unsupported, match="Frobnicate"):
        lowerpy.save(model, tmp_path / "odd.tflite")
    lowerpy.apply(model, amplify)
    lowerpy.save(model, tmp_path / "odd.tflite")
    assert interpret(lowerpy.load(tmp_path / "odd.tflite"), [floats([-1, 0, 1, 2])])[
        0
    ].tolist() == [[0, 0, 3, 6]]
