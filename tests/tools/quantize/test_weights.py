import numpy as np
import pytest
from support.graphs import assert_close, f32, interpret, model_of, tensor

import lowerpy
from lowerpy.errors import Unsupported
from lowerpy.ir import DType, Graph, Model, Signature, build, constant, ops
from lowerpy.passes.quantization import narrow
from lowerpy.tools.quantize.weights import modes
from lowerpy.tools.quantize.weights.rounding import Rounder

WORDS = 512
SUFFIXES = {"litert": ".tflite", "onert": ".circle"}


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype(np.float32)


def dense(x, w, bias=None, **attributes):
    return ops.FullyConnected(keep_dims=True, **attributes)(x, constant(w), bias)


def language_model(width=96):
    """A tied table, of which one copy is transposed, and a norm with an outlying channel."""
    ids, table = tensor(DType.INT64, None, None), normal(WORDS, width)
    x = ops.TensorGather()(constant(table), ids)
    gains = np.where(np.arange(width) == 5, 40, 1).astype(np.float32)
    up = normal(2 * width, width) / gains / 10
    h = dense(ops.Standardize((2,), 1e-5)(x) * gains + gains, up, constant(normal(2 * width)))
    x = x + dense(ops.ReLU()(h), normal(width, 2 * width) / 10)
    return model_of([ids], [ops.MatMul()(x, constant(table.T.copy()))])


def sentences(count, seed=0):
    random = np.random.default_rng(seed)
    return [[random.integers(0, WORDS, (1, 20 + at))] for at in range(count)]


def sqnr(model, path, runtime, arrays):
    found = lowerpy.run(path, arrays, runtime=runtime).values()
    return min(
        10 * np.log10(np.sum(np.square(want)) / np.sum(np.square(got - want)))
        for got, want in zip(found, interpret(model, arrays), strict=True)
    )


@pytest.mark.parametrize("runtime", SUFFIXES)
@pytest.mark.parametrize(("mode", "share", "least"), [("w8", 0.33, 35), ("w4", 0.19, 17)])
def test_tied_weights_are_one_narrow_buffer(mode, share, least, runtime, tmp_path):
    model, path = language_model(), tmp_path / f"model{SUFFIXES[runtime]}"
    done = lowerpy.convert(model, path, quantize=mode, data=sentences(20), verify_each=True)
    assert done.size < share * 4 * (WORDS * 96 + 4 * 96 * 96) + 10_000
    assert not done.will_not_run
    measured = sqnr(model, path, runtime, [np.arange(WORDS).reshape(8, -1)])
    assert measured > least
    assert abs(done.quantization.sqnr - measured) < 1.5


@pytest.mark.parametrize("runtime", SUFFIXES)
def test_ragged_width_and_outlying_gain_without_data(runtime, tmp_path):
    model, path = language_model(width=75), tmp_path / f"model{SUFFIXES[runtime]}"
    lowerpy.convert(model, path, quantize="w4", verify_each=True)
    assert sqnr(model, path, runtime, sentences(1)[0]) > 20


def correlated(rows, seed):
    return normal(rows, 8, seed=seed) @ normal(8, 64) + normal(rows, 64, seed=seed) / 10 + 3


def test_data_helps_and_gives_the_same_bytes_in_any_number_of_passes(tmp_path, monkeypatch):
    x = f32(None, 64)
    model = model_of([x], [dense(dense(x, normal(64, 64)), normal(32, 64))])
    data = [[correlated(64, seed)] for seed in range(10)]
    blind, informed, again = (tmp_path / f"{name}.tflite" for name in "abc")
    lowerpy.convert(model, blind, quantize="w4")
    lowerpy.convert(model, informed, quantize="w4", data=data)
    unseen = [correlated(64, 99)]
    assert sqnr(model, informed, "litert", unseen) > sqnr(model, blind, "litert", unseen) + 10
    monkeypatch.setattr(modes, "_STATISTICS_BYTES", 1)
    lowerpy.convert(model, again, quantize="w4", data=data)
    assert again.read_bytes() == informed.read_bytes()


@pytest.mark.parametrize("form", [narrow.NIBBLE_BLOCKS, narrow.Form(DType.GGML_Q4_0, 32)])
def test_scale_search_beats_the_largest_weight_scale(form):
    w, ones = normal(64, 64), np.ones(64, np.float32)
    stored = form.stored(*Rounder(form, ones).rounded(w, ones))
    steps = np.abs(w).reshape(-1, 32).max(1).repeat(32).reshape(w.shape) / 7
    plain = np.sum(np.square(np.rint(w / steps) * steps - w))
    assert np.sum(np.square(stored.quant.dequantize(stored.data) - w)) < 0.85 * plain


@pytest.mark.parametrize("runtime", SUFFIXES)
@pytest.mark.parametrize(("size", "data_size"), [(0, 1), (1e-12, 1), (1e3, 1e7), (1, 1e-8)])
def test_dead_channels_and_extreme_numbers(size, data_size, runtime, tmp_path):
    x, w = f32(4, 64), normal(32, 64) * np.float32(size)
    w[3], w[:, 32:] = 0, 0
    model, path = model_of([x], [dense(x, w)]), tmp_path / f"model{SUFFIXES[runtime]}"
    data = [[normal(4, 64, seed=seed) * (np.arange(64) > 7) * data_size] for seed in range(3)]
    lowerpy.convert(model, path, quantize="w4", data=data)
    (found,), (wanted,) = (
        lowerpy.run(path, data[0], runtime=runtime).values(),
        interpret(model, data[0]),
    )
    assert np.abs(found - wanted).max() <= 0.2 * np.abs(wanted).max()


@pytest.mark.parametrize("runtime", SUFFIXES)
def test_convolutions_get_bytes_and_corrected_biases(runtime, tmp_path):
    x = f32(1, 12, 12, 32)
    y = ops.DepthwiseConv2D()(
        ops.Conv2D()(x, constant(normal(64, 3, 3, 32))), constant(normal(1, 5, 5, 64))
    )
    model, path = model_of([x], [y]), tmp_path / f"model{SUFFIXES[runtime]}"
    data = [[normal(1, 12, 12, 32, seed=seed) + 20] for seed in range(4)]
    done = lowerpy.convert(model, path, quantize="w4", data=data, strict=True)
    assert done.size < 25_000
    assert any("has 8-bit weights" in note for note in done.notes)
    assert sqnr(model, path, runtime, data[0]) > 60


def test_signatures_and_branches_share_their_weights(tmp_path):
    w = normal(256, 128)

    def graph(rows):
        x = f32(rows, 128)
        return Graph([x], [dense(x, w)], output_names=["y"])

    flag, x = tensor(DType.BOOL, 1), f32(8, 128)
    branching = Graph([flag, x], ops.If(graph(8), graph(8)).results(flag, x), output_names=["y"])
    model = Model(branching, graph(1))
    model.signatures = [
        Signature("many", 0, {"flag": 0, "rows": 1}, {"y": 0}),
        Signature("one", 1, {"row": 0}, {"y": 0}),
    ]
    data = [{"flag": np.array([True]), "rows": normal(8, 128, seed=seed)} for seed in range(3)]
    path = tmp_path / "model.tflite"
    assert lowerpy.convert(model, path, quantize="w4", data=data).size < 0.8 * w.size
    assert sqnr(model, path, "litert", [np.array([False]), normal(8, 128, seed=9)]) > 17


@pytest.mark.parametrize("mode", ["w8", "float16"])
def test_masks_and_chosen_layers_stay_exact(mode, tmp_path):
    ids, x = tensor(DType.INT32, 3), f32(3, 64)
    mask = ops.TensorGather()(constant(np.triu(np.full((64, 64), -1e9, np.float32), 1)), ids)
    kept = dense(x, normal(64, 64))
    kept.name = "head"
    model, path = model_of([ids, x], [mask, kept]), tmp_path / "model.tflite"
    notes = lowerpy.convert(model, path, quantize=mode, keep_float=["head"]).notes
    assert sum("stays in float" in note for note in notes) == 2
    arrays = [np.arange(3, dtype=np.int32), normal(3, 64)]
    assert_close(
        lowerpy.run(path, arrays, runtime="litert").values(), interpret(model, arrays), 1e-6
    )


def test_table_of_whole_numbers_stays_exact(tmp_path):
    ids, table = tensor(DType.INT32, 3), np.arange(2048, dtype=np.float32).reshape(64, 32) + 5001
    model = model_of([ids], [build.cast(ops.TensorGather()(constant(table), ids), DType.INT32)])
    for mode in ("w8", "float16"):
        lowerpy.convert(model, tmp_path / "model.tflite", quantize=mode)
        (found,) = lowerpy.run(tmp_path / "model.tflite", [np.arange(3, dtype=np.int32)]).values()
        assert np.array_equal(found, table[:3])


def test_float16_halves_the_file_and_can_be_quantized_further(tmp_path):
    model, half, small = language_model(), tmp_path / "half.tflite", tmp_path / "small.tflite"
    count = WORDS * 96 + 4 * 96 * 96
    assert lowerpy.convert(model, half, quantize="float16").size < 2 * count + 10_000
    assert sqnr(model, half, "litert", sentences(1)[0]) > 60
    assert lowerpy.convert(half, small, quantize="w8").size < count + 30_000
    assert sqnr(model, small, "litert", sentences(1)[0]) > 30
    with pytest.raises(Unsupported, match="onert has no float16 weights"):
        lowerpy.convert(model, tmp_path / "half.circle", quantize="float16")
