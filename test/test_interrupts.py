"""Interrupts as a user sends them: through Jupyter's client, and as Ctrl-C in tmux."""

from pathlib import Path

import pytest
from jupyter_client import BlockingKernelClient, KernelManager
from safetensors.numpy import load_file

from terminal import Tmux
from test_jupyter import execute, kernel, value  # noqa: F401

Kernel = tuple[KernelManager, BlockingKernelClient]

# Each step takes 1 from every parameter, and the batch norm counts it. All of that is exact.
TRAINING = """
type T = *tensor.Tensor
type Net struct {
    First, Last T
    Norm        *nn.BatchNorm
}
net := &Net{tensor.Zeros(64, 64).RequireGrad(), tensor.Zeros(64).RequireGrad(), nn.NewBatchNorm(64)}
opt := optim.NewSGD([]T{net.First, net.Last}, 1)
plain := func([]T) []T {
    opt.ZeroGrad()
    normal := net.Norm.Forward(net.First.MatMul(net.First))
    loss := net.First.Sum().Add(normal.Sum().Mul(0)).Add(net.Last.Sum())
    loss.Backward()
    opt.Step()
    return []T{loss}
}
compiled := tensor.Compile(plain)
curve := widgets.NewLossCurve()
"""

BACKGROUND = """
var finish atomic.Bool
total, count, finished := tensor.Zeros(64, 64), 0, make(chan bool)
go func() {
    for ; !finish.Load(); count++ {
        total.AddInPlace(1).Sum().Item()
    }
    finished <- total.Mean().Item() == float64(count)
}()
"""

TRAIN_AND_SAVE = """
func() {
    defer func() { fmt.Println(checkpoint.Save("%s", nn.StateDict(net))) }()
    for i := 0; ; i++ {
        curve.Add(%s[0])
        if i == 3 { fmt.Println("training") }
    }
}()
"""


def await_text(client: BlockingKernelClient, text: str) -> None:
    while text not in client.get_iopub_msg(timeout=60)["content"].get("text", ""):
        pass


@pytest.mark.parametrize(
    "backend, mode, step",
    [
        ("emulated", "strict", "plain(nil)"),
        ("emulated", "debug", "plain(nil)"),
        ("emulated", "fuse", "plain(nil)"),
        ("emulated", "fuse", "compiled.Call()"),
        ("xla", "strict", "plain(nil)"),
    ],
)
def test_a_deferred_save_holds_a_whole_step(
    kernel: Kernel,  # noqa: F811
    tmp_path: Path,
    backend: str,
    mode: str,
    step: str,
) -> None:
    manager, client = kernel
    for cell in [f"%backend {backend}\n%mode {mode}", TRAINING, BACKGROUND]:
        reply, _ = execute(client, cell)
        assert reply["status"] == "ok", reply
    path, steps = tmp_path / "net.safetensors", 0
    for _ in range(2):
        client.execute(TRAIN_AND_SAVE % (path, step), stop_on_error=False)
        await_text(client, "training")
        manager.interrupt_kernel()
        await_text(client, "<nil>")
        assert client.get_shell_msg(timeout=60)["content"]["ename"] == "Interrupted"
        saved = load_file(path)
        earlier, steps = steps, saved["Norm.num_batches_tracked"].item()
        assert steps > earlier and (saved["First"] == -steps).all() and (saved["Last"] == -steps).all()
        assert value(client, "int(-net.Last.Mean().Item())") == str(steps)
    assert value(client, "finish.Store(true)\n<-finished") == "true"


def test_a_second_interrupt_stops_deferred_calls(kernel: Kernel) -> None:  # noqa: F811
    manager, client = kernel
    client.execute('defer time.Sleep(time.Hour)\nfmt.Println("started")\nfor {}', stop_on_error=False)
    await_text(client, "started")
    manager.interrupt_kernel()
    await_text(client, "Interrupt again")
    manager.interrupt_kernel()
    assert client.get_shell_msg(timeout=60)["content"]["evalue"] == "[1]:3: interrupted"
    assert value(client, "tensor.Ones(2).Sum().Item()") == "2"


def test_ctrl_c_twice_keeps_the_session(gotpu: Path, tmp_path: Path) -> None:
    with Tmux([gotpu], tmp_path, {"GOTPU_HISTORY": str(tmp_path / "history")}) as t:
        t.type("", "[1] ")
        t.type("x := tensor.Ones(512, 512)\r", "[2] ")
        t.type('func spin(s string) { fmt.Println(s + "ing"); for { x.MatMul(x).Sum().Item() } }\r', "[3] ")
        t.type('func() { defer spin("clean"); defer func() { x.AddInPlace(1) }(); spin("work") }()\r', "working")
        t.type("\x03", "The cell's deferred calls are still running")
        t.type("\x03", "[4] ")
        t.type("x.Mean()\r", "f32[] 2")
