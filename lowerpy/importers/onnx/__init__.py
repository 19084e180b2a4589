"""Import ONNX models."""

from lowerpy.importers.onnx import handlers  # noqa: F401  Importing them registers them.
from lowerpy.importers.onnx.functions import defined_by_function
from lowerpy.importers.onnx.reader import read
from lowerpy.importers.onnx.registry import HANDLERS, handles

__all__ = ["handles", "operators", "read"]


def operators() -> list[str]:
    """The operators that have a handler or a function body, such as "Conv" and "com.microsoft.Gelu"."""
    keys = HANDLERS.keys() | {(domain, name) for domain, name in defined_by_function() if not domain}
    return [f"{domain}.{name}" if domain else name for domain, name in sorted(keys)]
