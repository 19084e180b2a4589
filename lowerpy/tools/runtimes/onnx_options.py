"""The settings that onnxruntime needs to compute what a file says."""

from pathlib import Path

from lowerpy.files import map_file
from lowerpy.ir import DType

# The data of the first may be int8, and their third input is its zero point.
_MAY_BE_SIGNED = {"QLinearConv", "QLinearMatMul", "QGemm", "MatMulInteger"}
_INTEGER_PRODUCTS = {
    *_MAY_BE_SIGNED,
    "QAttention",
    "MatMulIntegerToFloat",
    "DynamicQuantizeMatMul",
    "DynamicQuantizeLSTM",
}


def onnx_options(path: Path) -> dict[str, object]:
    """On x86 without VNNI, products of uint8 and int8 overflow, and the cure fails on int8 data."""
    from lowerpy.importers.onnx.proto import GraphProto, ModelProto
    from lowerpy.importers.onnx.tensors import element_type

    graph = ModelProto.decode(map_file(path)).graph or GraphProto()
    products = [node for node in graph.node if node.op_type in _INTEGER_PRODUCTS]
    names = {
        name for node in products if node.op_type in _MAY_BE_SIGNED for name in node.input[2:3]
    }
    zero_points = (tensor for tensor in graph.initializer if tensor.name in names)
    is_signed = any(element_type(zero.data_type) is DType.INT8 for zero in zero_points)
    return {
        "may_overflow": bool(products) and not is_signed,
        "rounds_inside": any(node.op_type in ("MatMulNBits", "If") for node in graph.node)
        and map_file(path).find(b"accuracy_level") >= 0,
    }
