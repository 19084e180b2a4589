"""Scatters whose indices are a grid, against onnxruntime."""

import numpy as np
import pytest
from support.graphs import op_names
from support.onnx_calls import Dice
from support.onnx_models import Call, check, fed, free, parsed

d = Dice(0)
GRIDS = {
    "box": ([0, 1], [1, 2], [0, 1, 2, 3]),
    "from the end": ([-1], [-3, -2]),
    "across the end": ([-1, 0], [1]),
    "strided": ([0, 1], [0, 2], [3, 0, 1]),
    "one element": ([1], [2], [3]),
}


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("name", GRIDS)
def test_constant_grid(name, dynamic):
    indices = np.stack(np.meshgrid(*GRIDS[name], indexing="ij"), -1)
    x = d.floats(2, 3, 4)
    call = Call(
        "ScatterND",
        [free(x), indices, fed(d.floats(*indices.shape[:-1], *x.shape[indices.shape[-1] :]))],
    )
    result = check(call.model(dynamic), call.feeds)
    if name in ("box", "from the end", "one element") and not dynamic:
        assert "TensorTopK" not in op_names(result) and "TensorGather" not in op_names(result)


def test_a_diagonal_and_a_transposed_grid_are_no_grids():
    grid = np.stack(np.meshgrid([0, 1], [1, 2], indexing="xy"), -1)
    for indices in (np.array([[0, 0], [1, 1]]), grid):
        call = Call("ScatterND", [fed(d.floats(2, 3)), indices, fed(d.floats(*indices.shape[:-1]))])
        check(call.model(), call.feeds)


def test_slice_assignment_as_pytorch_writes_it_sorts_only_a_vector():
    model = parsed(
        """
        graph (float[n, m] x, float[n, k] new, int64[k] columns) => (float[] y)
            <int64 zero = {0}, int64 one = {1}, int64[1] last = {-1}, int64[2] upright = {-1, 1}> {
            sizes = Shape(x)
            height = Gather(sizes, zero)
            all = Range(zero, height, one)
            rows = Reshape(all, upright)
            sums = Add(rows, columns)
            shape = Shape(sums)
            a = Expand(rows, shape)
            b = Expand(columns, shape)
            first = Unsqueeze(a, last)
            second = Unsqueeze(b, last)
            indices = Concat<axis = -1>(first, second)
            y = ScatterND(x, indices, new)
        }"""
    )
    result = check(
        model, [d.floats(3, 5), d.floats(3, 2), [-1, 1]], [d.floats(1, 4), d.floats(1, 1), [2]]
    )
    (sort,) = (node for node in result.main.nodes if node.op.name == "TensorTopK")
    assert sort.inputs[0].size == result.main.inputs[2].size + 1


@pytest.mark.parametrize("reduction", ["none", "add", "max"])
@pytest.mark.parametrize("places", [[2], [1, 2], [3, -4], [1, 1, 0]])
@pytest.mark.parametrize("height", [2, 1])
def test_scatter_elements_with_one_vector_for_all_rows(places, reduction, height):
    indices = np.broadcast_to(np.array(places)[:, None], (height, len(places), 3))
    operands = [fed(d.floats(2, 4, 3)), indices, fed(d.floats(*indices.shape))]
    call = Call("ScatterElements", operands, {"axis": -2, "reduction": reduction})
    check(call.model(), call.feeds)
