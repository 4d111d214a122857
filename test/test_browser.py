"""The inspector's page and JupyterLab, in real Chromium."""

import contextlib
import json
import os
import re
import secrets
import shutil
import subprocess
import sys
import time
from pathlib import Path
from urllib.parse import urlsplit

import nbformat
import pytest
from playwright.sync_api import expect

from conftest import ROOT
from inspecting import press, row, view
from proxy import Proxy

MODEL = """%mode fuse
net := nn.Sequential{}
for range 3 {
	net = append(net, nn.Sequential{nn.NewLinear(16, 32), nn.Tanh{}, nn.NewLinear(32, 16), nn.NewLayerNorm(16)})
}
x := tensor.Ones(8, 16)"""

STEP = """h := x.MatMul(x.T()).Tanh()
y := h.Sum(0).Exp()"""


def test_one_selection_is_marked_in_every_view(session, page):
    page.goto(session.url)
    for name, text in {
        "Tensors": "No variable holds a tensor",
        "HBM": "No tensor is on the TPU",
        "Cache": "Nothing has been compiled",
        "Profile": "Nothing to time yet",
        "Graph": "No graph yet",
    }.items():
        expect(view(page, name)).to_contain_text(text)
    session.run("%mode fuse\nx := tensor.Ones(8, 16)")
    session.run(STEP)

    # From a line.
    expect(page.locator("#trail")).to_contain_text("[3] in fuse mode")
    page.locator('[data-at="[3]:1"]').click()
    expect(page.locator("#canvas .box[data-mark=related]")).to_have_text([re.compile("matmul.*tanh.*→ h")])
    expect(view(page, "Tensors").locator("tr[data-mark] td:first-child")).to_have_text(["h"])
    expect(view(page, "HBM").locator("#buffers tr[data-mark] td:first-child")).to_have_text(["h"])
    expect(view(page, "Cache").locator("#entries tr[data-mark]")).to_contain_text(["tanh"])
    expect(view(page, "Profile").locator("#times tr[data-mark]")).to_contain_text(["x.MatMul"])
    expect(page.locator("#roofline circle[data-mark]")).to_have_count(1)

    # From a buffer, a cache entry and an op.
    row(view(page, "HBM").locator("#buffers"), "^y").click()
    expect(page.locator("#cells [data-mark]")).to_contain_text(["y := "])
    expect(view(page, "Graph").locator(".box[data-mark=related]")).to_contain_text(["→ y"])
    row(view(page, "Cache").locator("#entries"), "tanh").click()
    expect(page.locator("#cells [data-mark]")).to_contain_text(["h := ", "y := "])
    view(page, "Graph")
    press(page, "before fusion")
    expect(page.locator("#canvas [data-kind=op]")).to_have_count(4)
    page.locator("#canvas [data-kind=op]", has_text="tanh").click()
    press(page, "kernels")
    expect(page.locator("#canvas .box[data-mark=related]")).to_have_attribute("data-kind", "matmul")

    # By keyboard, from a kernel.
    page.keyboard.press("Escape")
    expect(page.locator("#cells [data-mark]")).to_have_count(0)
    page.keyboard.press("2")
    page.keyboard.press("ArrowDown")
    expect(page.locator("#detail")).to_contain_text("Written to HBM because it is a result of the graph")
    page.keyboard.press("3")
    expect(page.locator("#buffers tr[data-mark] td:first-child")).to_have_text(["h"])
    light = page.evaluate("getComputedStyle(document.body).backgroundColor")
    page.keyboard.press("t")
    expect(page.locator("body")).not_to_have_css("background-color", light)


def explore_graph(page):
    """Goes through the graph of MODEL, compiled."""
    view(page, "Graph")
    press(page, "kernels")
    expect(page.locator("#canvas .title[data-kind=repeat]")).to_contain_text("net.0 … 2 Sequential ×3")
    expect(page.locator("#canvas [data-kind=matmul]")).to_have_count(2)
    expect(page.locator("#cuts")).to_contain_text("reads it many times")
    page.keyboard.press("/")
    page.keyboard.type("linear net.2.2")
    expect(page.locator("#hits")).to_have_text(re.compile(r"^[1-9] found"))
    page.keyboard.press("Enter")
    expect(page.locator("#canvas [data-kind=matmul]")).to_have_count(6)
    expect(page.locator("#canvas [data-mark=selected]")).to_be_in_viewport()
    expect(page.locator("#trail")).to_contain_text("×3")
    press(page, "modules")
    expect(page.locator("#trail")).not_to_contain_text("×3")


COMPILED = """f := tensor.Compile(func(in []*tensor.Tensor) []*tensor.Tensor {
	return []*tensor.Tensor{net.Forward(in[0])}
})
var out []*tensor.Tensor
tensor.NoGrad(func() { out = f.Call(x) })"""


def test_the_graph_folds_pans_and_zooms(session, page):
    session.run(MODEL)
    session.run(COMPILED)
    page.goto(session.url)
    explore_graph(page)
    box = page.locator("#canvas .box").first
    before = box.bounding_box()
    page.mouse.move(400, 400)
    page.mouse.down()
    page.mouse.move(450, 430, steps=3)
    page.mouse.up()
    assert (box.bounding_box()["x"] - before["x"], box.bounding_box()["y"] - before["y"]) == pytest.approx(
        (50, 30), abs=1
    )
    page.keyboard.press("+")
    assert box.bounding_box()["width"] == pytest.approx(1.25 * before["width"], abs=1)
    page.locator("#run select").select_option(index=2)
    expect(page.locator("#trail")).to_contain_text("[2] in fuse mode")


def test_tensors_open_down_to_exact_values(session, page):
    session.run("t := tensor.Arange(2*300*200).Reshape(2, 300, 200).Cast(tensor.Float32)")
    session.run("bad := tensor.From([]float32{1, 0, -1, 4}).Log()")
    page.goto(session.url)
    tensors = view(page, "Tensors")
    row(tensors, "^bad").click()
    expect(page.locator("#opened .failed")).to_have_text(["1NaN", "1Inf"])
    expect(page.locator(".exact td")).to_have_text(["0", "-Inf", "NaN", "1.3862944"])
    expect(row(tensors, "^t").locator("td")).to_contain_text(["t", "f32[2,300,200]", "tpu", "469 KiB", "ready"])
    row(tensors, "^t").click()
    expect(page.locator("#opened")).to_contain_text("119999max")
    expect(page.locator(".histogram rect")).to_have_count(64)
    page.get_by_label("Index in dimension 0").fill("1")
    expect(page.locator(".legend")).to_contain_text("60400")  # the mean of the first block of 5 × 4, to four digits
    page.locator(".heat").click(position={"x": 1, "y": 1})
    expect(page.locator(".legend")).to_contain_text("Click for exact values")
    page.locator(".heat").click(position={"x": 1, "y": 1})
    expect(page.locator(".exact td").nth(8)).to_have_text("60201")
    page.locator("#values .grid").press("ArrowDown")
    expect(page.locator(".exact td").nth(8)).to_have_text("60401")


def test_the_page_follows_a_running_cell(session, page):
    session.run("%mode fuse\nx := tensor.Ones(8, 16)")
    page.goto(session.url)
    session.client.execute("later := x.MatMul(x.T()).Exp(); time.Sleep(time.Hour)")
    expect(page.locator("#activity")).to_have_text("Running [3]")
    row(view(page, "Tensors"), "^later.*pending").click()
    expect(page.locator("#opened [data-kind=matmul]")).to_contain_text("exp")
    expect(page.locator("#opened")).to_contain_text("on a v6emodelled")
    page.get_by_label("precision").select_option("high")
    expect(page.locator("#settings .waiting")).to_contain_text("precision")
    expect(row(page.locator("#tensors"), "^later")).to_contain_text("pending")
    session.interrupt()
    expect(page.locator("#activity")).to_have_text("Live")
    assert session.run("%precision") == "high\n"

    session.client.execute("for { x.Add(1).Sum().Item(); time.Sleep(time.Millisecond) }")
    expect(view(page, "Profile")).to_contain_text("[5] on this machine")
    expect(page.locator("#measured")).not_to_have_text(page.locator("#measured").text_content())
    expect(page.locator("[data-clock=measured] .name")).to_have_text(["host", "compile", "device"])
    expect(page.locator("[data-clock=modelled] .name")).to_have_text(["chip"])
    press(page, "op")
    expect(row(page.locator("#times"), "^sum")).to_have_count(1)


def test_hbm_at_any_moment_and_when_it_runs_out(session, page):
    session.run("%capacity 8MiB\na := tensor.Ones(1024, 1024)\nalias := a.T()\nthin := tensor.Ones(1, 1)")
    session.run("a = nil")
    session.run("big := tensor.Ones(2048, 1024)", status="error")
    page.goto(session.url)
    hbm = view(page, "HBM")
    expect(hbm.locator("#buffers h2")).to_contain_text("Refused at [4]:1")
    expect(hbm.locator("#buffers")).to_contain_text("f32[2048,1024]")
    expect(hbm.locator("#timeline")).to_contain_text("capacity 8.0 MiB")
    expect(row(hbm.locator("#variables"), "^alias").locator("td").nth(1)).to_have_text("4.0 MiB")
    press(page, "now")
    expect(row(hbm.locator("#buffers"), "^thin")).to_contain_text("99%")
    chart = hbm.get_by_role("slider").first
    chart.click(position={"x": 64, "y": 100})
    expect(hbm.locator("#buffers")).to_contain_text("Nothing is in HBM at this moment")
    chart.press("ArrowRight")
    expect(hbm.locator("#buffers h2")).to_have_text("At [2]:2: 4.0 MiB")

    # A chip that the tensors do not fit on is refused, and the switch goes back.
    session.run("%capacity auto\n%backend dry\nhuge := tensor.Ones(5<<10, 1<<20)")
    page.get_by_label("chip").select_option("v5e")
    expect(page.locator("#toasts .failed")).to_contain_text("need 20.0 GiB")
    expect(page.get_by_label("chip")).to_have_value("v6e")


def test_the_cache_explains_misses_and_evicts(session, page):
    session.run("for _, n := range []int{127, 128} { tensor.Ones(4, n).Tanh().Float64s() }")
    page.goto(session.url)
    cache = view(page, "Cache")
    miss = row(cache.locator("#misses"), "argument 0, dim 1: 127 → 128")
    expect(miss.locator(".key b")).to_have_text("dims")
    key = miss.locator("td").first.text_content()
    for tier in ["shared", "memory"]:
        cache.locator(".tier", has=page.get_by_text(re.compile("^" + tier))).click()
        press(page, "Evict " + key)
        expect(row(cache.locator("#entries"), key)).to_have_count(0)
    left = json.loads(session.run(f"%cache list {key} --json"))["entries"]
    assert [entry["tier"] for entry in left] == ["remote"]


def test_it_reconnects_behind_a_path_prefix(session, page):
    address = urlsplit(session.url)
    with Proxy(address.port) as proxy:
        session.run("x := tensor.Ones(8, 16)")
        page.goto(f"{proxy.url}?{address.query}")
        expect(page.locator("#canvas .box")).to_have_count(1)
        proxy.cut()
        expect(page.locator("#activity")).to_contain_text("Disconnected")
        session.run("missed := x.Tanh()")
        proxy.passing = True
        expect(page.locator("#canvas")).to_contain_text("tanh")
        expect(page.locator("#cells")).to_contain_text("missed := ")
        page.locator("[name=mode]").select_option("debug")
        expect(page.locator("#toasts")).to_have_text("The mode is now debug.")
        assert json.loads(export(page, "Chrome trace").read_text())["traceEvents"]
        assert proxy.strays == []


def export(page, name):
    page.get_by_text("Export", exact=True).click()
    with page.expect_download() as download:
        page.get_by_role("button", name=name).click()
    return download.value.path()


HOSTILE = "</script><script>window.ran=1</script><img src=a onerror=window.ran=1>"


def test_a_report_is_one_file_and_names_stay_text(session, page, tmp_path):
    session.run(MODEL + f'\nm := map[string]*tensor.Tensor{{"{HOSTILE}": x.Add(1)}}')
    session.run(COMPILED)

    def look():
        expect(page.locator("#cells")).to_contain_text(HOSTILE)
        expect(view(page, "Cache").locator("#entries")).to_contain_text("linear")
        expect(view(page, "Profile").locator("#times")).to_contain_text("net.Forward")
        expect(view(page, "HBM").locator("#buffers")).to_contain_text("m." + HOSTILE)
        page.get_by_role("slider").last.click(position={"x": 70, "y": 30})
        expect(page.locator("#timeline")).to_contain_text("at kernel 1 of")
        row(view(page, "Tensors"), "^m").click()
        expect(page.locator("#detail h2")).to_contain_text(HOSTILE)
        explore_graph(page)
        assert page.evaluate("window.ran") is None and page.locator("img").count() == 0

    page.goto(session.url)
    look()
    report = shutil.copy(export(page, "Report"), tmp_path / "report.html")
    page.goto(report.as_uri())
    asked = []
    page.on("request", lambda r: r.url.startswith("http") and asked.append(r.url))
    look()
    expect(page.locator("#activity")).to_contain_text("Captured")
    expect(page.locator("[name=mode]")).to_be_disabled()
    page.locator("#run select").select_option(index=2)
    expect(page.locator("#trail")).to_contain_text("[2] in fuse mode")
    assert json.loads(export(page, "Chrome trace").read_text())["traceEvents"] and asked == []


@pytest.fixture(scope="module")
def lab(kernelspec, tmp_path_factory):
    """Gives the address of a notebook: one of the examples, or a new one with some cells."""
    tmp_path = tmp_path_factory.mktemp("lab")
    shutil.copytree(ROOT / "notebooks", tmp_path / "notebooks")
    command = [sys.executable, "-m", "jupyterlab", "--no-browser", "--allow-root", "--ip=127.0.0.1", "--port=0"]
    command += ["--LabApp.news_url=None", "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate"]
    command += ["--LabApp.extension_manager=readonly", "--LabApp.expose_app_in_browser=True"]
    token, runtime = secrets.token_hex(), tmp_path / "runtime"
    env = {**os.environ, "JUPYTER_RUNTIME_DIR": str(runtime), "JUPYTER_TOKEN": token}
    with subprocess.Popen(command, cwd=tmp_path / "notebooks", env=env) as server:
        try:
            while not (found := [p for p in runtime.glob("jpserver-*.json") if p.stat().st_size]):
                assert server.poll() is None
                time.sleep(0.2)
            url = json.loads(Path(found[0]).read_text())["url"]

            def address(name, *cells):
                if cells:
                    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
                    notebook.metadata.kernelspec = {"name": kernelspec, "display_name": "Go (gotpu)"}
                    nbformat.write(notebook, tmp_path / "notebooks" / f"{name}.ipynb")
                return f"{url}lab/workspaces/{name}/tree/{name}.ipynb?token={token}"

            address.folder = tmp_path / "notebooks"
            yield address
        finally:
            server.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                server.wait(10)
            server.kill()  # it sometimes stays once its kernels have gone


def run_tour(browser, lab):
    """Returns JupyterLab's page once every cell has run, and the inspector's."""
    page = browser.new_page()
    page.goto(lab("01-tour"))
    expect(page.get_by_text("Go (gotpu) | Idle")).to_be_visible()
    page.evaluate("jupyterapp.commands.execute('notebook:run-all-cells')")
    saved = page.evaluate("jupyterapp.shell.currentWidget.model.toJSON()")
    outputs = [output for cell in saved["cells"] for output in cell.get("outputs", [])]
    assert not [o for o in outputs if o["output_type"] == "error"]
    assert "100 of 100 losses are the same" in json.dumps(outputs)
    page.evaluate("jupyterapp.shell.currentWidget.content.scrollToItem(4)")
    with browser.expect_page() as opened:
        page.locator(".jp-OutputArea a").first.click()
    return page, opened.value


def test_the_tour_in_jupyterlab(browser, lab):
    _, inspector = run_tour(browser, lab)
    expect(inspector.locator("#trail")).to_contain_text("in fuse mode")
    press(inspector, "kernels")
    # A training step has five, and the test of held-out digits two.
    expect(inspector.locator('#canvas [data-kind="matmul"]')).to_have_count(7)
    expect(view(inspector, "HBM")).to_contain_text("model.Hidden.weight")


CONTROLS = """x := tensor.Arange(100).Mul(0.1)
n, shape := widgets.NewIntSlider("n", 1, 20, 10), widgets.NewDropdown("shape", "sin", "tanh")
gain, negate := widgets.NewLogSlider("gain of the curve", 0.01, 100, 1), widgets.NewCheckbox("negate", false)
title, more := widgets.NewText("title", "A wave"), widgets.NewButton("one more")
more.OnClick(func() { n.Set(n.Value() + 1) })
widgets.Interact(func() {
	y := map[string]*tensor.Tensor{"sin": x.Sin(), "tanh": x.Tanh()}[shape.Value()].Mul(gain.Value())
	if negate.Value() { y = y.Neg() }
	fmt.Println("sum", tensor.Arange(n.Value()).Sum().Item(), title.Value(), shape.Value(), negate.Value())
	widgets.Show(widgets.Line(x, y).Title(title.Value()))
}, widgets.Row(n, gain, shape), widgets.Row(title, negate, more))"""


def test_a_day_in_jupyterlab(browser, lab):
    page = browser.new_page()
    page.set_viewport_size({"width": 1440, "height": 1400})
    page.goto(lab("day", "%capacity 16MiB\n%panel\nw := tensor.Ones(1024, 1024)", CONTROLS, ""))
    expect(page.get_by_text("Go (gotpu) | Idle")).to_be_visible()
    cells = page.locator(".jp-Notebook .jp-CodeCell")
    cells.first.locator(".cm-content").click()
    page.keyboard.press("Shift+Enter")
    expect(cells.first).to_contain_text("4.0 MiB of 16.0 MiB in use")
    page.keyboard.press("Shift+Enter")
    result = cells.nth(1).locator(".widget-output")
    expect(result).to_contain_text("sum 45 A wave sin false")

    # Dragged past its end, a slider stops there.
    handle = cells.nth(1).locator(".noUi-handle").first
    handle.hover()
    page.mouse.down()
    page.mouse.move(1000, handle.bounding_box()["y"], steps=3)
    page.mouse.up()
    expect(result).to_contain_text("sum 190")
    handle.press("ArrowLeft")
    expect(result).to_contain_text("sum 171")
    page.get_by_role("button", name="one more").click()
    expect(cells.nth(1).locator(".widget-readout").first).to_have_text("20")
    page.get_by_label("shape").select_option("tanh")
    page.get_by_label("negate").check()
    cells.nth(1).get_by_label("title").fill("<b>Mine</b>")
    page.keyboard.press("Enter")
    expect(result).to_contain_text("sum 190 <b>Mine</b> tanh true")
    expect(result.locator("img")).to_have_count(1)
    cells.first.get_by_label("mode").select_option("fuse")

    editor, output = cells.nth(2).locator(".cm-content"), cells.nth(2).locator(".jp-OutputArea")

    def run(code):
        editor.fill(code)
        page.keyboard.press("Control+Enter")

    editor.click()
    page.keyboard.type("tensor.Zer")
    page.keyboard.press("Tab")
    page.locator(".jp-Completer-item", has_text="ZerosLike").click()
    expect(editor).to_have_text("tensor.ZerosLike")
    run('%mode\nfmt.Println("looping")\nfor { time.Sleep(time.Millisecond) }')
    expect(output).to_contain_text("fuse\nlooping")
    page.get_by_role("button", name="Interrupt the kernel").click()
    expect(output).to_contain_text("[3]:3: interrupted")
    run('key, _ := widgets.Password("Key:"); len(key) * n.Value()')
    output.locator("input[type=password]").fill("hunter2")
    page.keyboard.press("Enter")
    expect(output).to_contain_text("140")

    # The controls outlive the page.
    page.evaluate("jupyterapp.commands.execute('docmanager:save')")
    page.reload()
    expect(result).to_contain_text("sum 190 <b>Mine</b> tanh true")
    expect(cells.first.get_by_label("mode")).to_have_value("fuse")
    handle.press("ArrowLeft")
    expect(result).to_contain_text("sum 171")
