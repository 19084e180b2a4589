import functools

import numpy as np
import pytest
from support.graphs import (
    assert_close,
    f32,
    interpret,
    model_of,
    on_runtime,
    op_names,
    random_inputs,
    tensor,
)

import lowerpy
from lowerpy.ir import DType, Quantization, ops
from lowerpy.passes import legacy, targets
from lowerpy.passes.manager import Context, run_passes

FUNCTIONS = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "max": np.maximum,
    "min": np.minimum,
}


def lower(model, step):
    (record,) = run_passes(model, [step], Context(targets.get("generic")), verify_each=True)
    assert (record.name, record.nodes) == (step.name, len(model.main.nodes))
    return record.changes


@pytest.mark.parametrize("kind", FUNCTIONS)
def test_elementwise_becomes_a_left_to_right_chain(kind):
    inputs = [f32(2, 1, 3), f32(4, 1), f32(3), f32()]
    model = model_of(inputs, [ops.Elementwise(kind)(*inputs)])
    arrays = random_inputs(model)
    expected = [functools.reduce(FUNCTIONS[kind], arrays)]
    assert_close(on_runtime("litert", model, arrays), expected)
    assert lower(model, legacy.LOWER_ELEMENTWISE) == {"chain_elementwise": 1}
    assert op_names(model).split() == [f"Eltwise{kind.title()}"] * 3
    assert_close(interpret(model, arrays), expected)


@pytest.mark.parametrize("keep_dims", [True, False])
@pytest.mark.parametrize("func", ["MEAN", "SUM", "MAX"])
def test_reduce_becomes_tensor_reduce_and_a_reshape(func, keep_dims):
    x = f32(2, 3, 4)
    model = model_of([x], [ops.Reduce(ops.ReduceFunc[func], (0, 2), keep_dims)(x)])
    arrays = random_inputs(model)
    expected = [getattr(np, func.lower())(arrays[0], (0, 2), keepdims=keep_dims)]
    assert_close(on_runtime("onert", model, arrays), expected)
    through_mean = {"lower_reduce_mean": 1} if func == "MEAN" else {}
    assert lower(model, legacy.LOWER_REDUCE) == {"lower_reduce": 1, **through_mean}
    assert op_names(model) == ("TensorReduce" if keep_dims else "TensorReduce TensorSqueeze")
    assert_close(interpret(model, arrays), expected)


def test_a_quantized_mean_comes_out_as_it_went_in(tmp_path):
    x = tensor(DType.INT8, 1, 4, 4, 3, quant=Quantization(0.5, 3))
    y = ops.ReduceMean((1, 2))(x, like=x.type.with_dtype(DType.INT8, Quantization(0.25, -7)))
    done = lowerpy.convert(
        model_of([x], [y]), tmp_path / "mean.circle", target="generic", optimize=False
    )
    assert done.operators == 1
    assert {record.name: record.changes for record in done.passes}["lower-reduce"] == {
        "lower_reduce_mean": 1
    }
    assert lowerpy.load(done.destination).main.outputs[0].type == y.type
