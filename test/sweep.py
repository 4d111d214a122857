"""Runs every OpInfo through the judge, on all cores."""

import collections
import dataclasses
import multiprocessing
import os
import pickle
import warnings
from concurrent.futures import ProcessPoolExecutor
from zlib import crc32

import torch

import exceptions
import opinfo
import samples
from judge import judge, widened
from programs import NAMES, Driver

# So many of an OpInfo's calls of each op in each dtype are judged, before any is left out. On XLA each costs a compile.
ALWAYS = {"emulated": 3, "xla": 0}
# PyTorch's last digits depend on the instructions that it picks.
FIXED_INSTRUCTIONS = {"ATEN_CPU_CAPABILITY": "avx2", "MKL_ENABLE_INSTRUCTIONS": "AVX2", "ONEDNN_MAX_CPU_ISA": "AVX2"}

driver = table = share = None


def start(binary, backend, one_in):
    global driver, table, share
    share = one_in
    torch.set_num_threads(1)
    torch.use_deterministic_algorithms(True, warn_only=True)  # which also fills empty tensors
    warnings.simplefilter("ignore")
    driver = Driver(binary, backend)
    table = driver.schemas()


@dataclasses.dataclass
class Findings:
    # How many calls of (op, dtype, what) agreed.
    counts: collections.Counter = dataclasses.field(default_factory=collections.Counter)
    failures: list = dataclasses.field(default_factory=list)
    # One call of each op, pickled, for the tests that need just one.
    examples: dict = dataclasses.field(default_factory=dict)
    # The places in exceptions.EXCUSES of those that were used.
    excuses: set = dataclasses.field(default_factory=set)

    def add(self, other):
        self.counts += other.counts
        self.failures += other.failures
        self.excuses |= other.excuses
        for op, example in other.examples.items():
            self.examples[op] = max(example, self.examples.get(op, example))

    def example(self, op):
        return pickle.loads(self.examples[op][1])


def judge_all(calls):
    found, best, seen = Findings(excuses=exceptions.used), {}, collections.Counter()
    for dtype, call in calls:
        seen[call.op, dtype] += 1
        if seen[call.op, dtype] > ALWAYS[driver.backend] and crc32(f"{dtype}{call}".encode()) % share:
            continue
        try:
            compared = judge(driver, call)
        except Exception as failure:
            found.failures.append(f"{call}: {failure!r}")
            continue
        found.counts.update((call.op, NAMES[dtype], what) for what in compared)
        sizes, finite = [t.numel() for t in call.tensors()], all(widened(t).isfinite().all() for t in call.tensors())
        worth = (
            "shapes" in compared,
            dtype == torch.float32,
            finite,
            0 not in sizes,
            -abs(sum(sizes) - 200),
            len(str(call)),
        )
        if call.op not in best or worth > best[call.op][0]:
            best[call.op] = worth, call
    found.examples = {op: (worth, pickle.dumps(call)) for op, (worth, call) in best.items()}
    return found


def judge_info(index):
    if index is None:
        return judge_all(samples.calls(table))
    info = opinfo.op_db[index]
    dtypes = [dtype for dtype in opinfo.DTYPES if dtype in info.supported_dtypes("cpu")]
    return judge_all((dtype, call) for dtype in dtypes for call in opinfo.calls(info, dtype, table))


def sweep(binary, names=(), backend="emulated", one_in=1):
    """Judges one in so many samples of the OpInfos with these names, or of all. The name "samples" is samples.py."""
    chosen = [None] if not names or "samples" in names else []
    chosen += [i for i, info in enumerate(opinfo.op_db) if not names or info.name.rpartition(".")[2] in names]
    found = Findings()
    os.environ.update(FIXED_INSTRUCTIONS)
    with ProcessPoolExecutor(
        os.cpu_count(), multiprocessing.get_context("spawn"), start, (binary, backend, one_in)
    ) as pool:
        for more in pool.map(judge_info, chosen):
            found.add(more)
    return found
