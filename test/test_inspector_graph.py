"""The Graph view, which draws all of a cell's work, in real Chromium."""

import re
import subprocess
import time

import pytest
from playwright.sync_api import expect

from conftest import ROOT
from inspecting import open_report, press, view

MODEL = """type Block struct {
	norm *nn.LayerNorm
	attn *nn.MultiheadAttention
	mlp  nn.Sequential
}
func (b *Block) Forward(x *tensor.Tensor) *tensor.Tensor {
	x = x.Add(b.attn.Forward(b.norm.Forward(x)))
	return x.Add(b.mlp.Forward(x))
}
type Net struct {
	blocks nn.Sequential
	head   *nn.Linear
}
func (n *Net) Forward(x *tensor.Tensor) *tensor.Tensor {
	h := n.blocks.Forward(x)
	return n.head.Forward(h)
}
net := &Net{head: nn.NewLinear(16, 5)}
for range 4 {
	mlp := nn.Sequential{nn.NewLinear(16, 32), nn.GELU{}, nn.NewLinear(32, 16)}
	net.blocks = append(net.blocks, &Block{nn.NewLayerNorm(16), nn.NewMultiheadAttention(16, 2), mlp})
}
opt := optim.NewAdamW(nn.Parameters(net), 1e-3)
x := tensor.Randn(2, 4, 16)"""

TRAINING = """for range 6 {
	opt.ZeroGrad()
	out := net.Forward(x)
	loss := out.Square().Mean()
	loss.Backward()
	opt.Step()
}"""


def boxes(page, selector=""):
    return page.locator("#canvas .box" + selector)


def box(page, label):
    """The box whose first lines, with commas between them, are label."""
    return page.locator(f'#canvas .box:is([aria-label="{label}"], [aria-label^="{label},"])')


def line(page, at):
    return page.locator(f'[data-at="{at}"]')


def drawn(page):
    """The text, place and mark of all that is drawn."""
    return page.locator("#canvas :is(.box, .frame, .rule)").evaluate_all(
        "all => all.map((e) => [e.textContent, e.getAttribute('transform'), e.dataset.mark])"
    )


def explore_training(page, mode):
    """Goes through the graph of TRAINING, and returns what it saw on the way."""
    titles, seen = page.locator("#canvas .title"), []
    expect(page.locator("#trail")).to_contain_text(f"[3] in {mode} mode")
    expect(page.locator("#canvas .title[data-kind=loop]")).to_have_text(["step ×6"])
    expect(page.locator("#canvas .title[data-kind=phase]")).to_have_text(["forward", "backward", "update"])
    expect(titles.filter(has_text="net.blocks.0 … 3 Block ×4")).to_have_count(1)
    expect(page.locator("#canvas .rule").last).to_contain_text("launch: optimiser step")
    for label in ["net.head Linear", "∇ net.head Linear", "opt.Step()"]:
        expect(box(page, label)).to_be_in_viewport(ratio=1)
    seen.append(drawn(page))

    # The line has no op of its own. It marks the model's, and their gradients.
    line(page, "[3]:3").click()
    expect(box(page, "net.head Linear")).to_have_attribute("data-mark", "related")
    expect(box(page, "∇ net.head Linear")).to_have_attribute("data-mark", "related")
    expect(box(page, "opt.Step()")).to_have_attribute("data-mark", "")
    expect(line(page, "[2]:7")).to_have_attribute("data-mark", "related")
    expect(page.locator("#kernel-list .kernel").first).to_contain_text(re.compile(r"×\d+.*cut: \w"))
    seen += [drawn(page), page.locator("#kernel-list").text_content()]
    page.keyboard.press("Escape")

    # The head runs in another launch than the blocks, whose MultiheadAttention is no hit.
    page.locator("#search").fill("head linear")
    expect(boxes(page, ".found")).to_have_text([re.compile("net.head Linear")] * 2)
    page.keyboard.press("Enter")
    expect(boxes(page, "[data-mark=selected]")).to_contain_text("net.head Linear")
    expect(page.locator("#cells [data-mark]")).to_contain_text(["n.head.Forward", "out := net.Forward"])
    seen.append(page.locator("#hits").text_content())

    # A hit in a round that is folded away is opened.
    page.locator("#search").fill("net.blocks.2.mlp.1")
    page.keyboard.press("Enter")
    expect(page.locator("#detail")).to_contain_text("net.blocks.2.mlp.1 GELU")
    expect(boxes(page, "[data-mark=selected]")).to_contain_text("GELU")
    expect(boxes(page, "[data-mark=selected]")).to_be_in_viewport()
    return seen


@pytest.mark.parametrize("mode", ["strict", "debug", "fuse"])
def test_a_training_loop_is_one_graph_live_and_in_its_report(session, page, tmp_path, mode):
    session.run(f"{MODEL}\n%mode {mode}")
    session.run(TRAINING)
    page.goto(session.url)
    live = explore_training(page, mode)
    open_report(page, tmp_path)
    assert explore_training(page, mode) == live


CHAIN = """h := x.Mul(0.5).Add(1).Tanh()
fmt.Println(h.Sum().Item())
y := h.Exp().Neg()"""


def test_strict_mode_shows_what_fuse_would_join(session, page):
    session.run("x := tensor.Ones(8, 16)")
    session.run(CHAIN)
    page.goto(session.url)
    expect(page.locator("#legend")).to_have_text("fuse would join 6 launches into 2, and 6 kernels into 3")
    expect(page.locator("#canvas .wire.joined")).to_have_count(3)
    box(page, "map f32[8,16], add").click()
    expect(page.locator("#detail")).to_contain_text("it would stay on the chip, in one map kernel of mul add tanh")
    page.keyboard.press("Escape")
    page.locator("#legend button").click()
    expect(page.locator("#trail")).to_contain_text("a forecast, which has not been run")
    kernels = page.locator("#canvas .box:not([data-kind=input]) > text, #canvas .rule > text")
    forecast = kernels.all_text_contents()

    session.run("%mode fuse")
    session.run(CHAIN)
    expect(page.locator("#trail")).to_contain_text("6 ops → 3 kernels in 2 launches")
    expect(page.locator("#legend")).to_be_hidden()
    expect(kernels).to_have_text(forecast)


def test_lines_that_share_an_executable_mark_their_own_launches(session, page):
    session.run("x := tensor.Ones(8, 16)")
    session.run("a := x.Tanh()\nb := a.Tanh()")
    page.goto(session.url)
    for at, name in [("[3]:1", "a"), ("[3]:2", "b")]:
        line(page, at).click()
        expect(boxes(page, "[data-mark=related]")).to_have_text([re.compile(f"tanh→ {name}$")])


def test_modules_have_their_variable_and_type_and_the_address_keeps_a_group(session, page):
    session.run("""x := tensor.Ones(2, 1, 8, 8)
features := nn.Sequential{nn.NewConv2d(1, 4, 3), nn.NewBatchNorm(4), nn.MaxPool2d{Size: 2}, nn.ReLU{}}
net := nn.Sequential{nn.Flatten{}, nn.Tanh{}, nn.NewLinear(36, 4)}""")
    session.run("y := net.Forward(features.Forward(x))")
    page.goto(session.url)
    for label in ["features.0 Conv", "features.2 MaxPool2d", "net.2 Linear"]:
        expect(box(page, label)).to_be_visible()
    expect(box(page, "features.1 BatchNorm")).to_contain_text("f32[2,4,6,6]")
    box(page, "net.2 Linear").click()
    expect(page.locator("#detail h2")).to_have_text("net.2 Linear")
    expect(page.locator("#kernel-list")).to_contain_text("matmul f32[2,4]")
    page.keyboard.press("Escape")

    press(page, "kernels")
    page.locator('#canvas .frame[aria-label="features Sequential"]').dblclick(position={"x": 6, "y": 6})
    expect(page).to_have_url(re.compile("group="))
    page.reload()
    expect(page.locator("#trail button").last).to_have_text("features Sequential")
    expect(boxes(page, "[data-kind=convolution]")).to_have_count(1)
    expect(boxes(page, "[data-kind=matmul]")).to_have_count(0)


def test_a_compiled_step_is_one_launch_in_each_round(session, page):
    session.run(
        MODEL
        + """
step := tensor.Compile(func(in []*tensor.Tensor) []*tensor.Tensor {
	opt.ZeroGrad()
	net.Forward(in[0]).Square().Mean().Backward()
	opt.Step()
	return nil
})"""
    )
    session.run("for range 6 {\n\tstep.Call(x)\n}")
    page.goto(session.url)
    expect(page.locator("#canvas .title[data-kind=loop]")).to_have_text(["step ×6"])
    expect(page.locator("#canvas .rule text")).to_have_text(["launch: compiled call"])
    line(page, "[3]:2").click()
    expect(box(page, "net.head Linear")).to_have_attribute("data-mark", "related")


def test_python_lines_and_loaded_files_show_their_text(session, page, tmp_path):
    file = tmp_path / "scores.go"
    file.write_text("func scores(logits *tensor.Tensor) *tensor.Tensor {\n\treturn logits.Softmax(-1)\n}\n")
    session.run(f"%load {file}")
    session.run(f'reader, _ := model.LoadExported("{ROOT / "notebooks/digits.pt2"}")')
    session.run("p := scores(reader.Call(tensor.Ones(4, 64))[0])")

    def look():
        page.locator("#cells li", has_text="self.head(features)").click()
        expect(page.locator("#detail h2")).to_contain_text("export_digits.py:")
        expect(boxes(page, "[data-mark=related]")).to_have_text([re.compile("head Linear")])
        page.locator("#cells li", has_text="logits.Softmax(-1)").click()
        expect(page.locator("#detail h2")).to_contain_text("scores.go:2")
        expect(boxes(page, "[data-mark=related]")).to_have_text([re.compile("softmax")])

    page.goto(session.url)
    look()
    open_report(page, tmp_path)
    look()


def test_a_capture_that_has_no_flow_is_drawn(gotpu, page):
    command = [gotpu, "inspect", ROOT / "profiler/formats/testdata/version1.gotpu"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as server:
        try:
            page.goto(re.search(r"http://\S+", server.stdout.readline())[0])
            view(page, "Graph")
            line(page, "version1.txt:2").click()
            expect(boxes(page, "[data-kind=matmul][data-mark=related]").first).to_contain_text("matmul")
            press(page, "before fusion")
            expect(box(page, "tanh")).to_be_visible()
        finally:
            server.terminate()


# Looks at every frame, where expect would wait longer and longer.
DRAWN = """async () => {
    while (!document.querySelector("#canvas .box")) {
        if (performance.now() > 90_000) throw new Error("nothing was drawn");
        await new Promise(requestAnimationFrame);
    }
}"""


@pytest.mark.parametrize("work", ["loop", "irregular"])
def test_a_cell_of_20000_ops_opens(session, page, work):
    """With -s, it prints how long each mode takes. The target is 2 s."""
    session.run((ROOT / f"inspector/testdata/{work}.txt").read_text() + "x := tensor.Ones(8, 8)")
    cells = {mode: f"%mode {mode}\ny := work([]*tensor.Tensor{{x}})" for mode in ["strict", "debug", "fuse"]}
    for mode, cell in {**cells, "compiled": "y := tensor.Compile(work).Call(x)"}.items():
        page.goto("data:,")
        session.run(cell)
        start = time.monotonic()
        page.goto(session.url)
        page.evaluate(DRAWN)
        print(f"\n{work}, {mode}: {time.monotonic() - start:.2f} s")
        expect(page.locator("#trail")).to_contain_text("20,000 ops")
        assert boxes(page).count() < 500
    page.locator("#search").fill("tanh")
    page.keyboard.press("Shift+Enter")
    expect(boxes(page, "[data-mark=selected]")).to_contain_text("tanh")
