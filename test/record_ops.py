"""Records PyTorch's results and gradients for a few small calls of each op, as dispatch/ops/testdata.

    python test/record_ops.py

The calls and the trials are those of test_pytorch.py. gotpu is asked only for its list of ops, so its
answers have no part in what is chosen. dispatch/ops/recording_test.go describes the files, and reads them.
"""

import collections
import itertools
import json
import multiprocessing
import os
import re
import tempfile
import warnings
from collections.abc import Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import torch
from torch.testing._internal.opinfo.core import OpInfo

import exceptions
import opinfo
import samples
from conftest import ROOT, build
from judge import Trial, close, hardest_trial, inexact, widened
from opinfo import Call
from programs import DTYPES, NAMES, Driver, decode, overload
from sweep import FIXED_INSTRUCTIONS

TESTDATA = ROOT / "dispatch/ops/testdata"
# A call is best with about this many elements in its arguments.
IDEAL_ELEMENTS = 12
# The most elements in all the arrays of a case. A limit is tried only if no case is within the one before.
LIMITS = [160, 400, 1000, 8000]
# An overload has a case for each setting of its options, up to this many.
MOST_CASES = 5

Schemas = dict[str, tuple[str, str]]


def candidates(schemas: Schemas) -> list[Call]:
    """Returns the calls of samples.py, and those of each OpInfo in the first dtype that it supports.

    An OpInfo is sampled in its other dtypes too, if that leaves one of its overloads without a call.
    """
    calls = [call for _, call in samples.calls(schemas)]
    for info in opinfo.op_db:
        calls += sampled(info, schemas, slice(0, 1))
    lacking = {opinfo.stem(op) for op in set(schemas) - {call.op for call in calls}}
    for info in opinfo.op_db:
        if opinfo.stems(info) & lacking:
            calls += sampled(info, schemas, slice(1, None))
    return calls


def sampled(info: OpInfo, schemas: Schemas, dtypes: slice) -> Iterator[Call]:
    supported = [dtype for dtype in opinfo.DTYPES if dtype in info.supported_dtypes("cpu")]
    for dtype in supported[dtypes]:
        yield from opinfo.calls(info, dtype, schemas)


def small_calls() -> Iterator[Call]:
    """Yields calls of the overloads whose samples are all too large, or too sensitive to rounding."""
    torch.manual_seed(0)
    t = samples.t
    yield Call("slice_scatter", (t(2, 5), t(2, 2), 1, 1, 5, 2), {})
    yield Call("_grouped_mm", (t(3, 4), t(2, 4, 4), torch.tensor([1, 3], dtype=torch.int32)), {})
    yield Call("arctanh", (t(6) / 4,), {})
    for reduction in range(3):
        scores, targets = t(5, 2, 3).log_softmax(2), torch.tensor([[1, 1], [2, 1]])
        yield Call("ctc_loss.IntList", (scores, targets, [5, 4], [2, 1], 0, reduction), {})
        yield Call("ctc_loss.Tensor", (scores, targets, torch.tensor([5, 4]), torch.tensor([2, 1]), 0, reduction), {})
    flash, operands = "_scaled_dot_product_flash_attention_for_cpu", (t(1, 2, 2, 2), t(1, 2, 3, 2), t(1, 2, 3, 2))
    for causal in (False, True):
        results = overload(flash)(*operands, 0.0, causal)
        yield Call(flash, (*operands, 0.0, causal), {})
        yield Call(f"{flash}_backward", (t(1, 2, 2, 2), *operands, *results, 0.0, causal), {})
    for corners in (False, True):
        yield Call("_upsample_bilinear2d_aa", (t(1, 1, 7, 2), [3, 3], corners), {})
        yield Call("_upsample_bilinear2d_aa.vec", (t(1, 1, 7, 2), None, corners, [0.5, 1.7]), {})
        yield Call("_upsample_bilinear2d_aa_backward", (t(1, 1, 3, 3), [3, 3], [1, 1, 7, 2], corners), {})


def cropped(call: Call) -> Iterator[Call]:
    """Yields a large call with each long dimension cut short, if PyTorch takes that."""
    tensors = call.tensors()
    if sum(t.numel() for t in tensors) < 4 * IDEAL_ELEMENTS:
        return
    # Indices, saved results and a layer's weights would no longer fit the rest, which PyTorch does not always check.
    if "backward" in call.op or len(tensors) > 3 or not all(map(inexact, tensors)):
        return

    def crop(a: Any) -> Any:
        if not isinstance(a, torch.Tensor):
            return a
        return opinfo.copied(a[tuple(slice(n if n < 5 else 2 + n % 3) for n in a.shape)])

    if opinfo.runs(smaller := call.map(crop)):
        yield smaller


def kind(call: Call) -> tuple[bool, ...]:
    """Says, in order of weight, what makes a call able to show a mistake."""
    tensors = call.tensors()
    sizes = [t.numel() for t in tensors]
    return (
        not exceptions.excuse(call, "result 0"),
        0 not in sizes,
        all(widened(t).isfinite().all() for t in tensors),
        all(t.dtype not in (torch.bfloat16, torch.float16) for t in tensors),
        max(sizes, default=2) > 1,
        any(t.dtype == torch.float32 for t in tensors),
    )


def merit(call: Call) -> tuple[Any, ...]:
    """Ranks the calls of one overload. Of one kind, the best is small and gives many arguments."""
    elements = sum(t.numel() for t in call.tensors())
    return kind(call), -(abs(elements - IDEAL_ELEMENTS) // 8), len(str(call))


def options(call: Call) -> str:
    """Returns the arguments that choose among an op's formulas: its strings, flags and modes."""
    params = overload(call.op)._schema.arguments
    chosen = {p.name: exceptions.argument(call, p.name) for p in params}
    return str([a for name, a in chosen.items() if isinstance(a, str | bool) or re.search("mode|reduction", name)])


def type_text(t: torch.Tensor) -> str:
    return f"{NAMES[t.dtype]}[{','.join(map(str, t.shape))}]"


def array_text(t: torch.Tensor) -> str:
    """Gives each element in the fewest digits that tell it apart, and a complex one as its two parts."""
    parts = torch.view_as_real(t.detach().resolve_conj()) if t.is_complex() else t.detach()
    if not parts.is_floating_point():
        parts = parts.long()
    elif parts.dtype != torch.float64:
        parts = parts.float()
    return " ".join([type_text(t), *(str(x).removesuffix(".0") for x in parts.flatten().numpy())])


def step_text(step: dict[str, Any]) -> str:
    arguments = {"args": step["args"], "kw": step["kw"]} if step["kw"] else step["args"]
    return " ".join(["call", *step["results"], "=", step["op"], json.dumps(arguments, separators=(",", ":"))])


def case_text(call: Call, limit: int) -> str | None:
    """Returns None for a call that is too large, or whose answer depends on the order of PyTorch's roundings."""
    if exceptions.excuse(call, "call") or sum(t.numel() for t in call.tensors()) > limit:
        return None
    torch.manual_seed(0)
    trial, how = hardest_trial(call, most=1)
    program = trial.program
    inputs = {name: decode(array) for name, array in program.inputs.items()}
    if sum(t.numel() for t in [*inputs.values(), *trial.expected.values()]) > limit:
        return None
    exact = Trial(call.map(widened), *how) if opinfo.runs(call.map(widened)) else trial

    lines = [f"case {call.op}"]
    for name, t in inputs.items():
        lines.append(f"{'leaf' if program.inputs[name]['grad'] else 'input'} {name} {array_text(t)}")
    lines += map(step_text, program.steps)
    for what, want in trial.expected.items():
        label = f"{what.replace(' ', '')} {program.name(want)}"
        if exceptions.excuse(call, what):
            lines.append(f"type {label} {type_text(want)}")
        elif want.dtype == torch.float32 and not close(want.detach(), exact.expected[what].detach()).all():
            return None
        else:
            lines.append(f"want {label} {array_text(want)}")
    return "\n".join(lines)


def cases(calls: list[Call]) -> list[str]:
    """Returns the best cases of one overload, which differ in their options."""
    ranked = sorted(calls, key=merit, reverse=True)
    # A larger call is better than one that is of a worse kind, such as one with no elements.
    for _, alike in itertools.groupby(ranked, key=kind):
        group = list(alike)
        for limit in LIMITS:
            chosen: dict[str, str] = {}
            for call in group:
                if len(chosen) < MOST_CASES and options(call) not in chosen and (text := case_text(call, limit)):
                    chosen[options(call)] = text
            if chosen:
                return list(chosen.values())
    return []


def header(texts: list[str]) -> str:
    lines = [f"# Generated by test/record_ops.py from PyTorch {torch.__version__}. DO NOT EDIT."]
    for name, dtype in DTYPES.items():
        if (dtype.is_floating_point or dtype.is_complex) and any(f" {name}[" in text for text in texts):
            rtol, atol = torch.testing._comparison.default_tolerances(dtype)
            lines.append(f"tolerance {name} {rtol} {atol}")
    return "\n".join(lines)


def record(schemas: Schemas, calls: Iterable[Call]) -> None:
    by_op: dict[str, list[Call]] = collections.defaultdict(list)
    by_family: dict[str, list[str]] = collections.defaultdict(list)
    for call in [*calls, *small_calls()]:
        by_op[call.op] += [call, *cropped(call)]
    for op, (family, _) in schemas.items():
        by_family[family] += cases(by_op[op])

    TESTDATA.mkdir(exist_ok=True)
    for stale in TESTDATA.glob("*.txt"):
        stale.unlink()
    for family, texts in by_family.items():
        path = TESTDATA / f"{family.lower().replace(' ', '-')}.txt"
        path.write_text("\n\n".join([header(texts), *texts]) + "\n")


def record_all(schemas: Schemas) -> None:
    torch.set_num_threads(1)
    torch.use_deterministic_algorithms(True, warn_only=True)
    warnings.simplefilter("ignore")
    record(schemas, candidates(schemas))


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, Driver(build("./test/driver", Path(folder))) as driver:
        schemas = driver.schemas()
    os.environ.update(FIXED_INSTRUCTIONS)  # which only a new process heeds
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        pool.submit(record_all, schemas).result()


if __name__ == "__main__":
    main()
