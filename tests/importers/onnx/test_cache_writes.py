"""A few rows written at run-time positions, as `index_copy` exports them."""

import numpy as np
import pytest
from support.onnx_models import check, parsed

import lowerpy

INDEX_COPY = """
g (float[1, 2, 8, 3] cache, int64[{0}] at, float[1, 2, {0}, 3] new) => (float[] y) {{
    last = Constant<value_ints = [-1]>()
    rows = Unsqueeze(at, last)
    old = Transpose<perm = [2, 0, 1, 3]>(cache)
    part = Transpose<perm = [2, 0, 1, 3]>(new)
    written = ScatterND(old, rows, part)
    y = Transpose<perm = [1, 2, 0, 3]>(written)
}}"""


@pytest.mark.parametrize("places", [[[0], [7], [-1]], [[2, 3, 4], [7, 0, -3]]])
def test_index_copy_updates_a_slice(places, tmp_path):
    count = len(places[0])
    cache = np.arange(48, dtype=np.float32).reshape(1, 2, 8, 3)
    new = -cache[:, :, :count] - 1
    new[0, 0, 0] = np.nan, np.inf, -np.inf
    model = check(parsed(INDEX_COPY.format(count)), *([cache, at, new] for at in places))
    lowerpy.convert(model, tmp_path / "copy.tflite")
    nodes = lowerpy.load(tmp_path / "copy.tflite").main.nodes
    large = [node.op.name for node in nodes if node.outputs[0].size == cache.size]
    assert large == ["TensorUpdateSlice"] * count
