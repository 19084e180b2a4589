import io
import runpy
import sys
import tracemalloc
import zipfile

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter
from support.flat import MODELS, File, operators, run_file, unpacked, written
from support.graphs import assert_close, f32, interpret, model_of, random_inputs, tensor, weights

import lowerpy
from lowerpy.errors import InvalidModel, Unsupported
from lowerpy.exporters import nnpackage
from lowerpy.exporters.flatbuffer import buffers, write
from lowerpy.importers.tflite import read
from lowerpy.ir import DType, Graph, Model, Quantization, build, constant, ops
from lowerpy.tools import runtimes

RUNTIMES = {"tflite": "litert", "circle": "onert"}


def on_both(model, **closeness):
    """The operators written, having run them on LiteRT and on onert."""
    arrays = random_inputs(model)
    for format, runtime in RUNTIMES.items():
        model.extra = {"plain_outputs": range(len(model.main.outputs) * (runtime == "onert"))}
        assert_close(
            run_file(written(model, format), arrays, runtime), interpret(model, arrays), **closeness
        )
    return operators(written(model))


def names(content):
    graph = unpacked(content).subgraphs[0]
    return [
        [graph.tensors[i].name.decode() for i in side] for side in (graph.inputs, graph.outputs)
    ]


@pytest.mark.parametrize("name", ["cnn.tflite", "cnn_int8.tflite"])
@pytest.mark.parametrize("format", RUNTIMES)
def test_example_runs_as_its_source_does(name, format, tmp_path):
    destination = tmp_path / f"a.{format}"
    lowerpy.convert(MODELS / name, destination)
    arrays = random_inputs(lowerpy.load(MODELS / name))
    expected = run_file((MODELS / name).read_bytes(), arrays)
    assert_close(run_file(destination.read_bytes(), arrays, RUNTIMES[format]), expected, steps=2)


def test_examples_are_what_their_script_makes(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(MODELS)
    monkeypatch.setattr(sys, "argv", ["make.py", str(tmp_path)])
    runpy.run_path(str(MODELS / "make.py"), run_name="__main__")
    made = {path.name: path.read_bytes() for path in tmp_path.iterdir()}
    assert made == {
        path.name: path.read_bytes()
        for path in MODELS.iterdir()
        if path.suffix in (".tflite", ".onnx")
    }


def test_onert_opens_an_nnpackage(tmp_path):
    model = lowerpy.load(MODELS / "cnn.tflite")
    assert nnpackage.write(model, tmp_path).operators == 7
    arrays = random_inputs(model)
    ((outputs, _),) = runtimes.call("onert", tmp_path, [(None, arrays)])
    assert_close([outputs[0][1]], interpret(model, arrays))


def test_writing_changes_nothing_and_is_repeatable():
    model = lowerpy.load(MODELS / "cnn_int8.tflite")
    text, first = str(model), written(model, "circle")
    assert (str(model), written(model.copy(), "circle"), written(read(first), "circle")) == (
        text,
        first,
        first,
    )


def test_reduction_and_squeeze_become_one_operator():
    x = f32(2, 3, 4)
    kept = build.reduce(ops.ReduceFunc.MEAN, x, [1])
    assert on_both(model_of([x], [build.squeeze(kept, [1])])) == "MEAN"
    assert on_both(model_of([x], [build.reshape(kept, [2, 4])])) == "MEAN"
    assert on_both(model_of([x], [build.reshape(kept, [4, 2])])) == "MEAN RESHAPE"
    assert on_both(model_of([x], [build.squeeze(kept, [1]), kept])) == "MEAN SQUEEZE"


@pytest.mark.parametrize("padding", [((0, 0), (0, 0)), ((0, 1), (1, 1))])
def test_explicit_padding_that_is_same_or_valid(padding):
    x = f32(1, 6, 7, 2)
    y = ops.Conv2D(stride=(2, 2), padding=padding)(x, weights(3, 3, 3, 2), weights(3))
    assert on_both(model_of([x], [y])) == "CONV_2D"


def test_other_padding_is_refused():
    x = f32(1, 6, 6, 2)
    y = ops.Conv2D(stride=(2, 2), padding=((1, 1), (1, 1)))(x, weights(3, 3, 3, 2), weights(3))
    with pytest.raises(Unsupported, match="neither SAME nor VALID"):
        written(model_of([x], [y]))


def test_transposed_convolution_computes_its_dynamic_shape():
    x = f32(None, None, 4, 2)
    model = model_of([x], [ops.TransposedConv2D(stride=(2, 2))(x, weights(3, 3, 3, 2), weights(3))])
    arrays = random_inputs(model)
    assert_close(run_file(written(model), arrays), interpret(model, arrays))


def test_reshape_takes_its_shape_as_int32():
    x = f32(2, 3)
    content = written(
        model_of([x], [ops.TensorReshape()(x, constant([3, 2], DType.INT64))]), "circle"
    )
    assert read(content).main.nodes[0].inputs[1].dtype is DType.INT32


def test_op_without_a_row_is_refused_by_name():
    x = f32(2, 3)
    with pytest.raises(Unsupported, match=r"no operator for TensorSoftmax\(axis=0\)"):
        written(model_of([x], [ops.TensorSoftmax(0)(x)]))


@pytest.mark.parametrize("shape", [(2, 3), (None, 3), (None, None)])
def test_every_output_gets_a_tensor_of_its_own_name(shape):
    x = f32(*shape)
    y = x * 2
    model = Model(Graph([x], [y, x, weights(4), y], output_names=["a", "b", "c", "d"]))
    on_both(model)
    assert names(written(model)) == [[x.name], ["a", "b", "c", "d"]]


def test_empty_constant():
    x = f32(2)
    assert on_both(model_of([x], [build.concat([x, weights(0)], 0)])) == "CONCATENATION"


def test_placeholders_of_plain_outputs_are_not_read_as_sizes():
    x, count = f32(5), tensor(DType.INT32, 1)
    model = model_of([x, count], [ops.TensorSlice()(x, build.ints([0]), count) + 1])
    on_both(model)
    assert not read(written(model, "circle")).main.outputs[0].type.is_static


def test_loop_that_grows_a_value():
    def variables(length):
        return [tensor(DType.INT32, 1), f32(length, 2)]

    (n, rows), tested, outer = variables(None), variables(None), variables(1)
    body = Graph([n, rows], [n - 1, build.concat([rows, rows + 1], 0)])
    condition = Graph(tested, [ops.EltwiseGreater()(tested[0], build.ints([0]))])
    model = model_of(outer, ops.While(condition, body).results(*outer))
    on_both(model)
    assert repr(read(written(model, "circle")).main.outputs[1].type) == "f32[?,2]"


def test_loop_that_swaps_repeats_and_resets_its_values():
    def variables():
        return [tensor(DType.INT32, 1), f32(2), f32(2), f32(2), f32(2), f32(2)]

    (n, a, b, _, _, kept), tested, outer = (inner := variables()), variables(), variables()
    total = a + b * kept
    body = Graph(inner, [n - 1, total, a, total, weights(2), kept])
    condition = Graph(tested, [ops.EltwiseGreater()(tested[0], build.ints([0]))])
    on_both(model_of(outer, ops.While(condition, body).results(*outer)))


def test_names_are_present_and_unique_and_the_interface_keeps_its_own():
    x = f32(2)
    a, b = x + 1, x * 2
    y = a + b
    x.name, a.name, b.name, y.name = "größe", "out", "out_2", "größe"
    content = written(Model(Graph([x], [y], output_names=["out"])), "circle")
    found = [tensor.name for tensor in unpacked(content).subgraphs[0].tensors]
    assert (names(content), all(found), len(set(found))) == ([["größe"], ["out"]], True, len(found))


def test_new_operators_get_the_versions_that_their_types_need():
    x = tensor(DType.INT8, 1, 4, quant=Quantization(0.5))
    w = constant(np.ones((2, 4)), DType.INT8, Quantization([0.5, 0.25]))
    real = ops.Dequantize()(build.broadcast(x, (3, 4)))
    model = model_of([x], [ops.FullyConnected()(real, w)])
    assert (
        operators(written(model), versions=True) == "BROADCAST_TO/3 DEQUANTIZE/2 FULLY_CONNECTED/12"
    )
    arrays = random_inputs(model)
    assert_close(run_file(written(model), arrays), interpret(model, arrays), 0.02)


def test_changed_operator_gets_a_new_version():
    model = lowerpy.load(MODELS / "cnn.tflite")
    depthwise = model.main.nodes[1]
    depthwise.op = depthwise.op.replace(dilation=(2, 2))
    assert "DEPTHWISE_CONV_2D/2" in operators(written(model), versions=True)


def test_views_of_the_same_weights_are_written_once():
    x, data = f32(64, 64), weights(64, 64).data
    views = [data, data.reshape(64, 64), data.T, data.T, data[::-1]]
    model = model_of([x], [x * constant(view) for view in views])
    on_both(model)
    assert len(written(model)) // data.nbytes == 3


@pytest.mark.parametrize("perm", [(1, 0), (2, 0, 1), (0, 2, 1)])
def test_transposed_weights_are_streamed(perm, tmp_path, monkeypatch):
    monkeypatch.setattr(buffers, "CHUNK_BYTES", 2**18)
    view = (
        np.arange(2**21, dtype=np.int32)
        .reshape((1000 + 24, -1) if len(perm) == 2 else (2, 1024, -1))
        .transpose(perm)
    )
    x = tensor(DType.INT32, 1)
    model = model_of([x], [x + constant(view)])
    with open(tmp_path / "a.tflite", "wb") as file:
        tracemalloc.start()
        write(model, file, "tflite")
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < view.nbytes / 8
    assert (tmp_path / "a.tflite").read_bytes() == written(model)
    np.testing.assert_array_equal(
        lowerpy.load(tmp_path / "a.tflite").main.nodes[0].inputs[1].data, view
    )


def test_layout_for_files_past_2_gib(monkeypatch):
    model = lowerpy.load(MODELS / "cnn.tflite")
    model.metadata.append(("note", b"text"))
    monkeypatch.setattr(buffers, "MAX_FLATBUFFER_BYTES", 3000)
    content, arrays = written(model), random_inputs(model)
    root = unpacked(content)
    note = root.buffers.pop(root.metadata[0].buffer)
    assert note.data.tobytes() == b"text"
    assert all(buffer.offset > 1 and buffer.offset % 16 == 0 for buffer in root.buffers[1:])
    assert_close(run_file(content, arrays), interpret(model, arrays))
    assert written(read(content)) == content


@pytest.mark.parametrize("limit", [2**31, 100])
def test_large_custom_options(limit, monkeypatch):
    monkeypatch.setattr(buffers, "MAX_FLATBUFFER_BYTES", limit)
    x, program = f32(2), bytes(range(256)) * 4
    content = written(model_of([x], [ops.Opaque("Mine", (x.type,), memoryview(program), True)(x)]))
    assert (unpacked(content).subgraphs[0].operators[0].largeCustomOptionsSize > 0) == (
        limit == 100
    )
    assert read(content).main.nodes[0].op.options == program


def test_signatures_and_metadata():
    file = File()
    for name, builtin in ("negate", "NEG"), ("square", "SQUARE"):
        graph = file.subgraph(name)
        graph.operator(builtin, [graph.input((1,), name="x")], [graph.output((1,), name="y")])
        graph.signature(name)
    file.metadata("TFLITE_METADATA", b"anything")
    file.root.metadataBuffer, file.root.description = [file.buffer(b"older")], "mine"
    content = written(read(written(read(file.to_bytes()), "circle")))
    root = unpacked(content)
    kept = [
        root.buffers[index].data.tobytes()
        for index in (root.metadata[0].buffer, *root.metadataBuffer)
    ]
    assert (root.description, root.metadata[0].name, kept) == (
        b"mine",
        b"TFLITE_METADATA",
        [b"anything", b"older"],
    )

    runners = map(Interpreter(model_content=content).get_signature_runner, ("negate", "square"))
    assert [runner(x=np.float32([3]))["y"].item() for runner in runners] == [-3, 9]


def with_labels():
    stream = io.BytesIO((MODELS / "cnn.tflite").read_bytes())
    with zipfile.ZipFile(stream, "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("labels.txt", "cat\ndog\n")
        archive.writestr("wörter.txt", "Katze\n")
    return stream.getvalue()


def test_attached_files_move_with_the_end_of_the_file():
    content = written(read(with_labels()), "circle")
    archive = zipfile.ZipFile(io.BytesIO(content))
    assert [archive.read(name) for name in ("labels.txt", "wörter.txt")] == [
        b"cat\ndog\n",
        b"Katze\n",
    ]
    # Not every reader makes up for a directory offset that does not count from the start of the
    # file.
    assert int.from_bytes(content[-6:-2], "little") == archive.start_dir


def test_attached_files_cut_off():
    with pytest.raises(InvalidModel, match="attached files"):
        read(with_labels()[:-30])


def planned(first):
    file = File()
    graph = file.subgraph()
    y, middle, x = (
        graph.output((4,), name="y"),
        graph.tensor((4,), name="middle"),
        graph.input((4,), name="x"),
    )
    graph.operator(first, [x], [middle], custom="accelerator" if first == "CUSTOM" else None)
    graph.operator("NEG", [middle], [y])
    file.metadata("OfflineMemoryAllocation", np.int32([1, 0, 3, 0, 16, 32]).tobytes())
    return read(file.to_bytes())


def test_memory_plan_follows_its_tensors():
    root = unpacked(written(planned("ABS")))
    plan = root.buffers[root.metadata[0].buffer].data.view(np.int32).tolist()
    assert plan[:3] == [1, 0, 3]
    assert dict(zip((t.name for t in root.subgraphs[0].tensors), plan[3:])) == {
        b"y": 0,
        b"middle": 16,
        b"x": 32,
    }


def test_memory_plan_does_not_outlive_its_schedule():
    def lengthened(model):
        graph = model.main
        graph.outputs = [graph.outputs[0] + graph.inputs[0]]
        graph.nodes.append(graph.outputs[0].node)
        return model

    model = lengthened(planned("ABS"))
    assert not unpacked(written(model)).metadata
    assert "OfflineMemoryAllocation" in model.notes[0]
    with pytest.raises(Unsupported, match="offline memory plan"):
        written(lengthened(planned("CUSTOM")))
