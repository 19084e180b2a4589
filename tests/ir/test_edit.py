import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter
from support.graphs import f32, interpret, model_of, op_names, tensor
from support.samples import floats, named, residual_chain

import lowerpy
from lowerpy import DType, Graph, InvalidInput, Model, Quantization, build, constant, edit, ops
from lowerpy.ir import Signature
from lowerpy.ir.verifier import verify


@pytest.fixture
def model():
    """total = a * w + b and negated = -b, with a signature that calls them otherwise."""
    a, b = named(f32(2), "a"), named(f32(2), "b")
    product = named(a * constant(floats(2, 3), name="w"), "product")
    model = model_of([a, b], [named(-b, "negated"), named(product + b, "total")])
    model.signatures = [Signature("main", 0, {"second": 1, "first": 0}, {"sum": 1, "minus": 0})]
    return model


@pytest.fixture
def called(model, tmp_path):
    """What LiteRT gives through the signature."""

    def call(**inputs):
        verify(model)
        lowerpy.save(model, tmp_path / "edited.tflite")
        runner = Interpreter(str(tmp_path / "edited.tflite")).get_signature_runner("main")
        return {
            name: y.tolist()
            for name, y in runner(**{k: floats(*v) for k, v in inputs.items()}).items()
        }

    return call


def test_rename_reaches_the_signature_and_can_swap(model, called):
    edit.rename(model, {"a": "b", "b": "a", "sum": "result"})
    assert [x.name for x in model.main.inputs] == ["b", "a"]
    assert model.main.output_names == ["negated", "result"]
    assert called(b=(1, 1), a=(10, 20)) == {"minus": [-10, -20], "result": [12, 23]}


def test_dropping_an_output_moves_the_others_up(model, called):
    edit.drop_output(model, "negated")
    assert op_names(model) == "EltwiseMul EltwiseAdd"
    assert called(first=(1, 1), second=(10, 20)) == {"sum": [12, 23]}


def test_fixing_an_input(model, called):
    edit.drop_input(model, "first", [5, 5])
    assert called(second=(10, 20)) == {"minus": [-10, -20], "sum": [20, 35]}


def test_a_weight_becomes_an_input_and_a_result_an_output(model, called):
    edit.add_input(model, "w")
    edit.add_output(model, "product")
    edit.add_output(model, edit.find(model, "total") * 2, "twice")
    expected = {"minus": [-1, -1], "sum": [8, 17], "product": [7, 16], "twice": [16, 34]}
    assert called(first=(1, 2), second=(1, 1), w=(7, 8)) == expected


def test_replace_inserts_after_a_tensor(model, called):
    edit.replace(model, "b", ops.ReLU()(edit.find(model, "b")))
    edit.replace(model, "total", edit.find(model, "total") + 100)
    assert called(first=(1, 1), second=(-5, 5)) == {"minus": [0, -5], "sum": [102, 108]}


def test_cut_in_the_middle(model, called):
    edit.cut(model, ["product", "b"], ["total"])
    assert op_names(model) == "EltwiseAdd"
    assert called(product=(1, 2), second=(10, 20)) == {"sum": [11, 22]}


def test_cut_drops_the_inputs_that_are_no_longer_needed(model, called):
    edit.cut(model, outputs="product")
    assert called(first=(1, 2)) == {"product": [2, 6]}


def test_a_new_weight_reaches_what_was_worked_out_from_the_old():
    x, w = f32(2), constant(floats(1, 2), name="w")
    model = model_of([x], [x + (w * 10 + 1)])
    edit.replace_weight(model, "w", [3, 4])
    lowerpy.apply(model, "fold-constants")
    assert interpret(model, [floats(0, 0)])[0].tolist() == [31, 41]


def test_a_new_weight_cannot_change_a_shape():
    x = f32(2, 6)
    model = model_of([x], [ops.TensorReshape()(x, named(build.ints([3, 4]), "shape"))])
    with pytest.raises(InvalidInput, match=r"would change from f32\[3,4\] to f32\[4,3\]"):
        edit.replace_weight(model, "shape", [4, 3])


def test_a_quantized_weight_takes_real_numbers_within_its_range():
    quant = Quantization(0.5, 1)
    x = tensor(DType.INT8, 2, quant=quant)
    model = model_of([x], [x + constant([0, 0], DType.INT8, quant, "w")])
    edit.replace_weight(model, "w", [1.0, -2.0])
    assert model.main["w"].data.tolist() == [3, -3]
    for data in ([100.0, 0.0], [300, 0], [np.nan, 0.0]):
        with pytest.raises(InvalidInput, match=r"outside the range|does not fit"):
            edit.replace_weight(model, "w", data)


def test_cut_keeps_the_assignments_that_the_part_reads_and_no_others():
    x = y = named(f32(1), "x")
    nodes = []
    for name in ("early", "late"):
        handle = ops.VariableHandle("", name)()
        state = ops.ReadVariable(x.type)(handle)
        y = named(y + state, name)
        nodes += [handle.node, state.node, y.node, ops.AssignVariable().node(handle, y)]
    model = Model(Graph([x], [y], nodes=nodes))
    edit.cut(model, outputs=["early"])
    assert op_names(model) == "VariableHandle ReadVariable EltwiseAdd AssignVariable"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda m: edit.rename(m, {"a": "product"}), "'product' is taken"),
        (lambda m: edit.rename(m, {"a": "second"}), "'second' is taken"),
        (lambda m: edit.rename(m, {"a": "c", "b": "c"}), "'c' is taken"),
        (lambda m: edit.cut(m, ["prodcut"]), "did you mean 'product'"),
        (lambda m: edit.cut(m, ["product"]), "depend on 'b'"),
        (lambda m: edit.cut(m, outputs=[]), "at least one output"),
        (lambda m: edit.drop_input(m, "a"), "depend on 'a'"),
        (lambda m: edit.drop_input(m, "product"), "not an input"),
        (lambda m: edit.drop_output(m, "product"), "not an output"),
        (lambda m: edit.add_output(m, "product", "sum"), "'sum' is taken"),
        (lambda m: edit.add_output(m, f32(2) + 1, "stray"), "would not be an input"),
        (lambda m: edit.replace(m, "a", f32(3)), "cannot be replaced"),
        (lambda m: edit.replace_weight(m, "w", [1, 2, 3]), r"shape \[3\]"),
        (lambda m: edit.replace_weight(m, "a", [1, 2]), "not a constant"),
    ],
)
def test_a_refused_edit_changes_nothing(model, change, message):
    before = str(model), model.signatures[:]
    with pytest.raises(InvalidInput, match=message):
        change(model)
    assert (str(model), model.signatures) == before


def test_editing_does_not_recurse():
    model = residual_chain(1000)
    edit.cut(model, ["x", "sum9"], ["sum909"])
    assert len(model.main.nodes) == 2700
