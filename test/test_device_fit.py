"""gotpu fit on a PyTorch script. The judge of its peak is a real run on the emulator."""

import json
import os
import subprocess

import pytest

from conftest import ROOT

SCRIPT = ROOT / "test/device/fitting.py"
FILES = {"log.txt": "earlier\n", "last.pt": "weights", "previous.pt": "older", "norm.npy": "norm", "best/a.bin": "best"}


def furnish(folder):
    (folder / "best").mkdir()
    for name, text in FILES.items():
        (folder / name).write_text(text)
    return folder


def contents(folder):
    return {str(path.relative_to(folder)): path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def call(gotpu, folder, *args):
    env = {**os.environ, "PYTHONDONTWRITEBYTECODE": "1"}
    return subprocess.run([gotpu, *args], cwd=folder, env=env, capture_output=True, text=True, timeout=900)


def fit(gotpu, folder, script, *args):
    done = call(gotpu, folder, "fit", script, "--json", *args)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout), done.stderr


def at(text):
    lines = SCRIPT.read_text().splitlines()
    return f"fitting.py:{1 + next(i for i, line in enumerate(lines) if text in line)}"


@pytest.fixture(scope="module")
def alone(gotpu, tmp_path_factory):
    folder = furnish(tmp_path_factory.mktemp("alone"))
    before = contents(folder)
    report, output = fit(gotpu, folder, SCRIPT, "--capacity", "8MiB", "--", "alone", "128", "1000")
    return report, output, before, contents(folder)


def test_the_peak_is_that_of_a_real_run(gotpu, alone, tmp_path):
    report, *_ = alone
    real = call(gotpu, furnish(tmp_path), "run", "--mode", "fuse", SCRIPT, "alone", "128", "3")
    assert real.returncode == 0, real.stderr
    assert report["peak_bytes"] == pytest.approx(int(real.stdout.splitlines()[-2]), rel=0.02)
    assert (report["fits"], report["capacity_bytes"]) == (False, 8 << 20)
    assert [stage["name"] for stage in report["stages"]] == ["load", "first step", "step"]
    # Two blocks, the two embeddings and the last norm. The head shares the tokens' weights.
    assert report["parameters"] == 2 * (12 * 128 * 128 + 13 * 128) + (256 + 128) * 128 + 2 * 128
    kinds = {kind["kind"]: kind["unpadded_bytes"] for kind in report["kinds"]}
    assert kinds["optimiser state"] == 2 * kinds["parameter"] == 8 * report["parameters"]


def test_it_lists_the_reads_that_it_made_up_and_no_others(alone):
    report, output, *_ = alone
    reads = [(read["at"], read["shape"], read["value"], read["count"]) for read in report["script"]["stand_ins"]]
    assert reads == [
        (at("isfinite"), "pred[]", "true", 6),
        (at("loss.item()"), "f32[]", "1", 3),
        (at("np.save"), "f32[128]", "1", 3),
    ]
    assert "step 1" in output and "step 2" not in output and "has ended" not in output


def test_no_file_changes(alone):
    report, _, before, after = alone
    assert after == before
    assert set(report["script"]["spared"]) == {"log.txt", "last.tmp", "last.pt", "previous.pt", "best", "norm.npy"}


def test_one_process_stands_for_every_rank_of_fsdp(gotpu, tmp_path):
    report, _ = fit(gotpu, tmp_path, SCRIPT, "--chip", "v6e-64", "--", "fsdp", "8192", "1000")
    assert report["assumptions"]["devices"] == 64 and report["parameters"] > 1.6e9 and report["fits"]
    kinds = {kind["kind"]: kind["unpadded_bytes"] for kind in report["kinds"]}
    assert kinds["optimiser state"] == 8 * report["parameters"] / 64
    sent = {c["kind"]: (c["count"], c["bytes"]) for c in report["collectives"]}
    assert sent["reduce-scatter"] == (3, 4 * report["parameters"] * 63 / 64)
    assert sent["all-gather"][0] == 5 and 0 < report["parts"]["collectives"] < report["step_seconds"]


def test_compiled_ddp_reduces_every_gradient(gotpu, tmp_path):
    report, _ = fit(gotpu, tmp_path, SCRIPT, "--devices", "4", "--", "ddp", "64", "1000")
    sent = {c["kind"]: c["bytes"] for c in report["collectives"]}
    assert sent == {"all-reduce": 2 * 4 * report["parameters"] * 3 / 4}


def test_native_code_and_other_programs_cannot_use_stand_ins(gotpu, tmp_path):
    script = tmp_path / "upload.py"
    script.write_text("""
import sqlite3, subprocess, sys, torch
loss = torch.nn.Linear(4, 4).to("tpu")(torch.ones(2, 4, device="tpu")).sum().item()
try:
    sqlite3.connect("runs.db").execute("create table losses(loss)")
except sqlite3.OperationalError:
    print("the database was refused")
subprocess.run([sys.executable, "-c", "print('up' + 'loaded')"])
""")
    report, output = fit(gotpu, tmp_path, script)
    notes = " ".join(report["notes"])
    assert "uploaded" not in output and "starts a program" in notes
    assert [stage["name"] for stage in report["stages"]] == ["load", "forward"]
    assert ("the database was refused" in output and not (tmp_path / "runs.db").exists()) != ("no Landlock" in notes)


def test_mistakes(gotpu, tmp_path):
    script = tmp_path / "wrong.py"
    script.write_text("import torch\nassert torch.rand(9, device='tpu').mean().item() < 0.9\n")
    failed = call(gotpu, tmp_path, "fit", script)
    assert failed.returncode == 1 and failed.stdout == ""
    assert "AssertionError" in failed.stderr and "such as the 1 that wrong.py:2 has read" in failed.stderr
    assert "a script decides what --batch would" in call(gotpu, tmp_path, "fit", script, "--batch", "8").stderr
