"""The handlers, by family. Importing a family registers it."""

from lowerpy.importers.onnx.handlers.families import find as find, register_all as register_all
