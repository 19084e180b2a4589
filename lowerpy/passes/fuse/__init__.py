"""Fusion: several ops into the one that the target runs best."""

from lowerpy.passes.fuse.attention import ATTENTION as ATTENTION
from lowerpy.passes.fuse.passes import (
    FUNCTIONS as FUNCTIONS,
    LAYERS as LAYERS,
    MATMUL as MATMUL,
    PASSES as PASSES,
)
