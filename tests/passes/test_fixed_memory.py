"""Pinning the batch, and ordering operators for the least memory."""

import pytest
from support.graphs import assert_close, f32, interpret, model_of, random_inputs

import lowerpy
from lowerpy.ir import DType, TensorType, Value, build, ops, unknown
from lowerpy.passes import schedule


def named(*shape):
    sizes = tuple(unknown(n) if isinstance(n, str) else n for n in shape)
    return Value(TensorType(DType.FLOAT32, sizes), "x")


@pytest.mark.parametrize("shape", [("", 3), ("unk", 3), (3, "batch_size")])
def test_a_batch_is_pinned(tmp_path, shape):
    model = model_of([x := named(*shape)], [x * 2])
    done = lowerpy.convert(model, tmp_path / "a.tflite", target="micro")
    assert lowerpy.load(done.destination).main.inputs[0].size == 3
    assert "the batch of 'x' is 1" in done.notes[0]


@pytest.mark.parametrize("shape", [("",), ("", ""), ("seq_len", "batch", 3)])
def test_other_sizes_have_to_be_given(tmp_path, shape):
    with pytest.raises(lowerpy.LowerpyError, match="--input-shape for 'x'"):
        lowerpy.convert(
            model_of([x := named(*shape)], [x * 2]), tmp_path / "a.tflite", target="gpu"
        )


def test_each_wide_branch_is_finished_before_the_next():
    x = f32(1, 4)
    wide = [ops.TensorTile()(x, build.ints([100 + n, 1])) for n in range(3)]
    sums = [build.reduce(ops.ReduceFunc.SUM, y, [0]) for y in wide]
    model = model_of([x], [joined := build.concat(sums, 0)])
    graph, arrays = model.main, random_inputs(model)
    graph.nodes = [y.node for y in (*wide, *sums, joined)]
    expected = interpret(model, arrays)
    assert schedule.peak(graph, graph.nodes) > 4800
    graph.nodes = schedule.leanest_order(graph)
    assert schedule.peak(graph, graph.nodes) < 1700
    assert_close(interpret(model, arrays), expected)
