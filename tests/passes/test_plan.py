import pytest
from click.testing import CliRunner
from support.graphs import assert_close, interpret, on_runtime, random_inputs
from support.random_graphs import random_model

from lowerpy.cli import main
from lowerpy.errors import InvalidInput
from lowerpy.passes import targets
from lowerpy.passes.manager import Context
from lowerpy.passes.plan import Plan

TOLERANCE = 1e-3


def chosen(only=None, skip=(), optimize=True):
    context = Context(targets.get("litert"), optimize=optimize)
    return [step.name for step in Plan(random_model(0), context, only, skip).passes]


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("target", ["litert", "onert", "generic"])
def test_optimizing_a_random_graph_keeps_its_results(target, dynamic):
    for seed in range(60):
        model = random_model(seed, dynamic)
        arrays = random_inputs(model, seed, dynamic=4)
        expected = interpret(model, arrays)
        context = Context(targets.get(target))
        Plan(model, context).run(verify_each=True)
        assert_close(interpret(model, arrays), expected, TOLERANCE)
        assert all(map(context.target.supports, model.all_nodes())), seed


@pytest.mark.parametrize("seed", range(100, 108))
@pytest.mark.parametrize("runtime", ["litert", "onert"])
def test_a_random_graph_on_a_runtime(runtime, seed):
    model = random_model(seed, steps=30)
    arrays = random_inputs(model, seed)
    assert_close(on_runtime(runtime, model, arrays), interpret(model, arrays), TOLERANCE)


def test_passes_are_chosen_by_name():
    assert set(chosen(["layout"])) - set(chosen(optimize=False)) == {"layout"}
    assert set(chosen()) - set(chosen(skip=["simplify"])) == {"simplify"}


@pytest.mark.parametrize(
    ("name", "message"), [("fit-target", "cannot be skipped"), ("nope", "no pass named")]
)
def test_a_pass_that_cannot_be_skipped(name, message):
    with pytest.raises(InvalidInput, match=message):
        chosen(skip=[name])


def test_the_command_lists_each_pass_once():
    listed = [line.split()[0] for line in CliRunner().invoke(main, ["passes"]).output.splitlines()]
    own = list(dict.fromkeys(chosen()))
    assert [name for name in listed if name in own] == own
    assert len(set(listed)) == len(listed) and "order-for-memory" in listed
