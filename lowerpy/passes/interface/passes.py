"""The interface's passes, by their place in the plan."""

from lowerpy.passes.interface import noise, state, types
from lowerpy.passes.manager import Pass

# Casts at the ends come early, so that the optimiser can take them further.
AFTER_LOWERING = (
    Pass("lower-random", "random operators to tables", noise.lower_random, optional=False),
    Pass("lower-state", "apply --state to variables and layers", state.lower_state, optional=False),
    Pass("plain-io", "make inputs and outputs float32 or int32", types.make_plain, optional=False),
)
AFTER_QUANTIZING = (
    Pass("integer-io", "make inputs and outputs quantized", types.make_quantized, optional=False),
)
