"""The page as a newcomer uses it: history, scrolling, and figures and maps that mean what they show."""

import numpy as np
import pytest

import layertap as lt

from helpers import chain


def chosen(page, text):
    page.locator("#detail h2", has_text=text).wait_for()


@pytest.fixture
def show(visit, tmp_path):
    def go(result, link=""):
        (tmp_path / "page.html").write_text(result.to_html(), "utf-8")
        page = visit(link=link)
        page.locator("#detail h2").wait_for()
        return page

    return go


@pytest.fixture(scope="module")
def long(backend):
    return lt.check(chain(*["TANH", "NEG", "LOGISTIC"] * 14), backend("litert"), details=True)


@pytest.fixture
def dumped(tmp_path):
    """The result for one NEG, whose output is wrong at the given place."""

    def check(x, at):
        build, y = lt.Builder(), -x
        build.output(build.layer("NEG", build.input("x", x.shape, x.dtype.name), name="y"))
        y[at] += 5
        np.savez(tmp_path / "d.npz", x=x, y=y)
        return lt.check(build.graph(), observed=tmp_path / "d.npz", details=True)

    return check


def test_back_and_forward(show, long):
    page = show(long)
    first = page.inner_text("#detail h2")
    for index in (2, 9):
        page.click(f"#layers a[href='#layer-{index}']")
        chosen(page, f"Layer {index}:")
    for go, title in [(page.go_back, "Layer 2:"), (page.go_back, first), (page.go_forward, "Layer 2:")]:
        go()
        chosen(page, title)
    press = (
        "graph => graph.dispatchEvent(new KeyboardEvent('keydown', {key: 'ArrowLeft', altKey: true, cancelable: true}))"
    )
    assert page.eval_on_selector("#graph", press)


def test_the_chosen_layer_comes_into_sight_and_gets_the_focus(visit, show, long):
    show(long).set_viewport_size({"width": 800, "height": 700})
    in_sight = "title => { const at = document.activeElement, { top } = at.getBoundingClientRect();"
    in_sight += "return at.matches('#detail h2') && at.textContent.includes(title) && top >= 0 && top < 400; }"
    page = visit(link="?again#layer-9")
    page.wait_for_function(in_sight, arg="Layer 9:")
    page.click("#layers tbody tr:last-child td:nth-child(2)")
    page.wait_for_function(in_sight, arg="Layer 41:")
    assert not page.is_visible("#missing")
    assert "no layer-999" in visit(link="?other#layer-999").inner_text("#missing:visible")


def test_finding_things(show, long):
    page = show(long)
    nearest = max((each for each in long.layers if each.allowance), key=lambda each: each.own_error / each.allowance)
    chosen(page, f"Layer {nearest.index}:")
    assert page.get_attribute(".remarks a", "href") == f"#layer-{nearest.index}"
    page.click("#layers th:has-text('Error / allowance') button")
    assert page.inner_text("#layers tbody a") == str(nearest.index)
    page.fill("#search", "Layer 4")
    assert page.inner_text("#found") == "1 found"
    chosen(page, "Layer 4:")
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.click("#copy")
    page.locator("#copy", has_text="Copied").wait_for()
    assert page.evaluate("navigator.clipboard.readText()").endswith("page.html#layer-4")


def test_the_wheel_goes_on_past_the_graph_and_a_hidden_plot_is_no_error(show, long):
    page = show(long, "#layer-0")
    roll = "(graph, deltaY) => graph.dispatchEvent(new WheelEvent('wheel', {deltaY, cancelable: true}))"
    assert [page.eval_on_selector("#graph", roll, each) for each in (-100, 100)] == [True, False]
    page.eval_on_selector("#plot-panel", "panel => { panel.hidden = true; }")
    page.evaluate("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")


def test_a_fused_fault_shows_its_group(show, shared, backend):
    folder = shared / "faults/ort-transpose-matvec-fusion"
    page = show(lt.check(folder / "model.onnx", backend("onnxruntime"), folder / "inputs.npz"), "#layer-8")
    assert "Transpose + MatMul" in page.inner_text("#detail dd.group")
    assert "rounding explains" in page.inner_text("#detail dl")


def test_an_if_links_its_branches_and_says_which_ran(show, backend, tmp_path):
    onnx_models = pytest.importorskip("onnx_models")
    text = """(float[2,40] x, bool c) => (float[2,40] y) { y = If(c) <
        then_branch = a () => (float[2,40] p) { p = Tanh(x) },
        else_branch = b () => (float[2,40] q) { q = Exp(x) }> }"""
    feeds = {"x": onnx_models.floats(2, 40), "c": np.array(True)}
    result = lt.check(onnx_models.save(tmp_path / "m.onnx", text), backend("onnxruntime"), feeds, details=True)
    page = show(result, "#layer-0")
    chosen(page, "Layer 0: If")
    darkest = "map => Math.min(...map.getContext('2d').getImageData(0, 0, map.width, map.height).data)"
    assert page.eval_on_selector(".three figure:last-child canvas", darkest) > 150
    assert page.inner_text(".links a:has-text('then_branch')").endswith("which ran")
    number = page.inner_text(".links a:has-text('else_branch')").removesuffix(", which didn't run").split()[-1]
    page.click(".links a:has-text('else_branch')")
    chosen(page, "Exp")
    assert "don't take" in page.inner_text("#detail dl")
    page.fill("#search", f"subgraph {number}")
    assert "Tanh" not in page.inner_text("#layers") and "Exp" in page.inner_text("#layers")


def test_a_vector_ends_where_it_ends_and_keeps_its_whole_numbers(show, dumped):
    page = show(dumped(np.arange(1001, dtype=np.int32)[None] - 32742, (0, 7)))
    opaque = "map => map.getContext('2d').getImageData(0, 0, map.width, map.height).data"
    opaque += ".filter((value, i) => i % 4 == 3 && value).length"
    assert page.eval_on_selector("canvas", opaque) == 1001
    page.focus("canvas")
    assert page.inner_text("#reading") == "Element 0: Expected 32742, Observed 32742, Error 0"
    for _ in range(7):
        page.keyboard.press("ArrowRight")
    assert page.inner_text("#reading") == "Element 7: Expected 32735, Observed 32740, Error 5"


def test_a_shrunken_cell_gives_its_elements_place_and_a_channel_without_a_map_says_so(show, dumped):
    page = show(dumped(np.random.default_rng(0).random((1, 250, 250, 6), "f"), (0, 1, 2, 3)))
    assert "worst of" in page.inner_text("#reading")
    page.dispatch_event("canvas", "focus")
    assert page.inner_text("#reading").startswith("Row 1, column 2:")
    box = page.locator("#peaks").bounding_box()
    page.click("#peaks", position={"x": box["width"] - 2, "y": 5})
    assert page.inner_text("#reading").startswith("Channel 5 (error 0) has no map")
    assert page.input_value("#channel") == "3"


def test_compare_names_the_first_difference_and_never_shows_nan_as_equal(cli, visit, tmp_path):
    x = np.linspace(1, 2, 12, dtype="f")
    np.savez(tmp_path / "a.npz", same=x, near=x, broken=x)
    np.savez(tmp_path / "b.npz", same=x, near=x + np.float32(1e-6), broken=np.where(x > 1.9, np.float32("nan"), x))
    cli("compare", "a.npz", "b.npz", "--html", "page.html", status=1)
    page = visit()
    assert "The first difference is at near" in page.inner_text(".remarks")
    assert "Fault" not in page.inner_text("#plot-legend")
    assert page.inner_text("#layers tr:has-text('broken') td.number") == "∞"


def test_quant_sorts_its_worst_layer_first(show, shared):
    folder = shared / "faults/quant-range-too-narrow"
    result = lt.quant(folder / "model.tflite", folder / "float.tflite", folder / "inputs.npz")
    page = show(result)
    page.click("#layers th:has-text('Own dB') button")
    assert page.inner_text("#layers tbody a") == str(result.findings[0].layers[0])
