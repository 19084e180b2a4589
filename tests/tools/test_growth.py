import numpy as np
from support.graphs import f32, model_of

import lowerpy
from lowerpy.ir import constant, ops


def test_file_that_grows_says_why(tmp_path):
    x, w = f32(1, 256), constant(np.random.default_rng(0).normal(size=(256, 256)).astype("f2"))
    source = tmp_path / "half.tflite"
    lowerpy.convert(model_of([x], [ops.FullyConnected()(x, ops.Dequantize()(w))]), source)
    assert not lowerpy.convert(source, tmp_path / "same.tflite").notes
    (note,) = lowerpy.convert(source, tmp_path / "wide.circle").notes
    assert "larger than its source: onert cannot read some weights" in note
    assert note.endswith("0.13 MB of float16 became 0.26 MB of float32")
