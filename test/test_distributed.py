"""Several devices, as a notebook and the inspector show them."""

import json
import re
import subprocess

from playwright.sync_api import expect

from conftest import ROOT
from inspecting import row, view


def test_the_notebook(gotpu):
    command = [gotpu, "run", ROOT / "notebooks/08-many-chips.ipynb"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert done.stdout.count("out of HBM on tpu:0") == 1 and done.stderr == ""
    first, last = map(float, re.search(r"loss ([\d.]+), and after 12 steps ([\d.]+)", done.stdout).groups())
    assert first > 2 and last < 0.2
    assert len(re.findall(r"tpu:\d +1[67]\.\d MiB", done.stdout)) == 4 and "all-gather" in done.stdout
    assert "the ranks add up to 6" in done.stdout
    assert "rank 0 is in Recv from rank 1 at [6]:6; rank 1 is in Barrier() at [6]:8" in done.stdout


def test_a_rank_that_panics_or_is_interrupted(session):  # noqa: F811
    session.run('%devices 2\nmesh := dist.NewMesh(dist.Axis{Name: "x", Size: 2})')
    printed = session.run("mesh.Run(func(r *dist.Rank) {\n_ = []int{1}[r.Index()]\nr.Barrier()\n})", "error")
    assert "[3]:2: panic: runtime error: index out of range" in printed
    waiting = session.client.execute('mesh.Run(func(r *dist.Rank) { for r.Index() == 0 { print(".") }; r.Barrier() })')
    while session.client.get_iopub_msg(timeout=60)["msg_type"] != "stream":
        pass
    session.interrupt()
    reply = session.client.get_shell_msg(timeout=60)
    assert reply["parent_header"]["msg_id"] == waiting and reply["content"]["status"] == "error"
    assert (
        session.run("mesh.Run(func(r *dist.Rank) { print(r.AllReduce(tensor.From(2), dist.Sum).Int64s()[0]) })") == "44"
    )


def test_the_mesh_view(session, page):  # noqa: F811
    page.goto(session.url)
    expect(view(page, "Mesh")).to_contain_text("There is one device")
    session.run("""%devices 4
mesh := dist.NewMesh(dist.Axis{Name: "data", Size: 2}, dist.Axis{Name: "<b>model", Size: 2})
x := mesh.Distribute(tensor.Ones(5, 256), dist.Shard(0), dist.Shard(1))
w := mesh.Distribute(tensor.Ones(256, 128), dist.Replicate(), dist.Shard(0))
y := x.MatMul(w).Tanh()""")
    mesh = view(page, "Mesh")
    expect(mesh.locator(".device")).to_have_count(4)
    expect(mesh.locator(".device").last).to_contain_text("data 1, <b>model 1")
    expect(mesh.locator(".shard").last).to_have_text("[3:5, 128:256]")
    row(mesh, "^w").click()
    expect(mesh.locator(".shard").last).to_have_text("[128:256, :]")
    row(mesh, "all-reduce").click()
    expect(page.locator("#cells [data-mark]")).to_contain_text("MatMul")
    (collective,) = json.loads(session.run("%mesh --json"))["collectives"]
    assert (collective["axis"], collective["bytes"], collective["at"]) == ("<b>model", 3 * 128 * 4, "[2]:5")
