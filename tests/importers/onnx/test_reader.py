"""Whole files: their interface, their weights, their variety, and what is wrong with bad ones."""

import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from support.graphs import assert_close, interpret, op_names
from support.onnx_calls import FAMILIES, Dice
from support.onnx_models import Call, fed, imported, parsed
from support.onnx_mutations import mutant

import lowerpy
from lowerpy import InvalidInput, InvalidModel, LowerpyError, Unsupported, ops
from lowerpy.importers.onnx import operators, proto, read, registry, translate, wire
from lowerpy.importers.onnx.tensors import DTYPES, NARROW_FLOATS
from lowerpy.ir.verifier import verify

d = Dice(0)


def test_fields_are_numbered_as_in_onnx():
    nested = {"Tensor": onnx.TypeProto.Tensor, "Dimension": onnx.TensorShapeProto.Dimension}
    for name, message in wire.Message.classes.items():
        theirs = (nested.get(name) or getattr(onnx, name)).DESCRIPTOR.fields_by_number
        for number, (field, kind, repeated) in message.fields.items():
            inner = theirs[number].message_type
            assert (field, repeated) == (theirs[number].name, theirs[number].is_repeated)
            assert (kind if isinstance(kind, str) else None) == (inner and inner.name)
    for code, field in proto.ATTRIBUTE_FIELDS.items():
        assert onnx.AttributeProto.AttributeType.Name(code).lower().startswith(field)


def test_usual_model_imports_neither_onnx_nor_protobuf(tmp_path):
    onnx.save(FAMILIES["conv"](d).model(), path := tmp_path / "m.onnx")
    script = (
        "import sys, lowerpy; lowerpy.load(sys.argv[1]); "
        "print({'onnx', 'google'} & set(sys.modules))"
    )
    assert (
        subprocess.run([sys.executable, "-c", script, path], capture_output=True, text=True).stdout
        == "set()\n"
    )


def test_interface_is_the_sources():
    model = parsed("""
        graph (float[2] w, int64[n, 2] z, float[2] unused, float[2] a)
            => (float[2] y, float[2] w, float[2] a, float[2] y)
            <float[2] w = {1, 2}> { y = Add(a, w) }""")
    main = imported(model).main
    assert [repr(x) for x in main.inputs] == ["'z' i64[n,2]", "'unused' f32[2]", "'a' f32[2]"]
    assert main.output_names == ["y", "w", "a", "y"]
    with pytest.raises(InvalidInput, match="no input 'w'"):
        imported(model, input_shapes={"w": [2]})


def constant_model(tensor):
    graph = helper.make_graph([], "g", [], [onnx.ValueInfoProto(name="w")])
    (graph.initializer if isinstance(tensor, TensorProto) else graph.sparse_initializer).append(
        tensor
    )
    return helper.make_model(graph)


@pytest.mark.parametrize("raw", [False, True])
@pytest.mark.parametrize(
    "code", [*DTYPES, *(code for code in NARROW_FLOATS if code != TensorProto.FLOAT8E8M0)]
)
def test_weights_of_every_type_and_storage(code, raw):
    name = TensorProto.DataType.Name(code)
    array = np.array([[1, 0, 2], [2, 1, 2], [1, 1, 0]]) * (1 if name[0] == "U" else -1)
    array = array.astype(helper.tensor_dtype_to_np_dtype(code))
    tensor = (
        numpy_helper.from_array(array, "w")
        if raw
        else helper.make_tensor("w", code, array.shape, array)
    )
    assert (
        imported(constant_model(tensor)).main.outputs[0].data.tolist()
        == array.astype(float).tolist()
    )


def test_long_run_of_varints():
    numbers = d.integers([30_000], -(2**63), 2**63 - 1) >> d.integers([30_000], 0, 63)
    tensor = helper.make_tensor("w", TensorProto.INT64, numbers.shape, numbers)
    assert np.array_equal(imported(constant_model(tensor)).main.outputs[0].data, numbers)


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]])
def test_sparse_weights(indices):
    parts = (
        numpy_helper.from_array(np.float32([7, 8]), "w"),
        numpy_helper.from_array(np.array(indices)),
    )
    model = constant_model(helper.make_sparse_tensor(*parts, [2, 3]))
    assert imported(model).main.outputs[0].data.tolist() == [[0, 7, 0], [0, 0, 8]]


def test_weights_are_views_of_the_file():
    content = constant_model(numpy_helper.from_array(d.floats(100), "w")).SerializeToString()
    assert np.shares_memory(
        imported(content).main.outputs[0].data, np.frombuffer(content, np.uint8)
    )


def save_with_data(path, location, **entries):
    """A model whose four weights lie 8 bytes into `location`."""
    tensor = TensorProto(
        name="w", dims=[4], data_type=TensorProto.FLOAT, data_location=TensorProto.EXTERNAL
    )
    for key, value in ({"location": location, "offset": 8} | entries).items():
        tensor.external_data.add(key=key, value=str(value))
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(constant_model(tensor).SerializeToString())
    return path


DATA = np.arange(6, dtype=np.float32).tobytes()


def test_external_data_in_a_subfolder(tmp_path):
    (tmp_path / "sub földer").mkdir()
    (tmp_path / "sub földer" / "w.bin").write_bytes(DATA)
    model = lowerpy.load(save_with_data(tmp_path / "m.onnx", "sub földer/w.bin", length=16))
    assert model.main.outputs[0].data.tolist() == [2, 3, 4, 5]
    assert model.extra["files"] == [tmp_path / "sub földer" / "w.bin"]


def test_external_data_in_a_hugging_face_cache(tmp_path):
    save_with_data(tmp_path / "blobs" / "1a", "m.onnx_data")
    (tmp_path / "blobs" / "2b").write_bytes(DATA)
    (snapshot := tmp_path / "snapshots" / "main").mkdir(parents=True)
    (snapshot / "m.onnx").symlink_to("../../blobs/1a")
    (snapshot / "m.onnx_data").symlink_to("../../blobs/2b")
    assert lowerpy.load(snapshot / "m.onnx").main.outputs[0].data.tolist() == [2, 3, 4, 5]


@pytest.mark.parametrize(
    ("location", "entries", "message"),
    [
        ("gone.bin", {}, "'gone.bin' is missing"),
        ("pipe", {}, "'pipe' is missing"),
        ("", {}, "no usable file name"),
        ("w.bin", {"offset": 12}, "too short"),
        ("w.bin", {"offset": -4}, "too short"),
        ("w.bin", {"offset": "eight"}, "not a number"),
        ("w.bin", {"length": 8}, "has 8 bytes of data"),
        ("../other.bin", {}, "outside the model's folder"),
        ("{root}/other.bin", {}, "outside the model's folder"),
        ("link.bin", {}, "outside the model's folder"),
    ],
)
def test_bad_external_data(tmp_path, location, entries, message):
    path = save_with_data(tmp_path / "model" / "m.onnx", location.format(root=tmp_path), **entries)
    (tmp_path / "other.bin").write_bytes(DATA)
    (path.parent / "w.bin").write_bytes(DATA)
    (path.parent / "link.bin").symlink_to("../other.bin")
    os.mkfifo(path.parent / "pipe")
    with pytest.raises(InvalidModel, match=f"initializer 'w'.*{message}"):
        lowerpy.load(path)


def test_unsorted_nodes_with_repeated_names_and_dead_ends():
    model = parsed(
        "graph (float[2] x) => (float[2] y) { y = Exp(b)  b = Neg(a)  dead = Nonsense(x)  a = "
        "Abs(x) }"
    )
    for node in model.graph.node:
        node.name = "same"
    assert op_names(imported(model)) == "EltwiseAbs EltwiseNeg EltwiseExp"


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("a = Add(x, y)  y = Neg(a)", "cycle"),
        ("y = Neg(x)  y = Abs(x)", "both make the tensor 'y'"),
        ("x = Constant<value_float = 1.0>()  y = Neg(x)", "'x' is both an input"),
        ("y = Add(x, ghost)", "Add 'y': nothing makes the tensor 'ghost'"),
        ("z = Neg(x)", "nothing makes the tensor 'y'"),
        ("y = Concat(x, x)", "Concat 'y'.*axis"),
        ('y = Softmax<axis = "last">(x)', "'axis' has the wrong type"),
        ("y = Softmax<axis = 3>(x)", "axis 3 is out of range"),
        ("i = Constant<value_ints = [0, 2]>()  y = Gather(x, i)", "Gather 'y'.*out of"),
        ("i = Constant<value_ints = [-3]>()  y = Gather(x, i)", "Gather 'y'.*out of"),
        ("s = Constant<value_ints = [3]>()  y = Reshape(x, s)", "cannot reshape"),
        ("s = Constant<value = int64[2, 1] {2, 2}>()  y = Expand(x, s)", "Expand 'y'"),
        ("y = Shape(x)", "'y'.*declared as f32"),
    ],
)
def test_invalid_graph(body, message):
    with pytest.raises(InvalidModel, match=message):
        imported(parsed(f"graph (float[2] x) => (float[2] y) {{ {body} }}"))


@pytest.mark.parametrize(
    "call",
    [
        Call(
            "RNN", [fed(d.floats(2, 1, 2)), *d.floats(2, 1, 2, 2), None, fed(np.int32([1, 2, 1]))]
        ),
        Call(
            "GatherND",
            [fed(d.floats(2, 3, 2)), fed(d.integers([2, 1, 1], 0, 1))],
            {"batch_dims": 2},
        ),
        Call("Resize", [fed(d.floats(1, 1, 2, 2)), None, None, [1, 1, 0, 2]]),
        Call("Reshape", [fed(d.floats(1)), np.float32([1.5])]),
        Call("Pack", [fed(d.stored(np.uint8, 4))], opset=29),
    ],
    ids=lambda call: call.operator,
)
def test_operands_that_do_not_fit_together(call):
    with pytest.raises(InvalidModel, match=call.operator):
        imported(call.model())


def test_cut_off_file():
    content = FAMILIES["conv"](d).model().SerializeToString()
    with pytest.raises(InvalidModel, match="cut off"):
        imported(content[: len(content) // 2])


UNSUPPORTED = """
    graph (float[2] x, bool c) => (float[2] y) <float[2] a> {
        [first] a = mine.Warp(x)
        [second] b = mine.Warp(a)
        flipped = Transpose(b)
        [padding] p = Pad<mode = "spiral">(x, amounts)
        amounts = Constant<value_ints = [1, 1]>()
        e = If(c) <then_branch = t () => (float[2] u) { [deep] u = Frobnicate(flipped) },
                   else_branch = e () => (float[2] u) { u = mine.Outer(p) }>
        y = Add(e, b)
    }
    <domain: "mine", opset_import: ["": 21]>
    Outer(t) => (u) { [inner] u = StringNormalizer(t) }"""


def test_every_unsupported_operator_is_listed_at_once():
    with pytest.raises(Unsupported) as caught:
        imported(parsed(UNSUPPORTED, domains=["mine"]))
    assert sorted(line.split(":")[0].strip() for line in str(caught.value).splitlines()[1:]) == [
        "Frobnicate 'deep'",
        "Pad 'padding'",
        "StringNormalizer 'inner'",
        "Warp 'first', 'second'",
    ]


def test_lenient_reading_keeps_refused_nodes_with_their_declared_types():
    main = imported(parsed(UNSUPPORTED, domains=["mine"]), lenient=True).main
    assert isinstance(main["a"].op, ops.Refused)
    assert main["a"].shape == (2,)
    assert "spiral" in main["p"].op.reason
    assert main["flipped"].op.reason == ""


def test_users_handler(monkeypatch):
    monkeypatch.setitem(registry.HANDLERS, ("mine", "Scale"), None)

    @lowerpy.handles("Scale", domain="mine")
    def scale(x, shift=None, *, factor=1.0):
        return x * factor

    model = imported(
        parsed(
            "graph (float[2] x) => (float[2] y) { y = mine.Scale<factor = 3.0>(x) }",
            domains=["mine"],
        )
    )
    assert_close(interpret(model, [np.float32([1, 2])]), [np.float32([3, 6])])
    assert {"mine.Scale", "Conv", "Attention", "com.microsoft.Gelu"} <= set(operators())


def test_nodes_and_tensors_keep_their_names():
    main = imported(
        parsed("graph (float[2] x) => (float[2] y) { [soft] t = Softsign(x)  y = Neg(t) }")
    ).main
    assert [str(node.origin) for node in main.nodes] == ["Softsign 'soft'", "Neg 'y'"]
    assert main["t"].node is main.nodes[0]


def test_chain_far_deeper_than_the_recursion_limit():
    nodes = [helper.make_node("Neg", [f"t{i}"], [f"t{i + 1}"]) for i in range(5000)]
    ends = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [2]) for name in ("t0", "t5000"))
    assert (
        len(
            imported(
                helper.make_model(helper.make_graph(nodes[::-1], "g", *([end] for end in ends)))
            ).main.nodes
        )
        == 5000
    )


def functions_model(depth, calls):
    """Function i calls function i + 1 so many times."""
    header = '<domain: "f", opset_import: ["": 21, "f": 1]>'
    bodies = (
        " ".join(f"t{n + 1} = f.F{(i + 1) % 99}(t{n})" for n in range(calls)) for i in range(depth)
    )
    text = "".join(f"{header} F{i}(t0) => (t{calls}) {{ {body} }}" for i, body in enumerate(bodies))
    last = f"{header} F{depth}(t0) => (t1) {{ t1 = Identity(t0) }}"
    return parsed(
        f"graph (float[1] x) => (float[1] y) {{ y = f.F0(x) }} {text} {last}", domains=["f"]
    )


@pytest.mark.parametrize(
    ("model", "message"),
    [
        pytest.param(
            Call("Resize", [fed(d.floats(2)), None, None, [2**30]], {"mode": "cubic"}).model(),
            "past the limit",
            id="resize",
        ),
        pytest.param(
            parsed("g (float[2, 99999999] x) => (float[] y) { y = Unique<axis = 0>(x) }"),
            "99999999 columns",
            id="parts",
        ),
        pytest.param(
            parsed("g (float[4000000000] x) => (float[] y) { y = Neg(x) }"),
            "32-bit sizes",
            id="axis",
        ),
        pytest.param(
            functions_model(99, 1), "nest deeper than the limit", id="function that calls itself"
        ),
        pytest.param(functions_model(30, 2), "past the limit", id="functions that double"),
        pytest.param(
            Call("Neg", [fed(d.floats(*[1] * 33))]).model(), "rank 33 is past the limit", id="rank"
        ),
        pytest.param(
            Call("DFT", [fed(d.floats(1, 4, 1)), np.array(2**40)]).model(),
            "past the limit",
            id="constant",
        ),
    ],
)
def test_limits(model, message, monkeypatch):
    monkeypatch.setattr(translate, "SPARE_NODES", 0)
    with pytest.raises(Unsupported, match=message):
        imported(model)


def test_messages_nested_without_end():
    graph = b""
    for _ in range(50):
        for tag in (b"\x32", b"\x2a", b"\x0a"):  # A graph in an attribute, in a node, in a graph.
            graph = tag + bytes([len(graph) & 127 | 128, len(graph) >> 7]) + graph
    with pytest.raises(InvalidModel, match="nests more than"):
        proto.GraphProto.decode(graph)


def test_damaged_files_give_a_valid_model_or_a_lowerpy_error():
    models = []
    for seed in range(1000):
        with suppress(LowerpyError):
            models.append(read(mutant(seed), Path("model.onnx"), {}))
    for model in models:
        verify(model)
    assert 100 < len(models) < 900


@pytest.mark.parametrize(
    ("call", "op"),
    [("Asinh(x)", "EltwiseAsinh"), ("Mish(x)", "Mish"), ("Attention(x, x, x)", "Attention")],
)
def test_a_composite_arrives_whole(call, op, tmp_path):
    header = '<ir_version: 10, opset_import: ["": 23]>'
    text = f"{header} g (float[1, 2, 3, 4] x) => (float[] y) {{ y = {call} }}"
    onnx.save(onnx.parser.parse_model(text), tmp_path / "a.onnx")
    assert [node.op.name for node in lowerpy.load(tmp_path / "a.onnx").main.nodes] == [op]
