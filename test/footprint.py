"""Measures, for benchmark.py, the peak memory of a process that trains a workload and does nothing else."""

import os
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import torch

from contenders import Session, peak_rss
from workloads import Workload

STEPS = 10

# It imports nothing of the benchmark's, so that JAX does not count against PyTorch.
TRAINER = f"""
import sys, torch
net, x, labels = torch.load("training.pt", weights_only=False)
optimiser = torch.optim.AdamW(net.parameters(), 1e-3, fused=True)
for _ in range({STEPS}):
    torch.nn.functional.cross_entropy(net(x).flatten(0, -2), labels).backward()
    optimiser.step()
    optimiser.zero_grad()
print("trained", flush=True)
sys.stdin.read()
"""


def in_pytorch(folder: Path, w: Workload) -> int:
    torch.save((w.net, w.tensors["x"], w.tensors["labels"]), folder / "training.pt")
    # The settings of malloc that give it its best times would keep it from returning memory.
    env, pipe = {name: value for name, value in os.environ.items() if not name.startswith("MALLOC_")}, subprocess.PIPE
    with subprocess.Popen([sys.executable, "-c", TRAINER], stdin=pipe, stdout=pipe, env=env, cwd=folder) as trainer:
        assert trainer.stdout and trainer.stdout.readline() == b"trained\n"
        return peak_rss(trainer.pid)


def in_gotpu(folder: Path, w: Workload, mode: str) -> int:
    with ExitStack() as stack:
        session = Session(stack, folder, mode, w.setup, w.go)
        for _ in range(STEPS):
            session.measure(0)
        return peak_rss(session.process.pid)


def measure(folder: Path, w: Workload, modes: list[str]) -> dict[str, int]:
    """Returns the peak RSS of each mode and of PyTorch. The folder must have the workload's inputs."""
    return {mode: in_gotpu(folder, w, mode) for mode in modes} | {"PyTorch": in_pytorch(folder, w)}
