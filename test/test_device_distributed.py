"""The process group tpu_dist, on two ranks under torchrun. The cases are in device/ranks.py."""

import json
import os
import socket
import subprocess
import sys

import pytest

from conftest import ROOT
from device import cases


@pytest.fixture(scope="module")
def failures(gotpu, tmp_path_factory):
    """What came of the cases on each rank."""
    folder = tmp_path_factory.mktemp("ranks")
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--no-python"]
    master = ["--master-addr=127.0.0.1", f"--master-port={port}"]
    command = [*torchrun, *master, gotpu, "run", ROOT / "test/device/ranks.py", folder]
    env = {**os.environ, "GLOO_SOCKET_IFNAME": "lo"}
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stderr
    return [json.loads((folder / f"{rank}.json").read_text()) for rank in range(2)]


@pytest.mark.parametrize("case", cases.names("ranks.py"))
def test_on_two_ranks(failures, case):
    assert [rank[case] for rank in failures] == ["", ""]
