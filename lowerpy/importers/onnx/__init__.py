"""Import ONNX models."""

from lowerpy.importers.onnx.catalog import handles as handles, operators as operators
from lowerpy.importers.onnx.reader import read as read
