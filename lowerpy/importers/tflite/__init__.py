"""The reader of TFLite and circle files."""

from lowerpy.importers.tflite.model import read

__all__ = ["read"]
