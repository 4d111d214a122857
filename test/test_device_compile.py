"""torch.compile on the PyTorch device. The cases are in device/compiling.py."""

import json
import subprocess

import pytest

from conftest import ROOT
from device import cases


@pytest.fixture(scope="module")
def failures(gotpu, tmp_path_factory):
    folder = tmp_path_factory.mktemp("compiling")
    subprocess.run([gotpu, "run", ROOT / "test/device/compiling.py", folder], check=True, timeout=900)
    return json.loads((folder / "0.json").read_text())


@pytest.mark.parametrize("case", cases.names("compiling.py"))
def test_compiled(failures, case):
    assert not failures[case], failures[case]
