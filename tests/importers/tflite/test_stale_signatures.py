"""Signatures that name tensors which are gone."""

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter
from ai_edge_litert.tools import flatbuffer_utils
from support.graphs import f32, model_of

import lowerpy
from lowerpy.ir.graph import default_signature


@pytest.mark.parametrize(("gone", "names"), [(1, ["first", "second"]), (2, ["y0", "y1"])])
def test_a_stale_signature_is_mended(gone, names, tmp_path):
    x = f32(2)
    model = model_of([x], [x + 1, x * 3])
    model.signatures = [default_signature(model.main)._replace(outputs={"first": 0, "second": 1})]
    lowerpy.save(model, source := tmp_path / "stale.tflite")
    root = flatbuffer_utils.read_model(str(source))
    for end in root.signatureDefs[0].outputs[:gone]:
        end.tensorIndex = 99
    flatbuffer_utils.write_model(root, str(source))

    done = lowerpy.convert(source, tmp_path / "mended.tflite")
    assert sum("not among its graph's outputs" in note for note in done.notes) == gone
    runner = Interpreter(str(done.destination)).get_signature_runner()
    results = runner(**{x.name: np.float32([1, 2])})
    np.testing.assert_equal(results, dict(zip(names, ([2, 3], [3, 6]))))
