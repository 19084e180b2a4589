import json

import numpy as np
import pytest
from support.graphs import f32, model_of, tensor, weights
from support.samples import MODELS, awkward_model, cli, loop_model, named, residual_chain

import lowerpy
from lowerpy import DType, Quantization, constant, edit, ops
from lowerpy.ir import Signature


def messages(first, second, **options):
    return [f"{kind}: {message}" for kind, message in lowerpy.diff(first, second, **options)]


def branches(seeds=(0, 1, 2), activation=None, swap=False):
    """Three unnamed siblings that only their weights tell apart."""
    x = named(f32(1, 8), "x")
    parts = {seed: ops.FullyConnected()(x, weights(8, 8, seed=seed)) for seed in seeds}
    a, b = (parts[seeds[0]], parts[seeds[-1]])[:: -1 if swap else 1]
    y = ops.EltwiseSub(activation=activation)(a, b)
    return model_of([x], [ops.Tanh()(y * parts[1] if len(seeds) == 3 else y)])


def test_order_and_inner_names_do_not_count():
    first, second = branches(), branches()
    nodes = second.main.nodes
    nodes[0], nodes[1] = nodes[1], nodes[0]
    named(nodes[0].output, "renamed")
    assert messages(first, second) == []


def test_an_attribute():
    changed = branches(activation=lowerpy.Activation.RELU)
    assert messages(branches(), changed) == ["operators: EltwiseSub: activation None -> RELU"]


def test_swapped_operands():
    found = messages(branches(), branches(swap=True))
    assert [line[:32] for line in found] == [
        "operators: EltwiseSub: operand 0",
        "operators: EltwiseSub: operand 1",
    ]


def test_one_inserted_operator_is_one_difference():
    first, second = residual_chain(400), residual_chain(400)
    for node in second.main.nodes:
        node.output.name = ""
    middle = second.main.nodes[600].output
    edit.replace(second, middle, ops.ReLU()(middle))
    assert messages(first, second) == ["operators: only in the second: ReLU giving f32[1,8]"]


def test_one_element_of_a_large_weight():
    data = np.zeros((1100, 1000), np.float32)
    data[0, 0] = np.nan
    changed = data.copy()
    changed[-1, -1] = 0.25
    x = named(f32(1, 1000), "x")
    first, second = (
        model_of([x], [ops.FullyConnected()(x, constant(w, name="w"))]) for w in (data, changed)
    )
    expected = (
        "weights: FullyConnected: operand 1 ('w'): 1 of 1,100,000 elements differ, by up to 0.25"
    )
    assert messages(first, second) == [expected]
    assert messages(first, second, tolerance=0.25) == []
    changed[0, 0] = 0
    assert len(messages(first, second, tolerance=0.25)) == 1


def test_quantization():
    x = named(tensor(DType.INT8, 2, quant=Quantization(1)), "x")
    scales = [constant([1, 2], DType.INT8, Quantization([1, last])) for last in (2, 3)]
    (found,) = messages(*(model_of([x], [x * w]) for w in scales))
    assert found.startswith("weights") and found.endswith("has other scales or zero points")


def test_subgraphs():
    assert messages(loop_model(), loop_model()) == []
    assert messages(loop_model(), loop_model(2)) == [
        "weights: in graph 'body': EltwiseAdd: operand 1: [1.0] -> [2.0]"
    ]


def test_a_custom_operators_options():
    first, second = awkward_model(), awkward_model()
    (node,) = second.main.nodes
    node.op = node.op.replace(options=b"other")
    (found,) = messages(first, second)
    assert found.endswith("-> b'other'")


def test_a_kernel_option_that_only_the_file_has():
    first, second = (lowerpy.load(MODELS / "cnn.tflite") for _ in range(2))
    node = next(node for node in second.main.nodes if isinstance(node.op, ops.FullyConnected))
    node.stored.options["asymmetric_quantize_inputs"] = True
    assert messages(first, second) == [
        f"operators: {node}: asymmetric_quantize_inputs False -> True"
    ]


def test_interface():
    def difference(names, shape=(2,), signed=("a", "b")):
        x, y = named(f32(*shape), names[0]), named(f32(2), names[1])
        model = model_of([x, y], [x - y])
        model.signatures = [Signature("main", 0, dict(zip(signed, range(2))), {"y": 0})]
        return model

    def changes(*arguments, **keywords):
        found = lowerpy.diff(difference("ab"), difference(*arguments, **keywords))
        return [message for kind, message in found if kind == "interface"]

    assert changes("ac") == ["input 'b' is named 'c' in the second"]
    assert changes("ba") == ["the inputs are in another order"]
    assert changes("ab", (None,)) == ["input 'a': f32[2] -> f32[?]"]
    assert changes("ab", signed="ba") == [
        "signature 'main': 'a', 'b' moved among the graph's inputs"
    ]


@pytest.mark.parametrize("suffix", ["circle", "tflite"])
@pytest.mark.parametrize("name", ["cnn_int8.tflite", "cnn.onnx"])
def test_a_model_is_the_same_as_its_conversion(name, suffix, tmp_path):
    options = {"target": "generic", "optimize": False} if name.endswith("tflite") else {}
    lowerpy.convert(MODELS / name, converted := tmp_path / f"model.{suffix}", **options)
    result = cli("diff", MODELS / name, converted)
    assert (result.stdout, result.exit_code) == (
        "no differences in interface, operators or weights\n",
        0,
    )


def test_the_command_fails_on_a_difference_and_prints_names_as_text(tmp_path):
    lowerpy.save(awkward_model(), tmp_path / "custom.tflite")
    result = cli("diff", MODELS / "cnn.tflite", tmp_path / "custom.tflite")
    assert result.exit_code == 1 and "\\x1b[2J" in result.stdout and "\x1b[2J" not in result.stdout
    listed = json.loads(
        cli("diff", MODELS / "cnn.tflite", MODELS / "cnn_int8.tflite", "--json").stdout
    )
    assert {found["kind"] for found in listed} == {"interface", "operators", "weights"}
