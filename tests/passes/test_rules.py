import pytest
from support.graphs import f32, model_of, op_names, rewritten, tensor

from lowerpy.ir import DType, Quantization, build, ops
from lowerpy.passes.rules import BadRule, rewrite, rule


@rule(ops.EltwiseMul)
def double_by_adding(mul, x, factor):
    if build.scalar(factor) == 2:
        return x + x


def test_a_commutative_op_is_tried_in_both_orders():
    x = f32(3)
    two = build.as_value(2, x)
    assert (
        rewritten(double_by_adding, [x], [ops.EltwiseMul()(two, x * 2)]) == "EltwiseAdd EltwiseAdd"
    )


def test_a_replacement_keeps_the_name_and_the_origin():
    x = f32(3)
    y = x * 2
    y.name = "twice"
    graph = model_of([x], [y]).main
    assert rewrite(graph, [double_by_adding]) == {"double_by_adding": 1}
    assert graph.outputs[0].name == graph.nodes[0].origin.name == "twice"


def test_uses_are_current_and_dead_producers_go():
    @rule(ops.Tanh)
    def skip_lone_negation(tanh, y):
        if isinstance(y.op, ops.EltwiseNeg) and y.uses == 1:
            return ops.Sigmoid()(y.node.inputs[0])

    x = f32(3)
    lone, shared = ops.EltwiseNeg()(x), ops.EltwiseNeg()(x)
    model = model_of([x], [ops.Tanh()(lone), ops.Tanh()(shared), shared])
    rewrite(model.main, [skip_lone_negation])
    assert op_names(model) == "Sigmoid EltwiseNeg Tanh"


def test_quantized_nodes_are_kept_from_rules_that_do_not_opt_in():
    def drop(op, x):
        return x

    x = tensor(DType.INT8, 3, quant=Quantization(0.5))
    graph = model_of([x], [ops.ReLU()(x)]).main
    assert not rewrite(graph, [rule(ops.ReLU)(drop)])
    assert rewrite(graph, [rule(ops.ReLU, quantized=True)(drop)])


@pytest.mark.parametrize(
    ("replacement", "message"),
    [
        (lambda x, y: build.reshape(x, [3, 1]), r"replaces f32\[3\] with f32\[3,1\]"),
        (lambda x, y: build.cast(x, DType.INT32), r"replaces f32\[3\] with i32\[3\]"),
        (lambda x, y: [x, x], "must give 1 values"),
        (lambda x, y: ops.Tanh()(x), "does not settle"),
        (lambda x, y: y + 1, "own result"),
    ],
)
def test_a_bad_rule_is_named(replacement, message):
    @rule(ops.Tanh)
    def careless(op, x, *, node):
        return replacement(x, node.output)

    x = f32(3)
    with pytest.raises(BadRule, match=f"rule careless .*{message}"):
        rewrite(model_of([x], [ops.Tanh()(x)]).main, [careless])


def test_depth_needs_no_recursion():
    y = x = f32(3)
    for _ in range(5000):
        y = y * 2
    assert rewrite(model_of([x], [y]).copy().main, [double_by_adding]).total() == 5000
