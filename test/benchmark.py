"""Times gotpu, PyTorch, torch.compile and jax.jit in turns, on the same inputs and cores, and checks that they agree.
It also measures first calls, memory, and how both grow.

Run it with `test/run bench`. Words on its command line choose rows by name, and --eager leaves out torch.compile.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import save_file

import footprint
import scaling
from contenders import Session, in_python, jax_step, torch_step
from workloads import Workload, workloads

ROUNDS, SECONDS = 7, 0.15
# Products at medium precision round their operands to bf16, and the peers' do not.
TOLERANCE = 2e-2
MODES, PEERS = ["strict", "fuse", "Compile"], ["PyTorch", "torch.compile", "jax.jit"]
WORDS = [word for word in sys.argv[1:] if word != "--eager"]
OTHER_CHIPS = ["v4", "v5p", "v7x"]
MIB, PEAKS = 1 << 20, ["Peak HBM in MiB, strict", "fuse"]


@dataclass
class Race:
    one_op: bool
    # By contender: its median time, and how much longer its first call took.
    times: dict[str, float]
    extra: dict[str, float]
    # The same for a call that compiles again, in a process whose memory and compiler are warm.
    again: dict[str, float]
    # By mode: the peak HBM of its first call, and of its third.
    hbm: dict[str, list[int]]

    def ratio(self) -> float:
        ours, theirs = (min(self.times[name] for name in side if name in self.times) for side in (MODES, PEERS))
        return theirs / ours


def race(folder: Path, w: Workload) -> Race:
    save_file(w.tensors, folder / "inputs.safetensors")
    with ExitStack() as stack:
        rivals = {"PyTorch": in_python(torch_step(w, lambda f: f))}
        if w.compiles and "--eager" not in sys.argv:
            rivals["torch.compile"] = in_python(torch_step(w, lambda f: torch.compile(f, dynamic=False)))
        if w.jax:
            rivals["jax.jit"] = in_python(jax_step(w, w.jax))
        ours = {mode: Session(stack, folder, mode, w.setup, w.go) for mode in MODES if w.compiles or mode != "Compile"}
        rivals |= {mode: (session.measure, session.result) for mode, session in ours.items()}
        first, want = {}, None
        hbm: dict[str, list[int]] = {mode: [] for mode in ours}
        for name, (measure, result) in rivals.items():
            time.sleep(0.03)  # for the last one's threads to stop spinning
            first[name] = measure(0)
            if name in ours:
                hbm[name].append(ours[name].peak_hbm())
            got = result().astype(np.float64)
            want = got if want is None else want
            if not np.linalg.norm(got - want) <= TOLERANCE * np.linalg.norm(want):
                sys.exit(f"{w.name}: {name} differs from PyTorch")
            measure(0), measure(0)
            if name in ours:
                hbm[name].append(ours[name].peak_hbm())
        times: dict[str, list[float]] = {name: [] for name in rivals}
        for _ in range(ROUNDS):
            for name, (measure, _) in rivals.items():
                time.sleep(0.03)
                measure(0)  # which wakes its threads, and fills the caches
                times[name].append(measure(SECONDS))
        anew = {"fuse": [ours["fuse"].recompile(chip) for chip in OTHER_CHIPS]}
        if f := w.jax:  # jax.jit knows a function by its identity
            anew["jax.jit"] = [in_python(jax_step(w, lambda t: f(t)))[0](0) for _ in OTHER_CHIPS]
    medians = {name: statistics.median(all_times) for name, all_times in times.items()}
    again = {name: statistics.median(anew[name]) - medians[name] for name in anew}
    return Race(w.one_op, medians, {name: first[name] - medians[name] for name in first}, again, hbm)


def chosen(name: str) -> bool:
    return not WORDS or any(word in name for word in WORDS)


def row(*cells: str) -> None:
    print("|", " | ".join(cells), "|", flush=True)


def heading(*cells: str) -> None:
    print()
    row(*cells)
    print("|---" * len(cells) + "|")


def in_ms(seconds: dict[str, float], *names: str) -> list[str]:
    return [f"{1000 * seconds[name]:.3g}" if name in seconds else "" for name in names]


def run_races(folder: Path) -> tuple[dict[str, Race], float]:
    """Also returns gotpu's share of PyTorch's process memory, training the transformer."""
    races, rss = {}, {}
    heading("Workload", *MODES, *PEERS, "Ratio")
    for w in workloads(folder):
        if chosen(w.name):
            races[w.name] = r = race(folder, w)
            row(w.name, *in_ms(r.times, *MODES, *PEERS), f"{r.ratio():.2f}")
            if w.name == "transformer training step":
                rss = footprint.measure(folder, w, MODES)
    heading("Workload", "First call's extra, fuse", "jax.jit", "Compiling again, fuse", "jax.jit", *PEAKS)
    for name, r in races.items():
        peaks = [f"{max(r.hbm[mode]) / MIB:.4g}" for mode in ("strict", "fuse")]
        row(name, *in_ms(r.extra, "fuse", "jax.jit"), *in_ms(r.again, "fuse", "jax.jit"), *peaks)
    if not rss:
        return races, 0
    heading("Peak RSS in MiB", *rss)
    row("Training the transformer", *(f"{size / MIB:.0f}" for size in rss.values()))
    return races, max(rss[mode] for mode in MODES) / rss["PyTorch"]


def run_scaling(folder: Path) -> dict[str, float]:
    """Returns the greatest growth of anything measured, for ops and for bytes."""
    worst: dict[str, float] = {}
    heading("Growth", *scaling.MEASURES)
    for case in scaling.CASES:
        if chosen(name := f"ten times the {case.grows}: {case.name}"):
            growth = scaling.measure(folder, case)
            row(name, *(f"{ratio:.3g}" for ratio in growth))
            worst[case.grows] = max(worst.get(case.grows, 0), *growth)
    return worst


def lead(extras: list[dict[str, float]]) -> float:
    """Returns how many times longer JAX's extra time is, in the median workload."""
    return 1 / max(statistics.median(extra["fuse"] / extra["jax.jit"] for extra in extras if "jax.jit" in extra), 1e-3)


def judge(races: dict[str, Race], memory: float, growth: dict[str, float]) -> bool:
    ratios = {name: r.ratio() for name, r in races.items()}
    tiny = ratios.pop("10,000 tiny ops")
    several = [r for r in races.values() if not r.one_op]
    fusing = [r.times["strict"] / r.times["fuse"] for r in several]
    peaks = [fuse / strict for r in several for fuse, strict in zip(r.hbm["fuse"], r.hbm["strict"], strict=True)]
    at_least = [
        ("Geometric mean against the fastest peer", statistics.geometric_mean(ratios.values()), 1.2),
        ("The worst of those", min(ratios.values()), 0.7),
        ("The elementwise chain", ratios["elementwise chain"], 1),
        ("The large matmul", ratios["matmul 1024³"], 0.9),
        ("Tiny ops against PyTorch", tiny, 1 / 1.5),
        ("`fuse` against `strict`, over several ops", statistics.geometric_mean(fusing), 1.5),
        ("A first call's extra time against `jax.jit`'s, median", lead([r.extra for r in races.values()]), 10),
        ("The same for compiling again, in warm processes", lead([r.again for r in races.values()]), 10),
    ]
    at_most = [
        ("Peak HBM of `fuse` over that of `strict`, at worst", max(peaks), 1),
        ("Process memory over PyTorch's, training the transformer", memory, 1),
        ("Time or memory for ten times the ops, at worst", growth["ops"], 12),
        ("Time or memory for ten times the bytes, at worst", growth["bytes"], 12),
    ]
    verdicts = [(what, ratio, f"At least {target:.2g}", ratio >= target) for what, ratio, target in at_least]
    verdicts += [(what, ratio, f"At most {target:.2g}", ratio <= target) for what, ratio, target in at_most]
    heading("Measure", "Ratio", "Target")
    for what, ratio, target, met in verdicts:
        row(what, f"{ratio:.2f}", target + ("" if met else ", missed"))
    return all(met for *_, met in verdicts)


def main() -> int:
    torch.manual_seed(0)
    torch._dynamo.config.recompile_limit = 64
    print(f"{os.cpu_count()} cores with {torch.backends.cpu.get_cpu_capability()}; times in ms")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        subprocess.run(
            ["go", "build", "-o", folder / "gotpu", "./cmd/gotpu"], cwd=Path(__file__).parent.parent, check=True
        )
        races, memory = run_races(folder)
        growth = run_scaling(folder)
    return 0 if WORDS or judge(races, memory, growth) else 1


if __name__ == "__main__":
    sys.exit(main())
