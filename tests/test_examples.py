"""The examples' results, on real runtimes."""

import runpy
import sys

import numpy as np
import pytest
from support.samples import ROOT

import lowerpy


@pytest.fixture
def example(tmp_path, monkeypatch):
    def run(name, *arguments):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", [name, *arguments])
        return runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")

    return run


def test_lower_legacy_graph(example):
    names = example("lower_legacy_graph.py", "legacy.tflite")
    found = lowerpy.run("legacy.tflite", names["inputs"], runtime="litert")
    np.testing.assert_allclose(found["scores"], names["before"], atol=1e-5)


def test_replace_custom_operator(example):
    lowerpy.save(example("replace_custom_operator.py")["sample"](), "custom.tflite")
    example("replace_custom_operator.py", "custom.tflite", "builtin.tflite")
    x = np.arange(48, dtype=np.float32).reshape(1, 4, 4, 3)
    # A filter of ones as wide as its stride spreads each pixel's sum over a square.
    expected = x.sum(3, keepdims=True).repeat(2, 1).repeat(2, 2) + 0.5
    np.testing.assert_allclose(
        lowerpy.run("builtin.tflite", [x], runtime="litert")["mask"], expected
    )


def test_cut_detector_as_a_script_for_migrate(example):
    lowerpy.save(example("cut_detector.py")["sample"](), "zoo/ssd.tflite")
    assert not lowerpy.migrate(
        "zoo", "out", to="tflite", script=ROOT / "examples" / "cut_detector.py"
    ).failed
    found = lowerpy.run("out/ssd.tflite", [np.ones((1, 8, 8, 3), np.float32)], runtime="litert")
    assert {name: y.shape for name, y in found.items()} == {
        "raw_boxes": (1, 4, 4),
        "raw_scores": (1, 4, 2),
    }
    np.testing.assert_allclose(found["raw_scores"], 4.8, rtol=1e-5)
