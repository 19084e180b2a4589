"""The interface's passes, by their place in the plan."""

from lowerpy.passes.interface import noise, state, types
from lowerpy.passes.manager import Pass

# Casts at the ends come early, so that the optimiser can take them further.
AFTER_LOWERING = (
    Pass(
        "lower-random",
        "replace random operators by table lookups",
        noise.lower_random,
        optional=False,
    ),
    Pass("lower-state", "apply --state to variables and layers", state.lower_state, optional=False),
    Pass("plain-io", "apply --io-type float32 or int32", types.make_plain, optional=False),
)
AFTER_QUANTIZING = (
    Pass(
        "integer-io", "apply --io-type int8, uint8 or int16", types.make_quantized, optional=False
    ),
)
