"""What has to hold for every op, on random attributes and operands."""

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings, strategies as st
from support.graphs import assert_close, interpret, model_of, on_runtime
from support.op_cases import CASES, cases_of, concrete_ops

from lowerpy.ir import DType, Op, TensorType, Value, constant, ops, unknown
from lowerpy.ir.op import Composite, as_list

# These mean nothing alone. test_interpreter.py runs them in whole models.
ONLY_IN_MODELS = {
    ops.CallOnce,
    ops.VariableHandle,
    ops.ReadVariable,
    ops.AssignVariable,
    ops.Opaque,
}
ONLY_IN_MODELS |= {ops.Refused}
# Runtimes take only a sparse constant here, and draw their own random numbers.
WITHOUT_ORACLE = {ops.Densify, ops.RandomUniform, ops.RandomNormal}
ONLY_IN_MODELS |= {ops.Multinomial, ops.CachedAttention}


def for_each(kinds, examples):
    quick = settings(
        max_examples=examples, derandomize=True, deadline=None, suppress_health_check=HealthCheck
    )
    each = pytest.mark.parametrize("kind", sorted(kinds, key=lambda kind: kind.__name__))
    return lambda test: each(quick(given(data=st.data())(test)))


def as_input(array, index, shape=None):
    return Value(
        TensorType(DType.of(array.dtype), array.shape if shape is None else shape), f"x{index}"
    )


def built(function, operands, make_input=as_input):
    """The model of `function` on a case's operands, and the arrays to run it on."""
    arrays = {i: np.asarray(x) for i, x in enumerate(operands) if not isinstance(x, Value | None)}
    inputs = {index: make_input(x, index) for index, x in arrays.items()}
    results = function(*(inputs.get(index, x) for index, x in enumerate(operands)))
    return model_of(inputs.values(), as_list(results)), list(arrays.values())


def size_of(size, known):
    """The number that an inferred size stands for, or None if it rests on a fresh unknown."""
    if size is None or isinstance(size, int):
        return size

    def of_symbol(symbol):
        if not symbol.recipe:
            return known.get(symbol)
        kind, *parts = symbol.recipe
        numbers = [size_of(part, known) for part in (parts[0] if kind == "broadcast" else parts)]
        if None in numbers:
            return None
        return numbers[0] // numbers[1] if kind == "//" else max(0, *numbers)

    terms = [[factor, *map(of_symbol, monomial)] for monomial, factor in size.terms.items()]
    return (
        None if any(None in term for term in terms) else sum(int(np.prod(term)) for term in terms)
    )


def check_claims(value, array, known):
    """Whatever inference says of a result's type, shape and contents is true of
    the computed one.
    """
    assert isinstance(array, np.ndarray)
    assert array.dtype == value.dtype.numpy
    if value.type.shape is not None:
        assert value.rank == array.ndim
        assert all(
            size_of(size, known) in (None, found) for size, found in zip(value.shape, array.shape)
        )
    if value.is_known:
        assert_close([value.data], [array])
    elif value.contents is not None:
        assert all(
            size_of(size, known) in (None, found)
            for size, found in zip(value.contents.flat, array.flat)
        )


def test_every_op_has_a_strategy():
    assert {kind.__name__ for kind in concrete_ops() - ONLY_IN_MODELS - set(CASES)} == set()


@for_each(CASES, examples=12)
def test_infer_agrees_with_evaluate(kind, data):
    op, *operands = data.draw(cases_of(kind))
    model, arrays = built(op.results, operands)
    for array in arrays:
        array.flags.writeable = False  # No kernel may change its operands.
    results = interpret(model, arrays)
    for value, array in zip(model.main.outputs, results, strict=True):
        assert value.type.is_static or kind in (ops.TensorNonZero, ops.Unique)
        check_claims(value, array, {})
    random, known = data.draw(st.randoms(use_true_random=True)), {}

    def dynamic(array, index):
        shape = tuple(random.choice([size, unknown()]) for size in array.shape)
        known.update(
            {size.symbol: n for size, n in zip(shape, array.shape) if not isinstance(size, int)}
        )
        return as_input(array, index, shape)

    def unranked(array, index):
        return Value(TensorType(DType.of(array.dtype), None), f"x{index}")

    at_run_time = [x.data if isinstance(x, Value) and x.is_constant else x for x in operands]
    sizes_at_run_time = [
        x.data if isinstance(x, Value) and x.dtype.is_integer else x for x in operands
    ]
    for others, make_input in [
        (at_run_time, lambda array, index: constant(array)),
        (at_run_time, as_input),
        (operands, dynamic),
        (sizes_at_run_time, dynamic),
        (operands, unranked),
    ]:
        other, _ = built(op.results, others, make_input)
        for value, array in zip(other.main.outputs, results, strict=True):
            check_claims(value, array, known)


@for_each([kind for kind in CASES if kind.permuted is not Op.permuted], examples=6)
def test_permuted_gives_the_transposed_result(kind, data):
    op, *operands = data.draw(cases_of(kind))
    model, arrays = built(op.results, operands)
    rank = model.main.outputs[0].rank
    perm = tuple(data.draw(st.permutations(range(rank))))
    if (permuted := op.permuted(perm)) is None:
        return

    def reordered(index, x):
        if index in op.per_axis:
            return constant(x.data[list(perm)]) if isinstance(x, Value) else x[list(perm)]
        return (
            x
            if x is None or isinstance(x, Value)
            else x.reshape((1,) * (rank - x.ndim) + x.shape).transpose(perm)
        )

    other, arrays_there = built(
        permuted.results, [reordered(*pair) for pair in enumerate(operands)]
    )
    assert_close(
        interpret(other, arrays_there), [y.transpose(perm) for y in interpret(model, arrays)]
    )


@for_each(
    [kind for kind in CASES if kind.expand is not Op.expand and not issubclass(kind, Composite)], 8
)
def test_expand_agrees_with_evaluate(kind, data):
    op, *operands = data.draw(cases_of(kind))
    assert_close(
        interpret(*built(op.expand, operands)), interpret(*built(op.results, operands)), 1e-5
    )


@for_each(set(CASES) - WITHOUT_ORACLE, examples=5)
def test_evaluate_and_expand_agree_with_litert(kind, data):
    """An op that LiteRT has runs on its own kernel there, and any other as the
    converter spells it.
    """
    op, *operands = data.draw(cases_of(kind))
    model, arrays = built(op.results, operands)
    expected = on_runtime("litert", model, arrays, optimize=False)
    steps = int(kind is ops.Quantize)  # LiteRT multiplies by the inverse of the scale.
    assert_close(interpret(model, arrays), expected, steps=steps)
    if kind.expand is not Op.expand:
        assert_close(interpret(*built(op.expand, operands)), expected)
