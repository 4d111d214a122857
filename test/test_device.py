"""The device "tpu" for PyTorch. It stays once it is loaded, so the scripts in device/ have their own processes."""

import ast
import functools
import gzip
import json
import os
import re
import signal
import subprocess
import sys
import textwrap
import urllib.request

import pytest

from conftest import ROOT

SCRIPTS = ROOT / "test" / "device"


def environment(**variables):
    return {**os.environ, "GOTPU_PYTHON": sys.executable, **variables}


def command(gotpu, script, *args, flags=()):
    return [gotpu, "run", *flags, script, "--", *args]


def run(gotpu, script, *args, flags=(), **variables):
    given = command(gotpu, script, *args, flags=flags)
    return subprocess.run(given, env=environment(**variables), capture_output=True, text=True, stdin=subprocess.DEVNULL)


def start(given, **variables):
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    return subprocess.Popen(given, env=environment(**variables), text=True, **pipes)


def write(folder, text, name="train.py"):
    (folder / name).write_text(textwrap.dedent(text).lstrip())
    return folder / name


def checks_in(script):
    functions = ast.parse((SCRIPTS / script).read_text()).body
    return [f.name for f in functions if isinstance(f, ast.FunctionDef) and f.name.startswith("check_")]


@functools.cache
def outcomes(gotpu, script, *names):
    done = run(gotpu, SCRIPTS / script, *names, flags=["--precision", "highest"])
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


@pytest.mark.parametrize("check", checks_in("behaviour.py"))
def test_behaviour(gotpu, check):
    assert not (failure := outcomes(gotpu, "behaviour.py")[check]), failure


# The pipelines load real models, which takes long: --all-samples includes them.
LIBRARY_CHECKS = [check for check in checks_in("libraries.py") if not check.endswith("_pipeline")]


def test_libraries(gotpu, request):
    names = [] if request.config.getoption("--all-samples") else LIBRARY_CHECKS
    assert not (failures := "".join(outcomes(gotpu, "libraries.py", *names).values())), failures


def test_opinfo_samples(gotpu, request):
    names = request.config.getoption("--opinfo").replace(",", " ").split()
    share = [] if names or request.config.getoption("--all-samples") else ["--samples", "1", "--one-in", "16"]
    done = run(gotpu, SCRIPTS / "opinfos.py", *share, *names, flags=["--precision", "highest"])
    assert done.stdout, done.stderr
    report = json.loads(done.stdout)
    assert report["failures"] == []
    assert report["compared"] > (0 if names else 1000)


def test_a_script_gets_its_arguments_and_gives_its_status(gotpu, tmp_path):
    script = write(tmp_path, "import sys; print(__name__, sys.argv[1:]); sys.exit(7)")
    done = run(gotpu, script, "--lr", "a b")
    assert (done.returncode, done.stdout, done.stderr) == (7, "__main__ ['--lr', 'a b']\n", "")


def test_what_keeps_a_script_from_starting_is_named(gotpu, tmp_path):
    script = write(tmp_path, "print('ran')")
    for done, cause in [
        (run(gotpu, tmp_path / "absent.py"), "absent.py: no such file"),
        (run(gotpu, script, GOTPU_PYTHON="no-such-python"), "GOTPU_PYTHON"),
        (run(gotpu, script, flags=["--mode", "quick"]), '"quick" is not a mode'),
        (run(gotpu, script, flags=["--output", tmp_path / "out.ipynb"]), "--output"),
    ]:
        assert done.returncode != 0 and done.stdout == "" and cause in done.stderr


MODEL = """
    import time
    import torch

    class Net(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.first = torch.nn.Linear(256, 128)

        def forward(self, x):
            return self.first(x).tanh()

    net = Net().to("tpu")
    optimizer = torch.optim.Adam(net.parameters())
    batch = torch.ones(64, 256, device="tpu")
    for _ in range(2):
        optimizer.zero_grad()
        net(batch).sum().backward()
        optimizer.step()
    torch.tpu.synchronize()
    try:
        print(torch.tpu.get("mode"), torch.tpu.get_device_name(), flush=True)
        while True:
            time.sleep(0.05)
    except KeyboardInterrupt:
        print(batch.sum().item())
        raise
"""


def test_a_run_is_inspected_interrupted_and_reported(gotpu, tmp_path):
    flags = ["--chip", "v5e", "--inspect", "0", "--report", tmp_path / "run.gotpu"]
    client = urllib.request.build_opener(urllib.request.ProxyHandler({}), urllib.request.HTTPCookieProcessor())
    with start(command(gotpu, write(tmp_path, MODEL), flags=flags)) as process:
        address = re.search(r"http://127\.0\.0\.1:\S+", process.stderr.readline())[0]
        assert process.stdout.readline() == "strict TPU v5e\n"
        with client.open(address) as page:
            assert page.status == 200
        process.send_signal(signal.SIGINT)
        assert process.stdout.readline() == "16384.0\n", process.stderr.read()
        _, errors = process.communicate()
    assert process.returncode == 130 and errors.count("KeyboardInterrupt") == 1

    objects = []
    json.loads(gzip.decompress((tmp_path / "run.gotpu").read_bytes()), object_hook=lambda o: objects.append(o) or o)
    for wanted in [
        {"owner": "net.first.weight", "kind": "parameter"},
        {"owner": "net.first.weight.grad", "kind": "gradient"},
        {"owner": "optimizer.state.0.exp_avg", "kind": "optimiser state"},
        {"owner": "batch", "kind": "variable", "made_at": "train.py:14"},
        {"name": "addmm", "at": "train.py:10", "module": "net.first", "module_types": "Net.Linear"},
        {"name": "mm", "at": "train.py:10", "module": "net.first", "backward": True},
    ]:
        assert any(wanted.items() <= found.items() for found in objects), wanted


def test_an_error_that_no_wait_was_left_to_raise_fails_the_run(gotpu, tmp_path):
    script = write(tmp_path, 'import torch\ny = torch.ones(2, device="tpu")[torch.tensor([5])]')
    done = run(gotpu, script, flags=["--mode", "fuse"])
    assert done.returncode == 1 and re.search("train.py:2: .*out of bounds", done.stderr)


WAITS = """
    import os, sys, torch
    print(os.getpid(), torch.ones(2, device="tpu").sum().item(), flush=True)
    sys.stdin.read()
"""


def test_the_death_of_python_ends_gotpu(gotpu, tmp_path):
    with start(command(gotpu, write(tmp_path, WAITS))) as process:
        os.kill(int(process.stdout.readline().split()[0]), signal.SIGKILL)
        assert process.wait() == 137 and "Python process was ended by signal 9" in process.stderr.read()


def test_the_death_of_gotpu_ends_python(gotpu, tmp_path):
    with start(command(gotpu, write(tmp_path, WAITS))) as process:
        process.stdout.readline()
        process.kill()
        # The pipe ends only when Python has.
        assert "the gotpu process has ended" in process.stderr.read()


def test_it_stands_aside_for_torchtpu(gotpu, tmp_path):
    write(tmp_path, "", name="torch_tpu.py")
    done = run(gotpu, write(tmp_path, "import torch; print(hasattr(torch, 'tpu'))"))
    assert done.stdout == "False\n" and "TorchTPU is installed" in done.stderr


def test_pip_installs_it_from_a_clone(tmp_path):
    install = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", tmp_path / "site", ROOT]
    subprocess.run(install, check=True)
    with start([sys.executable, write(tmp_path, WAITS)], PYTHONPATH=str(tmp_path / "site")) as process:
        assert process.stdout.readline().split()[1] == "2.0", process.stderr.read()
        process.kill()
        assert "the Python process has ended unexpectedly" in process.stderr.read()
