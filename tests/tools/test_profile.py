from pathlib import Path

import pytest
from click.testing import CliRunner
from support.graphs import f32, model_of, weights

import lowerpy
from lowerpy.cli import main
from lowerpy.ir import ops

MODELS = Path(__file__).parents[2] / "models"


@pytest.mark.parametrize(
    ("name", "runtime", "used"),
    [
        ("cnn.tflite", "onert", "onert"),
        ("cnn.onnx", "onert", "onert"),
        ("cnn.onnx", None, "onnxruntime"),
        ("cnn.tflite", "numpy", "numpy"),
    ],
)
def test_layers_are_timed_under_their_tensors_names(name, runtime, used):
    found = lowerpy.profile(MODELS / name, runtime=runtime, calls=3)
    assert (found.runtime, found.calls) == (used, 3)
    assert 0 < found.fastest <= found.latency <= found.slowest
    assert found.layers[-1].tensors[-1] == "probabilities"
    assert sum("conv" in layer.operator.lower() for layer in found.layers) == 3


def test_the_peak_counts_what_is_alive_at_the_given_sizes():
    x = f32(None, 10)
    wide = ops.FullyConnected()(x, weights(100, 10) * 2, None)
    model = model_of([x], [ops.FullyConnected()(wide, weights(10, 100), None) + x])
    found = lowerpy.profile(model, input_shapes={x.name: (3, 10)}, calls=1)
    assert found.peak_bytes == 3 * (10 + 100 + 10) * 4


def test_the_command_says_what_a_runtime_cannot_tell():
    done = CliRunner().invoke(main, ["profile", str(MODELS / "cnn.tflite"), "--calls", "2"])
    assert "ms on litert, the median of 2 calls" in done.output
    assert "litert does not tell the time of each layer" in done.output
