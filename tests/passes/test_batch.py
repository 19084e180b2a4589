import numpy as np
import pytest
from support.graphs import (
    assert_close,
    f32,
    interpret,
    model_of,
    on_runtime,
    random_inputs,
    weights,
)
from support.onnx_models import parsed
from support.op_cases import state

import lowerpy
from lowerpy.ir import DType, Value, build, edit, ops
from lowerpy.ir.build import ints
from lowerpy.ir.ops import ReduceFunc

BODIES = {
    "constant shape": lambda x: ops.TensorReshape()(x, ints([1, -1, 2])),
    "rows of a matrix": lambda x: build.reshape(build.reshape(x, [6, 4]) * weights(6, 4), [1, 24]),
    "time first": lambda x: ops.TensorSoftmax(0)(build.transpose(x, (1, 0, 2))),
    "mean of all": lambda x: x - ops.Reduce(ReduceFunc.MEAN, (0, 1, 2))(x),
    "class token": lambda x: build.concat([weights(1, 1, 4), x], 1),
    "joined in front": lambda x: build.concat([x, x * 2], 0),
    "fixed slice": lambda x: ops.TensorSlice()(x, ints([0, 1, 0]), ints([1, 2, 4])),
    "fixed end": lambda x: ops.TensorStridedSlice()(x, ints([0, 1]), ints([1, 3]), ints([1, 1])),
    "last row": lambda x: build.slice_axis(build.squeeze(x, [0]), 0, -1),
    "own size": lambda x: x / build.cast(build.total(ops.TensorShape()(x), [0]), DType.FLOAT32),
    "gram matrix": lambda x: ops.MatMul(transpose_a=True)(*[build.squeeze(x, [0])] * 2),
}
ONE_BY_ONE = {
    "padded in front": lambda x: build.pad(x, [(1, 0), (0, 0), (0, 0)]),
    "own indices": lambda x: ops.TensorGather(1)(x, ops.TensorArgReduce(ReduceFunc.MAX, 1)(x)),
}


def samples_of(model, count):
    """A batch, and what each of its samples gives alone."""
    calls = [random_inputs(model, seed) for seed in range(count)]
    results = [interpret(model, arrays) for arrays in calls]
    return ([np.concatenate(parts) for parts in zip(*each)] for each in (calls, results))


@pytest.mark.parametrize(
    ("name", "batch"),
    [
        *((name, batch) for name in BODIES for batch in (3, "dynamic")),
        *((n, 3) for n in ONE_BY_ONE),
    ],
)
def test_each_sample_gets_its_own_results(name, batch):
    x = f32(1, 6, 4)
    model = model_of([x], [(BODIES | ONE_BY_ONE)[name](x)])
    arrays, expected = samples_of(model, 3)
    assert_close(on_runtime("litert", model, arrays, batch=batch), expected)


def test_input_shape_follows_the_batch_too(tmp_path):
    source = tmp_path / "a.onnx"
    source.write_bytes(
        parsed(
            """g (float[1,6,4] x) => (float[1,12,2] y) {
                shape = Constant<value_ints=[1,-1,2]>() y = Reshape(x, shape) }"""
        ).SerializeToString()
    )
    lowerpy.convert(source, tmp_path / "one.tflite")
    for path in (source, tmp_path / "one.tflite"):
        lowerpy.convert(path, tmp_path / "a.tflite", input_shapes={"x": (4, 6, 4)})
        assert lowerpy.load(tmp_path / "a.tflite").main.outputs[0].shape == (4, 12, 2)


def test_a_larger_batch_shrinks_unless_its_samples_mix(tmp_path):
    x = f32(8, 6)
    y = build.reshape(x, [16, 3]) * 2
    (found,) = on_runtime("litert", model_of([x], [y]), [np.ones((1, 6), np.float32)], batch=1)
    assert found.tolist() == [[2] * 3] * 2
    with pytest.raises(lowerpy.Unsupported, match="cannot be followed"):
        lowerpy.convert(model_of([x], [build.total(x, [0])]), tmp_path / "a.tflite", batch=1)


@pytest.mark.parametrize("mode", [None, "io"])
def test_each_sample_has_its_own_state(tmp_path, mode):
    x, path = f32(1, 2, 3), tmp_path / "a.tflite"
    y = ops.SequenceRNN()(x, weights(4, 3), weights(4, 4), weights(4), state(1, 4))
    arrays, expected = samples_of(model := model_of([x], [y]), 3)
    done = lowerpy.convert(model, path, batch=3, state=mode)
    found = lowerpy.run(path, [*arrays, *done.state.values()], runtime="litert")
    assert_close([found["y0"]], expected)


@pytest.mark.parametrize(
    ("batch", "other", "message"),
    [(0, (1, 2), "from 1"), (2, (5, 2), "use --input-shape"), ("dynamic", (1, 2), "must be fixed")],
)
def test_what_cannot_be_batched_is_refused(tmp_path, batch, other, message):
    x, z = f32(1, 2), f32(*other)
    model = model_of([x, z], [build.pad(x, [(1, 0), (0, 0)]), z * 2])
    with pytest.raises(lowerpy.LowerpyError, match=message):
        lowerpy.convert(model, tmp_path / "a.tflite", batch=batch)


def test_a_fixed_input_in_front_fixes_the_whole_graph(tmp_path):
    x = f32(None, None, 4)
    model = model_of([x], [build.reshape(x * x, [x.shape[1], x.shape[0], 4])])
    fixed = edit.add_input(model, Value(f32(2, 3, 4).type, "pixels"))
    edit.replace(model, x, fixed + 1)
    edit.drop_input(model, x)
    assert lowerpy.convert(model, tmp_path / "a.tflite", verify_each=True).operators == 3
    assert lowerpy.load(tmp_path / "a.tflite").main.outputs[0].shape == (3, 2, 4)
