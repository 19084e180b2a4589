import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings, strategies as st
from support.flat import written
from support.graphs import assert_close, f32, model_of, random_inputs, weights
from support.op_cases import cases_of, state
from support.samples import cli

import lowerpy
from lowerpy.ir import Activation, DType, Graph, Model, Quantization, Value, build, constant, ops
from lowerpy.ir.graph import default_signature, nodes_behind
from lowerpy.tools import runtimes

SUFFIXES = {"litert": "tflite", "onert": "circle"}
LAYERS = [ops.SequenceLSTM, ops.LSTM, ops.SequenceRNN, ops.RNN, ops.SVDF]
LAYERS += [ops.BidirectionalLSTM, ops.BidirectionalRNN]


def calls_on(runtime, path, calls):
    answers = runtimes.call(runtime, path, [(None, arrays) for arrays in calls])
    return [[array for _, array in outputs] for outputs, _ in answers]


def check(model, folder, runtime, mode="io", tolerance=1e-4):
    """Three calls give what LiteRT gives on the source."""
    source, path = folder / "source.tflite", folder / f"a.{SUFFIXES[runtime]}"
    source.write_bytes(written(model))
    calls = [random_inputs(model, seed) for seed in range(3)]
    runs = [calls] if mode == "io" else [[call] for call in calls]
    expected = [outputs for run in runs for outputs in calls_on("litert-builtin", source, run)]
    done = lowerpy.convert(source, path, state=mode, strict=True, verify_each=True)
    carried = list(done.state.values())
    for arrays, wanted in zip(calls, expected):
        (outputs,) = calls_on(runtime, path, [[*arrays, *carried]])
        assert_close([y.reshape(w.shape) for y, w in zip(outputs, wanted)], wanted, tolerance)
        carried = [y.reshape(x.shape) for y, x in zip(outputs[len(wanted) :], carried, strict=True)]
    return done


def lstm(x, matrix=lambda w: w, bias=lambda b: b, h=None, c=None, like=None):
    width = x.shape[2]
    inputs = [matrix(weights(4, n, seed=gate)) for n in (width, 4) for gate in range(4)]
    biases = [bias(weights(4, seed=gate)) for gate in range(4)]
    h, c = h or state(x.shape[0], 4), c or state(x.shape[0], 4)
    return ops.SequenceLSTM()(x, *inputs, *[None] * 3, *biases, None, None, h, c, like=like)


@pytest.mark.parametrize("kind", LAYERS)
@settings(max_examples=3, derandomize=True, deadline=None, suppress_health_check=HealthCheck)
@given(data=st.data())
def test_layers_carry_their_state_on_onert(tmp_path, kind, data):
    op, *operands = data.draw(cases_of(kind))
    operands = [f32(*x.shape) if isinstance(x, np.ndarray) else x for x in operands]
    inputs = [x for x in operands if x and not (x.is_constant or x.is_variable)]
    check(model_of(inputs, op.results(*operands)), tmp_path, "onert", tolerance=1e-3)


@pytest.mark.parametrize("runtime", SUFFIXES)
@pytest.mark.parametrize(("steps", "mode"), [(70, "io"), (None, "io"), (5, "reset")])
def test_long_dynamic_and_fresh_sequences(tmp_path, runtime, steps, mode):
    x = f32(2, steps, 3)
    done = check(model_of([x], [lstm(x)]), tmp_path, runtime, mode)
    assert list(done.state) == (["state_0", "state_1"] if mode == "io" else [])


def in_bytes(w):
    quant = Quantization(1 / 127)
    return constant(quant.quantize(w.data, DType.INT8), quant=quant)


@pytest.mark.parametrize("runtime", SUFFIXES)
def test_hybrid_weights_stay_in_bytes(tmp_path, runtime):
    x = f32(1, 3, 32)
    done = check(model_of([x], [lstm(x, in_bytes)]), tmp_path, runtime, tolerance=0.05)
    constants = [x for x in lowerpy.load(done.destination).main.values() if x.is_constant]
    assert {x.dtype.bits for x in constants if x.size == 4 * 32} == {8}


def test_onert_refuses_a_float_lstm_and_names_the_options(tmp_path):
    x = f32(1, 3, 2)
    # Release 0.1.0 put this idle pad in front.
    model = model_of([x], [lstm(ops.TensorMirrorPad("reflect")(x, build.ints([[0, 0]] * 3)))])
    with pytest.raises(lowerpy.Unsupported, match=r"--state io .* --state reset"):
        lowerpy.convert(model, tmp_path / "a.circle")
    check(model, tmp_path, "onert")


def counter(first):
    """Adds x to a variable three times in a loop, and doubles it in a branch if x is positive."""
    x, handle = f32(2), ops.VariableHandle("", "total")

    def updating(inputs, outputs, variable, change):
        assign = ops.AssignVariable().node(variable, change(ops.ReadVariable(x.type)(variable)))
        nodes = [*nodes_behind([*assign.inputs, *outputs]), assign]
        return Graph(inputs, outputs, nodes=nodes)

    total = handle()
    before, (n, step, passed) = ([Value(v.type) for v in (build.ints(0), x, total)] for _ in "ab")
    body = updating([n, step, passed], [n + 1, step, passed], passed, lambda old: old + step)
    loop = ops.While(Graph(before, [build.less(before[0], 3)]), body).node(build.ints(0), x, total)
    a, b = f32(2), f32(2)
    branches = updating([a], [a + 1], handle(), lambda old: old * 2), Graph([b], [b - 1])
    y = ops.If(*branches)(build.greater(build.total(x, [0]), 0), loop.outputs[1])
    read = ops.ReadVariable(x.type)(total)
    assign = ops.AssignVariable().node(handle(), constant(first, DType.FLOAT32))
    start = ops.CallOnce(Graph([], [], nodes=[assign.inputs[0].node, assign])).node()
    nodes = [start, *nodes_behind([y]), read.node]
    model = Model(Graph([x], [y, read], nodes=nodes, output_names=["y", "sum"]))
    model.signatures = [default_signature(model.main)]
    return model


@pytest.mark.parametrize("runtime", SUFFIXES)
@pytest.mark.parametrize("mode", ["io", "reset"])
def test_variables_are_followed_through_loops_and_branches(tmp_path, runtime, mode):
    done = check(counter([1, 2]), tmp_path, runtime, mode)
    (signature,) = lowerpy.load(done.destination).signatures
    assert list(signature.outputs) == ["y", "sum", "total:next"][: 2 + (mode == "io")]


def test_first_values_go_beside_the_file_unless_they_are_zeros(tmp_path):
    source, path = tmp_path / "a.tflite", tmp_path / "a.circle"
    source.write_bytes(written(counter([1, 2])))
    assert "--state io" in cli("convert", source, path).output
    assert cli("convert", source, path, "--state", "io").exit_code == 0
    assert np.load(tmp_path / "a.circle.state.npz")["total"].tolist() == [1, 2]
    lowerpy.convert(counter([0, 0]), path, state="io")
    assert not (tmp_path / "a.circle.state.npz").exists()


def test_migrate_takes_the_options(tmp_path):
    (source := tmp_path / "in").mkdir()
    (source / "a.tflite").write_bytes(written(counter([1, 2])))
    for status in ("converted", "up to date"):
        done = lowerpy.migrate(source, tmp_path / "out", state="io", io_type=("float32",))
        assert [(each.status, each.will_not_run) for each in done.outcomes] == [(status, [])]
    assert np.load(tmp_path / "out/a.circle.state.npz")["total"].tolist() == [1, 2]


def test_calibration_carries_the_state_from_sample_to_sample(tmp_path):
    x, path = f32(1, 1, 8), tmp_path / "a.tflite"
    y = ops.SequenceRNN(activation=Activation.TANH)(
        x, weights(8, 8), weights(8, 8), weights(8), state(1, 8)
    )
    model = model_of([x], [y])
    data = [random_inputs(model, seed) for seed in range(30)]
    lowerpy.convert(
        model, path, state="io", quantize="int8", data=data, io_type="int8", min_sqnr=20
    )
    graph = lowerpy.load(path).main
    assert graph.inputs[1].type == graph.outputs[1].type
    assert graph.inputs[1].quant.scale == pytest.approx(2 / 255, rel=0.1)
