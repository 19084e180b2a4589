import networkx
from support.graphs import f32, model_of
from support.samples import MODELS, loop_model

import lowerpy


def test_nodes_and_edges_describe_the_model():
    model = lowerpy.load(MODELS / "cnn_int8.tflite")
    view = lowerpy.to_networkx(model)
    assert networkx.is_directed_acyclic_graph(view)
    conv = next(id for id, op in view.nodes(data="op") if op == "Conv2D")
    node = model.main.nodes[0]
    assert (view.nodes[conv]["operator"], view.nodes[conv]["name"]) == ("CONV_2D", node.output.name)
    assert view.nodes[conv]["attributes"]["stride"] == list(node.op.stride)
    x, w, _ = (edge for _, _, edge in view.in_edges(conv, data=True))
    assert (x["name"], x["dtype"], x["shape"], x["operand"]) == ("image", "int8", [1, 32, 32, 3], 0)
    assert w["quantization"]["scale"] == node.inputs[1].quant.scale.tolist()


def test_a_tensor_read_twice_is_two_edges():
    x = f32(None, 2)
    view = lowerpy.to_networkx(model_of([x], [x * x]))
    assert [(edge["operand"], edge["shape"]) for edge in view["n0"]["n1"].values()] == [
        (0, ["?", 2]),
        (1, ["?", 2]),
    ]


def test_subgraphs_are_included():
    view = lowerpy.to_networkx(loop_model(), constants=False)
    assert view.graph["graphs"] == ["main", "condition", "body"]
    found = [
        (node["op"], node["graph"], node["subgraphs"])
        for node in view.nodes.values()
        if node["kind"] == "op"
    ]
    assert found == [("While", 0, [1, 2]), ("EltwiseLess", 1, []), ("EltwiseAdd", 2, [])]
    assert "constant" not in dict(view.nodes(data="kind")).values()
