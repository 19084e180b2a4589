"""ONNX's own operator tests, in the interpreter and on LiteRT.

refusals.txt lists those that lowerpy refuses, each with words from the message that says why.
"""

import warnings
from functools import cache
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from support.graphs import assert_close, interpret
from support.onnx_models import assert_typed_as, imported, on_litert

import lowerpy
from lowerpy import Unsupported

# The operator tests of other releases differ, and so would the list.
pytestmark = pytest.mark.skipif(not onnx.__version__.startswith("1.24."), reason="needs onnx 1.24")

TYPES = {"FLOAT", "FLOAT16", "INT8", "UINT8", "INT16", "INT32", "INT64", "BOOL"}
RANDOM = {"Bernoulli", "RandomUniformLike"}
# Its expected values count the overhang of ceil mode in the divisor, which onnxruntime does not.
DISPUTED = "averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"
SHARES = 8

lines = (Path(__file__).parent / "refusals.txt").read_text().splitlines()
REFUSALS = dict(line.split(maxsplit=1) for line in lines if line and not line.startswith("#"))


@cache
def cases():
    """The tests on tensors of the types that the targets compute in, less training and expanded
    twins.
    """
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings(action="ignore"):
        tests = {test.name.removeprefix("test_"): test for test in collect_testcases(None)}

    def is_wanted(name, graph):
        types = {
            onnx.TensorProto.DataType.Name(v.type.tensor_type.elem_type)
            for v in [*graph.input, *graph.output]
        }
        plain = types <= TYPES and not any(
            node.domain or node.op_type in RANDOM for node in graph.node
        )
        return plain and name != DISPUTED and "expanded" not in name and "training" not in name

    return {name: test for name, test in tests.items() if is_wanted(name, test.model.graph)}


def run(model, inputs, expected):
    tolerance = 4e-3 if any(x.dtype == np.float16 for x in inputs + expected) else 1e-3
    result = imported(model)
    assert_typed_as(result, expected)
    assert_close(interpret(result, inputs), expected, tolerance)
    assert_close(on_litert(result, inputs), expected, tolerance)


def refusal(test):
    """These tests feed axes and shapes as inputs, which real models do not; so a second try fixes
    them.
    """
    inputs, expected = (
        [
            numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else np.asarray(x)
            for x in side
        ]
        for side in test.data_sets[0]
    )
    try:
        return run(test.model, inputs, expected)
    except Unsupported:
        graph = test.model.graph
        graph.initializer.extend(
            numpy_helper.from_array(x, v.name) for v, x in zip(graph.input[1:], inputs[1:])
        )
    try:
        return run(test.model, inputs[:1], expected)
    except Unsupported as error:
        return str(error)


@pytest.mark.parametrize("share", range(SHARES))
def test_operator_tests_pass_or_are_listed_as_refused(share):
    faults = {}
    for name in sorted(cases())[share::SHARES]:
        try:
            message = refusal(cases()[name])
        except Exception as error:
            faults[name] = repr(error)
            continue
        if REFUSALS[name] not in (message or "") if name in REFUSALS else message:
            faults[name] = message or "it passes now, so take it off the list"
    assert not faults


def test_list_of_refusals_names_only_real_tests():
    assert len(cases()) > 1200
    assert REFUSALS.keys() <= cases().keys()


def test_fully_masked_attention_rows_are_zero_without_xnnpack():
    # LiteRT's own ADD makes an infinite sum of masks finite.
    tests = [
        test for name, test in cases().items() if name.startswith("attention") and "masked" in name
    ]
    assert tests
    for test in tests:
        inputs, expected = test.data_sets[0]
        found = lowerpy.run(imported(test.model), inputs, runtime="litert-builtin")
        assert_close(found.values(), expected, 4e-3)
