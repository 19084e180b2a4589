"""Deep and large models, made with ONNX's own library."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

WIDTH = 4096  # A square layer of this width is 67 MB.


def _save(path, nodes, weights, shape):
    ends = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)
        for name in ("t0", nodes[-1].output[0])
    )
    graph = helper.make_graph(nodes, path.stem, *([end] for end in ends), weights)
    onnx.save(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), path
    )
    return path


def deep(path, count):
    """`count` nodes in residual blocks of convolution, activation and addition, each with weights
    of its own.
    """
    random, nodes, weights = np.random.default_rng(0), [], []
    for i in range(0, count, 4):
        weights.append(
            numpy_helper.from_array(random.normal(0, 0.3, (4, 4, 1, 1)).astype(np.float32), f"w{i}")
        )
        nodes += [
            helper.make_node("Conv", [f"t{i}", f"w{i}"], [f"t{i + 1}"]),
            helper.make_node("Sigmoid", [f"t{i + 1}"], [f"t{i + 2}"]),
            helper.make_node("Sub", [f"t{i}", f"t{i + 2}"], [f"t{i + 3}"]),
            helper.make_node("Tanh", [f"t{i + 3}"], [f"t{i + 4}"]),
        ]
    return _save(path, nodes, weights, [1, 4, 3, 3])


def large(path, size, external):
    """Dense layers of about `size` bytes in all, with the weights inside the file or beside it."""
    random, nodes, weights = np.random.default_rng(0), [], []
    base = random.normal(0, WIDTH**-0.5, (WIDTH, WIDTH)).astype(np.float32)
    data = path.with_suffix(".data")
    with open(data, "wb") as file:
        for layer in range(round(size / base.nbytes)):
            i, matrix = (
                3 * layer,
                np.roll(base, layer),
            )  # Each differs, so that none can be stored once.
            weights.append(
                numpy_helper.from_array(random.normal(0, 0.1, WIDTH).astype(np.float32), f"b{i}")
            )
            if external:
                weights.append(
                    TensorProto(name=f"w{i}", dims=matrix.shape, data_type=TensorProto.FLOAT)
                )
                weights[-1].data_location = TensorProto.EXTERNAL
                for key, value in {
                    "location": data.name,
                    "offset": file.tell(),
                    "length": base.nbytes,
                }.items():
                    weights[-1].external_data.add(key=key, value=str(value))
                matrix.tofile(file)
            else:
                weights.append(numpy_helper.from_array(matrix, f"w{i}"))
            nodes += [
                helper.make_node("MatMul", [f"t{i}", f"w{i}"], [f"t{i + 1}"]),
                helper.make_node("Add", [f"t{i + 1}", f"b{i}"], [f"t{i + 2}"]),
                helper.make_node("Tanh", [f"t{i + 2}"], [f"t{i + 3}"]),
            ]
    return _save(path, nodes, weights, [1, WIDTH])
