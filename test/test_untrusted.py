"""A saved notebook, as JupyterLab shows it before anybody has trusted it."""

import nbformat
from nbclient import NotebookClient
from playwright.sync_api import expect

import test_browser

lab = test_browser.lab

CELLS = [
    'm := map[string]*tensor.Tensor{"<img src=a>": tensor.Randn(64, 64)}; m["<img src=a>"].Log()',
    'for range widgets.Range("steps", 4) {}; widgets.Line([]int{1, 3, 2})',
    "%who\n%hbm timeline",
    'widgets.HTML("<style>b {}</style><svg></svg>")',
]


def test_output_needs_nothing_that_is_stripped(browser, lab):
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(code) for code in CELLS])
    notebook.metadata.kernelspec = {"name": "gotpu", "display_name": "Go (gotpu)"}
    NotebookClient(notebook, timeout=300).execute()
    nbformat.write(notebook, lab.folder / "saved.ipynb")
    page = browser.new_page()
    page.set_viewport_size({"width": 1200, "height": 2400})
    page.goto(lab("saved"))
    outputs = page.locator(".jp-OutputArea-output")
    expect(outputs).to_have_count(6)
    expect(outputs.locator("style, svg")).to_have_count(0)  # which shows that it is not trusted

    expect(outputs.nth(0)).to_contain_text("NaN; min")
    expect(outputs.nth(1).locator("span span")).to_have_css("width", "240px")
    expect(outputs.nth(3).locator("td").first).to_have_text("m.<img src=a>")
    expect(outputs.locator("img")).to_have_count(3)
    for image, width in zip(outputs.locator("img").all(), [256, 1200, 696], strict=True):
        expect(image).to_have_js_property("naturalWidth", width)
