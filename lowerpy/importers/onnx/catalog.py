"""The operators that can be imported, and adding to them."""

from collections.abc import Callable
from typing import Any

from lowerpy.importers.onnx import handlers, registry
from lowerpy.importers.onnx.functions import defined_by_function


def handles(*operators: str, domain: str = "", **fixed: Any) -> Callable[[registry.F], registry.F]:
    """Import these ONNX operators with the decorated function, in place of any other handler.

    The function takes the node's inputs as positional values (None where one is left out) and its
    attributes as keyword-only arguments, and returns a value or a list of them. It may also name
    `opset`, the version of its domain, and `outputs`, the number that the node has. `fixed`
    keywords are passed on every call.
    """
    handlers.register_all()  # So that none of ours comes later and takes the place of this one.
    return registry.handles(*operators, domain=domain, **fixed)


def operators() -> list[str]:
    """The operators with a handler or a function body, such as "com.microsoft.Gelu"."""
    handlers.register_all()
    keys = registry.HANDLERS.keys() | {
        (domain, name) for domain, name in defined_by_function() if not domain
    }
    return [f"{domain}.{name}" if domain else name for domain, name in sorted(keys)]
