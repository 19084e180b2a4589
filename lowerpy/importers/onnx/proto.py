"""The parts of ONNX's schema that the importer reads.

A test checks each field against the onnx package.
"""

from collections.abc import Sequence

from lowerpy.importers.onnx.wire import BYTES, FLOAT, INT, TEXT, Message, many, one


class StringStringEntryProto(Message):
    key: str = one(1, TEXT, "")
    value: str = one(2, TEXT, "")


class TensorProto(Message):
    dims: Sequence[int] = many(1, INT)
    data_type: int = one(2, INT, 0)
    float_data: Sequence[memoryview] = many(4, BYTES)
    int32_data: Sequence[memoryview] = many(5, BYTES)
    int64_data: Sequence[memoryview] = many(7, BYTES)
    name: str = one(8, TEXT, "")
    raw_data: memoryview | None = one(9, BYTES)
    double_data: Sequence[memoryview] = many(10, BYTES)
    uint64_data: Sequence[memoryview] = many(11, BYTES)
    external_data: Sequence[StringStringEntryProto] = many(13, "StringStringEntryProto")
    data_location: int = one(14, INT, 0)


class SparseTensorProto(Message):
    values: TensorProto = one(1, "TensorProto", TensorProto())
    indices: TensorProto = one(2, "TensorProto", TensorProto())
    dims: Sequence[int] = many(3, INT)


class Dimension(Message):
    dim_value: int = one(1, INT, -1)
    dim_param: str = one(2, TEXT, "")


class TensorShapeProto(Message):
    dim: Sequence[Dimension] = many(1, "Dimension")


class Tensor(Message):
    elem_type: int = one(1, INT, 0)
    shape: TensorShapeProto | None = one(2, "TensorShapeProto")


class TypeProto(Message):
    tensor_type: Tensor | None = one(1, "Tensor")


class ValueInfoProto(Message):
    name: str = one(1, TEXT, "")
    type: TypeProto = one(2, "TypeProto", TypeProto())


class AttributeProto(Message):
    name: str = one(1, TEXT, "")
    f: float = one(2, FLOAT, 0.0)
    i: int = one(3, INT, 0)
    s: str = one(4, TEXT, "")
    t: TensorProto | None = one(5, "TensorProto")
    g: "GraphProto | None" = one(6, "GraphProto")
    floats: Sequence[float] = many(7, FLOAT)
    ints: Sequence[int] = many(8, INT)
    strings: Sequence[str] = many(9, TEXT)
    type: int = one(20, INT, 0)
    ref_attr_name: str = one(21, TEXT, "")
    sparse_tensor: SparseTensorProto | None = one(22, "SparseTensorProto")


# The field that holds an attribute's value, by its `type`.
ATTRIBUTE_FIELDS = {
    1: "f",
    2: "i",
    3: "s",
    4: "t",
    5: "g",
    6: "floats",
    7: "ints",
    8: "strings",
    11: "sparse_tensor",
}


class NodeProto(Message):
    input: Sequence[str] = many(1, TEXT)
    output: Sequence[str] = many(2, TEXT)
    name: str = one(3, TEXT, "")
    op_type: str = one(4, TEXT, "")
    attribute: Sequence[AttributeProto] = many(5, "AttributeProto")
    domain: str = one(7, TEXT, "")
    overload: str = one(8, TEXT, "")


class GraphProto(Message):
    node: Sequence[NodeProto] = many(1, "NodeProto")
    name: str = one(2, TEXT, "")
    initializer: Sequence[TensorProto] = many(5, "TensorProto")
    input: Sequence[ValueInfoProto] = many(11, "ValueInfoProto")
    output: Sequence[ValueInfoProto] = many(12, "ValueInfoProto")
    value_info: Sequence[ValueInfoProto] = many(13, "ValueInfoProto")
    sparse_initializer: Sequence[SparseTensorProto] = many(15, "SparseTensorProto")


class OperatorSetIdProto(Message):
    domain: str = one(1, TEXT, "")
    version: int = one(2, INT, 0)


class FunctionProto(Message):
    name: str = one(1, TEXT, "")
    input: Sequence[str] = many(4, TEXT)
    output: Sequence[str] = many(5, TEXT)
    node: Sequence[NodeProto] = many(7, "NodeProto")
    opset_import: Sequence[OperatorSetIdProto] = many(9, "OperatorSetIdProto")
    domain: str = one(10, TEXT, "")
    attribute_proto: Sequence[AttributeProto] = many(11, "AttributeProto")
    overload: str = one(13, TEXT, "")


class ModelProto(Message):
    graph: GraphProto | None = one(7, "GraphProto")
    opset_import: Sequence[OperatorSetIdProto] = many(8, "OperatorSetIdProto")
    metadata_props: Sequence[StringStringEntryProto] = many(14, "StringStringEntryProto")
    functions: Sequence[FunctionProto] = many(25, "FunctionProto")
