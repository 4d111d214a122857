"""The kernel, as Jupyter's own clients see it."""

import base64
import json
import re
import socket
import struct
from pathlib import Path

import nbformat
import pytest
from jupyter_client.manager import start_new_kernel
from jupyter_client.session import Session
from nbclient import NotebookClient

NOTEBOOKS = Path(__file__).resolve().parent.parent / "notebooks"


def run_notebook(path, extra=()):
    notebook = nbformat.read(path, 4)
    notebook.cells += [nbformat.v4.new_code_cell(code) for code in extra]
    NotebookClient(notebook, timeout=300, resources={"metadata": {"path": path.parent}}).execute()
    nbformat.validate(notebook)
    return notebook


def text(cell):
    return "".join(o.get("text") or o["data"]["text/plain"] + "\n" for o in cell.get("outputs", []))


def check_tour(path):
    dump = "json.NewEncoder(os.Stdout).Encode([][]float64{strict, debug, fused})"
    notebook = run_notebook(path, [dump, "%cache --json"])
    strict, debug, fused = json.loads(text(notebook.cells[-2]))
    assert len(strict) == 100 and strict == debug == fused

    everything = "".join(text(cell) for cell in notebook.cells)
    assert "[[0.17405128 0.09669876]\n [0.21180916 0.10805416]]" in everything
    assert everything.count("epoch 100 of 100") == 3 and "starting" not in everything
    accuracies = [float(x) for x in re.findall(r"held-out accuracy: ([\d.]+)%", everything)]
    assert len(accuracies) == 3 and min(accuracies) >= 95
    found = re.findall(r"in (\w+) mode: ([\d,]+) kernels .* peak HBM ([\d.]+) MiB", everything)
    figures = {mode: (int(kernels.replace(",", "")), float(peak)) for mode, kernels, peak in found}
    assert figures["debug"] == figures["strict"]
    assert figures["fuse"][0] < figures["strict"][0] / 2 and figures["fuse"][1] < figures["strict"][1]
    for cell in notebook.cells:
        if cell.source in ("%hbm", "%graph", "%cache"):
            assert "<table" in cell.outputs[0]["data"]["text/html"]
    return json.loads(text(notebook.cells[-1]))


def test_every_notebook_has_a_test():
    assert sorted(p.name for p in NOTEBOOKS.glob("*.ipynb")) == [
        "01-tour.ipynb",
        "02-training.ipynb",
        "03-compiling.ipynb",
        "04-memory-and-recompiles.ipynb",
        "05-precision.ipynb",
        "06-exported.ipynb",
        "07-generating-text.ipynb",
        "08-many-chips.ipynb",
        "09-tuning-a-chat-model.ipynb",
        "10-searching-by-meaning.ipynb",
    ]


def test_tuning_notebook(kernelspec):
    everything = "".join(text(cell) for cell in run_notebook(NOTEBOOKS / "09-tuning-a-chat-model.ipynb").cells)
    before, after = everything.split("step 1:")
    assert "<|im_start|>assistant\n" in before and "Tokyo" in before and "matey" not in before
    # Rank 8, on 30 layers' projections of 576 features to 576 and to 192.
    assert f"60 layers are adapted; {30 * 8 * (576 + 576 + 576 + 192)} parameters train" in before
    losses = [float(x) for x in re.findall(r"step \d+: loss ([\d.]+)", everything)]
    assert losses[-1] < losses[0] / 10
    assert len(re.findall(r"Arr, .*, matey!", after)) == 2 and "Tokyo" in after
    assert "adapter_model.safetensors" in after


def test_searching_notebook(kernelspec):
    cells = run_notebook(NOTEBOOKS / "10-searching-by-meaning.ipynb").cells
    everything = "".join(text(cell) for cell in cells)
    assert re.search(r"I can't log in\n +0\.4\d  To reset your password", everything)
    assert re.search(r"Reranked:\n +2\.\d\d  Parcels usually arrive", everything)


def test_training_notebook(kernelspec):
    everything = "".join(text(cell) for cell in run_notebook(NOTEBOOKS / "02-training.ipynb").cells)
    assert float(re.search(r"held-out accuracy: ([\d.]+)%", everything)[1]) >= 97
    assert "in net.blocks.*.mlp.0 Linear" in everything and "aten.sqrt, in this line's gradient" in everything
    _, whole, narrow, checkpointed = map(float, re.findall(r"peak HBM ([\d.]+) MiB", everything))
    assert whole > 1.5 * narrow > 3 * checkpointed
    plotted, _, *narrowed = re.findall(r"loss ([\d.]+)", everything)
    assert f"step 230: loss {plotted}" in everything and len(narrowed) == 2 and len(set(narrowed)) == 1
    assert "medium differs from highest in 1 of 1 result, most in scores" in everything


def test_compiling_notebook(kernelspec):
    everything = "".join(text(cell) for cell in run_notebook(NOTEBOOKS / "03-compiling.ipynb").cells)
    assert float(re.search(r"step 200: loss ([\d.]+)", everything)[1]) < 0.01
    assert everything.count("keeps recompiling") == 1 and re.search(r"unpadded ([\d.]+), padded \1", everything)
    assert "the same as plain ops: true" in everything and "a v4 core has 16.0 MiB" in everything
    plain, flash = map(float, re.findall(r"peak HBM ([\d.]+) MiB", everything)[-2:])
    assert plain > 5 * flash


def test_tour_then_again_from_each_tier(kernelspec, tmp_path, monkeypatch):
    monkeypatch.setenv("GOTPU_CACHE_REMOTE", str(tmp_path / "remote"))
    caches = []
    for shared in ["first", "first", "second"]:
        monkeypatch.setenv("GOTPU_CACHE_SHARED", str(tmp_path / shared))
        caches.append(check_tour(NOTEBOOKS / "01-tour.ipynb"))
    compiles = caches[0]["compiles"]
    assert compiles > 0
    seen = [(c["compiles"], c["hits"]["shared"], c["hits"]["remote"]) for c in caches]
    assert seen == [(compiles, 0, 0), (0, compiles, 0), (0, 0, compiles)]


@pytest.fixture
def kernel(kernelspec):
    manager, client = start_new_kernel(kernel_name=kernelspec)
    yield manager, client
    client.stop_channels()
    manager.shutdown_kernel()


def execute(client, code, **options):
    messages = []
    reply = client.execute_interactive(code, output_hook=messages.append, timeout=60, **options)
    return reply["content"], [(m["msg_type"], m["content"]) for m in messages]


def value(client, code):
    return dict(execute(client, code)[1])["execute_result"]["data"]["text/plain"]


def test_outputs_arrive_in_order(kernel):
    _, client = kernel
    reply, messages = execute(
        client,
        """fmt.Print("é"); o := widgets.Show(widgets.HTML("<b>1</b>"))
        fmt.Fprint(os.Stderr, "warned"); o.Update(2); 3""",
    )
    assert reply["status"] == "ok" and reply["execution_count"] == 1
    kinds = ["status", "execute_input", "stream", "display_data", "stream", "update_display_data", "execute_result"]
    assert [kind for kind, _ in messages] == [*kinds, "status"]
    assert messages[2][1] == {"name": "stdout", "text": "é"} and messages[4][1] == {"name": "stderr", "text": "warned"}
    assert messages[3][1]["data"]["text/html"] == "<b>1</b>"
    assert messages[3][1]["transient"]["display_id"] == messages[5][1]["transient"]["display_id"]

    reply, messages = execute(client, 'fmt.Print("unseen"); 4', silent=True)
    assert reply["execution_count"] == 1 and [kind for kind, _ in messages] == ["status", "status"]
    _, messages = execute(client, "for i := range 50000 { fmt.Println(i) }")
    assert "".join(c["text"] for kind, c in messages if kind == "stream").split() == [str(i) for i in range(50000)]


def test_a_plot_is_a_png_with_its_size(kernel):
    _, client = kernel
    result = dict(execute(client, "widgets.Histogram(tensor.Randn(1000))")[1])["execute_result"]
    png = base64.b64decode(result["data"]["image/png"])
    assert png[:4] == b"\x89PNG" and struct.unpack(">II", png[16:24]) == (1200, 640)
    assert result["metadata"] == {"image/png": {"width": 600, "height": 320}} and "█" in result["data"]["text/plain"]


def test_a_loss_curve_updates_while_its_cell_runs(kernel):
    manager, client = kernel
    cell = client.execute(
        """%mode fuse
        w, curve, steps := tensor.Ones(2).RequireGrad(), widgets.NewLossCurve(), 0
        opt := optim.NewSGD([]*tensor.Tensor{w}, 0.001)
        for { opt.ZeroGrad(); loss := w.Pow(2).Sum(); loss.Backward(); opt.Step(); curve.Add(loss); steps++ }"""
    )
    shown = []
    while True:
        message = client.get_iopub_msg(timeout=60)
        if message["msg_type"] in ("display_data", "update_display_data"):
            shown.append((message["msg_type"], message["content"]))
            if len(shown) == 3:
                manager.interrupt_kernel()
        elif message["content"].get("execution_state") == "idle" and message["parent_header"].get("msg_id") == cell:
            break
    assert client.get_shell_msg(timeout=60)["content"]["ename"] == "Interrupted"
    assert [kind for kind, _ in shown] == ["display_data"] + ["update_display_data"] * (len(shown) - 1)
    assert len({content["transient"]["display_id"] for _, content in shown}) == 1
    assert len({content["data"]["image/png"] for _, content in shown}) >= 3
    last = int(re.match(r"step (\d+): loss", shown[-1][1]["data"]["text/plain"])[1])
    assert 0 <= last - int(value(client, "steps")) <= 1


def test_compare_shows_one_run_and_a_table(kernel):
    _, client = kernel
    execute(client, "x := tensor.Zeros(2)")
    _, messages = execute(client, '%%compare\nwidgets.Show("once"); fmt.Print(x.AddInPlace(1));')
    assert [kind for kind, _ in messages[2:-1]] == ["display_data", "stream", "display_data"]
    assert messages[3][1]["text"] == "f32[2] [1 1]"
    assert re.findall(r"<tr><td[^>]*>(\w+)", messages[4][1]["data"]["text/html"]) == ["strict", "debug", "fuse"]


def test_an_error_aborts_the_queue_and_keeps_variables(kernel):
    _, client = kernel
    execute(client, "x := tensor.Ones(2, 3)")
    for code in ["time.Sleep(time.Second)\nx.MatMul(x)", "x = nil"]:
        client.execute(code)
    failed, aborted = (client.get_shell_msg(timeout=60)["content"] for _ in range(2))
    assert (failed["status"], failed["ename"], aborted["status"]) == ("error", "TensorError", "aborted")
    assert failed["evalue"] == "[2]:2: MatMul: inner sizes differ: f32[2,3] × f32[2,3]"
    assert value(client, "x.Sum().Item()") == "6"


@pytest.mark.parametrize("how", ["message", "signal"])
def test_interrupt(kernel, how):
    manager, client = kernel
    client.execute('n := 0\nfmt.Println("started")\nfor { n++ }')
    while client.get_iopub_msg(timeout=60)["msg_type"] != "stream":
        pass
    assert client.hb_channel.is_beating()
    manager.interrupt_kernel() if how == "message" else manager.signal_kernel(2)
    assert client.get_shell_msg(timeout=60)["content"]["ename"] == "Interrupted"
    assert value(client, "n > 0") == "true"


def test_shutdown_is_answered_even_while_a_cell_runs(kernel):
    manager, client = kernel
    client.execute("for {}")
    while client.get_iopub_msg(timeout=60)["msg_type"] != "execute_input":
        pass
    assert client.shutdown(reply=True, timeout=60)["content"] == {"status": "ok", "restart": False}
    assert manager.provisioner.process.wait(timeout=60) == 0


def test_other_requests(kernel):
    _, client = kernel
    assert client.kernel_info(reply=True, timeout=60)["content"]["language_info"]["name"] == "go"
    reply = client.complete('"😀" + tensor.Ara', reply=True, timeout=60)["content"]
    assert (reply["matches"], reply["cursor_start"], reply["cursor_end"]) == (["Arange"], 13, 16)
    typed = reply["metadata"]["_jupyter_types_experimental"][0]
    assert (typed["type"], typed["signature"]) == ("function", "func Arange(bounds ...any) *Tensor")
    reply = client.inspect('"😀" + strings.Repeat("a", 2)', cursor_pos=17, reply=True, timeout=60)["content"]
    assert reply["data"]["text/plain"].startswith("func Repeat(s string, count int) string\n\nRepeat")
    assert reply["found"]
    assert not client.inspect("missing", reply=True, timeout=60)["content"]["found"]
    client.is_complete("for {")
    assert client.get_shell_msg(timeout=60)["content"] == {"status": "incomplete", "indent": "\t"}


def test_forged_and_replayed_messages_run_nothing(kernel):
    _, client = kernel
    execute(client, "runs := 0")
    shell = client.shell_channel.socket
    Session(key=b"wrong").send(shell, "execute_request", {"code": "runs += 100"})
    genuine = client.session.serialize(client.session.msg("execute_request", {"code": "runs++"}))
    for frames in [genuine, genuine, genuine[:3], [b""]]:
        shell.send_multipart(frames)

    # A frame that claims to be enormous, and a peer that says nothing.
    greeting = b"\xff" + bytes(8) + b"\x7f\x03\x00" + b"NULL".ljust(52, b"\0")
    address = (client.ip, client.shell_port)
    with socket.create_connection(address) as liar, socket.create_connection(address):
        liar.sendall(greeting + b"\x06" + struct.pack(">Q", 1 << 62))
        while liar.recv(4096):
            pass
        assert value(client, "runs") == "1"
