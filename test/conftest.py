"""Builds what the Python tests drive. A missing tool is a failure, never a skip."""

import os
import secrets
import subprocess
import sysconfig
from pathlib import Path

import pytest

from programs import Driver

pytest_plugins = ["inspecting"]

ROOT = Path(__file__).resolve().parent.parent


@pytest.fixture(scope="session", autouse=True)
def private_environment(tmp_path_factory):
    for name in [n for n in os.environ if n.startswith(("GOTPU_", "TORCH_TPU_", "JUPYTER"))]:
        del os.environ[name]
    for name in ["GOTPU_CACHE_SHARED", "GOTPU_CACHE_REMOTE", "JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR"]:
        os.environ[name] = str(tmp_path_factory.mktemp(name.lower()))
    # Naming the CPU plugin keeps even the xla backend away from a TPU.
    plugin = Path(sysconfig.get_path("platlib"), "xla_plugins/xla_cpu_pjrt/xla_cpu_pjrt.so")
    os.environ.update(GOTPU_PJRT_PLUGIN=str(plugin), GOTPU_BACKEND="emulated", GOTPU_CACHE_SECRET=secrets.token_hex())


def build(package, folder):
    binary = folder / Path(package).name
    env = {**os.environ, "CGO_ENABLED": "0"}
    subprocess.run(["go", "build", "-o", binary, package], cwd=ROOT, env=env, check=True)
    return binary


def pytest_addoption(parser):
    parser.addoption("--update", action="store_true", help="compare every sample, and write docs/ops.md again")
    parser.addoption("--opinfo", default="", help="compare only these OpInfos, as conv2d,topk")
    parser.addoption("--backend", default="emulated", help="what is compared with PyTorch: emulated or xla")
    parser.addoption("--all-exports", action="store_true", help="export all four models that have real weights")
    parser.addoption("--all-samples", action="store_true", help="run every OpInfo sample and pipeline on the device")
    parser.addoption("--one-in", type=int, default=10, help="compare one in so many samples; 1 compares all")


@pytest.fixture(scope="session")
def driver(tmp_path_factory):
    with Driver(build("./test/driver", tmp_path_factory.mktemp("bin"))) as running:
        yield running


@pytest.fixture(scope="session")
def schemas(driver):
    return driver.schemas()


@pytest.fixture(scope="session")
def one_in(request):
    return 1 if any(map(request.config.getoption, ["--update", "--opinfo"])) else request.config.getoption("--one-in")


@pytest.fixture(scope="session")
def findings(driver, one_in, request):
    """What came of comparing the samples with PyTorch."""
    from sweep import sweep  # which takes seconds to import

    names, backend = map(request.config.getoption, ["--opinfo", "--backend"])
    return sweep(driver.process.args[0], names.replace(",", " ").split(), backend, one_in)


@pytest.fixture(scope="session")
def gotpu(tmp_path_factory):
    return build("./cmd/gotpu", tmp_path_factory.mktemp("bin"))


@pytest.fixture(scope="session")
def kernelspec(gotpu):
    """Registers the kernel where Jupyter looks for a user's."""
    subprocess.run([gotpu, "install"], check=True)
    return "gotpu"
