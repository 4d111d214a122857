"""Runs a workload for benchmark.py: in gotpu's cells, in PyTorch, or in JAX."""

import json
import os
import statistics
import subprocess
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import torch

from workloads import Tensors, Workload

CELLS = """
%mode {mode}
t, _ := checkpoint.Load("inputs.safetensors")
{setup}
func work() *tensor.Tensor {{ {body} }}
compiled := tensor.Compile(func([]*tensor.Tensor) []*tensor.Tensor {{ return []*tensor.Tensor{{work()}} }})
var y *tensor.Tensor
func once() {{
    start := time.Now()
    {call}
    tpu.Synchronize()
    times = append(times, time.Since(start).Seconds())
}}
func measure(seconds float64) {{
    times = nil
    for start := time.Now(); len(times) == 0 || time.Since(start).Seconds() < seconds; {{ once() }}
    sort.Float64s(times)
    fmt.Println(times[len(times)/2])
}}
"""

# A contender returns the median time of the calls that it makes in some seconds, and at least one.
Contender = Callable[[float], float]


def peak_rss(pid: int) -> int:
    """Reads a live process's. What wait4 reports would include that of the process it was forked from."""
    return 1024 * int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0])


class Session:
    """A gotpu process that has a workload's cells, and an empty cache. It reads the folder's inputs.safetensors."""

    def __init__(self, stack: ExitStack, folder: Path, mode: str, setup: str, body: str) -> None:
        env = {**os.environ, "GOTPU_CACHE_SHARED": "off", "GOTPU_CACHE_REMOTE": "off", "GOTPU_BACKEND": "emulated"}
        pipe, self.folder = subprocess.PIPE, folder
        self.process = stack.enter_context(
            subprocess.Popen([folder / "gotpu"], stdin=pipe, stdout=pipe, text=True, env=env, cwd=folder)
        )
        call = "out := compiled.Call(); y = out[0].Detach(); out[0].Free()" if mode == "Compile" else "y = work()"
        cells = CELLS.format(mode=mode.replace("Compile", "fuse"), setup=setup, body=body, call=call)
        self.ask("var times []float64" + cells + "tpu.Synchronize(); 0")

    def ask(self, code: str) -> str:
        assert self.process.stdin and self.process.stdout
        print(code, file=self.process.stdin, flush=True)
        return self.process.stdout.readline()

    def measure(self, seconds: float) -> float:
        return float(self.ask(f"measure({seconds})"))

    def recompile(self, chip: str) -> float:
        """Times one call on a chip that is new to the session. The chip is a part of every key."""
        return float(self.ask(f"%chip {chip}\nmeasure(0)"))

    def result(self) -> Any:
        assert self.ask('fmt.Sprint(checkpoint.SaveTensor("y.npy", y))').strip('"\n') == "<nil>"
        return np.load(self.folder / "y.npy")

    def report(self, magic: str) -> Any:
        return json.loads(self.ask(f"%{magic} --json"))

    def peak_hbm(self) -> int:
        """Is that of the last cell that ran ops."""
        return int(self.report("hbm")["peak_bytes"])


def in_python(f: Callable[[], Any]) -> tuple[Contender, Callable[[], Any]]:
    last = [None]

    def measure(seconds: float) -> float:
        times: list[float] = []
        while not times or sum(times) < seconds:
            start = time.perf_counter()
            last[0] = f()
            times.append(time.perf_counter() - start)
        return statistics.median_high(times)

    return measure, lambda: np.asarray(last[0])


def torch_step(w: Workload, wrap: Callable[[Any], Any]) -> Callable[[], Any]:
    t, f = {name: x.clone().requires_grad_(name in w.trained) for name, x in w.tensors.items()}, wrap(w.torch)
    if not w.trained:
        return lambda: f(t)
    optimiser = torch.optim.AdamW([t[name] for name in w.trained], 1e-3, fused=True)

    def step() -> Any:
        (loss := f(t)).backward()
        optimiser.step()
        optimiser.zero_grad()
        return loss.detach()

    return step


def jax_step(w: Workload, f: Callable[[Tensors], Any]) -> Callable[[], Any]:
    t, plain = {name: jnp.array(x.numpy()) for name, x in w.tensors.items()}, jax.jit(f)
    if not w.trained:
        return lambda: plain(t).block_until_ready()
    weights = {name: t.pop(name) for name in w.trained}
    state = [(weights, *(jax.tree.map(jnp.zeros_like, weights) for _ in range(2)), jnp.float32(1))]

    def adamw(state: Any, t: Tensors) -> Any:
        weights, m, v, n = state
        loss, grads = jax.value_and_grad(lambda weights: f(t | weights))(weights)
        m = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, m, grads)
        v = jax.tree.map(lambda v, g: 0.999 * v + 0.001 * g * g, v, grads)
        rate, scale = 1e-3 / (1 - 0.9**n), jnp.sqrt(1 - 0.999**n)
        weights = jax.tree.map(lambda w, m, v: w * (1 - 1e-5) - rate * m / (jnp.sqrt(v) / scale + 1e-8), weights, m, v)
        return (weights, m, v, n + 1), loss

    update = jax.jit(adamw, donate_argnums=0)

    def step() -> Any:
        state[0], loss = jax.block_until_ready(update(state[0], t))
        return loss

    return step
