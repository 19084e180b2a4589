"""Expand what the target lacks."""

from lowerpy.ir import ops
from lowerpy.passes.manager import Pass
from lowerpy.passes.rules import expanding

PASS = Pass.of_rules(
    "fit-target",
    "rewrite what the target lacks",
    [expanding(ops.Standardize, ops.EltwiseErf)],
    optional=False,
)
