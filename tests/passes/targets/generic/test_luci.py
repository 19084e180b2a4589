import numpy as np
import pytest
from support.flat import operators, run_file, written
from support.graphs import assert_close, f32, model_of, random_inputs, tensor, weights

import lowerpy
from lowerpy.ir import DType, Quantization, build, ops
from lowerpy.ir.ops import ReduceFunc

pytestmark = pytest.mark.filterwarnings("ignore:.*will not run")

# By the operator that luci would refuse or misread: a function of x [3, 4] and two small numbers.
FORMS = {
    "SLICE": lambda x, n: ops.TensorSlice()(x, n - 1, build.ints([1, 2])),
    "TILE": lambda x, n: ops.TensorTile()(x, n),
    "MIRROR_PAD": lambda x, n: ops.TensorMirrorPad("symmetric")(x, ops.TensorStack(0)(n, n)),
    "REDUCE_ALL": lambda x, n: ops.Reduce(ReduceFunc.ALL, (1,))(build.less(x, 1)),
    "EMBEDDING_LOOKUP": lambda x, n: ops.EmbeddingLookup()(n, weights(4, 2)),
    "UNSORTED_SEGMENT_SUM": lambda x, n: ops.UnsortedSegmentSum()(weights(2), n, build.ints(4)),
    "RFFT2D": lambda x, n: build.cast(ops.RFFT2D()(x, build.ints([4, 4])), DType.FLOAT32),
}


def converted(model, folder, **options):
    (folder / "source.tflite").write_bytes(source := written(model))
    done = lowerpy.convert(
        folder / "source.tflite", folder / "a.tflite", target="generic", **options
    )
    arrays, content = random_inputs(model), done.destination.read_bytes()
    assert_close(run_file(content, arrays), run_file(source, arrays))
    return done.will_not_run, content


@pytest.mark.parametrize("builtin", FORMS)
def test_what_luci_lacks_is_rewritten_or_with_no_optimize_announced(tmp_path, builtin):
    inputs = f32(3, 4), tensor(DType.INT32, 2)
    model = model_of(inputs, [FORMS[builtin](*inputs)])
    for optimize in (True, False):
        reasons, content = converted(model, tmp_path, optimize=optimize)
        assert (builtin in operators(content).split()) == bool(reasons) == (not optimize)


def test_luci_gets_no_int8_maximum_and_no_batched_gather(tmp_path):
    a, b = (tensor(DType.INT8, 2, 4, quant=Quantization(0.1)) for _ in "ab")
    y = ops.TensorGather(1, 1)(ops.EltwiseMax()(a, b), build.ints(np.eye(2)))
    reasons, _ = converted(model_of([a, b], [y]), tmp_path)
    nodes = {node.op.name: node for node in lowerpy.load(tmp_path / "a.tflite").main.nodes}
    assert not reasons
    assert nodes["EltwiseMax"].output.dtype is DType.UINT8
    assert not nodes["TensorGather"].op.batch_dims
