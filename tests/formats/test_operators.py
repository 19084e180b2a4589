"""Each row, against a real runtime.

A round trip alone would hide a mistake made in both directions.
"""

import numpy as np
import pytest
from hypothesis import HealthCheck, assume, given, settings, strategies as st
from support.flat import operators, run_file, written
from support.graphs import assert_close, f32, interpret, model_of, random_inputs, tensor, weights
from support.op_cases import CASES, cases_of

from lowerpy.errors import Unsupported
from lowerpy.formats.operators import BY_BUILTIN, ROWS
from lowerpy.formats.schema import schema_of
from lowerpy.importers.tflite import read
from lowerpy.ir import DType, Origin, Value, build, ops
from lowerpy.passes import targets

CIRCLE_ONLY = {"ATTENTION", "GRU", "INSTANCE_NORM", "RMS_NORM", "ROPE"}
# These mean nothing alone, so the reader's tests run them in whole models.
IN_WHOLE_MODELS = {"ASSIGN_VARIABLE", "READ_VARIABLE", "VAR_HANDLE", "CALL_ONCE", "DENSIFY"}
IN_WHOLE_MODELS |= {"ATTENTION", "MULTINOMIAL"}
RANDOM = {"RANDOM_UNIFORM": (0.5, 12**-0.5), "RANDOM_STANDARD_NORMAL": (0, 1)}


def test_rows_name_only_what_the_schema_has():
    schema = schema_of("circle")
    for row in ROWS:
        assert row.builtin in schema.enums["BuiltinOperator"]
        assert row.fields <= set(schema.fields(row.table) if row.table else ())
    assert {row.builtin for row in ROWS} - set(
        schema_of("tflite").enums["BuiltinOperator"]
    ) == CIRCLE_ONLY
    assert {row.builtin for row in ROWS if row.op not in CASES} <= IN_WHOLE_MODELS | set(RANDOM)


def drawn(row, data):
    """A model of one node that `row` writes, and its inputs."""
    for _ in range(12):
        op, *operands = data.draw(cases_of(row.op))
        if isinstance(op, ops.Reduce):
            is_logical = row.builtin in ("REDUCE_ANY", "REDUCE_ALL")
            operands[0] = operands[0] > 0 if is_logical else np.float32(operands[0])
        arrays = {
            i: np.asarray(x) for i, x in enumerate(operands) if not isinstance(x, Value | None)
        }
        inputs = {i: tensor(DType.of(x.dtype), *x.shape) for i, x in arrays.items()}
        node = op.replace(**row.implied).node(*(inputs.get(i, x) for i, x in enumerate(operands)))
        node.origin = Origin("", row.builtin)
        model = model_of(inputs.values(), node.outputs)
        runs = (
            row.builtin in CIRCLE_ONLY
            or isinstance(op, ops.Reduce | ops.Elementwise | ops.Call)
            or targets.get("litert").supports(node)
        )
        try:
            if runs and operators(written(model, "circle")).split()[0] == row.builtin:
                return model, list(arrays.values())
        except Unsupported:
            continue
    return assume(False)


@pytest.mark.parametrize("builtin", sorted(set(BY_BUILTIN) - IN_WHOLE_MODELS - set(RANDOM)))
@settings(
    max_examples=5,
    derandomize=True,
    deadline=None,
    suppress_health_check=HealthCheck,
    phases=["generate"],
)
@given(data=st.data())
def test_row_agrees_with_litert(builtin, data):
    model, arrays = drawn(BY_BUILTIN[builtin], data)
    expected = interpret(model, arrays)
    back = read(written(model, "circle"))
    assert not any(isinstance(node.op, ops.Opaque) for node in back.all_nodes())
    assert_close(interpret(back, arrays), expected, 1e-6)
    if builtin not in CIRCLE_ONLY:
        assert_close(run_file(written(model), arrays), expected)


@pytest.mark.parametrize("builtin", RANDOM)
def test_random_row_draws_its_distribution_from_its_seeds(builtin):
    op = BY_BUILTIN[builtin].op(2**40, 7)
    content = written(model_of([], [op(build.ints([100, 100]))]))
    (first,), (second,) = run_file(content, []), run_file(content, [])
    assert (first.mean(), first.std()) == pytest.approx(RANDOM[builtin], abs=0.03)
    assert (first == second).all()
    assert read(content).main.nodes[0].op == op


@pytest.mark.parametrize(
    ("op", "operands"),
    [
        (ops.RMSNorm(1e-3), [weights(6)]),
        (ops.RoPE(), [weights(1, 1, 1, 6), weights(1, 1, 1, 6, seed=1)]),
    ],
)
def test_circle_row_agrees_with_onert(op, operands):
    x = f32(1, 2, 1, 6)
    model = model_of([x], [op(x, *operands)])
    arrays = random_inputs(model)
    assert_close(run_file(written(model, "circle"), arrays, "onert"), interpret(model, arrays))
    with pytest.raises(Unsupported, match="tflite has no operator R"):
        written(model, "tflite")
