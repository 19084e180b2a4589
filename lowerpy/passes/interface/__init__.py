"""The passes that change a model's inputs and outputs, which run only when the user asks."""

from lowerpy.passes.interface.passes import AFTER_LOWERING, AFTER_QUANTIZING

__all__ = ["AFTER_LOWERING", "AFTER_QUANTIZING"]
