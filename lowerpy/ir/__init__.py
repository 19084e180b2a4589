"""The intermediate representation: typed values, immutable ops, and graphs of them."""

from lowerpy.ir import build, edit, ops
from lowerpy.ir.dims import Dim, Shape, Size, unknown
from lowerpy.ir.graph import Graph, Model, Signature
from lowerpy.ir.op import Activated, Activation, Composite, Op
from lowerpy.ir.types import Array, DType, Quantization, TensorType
from lowerpy.ir.value import Node, Origin, Value, constant

__all__ = [
    "Activated",
    "Activation",
    "Array",
    "Composite",
    "DType",
    "Dim",
    "Graph",
    "Model",
    "Node",
    "Op",
    "Origin",
    "Quantization",
    "Shape",
    "Signature",
    "Size",
    "TensorType",
    "Value",
    "build",
    "constant",
    "edit",
    "ops",
    "unknown",
]
