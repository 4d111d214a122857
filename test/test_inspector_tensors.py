"""The Tensors view: NaNs and their origins, pins, and the values of a tensor that is being trained."""

import re

from playwright.sync_api import expect

from inspecting import open_report, press, row, view

PLANTED = """type Gate struct{ Floor float64 }
func (g *Gate) Forward(x *tensor.Tensor) *tensor.Tensor {
	return x.Add(g.Floor).Sqrt()
}
net := nn.Sequential{nn.NewTransformerBlock(32, 4, 64), &Gate{Floor: 20}, nn.NewTransformerBlock(32, 4, 64)}
x := tensor.Randn(3, 40, 32)
x.Index(2, 31, 9).CopyInPlace(-50);"""


def open_tensor(page, name):
    row(view(page, "Tensors"), f"^{re.escape(name)}[a-z]+[0-9]*\\[").click()
    expect(page.locator("#opened h2")).to_have_text(name)


def test_a_transformers_nan_is_named_and_jumped_to(session, page):
    session.run("%mode fuse\n" + PLANTED)
    session.run("y := net.Forward(x)")
    session.run("later := y.Mul(2); y = nil")
    page.goto(session.url)
    open_tensor(page, "later")
    origin = page.locator("#origin")
    expect(origin).to_contain_text("The NaN at [2, 0, 0] began in aten.sqrt at [2]:4")
    expect(origin).to_be_in_viewport(ratio=1)
    press(page, "First NaN")
    here = page.locator(".exact [aria-current]")
    expect(here).to_have_text("NaN")
    expect(here).to_be_in_viewport()
    expect(page.get_by_label("Index in dimension 0")).to_have_value("2")
    origin.get_by_role("button", name="x.Add(g.Floor).Sqrt()").click()
    expect(page.locator('#cells [data-mark="selected"]')).to_have_attribute("data-at", "[2]:4")
    expect(page.locator("#opened h2")).to_have_text("later")


def test_next_goes_from_nan_to_nan_each_with_its_origin(session, page):
    session.run("data := make([]float64, 200*300); data[7*300+250] = math.NaN(); data[150*300+3] = -2; data[299] = -1")
    session.run("y := tensor.From(data).Reshape(200, 300).Add(1)\ny = y.Log()")
    page.goto(session.url)
    open_tensor(page, "y")
    told, here = page.locator("#origin p"), page.locator(".exact [aria-current]")
    page.locator("#opened .figure", has_text="NaN").click()
    expect(told).to_have_text("The NaN at [7, 250] came in with the data that was sent from the host at [3]:1.")
    expect(page.locator(".exact tr:has([aria-current]) th")).to_have_text("7")
    press(page, "Next NaN")
    expect(told).to_have_text("The NaN at [150, 3] began in aten.log at [3]:2, as log(-1).")
    expect(page.locator(".exact tr:has([aria-current]) th")).to_have_text("150")
    press(page, "Next NaN")
    expect(told).to_contain_text("[7, 250]")
    page.locator("#opened .figure", has_text="Inf").click()
    expect(told).to_have_text("The -Inf at [0, 299] began in aten.log at [3]:2, as log(0).")
    expect(here).to_have_text("-Inf")


def test_a_pin_is_compared_with_its_later_self_and_with_others(session, page):
    session.run("w := tensor.Full(2.0, 100, 80)\nother := w.Add(1)\nturned := w.T()\nhuge := w.Expand(1<<14, 100, 80)")
    page.goto(session.url)
    open_tensor(page, "w")
    press(page, "Pin")
    expect(page.locator("#pinned")).to_contain_text("w f32[100,80] at step")
    session.run("w.Index(70, 41).AddInPlace(-0.5);")
    page.reload()
    press(page, "Difference")
    figures = page.locator("#opened .figure")
    expect(figures.first).to_have_text("1of 8,000 differ")
    expect(page.locator(".legend")).to_contain_text("-0.5")
    figures.filter(has_text="largest").click()
    expect(page.locator(".exact [aria-current]")).to_have_text("-0.5")
    open_tensor(page, "other")
    expect(figures).to_have_text(["8,000of 8,000 differ", "1largest", "1mean", "1RMS", "50%of the pinned RMS"])
    open_tensor(page, "turned")
    expect(page.locator("#opened")).to_contain_text("with the pinned w, which is f32[100,80]: the shapes differ")
    open_tensor(page, "huge")
    press(page, "Pin")
    expect(page.locator("#toasts")).to_contain_text("huge has 500 MiB, and a pin holds at most 256 MiB")
    press(page, "Unpin")
    expect(page.locator("#pinned")).to_have_count(0)
    expect(figures.first).to_have_text("1.5min")  # huge is a view of w


def test_a_weight_keeps_its_map_through_a_fuse_loop(session, page):
    session.run("%mode fuse\nw := tensor.Randn(40, 40)")
    page.goto(session.url)
    open_tensor(page, "w")
    expect(page.locator("#moment")).to_have_text(re.compile(r"^at step \d of \[2\]$"))
    page.evaluate("""() => {
        window.lost = 0;
        new MutationObserver(() => (window.lost += !document.querySelector("#opened .heat")))
            .observe(document.getElementById("tensors"), { childList: true, subtree: true });
    }""")
    pause = "time.Sleep(200 * time.Millisecond)"
    session.client.execute(
        f"for range 8 {{ w.AddInPlace(1); {pause}; tpu.Synchronize(); {pause} }}\n"
        "w.Sum().Item(); time.Sleep(3 * time.Second); w.AddInPlace(1); time.Sleep(time.Hour)"
    )
    expect(page.locator("#moment")).to_contain_text("of [3], after 8 writes")
    expect(row(page.locator("#tensors"), "^w")).to_contain_text("pending")
    expect(page.locator("#moment")).to_contain_text("of [3], after 8 writes")
    assert page.evaluate("window.lost") == 0
    session.interrupt()


def test_an_index_is_brought_into_range_and_close_values_have_colours(session, page):
    session.run("t := tensor.Arange(3*30*30).Reshape(3, 30, 30).Mul(1e-7).Add(1)\nflat := tensor.Full(0.1, 333, 333)")
    page.goto(session.url)
    open_tensor(page, "t")
    box = page.get_by_label("Index in dimension 0")
    for typed, kept in [("99", "2"), ("-4", "0"), ("1.5", "1")]:
        box.fill(typed)
        expect(box).to_have_value(kept)
    expect(page.locator(".legend")).to_contain_text(re.compile(r"^1\.00009\d*1\.00017"))
    assert page.locator(".heat path").count() > 50
    box.fill("")
    box.blur()
    expect(box).to_have_value("0")
    open_tensor(page, "flat")
    expect(page.locator(".legend")).to_contain_text("All are 0.1")
    expect(page.locator(".heat path")).to_have_count(1)


def test_a_report_lists_the_tensors_that_the_page_does(session, page, tmp_path):
    session.run(
        '%devices 2\nmesh := dist.NewMesh(dist.Axis{Name: "data", Size: 2})\nw := tensor.Ones(8, 6)\n'
        'turned, onHost := w.T().Narrow(0, 1, 2), w.To("cpu")\nsharded := mesh.Distribute(w, dist.Shard(0))'
    )
    page.goto(session.url)
    rows = view(page, "Tensors").locator("tbody tr")
    listed = [
        r"^wf32\[8,6\]variabletpu:0192 B",
        r"^turnedf32\[2,8\]variabletpu:064 B",
        r"^onHostf32\[8,6\]variablecpu192 B",
        r"^shardedf32\[8,6\]variabledata: Shard\(0\)192 B",
    ]
    expect(rows).to_have_text([re.compile(text) for text in listed])
    live = rows.all_text_contents()
    open_report(page, tmp_path)
    expect(view(page, "Tensors").locator("tbody tr")).to_have_text(live)
    open_tensor(page, "turned")
    expect(page.locator("#detail")).to_contain_text("variable, a view")
    expect(page.locator("#opened")).to_contain_text("A capture holds no values")
