import numpy as np
import pytest
from support.flat import File
from support.graphs import (
    assert_close,
    f32,
    interpret,
    model_of,
    on_runtime,
    op_names,
    random_inputs,
    tensor,
    weights,
)

import lowerpy
from lowerpy.errors import InvalidInput, Unsupported
from lowerpy.ir import DType, Node, Origin, Quantization, TensorType, Value, build, constant, ops
from lowerpy.ir.build import loop
from lowerpy.ir.interpreter import Interpreter
from lowerpy.passes import targets
from lowerpy.passes.manager import Context
from lowerpy.passes.targets import Target, fit, runs
from lowerpy.passes.targets.micro.kernels import CUSTOM
from lowerpy.tools import runtimes

QUANT = Quantization(0.02, 3)


def named(y, name, operator):
    y.node.origin = Origin(name, operator)
    return y


def fitted(inputs, outputs, target):
    model = model_of(inputs, outputs)
    context = Context(targets.get(target) if isinstance(target, str) else target)
    fit.PASS.run(model, context)
    return model, context


def custom(x):
    return named(ops.Opaque("Mine", (x.type,), b"", custom=True)(x), "mine", "Mine")


def lstm(x, units=3):
    states = [Value(TensorType(DType.FLOAT32, (1, units))) for _ in range(2)]
    for state in states:
        state.is_variable = True
    gates = [weights(units, size, seed=gate) for size in (x.shape[2], units) for gate in range(4)]
    biases = [weights(units, seed=gate) for gate in range(4)]
    return ops.SequenceLSTM()(x, *gates, None, None, None, *biases, None, None, *states)


def test_an_unknown_target_is_refused_with_the_known_ones():
    with pytest.raises(InvalidInput, match=r"generic, .*litert, .*onert"):
        targets.get("tvm")


def test_every_row_names_an_op():
    rows = {
        name.partition(".")[0] for target in targets.names() for name in targets.get(target).table
    }
    custom = {f"custom:{name}" for name in CUSTOM}
    assert not {name for name in rows - custom if not hasattr(ops, name)}


def test_a_refusal_lists_every_operator_by_type_and_name():
    x = f32(4)
    first, second = (named(ops.EltwiseSin()(x), name, "Sin") for name in ("a", "b"))
    outputs = [first, second, named(ops.EltwiseCos()(x), "c", "Cos"), x + x]
    with pytest.raises(Unsupported) as error:
        fitted([x], outputs, Target("tiny", [runs("EltwiseAdd", "f32")]))
    assert str(error.value).splitlines()[1:] == [
        "  Sin 'a', 'b': there is no kernel for EltwiseSin",
        "  Cos 'c': there is no kernel for EltwiseCos",
    ]


@pytest.mark.parametrize("target", targets.names())
def test_a_custom_operator_stays_and_is_announced(target):
    x = f32(4)
    model, context = fitted([x], [custom(x)], target)
    assert op_names(model) == "Mine"
    assert context.will_not_run == ["Mine 'mine': it is a custom operator"]


def test_what_onert_lacks_is_written_for_other_readers_unless_strict(tmp_path):
    handle = named(ops.VariableHandle("", "noise")(), "noise", "VAR_HANDLE")
    model = model_of([], [ops.ReadVariable(f32(3).type)(handle)])
    done = lowerpy.convert(model, tmp_path / "a.circle")
    assert done.will_not_run[0].startswith("VAR_HANDLE 'noise': there is no kernel for Variable")
    with pytest.raises(Unsupported, match="noise"):
        lowerpy.convert(model, tmp_path / "b.circle", strict=True)
    assert not (tmp_path / "b.circle").exists()


def test_an_interface_that_onert_does_not_take_is_announced_and_stays_quantized():
    x = tensor(DType.INT16, 4, quant=Quantization(0.01))
    model, context = fitted([x], [x + x], "onert")
    assert op_names(model) == "EltwiseAdd"
    (reason,) = context.will_not_run
    assert reason.startswith(f"input {x.name!r}, output 'y0' are quantized int16")


def test_an_input_of_rank_7_is_refused_for_onert():
    with pytest.raises(Unsupported, match="rank of at most 6"):
        fitted([x := f32(*[2] * 7)], [ops.TensorShape()(x)], "onert")


def test_state_is_never_lost(tmp_path):
    x = f32(1, 2, 4)
    model = model_of([x], [lstm(x)])
    with pytest.raises(Unsupported, match="forgets its state"):
        lowerpy.convert(model, tmp_path / "a.circle")

    arrays = random_inputs(model)
    lowerpy.convert(model, tmp_path / "a.circle", target="generic")
    lowerpy.convert(tmp_path / "a.circle", tmp_path / "a.tflite")
    interpreter = Interpreter()
    for outputs, _ in runtimes.call("litert", tmp_path / "a.tflite", [(None, arrays)] * 3):
        assert_close([y for _, y in outputs], interpreter.run(model.main, arrays))


def test_a_quantized_op_stays_in_integers_where_another_kernel_serves():
    x = tensor(DType.INT8, 1, 4, 4, 3, quant=QUANT)
    y = build.transpose(ops.Tanh()(ops.MaxPool2D((2, 2))(x)), (0, 3, 1, 2))
    model, context = fitted([x], [y], "onert")
    assert op_names(model) == "Quantize MaxPool2D Tanh TensorTranspose Quantize"
    assert context.notes == [] and all(value.quant for value in model.main.values())


def test_a_quantized_op_in_float_is_noted():
    x = tensor(DType.INT8, 4, quant=QUANT)
    model, context = fitted([x], [named(ops.EltwiseSin()(x), "wave", "SIN")], "litert")
    assert op_names(model) == "Dequantize EltwiseSin Quantize"
    assert context.notes == ["SIN 'wave': computed in float, for want of an integer kernel"]


def test_float16_is_computed_in_float32_and_its_weights_stay_small():
    x, w = tensor(DType.FLOAT16, 2, 32), constant(weights(16, 32).data, DType.FLOAT16)
    model, _ = fitted([x], [ops.Tanh()(ops.FullyConnected()(x, w))], "litert")
    assert op_names(model) == "Cast Dequantize FullyConnected Tanh Cast"


def test_float16_inside_a_model_runs_on_onert():
    x = f32(2, 32)
    y = ops.FullyConnected()(
        build.cast(x, DType.FLOAT16), constant(weights(16, 32).data, DType.FLOAT16)
    )
    model = model_of([x], [build.cast(y, DType.FLOAT32)])
    arrays = random_inputs(model)
    assert_close(on_runtime("onert", model, arrays, optimize=False), interpret(model, arrays), 4e-3)


def test_float64_is_noted():
    x = tensor(DType.FLOAT64, 4)
    _, context = fitted([x], [named(x + x, "sum", "Add")], "litert")
    assert context.notes == ["Add 'sum': computed in float32, for want of a float64 kernel"]


def test_sizes_are_divided_in_int32():
    x = f32(None, 4)
    model, _ = fitted([x], [ops.TensorShape(DType.INT64)(x) // 2], "litert")
    assert op_names(model) == "TensorShape Cast EltwiseFloorDiv Cast"


@pytest.mark.parametrize("runtime", ["litert", "onert"])
def test_int64_keeps_every_bit(runtime):
    a, b = tensor(DType.INT64, 2, 4), tensor(DType.INT64, 2, 4)
    top = 2**63 - 1
    arrays = [
        np.array([[top, -top, 2**53 + 1, -(2**53) - 1], [top - 1, 2**32, -1, 2**62 + 3]]),
        np.array([[1, -1, 3, 2**31 + 1], [top, -7, top, -(2**40)]]),
    ]
    maximum = build.reduce(ops.ReduceFunc.MAX, a, [0])
    model = model_of(
        [a, b], [a / b, a // b, build.transpose(a, (1, 0)), build.maximum(a, b), maximum]
    )
    for got, want in zip(on_runtime(runtime, model, arrays), interpret(model, arrays), strict=True):
        assert got.tolist() == want.tolist()


def test_the_constants_that_rewrites_need_are_folded():
    x = f32(1, 4, 4, 2)
    y = ops.TransposedConv2D(stride=(2, 2), padding="same")(x, weights(3, 2, 2, 2), weights(3))
    model, _ = fitted([x], [ops.ResizeNearest()(y, build.ints([16, 16]))], "onert")
    assert op_names(model) == "Conv2D DepthToSpace TensorGather TensorGather"


def test_a_scatter_to_constant_places_is_one_gather():
    x = f32(2, 3)
    y = ops.TensorScatterND()(build.ints([[3], [1]]), x, build.ints([5, 3]))
    model = model_of([x], [y])
    arrays = random_inputs(model)
    assert_close(on_runtime("onert", model, arrays), interpret(model, arrays))
    assert op_names(fitted([x], [y], "onert")[0]) == "TensorConstantPad TensorGather"


def test_a_sources_own_operator_stays_for_generic_without_optimizing(tmp_path):
    x = f32(1, 4, 4, 4)
    lowerpy.convert(model_of([x], [ops.Conv2D()(x, weights(4, 1, 1, 2))]), tmp_path / "a.tflite")
    source = lowerpy.load(tmp_path / "a.tflite")
    assert op_names(source) == "Conv2D"
    for optimize, expected in ((False, 1), (True, 4)):
        done = lowerpy.convert(source, tmp_path / "a.circle", target="generic", optimize=optimize)
        assert done.operators == expected


def test_a_source_that_litert_turns_to_zeros_is_announced(tmp_path):
    file = File()
    graph = file.subgraph()
    x = graph.input([2, 3], "INT16", quant=(0.01, 0))
    w = graph.constant([[1, 2], [3, 4], [5, 6]], np.int8, quant=([0.5, 0.25], 0))
    graph.table.tensors[w].quantization.quantizedDimension = 1
    y = graph.output([2, 2], "INT16", quant=(0.01, 0))
    graph.operator("BATCH_MATMUL", [x, w], [y], "BatchMatMulOptions", code_version=3)
    (source := tmp_path / "a.tflite").write_bytes(file.to_bytes())
    inputs = [np.full((2, 3), 100, np.int16)]
    assert [y.tolist() for y in lowerpy.run(source, inputs).values()] == [[[450, 300]] * 2]
    assert not any(y.any() for y in lowerpy.run(source, inputs, runtime="litert-builtin").values())
    (reason,) = lowerpy.convert(source, tmp_path / "b.tflite").will_not_run
    assert "gives zeros" in reason


@pytest.mark.parametrize(("suffix", "is_kept"), [("circle", True), ("tflite", False)])
def test_circles_own_operators_are_expanded_for_tflite(tmp_path, suffix, is_kept):
    x = f32(1, 2, 4)
    lowerpy.convert(model_of([x], [ops.RMSNorm(0.1)(x, weights(4))]), tmp_path / "a.circle")
    lowerpy.convert(
        tmp_path / "a.circle", path := tmp_path / f"b.{suffix}", target="generic", optimize=False
    )
    assert (op_names(lowerpy.load(path)) == "RMSNorm") is is_kept


def test_kernels_for_fixed_shapes_are_avoided_after_a_computed_one():
    x, begin = f32(3, 2, 2, 4), tensor(DType.INT32, 4)
    part = Node(
        ops.TensorSlice(), [x, begin, build.ints([1, 2, 2, 4])], [x.type.with_shape([1, 2, 2, 4])]
    ).output
    model = model_of([x, begin], [ops.DepthToSpace(2)(part)])
    arrays = [random_inputs(model)[0], np.int32([1, 0, 0, 0])]
    assert_close(on_runtime("onert", model, arrays), interpret(model, arrays))


def test_a_size_is_worked_out_from_a_multiple_of_it():
    x = f32(None, None, 3, 4)
    model = model_of(
        [x], [ops.BatchToSpace((2, 2))(build.concat([x] * 4, 0), build.ints([[0, 0], [0, 0]]))]
    )
    arrays = random_inputs(model)
    assert_close(on_runtime("onert", model, arrays), interpret(model, arrays))


@pytest.mark.parametrize("sizes", [(2, 2, 2), (1, 2, 1), (1, 1, 2)])
def test_a_product_of_rank_5_broadcasts_unrelated_dynamic_sizes(sizes):
    a, b, c = f32(None, 3, None, 2, 4), f32(None, 3, 1, 2, 4), f32(None, 3, None, 4, 2)
    model = model_of([a, b, c], [ops.MatMul()(a + b, c)])
    shapes = [(sizes[0], 3, 2, 2, 4), (sizes[1], 3, 1, 2, 4), (sizes[2], 3, 2, 4, 2)]
    arrays = [weights(*shape).data for shape in shapes]
    assert_close(on_runtime("onert", model, arrays), interpret(model, arrays))


def test_a_dynamic_uint8_input_is_noted():
    x = tensor(DType.UINT8, None, 3)
    assert "cannot resize" in fitted([x], [build.cast(x, DType.FLOAT32)], "onert")[1].notes[0]


@pytest.mark.parametrize("runtime", ["onert", "litert-builtin"])
def test_a_quotient_tests_as_infinite(runtime):
    x = f32(3)
    model = model_of(
        [x], [ops.EltwiseEqual()(ops.EltwiseAbs()(1 / x), constant(np.inf, DType.FLOAT32))]
    )
    assert lowerpy.run(model, [[0, 2, -0.0]], runtime=runtime)["y0"].tolist() == [True, False, True]


def test_int16_inside_a_model_runs_on_onert_at_the_same_steps():
    x, steps = f32(None, 8), Quantization(0.25)
    stored = build.reshape(ops.Quantize(DType.INT16, steps)(x * 6000), [-1, 4])
    model = model_of(
        [x], [ops.Dequantize()(ops.EltwiseAdd()(stored, stored)), ops.TensorShape()(stored)]
    )
    arrays = random_inputs(model)
    assert_close(on_runtime("onert", model, arrays, strict=True), interpret(model, arrays), 0)


def test_a_loop_on_float16_runs_on_onert():
    x, count = f32(3), tensor(DType.INT32)
    state = [count, build.cast(x, DType.FLOAT16)]
    _, y = loop(
        lambda n, h: ops.EltwiseLess()(build.ints(0), n), lambda n, h: [n - 1, h + h], state
    )
    model = model_of([x, count], [build.cast(y, DType.FLOAT32)])
    arrays = random_inputs(model)
    assert_close(on_runtime("onert", model, arrays, strict=True), interpret(model, arrays), 1e-3)
