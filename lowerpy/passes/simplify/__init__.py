"""Simplification: the same results from fewer or cheaper ops, whatever the target."""

from lowerpy.passes.simplify.passes import (
    PASS as PASS,
    SHARE_WEIGHTS as SHARE_WEIGHTS,
    SIZES as SIZES,
)
