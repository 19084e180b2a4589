"""Damage ONNX models at random: their bytes, or the meaning of their fields."""

import onnx
from onnx import helper
from support.onnx_calls import FAMILIES, Dice
from support.onnx_models import parsed

from lowerpy.importers.onnx import operators

NUMBERS = (0, 1, 2, 3, -1, -2, 7, 64, 10**4, 10**6, 2**31 - 1, 2**31, 2**40, 2**63 - 1, -(2**63))
NESTED = """
    graph (int64 count, bool go, float[n, 2] x) => (float[] y, float[] all)
        <float[2] w = {1, 2}, int64 few = {3}> {
        t = mine.Leaky<slope = 0.5>(x)
        y, all = Loop(%s, go, t) <body = body (int64 i, bool on, float[] sum)
                                        => (bool again, float[] next, float[] seen) {
            again = Identity(on)
            seen = GeGLU(sum, x)
            next = If(go) <then_branch = a () => (float[] u) { u = Add(sum, w) },
                           else_branch = b () => (float[] u) { u = Softmax(seen) }>
        }>
    }
    <domain: "mine", opset_import: ["": 29]>
    Leaky<slope>(x) => (y) { y = LeakyRelu<alpha: float = @slope>(x) }"""


def sample(d):
    if not d.int(0, 7):
        return parsed(NESTED % d.one("count", "few"), 29, ["mine"])
    return d.one(*FAMILIES.values())(d).model(dynamic=d.flag())


def _with_other_bytes(d, content):
    content = bytearray(content)
    for _ in range(d.int(1, 3)):
        at = d.int(0, len(content) - 1)
        content[at : at + d.one(1, 1, 1, 0, 4)] = d.one(
            [d.int(0, 255)], [content[at] ^ 1 << d.int(0, 7)], []
        )
    return bytes(content)


def _change_a_field(d, model):
    graph = model.graph
    for _ in range(d.int(0, 2)):
        graph = d.one(
            graph, *(a.g for node in graph.node for a in node.attribute if a.HasField("g"))
        )
    node, number, kind = d.one(*graph.node), d.one(*NUMBERS), d.int(0, 7)
    small = [t for t in graph.initializer if t.data_type == onnx.TensorProto.INT64 and t.raw_data]
    shapes = [x.type.tensor_type.shape.dim for x in graph.input if x.type.tensor_type.shape.dim]
    if kind == 0:
        node.op_type = d.one(*operators()).rpartition(".")[2]
    elif kind == 1 and node.input:
        node.input[d.int(0, len(node.input) - 1)] = d.one("", *node.input, *node.output)
    elif kind == 2 and node.attribute:
        attribute = d.one(*node.attribute)
        attribute.CopyFrom(
            helper.make_attribute(attribute.name, d.one(number, 0.5, "x", [number], [0.5], ["x"]))
        )
    elif kind == 3 and (lists := [a.ints for a in node.attribute if a.ints]):
        numbers = d.one(*lists)
        numbers[d.int(0, len(numbers) - 1)] = number
    elif kind == 4 and small:
        tensor = d.one(*small)
        at = 8 * d.int(0, len(tensor.raw_data) // 8 - 1)
        tensor.raw_data = (
            tensor.raw_data[:at]
            + number.to_bytes(8, "little", signed=True)
            + tensor.raw_data[at + 8 :]
        )
    elif kind == 5 and shapes:
        d.one(*d.one(*shapes)).dim_value = number
    elif kind == 6 and shapes:
        d.one(*shapes).pop()
    elif graph.input:
        d.one(*graph.input).type.tensor_type.elem_type = d.int(0, 26)


def mutant(seed):
    """The bytes of a damaged model."""
    d = Dice(seed)
    model = sample(d)
    if not d.int(0, 3):
        return _with_other_bytes(d, model.SerializeToString())
    for _ in range(d.int(1, 2)):
        _change_a_field(d, model)
    return model.SerializeToString()
