"""Quantize a model's weights alone: the modes w8, w4 and float16."""

from lowerpy.tools.quantize.weights.modes import quantize_weights

__all__ = ["quantize_weights"]
