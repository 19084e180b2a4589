"""The page, in a real browser."""

import itertools
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright
from support.graphs import f32, model_of
from support.samples import AWKWARD, MODELS, awkward_model, loop_model, residual_chain

import lowerpy


@pytest.fixture(scope="module")
def browser():
    found = next(
        filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None
    )
    if not found:
        pytest.skip("no Chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=found)


@pytest.fixture
def opened(browser, tmp_path):
    """Opens a model's page, and checks afterwards that it raised nothing and fetched nothing."""
    page, path, errors, requests = browser.new_page(), tmp_path / "graph.html", [], []
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda message: errors.append(message.text))
    page.on("request", lambda request: requests.append(request.url))

    def open_page(model):
        lowerpy.dump(model, path)
        page.goto(path.as_uri())
        expect(page.locator(".node").first).to_be_visible()
        return page

    yield open_page
    page.close()
    assert (errors, requests) == ([], [path.as_uri()])


def settled_box(page, locator):
    page.evaluate("new Promise(requestAnimationFrame)")
    return locator.bounding_box()


def test_click_pan_and_zoom(opened):
    page = opened(MODELS / "cnn_int8.tflite")
    expect(page.locator(".shape").first).to_have_text("1\u00d732\u00d732\u00d73")
    conv = page.locator(".node", has_text="Conv2D").first
    conv.click()
    expect(page.locator("#details h2")).to_have_text("Conv2D")
    expect(page.locator("#details")).to_contain_text("scales on axis 0")

    before = settled_box(page, conv)
    page.mouse.move(100, 200)
    page.mouse.down()
    page.mouse.move(160, 230)
    page.mouse.up()
    moved = settled_box(page, conv)
    assert (moved["x"] - before["x"], moved["y"] - before["y"]) == pytest.approx((60, 30), abs=0.1)
    expect(page.locator("#details h2")).to_have_text("Conv2D")
    page.keyboard.press("-")
    assert settled_box(page, conv)["width"] == pytest.approx(before["width"] / 1.5, abs=1)


def test_search_reaches_into_subgraphs(opened):
    page = opened(loop_model())
    page.keyboard.press("/")
    page.keyboard.type("eltwise")
    expect(page.locator("#count")).to_have_text("1 of 2")
    page.keyboard.press("Enter")
    expect(page.locator("#details h2")).to_have_text("EltwiseAdd")
    expect(page.locator("#graphs")).to_have_value("body")
    page.fill("#search", "nothing like it")
    expect(page.locator("#count")).to_have_text("no match")


def test_names_stay_text(opened):
    page = opened(awkward_model())
    page.locator(".node.foreign").click()
    assert page.locator("#details h2").text_content() == AWKWARD
    assert page.locator("img").count() == 0 and page.evaluate("window.ran") is None


def test_three_thousand_nodes(opened):
    page = opened(residual_chain(1000))
    page.fill("#search", "tanh987")
    expect(page.locator(".node", has_text="tanh987")).to_be_in_viewport()
    assert page.locator(".node").count() < 50
    assert (
        len(page.locator(".wire").first.get_attribute("d")) < 10_000
    )  # Though 2,000 edges pass by.
    page.click("#fit")
    expect(page.locator(".far .band").first).to_be_in_viewport(ratio=1)
    assert page.locator("#scene *").count() < 20


def test_no_nodes_overlap_and_edges_run_downwards(opened):
    page = opened(MODELS / "attention.onnx")
    boxes = page.evaluate("shown.nodes.map(node => [node.x, node.y, node.width, node.height])")
    for (x, y, width, height), (
        other_x,
        other_y,
        other_width,
        other_height,
    ) in itertools.combinations(boxes, 2):
        assert (
            abs(x - other_x) > (width + other_width) / 2
            or abs(y - other_y) > (height + other_height) / 2
        )
    for heights in page.evaluate("shown.wires.map(wire => wire.points.map(([x, y]) => y))"):
        assert heights == sorted(heights)


def test_a_model_without_operators(opened):
    x = f32(1)
    expect(opened(model_of([x], [x])).locator(".node")).to_have_count(2)
