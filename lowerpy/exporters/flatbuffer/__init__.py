"""The writer of circle and TFLite files."""

from lowerpy.exporters.flatbuffer.model import Contents, write

__all__ = ["Contents", "write"]
