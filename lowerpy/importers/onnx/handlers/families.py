"""Import the families of handlers as they are needed."""

import importlib

from lowerpy.importers.onnx.registry import HANDLERS, Handler

# The most used come first.
_FAMILIES = [
    "arithmetic",
    "shapes",
    "activations",
    "slicing",
    "matrices",
    "gathers",
    "reductions",
    "convolutions",
    "norms",
    "pools",
    "resize",
    "quantized",
    "scatters",
    "control",
    "recurrent",
    "random",
    "sampling",
    "detection",
    "sequences",
    "signals",
    "microsoft_quantized",
    "attention",
]


def find(domain: str, operator: str) -> Handler | None:
    for family in _FAMILIES:
        if (domain, operator) in HANDLERS:
            break
        importlib.import_module(f"{__package__}.{family}")
    return HANDLERS.get((domain, operator))


def register_all() -> None:
    for family in _FAMILIES:
        importlib.import_module(f"{__package__}.{family}")
