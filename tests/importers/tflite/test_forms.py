"""Files in forms that our own writer never makes.

Each has to mean to us what it means to LiteRT.
"""

import numpy as np
import pytest
from support.flat import File, operators, run_file, unpacked, written
from support.graphs import assert_close, interpret, op_names, random_inputs

import lowerpy
from lowerpy.errors import Unsupported
from lowerpy.importers.tflite import read
from lowerpy.ir import ops
from lowerpy.ir.interpreter import Interpreter
from lowerpy.ir.verifier import verify


@pytest.fixture
def through_circle(tmp_path):
    """Take a file to circle and back, and check that it has the same operators and results."""

    def check(file, arrays=None, calls=1, runs=True):
        source = file.to_bytes()
        model = read(source)
        verify(model)
        (tmp_path / "a.tflite").write_bytes(source)
        for old, new in [("a.tflite", "b.circle"), ("b.circle", "c.tflite")]:
            lowerpy.convert(
                tmp_path / old, tmp_path / new, target="generic", optimize=False, verify_each=True
            )
        back = (tmp_path / "c.tflite").read_bytes()
        assert operators(back, versions=True) == operators(source, versions=True)
        if runs:
            arrays = random_inputs(model) if arrays is None else arrays
            expected = run_file(source, arrays, calls=calls)
            for found, wanted in zip(run_file(back, arrays, calls=calls), expected, strict=True):
                np.testing.assert_array_equal(found, wanted)
            if not any(isinstance(node.op, ops.Opaque) for node in model.all_nodes()):
                interpreter = Interpreter()
                assert_close(
                    [interpreter.run(model.main, arrays) for _ in range(calls)][-1], expected
                )
        return model, unpacked(back)

    return check


def one_operator(builtin, inputs, result, table=None, dtype="FLOAT32", **options):
    """A tuple among `inputs` is the shape of a float input; anything else is a constant, int32 by
    default.
    """
    file = File()
    graph = file.subgraph()
    operands = [
        graph.input(x) if isinstance(x, tuple) else graph.constant(x, getattr(x, "dtype", np.int32))
        for x in inputs
    ]
    graph.operator(
        builtin, operands, [graph.output(result, dtype)], table and f"{table}Options", **options
    )
    return file


ROWS = np.array([True, False, True])
# The op that it is read as, then the operator, its operands, its result's shape, and its options.
FORMS = {
    "negative axis": ("TensorConcat", "CONCATENATION", [(2, 3), (2, 1)], (2, 4), "Concatenation",
        {"axis": -1}),
    "negative new axis":
        ("TensorStack", "PACK", [(2, 3), (2, 3)], (2, 2, 3), "Pack",
            {"axis": -2, "values_count": 2}),
    "negative expansion": ("TensorUnsqueeze", "EXPAND_DIMS", [(2, 3), [-1]], (2, 3, 1), None, {}),
    "negative permutation": ("TensorTranspose", "TRANSPOSE", [(2, 3), [-1, 0]], (3, 2), None, {}),
    "negative batch dims":
        ("TensorGather", "GATHER", [(2, 3), [[2], [0]]], (2, 1), "Gather",
            {"axis": -1, "batch_dims": -1}),
    "repeated axes": ("Reduce", "SUM", [(2, 3, 4), [-1, 2, 0]], (3,), "Reducer", {}),
    "scalar axis": ("Reduce", "MEAN", [(2, 3), 1], (2,), "Reducer", {}),
    "no axes": ("Reduce", "REDUCE_MAX", [(2, 3), []], (2, 3), "Reducer", {}),
    "squeeze all": ("TensorSqueeze", "SQUEEZE", [(1, 3, 1)], (3,), "Squeeze", {}),
    "squeeze nothing": ("TensorSqueeze", "SQUEEZE", [(2, 3)], (2, 3), "Squeeze", {}),
    "shape as an option": ("TensorReshape", "RESHAPE", [(2, 3)], (3, 2), "Reshape",
        {"new_shape": [-1, 2]}),
    "old scalar shape": ("TensorReshape", "RESHAPE", [(1, 1)], (), "Reshape", {"new_shape": [0]}),
    "operand over option": ("TensorReshape", "RESHAPE", [(2, 3), [6]], (6,), "Reshape",
        {"new_shape": [3, 2]}),
    "no options table": ("EltwiseAdd", "ADD", [(2, 3), (3,)], (2, 3), None, {}),
    "no bias operand": ("FullyConnected", "FULLY_CONNECTED", [(2, 2, 3), (5, 6)], (2, 5),
        "FullyConnected", {}),
    "sum of two": ("Elementwise", "ADD_N", [(2, 3)] * 2, (2, 3), None, {}),
    "sum of four": ("Elementwise", "ADD_N", [(2, 3)] * 4, (2, 3), None, {}),
    "select whole": ("EltwiseSelect", "SELECT", [ROWS, (3,), (3,)], (3,), None, {}),
    "select rows": ("SELECT", "SELECT", [ROWS, (3, 3), (3, 3)], (3, 3), None, {}),
    "slice by offset":
        ("STRIDED_SLICE", "STRIDED_SLICE", [(6,), [1], [3], [1]], (3,), "StridedSlice",
            {"offset": True}),
    "stale shape": ("ABS", "ABS", [(2, 3)], (1, 3), None, {}),
    "unmodelled": ("STABLEHLO_ADD", "STABLEHLO_ADD", [(3,), (3,)], (3,), "", {}),
    "vector option":
        ("Bucketize", "BUCKETIZE", [(9,)], (9,), "Bucketize",
            {"boundaries": [-1, 0.5], "dtype": "INT32"}),
    "empty constant":
        ("TensorConcat", "CONCATENATION", [(2,), np.zeros(0, np.float32)], (2,), "Concatenation",
            {}),
}  # fmt: skip


@pytest.mark.parametrize("form", FORMS)
def test_form(form, through_circle):
    name, *operator, options = FORMS[form]
    model, _ = through_circle(one_operator(*operator, **options))
    assert op_names(model) == name


def test_axis_known_only_at_run_time_is_opaque(through_circle):
    file = File()
    graph = file.subgraph()
    graph.operator(
        "SUM",
        [graph.input((2, 2)), graph.input((), "INT32")],
        [graph.output((2,))],
        "ReducerOptions",
    )
    model, _ = through_circle(file, [np.float32([[1, 2], [3, 5]]), np.int32(1)])
    assert op_names(model) == "SUM"


def test_stale_shape_is_not_believed():
    file = one_operator("ABS", [(2, 3)], (1, 3))
    assert repr(read(file.to_bytes()).main.outputs[0].type) == "f32[?,3]"


def test_old_placeholder_for_a_dynamic_size_is_not_believed(through_circle):
    file = File()
    graph = file.subgraph()
    mask = graph.input((5,), "BOOL", has_rank=False)
    graph.operator("WHERE", [mask], [graph.output((1, 1), "INT64", has_rank=False)])
    model, _ = through_circle(file)
    assert [repr(each.main.outputs[0].type) for each in (model, read(written(model)))] == [
        "i64[?,1]"
    ] * 2


def test_dynamic_input_keeps_its_default_size(through_circle):
    file = File()
    graph = file.subgraph()
    x = graph.input((256, 3), shape_signature=[-1, 3])
    graph.operator("ABS", [x], [graph.output((-1, 3))])
    _, back = through_circle(file)
    first = back.subgraphs[0].tensors[back.subgraphs[0].inputs[0]]
    assert (list(first.shape), list(first.shapeSignature)) == ([256, 3], [-1, 3])


def test_moving_operator_does_not_rescale(through_circle):
    file = File()
    graph = file.subgraph()
    x, y = (
        graph.input((2, 3), "INT8", quant=(0.5, 3)),
        graph.output((3, 2), "INT8", quant=(0.125, -7)),
    )
    graph.operator("TRANSPOSE", [x, graph.constant([1, 0], np.int32)], [y], code_version=2)
    model, _ = through_circle(file)
    assert op_names(model) == "TensorTranspose TensorReinterpret"


def test_quantized_mean_comes_out_as_it_went_in(through_circle):
    file = File()
    graph = file.subgraph()
    x, y = graph.input((2, 4), "INT8", quant=(0.5, 0)), graph.output((2,), "INT8", quant=(0.125, 0))
    graph.operator(
        "MEAN", [x, graph.constant([1], np.int32)], [y], "ReducerOptions", code_version=2
    )
    through_circle(file, [np.int8([[1, 2, 3, 4], [-8, 0, 0, 1]])])


def test_mean_and_squeeze_stay_two(through_circle):
    file = File()
    graph = file.subgraph()
    operands = [graph.input((2, 4)), graph.constant([1], np.int32)]
    mean = graph.operator(
        "MEAN", operands, [graph.tensor((2, 1))], "ReducerOptions", keep_dims=True
    )
    graph.operator("SQUEEZE", [mean], [graph.output((2,))], "SqueezeOptions", squeeze_dims=[1])
    through_circle(file)


def test_unsorted_operators_are_put_in_order():
    file = File()
    graph = file.subgraph()
    x, a, b = graph.input((3,)), graph.tensor((3,)), graph.tensor((3,))
    graph.operator("SUB", [b, a], [graph.output((3,))])
    graph.operator("SQUARE", [a], [b])
    graph.operator("NEG", [x], [a])
    content = written(read(file.to_bytes()))
    assert operators(content) == "NEG SQUARE SUB"
    assert run_file(content, [np.float32([1, 2, 3])])[0].tolist() == [2, 6, 12]


def test_strings(through_circle):
    file = File()
    graph = file.subgraph()
    words = graph.tensor(
        (2,), "STRING", buffer=file.buffer(np.int32([2, 16, 19, 21]).tobytes() + b"yesno")
    )
    graph.operator(
        "GATHER",
        [words, graph.input((3,), "INT32")],
        [graph.output((3,), "STRING")],
        "GatherOptions",
    )
    model, indices = read(file.to_bytes()), [np.int32([1, 0, 1])]
    assert interpret(model, indices)[0].tolist() == [b"no", b"yes", b"no"]
    assert run_file(written(read(written(model, "circle"))), indices)[0].tolist() == [
        b"no",
        b"yes",
        b"no",
    ]


def test_block_sparse_weights(through_circle):
    file = File()
    graph = file.subgraph()

    def vector(*values):
        return file.table("Uint8Vector", values=list(values))

    kind = file.enum("SparseIndexVector", "Uint8Vector")
    dense = [file.table("DimensionMetadata", dense_size=size) for size in (2, 2, 3)]
    sparse = file.table(
        "DimensionMetadata",
        format=file.enum("DimensionType", "SPARSE_CSR"),
        array_segments_type=kind,
        array_segments=vector(0, 1, 3),
        array_indices_type=kind,
        array_indices=vector(1, 0, 2),
    )
    levels = [dense[0], sparse, *dense[1:]]
    sparsity = file.table(
        "SparsityParameters", traversal_order=[0, 1, 2, 3], block_map=[0, 1], dim_metadata=levels
    )
    w = graph.tensor(
        (4, 9), buffer=file.buffer(np.arange(1, 19, dtype=np.float32).tobytes()), sparsity=sparsity
    )
    full = graph.operator("DENSIFY", [w], [graph.tensor((4, 9))])
    graph.operator("ADD", [graph.input((4, 9)), full], [graph.output((4, 9))])
    through_circle(file)


def blockwise_file(format="tflite"):
    file = File(format)
    graph = file.subgraph()
    random = np.random.default_rng(0)
    scales = graph.constant(random.uniform(0.1, 0.2, (4, 2)), np.float16)
    details = file.table("BlockwiseQuantization", scales=scales, zero_points=-1, block_size=32)
    kind = file.enum("QuantizationDetails", "BlockwiseQuantization")
    quantization = file.table("QuantizationParameters", details_type=kind, details=details)
    w = graph.tensor(
        (4, 64), "INT4", buffer=file.buffer(random.bytes(128)), quantization=quantization
    )
    graph.operator(
        "FULLY_CONNECTED",
        [graph.input((1, 64)), w, -1],
        [graph.output((1, 4))],
        "FullyConnectedOptions",
    )
    return file


@pytest.mark.parametrize("format", ["tflite", "circle"])
def test_blockwise_int4_weights(format):
    """The two formats give this kind of quantization different tags."""
    model = read(blockwise_file(format).to_bytes())
    arrays = random_inputs(model)
    expected = run_file(blockwise_file().to_bytes(), arrays, "litert")
    assert_close(run_file(written(model), arrays, "litert"), expected, 0)
    assert_close(interpret(model, arrays), expected, 0.02)  # LiteRT quantizes the input too.
    quantized = [
        t.quantization
        for t in unpacked(written(model, "circle")).subgraphs[0].tensors
        if t.quantization
    ]
    assert [type(table.details).__name__ for table in quantized] == ["BlockwiseQuantizationT"]


def test_blocks_along_another_axis_are_carried_but_not_read():
    file = blockwise_file()
    file.root.subgraphs[0].tensors[0].shape = [2, 4]
    model = read(written(read(file.to_bytes()), "circle"))
    assert op_names(model) == "FULLY_CONNECTED"
    assert model.main.nodes[0].inputs[1].extra["quantization"]["details"][1]["scales"].shape == (
        2,
        4,
    )


def test_resource_variables_keep_their_state(through_circle):
    file = File()
    main, start = file.subgraph(), file.subgraph("start")

    def handle(graph):
        return graph.operator(
            "VAR_HANDLE", [], [graph.tensor((), "RESOURCE")], "VarHandleOptions", shared_name="v"
        )

    start.operator("ASSIGN_VARIABLE", [handle(start), start.constant([10, 20], np.float32)], [])
    main.operator("CALL_ONCE", [], [], "CallOnceOptions", init_subgraph_index=1)
    variable = handle(main)
    old = main.operator("READ_VARIABLE", [variable], [main.tensor((2,))])
    main.operator(
        "ASSIGN_VARIABLE",
        [variable, main.operator("ADD", [old, main.input((2,))], [main.output((2,))])],
        [],
    )
    model, _ = through_circle(file, calls=3)
    assert op_names(model) == "CallOnce VariableHandle ReadVariable EltwiseAdd AssignVariable"


def test_subgraph_takes_the_shapes_of_its_arguments(through_circle):
    file = File()
    main, branch = file.subgraph(), file.subgraph("branch")
    branch.operator(
        "SHAPE", [branch.input((1,))], [branch.output((1,), "INT32")], "ShapeOptions", out_type=2
    )
    operands, result = [main.input((), "BOOL"), main.input((5,))], [main.output((1,), "INT32")]
    main.operator("IF", operands, result, "IfOptions", then_subgraph_index=1, else_subgraph_index=1)
    model, _ = through_circle(file, runs=False)
    assert not model.main.nodes[0].op.then_branch.outputs[0].is_known


def test_unmodelled_operator_keeps_its_subgraphs(through_circle):
    file = File()
    main, _, first, second = (file.subgraph(name) for name in ("main", "unused", "first", "second"))
    first.operator("NEG", [first.input((2,))], [first.output((2,))])
    second.operator("SQUARE", [second.input((2,))], [second.output((2,))])
    operands = [main.input((1,), "INT32"), main.input((2,))]
    table = "StablehloCaseOptions"
    main.operator(
        "STABLEHLO_CASE", operands, [main.output((2,))], table, branch_subgraph_indices=[3, 2]
    )
    model, back = through_circle(file, runs=False)
    assert [graph.name for graph in model.main.nodes[0].op.graphs] == ["second", "first"]
    assert list(back.subgraphs[0].operators[0].builtinOptions2.branchSubgraphIndices) == [3, 2]
    assert [graph.name for graph in back.subgraphs] == [b"main", b"unused", b"first", b"second"]


def test_custom_operator_keeps_all_that_it_has(through_circle):
    file = File()
    graph = file.subgraph()
    state, scratch = (
        graph.tensor((4,), name="state", is_variable=True),
        graph.tensor((9,), "UINT8", "scratch"),
    )
    graph.operator(
        "CUSTOM",
        [graph.input((2,)), -1, state, scratch],
        [graph.output((7,))],
        custom="Mine",
        code_version=4,
    )
    (operator,) = graph.table.operators
    operator.customOptions, operator.mutatingVariableInputs = [1, 2, 3], [False, False, True, False]
    operator.intermediates = [graph.tensor((0,), "INT16", "inner", quant=(0.25, 0))]
    _, back = through_circle(file, runs=False)
    (operator,), tensors = back.subgraphs[0].operators, back.subgraphs[0].tensors
    assert (back.operatorCodes[0].customCode, list(operator.customOptions)) == (b"Mine", [1, 2, 3])
    assert list(operator.mutatingVariableInputs) == [False, False, True, False]
    assert [
        i >= 0 and (tensors[i].name, tensors[i].isVariable, tensors[i].buffer)
        for i in operator.inputs[1:]
    ] == [
        False,
        (b"state", True, 0),
        (b"scratch", False, 0),
    ]
    assert list(tensors[operator.intermediates[0]].quantization.scale) == [0.25]


@pytest.mark.parametrize(
    ("builtin", "table", "options"),
    [
        ("BCQ_FULLY_CONNECTED", "BCQFullyConnectedOptions", {"weights_hidden_size": 3}),
        ("BCQ_GATHER", "BCQGatherOptions", {"input_hidden_size": 3, "axis": 1}),
        ("GRU", "GRUOptions", {"return_sequences": True}),
        ("RUN_MODEL", "RunModelOptions", {"location": "other.circle"}),
        ("ATTENTION", "AttentionOptions", {}),
    ],
)
def test_circles_own_operators_stay_in_circle(builtin, table, options):
    file = File("circle")
    graph = file.subgraph()
    graph.operator(builtin, [graph.input((2,))], [graph.output((2,))], table, **options)
    model = read(file.to_bytes())
    before, after = (
        unpacked(content).subgraphs[0].operators[0]
        for content in (file.to_bytes(), written(model, "circle"))
    )
    assert (operators(written(model, "circle")), vars(after.builtinOptions)) == (
        builtin,
        vars(before.builtinOptions),
    )
    with pytest.raises(Unsupported, match=f"tflite has no operator {builtin}"):
        written(model)


def test_old_circle_file_has_its_negative_code_only_in_the_byte():
    file = File("circle")
    graph = file.subgraph()
    operands = [
        graph.input((1, 2, 2, 3)),
        graph.constant([1, 2, 3], np.float32),
        graph.constant([0, 0, 1], np.float32),
    ]
    graph.operator(
        "INSTANCE_NORM", operands, [graph.output((1, 2, 2, 3))], "InstanceNormOptions", epsilon=0.5
    )
    file.root.operatorCodes[0].builtinCode = 0
    assert read(file.to_bytes()).main.nodes[0].op == ops.InstanceNorm(0.5)


@pytest.mark.parametrize(
    ("format", "dtype", "other"),
    [("circle", "GGML_Q4_0", "tflite"), ("tflite", "FLOAT8_E5M2", "circle")],
)
def test_type_of_one_format_is_carried_only_there(format, dtype, other):
    file = File(format)
    graph = file.subgraph()
    content = bytes(range(18 if format == "circle" else 32))
    w = graph.tensor((1, 32), dtype, "w", buffer=file.buffer(content))
    graph.operator(
        "FULLY_CONNECTED",
        [graph.input((1, 32)), w, -1],
        [graph.output((1, 1))],
        "FullyConnectedOptions",
    )
    model = read(file.to_bytes())
    assert content in written(model, format)
    with pytest.raises(Unsupported, match=f"tensor 'w': {other} has no tensors of type {dtype}"):
        written(model, other)


def test_uint4_has_a_number_in_each_format():
    file = File()
    graph = file.subgraph()
    w = graph.tensor((2,), "UINT4", buffer=file.buffer(b"\xf1"), quant=(0.5, 0))
    graph.operator("DEQUANTIZE", [w], [graph.output((2,))])
    tensor = unpacked(written(read(file.to_bytes()), "circle")).subgraphs[0].tensors[0]
    assert (
        tensor.type
        == File("circle").enum("TensorType", "UINT4")
        != file.enum("TensorType", "UINT4")
    )
