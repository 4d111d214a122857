"""The inspector's Advice view, in Chromium."""

import json
import re

from playwright.sync_api import expect

from inspecting import open_report, view

SIZES = """%backend dry
const batch = 512 // <b>rows</b>"""

MODEL = """net := nn.Sequential{nn.NewLinear(256, 1024), nn.GELU{}, nn.NewLinear(1024, 10)}
x, y := tensor.Randn(batch, 256), tensor.RandInt(0, 10, batch)"""

LEAK = """var history []*tensor.Tensor
for range 30 {
    loss := nn.CrossEntropy(net.Forward(x), y) // <b>kept</b>
    history = append(history, loss)
}"""


def remedy(advice, title):
    return advice.locator(".remedy").filter(has=advice.page.get_by_role("heading", name=title))


def line(page, at):
    return page.locator(f'#cells li[data-at="{at}"]')


def test_each_remedy_leads_to_its_line_and_following_it_gives_its_figure(page, session):
    page.goto(session.url)
    advice = view(page, "Advice")
    expect(advice).to_contain_text("Nothing has run yet")
    for cell in [SIZES, MODEL, LEAK]:
        session.run(cell)
    given = json.loads(session.run("%advise --json"))["remedies"]
    assert len(given) > 1
    expect(advice.locator(".remedy h2")).to_have_text([r["title"] for r in given])
    expect(advice.locator(".remedy").nth(1)).to_be_in_viewport(ratio=1)
    for r in given:
        remedy(advice, r["title"]).locator("h2").click()
        expect(line(page, r["at"])).to_have_attribute("data-mark", "related")
        expect(page.locator("#detail h2")).to_have_text(r["title"])
    expect(advice.locator("pre b")).to_have_count(0)

    detach = remedy(advice, "Detach what history keeps")
    detach.get_by_role("button", name="[4]:4").click()
    expect(line(page, "[4]:4")).to_have_attribute("data-mark", "selected")
    detach.locator("h2").click()
    page.reload()
    expect(detach).to_have_attribute("data-mark", "selected")

    promised = detach.locator(".outcome").inner_text().split("→ ")[1]
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    detach.get_by_role("button", name="Copy").click()
    expect(page.locator("#toasts")).to_contain_text("copied")
    followed = LEAK.replace(LEAK.split("\n")[3], page.evaluate("navigator.clipboard.readText()"))
    session.run("history = nil")
    session.run(followed)
    expect(advice.locator(".figure").first).to_contain_text("[7]")
    expect(detach).to_have_count(0)
    peak = json.loads(session.run("%hbm --json"))["peak_bytes"]
    assert promised.endswith(" MiB") and abs(float(promised.split()[0]) * 2**20 / peak - 1) < 0.05


def test_a_refused_cell_and_an_earlier_one_are_the_same_in_the_report(page, session, tmp_path):
    for cell in [SIZES, MODEL, "%capacity 100MiB"]:
        session.run(cell)
    session.run(LEAK, status="error")
    session.run("history = nil\nz := x.Exp()")

    def seen():
        advice = view(page, "Advice")
        page.locator("select[name=run]").select_option(index=0)
        expect(advice).to_contain_text("Nothing worth advising")
        latest = advice.inner_text()
        page.locator("select[name=run]").select_option(index=2)
        expect(advice.locator(".figure.failed")).to_contain_text("needed by [5], which has 100 MiB")
        expect(advice.locator(".remedy .tag").first).to_have_text("fits")
        # This line is in a cell that ran no ops.
        remedy(advice, re.compile("Use a batch")).get_by_role("button", name="[2]:2").click()
        expect(line(page, "[2]:2")).to_have_attribute("data-mark", "selected")
        expect(line(page, "[2]:2")).to_contain_text("<b>rows</b>")
        return latest, advice.inner_text()

    page.goto(session.url)
    live = seen()
    open_report(page, tmp_path)
    assert seen() == live
