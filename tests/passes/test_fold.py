import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.graphs import f32, model_of, op_names, rewritten, tensor, weights

from lowerpy import Unsupported
from lowerpy.ir import DType, Graph, Quantization, build, constant, constants, ops
from lowerpy.passes import fold, targets
from lowerpy.passes.manager import Context, run_passes

INT8 = Quantization(0.5, 3)


def folded(inputs, outputs):
    """The model after folding, for graphs that must not be run."""
    run_passes(model := model_of(inputs, outputs), [fold.FOLD], Context(targets.get("litert")))
    return model


def test_a_chain_of_constants_becomes_one():
    x = f32(40, 30)
    assert (
        rewritten(fold.FOLD, [x], [x + ops.Tanh()(build.transpose(weights(30, 40) * 2, (1, 0)))])
        == "EltwiseAdd"
    )


def test_a_transposed_weight_stays_a_view():
    x, w = f32(1, 400, 300), weights(300, 400)
    model = folded([x], [x + build.unsqueeze(build.transpose(w, (1, 0)), [0])])
    assert np.shares_memory(model.main.nodes[0].inputs[1].data, w.data)


def test_what_would_grow_the_file_is_left():
    x = f32(200, 200)
    assert (
        rewritten(fold.FOLD, [x], [x + weights(200, 1) * weights(200)]) == "EltwiseMul EltwiseAdd"
    )


def test_what_grows_and_shrinks_again_is_folded():
    x = f32(200, 1)
    table = build.reduce(ops.ReduceFunc.SUM, ops.Tanh()(weights(200, 1) * weights(200)), [1])
    assert rewritten(fold.FOLD, [x], [x + table]) == "EltwiseAdd"


def test_a_large_model_may_grow_by_a_little():
    x = f32(50, 1000)
    y = ops.FullyConnected()(x, weights(50, 1000)) + weights(50, 1) * weights(50)
    assert (
        rewritten(fold.FOLD, [x], [y, x * weights(10, 50, 1000)])
        == "FullyConnected EltwiseAdd EltwiseMul"
    )


def test_quantized_weights_are_rearranged_but_never_computed_with():
    x, w = f32(3, 2), constant(np.arange(6).reshape(2, 3), DType.INT8, INT8)
    y = x + ops.Dequantize()(ops.ReLU()(build.transpose(w, (1, 0))))
    assert rewritten(fold.FOLD, [x], [y]) == "ReLU Dequantize EltwiseAdd"


@pytest.mark.parametrize(("size", "expected"), [(64, "EltwiseAdd"), (129, "Dequantize EltwiseAdd")])
def test_half_floats_stay_halves_unless_they_are_few(size, expected):
    x, halves = f32(size), constant(weights(size).data, DType.FLOAT16)
    assert rewritten(fold.FOLD, [x], [x + ops.Dequantize()(halves)]) == expected


def test_a_constant_condition_picks_its_branch():
    x, a, b = f32(2), f32(2), f32(2)
    (y,) = ops.If(Graph([a], [ops.Tanh()(a)]), Graph([b], [ops.ReLU()(b)])).results(
        constant(False), x
    )
    assert rewritten(fold.FOLD, [x], [y]) == "ReLU"


def test_an_endless_loop_is_not_run():
    a, b = f32(2), f32(2)
    loop = ops.While(Graph([a], [constant(True)]), Graph([b], [b + 1]))
    assert op_names(folded([], loop.results(weights(2)))) == "While"


def test_dead_code_goes_but_effects_stay():
    x, handle = f32(2), ops.VariableHandle("", "v")()
    nodes = [ops.Tanh().node(x), handle.node, ops.AssignVariable().node(handle, x)]
    model = model_of([x], [x])
    model.main.nodes = nodes
    run_passes(model, [fold.REMOVE_DEAD_CODE], Context(targets.get("litert")))
    assert op_names(model) == "VariableHandle AssignVariable"


@pytest.mark.parametrize(
    ("first", "second", "count"),
    [
        pytest.param(lambda x, y: x + 2, lambda x, y: x + 2, 1, id="equal constants"),
        pytest.param(lambda x, y: x * y, lambda x, y: y * x, 1, id="commuted"),
        pytest.param(lambda x, y: x - y, lambda x, y: y - x, 2, id="not commutative"),
        pytest.param(lambda x, y: x + 2, lambda x, y: x + 3, 2, id="other constants"),
    ],
)
def test_equal_expressions_are_merged(first, second, count):
    x, y = f32(3), f32(3)
    left = rewritten(fold.MERGE_COMMON, [x, y], [build.concat([first(x, y), second(x, y)], 0)])
    assert len(left.split()) == count + 1


def test_results_of_other_scales_are_not_merged():
    x = tensor(DType.INT8, 4, quant=INT8)
    other = x.type.with_dtype(DType.INT8, Quantization(0.1))
    assert (
        rewritten(fold.MERGE_COMMON, [x], [ops.ReLU()(x), ops.ReLU()(x, like=other)]) == "ReLU ReLU"
    )


def test_terabytes_are_never_computed():
    vast = constant(np.broadcast_to(np.float32(1), (2**20, 2**20)))
    y = ops.Tanh()(vast)
    assert op_names(folded([], [y])) == "Tanh"
    with pytest.raises(Unsupported, match=r"4,096\.0 GiB are past the limit of 4 GiB"):
        fold.evaluate_ahead(y.node)


@pytest.mark.parametrize("budget", [0, 2**30])
@pytest.mark.parametrize("shape", [(300, 200), (1, 2, 30_000)])
def test_constants_are_the_same_in_blocks_and_in_files(monkeypatch, budget, shape):
    monkeypatch.setattr(constants, "BLOCK", 7000)
    monkeypatch.setattr(constants, "MEMORY_BUDGET", budget)
    w, x = weights(*shape), f32(60_000)
    rearranged = build.reshape(build.move_axis(w * weights(shape[-1]), 0, -1), [60_000])
    assert rewritten(fold.FOLD, [x], [x + rearranged], tolerance=0) == "EltwiseAdd"
    scales = Quantization(np.linspace(1, 2, shape[-1]), 1, axis=len(shape) - 1)
    stored = constant(w.data * 100, DType.INT8, scales)
    (real,) = fold.evaluate_ahead(ops.Dequantize().node(stored))
    np.testing.assert_array_equal(real, scales.dequantize(stored.data))


@pytest.mark.skipif(
    sys.platform != "linux", reason="RLIMIT_DATA counts anonymous memory only on Linux"
)
def test_computed_constants_do_not_pile_up_in_memory():
    """600 MB of results, one of them 400 MB, under a cap of 350 MB."""
    script = """if True:
        import resource
        import numpy as np
        from lowerpy.ir import Graph, constant
        from lowerpy.passes import fold
        resource.setrlimit(resource.RLIMIT_DATA, (350_000_000, 350_000_000))
        sizes = [100_000_000] + [250_000] * 200
        filled = [np.broadcast_to(np.float32(n), size) for n, size in enumerate(sizes)]
        graph = Graph([], [constant(data) * 2 for data in filled])
        fold.fold(graph, None)
        assert [y.data[-1] for y in graph.outputs] == list(range(0, 402, 2))
    """
    subprocess.run([sys.executable, "-c", script], check=True, env={"OPENBLAS_NUM_THREADS": "1"})


def test_threads_do_not_mix_up_their_constants(monkeypatch):
    monkeypatch.setattr(constants, "BLOCK", 1000)
    monkeypatch.setattr(constants, "MEMORY_BUDGET", 0)
    in_step = threading.Barrier(2, timeout=30)

    def taking_turns(part):
        in_step.wait()
        return part

    def compute(number):
        return constants.computed(taking_turns, np.broadcast_to(np.float32(number), 50_000))

    with ThreadPoolExecutor(2) as pool:
        assert [set(array.tolist()) for array in pool.map(compute, (1, 2))] == [{1}, {2}]
