"""The layout pass: one search that removes transposes, whatever stands between them."""

from lowerpy.passes.layout.passes import (
    CHANNELS_LAST as CHANNELS_LAST,
    PASS as PASS,
    PERMUTE_WEIGHTS as PERMUTE_WEIGHTS,
)
