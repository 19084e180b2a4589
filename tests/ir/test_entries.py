"""Options and edits reach every signature."""

import pytest

import lowerpy
from lowerpy.errors import InvalidInput
from lowerpy.ir import DType, Graph, Model, Signature, TensorType, Value, build, edit, ops, unknown


@pytest.fixture
def model():
    graphs = []
    for name in ("first", "second"):
        x = Value(TensorType(DType.FLOAT32, (unknown(), 3, 4, 4)), f"{name}_x")
        graphs.append(Graph([x], [ops.Tanh()(x)], name, output_names=[f"{name}_y"]))
    model = Model(*graphs)
    model.signatures = [Signature(g.name, at, {"x": 0}, {"y": 0}) for at, g in enumerate(graphs)]
    return model


def converted(model, tmp_path, **options):
    return lowerpy.load(lowerpy.convert(model, tmp_path / "a.tflite", **options).destination)


@pytest.mark.parametrize(("name", "place"), [("x", 0), ("second_x", 1), ("second:x", 1)])
def test_a_shape_is_pinned_in_the_graph_that_the_name_means(model, name, place, tmp_path):
    graphs = converted(model, tmp_path, input_shapes={name: (2, 3, 4, 4)}).graphs
    assert [graph.outputs[0].type.is_static for graph in graphs] == [place == 0, place == 1]


def test_channels_last_turns_every_entry_point(model, tmp_path):
    graphs = converted(model, tmp_path, channels_last=True).graphs
    assert [graph.inputs[0].shape[1:] for graph in graphs] == [(4, 4, 3)] * 2
    graphs = converted(model, tmp_path, channels_last=["second:y"]).graphs
    assert [graph.outputs[0].shape[1:] for graph in graphs] == [(3, 4, 4), (4, 4, 3)]


def test_an_edit_changes_only_its_signature(model):
    edit.rename(model, {"second_x": "image"}, signature="second")
    assert [list(signature.inputs) for signature in model.signatures] == [["x"], ["image"]]
    with pytest.raises(InvalidInput, match="no signature 'third'"):
        edit.find(model, "x", signature="third")


def test_a_second_signatures_interface_is_checked(model, tmp_path):
    y = build.cast(edit.find(model, "y", signature="second"), DType.INT16)
    edit.add_output(model, y, "narrow", signature="second")
    reasons = lowerpy.convert(model, tmp_path / "a.circle").will_not_run
    assert reasons[0].startswith("output 'narrow' of signature 'second' is int16")
