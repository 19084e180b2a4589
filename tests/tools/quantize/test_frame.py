import json

import numpy as np
import pytest
from support.graphs import f32, model_of, weights
from support.quantizing import MODELS, named, quantized, samples
from support.samples import MODELS as FILES, cli

import lowerpy
from lowerpy.ir import constant, ops


@pytest.fixture
def out(tmp_path):
    return tmp_path / "model.tflite"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"quantize": "int8"}, "needs real samples.*--data"),
        ({"quantize": "mixed"}, "needs real samples"),
        ({"quantize": "int9"}, "takes int8, mixed"),
        ({"quantize": "w8", "min_sqnr": 20}, "needs samples to measure on"),
        ({"quantize": "w8", "save_ranges": "r.json"}, "has no ranges"),
        ({"min_sqnr": 20}, "need a mode"),
    ],
)
def test_requests_that_cannot_be_met(options, message, out):
    with pytest.raises(lowerpy.InvalidInput, match=message):
        lowerpy.convert(FILES / "cnn.tflite", out, **options)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda x, n: x * np.nan if n == 2 else x, r"2\.npy: it has NaN"),
        (lambda x, n: x[:, :5] if n == 2 else x, r"2\.npy: "),
        (lambda x, n: np.ones_like(x), r"0\.npy: all 4 samples are alike"),
    ],
)
def test_bad_samples_are_named(spoil, message, out, tmp_path):
    model = MODELS["relu"]()
    for number, (x,) in enumerate(samples(model, 4)):
        np.save(tmp_path / f"{number}.npy", spoil(x, number))
    with pytest.raises(lowerpy.InvalidInput, match=message):
        quantized(model, out, data=tmp_path)
    assert not out.exists()


@pytest.mark.parametrize("mode", ["int8", "mixed"])
def test_same_inputs_give_same_bytes_even_from_a_stream(mode, out, tmp_path):
    model, options = MODELS["residual"](), {"min_sqnr": 42} if mode == "mixed" else {}
    quantized(model, out, mode, **options)
    quantized(model, again := tmp_path / "again.tflite", mode, data=iter(samples(model)), **options)
    assert out.read_bytes() == again.read_bytes()


def test_scores_are_on_samples_held_back(out):
    model = MODELS["relu"]()
    data = samples(model, 5)
    data[2][0] *= 50
    report = quantized(model, out, data=data).quantization
    assert (report.calibrated_on, report.held_back) == (4, 1)
    assert report.sqnr < 10 and "--quantize mixed" in report.warnings[0]
    assert "calibration data itself" in quantized(model, out, data=data[:1]).quantization.lines()[0]


@pytest.mark.parametrize("name", ["hard-swish", "attention"])
def test_saved_ranges_give_the_same_file(name, out, tmp_path):
    model, ranges = MODELS[name](), tmp_path / "ranges.json"
    quantized(model, out, save_ranges=ranges)
    quantized(model, again := tmp_path / "again.tflite", ranges=ranges)
    assert out.read_bytes() == again.read_bytes()


def test_edited_ranges_are_used_without_data(out, tmp_path):
    model, path = MODELS["relu"](), tmp_path / "ranges.json"
    quantized(model, out, save_ranges=path)
    saved = json.loads(path.read_text())
    saved["ranges"]["head"] = {"min": -51, "max": 204}
    path.write_text(json.dumps(saved))
    quantized(model, out, ranges=path, data=None)
    quant = lowerpy.load(out).main.outputs[0].node.inputs[0].quant
    assert (quant.scale.item(), quant.zero_point.item()) == (1, -77)
    for change, message in [
        ({"version": 2}, "version 2"),
        ({"ranges": {"tail": {"min": 0, "max": 1}}}, "no tensor 'tail'"),
        ({"ranges": {"head": {"min": 2, "max": 1}}}, "'head': min is above max"),
        ({"ranges": {"head": {"min": "low"}}}, "'head': expected a finite min and max"),
        ({"factors": {"head": [1, 2]}}, "expected 4 numbers"),
    ]:
        path.write_text(json.dumps(saved | change))
        with pytest.raises(lowerpy.InvalidInput, match=message):
            quantized(model, out, ranges=path, data=None)


def test_a_weights_mode_that_falls_short_names_the_layer(out):
    x, ternary = f32(2, 64), np.sign(weights(64, 64).data)
    y = named(
        ops.FullyConnected()(ops.FullyConnected()(x, constant(ternary)), weights(64, 64)), "fine"
    )
    with pytest.raises(lowerpy.Unsupported, match=r"w4 reaches .* from 'fine'"):
        quantized(model_of([x], [y]), out, "w4", min_sqnr=60)
    assert not out.exists()


def test_a_quantized_source_stays_as_it_is(out):
    model = lowerpy.load(FILES / "cnn_int8.tflite")
    done = quantized(model, out)
    assert done.quantization.sqnr > 60
    assert any("no float layer" in note for note in done.notes)


def test_from_pictures_on_the_command_line(out, tmp_path):
    from PIL import Image

    random = np.random.default_rng(0)
    for number in range(10):
        Image.fromarray(random.integers(0, 256, (40, 48, 3), np.uint8)).save(
            tmp_path / f"{number}.png"
        )
    options = ["--quantize", "int8", "--data", tmp_path, "--mean", "127.5", "--std", "127.5"]
    printed = cli("convert", FILES / "cnn.onnx", out, *options).output
    assert "quantized to int8 with 8 samples; on 2 others" in printed
    assert "probabilities: SQNR" in printed and "in float: 1 Softmax" in printed


def test_migrate_quantizes_again_when_the_data_changes(tmp_path):
    model, (zoo, out, data) = MODELS["relu"](), (tmp_path / name for name in ("zoo", "out", "data"))
    lowerpy.convert(model, zoo / "a.tflite")
    data.mkdir()
    statuses = []
    for count in (6, 0, 8):
        for number, (x,) in enumerate(samples(model, count)):
            np.save(data / f"{number}.npy", x)
        (outcome,) = lowerpy.migrate(zoo, out, quantize="int8", data=data).outcomes
        statuses.append(outcome.status)
    assert statuses == ["converted", "up to date", "converted"]
    assert "quantized to int8 with 7 samples; on 1 others:" in outcome.notes
    assert any(x.quant for x in lowerpy.load(out / "a.circle").main.values())
    with pytest.raises(lowerpy.InvalidInput, match="needs real samples"):
        lowerpy.migrate(zoo, out, quantize="int8")
