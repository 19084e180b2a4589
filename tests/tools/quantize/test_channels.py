import numpy as np
import pytest
from support.graphs import assert_close, interpret
from support.quantizing import MODELS, samples
from support.random_graphs import random_model

from lowerpy.ir.verifier import verify
from lowerpy.passes import targets
from lowerpy.passes.manager import Context
from lowerpy.passes.plan import Plan
from lowerpy.tools.quantize.calibration import Calibration
from lowerpy.tools.quantize.channels import Channels
from lowerpy.tools.quantize.form import settle_form
from lowerpy.tools.quantize.marking import Precision, Scheme, mark
from lowerpy.tools.quantize.placement import place
from lowerpy.tools.quantize.prepare import prepare


def with_random_factors(model, target):
    """The model in float, with every channel that may have a factor given one."""
    context = Context(targets.get(target))
    Plan(model, context).run("optimize")
    prepare(model, context)
    form = settle_form(model, context, "int8")
    every = {x for graph in model.all_graphs() for x in graph.values()}
    integer = place(model, form, lambda node: False, {}, every).integer
    channels = Channels(model, form, integer)
    numbers = np.random.default_rng(0).uniform(0.25, 4, len(channels.fixed))
    # The top of a ReLU6 does not follow a factor; equalization allows for that by the data.
    topped = [x for x in every if x.op and "RELU6" in f"{x.op}".upper()]
    factors = channels.by_tensor(np.where(channels.mask(topped), 1, numbers))
    precisions = dict.fromkeys(integer, Precision.FLOAT)
    scheme = Scheme(model, form, channels, Calibration({}, factors, {}, {}), {}, precisions, {})
    return mark(scheme), factors


@pytest.mark.parametrize("target", ["litert", "generic"])
@pytest.mark.parametrize("name", [*MODELS, *range(20)])
def test_factors_do_not_change_what_a_model_computes(name, target):
    model = MODELS[name]() if name in MODELS else random_model(name)
    (arrays,) = samples(model, 1)
    expected = interpret(model, arrays)
    scaled, factors = with_random_factors(model, target)
    verify(scaled)
    assert factors or name not in MODELS
    assert_close(interpret(scaled, arrays), expected, 1e-3)
