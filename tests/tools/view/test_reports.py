"""Colours, marks and paired graphs, and the commands that write them."""

import json
import tempfile
import webbrowser

import numpy as np
import pytest
from playwright.sync_api import expect
from support.graphs import f32, model_of
from support.samples import AWKWARD, MODELS, awkward_model, cli, named, write_unsupported_onnx

import lowerpy
from lowerpy import ops


def column(page, heading):
    at = page.locator("#table th").all_text_contents().index(heading)
    return page.locator(f"#table td:nth-child({at + 1})").all_text_contents()


def hottest(page):
    return page.locator(".pane").first.locator(".node.heat4 > title").all_text_contents()


def test_colouring_and_sorting_by_cost(opened):
    page = opened(MODELS / "cnn.onnx")
    page.click("#list")
    page.select_option("#colour", "Colour: Multiply-adds")
    page.click("#fit")
    expect(page.locator(".node.heat4 > title")).to_have_text(["stem_sums"])
    assert column(page, "Multiply-adds")[:4] == ["55.3 k", "18.4 k", "16.4 k", "80"]
    page.locator("#table").get_by_role("button", name="Weight bytes").click()
    assert column(page, "Layer")[:2] == ["stem_sums", "logits"]
    page.keyboard.press("Enter")
    assert column(page, "Layer")[-2:] == ["logits", "stem_sums"]
    page.locator("#table tr", has_text="logits").click()
    expect(page.locator("#details h2")).to_have_text("Gemm")


@pytest.mark.parametrize("runtime", ["numpy", "onnxruntime"])
def test_profile_report(opened, tmp_path, runtime):
    options = "--runtime", runtime, "--calls", 2, "--json", "--report", tmp_path / "page.html"
    layers = json.loads(cli("profile", MODELS / "cnn.onnx", *options).stdout)["layers"]
    page = opened()
    expect(page.locator("#colour")).to_have_value("Colour: Time")
    names = column(page, "Layer")
    placed = page.evaluate("sum(operatorsOf(state.pane.graph).map(state.measure.of))")
    assert placed == pytest.approx(
        sum(layer["seconds"] for layer in layers if layer["name"] in names)
    )
    assert placed > 0


def test_verify_report_points_at_the_wrong_layer(opened, tmp_path):
    x = named(f32(1, 8), "x")
    for name, factor in (("right", 2), ("wrong", 3)):
        y = named(ops.Tanh()(named(named(ops.Sigmoid()(x), "first") * factor, "scaled")), "y")
        lowerpy.save(model_of([x], [y]), tmp_path / f"{name}.tflite")
    files = tmp_path / "right.tflite", tmp_path / "wrong.tflite"
    assert cli("verify", *files, "--report", tmp_path / "page.html").exit_code == 1
    page = opened()
    assert hottest(page) == ["scaled"]
    assert column(page, "Error (SQNR)")[0] == "6.0 dB"  # An error of half the signal.
    assert column(page, "Mark") == ["first to differ", "", ""]


@pytest.mark.parametrize(("name", "options"), [("q.tflite", ["--verify"]), ("q.cc", [])])
def test_quantizing_report(opened, tmp_path, name, options):
    np.save(tmp_path / "x.npy", np.random.default_rng(0).random((8, 32, 32, 3), np.float32))
    options = [*options, "--quantize", "int8", "--data", tmp_path / "x.npy", "--json"]
    files = MODELS / "cnn.tflite", tmp_path / name
    done = cli("convert", *files, *options, "--report", tmp_path / "page.html")
    damage = json.loads(done.stdout)["quantization"]["damage"]
    page, worst = opened(), next(iter(damage))
    assert column(page, "Layer")[0] == worst
    share = f"{damage[worst] / sum(damage.values()):.1%}"
    assert column(page, "Quantization noise")[0] == share
    page.fill("#search", "depthwise")
    page.keyboard.press("Escape")
    assert page.evaluate("state.panes[1].linked.map(card => card.operator)") == [
        "DEPTHWISE_CONV_2D"
    ]
    page.keyboard.press("o")
    assert column(page, "Quantization noise")[0] == share
    assert page.locator("th", has_text="SQNR").count() == ("--verify" in options)


def test_a_layer_leads_to_what_it_became_and_back(opened):
    page = opened(MODELS / "cnn.onnx", target="litert")
    linked = "state.panes.flatMap(pane => pane.linked).map(card => card.title)"
    page.fill("#search", "depthwise_sums")
    assert page.evaluate(linked) == ["DEPTHWISE_CONV_2D + RELU6"]
    page.locator("#details").get_by_role("button", name="DEPTHWISE_CONV_2D").click()
    assert page.evaluate(linked) == ["Conv", "Clip"]
    expect(page.locator(".pane").first.locator(".outline.linked")).to_be_in_viewport()


def test_marks_for_a_target(opened):
    x = y = named(f32(1, 8), "x")
    y = named(ops.Mish()(ops.Tanh()(y)), "mish")
    for at in range(12):  # More than a message names.
        y = named(ops.Opaque("Mine", (x.type,), b"", custom=True)(y), f"mine{at}")
    page = opened(model_of([x], [y]), target="litert")
    page.keyboard.press("t")
    assert column(page, "Mark") == ["", "rewritten", *["will not run"] * 12]
    page.fill("#search", "mine11")
    expect(page.locator("#details .mark")).to_contain_text("Will not run on litert")
    expect(page.locator(".refused .badge").last).to_be_in_viewport()


def test_a_model_that_does_not_convert_is_marked(opened, tmp_path):
    write_unsupported_onnx(tmp_path / "odd.onnx")
    page = opened(tmp_path / "odd.onnx", target="onert")
    page.keyboard.press("t")
    assert column(page, "Mark") == ["", "will not run", ""]
    assert page.locator(".pane").count() == 1


def test_viewing_does_not_change_the_model():
    x = f32(2)
    model = model_of([x], [ops.Tanh()(ops.Mish()(x))])
    before = str(model)
    lowerpy.view(model, target="litert")
    assert str(model) == before and not any(node.origin for node in model.all_nodes())


def test_a_model_draws_itself_in_a_notebook(opened, tmp_path):
    cell = '<!doctype html><meta charset="utf-8">' + awkward_model()._repr_html_()
    (tmp_path / "page.html").write_text(cell, "utf-8")
    page = opened()
    frame = page.frame_locator("iframe")
    frame.locator(".node.foreign").click()
    assert frame.locator("#details h2").text_content() == AWKWARD
    assert page.locator("img").count() + frame.locator("img").count() == 0


def test_the_view_command(tmp_path, monkeypatch):
    asked = []
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(webbrowser, "open", asked.append)
    shown = cli("view", MODELS / "cnn.onnx")
    (path,) = tmp_path.glob("*/*.html")
    assert asked == [path.as_uri()] and str(path) in shown.stdout and "no browser" in shown.stderr
    assert cli("view", MODELS / "cnn.onnx", "-o", tmp_path / "kept.html").exit_code == 0
    assert len(asked) == 1 and (tmp_path / "kept.html").read_bytes() == path.read_bytes()


def test_a_report_cannot_take_a_models_place(tmp_path):
    out = tmp_path / "out.tflite"
    refused = cli("convert", MODELS / "cnn.onnx", out, "--report", out)
    assert refused.exit_code == 2 and ".html" in refused.stderr and not out.exists()
