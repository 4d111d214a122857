"""The process group tpu_dist, on two ranks under torchrun. The checks are in device/ranks.py."""

import json
import os
import socket
import subprocess
import sys

import pytest

from conftest import ROOT
from test_device import checks_in


@pytest.fixture(scope="module")
def failures(gotpu, tmp_path_factory):
    """What came of the checks on each rank."""
    logs = tmp_path_factory.mktemp("ranks")
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    torchrun = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        f"--log-dir={logs}",
        "--redirects=1",
    ]
    master = ["--master-addr=127.0.0.1", f"--master-port={port}"]
    command = [*torchrun, *master, "--no-python", gotpu, "run", ROOT / "test/device/ranks.py"]
    env = {**os.environ, "GLOO_SOCKET_IFNAME": "lo"}
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stderr
    return [json.loads(log.read_text().splitlines()[-1]) for log in logs.rglob("stdout.log")]


@pytest.mark.parametrize("check", checks_in("ranks.py"))
def test_on_two_ranks(failures, check):
    assert [rank[check] for rank in failures] == ["", ""]
