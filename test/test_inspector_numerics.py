"""The inspector's Numerics view, in Chromium."""

import json
import re

from playwright.sync_api import expect

from inspecting import open_report, press, view

MODEL = """
type T = *tensor.Tensor
type Root struct{ shift float64 }
func (r *Root) Forward(x T) T { return x.Abs().Add(r.shift).Sqrt() }
type GPT struct {
    embed  *nn.Embedding
    blocks map[string]*nn.TransformerBlock
    root   *Root
    head   *nn.Linear
}
func (g *GPT) Forward(x T) T {
    x = g.blocks["<b>"].Forward(g.blocks["a"].Forward(g.embed.Forward(x)))
    return g.head.Forward(g.root.Forward(x))
}
tensor.Seed(1)
blocks := func() *nn.TransformerBlock { return nn.NewTransformerBlock(16, 2, 32) }
net := &GPT{nn.NewEmbedding(16, 16), nil, &Root{1}, nn.NewLinear(16, 16)}
net.blocks = map[string]*nn.TransformerBlock{"a": blocks(), "<b>": blocks()}
opt := optim.NewAdamW(nn.Parameters(net), 1e-3)
tokens := tensor.RandInt(0, 16, 4, 8)
func step() {
    opt.ZeroGrad()
    nn.CrossEntropy(net.Forward(tokens).Flatten(0, 1), tokens.Flatten(0, 1)).Backward()
    opt.Step()
}
"""

PLANTED = """
%numerics on
tensor.NoGrad(func() {
    net.blocks["a"].Linear2.Weight.MulInPlace(1e4)
    net.blocks["<b>"].Linear1.Bias.SubInPlace(100)
})
for i := range 24 {
    if i == 20 { net.root.shift = -1e9 }
    step()
}
"""


def layer(numerics, name):
    return numerics.get_by_label(name, exact=True)


def painted(numerics):
    return numerics.locator(".strip").evaluate_all("strips => strips.map((s) => s.style.background)")


def test_planted_faults_are_named_and_the_report_shows_the_same(page, session, tmp_path):
    session.run(MODEL)
    session.run(PLANTED)
    page.goto(session.url)
    numerics = view(page, "Numerics")
    faults = numerics.locator("#faults li")
    expect(faults.locator("b")).to_have_text(["explodes", "dead", "non-finite"])
    names = ["net.blocks.a.linear2 Linear", "net.blocks.<b>.linear1 Linear", "net.root Root"]
    expect(faults.locator("code")).to_have_text(names)
    expect(faults.locator("small")).to_have_text(["from step 1", "from step 1", "from step 21"])
    expect(numerics.locator("[data-fault]")).to_have_count(3)
    for part in [faults.last, numerics.locator("#map-key"), numerics.locator(".curves")]:
        expect(part).to_be_in_viewport(ratio=1)

    faults.nth(1).click()
    expect(numerics.locator("#module-curves h2")).to_have_text(names[1])
    expect(layer(numerics, names[1])).to_have_attribute("data-mark", "related")
    expect(layer(numerics, names[1])).to_be_in_viewport(ratio=0.9)
    expect(page.locator("#detail")).to_contain_text("all zeros")
    expect(page.locator("#detail")).not_to_contain_text("not finite")
    page.keyboard.press("Escape")
    layer(numerics, names[0]).click()
    text, colours = numerics.inner_text(), painted(numerics)

    open_report(page, tmp_path)
    numerics = view(page, "Numerics")
    layer(numerics, names[0]).click()
    expect(numerics.locator("#module-curves h2")).to_have_text(names[0])
    assert (numerics.inner_text(), painted(numerics)) == (text, colours)


def test_the_map_and_the_curves_have_the_reports_figures(page, session):
    session.run(MODEL)
    session.run("%numerics on 2\nfor range 9 { step() }")
    head = next(m for m in json.loads(session.run("%numerics --json"))["modules"] if m["module"] == "net.head")
    page.goto(session.url)
    numerics = view(page, "Numerics")
    expect(numerics.locator(".figure").first).to_have_text("Nofaults")
    row = layer(numerics, "net.head Linear")

    def expect_latest(want):
        assert abs(float(row.locator("span").last.inner_text()) / want - 1) < 0.05

    expect_latest(head["activations"]["rms"][-1])
    press(page, "updates")
    expect_latest(head["updates"]["rms"][-1] / head["weights"]["rms"][-1])
    press(page, "gradients")
    press(page, "largest")
    expect_latest(head["gradients"]["largest"][-1])
    row.locator(".strip").hover(position={"x": 2, "y": 5})
    expect(numerics.locator("output")).to_have_text(re.compile(r"net\.head, step 1: 0\.\d+"))

    row.click()
    expect(numerics.locator(".curves figcaption")).to_have_text(["Output", "Gradient", "Weights", "Zeros"])
    weights = numerics.locator('figure[aria-label="Weights"]')
    assert weights.locator("path.dots").first.get_attribute("d").count("M") == 5
    expect(view(page, "Tensors").locator("[data-mark]").filter(has_text="weight").first).to_contain_text("head")


def test_it_follows_a_cell_as_that_trains(page, session):
    page.goto(session.url)
    numerics = view(page, "Numerics")
    expect(numerics).to_contain_text("%numerics on")
    session.run(MODEL + "%numerics on")
    expect(numerics).to_contain_text("Waiting for a step")
    session.client.execute("for { step() }")
    steps = numerics.locator(".figure b").nth(1)
    expect(steps).to_have_text(re.compile(r"\d"))
    expect(steps).not_to_have_text(steps.inner_text())
    expect(page.locator("#activity")).to_have_attribute("data-state", "running")
    expect(layer(numerics, "net.embed Embedding")).to_be_visible()
    session.interrupt()


def test_it_says_that_the_dry_backend_has_no_values(page, session):
    session.run("%backend dry\n%numerics on")
    page.goto(session.url)
    expect(view(page, "Numerics")).to_contain_text("There are no values")
