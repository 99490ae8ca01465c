"""The page in a real Chromium, and the overlays for other viewers."""

import json
import shutil
import subprocess

import numpy as np
import pytest

import layertap as lt
from layertap.commands import demo

from helpers import chain, corpus

HOSTILE = "</script><b>bold</b><!--$x"


def chosen(page, text):
    page.locator("#detail h2", has_text=text).wait_for()


def pictures(page):
    return page.eval_on_selector_all("#detail canvas", "all => all.map(each => each.toDataURL())")


def walk(page, search, title):
    """Search, pick a layer, and change the channel."""
    page.fill("#search", search)
    assert page.inner_text("#found") == "1 found"
    page.click("#layers tbody tr")
    chosen(page, title)
    before = pictures(page)
    page.select_option("#channel", index=1)
    assert len(before) == 3
    assert pictures(page) != before


def test_the_demos_page(cli, visit):
    assert "layertap-demo.html" in cli("demo", status=0).stdout
    page = visit("layertap-demo.html")
    assert page.inner_text("h1").startswith("FAULT")
    chosen(page, "fault")
    walk(page, "stem", "Layer 0: CONV_2D")
    page.fill("#search", "")
    page.click(".node:has-text('residual')")
    chosen(page, "Layer 3: ADD")
    assert page.url.endswith("#layer-3")
    page.click("#layers th:has-text('Own error') button")
    assert "fault" in page.inner_text("#layers tbody tr")


def test_by_keyboard_and_by_link(visit, tmp_path):
    (tmp_path / "page.html").write_text(demo.healthy_run().to_html(), "utf-8")
    page = visit(link="#layer-5")
    chosen(page, "Layer 5")
    page.keyboard.press("/")
    page.keyboard.type("conv_2d")
    page.keyboard.press("Enter")
    chosen(page, "Layer 1")
    page.keyboard.press("Tab")
    page.keyboard.press("ArrowDown")
    chosen(page, "Layer 2")
    size = page.locator(".node.chosen").bounding_box()["width"]
    page.keyboard.press("+")
    assert page.locator(".node.chosen").bounding_box()["width"] > size
    light = page.evaluate("getComputedStyle(document.body).backgroundColor")
    page.press("#theme", "Enter")
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") != light


def test_mobilenets_page_is_small(cli, shared, visit, tmp_path):
    model, feeds = corpus(shared, "mobilenet_v2_224_int8")
    cli("check", model, "-i", feeds, "--html", "page.html", status=0)
    assert (tmp_path / "page.html").stat().st_size < 3e6
    walk(visit(), "expanded_conv_3/add/add", "Layer 10: ADD")


def test_quants_page(cli, shared, visit):
    folder = shared / "faults/quant-range-too-narrow"
    cli(
        "quant",
        folder / "model.tflite",
        "--float",
        folder / "float.tflite",
        "-i",
        folder / "inputs.npz",
        "--html",
        "page.html",
        status=1,
    )
    page = visit()
    assert "too narrow" in page.inner_text("article")
    walk(page, "t3", "Layer 2")


@pytest.mark.parametrize("with_model", [False, True])
def test_compares_page(cli, visit, tmp_path, with_model):
    lt.save(demo.model(), tmp_path / "m.tflite")
    for backend in ("xnnpack", "litert-ref"):
        cli("run", "m.tflite", "-b", backend, "--all-layers", "-d", f"{backend}.npz")
    cli(
        "compare",
        "xnnpack.npz",
        "litert-ref.npz",
        *["--model", "m.tflite"] * with_model,
        "--html",
        "page.html",
        status=1,
    )
    page = visit()
    assert page.is_visible("#graph") == with_model
    walk(page, "upsample", "diverged")


@pytest.fixture
def hostile(tmp_path):
    """A faulty dump of a model with markup for names, which holds NaN and infinity too."""
    build = lt.Builder()
    build.output(build.layer("ABS", build.input('"x|{}', (1, 4, 4, 3)), name=HOSTILE))
    lt.save(build.graph(), tmp_path / "m.tflite")
    x = np.float32(np.arange(48)).reshape(1, 4, 4, 3)
    np.savez(tmp_path / "d.npz", **{'"x|{}': x, HOSTILE: np.select([x == 5, x == 6], [np.nan, np.inf], x).astype("f")})
    return "check", "m.tflite", "--observed", "d.npz"


def test_names_stay_text(cli, hostile, visit):
    cli(*hostile, "--html", "page.html", status=1)
    page = visit()
    walk(page, "</script>", "Layer 0")
    assert page.inner_text("#layers td.name") == HOSTILE
    assert page.locator("b:has-text('bold')").count() == 0
    assert "NaN" in page.inner_text("#detail")


def test_overlays(cli, hostile, tmp_path):
    cli(*hostile, "--model-explorer", "e.json", "--netron", "n.json", "--dot", "g.dot", status=1)
    assert json.loads((tmp_path / "e.json").read_text())["results"] == {
        HOSTILE: {"value": "fault", "bgColor": "#d55e00"}
    }
    metrics = json.loads((tmp_path / "n.json").read_text())["metrics"]
    assert {"kind": "node", "identifier": "0", "name": "Status", "value": "fault"} in metrics
    if not shutil.which("dot"):
        pytest.skip("needs Graphviz")
    picture = subprocess.run(["dot", "-Tsvg", tmp_path / "g.dot"], capture_output=True, text=True, check=True).stdout
    assert "&lt;/script&gt;&lt;b&gt;" in picture
    assert 'fill="#d55e00"' in picture


def test_two_reports_to_one_path_are_refused(cli, hostile):
    assert "both go to" in cli(*hostile, "--html", "r", "--json", "./r", status=2).stderr


def test_a_result_shows_itself_in_a_notebook(visit, tmp_path):
    (tmp_path / "page.html").write_text(demo.planted_run()._repr_html_(), "utf-8")
    frame = visit().frame_locator("iframe")
    frame.locator("#layers a", has_text="3").click()
    frame.locator("#detail h2", has_text="Layer 3: ADD").wait_for()


def test_bodies_of_control_flow_are_drawn(cli, shared, visit):
    model, feeds = corpus(shared, "while_loop")
    cli("check", model, "-i", feeds, "--html", "page.html", status=0)
    chosen(page := visit(link="#layer-1-0"), "Layer 1:0")
    assert "Subgraph 1" in page.text_content("#graph")


@pytest.mark.full
def test_five_thousand_layers_are_drawn_a_piece_at_a_time(visit, tmp_path, backend):
    result = lt.check(chain(*["NEG", "ABS"] * 2500), backend("litert"), details=True)
    (tmp_path / "page.html").write_text(result.to_html(), "utf-8")
    page = visit()
    page.fill("#search", "t4321")
    chosen(page, "Layer 4321")
    assert page.is_visible(".node.chosen:has-text('t4321')")
    page.fill("#search", "")
    assert page.locator(".node").count() + page.locator("#layers tr").count() < 600


def test_a_diff_shows_both_graphs_and_goes_from_a_layer_to_its_twin(cli, tmp_path, visit):
    lt.save(chain("ABS", "SQRT", "TANH", "NEG"), tmp_path / "source.tflite")
    lt.save(chain("ABS", "SQRT", "LOGISTIC", "NEG"), tmp_path / "converted.tflite")
    cli("diff", "source.tflite", "converted.tflite", "--html", "page.html", status=1)
    page = visit()
    chosen(page, "Layer 2: LOGISTIC")
    assert "TANH" in page.text_content("#source-graph .chosen.fault") and len(pictures(page)) >= 3
    page.click("#graph .node:has-text('SQRT')")
    chosen(page, "Layer 1: SQRT")
    assert "s1 SQRT" in page.text_content("#source-graph .chosen")
    page.click("#detail >> text=In the source")
    chosen(page, "Layer s1: SQRT")
