"""Measures the device for PyTorch against PyTorch on the CPU. It wants a quiet machine.

gotpu run --mode fuse test/benchmark_device.py -- [step] [op] [memory]
"""

import os
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

sys.path.insert(0, str(Path(__file__).resolve().parent / "device"))

from nanogpt import GPT  # noqa: E402

ROUNDS = 5


def trainer(device: str, batch: int, compiled: bool = False, **sizes: int) -> Callable[[], float]:
    """Returns a function that makes one step of training, and reads its loss."""
    torch.manual_seed(0)
    model = GPT(**sizes).to(device)
    optimizer = torch.optim.AdamW(model.parameters())
    forward = torch.compile(model) if compiled else model
    tokens = torch.randint(sizes["vocabulary"], (2, batch, sizes["length"]))

    def step() -> float:
        loss = forward(tokens[0].to(device), tokens[1].to(device))
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return float(loss.item())

    return step


def seconds_each(work: Callable[[], object], count: int) -> float:
    start = time.perf_counter()
    for _ in range(count):
        work()
    torch.tpu.synchronize()
    return (time.perf_counter() - start) / count


def training_step() -> None:
    sizes: dict[str, Any] = {"batch": 8, "vocabulary": 4096, "length": 128, "width": 256, "heads": 4, "layers": 4}
    steps = {"CPU": trainer("cpu", **sizes), "device": trainer("tpu", **sizes)}
    if "tpu" in torch.compiler.list_backends():
        steps["device, compiled"] = trainer("tpu", compiled=True, **sizes)
    for step in steps.values():
        seconds_each(step, 4)
    rounds = [{name: seconds_each(step, 3) for name, step in steps.items()} for _ in range(ROUNDS)]
    for name in steps:
        ratio = statistics.median(times[name] / times["CPU"] for times in rounds)
        print(f"training step, {name}: {1000 * min(times[name] for times in rounds):.0f} ms, {ratio:.2f}× the CPU's")


def tiny_op() -> None:
    x = torch.ones(4, 4, device="tpu")
    before = torch.tpu.get("mode")
    for mode in ("strict", "fuse"):
        torch.tpu.set("mode", mode)
        best = min(seconds_each(lambda: x.add(x), 2000) for _ in range(4 * ROUNDS))
        print(f"tiny op in {mode}: {1e6 * best:.1f} µs")
    torch.tpu.set("mode", before)


def resident_mebibytes(pid: int) -> float:
    pages = int(Path(f"/proc/{pid}/statm").read_text().split()[1])
    return pages * os.sysconf("SC_PAGE_SIZE") / 2**20


def memory() -> None:
    step = trainer("tpu", batch=2, vocabulary=32, length=8, width=16, heads=2, layers=1)
    for count in range(1, 10_001):
        step()
        if count in (100, 1000, 2500, 5000, 7500, 10_000):
            python, gotpu = resident_mebibytes(os.getpid()), resident_mebibytes(os.getppid())
            hbm = torch.tpu.memory_allocated()
            print(f"after {count} steps: Python {python:.0f} MiB, gotpu {gotpu:.0f} MiB, HBM {hbm} bytes", flush=True)


if __name__ == "__main__":
    parts = {"step": training_step, "op": tiny_op, "memory": memory}
    for name in sys.argv[1:] or parts:
        parts[name]()
