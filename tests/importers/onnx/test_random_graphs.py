"""Random graphs against onnxruntime, each called at several sizes on one session.

LOWERPY_SEEDS=1000:2000 tries other seeds.
"""

import os

import numpy as np
import onnx
import pytest
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from support.graphs import interpret
from support.onnx_graphs import RandomGraph
from support.onnx_models import imported

import lowerpy
from lowerpy.tools import runtimes

SEEDS = range(*map(int, os.environ.get("LOWERPY_SEEDS", "0:60").split(":")))
KERNELS = (OpResolverType.AUTO, OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES)


def assert_agree(found, expected, graph):
    for got, want in zip(found, expected, strict=True):
        np.testing.assert_allclose(
            got, want, 1e-4, 1e-4, err_msg=onnx.printer.to_text(graph.model), strict=True
        )


@pytest.mark.parametrize("seed", SEEDS)
def test_agrees_with_onnxruntime(seed, tmp_path):
    graph = RandomGraph(seed)
    model = imported(graph.model)
    assert_agree(interpret(model, graph.calls[0]), graph.expected[0], graph)
    path = lowerpy.convert(model, tmp_path / "model.tflite", strict=True).destination
    for kernels in KERNELS:
        session = Interpreter(str(path), num_threads=1, experimental_op_resolver_type=kernels)
        runner = session.get_signature_runner()
        for (a, b), expected in zip(graph.calls, graph.expected):
            results = runner(a=a, b=b)
            assert_agree([results[y.name] for y in graph.outputs], expected, graph)


@pytest.mark.parametrize("seed", SEEDS[::3])
def test_agrees_on_onert(seed, tmp_path):
    graph = RandomGraph(seed)
    path = lowerpy.convert(
        imported(graph.model), tmp_path / "model.circle", strict=True
    ).destination
    answers = runtimes.call("onert", path, [(None, list(feeds)) for feeds in graph.calls])
    for (results, _), expected in zip(answers, graph.expected, strict=True):
        assert_agree([array for _, array in results], expected, graph)
