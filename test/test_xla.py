"""The xla backend on XLA's CPU plugin, beside PyTorch and JAX."""

import json
import re
import subprocess
from zlib import crc32

import jax
import jax.extend.backend
import jax.numpy as jnp
import numpy as np
import pytest
from jaxlib import xla_client

from conftest import ROOT
from examples import Examples
from judge import judge
from programs import Driver

jax.config.update("jax_enable_x64", True)


def cells(gotpu, source, *flags, cwd=None):
    """Returns the lines that the statements print."""
    done = subprocess.run([gotpu, *flags], input=source, capture_output=True, text=True, cwd=cwd, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


def test_a_sample_of_ops_agrees_with_pytorch(driver, findings, schemas):
    """`pytest test/test_pytorch.py -k every_sample --backend xla --one-in 1` compares them all."""
    chosen, differ = [op for op in schemas if crc32(op.encode()) % 8 == 0], []
    with Driver(driver.process.args[0], "xla") as xla:
        for op in chosen:
            try:
                judge(xla, findings.example(op))
            except AssertionError as failure:
                differ.append(f"{findings.example(op)}: {failure}")
    assert len(chosen) > 80 and not differ, "\n".join(differ)


def test_a_sample_of_ops_on_four_devices(driver, findings, schemas):
    examples = Examples(driver, findings, [op for op in schemas if crc32(op.encode()) % 16 == 1])
    with Driver(driver.process.args[0], "xla") as xla:
        examples.hold(xla, lambda op: {"sharded": crc32(op.encode())}, mode="fuse", devices="4")


def test_the_self_test(gotpu, tmp_path):
    command = [gotpu, "devices", "--check", "--json", "--output", tmp_path / "check.json"]
    report = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    assert json.loads((tmp_path / "check.json").read_text())["devices"]["checks"] == report["checks"]
    assert report["xla"]["platform"] == "cpu" and len(report["checks"]) == 20
    assert all(check["passed"] for check in report["checks"])


def test_a_missing_plugin_never_falls_back(gotpu, monkeypatch, tmp_path):
    monkeypatch.setenv("GOTPU_PJRT_PLUGIN", str(tmp_path / "gone.so"))
    for args in (["--backend", "xla"], ["devices"]):
        done = subprocess.run([gotpu, *args], input="1 + 1", capture_output=True, text=True, check=False)
        assert done.returncode != 0 and "gone.so: no such file" in done.stdout + done.stderr


def run_notebook(gotpu, name):
    command = [gotpu, "run", "--backend", "xla", ROOT / "notebooks" / name]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def test_the_tour_and_then_again_from_the_cache(gotpu):
    first, second = (run_notebook(gotpu, "01-tour.ipynb") for _ in range(2))
    for printed in (first, second):
        assert "[[0.17405128 0.09669876]\n [0.21180916 0.10805416]]" in printed and "XLA's own analysis" in printed
        assert [float(x) >= 95 for x in re.findall(r"held-out accuracy: ([\d.]+)%", printed)] == [True] * 3
    assert "xla backend: 0 compiles" in second and "xla backend: 0 compiles" not in first


def test_the_training_notebook(gotpu):
    printed = run_notebook(gotpu, "02-training.ipynb")
    assert float(re.search(r"held-out accuracy: ([\d.]+)%", printed)[1]) >= 97
    assert "aten.sqrt, in this line's gradient" in printed


def test_the_compiling_notebook(gotpu):
    printed = run_notebook(gotpu, "03-compiling.ipynb")
    assert float(re.search(r"step 200: loss ([\d.]+)", printed)[1]) < 0.01
    assert re.search(r"unpadded ([\d.]+), padded \1", printed) and "the same as plain ops: true" in printed


STEP = """
%precision highest
net := nn.Sequential{nn.NewTransformerBlock(8, 2, 16), &nn.Dropout{P: 0.25}, nn.NewLinear(8, 3)}
opt := optim.NewAdamW(nn.Parameters(net), 0.01)
step := tensor.Compile(func(in []*tensor.Tensor) []*tensor.Tensor {
    opt.ZeroGrad()
    loss := nn.CrossEntropy(net.Forward(in[0]), in[1])
    loss.Backward()
    optim.ClipNorm(nn.Parameters(net), 0.5)
    opt.Step()
    return []*tensor.Tensor{loss}
})
x := step.Export(tensor.Randn(5, 8), tensor.RandInt(0, 3, 5))
func arrays(all []*tensor.Tensor) (list []any) {
    for _, t := range all {
        var values any = t.Float64s()
        if t.DType() == tensor.Int64 || t.DType() == tensor.Int32 {
            values = t.Int64s()
        }
        list = append(list, []any{t.DType().String(), t.Shape(), values})
    }
    return list
}
_ = json.NewEncoder(os.Stdout).Encode([]any{x.Module, arrays(x.Arguments), arrays(x.Results), x.Updates})
"""


def test_jaxlib_runs_an_exported_training_step(gotpu):
    def arrays(listed):
        dtypes = {"f32": np.float32, "f64": np.float64, "s32": np.int32, "s64": np.int64}
        return [np.array(values, dtypes[dtype]).reshape(shape) for dtype, shape, values in listed]

    module, arguments, results, updates = json.loads(cells(gotpu, STEP)[-1])
    backend = jax.extend.backend.get_backend("cpu")
    executable = backend.compile_and_load(module, backend.devices()[:1], xla_client.CompileOptions())
    theirs = executable.execute([jnp.asarray(a) for a in arrays(arguments)])
    assert len(updates) == 3 * 14 and len(theirs) == 1 + len(updates)
    # The key's bias has no true gradient, so Adam turns its rounding errors into steps.
    for got, want in zip(theirs, arrays(results), strict=True):
        keep = np.r_[0:8, 16:24] if want.shape == (24,) else ...
        np.testing.assert_allclose(np.asarray(got)[keep], want[keep], rtol=1.3e-6, atol=1e-5)


@pytest.mark.parametrize("mode", ["strict", "fuse"])
def test_a_module_from_jax_is_an_op(gotpu, tmp_path, mode):
    def f(x, unused, n):
        smooth = jax.lax.fori_loop(0, n, lambda _, y: jnp.tanh(y @ y.T), x)
        return {"total": jax.nn.softmax(smooth).sum(0), "order": jnp.argsort(x, axis=1).astype(jnp.int32)}

    x, unused, n = np.sin(np.arange(9, dtype=np.float32)).reshape(3, 3), np.zeros(2, np.float32), np.int64(3)
    exported = jax.export.export(jax.jit(f, keep_unused=True))(x.T, unused, n)
    (tmp_path / "f.mlir").write_text(exported.mlir_module())
    source = """
        text, _ := os.ReadFile("f.mlir")
        f, err := tensor.ParseStableHLO(string(text))
        out := f.Call(tensor.Arange(9.0).Sin().Reshape(3, 3).T(), tensor.Zeros(2), tensor.From(3))
        _ = json.NewEncoder(os.Stdout).Encode([]any{err, out[0].Int64s(), out[1].Mul(2).Float64s()})
    """
    err, order, doubled = json.loads(cells(gotpu, source, "--backend", "xla", "--mode", mode, cwd=tmp_path)[-1])
    want = f(x.T, unused, n)
    assert err is None and order == want["order"].flatten().tolist()
    np.testing.assert_allclose(doubled, 2 * want["total"], rtol=1.3e-6, atol=1e-5)


def test_hlo_is_a_module_on_any_backend(gotpu):
    source = "%mode fuse\nx := tensor.From([][]float32{{1, 2}, {3, 4}})\ny := x.MatMul(x).Mul(0.5)\n%hlo"
    module = "\n".join(cells(gotpu, source))
    assert 'loc("matmul#1"("[3]":1:0))' in module and "precision DEFAULT" in module
    backend = jax.extend.backend.get_backend("cpu")
    executable = backend.compile_and_load(module, backend.devices()[:1], xla_client.CompileOptions())
    (y,) = executable.execute([jnp.float32([[1, 2], [3, 4]]), jnp.float32([0.5])])
    assert np.asarray(y).tolist() == [[3.5, 5], [7.5, 11]]
