"""The frame around the inspector's views: its header, panel, panes and address; the Cache view; and Firefox."""

import json
import os
import re
import shutil
import subprocess

from playwright.sync_api import expect

from inspecting import open_report, press, row, view

CELLS = ["%mode fuse\nx := tensor.Randn(64, 16)", "h := x.MatMul(x.T()).Tanh()\ny := h.Sum(0).Exp()"]


def start(session, page):
    for cell in CELLS:
        session.run(cell)
    page.goto(session.url)
    expect(page.locator('[data-at="[3]:2"]')).to_be_visible()


def boxes(page):
    return [part.bounding_box() for part in page.locator("#top, #tabs button, #settings, main").all()]


def test_a_selection_moves_nothing(session, page):
    start(session, page)
    before = boxes(page)
    assert before[0]["height"] < 50
    page.locator('[data-at="[3]:1"]').click()
    expect(page.locator("#tabs span").nth(4)).to_be_visible()
    assert boxes(page) == before


def test_the_panel_goes_to_what_it_links_and_ends_with_its_tensor(session, page):
    start(session, page)
    page.locator('[data-at="[3]:1"]').click()
    panel = page.locator("#detail")
    panel.locator("section", has=page.locator("h3", has_text="Tensors")).get_by_role("button").click()
    expect(page.locator("#tensors tr[data-mark=selected] td:first-child")).to_have_text(["h"])
    expect(panel.locator("header span")).to_have_text("tensor")

    session.run("z := y.Neg()")
    expect(row(page.locator("#tensors"), "^z")).to_be_visible()
    expect(panel.locator("header span")).to_have_text("tensor")
    session.run("h = nil")
    expect(panel).to_contain_text("Choose a line")
    expect(page.locator("#tabs span, #cells [data-mark]")).to_have_count(0)


def test_panes_are_resized_and_long_lines_are_whole(session, page):
    words = " + ".join(str(n) for n in range(200))
    session.run(f"total := {words} // the end")
    page.goto(session.url)
    source, line = page.locator("#source"), page.locator('[data-at="[2]:1"]')
    expect(line).to_contain_text("199 // the end")
    expect(line.locator(".comment")).to_be_in_viewport(ratio=1)

    for name, to, width in [("source", 420, 420), ("detail", 900, 380), ("source", 5, 140)]:
        page.locator(f"#{name}-handle").hover()
        page.mouse.down()
        page.mouse.move(to, 300, steps=3)
        page.mouse.up()
        expect(page.locator(f"#{name}")).to_have_css("width", f"{width}px")
    page.locator("#source-handle").press("ArrowRight")
    expect(source).to_have_css("width", "160px")
    page.reload()
    expect(source).to_have_css("width", "160px")
    page.locator("#source-handle").dblclick()
    assert source.bounding_box()["width"] > 300


def test_the_address_keeps_the_theme_the_cell_and_the_selection(session, page, tmp_path):
    start(session, page)
    session.run("w := y.Neg()")
    expect(page.locator("[name=run] option")).to_have_count(4)

    def choose_and_reload():
        page.locator("[name=run]").select_option(index=2)
        row(view(page, "Tensors"), "^h").first.click()
        page.keyboard.press("t")
        expect(page).to_have_url(re.compile("theme=dark"))
        page.reload()
        expect(page.locator("html")).to_have_attribute("data-theme", "dark")
        expect(page.locator("#tensors tr[data-mark=selected] td:first-child")).to_have_text(["h"])
        expect(page.locator("[name=run] option:checked")).to_contain_text("[3]")

        page.locator('[data-at="[3]:2"]').click()
        expect(page).to_have_url(re.compile("kind=line"))
        page.reload()
        expect(page.locator("#cells [data-mark=selected]")).to_contain_text("y := ")

    choose_and_reload()
    open_report(page, tmp_path)
    choose_and_reload()

    # An address that names what is not there, or makes no sense, selects nothing.
    page.goto(session.url + "#nowhere?kind=tensor&id=<b>&run=99&source=wide&theme=")
    expect(page.locator("#graph")).to_be_visible()
    expect(page.locator("#detail")).to_contain_text("Choose a line")


def test_a_second_click_on_evict_removes_nothing_more(session, page):
    session.run("for n := range 4 { tensor.Ones(4, n+2).Tanh().Float64s() }")
    before = {entry["key"] for entry in json.loads(session.run("%cache --json"))["entries"]}
    page.goto(session.url)
    entries = view(page, "Cache").locator("#entries")
    expect(entries.locator("tbody tr")).to_have_count(len(before))
    button = entries.get_by_role("button", name=re.compile("^Evict [0-9a-f]{6}")).first
    key = button.get_attribute("aria-label").split()[1]
    button.click()
    expect(page.locator(".tier").first).to_contain_text(f"{len(before) - 1} entries")
    page.mouse.down()
    page.mouse.up()
    page.mouse.move(5, 5)
    expect(entries.locator("tbody tr")).to_have_count(len(before) - 1)
    after = {entry["key"] for entry in json.loads(session.run("%cache --json"))["entries"]}
    assert [gone[: len(key)] for gone in before - after] == [key]


def test_the_cache_view_follows_other_processes(session, page, gotpu):
    page.goto(session.url)
    cache = view(page, "Cache")
    cache.locator(".tier", has=page.get_by_text(re.compile("^shared"))).click()
    expect(cache.locator("#entries")).to_contain_text("It is empty")
    subprocess.run([gotpu], input="tensor.Ones(3).Cos().Float64s()", text=True, check=True)
    expect(row(cache.locator("#entries"), "cos")).to_have_count(1)
    subprocess.run([gotpu, "cache", "remove", "--all"], check=True)
    expect(cache.locator("#entries")).to_contain_text("It is empty")


def test_every_view_opens_in_firefox(session, playwright):
    path = os.environ.get("FIREFOX") or shutil.which("firefox-esr") or shutil.which("firefox")
    assert path, "install Firefox, or name it in FIREFOX"
    # This channel drives an ordinary Firefox, over WebDriver BiDi.
    with playwright.firefox.launch(channel="moz-firefox", executable_path=path) as firefox:
        page, problems = firefox.new_page(viewport={"width": 1280, "height": 720}), []
        page.on("pageerror", lambda error: problems.append(error.message))
        start(session, page)
        page.locator('[data-at="[3]:1"]').click()
        expect(page.locator("#canvas .box[data-mark=related]").first).to_contain_text("matmul")
        for tab in page.get_by_role("tab").all():
            tab.click()
            expect(page.locator("#" + tab.get_attribute("aria-controls"))).to_contain_text(re.compile(r"\w"))
        row(view(page, "Tensors"), "^h").first.click()
        expect(page.get_by_role("img", name="Heat map")).to_be_visible()
        press(page, "Clear")
        expect(page.locator("#detail")).to_contain_text("Choose a line")
        assert problems == []
