"""Moving about the page, in a real browser."""

import itertools

import pytest
from playwright.sync_api import expect
from support.graphs import f32, model_of
from support.samples import AWKWARD, MODELS, awkward_model, loop_model, named, residual_chain

import lowerpy
from lowerpy import Graph, Model, constant, ops


def settled_box(page, locator):
    page.evaluate("new Promise(requestAnimationFrame)")
    return locator.bounding_box()


def test_click_pan_and_zoom(opened):
    page = opened(MODELS / "cnn_int8.tflite")
    expect(page.locator(".shape").first).to_have_text("1\u00d716\u00d716\u00d78")
    conv = page.locator(".node", has_text="CONV_2D").first
    conv.click()
    expect(page.locator("#details h2")).to_have_text("CONV_2D")
    expect(page.locator("#details")).to_contain_text("scales on axis 0")

    before = settled_box(page, conv)
    page.mouse.move(100, 200)
    page.mouse.down()
    page.mouse.move(160, 230)
    page.mouse.up()
    moved = settled_box(page, conv)
    assert (moved["x"] - before["x"], moved["y"] - before["y"]) == pytest.approx((60, 30), abs=0.1)
    expect(page.locator("#details h2")).to_have_text("CONV_2D")
    page.keyboard.press("-")
    assert settled_box(page, conv)["width"] == pytest.approx(before["width"] / 1.5, abs=1)


def test_search_reaches_into_subgraphs(opened):
    page = opened(loop_model())
    page.keyboard.press("/")
    page.keyboard.type("eltwise")
    expect(page.locator("#count")).to_have_text("1 of 2")
    page.keyboard.press("Enter")
    expect(page.locator("#details h2")).to_have_text("EltwiseAdd")
    expect(page.locator(".graphs")).to_have_value("body of While")
    page.fill("#search", "nothing like it")
    expect(page.locator("#count")).to_have_text("no match")


def test_names_stay_text(opened):
    page = opened(awkward_model())
    page.locator(".node.foreign").click()
    assert page.locator("#details h2").text_content() == AWKWARD
    page.keyboard.press("t")
    expect(page.locator("#table tbody tr")).to_have_count(1)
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
    assert page.locator(".scene *").count() < 20


def test_no_nodes_overlap_and_edges_run_downwards(opened):
    page = opened(MODELS / "attention.onnx")
    boxes = page.evaluate(
        "state.pane.drawing.cards.map(node => [node.x, node.y, node.width, node.height])"
    )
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
    for heights in page.evaluate(
        "state.pane.drawing.wires.map(wire => wire.points.map(([x, y]) => y))"
    ):
        assert heights == sorted(heights)


def test_a_model_without_operators(opened):
    x = f32(1)
    expect(opened(model_of([x], [x])).locator(".node")).to_have_count(2)


def cards_in_view(page):
    page.evaluate("new Promise(requestAnimationFrame)")
    return page.evaluate("""() => {
        const view = document.querySelector(".drawing").getBoundingClientRect();
        return [...document.querySelectorAll(".card")]
            .map(card => card.getBoundingClientRect())
            .filter(box => box.right > view.left && box.left < view.right)
            .filter(box => box.bottom > view.top && box.top < view.bottom).length;
    }""")


def test_zooming_and_panning_never_lose_the_graph(opened):
    x = named(f32(1, 8), "x")
    # Nothing but wires lies in the middle of this graph.
    page = opened(model_of([x], [ops.TensorConcat(1)(*(x + step for step in range(40)))]))
    assert page.evaluate("""() => {
        const { cards, bounds } = state.pane.drawing;
        return bounds.left === Math.min(...cards.map(card => card.x - card.width / 2));
    }""")
    for key in "0++++++++":
        page.keyboard.press(key)
    assert cards_in_view(page)
    page.mouse.move(300, 300)
    for sign in (1, -1):
        before = page.evaluate("state.pane.view.x")
        page.mouse.wheel(sign * 10**6, 0)
        page.wait_for_function(f"() => (state.pane.view.x - ({before})) * {sign} > 500")
        assert cards_in_view(page)


def test_an_onnx_operator_is_one_card(opened):
    page = opened(MODELS / "cnn.onnx")
    expect(page.locator("#details")).to_contain_text("9 operators")
    page.fill("#search", "stem_sums")
    expect(page.locator("#count")).to_have_text("1 of 1")
    expect(page.locator("#details h2")).to_have_text("Conv")
    page.select_option("#level", "IR ops")
    expect(page.locator("#details h2")).to_have_text("Conv2D")
    expect(page.locator(".node", has_text="FeatureEncode").first).to_be_visible()


def test_a_dump_of_a_later_stage_shows_the_ir(opened, tmp_path):
    lowerpy.dump(MODELS / "cnn.onnx", tmp_path / "page.html", stage="lowered")
    expect(opened().locator(".node", has_text="TensorTranspose").first).to_be_visible()


def test_an_operator_with_others_inside_it_is_cut_in_two(opened):
    x, outer = named(f32(2), "x"), lowerpy.ir.Origin("outer", "Loop")
    first = ops.Tanh()(x)
    last = first + ops.ReLU()(first)
    first.node.origin = last.node.origin = outer
    titles = opened(model_of([x], [last])).locator(".node:not(.end) .title")
    expect(titles).to_have_text(["Loop", "ReLU", "Loop"])


def test_the_ways_back_from_a_subgraph(opened):
    x, first, second = named(f32(), "x"), loop_model(), loop_model(2.0)
    y = second.main.inline(*first.main.inline(x))
    page = opened(model_of([x], y))
    assert len(set(page.locator(".graphs option").all_text_contents())) == 5
    heading = page.locator("#details h2")
    for leave in (page.locator(".up").click, page.go_back, lambda: page.keyboard.press("u")):
        page.locator(".node", has_text="While").last.click()
        page.locator("#details button", has_text="body").click()
        expect(heading).to_have_text("body of While (2)")
        leave()
        expect(heading).to_have_text("While")
        assert page.evaluate("operatorsOf(state.pane.graph).indexOf(state.chosen)") == 1


def test_unread_inputs_and_signatures(opened):
    model = residual_chain(30)
    model.main.inputs[:0] = [named(f32(1, 100, 4), f"cache{at}") for at in range(30)]
    model.signatures = [lowerpy.ir.graph.Signature("decode", 0, {"ids": 30}, {"output_0": 0})]
    page = opened(model)
    expect(page.locator(".node", has_text="input: ids")).to_be_in_viewport()
    expect(page.locator(".tensor", has_text="cache29")).to_contain_text("1\u00d7100\u00d74")
    expect(page.locator("#details")).to_contain_text("decode")
    page.fill("#search", "output_0")
    expect(page.locator("#details h2")).to_have_text("output")


def test_search_finds_what_cards_show_and_the_list_counts(opened):
    page = opened(MODELS / "cnn.tflite")
    page.get_by_role("button", name="CONV_2D", exact=True).click()
    expect(page.locator("#count")).to_have_text("1 of 2")  # Not the DEPTHWISE_CONV_2D.
    page.keyboard.press("Enter")
    expect(page.locator("#count")).to_have_text("2 of 2")
    page.fill("#search", "relu")
    expect(page.locator("#count")).to_have_text("1 of 2")


def test_the_keyboard_alone(opened):
    page = opened(loop_model())
    for control in ("#search", ".scroll", ".graphs", "#colour", "#fit"):
        page.focus(control)
        if control == "#search":
            page.keyboard.press("Escape")
        page.keyboard.press("0")
        fitted = page.evaluate("state.pane.view.scale")
        page.keyboard.press("+")
        assert page.evaluate("state.pane.view.scale") == pytest.approx(1.5 * fitted)
        page.keyboard.press("/")
        expect(page.locator("#search")).to_be_focused()
    page.keyboard.press("Escape")
    for keys, heading in {"jj": "While", "e": "body of While", "u": "While", "k": "input"}.items():
        page.keyboard.type(keys)
        expect(page.locator("#details h2")).to_have_text(heading)


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_inputs_stand_out_from_the_page(opened, scheme):
    page = opened(loop_model())
    page.emulate_media(color_scheme=scheme)
    paper, band, text = page.evaluate("""() => [
        getComputedStyle(document.body).backgroundColor,
        getComputedStyle(document.querySelector(".end .band")).fill,
        getComputedStyle(document.querySelector(".end .title")).fill,
    ].map(colour => +colour.match(/\\d+/g)[1])""")
    assert abs(paper - band) > 150 and abs(text - band) > 150


def test_a_graph_of_nothing_but_a_constant(opened):
    page = opened(Model(Graph([], [constant([1.5])], output_names=["y"])))
    page.locator(".node").click()
    expect(page.locator("#details")).to_contain_text("[1.5]")
