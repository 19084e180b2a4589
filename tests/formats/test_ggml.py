import numpy as np
import pytest
from support.flat import File, operators, written
from support.graphs import assert_close

import lowerpy
from lowerpy.errors import InvalidModel

ROWS, WIDTH = 256, 64
RANDOM = np.random.default_rng(0)
SCALES = RANDOM.uniform(-0.02, 0.02, (ROWS, WIDTH // 32, 1)).astype(np.float16)


def blocks(dtype):
    """A buffer laid out by hand, and the numbers that it stands for."""
    bound = 8 if dtype == "GGML_Q4_0" else 128
    integers = RANDOM.integers(-bound, bound, (ROWS, WIDTH // 32, 32))
    fields = integers[..., :16] + 8 + 16 * (integers[..., 16:] + 8) if bound == 8 else integers
    content = np.concatenate([SCALES.view(np.uint8), fields.astype(np.uint8)], -1).tobytes()
    return content, (integers * SCALES.astype(np.float32)).reshape(ROWS, WIDTH).astype(np.float32)


def tied_model(path, dtype, content, width=WIDTH):
    file = File("circle")
    graph = file.subgraph()
    w = graph.tensor((ROWS, width), dtype, "w", buffer=file.buffer(content))
    x, ids = graph.input((3, width)), graph.input((1, 2), "INT32")
    graph.operator(
        "FULLY_CONNECTED", [x, w, -1], [graph.output((3, ROWS))], "FullyConnectedOptions"
    )
    graph.operator("GATHER", [w, ids], [graph.output((1, 2, width))], "GatherOptions")
    path.write_bytes(file.to_bytes())
    return path


@pytest.mark.parametrize("runtime", ["numpy", "onert", "litert"])
@pytest.mark.parametrize("dtype", ["GGML_Q4_0", "GGML_Q8_0"])
def test_weights_run_and_stay_one_small_buffer(dtype, runtime, tmp_path):
    content, real = blocks(dtype)
    path = tied_model(tmp_path / "source.circle", dtype, content)
    if runtime != "numpy":
        destination = tmp_path / ("model.circle" if runtime == "onert" else "model.tflite")
        done = lowerpy.convert(path, destination, strict=True)
        assert done.size < 1.3 * len(content) + 12_000 < real.nbytes
        path = destination
    x, ids = RANDOM.normal(size=(3, WIDTH)).astype(np.float32), np.array([[255, 7]], np.int32)
    product, rows = lowerpy.run(path, [x, ids], runtime=runtime).values()
    assert_close([product], [x @ real.T], 1e-6 if runtime == "numpy" else 0.01)
    assert_close([rows], [real[ids]], 1e-4 if runtime == "litert" else 1e-6)


def test_file_is_written_as_it_was_and_inspected_truly(tmp_path):
    content, _ = blocks("GGML_Q4_0")
    path = tied_model(tmp_path / "source.circle", "GGML_Q4_0", content)
    again = written(lowerpy.load(path), "circle")
    assert again.count(content) == 1
    assert operators(again) == operators(path.read_bytes())
    summary = lowerpy.inspect(path)
    assert "ggml_q4_0 blockwise" in summary.quantization
    assert (summary.target, summary.cannot_run) == ("onert", [])


@pytest.mark.parametrize(("width", "fault"), [(48, "whole blocks"), (32, "its buffer has 9,216")])
def test_buffer_that_does_not_fit_is_refused(width, fault, tmp_path):
    path = tied_model(tmp_path / "source.circle", "GGML_Q4_0", blocks("GGML_Q4_0")[0], width)
    with pytest.raises(InvalidModel, match=fault):
        lowerpy.load(path)
