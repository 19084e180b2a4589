"""Convert TFLite and ONNX models to circle, TFLite and C++ through a typed graph IR.

The names below load their modules on first use, so that importing lowerpy costs nothing.
"""

import importlib

from lowerpy.errors import InvalidInput, InvalidModel, LowerpyError, Unsupported, WillNotRunWarning

__version__ = "0.2.0"

TYPE_CHECKING = False  # Spares importing `typing`.
if TYPE_CHECKING:
    from lowerpy.importers import load as load
    from lowerpy.importers.onnx import handles as handles
    from lowerpy.ir import (
        Activation as Activation,
        DType as DType,
        Graph as Graph,
        Model as Model,
        Node as Node,
        Quantization as Quantization,
        TensorType as TensorType,
        Value as Value,
        build as build,
        constant as constant,
        edit as edit,
        ops as ops,
    )
    from lowerpy.ir.networkx_view import to_networkx as to_networkx
    from lowerpy.passes.rules import rule as rule
    from lowerpy.tools.combine import combine as combine
    from lowerpy.tools.compile import compile as compile
    from lowerpy.tools.convert import convert as convert, save as save
    from lowerpy.tools.diff import diff as diff
    from lowerpy.tools.dump import dump as dump
    from lowerpy.tools.inspect import inspect as inspect
    from lowerpy.tools.migrate import migrate as migrate
    from lowerpy.tools.profile import profile as profile
    from lowerpy.tools.run import run as run
    from lowerpy.tools.script import apply as apply
    from lowerpy.tools.verify import verify as verify
    from lowerpy.tools.view import view as view

_HOMES = {
    "importers": "load",
    "importers.onnx": "handles",
    "ir": "Activation DType Graph Model Node Quantization TensorType Value build constant edit ops",
    "ir.networkx_view": "to_networkx",
    "passes.rules": "rule",
    "tools.combine": "combine",
    "tools.compile": "compile",
    "tools.convert": "convert save",
    "tools.diff": "diff",
    "tools.dump": "dump",
    "tools.inspect": "inspect",
    "tools.migrate": "migrate",
    "tools.profile": "profile",
    "tools.run": "run",
    "tools.script": "apply",
    "tools.verify": "verify",
    "tools.view": "view",
}
_MODULES = {name: module for module, names in _HOMES.items() for name in names.split()}
__all__ = [
    "InvalidInput",
    "InvalidModel",
    "LowerpyError",
    "Unsupported",
    "WillNotRunWarning",
    *_MODULES,
]


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module 'lowerpy' has no attribute {name!r}")
    globals()[name] = getattr(importlib.import_module(f"lowerpy.{_MODULES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
