"""Models that the tests of several tools share."""

from pathlib import Path

import numpy as np
from click.testing import CliRunner
from support.graphs import f32, model_of, weights

from lowerpy import DType, Graph, Model, TensorType, Value, constant, ops
from lowerpy.cli import main
from lowerpy.ir.dims import unknown

ROOT = Path(__file__).parents[2]
MODELS = ROOT / "models"
# Markup of every format that we write, and a terminal's escapes.
AWKWARD = '</script><img src=x onerror="window.ran=1"><!-- &amp; \\N" ]; \x1b[2J\x00\n\u202e é'


def cli(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False, color=True)


def named(value, name):
    value.name = name
    return value


def awkward_model():
    """Every name that a file can choose is `AWKWARD`."""
    x = Value(TensorType(DType.FLOAT32, (unknown(AWKWARD), 4)), AWKWARD)
    custom = ops.Opaque(AWKWARD, (x.type,), AWKWARD.encode(), custom=True)
    y = named(custom(x, named(weights(20), AWKWARD + "w")), AWKWARD + "y")
    return Model(Graph([x], [y], AWKWARD))


def loop_model(step=1.0):
    """Adds `step` to x until it reaches 10."""
    a, b, x = f32(), f32(), named(f32(), "x")
    condition = Graph([a], [ops.EltwiseLess()(a, constant(10, DType.FLOAT32))], "condition")
    return model_of([x], ops.While(condition, Graph([b], [b + step], "body")).results(x))


def residual_chain(blocks):
    """Three nodes to a block, with an edge from the input to every block."""
    x = y = named(f32(1, 8), "x")
    for block in range(blocks):
        y = named(named(ops.Tanh()(y), f"tanh{block}") * x + y, f"sum{block}")
    return model_of([x], [y])


def write_unsupported_onnx(path):
    """x -> Relu -> "hidden" -> an operator that nobody has -> "odd" -> Relu -> y."""
    from onnx import TensorProto, helper, save

    nodes = [
        helper.make_node("Relu", ["x"], ["hidden"]),
        helper.make_node(
            "Frobnicate", ["hidden"], ["odd"], "the_odd_one", domain="example", gain=3.0
        ),
        helper.make_node("Relu", ["odd"], ["y"]),
    ]
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, 4]) for name in "xy")
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("example", 1)]
    save(
        helper.make_model(
            helper.make_graph(nodes, "g", [x], [y]), opset_imports=opsets, ir_version=9
        ),
        path,
    )
    return path


def floats(*values):
    return np.array(values, np.float32)
