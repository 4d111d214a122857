"""Sessions on an imitation of libtpu, which takes their signals, refuses, blocks and has a profiler."""

import json
import os
import signal
import subprocess

import jax
import nbclient
import nbformat
import pexpect
import pytest

from conftest import ROOT
from terminal import Terminal


@pytest.fixture(scope="session")
def library(tmp_path_factory):
    built = tmp_path_factory.mktemp("imitation") / "imitation.so"
    source = ROOT / "internal/backend/xla/xlatest/testdata/imitation.c"
    subprocess.run(["gcc", "-shared", "-fPIC", "-Wall", "-Wextra", "-Werror", "-o", built, source], check=True)
    return built


@pytest.fixture(autouse=True)
def imitation(library, monkeypatch, tmp_path):
    for name, value in {
        "IMITATE_AROUND": os.environ["GOTPU_PJRT_PLUGIN"],
        "IMITATE_KIND": "TPU8t",
        "IMITATE_HBM": 200 << 30,
        "IMITATE_BUSY": tmp_path / "busy",
        "IMITATE_WAITING": tmp_path / "waiting",
        "GOTPU_PJRT_PLUGIN": library,
        "GOTPU_BACKEND": "xla",
        "GOTPU_HISTORY": "off",
    }.items():
        monkeypatch.setenv(name, str(value))


NIL = "var layer *nn.Linear; layer.Forward(nil)"


def test_a_kernel_outlives_a_busy_tpu_and_a_nil_pointer(kernelspec, tmp_path):
    (tmp_path / "busy").touch()
    first = "fmt.Print(tensor.Ones(3).Sum().Item())"
    notebook = nbformat.v4.new_notebook(
        cells=[nbformat.v4.new_code_cell(c) for c in [first, "%tpu 1", NIL, first, NIL, first]]
    )
    nbclient.NotebookClient(notebook, kernel_name=kernelspec, allow_errors=True).execute()
    shown = [" ".join(o.get("text") or o.get("evalue") for o in cell.outputs) for cell in notebook.cells]
    assert "the TPU is busy" in shown[0] and "nil" in shown[4] and shown[3] == shown[5] == "3", shown


def test_ctrl_c_ends_a_wait_for_the_tpu(gotpu, tmp_path):
    (tmp_path / "waiting").touch()
    t = Terminal([gotpu], tmp_path, {})
    try:
        t.type("", "[1] ")
        t.type("x := tensor.Ones(3)\r", "warning: still waiting")
        t.type("\x03", "[2] ", in_cell=True)
        t.type("%backend emulated\r", "[3] ")
        t.type("y := tensor.Ones(42)\r", "[4] ")
        t.type(NIL + "\r", "[5] ")
        t.type("%backend xla\r", "")
        t.until(lambda lines: sum(line.startswith("warning: still waiting") for line in lines) == 2)
        t.type("\x03", "[6] ", in_cell=True)
        (tmp_path / "waiting").unlink()
        t.type("%backend xla\r", "xla v8t")
        t.type("y.Sum().Item()\r", "42")
        t.until(lambda lines: any("/200 GiB" in line for line in lines))
        t.child.kill(signal.SIGTERM)
        t.child.expect(pexpect.EOF)
        assert t.child.wait() == 143
    finally:
        t.child.close(force=True)


def test_a_profile_has_the_devices_times_and_jaxlib_reads_its_trace(gotpu, tmp_path):
    (tmp_path / "cell.go").write_text("%%profile --xprof traces --json\nx := tensor.From([]float32{1, 2}).Tanh().Exp()")
    done = subprocess.run([gotpu, "run", "cell.go"], capture_output=True, text=True, cwd=tmp_path, check=True)
    report = json.loads(done.stdout.splitlines()[-1])
    assert {op["name"]: op["measured_seconds"] for op in report["ops"]} == {"tanh": 0.001, "exp": 0.001}
    (trace,) = tmp_path.glob("traces/plugins/profile/*/*.xplane.pb")
    (plane,) = jax.profiler.ProfileData.from_file(str(trace)).planes
    assert {line.name: len(list(line.events)) for line in plane.lines} == {"XLA Modules": 2, "XLA Ops": 2}
