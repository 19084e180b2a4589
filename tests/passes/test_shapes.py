import numpy as np
import pytest
from support.graphs import assert_close, f32, interpret, model_of, on_runtime, tensor, weights

from lowerpy import InvalidInput, InvalidModel, Unsupported
from lowerpy.ir import DType, Graph, Origin, build, ops
from lowerpy.passes import shapes, targets
from lowerpy.passes.manager import Context, run_passes


def pin(model, *given):
    by_name = {x.name: shape for x, shape in zip(model.main.inputs, given)}
    context = Context(targets.get("generic"), input_shapes=by_name)
    run_passes(model, [shapes.PASS], context, verify_each=True)
    return context.notes


def test_pinning_reaches_through_shape_arithmetic():
    x = f32(None, None, None, 3)
    y = ops.Conv2D(stride=(2, 2), padding="same")(x, weights(4, 3, 3, 3))
    model = model_of([x], [build.reshape(y, [y.shape[0], y.shape[1] * y.shape[2], 4])])
    pin(model, (2, 9, 8, 3))
    assert model.main.outputs[0].shape == (2, 20, 4)


def test_a_resized_model_runs():
    x = f32(1, 8, 8, 3)
    model = model_of([x], [ops.ReduceMean((1, 2))(ops.Conv2D()(x, weights(4, 3, 3, 3)))])
    arrays = [np.random.default_rng(0).random((2, 5, 11, 3), np.float32)]
    assert_close(
        on_runtime("litert", model, arrays, input_shapes={x.name: (2, 5, 11, 3)}),
        interpret(model, arrays),
    )


def test_a_size_that_the_graph_cannot_take_names_the_node():
    x = f32(1, 4, 4)
    y = build.reshape(x, [1, 16])
    y.node.origin = Origin("flatten", "RESHAPE")
    with pytest.raises(InvalidModel, match=r"RESHAPE 'flatten': cannot reshape f32\[1,5,5\]"):
        pin(model_of([x], [y]), (1, 5, 5))


def test_bad_shapes_are_refused():
    x = f32(1, 4)
    with pytest.raises(InvalidInput, match="has rank 2"):
        pin(model_of([x], [x]), (4,))
    with pytest.raises(InvalidInput, match=f"no input 'other'; its inputs are '{x.name}'"):
        shapes.pinned_types([x], {"other": (1, 4)})


def test_an_opaque_operator_can_be_pinned_but_not_resized():
    x = f32(None, 4)
    model = model_of([x], ops.Opaque("Mystery", (x.type,), custom=True).results(x))
    pin(model, (2, 4))
    with pytest.raises(Unsupported, match=r"Mystery.*cannot resize"):
        pin(model, (2, 5))


def test_a_branch_that_cannot_be_typed_is_pruned_and_reported():
    condition, x, a, b = tensor(DType.BOOL), f32(None), f32(None), f32(None)
    branch = ops.If(Graph([a], [a + weights(3)]), Graph([b], [b * 2]))
    model = model_of([condition, x], branch.results(condition, x))
    (note,) = pin(model, (), (4,))
    assert "one branch cannot run" in note
    assert interpret(model, [np.array(False), np.ones(4, np.float32)])[0].tolist() == [2] * 4


def test_a_loop_variable_that_grows_stays_dynamic():
    x, tested, grown = f32(None, None), f32(None, None), f32(None, None)
    short = ops.EltwiseLess()(build.sizes([tested.shape[0]], tested), build.ints(8))
    loop = ops.While(Graph([tested], [short]), Graph([grown], [build.concat([grown, grown], 0)]))
    model = model_of([x], loop.results(x))
    pin(model, (1, 3))
    rows, columns = model.main.outputs[0].shape
    assert not isinstance(rows, int)
    assert columns == 3
    assert interpret(model, [np.ones((1, 3), np.float32)])[0].shape == (8, 3)
