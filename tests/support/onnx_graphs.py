"""Random ONNX graphs with dynamic sizes. A node is kept if onnxruntime runs it at every size."""

from typing import NamedTuple

import numpy as np
from onnx import TensorProto, helper, numpy_helper
from support.onnx_calls import INT64_MAX, Dice
from support.onnx_models import IR_VERSION, on_onnxruntime

STEPS = []
step = STEPS.append


class Tensor(NamedTuple):
    """`arrays` are its values in each call. An `exact` one has met no rounding, and may decide."""

    name: str
    arrays: list
    exact: bool

    @property
    def rank(self):
        return self.arrays[0].ndim

    def fixed(self, axis):
        sizes = {array.shape[axis] for array in self.arrays}
        if len(sizes) > 1:
            raise Rejected
        return sizes.pop()


class Rejected(Exception):
    """The step does not suit the tensor that it was given."""


def _model(nodes, inputs, outputs):
    def declared(x):
        sizes = zip(*(array.shape for array in x.arrays))
        shape = [lengths[0] if len(set(lengths)) == 1 else None for lengths in sizes]
        code = helper.np_dtype_to_tensor_dtype(x.arrays[0].dtype)
        return helper.make_tensor_value_info(x.name, code, shape)

    results = list(map(helper.make_empty_tensor_value_info, outputs))
    graph = helper.make_graph(nodes, "random", list(map(declared, inputs)), results)
    opsets = [helper.make_opsetid("", 21)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION)


class RandomGraph:
    def __init__(self, seed, steps=7):
        self.d = d = Dice(seed)
        shape = d.shape(2, 4, smallest=2)
        dynamic = {d.int(0, len(shape) - 1) for _ in range(d.int(0, 2))}
        sizes = [d.int(3, 5), 1, d.int(6, 9), 2]
        shapes = [
            [size + a % 2 if a in dynamic else n for a, n in enumerate(shape)] for size in sizes
        ]
        self.inputs = [Tensor(name, [self.quarters(*s) for s in shapes], True) for name in "ab"]
        self.nodes, self.floats = [], self.inputs[:]
        while len(self.floats) < 2 + steps:
            count = len(self.nodes)
            try:
                y = d.one(*STEPS)(self, d, d.one(*self.floats[-3:]))
                if not (0 < y.rank < 6 and all(0 < a.size < 4000 for a in y.arrays)):
                    raise Rejected
                if not all(abs(a).max() < 100 for a in y.arrays):
                    raise Rejected
                self.floats.append(y)
            except Rejected:
                del self.nodes[count:]
        read = {name for node in self.nodes for name in node.input}
        self.outputs = [y for y in self.floats[2:] if y.name not in read]
        self.model = _model(self.nodes, self.inputs, [y.name for y in self.outputs])
        self.calls = list(zip(*(x.arrays for x in self.inputs)))
        self.expected = list(zip(*(y.arrays for y in self.outputs)))

    def quarters(self, *shape):
        return np.asarray(self.d.integers(shape, -8, 8) / 4, np.float32)

    def __call__(self, operator, *operands, exact=True, **attributes):
        """Add a node. An operand that is no `Tensor` is a constant, and a Python list is int64."""
        name, nodes, names = f"t{len(self.nodes)}", [], []
        for at, x in enumerate(operands):
            names.append("" if x is None else x.name if isinstance(x, Tensor) else f"{name}_{at}")
            if x is not None and not isinstance(x, Tensor):
                value = numpy_helper.from_array(
                    np.asarray(x, np.int64 if type(x) is list else None)
                )
                nodes.append(helper.make_node("Constant", [], names[-1:], value=value))
        nodes.append(helper.make_node(operator, names, [name], **attributes))
        fed = list({x.name: x for x in operands if isinstance(x, Tensor)}.values())
        model = _model(nodes, fed, [name])
        try:
            arrays = [on_onnxruntime(model, feeds)[0] for feeds in zip(*(x.arrays for x in fed))]
        except Exception:  # onnxruntime's errors have no base of their own.
            raise Rejected from None
        self.nodes += nodes
        return Tensor(name, arrays, exact and all(x.exact for x in fed))

    def other(self, x):
        """An operand that may broadcast against `x`."""
        sizes = [
            min(lengths) if len(set(lengths)) == 1 else 1
            for lengths in zip(*(a.shape for a in x.arrays))
        ]
        return self.d.one(self.d.one(*self.floats), self.quarters(*self.d.narrowed(sizes)))


def _need(condition):
    if not condition:
        raise Rejected


@step
def activation(g, d, x):
    if d.flag():
        return g(d.one("Relu", "Abs", "Neg"), x)
    return g(
        d.one("Sigmoid", "Tanh", "HardSwish", "Gelu", "Softplus", "Elu", "Erf"), x, exact=False
    )


@step
def arithmetic(g, d, x):
    operator = d.one("Add", "Sub", "Mul", "Max", "Min")
    return g(operator, *[x, g.other(x)][:: d.one(1, -1)], exact=operator != "Mul")


@step
def decision(g, d, x):
    _need(x.exact)
    if d.flag():
        return g("Where", g(d.one("Greater", "Equal"), x, g.quarters()), x, g.other(x))
    kind = d.one("Floor", "Ceil", "Round", "Sign", "ArgMax", "Cast")
    attributes = {"ArgMax": {"axis": d.axis(x.rank)}, "Cast": {"to": TensorProto.INT32}}
    return g("Cast", g(kind, x, **attributes.get(kind, {})), to=TensorProto.FLOAT)


@step
def transpose(g, d, x):
    return g("Transpose", x, perm=d.random.permutation(x.rank).tolist())


@step
def reshape(g, d, x):
    if d.flag():
        return g("Unsqueeze", x, [d.int(0, x.rank)])
    head = g("Slice", g("Shape", x), [0], [d.int(1, x.rank)])
    return g("Reshape", x, g("Concat", head, d.one([-1], [-1, 2], [1, -1]), axis=0))


@step
def cut(g, d, x):
    start, stop, stride = d.one(
        (1, INT64_MAX, 1), (0, 2, 1), (0, INT64_MAX, 2), (-1, -INT64_MAX, -1)
    )
    return g("Slice", x, [start], [stop], [d.axis(x.rank)], [stride])


@step
def join(g, d, x):
    return g("Concat", x, d.one(x, *g.floats), axis=d.axis(x.rank))


@step
def gather(g, d, x):
    return g("Gather", x, np.int64(d.one(0, -1, [0, -1, 0], [[1], [0]])), axis=d.axis(x.rank))


@step
def grow(g, d, x):
    if d.flag():
        return g("Pad", x, d.ints(2 * x.rank, 0, 1), mode=d.one("constant", "edge", "wrap"))
    if d.flag():
        return g("Tile", x, d.ints(x.rank, 1, 2))
    return g("Expand", x, g("Shape", d.one(*g.floats)))


@step
def reduce(g, d, x):
    operator = d.one("ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceL2")
    return g(operator, x, d.axes(x.rank), keepdims=d.flag(), exact=operator[6:] in ("Max", "Min"))


@step
def along_an_axis(g, d, x):
    if d.flag():
        return g("CumSum", x, np.int64(d.axis(x.rank)), reverse=d.flag(), exclusive=d.flag())
    return g(d.one("Softmax", "LogSoftmax"), x, axis=d.axis(x.rank), exact=False)


@step
def normalise(g, d, x):
    return g("LayerNormalization", x, *d.floats(2, x.fixed(-1)), epsilon=0.1, exact=False)


@step
def product(g, d, x):
    if d.flag():
        return g("MatMul", x, d.floats(x.fixed(-1), d.int(1, 4)), exact=False)
    _need(x.rank > 1)
    swapped = g("Transpose", x, perm=[*range(x.rank - 2), x.rank - 1, x.rank - 2])
    return g("MatMul", x, swapped, exact=False)


@step
def window(g, d, x):
    _need(x.rank in (3, 4))
    count, operator = x.rank - 2, d.one("Conv", "Conv", "ConvTranspose", "MaxPool", "AveragePool")
    kernel = d.ints(count, 2, 3)
    padding = d.one({"auto_pad": d.one("SAME_UPPER", "SAME_LOWER")}, {"pads": [1] * 2 * count})
    attributes = {"kernel_shape": kernel, "strides": d.ints(count, 1, 2), **padding}
    if "Pool" in operator:
        return g(operator, x, exact=operator == "MaxPool", **attributes)
    channels = x.fixed(1)
    group = d.one(1, channels)
    w = d.floats(channels, channels // group, *kernel, low=-0.5, high=0.5)
    return g(operator, x, w, d.floats(channels), group=group, exact=False, **attributes)


@step
def resize(g, d, x):
    _need(x.rank == 4)
    request = d.one([np.float32([2, d.int(1, 3)])], [None, d.ints(2, 2, 7)])
    position = d.one("half_pixel", "asymmetric", "align_corners")
    attributes = {"mode": d.one("linear", "nearest"), "coordinate_transformation_mode": position}
    return g("Resize", x, None, *request, axes=[2, 3], exact=False, **attributes)
