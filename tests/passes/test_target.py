"""A user's own target, and what a target states beside its kernels."""

import pytest
from support.flat import MODELS
from support.graphs import assert_close, f32, interpret, model_of, op_names, random_inputs

import lowerpy
from lowerpy.errors import LowerpyError
from lowerpy.ir import DType, build, ops
from lowerpy.passes.manager import Context
from lowerpy.passes.plan import Plan
from lowerpy.passes.rules import rule
from lowerpy.passes.target import Fault, Target, runs
from lowerpy.passes.targets.litert.kernels import KERNELS

OWN = runs("EltwiseAdd EltwiseMul EltwiseMax EltwiseMin", "f32", rank=4)


def activation(op=None):
    x = f32(1, 8)
    return model_of([x], [(op or ops.HardSwish())(x)])


def test_convert_takes_a_users_own_target(tmp_path):
    model, tiny = activation(), Target("tiny", [OWN])
    done = lowerpy.convert(model, tmp_path / "a.tflite", target=tiny)
    assert done.target == "tiny"
    assert set(lowerpy.inspect(done.destination).operators) <= {"ADD", "MUL", "MAXIMUM", "MINIMUM"}
    arrays = random_inputs(model)
    found = lowerpy.run(done.destination, arrays, runtime="litert")
    assert_close(list(found.values()), interpret(model, arrays))


def test_a_target_with_a_kernel_for_a_composite_keeps_it():
    model = activation(ops.Mish())
    Plan(model, Context(Target("own", [runs("Mish", "f32")]))).run()
    assert op_names(model) == "Mish"


def test_a_users_rule_can_ask_for_the_target_and_leave_a_note():
    @rule(ops.HardSwish)
    def spell_out(op, x, *, node, target, note, factor=1):
        note(node, "spelled out")
        return None if target.has(op) else op.expand(x) * factor

    assert lowerpy.apply(activation(), spell_out, target="onert") == {"spell_out": 1}
    assert not lowerpy.apply(activation(), spell_out, target="litert")


def test_a_rule_that_asks_for_something_else_is_named():
    with pytest.raises(LowerpyError, match="asks for 'model'"):
        rule(ops.HardSwish)(lambda op, x, *, model: None)


def test_a_faults_rule_is_recorded_and_its_nodes_are_fitted():
    @rule(ops.EltwiseMax)
    def clamp_again(op, a, b):
        return ops.ReLU()(op(a, b))

    model = activation(lambda x: build.maximum(x, 1))
    target = Target("tiny", [OWN], faults=[Fault("a symptom", "a remedy", (clamp_again,))])
    records = Plan(model, Context(target)).run()
    assert next(r for r in records if r.name == "fit-target").changes["clamp_again"] == 1
    assert op_names(model) == "EltwiseMax EltwiseAdd"


def test_a_faults_rule_cannot_change_a_type():
    broken = Fault("", "", (rule(ops.EltwiseMax)(lambda op, a, b: build.cast(a, DType.INT32)),))
    with pytest.raises(LowerpyError, match="replaces f32"):
        Plan(
            activation(lambda x: build.maximum(x, 1)),
            Context(Target("tiny", [OWN], faults=[broken])),
        ).run()


@pytest.mark.parametrize(
    ("stated", "reason"),
    [({"versions": {"CONV_2D": 2}}, "CONV_2D needs version 3"), ({"largest_file": 100}, "is over")],
)
def test_a_file_that_the_runtime_would_not_load_is_announced(stated, reason, tmp_path):
    old = Target("old", KERNELS, format="tflite", **stated)
    done = lowerpy.convert(MODELS / "cnn_int8.tflite", tmp_path / "a.tflite", target=old)
    assert [reason in line for line in done.will_not_run] == [True]
