"""The writer of circle and TFLite files."""

from lowerpy.exporters.flatbuffer.model import write

__all__ = ["write"]
