"""Measures, for benchmark.py, how gotpu's time and memory grow with ten times the ops in a graph, or the bytes."""

import statistics
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors.torch import save_file

from contenders import Session, peak_rss

MEASURES = ["Time", "Peak HBM", "Go's allocations", "Peak RSS"]

# A graph is cut at 4,096 primitives, and where its ops repeat. So these ops are one primitive each, and are drawn at
# random. That also makes each call compile a new graph.
GRAPH = """
import "math/rand"
dice, x, w := rand.New(rand.NewSource(1)), tensor.Randn(32, 32), tensor.Randn(32, 32)
func step(h *tensor.Tensor) *tensor.Tensor {
    switch dice.Intn(6) {
    case 0: return h.Tanh()
    case 1: return h.Abs()
    case 2: return h.Neg()
    case 3: return h.Add(x)
    case 4: return h.Sub(w)
    }
    return h.Mul(x)
}
func steps(h *tensor.Tensor, least int) (*tensor.Tensor, int) {
    count := least + dice.Intn(3)
    for range count { h = step(h) }
    return h, count
}
"""

ALLOCATED = """
import "runtime"
func allocated() uint64 { var m runtime.MemStats; runtime.ReadMemStats(&m); return m.TotalAlloc }
"""


@dataclass
class Case:
    grows: str
    name: str
    # The lesser value of n, which setup and body use.
    n: int
    setup: str
    body: str
    rounds: int


def of_ops(name: str, body: str, setup: str = "") -> Case:
    return Case("ops", name, 380, GRAPH + setup, body, 25)


def of_bytes(name: str, result: str) -> Case:
    """The lesser x has 64 MiB."""
    return Case("bytes", name, 4096, "x := tensor.Rand(n, 4096)", "return " + result, 7)


CASES = [
    of_ops("a chain", "h := x; for range n { h = step(h) }; return h"),
    of_ops(
        "with reductions and products",
        """h := x
        for ops := 0; ops < n; {
            next, count := steps(h, 7)
            if ops += count + 1; dice.Intn(2) == 0 { h = next.MatMul(w) } else { h, ops = next.Sub(next.Sum(0)), ops+2 }
        }
        return h""",
    ),
    of_ops(
        "many branches",
        """h := x
        for ops := 0; ops < n; { branch, count := steps(x, 7); h, ops = h.Add(branch.MatMul(w)), ops+count+2 }
        return h""",
    ),
    of_ops(
        "many branches, joined at once",
        """var all []*tensor.Tensor
        for ops := 0; ops < n; { branch, count := steps(x, 7); all, ops = append(all, branch), ops+count }
        joined := tensor.Cat(0, all...)
        for _, branch := range all { branch.Free() }
        return joined""",
    ),
    of_ops(
        "many inputs, each updated",
        """for _, p := range all { tensor.Call(updates[dice.Intn(len(updates))], p)[0].Free() }
        return x""",
        """updates := strings.Fields("tanh_ abs_ neg_ sin_ cos_ floor_")
        var all []*tensor.Tensor
        for range n { all = append(all, tensor.From(make([]float32, 64))) }""",
    ),
    of_bytes("pointwise", "x.Mul(0.5).Add(1).Tanh().Mul(x)"),
    of_bytes("normalising rows", "x.Softmax(-1)"),
    of_bytes("summing both ways", "x.Sum(0).Sum().Add(x.Sum(1))"),
    of_bytes("swapping axes", "x.T().Clone()"),
]


def measure(folder: Path, case: Case) -> list[float]:
    """Returns how many times each of MEASURES grows. Each size has a process of its own, and they take turns."""
    save_file({"unused": torch.zeros(1)}, folder / "inputs.safetensors")
    with ExitStack() as stack:
        setups = [f"const n = {n}{ALLOCATED}{case.setup}" for n in (case.n, 10 * case.n)]
        sessions = [Session(stack, folder, "fuse", setup, case.body) for setup in setups]
        for s in sessions:
            s.measure(0)  # which pays what a process pays only once
        before = [int(s.ask("fmt.Println(allocated())")) for s in sessions]
        times = zip(*([s.measure(0) for s in sessions] for _ in range(case.rounds)), strict=True)
        figures = []
        for s, all_times, start in zip(sessions, times, before, strict=True):
            allocated, rss = int(s.ask("fmt.Println(allocated())")) - start, peak_rss(s.process.pid)
            assert len(s.report("graph")["executables"]) == 1, f"{case.name}: the graph was cut"
            figures.append([statistics.median(all_times), s.peak_hbm(), allocated, rss])
    return [large / small for small, large in zip(*figures, strict=True)]
