import tracemalloc

import numpy as np
import pytest
from flatbuffers import flexbuffers
from support.flat import run_file, written
from support.graphs import (
    assert_close,
    f32,
    interpret,
    model_of,
    on_runtime,
    random_inputs,
    tensor,
    weights,
)
from support.op_cases import state

from lowerpy import InvalidInput, Unsupported
from lowerpy.ir import (
    Activation,
    DType,
    Graph,
    Node,
    Quantization,
    TensorType,
    build,
    constant,
    ops,
)
from lowerpy.ir.interpreter import Interpreter
from lowerpy.ir.kernels import windows


def opaque(name, options, inputs, shapes):
    types = tuple(TensorType(DType.FLOAT32, shape) for shape in shapes)
    return Node(ops.Opaque(name, types, options, custom=True), inputs, types).outputs


def test_each_value_is_freed_after_its_last_use():
    y = x = f32(250_000)
    for _ in range(50):
        y = ops.Tanh()(y)
    model = model_of([x], [y])
    arrays = random_inputs(model)
    tracemalloc.start()
    interpret(model, arrays)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 4 * arrays[0].nbytes


def test_an_op_that_it_cannot_run_is_named():
    (y,) = opaque("Mystery", b"", [x := f32(2)], [(2,)])
    y.name = "riddle"
    with pytest.raises(Unsupported, match="Mystery 'riddle': the interpreter cannot run"):
        interpret(model_of([x], [y]), [np.zeros(2, np.float32)])


@pytest.mark.parametrize("index", [-1, 5])
def test_an_index_out_of_range_is_an_error(index):
    model = model_of([x := tensor(DType.INT32, 1)], [ops.TensorGather()(weights(5, 2), x)])
    with pytest.raises(InvalidInput, match=f"TensorGather: index {index} is"):
        interpret(model, [np.array([index], np.int32)])


def test_dynamic_sizes_that_do_not_suit_an_op_are_an_error():
    model = model_of([x := f32(None)], [x + weights(3)])
    with pytest.raises(InvalidInput, match="EltwiseAdd"):
        interpret(model, [np.zeros(2, np.float32)])


def test_a_size_that_arrives_at_run_time_is_within_the_limit_too():
    model = model_of([shape := tensor(DType.INT32, 2)], [ops.TensorFill()(shape, weights()) + 1])
    with pytest.raises(Unsupported, match=r"4,096\.0 GiB of tensors, past the limit of 8 GiB"):
        interpret(model, [np.array([2**20, 2**20], np.int32)])


def test_the_limit_counts_all_that_is_held_at_once():
    views = [build.broadcast(weights(1), [2**29]) for _ in range(5)]
    with pytest.raises(Unsupported, match=r"10\.0 GiB of tensors"):
        interpret(model_of([], views), [])


def test_variables_last_from_call_to_call():
    x, handles = f32(2), [ops.VariableHandle("", "total")() for _ in range(2)]
    start = Graph(
        [],
        [],
        nodes=[handles[0].node, ops.AssignVariable().node(handles[0], constant([1, 1], x.dtype))],
    )
    before = ops.ReadVariable(x.type)(handles[1])
    after = before + x
    nodes = [ops.CallOnce(start).node(), handles[1].node, before.node, after.node]
    graph = Graph([x], [after], nodes=[*nodes, ops.AssignVariable().node(handles[1], after)])
    interpreter, step = Interpreter(), np.array([2, 3], np.float32)
    assert [interpreter.run(graph, [step])[0].tolist() for _ in range(2)] == [[3, 4], [5, 7]]


def test_a_layer_keeps_its_own_state():
    x, one = f32(1, 1), constant([[1]], DType.FLOAT32)
    graph = Graph([x], [ops.SVDF(1)(x, one, constant([[100, 10, 1]], x.dtype), None, state(1, 3))])
    interpreter = Interpreter()
    assert [interpreter.run(graph, [np.float32([[n]])])[0].item() for n in (1, 2, 3, 4)] == [
        1,
        12,
        123,
        234,
    ]


def test_half_floats_are_summed_in_full_floats():
    x = tensor(DType.FLOAT16, 4096, 2)
    model = model_of([x], [build.reduce(ops.ReduceFunc.SUM, x, [0])])
    assert interpret(model, [np.ones((4096, 2), np.float16)])[0].tolist() == [[4096, 4096]]


def test_quantized_padding_is_the_zero_point():
    x = tensor(DType.INT8, 1, quant=Quantization(0.5, -7))
    assert interpret(model_of([x], [build.pad(x, [(1, 0)])]), [np.int8([3])])[0].tolist() == [-7, 3]


@pytest.mark.parametrize("groups", [1, 2, 4])
def test_a_convolution_is_the_same_in_chunks(monkeypatch, groups):
    x = f32(3, 9, 7, 4)
    model = model_of([x], [ops.Conv2D(padding="same")(x, weights(4, 3, 2, 4 // groups))])
    arrays = random_inputs(model)
    for chunk in (400, 4000):
        monkeypatch.setattr(windows, "CHUNK", chunk)
        assert_close(interpret(model, arrays), on_runtime("litert", model, arrays))


@pytest.mark.parametrize(
    ("op", "shape"),
    [
        (ops.Conv2D(padding="same", activation=Activation.RELU6), (8, 1, 1, 8)),
        (ops.Conv2D(stride=(2, 1)), (8, 3, 3, 8)),
        (ops.FullyConnected(), (8, 8)),
    ],
)
def test_int8_layers_round_as_litert_does(op, shape):
    random, x = (
        np.random.default_rng(0),
        tensor(DType.INT8, 1, 24, 24, 8, quant=Quantization(0.05, 3)),
    )
    scales = random.uniform(0.01, 0.02, 8).astype(np.float32)
    w = constant(random.integers(-9, 9, shape), DType.INT8, Quantization(scales))
    bias = constant(
        random.integers(-99, 99, 8), DType.INT32, Quantization(scales * np.float32(0.05))
    )
    model = model_of(
        [x], [op(x, w, bias, like=x.type.with_dtype(DType.INT8, Quantization(0.03, -5)))]
    )
    arrays = random_inputs(model)
    assert_close(interpret(model, arrays), on_runtime("litert-builtin", model, arrays), steps=0)


@pytest.mark.parametrize("regular", [False, True])
def test_detection_post_processing_agrees_with_litert(regular):
    options = {f"{name}_scale": 5.0 for name in "yxhw"} | {
        "num_classes": 3,
        "use_regular_nms": regular,
    }
    options |= {"max_detections": 12, "max_classes_per_detection": 1, "detections_per_class": 5}
    options |= {"nms_score_threshold": 0.3, "nms_iou_threshold": 0.4}
    inputs, anchors = (
        [f32(1, 60, 4), f32(1, 60, 4)],
        constant(abs(weights(60, 4).data) + np.float32(0.1)),
    )
    shapes = [(1, 12, 4), (1, 12), (1, 12), (1,)]
    results = opaque(
        "TFLite_Detection_PostProcess",
        bytes(flexbuffers.Dumps(options)),
        [*inputs, anchors],
        shapes,
    )
    arrays = random_inputs(model := model_of(inputs, results))
    assert_close(interpret(model, arrays), on_runtime("litert", model, arrays))


@pytest.mark.parametrize(("padding", "shape"), [(1, (1, 8, 10, 2)), (2, (1, 9, 10, 2))])
def test_mediapipes_transposed_convolution_agrees_with_litert(padding, shape):
    x, options = f32(1, 4, 5, 3), np.array([padding, 2, 2], "<i4").tobytes()
    results = opaque(
        "Convolution2DTransposeBias", options, [x, weights(2, 3, 2, 3), weights(2)], [shape]
    )
    arrays = random_inputs(model := model_of([x], results))
    assert_close(interpret(model, arrays), run_file(written(model), arrays, "litert"))
