"""Carry a source's quantization over into the target's integer and hybrid operators."""

from lowerpy.passes.quantization import four_bit, half, hybrid, integer, storage

BEFORE_LAYOUT = (half.PASS, hybrid.PASS, storage.PASS)
AFTER_FUSION = (integer.PASS, four_bit.PASS)
