import numpy as np
import pytest
from support.graphs import f32, model_of, tensor, weights

from lowerpy import InvalidModel, Unsupported
from lowerpy.ir import DType, Graph, TensorType, Value, build, constant, ops
from lowerpy.ir.verifier import verify


def test_ops_are_immutable_values():
    conv = ops.Conv2D(stride=(2, 2))
    assert conv == ops.Conv2D(stride=(2, 2)) != conv.replace(stride=(1, 1))
    assert len({conv, ops.Conv2D(stride=(2, 2))}) == 1
    with pytest.raises(AttributeError, match="immutable"):
        conv.stride = (1, 1)
    with pytest.raises(TypeError, match="stride"):
        ops.Conv2D(strides=(1, 1))


def test_calling_an_op_checks_its_operands():
    with pytest.raises(InvalidModel, match="channels"):
        ops.Conv2D()(f32(1, 5, 5, 3), weights(4, 3, 3, 2))
    with pytest.raises(InvalidModel, match="one type"):
        f32(2) + tensor(DType.INT32, 2)
    with pytest.raises(Unsupported, match="rank 33"):
        build.reshape(f32(1), [1] * 33)


def test_unknown_rank_passes_through():
    x = Value(TensorType(DType.FLOAT32, None))
    assert ops.EltwiseLess()(ops.ReLU()(x), x).type == TensorType(DType.BOOL, None)
    assert build.reshape(x, [2, 3]).shape == (2, 3)


def test_a_constant_is_a_read_only_view():
    data = np.zeros((2, 3), np.float32)
    value = constant(data)
    assert np.shares_memory(value.data, data)
    assert not value.data.flags.writeable


def test_text_has_one_line_for_each_node():
    x = Value(TensorType(DType.FLOAT32, (2, 3)), "two\nlines")
    y = ops.TensorSoftmax(1)(x * 2)
    y.name = "y"
    assert str(model_of([x], [y])).splitlines() == [
        "graph main(%'two\\nlines': f32[2,3])",
        "  %#2: f32[2,3] = EltwiseMul(%'two\\nlines', f32[] [2.0])",
        "  %y: f32[2,3] = TensorSoftmax(axis=1)(%#2)",
        "  return y = %y",
    ]


def test_a_copy_changes_apart_from_its_original():
    inner, x = f32(2), f32(2)
    model = model_of([x], ops.Call(Graph([inner], [inner + 1])).results(x))
    before = str(model)
    for graph in model.copy().all_graphs():
        graph.inputs[0].name = "other"
        graph.nodes[0].inputs = ()
    assert str(model) == before


def test_verifier_names_a_node_out_of_order():
    x = f32(2)
    model = model_of([x], [ops.Tanh()(x + 1)])
    verify(model)
    model.main.nodes.reverse()
    with pytest.raises(InvalidModel, match=r"Tanh.*read before"):
        verify(model)


def test_verifier_names_a_node_of_the_wrong_type():
    x = f32(2)
    y = ops.Tanh()(x)
    y.type = y.type.with_shape([3])
    with pytest.raises(InvalidModel, match=r"Tanh.*f32\[3\].*f32\[2\]"):
        verify(model_of([x], [y]))


def test_known_numbers_beside_a_dynamic_size_wrap_as_int32_does():
    sizes = ops.TensorShape()(f32(None, 4)) + build.ints([0, 2**31 - 1])
    assert sizes.entries()[1] == -(2**31) + 3
