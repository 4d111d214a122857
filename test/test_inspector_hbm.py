"""The HBM, Profile and Mesh views: in a session, in its capture, and in its report."""

import contextlib
import json
import re
import subprocess
from pathlib import Path

from playwright.sync_api import expect

from inspecting import open_report, press, row, view

LEAK = [
    "%capacity 16MiB\nw := tensor.Ones(512, 512).RequireGrad()\nx := tensor.Ones(512, 512)\n"
    "var history []*tensor.Tensor",
    "for range 100 {\n\thistory = append(history, x.MatMul(w).Tanh().Sum())\n}",
]
TRAINING = """%mode fuse
func model() nn.Sequential { return nn.Sequential{nn.NewLinear(256, 256), nn.GELU{}, nn.NewLinear(256, 256)} }
x := tensor.Randn(512, 256)
net := model()
opt := optim.NewAdam(nn.Parameters(net), 0.01)
for range 2 {
	opt.ZeroGrad()
	net.Forward(x).Tanh().Sum().Backward()
	opt.Step()
}"""
SHARDED = """%devices 2
mesh := dist.NewMesh(dist.Axis{Name: "data", Size: 2})
s := mesh.Distribute(tensor.Ones(512, 1024), dist.Shard(0))
total := s.Sum().Exp()"""


def choose_cell(page, name):
    chooser = page.locator('select[name="run"]')
    chooser.select_option(
        chooser.locator("option").filter(has_text=re.compile("^" + re.escape(name))).get_attribute("value")
    )


@contextlib.contextmanager
def served(gotpu, capture):
    with subprocess.Popen([gotpu, "inspect", capture], stdout=subprocess.PIPE, text=True) as server:
        try:
            yield re.search(r"http://\S+", server.stdout.readline())[0]
        finally:
            server.terminate()


def test_a_refused_cell_keeps_its_figures(session, page, tmp_path):
    session.run(LEAK[0])
    session.run(LEAK[1], status="error")
    page.goto(session.url)
    hbm = view(page, "HBM")
    expect(hbm.locator("#buffers h2")).to_contain_text("Refused at [3]:2")
    expect(hbm.locator("#timeline")).to_contain_text("1.0 MiB refused on tpu:0")
    expect(hbm.locator("#buffers tbody tr").first).to_contain_text("refused")
    expect(row(hbm.locator("#buffers"), r"^history\.\*")).to_contain_text("variable")
    peak, refusal = hbm.locator(".figure").nth(1).inner_text(), hbm.locator("#buffers table").inner_text()
    assert re.fullmatch(r"1[56]\.0 MiB\s+peak of \[3\]", peak)

    session.run("history = nil")
    session.run("y := x.Exp()")
    expect(hbm.locator(".figure").nth(1)).to_have_text("3.0 MiBpeak of [5]")

    def check_the_refused_cell():
        choose_cell(page, "[3]")
        expect(view(page, "HBM").locator(".figure").nth(1)).to_have_text(peak, use_inner_text=True)
        expect(hbm.locator(".figure").first).to_contain_text("in use as [3] ended")
        expect(hbm.locator(".figure.failed")).to_have_text("1.0 MiBrefused on tpu:0")
        expect(hbm.locator("#buffers table")).to_have_text(refusal, use_inner_text=True)

    check_the_refused_cell()
    open_report(page, tmp_path)
    check_the_refused_cell()


def test_owners_are_named_and_groups_open(session, page):
    session.run(TRAINING)
    session.run("net = model()")
    page.goto(session.url)
    buffers = view(page, "HBM").locator("#buffers")
    press(page, "now")
    expect(row(buffers, r"^opt\.state\.\*\.exp_avg_sq.*256,256")).to_contain_text(
        "optimiser state2 × f32[256,256]512 KiB"
    )
    expect(row(buffers, r"^net\.\*\.weight")).to_have_count(1)
    old = row(buffers, r"^opt\.parameters\.\*parameter.*256,256")
    old.get_by_role("button").click()
    expect(buffers.locator(".inside")).to_have_text(["opt.parameters.0", "opt.parameters.2"])
    old.locator("td").last.click()
    page.keyboard.press("ArrowLeft")
    expect(buffers.locator(".inside")).to_have_count(0)

    # A link in the panel opens the group that hides its buffer.
    row(page.locator("#variables"), "^net").click()
    page.locator("#detail").get_by_role("button", name="net.2.weight f32[256,256]").last.click()
    expect(buffers.locator('tr[data-mark="selected"] .inside')).to_have_text("net.2.weight")

    session.run("opt = optim.NewAdam(nn.Parameters(net), 0.01)\nnet.Forward(x).Sum().Backward()\nx = nil")
    session.run("%capacity 1200KiB\nopt.Step()", status="error")
    expect(row(buffers, r"^net\.\*\.weightold")).to_contain_text("parameter")


def test_the_profile_follows_the_chip(session, page):
    session.run("%backend dry\nx := tensor.Ones(1<<16, 1<<16)")
    session.run("x = nil\ny := tensor.Ones(8192, 8192)\ny = y.MatMul(y)")
    page.goto(session.url)
    profile = view(page, "Profile")
    times, chips = profile.locator("#chips tbody tr").first.locator("td"), ["v4", "v5e", "v5p", "v6e", "v7x"]
    expect(profile.locator("#chips thead th")).to_contain_text(chips)
    promised = dict(zip(chips, times.all_inner_texts(), strict=True))
    assert len(set(promised.values())) == len(chips)
    expect(profile.locator("#modelled")).to_contain_text(promised["v6e"])

    page.get_by_label("chip").select_option("v4")
    expect(profile.locator("#modelled")).to_contain_text(f"[3] on a v4modelled{promised['v4']}")
    expect(profile.locator("#roofline")).to_contain_text("275 TFLOP/s")
    expect(page.locator("#detail")).to_contain_text(f"on a v4{promised['v4']}")

    choose_cell(page, "[2]")
    expect(row(profile.locator("#chips"), "^peak").locator("td")).to_have_text(["16.0 GiB"] * 5)
    profile.locator("#chips").get_by_role("button", name="v5p").click()
    expect(profile.locator("#modelled")).to_contain_text("[2] on a v5p")
    assert json.loads(session.run("%profile --json").splitlines()[-1])["chip"] == "v5p"

    session.run("%chip v5e\nbig := tensor.Ones(10<<10, 1<<20)", status="error")
    choose_cell(page, "the latest")
    expect(profile).to_contain_text("launched nothing")
    expect(row(profile.locator("#chips"), "^fits").locator("td")).to_have_text(["no", "no", "so far", "no", "so far"])


def test_the_mesh_follows_the_cell_and_shows_a_refusal(session, page):
    session.run(SHARDED)
    session.run('%capacity 8MiB\nbig := tensor.Ones(1, 1024).To("tpu:1").Expand(2048, -1).Exp()', status="error")
    page.goto(session.url)
    expect(view(page, "HBM").locator("#timeline")).to_contain_text("8.0 MiB refused on tpu:1")
    expect(page.locator("#buffers header")).to_contain_text("over the 8.0 MiB of tpu:1")
    mesh = view(page, "Mesh")
    expect(mesh.locator(".device.refused")).to_contain_text(["tpu:1"])
    expect(mesh.locator("#collectives")).to_have_count(0)
    choose_cell(page, "[2]")
    expect(mesh.locator("#collectives")).to_contain_text("Collectives in [2]")
    expect(row(mesh.locator("#collectives"), "all-reduce")).to_have_count(1)
    expect(mesh.locator(".device.refused")).to_have_count(0)


def settled(part):
    """Returns a part's text, once the answers to the page's questions have come."""
    expect(part).not_to_have_attribute("aria-busy", "true")
    return part.inner_text()


def tour(page):
    """Returns the tensors, what the three views say of two cells, and HBM wherever keys and clicks lead."""
    hbm = view(page, "HBM")
    expect(hbm.locator("#buffers h2")).to_contain_text("Refused")
    seen = view(page, "Tensors").locator("tbody tr").all_text_contents()
    assert any(re.match(r"turnedf32\[256,512\]", text) for text in seen), seen
    seen += [settled(view(page, name)) for name in ["Profile", "Mesh", "HBM"]]
    choose_cell(page, "[3]")
    expect(hbm.locator(".figure").nth(1)).to_contain_text("peak of [3]")
    seen += [settled(view(page, name)) for name in ["Profile", "Mesh", "HBM"]]
    sliders = hbm.get_by_role("slider")
    for chart, keys in [(1, ["ArrowLeft"] * 3 + ["Home"] + ["ArrowRight"] * 3), (0, ["End"] + ["ArrowLeft"] * 6)]:
        for key in keys:
            sliders.nth(chart).press(key)
            seen.append((sliders.nth(chart).get_attribute("aria-valuenow"), settled(hbm)))
        assert len(set(seen[-3:])) == 3, "the chart does not step"
    for x in [150, 300, 450]:
        sliders.first.click(position={"x": x, "y": 100})
        seen.append((sliders.first.get_attribute("aria-valuenow"), settled(hbm)))
    assert len(set(seen[-3:])) == 3, "the chart ignores clicks"
    return seen


def test_a_capture_and_a_report_show_and_step_as_the_session_does(session, page, gotpu, tmp_path):
    session.run(SHARDED)
    session.run(TRAINING)
    session.run('turned, onHost := x.T(), x.To("cpu")')
    session.run("%capacity 16MiB\nbig := s.Unsqueeze(1).Expand(-1, 16, -1).Exp()", status="error")
    session.run(f"%report {tmp_path / 'all.gotpu'}")
    page.goto(session.url)
    live = tour(page)
    open_report(page, tmp_path)
    assert tour(page) == live
    with served(gotpu, tmp_path / "all.gotpu") as url:
        page.goto(url)
        assert tour(page) == live


def test_a_fit_report_has_the_chips_capacity(page, gotpu, tmp_path):
    config = {"model_type": "gpt2", "n_layer": 2, "n_embd": 256, "n_head": 4, "vocab_size": 1000}
    (tmp_path / "config.json").write_text(json.dumps(config))
    command = [gotpu, "fit", tmp_path, "--train", "--seq", "64", "--devices", "2", "--capacity", "40MiB", "--json"]
    answer = json.loads(subprocess.run([*command, "--report", tmp_path / "fit.html"], capture_output=True).stdout)
    page.goto((tmp_path / "fit.html").as_uri())
    share = round(100 * answer["stages"][-1]["peak_bytes"] / (40 << 20))
    expect(view(page, "Mesh")).to_contain_text(f"peak on the fullest, {share}% of its HBM")
    expect(row(view(page, "Profile").locator("#chips"), "^capacity")).to_contain_text("40.0 MiB")


def test_a_capture_of_version_1_opens_whole(page, gotpu, tmp_path):
    capture = Path(__file__).parent.parent / "profiler/formats/testdata/version1-mesh.gotpu"
    subprocess.run([gotpu, "inspect", capture, "--report", tmp_path / "old.html"], check=True)
    with served(gotpu, capture) as url:
        for address in [url, (tmp_path / "old.html").as_uri()]:
            page.goto(address)
            hbm = view(page, "HBM")
            expect(hbm.locator("#buffers h2")).to_contain_text("Refused at")
            expect(row(hbm.locator("#buffers"), "1024,1024")).to_contain_text("4.0 MiB")
            press(page, "peak")
            expect(row(hbm.locator("#buffers"), r"^net\.weight").first).to_be_visible()
            expect(view(page, "Profile").locator("#modelled")).to_contain_text("on a v6e")
            expect(row(view(page, "Tensors"), "^x")).to_contain_text("f32[4,8]")
            mesh = view(page, "Mesh")
            expect(row(mesh.locator("#sharded"), "^x")).to_contain_text("f32[4,8]Shard(0)")
            expect(mesh).not_to_contain_text("its last cell only")
            page.locator('select[name="run"]').select_option("1")
            expect(mesh).to_contain_text("its last cell only")
