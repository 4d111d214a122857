"""`%load_ext gotpu` in a Python notebook, run by nbclient on ipykernel."""

import json
import os
import re

import nbformat
import pytest
from nbclient import NotebookClient

from conftest import ROOT

LOOP = """for step in range(30):
    loss = model(x).square().mean()
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    losses.append(loss.item())"""

PREDICT = """with torch.no_grad():
    top = model(big).amax(1)"""

CELLS = {
    "earlier": """import torch
from torch import nn
def normalise(t):
    return t / t.norm()""",
    "load": "%load_ext gotpu\n%mode fuse",
    "model": """model = nn.Sequential(nn.Linear(128, 512), nn.ReLU(), nn.Linear(512, 128)).to("tpu")
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
x, big, losses = torch.randn(64, 128, device="tpu"), torch.randn(4096, 128, device="tpu"), []""",
    "forward": "y = normalise(model(x)).detach()",
    "hbm": "%hbm",
    "hbm json": "%hbm --json  # for a program",
    "graph": "%graph",
    "profile json": "%profile --json",
    "cache": "%cache",
    "loop": LOOP,
    "reads": "%advise --json",
    "thinned": LOOP.replace("losses.append", "if step % 10 == 0: losses.append") + "\n%profile --json",
    "small": "%capacity 12MiB",
    "refused": PREDICT,
    "remedies": "%advise --json",
    "advice": "%advise",
    "halved": "del top\nbig = big[:2048].clone()",
    "followed": PREDICT + "\n%hbm --json",
    "unawaited": "for index in (0, 64):\n    row = x[torch.tensor([index], device='tpu')]",
    "wrong": "%hbm everything",
    "inspect": """%inspect --json
import json, urllib.request, gotpu.reports
print(urllib.request.urlopen(gotpu.reports.read("inspect")["url"]).status)""",
    "unload": "%unload_ext gotpu",
    "unloaded": "%hbm",
}
# What reports call each cell.
NAMES = {name: f"[{count}]" for count, name in enumerate(CELLS, 1)}


@pytest.fixture(scope="module")
def outputs(gotpu):
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(code) for code in CELLS.values()])
    env = {**os.environ, "PYTHONPATH": str(ROOT / "pytorch/python"), "GOTPU_COMMAND": str(gotpu)}
    NotebookClient(notebook, kernel_name="python3", allow_errors=True, timeout=600).execute(env=env)
    return {name: cell.outputs for name, cell in zip(CELLS, notebook.cells, strict=True)}


def printed(outputs, stream="stdout"):
    return "".join(output.text for output in outputs if output.get("name") == stream)


def fields(outputs):
    assert printed(outputs), outputs
    return json.loads(printed(outputs).splitlines()[0])


def shown(outputs):
    (output,) = outputs
    assert "<table" in output.data["text/html"] or "<pre" in output.data["text/html"]
    return output.data["text/plain"]


def test_reports_name_cells_variables_and_modules(outputs):
    assert "model.0.weight" in shown(outputs["hbm"])
    sizes = {buffer["owner"]: buffer["unpadded_bytes"] for buffer in fields(outputs["hbm json"])["buffers"]}
    assert sizes["y"] == 64 * 128 * 4 and sizes["big"] == 4096 * 128 * 4
    assert NAMES["forward"] in shown(outputs["graph"])
    profile = fields(outputs["profile json"])
    assert profile["cell"] == NAMES["forward"] and "model.2" in json.dumps(profile["modules"])
    assert f"{NAMES['earlier']}:4" in json.dumps(profile["lines"])
    assert f"at {NAMES['model']}:3" in shown(outputs["cache"])


def test_advice_on_reads_has_the_figure_of_the_changed_cell(outputs):
    (remedy,) = (r for r in fields(outputs["reads"])["remedies"] if r["kind"] == "host-read")
    assert not any("own" in note for note in fields(outputs["reads"])["notes"]), "the replay is unlike the cell"
    assert remedy["at"] == f"{NAMES['loop']}:6" and "loss.item()" in remedy["example"]
    changed = fields(outputs["thinned"])["modelled"]
    expected = remedy["figures"]["modelled_seconds"] + remedy["figures"]["blocking_seconds"]
    assert expected == pytest.approx(changed["modelled_seconds"] + changed["blocking_seconds"], rel=0.05)


def test_running_out_ends_with_remedies_in_python(outputs):
    assert [o.ename for o in outputs["refused"] if o.output_type == "error"] == ["OutOfMemoryError"]
    assert "x = x[:2048].clone()" in printed(outputs["refused"], "stderr")
    remedies = {remedy["kind"]: remedy for remedy in fields(outputs["remedies"])["remedies"]}
    assert set(remedies) == {"batch", "autocast"}
    for remedy in remedies.values():
        compile(remedy["example"], "example", "exec")
    assert not re.search(r":=|func\(|tensor\.[A-Z]", shown(outputs["advice"]))
    assert remedies["batch"]["fits"]
    assert remedies["batch"]["figures"]["peak_bytes"] == pytest.approx(
        fields(outputs["followed"])["peak_bytes"], rel=0.05
    )


def test_errors_belong_to_their_cells(outputs):
    (error,) = outputs["unawaited"]
    assert f"{NAMES['unawaited']}:2" in error.evalue and "out of bounds" in error.evalue
    assert "the form is %hbm [peak | timeline]" in printed(outputs["wrong"], "stderr")
    assert "not found" in printed(outputs["unloaded"], "stderr")


def test_the_inspector_serves_its_page(outputs):
    assert fields(outputs["inspect"])["url"].startswith("http://127.0.0.1:")
    assert printed(outputs["inspect"]).endswith("200\n")
