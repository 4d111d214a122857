"""Runs the samples of PyTorch's OpInfo database on the device and on the CPU, and compares what comes of them.

    gotpu run --precision highest test/device/opinfos.py -- [--samples N] [--one-in N] [NAME ...]

It compares results, their strides, gradients, and the in-place and out= forms. An OpInfo that needs an op which the
device lacks is listed as lacking. It is a failure if only the gradient lacks one.
"""

import argparse
import itertools
import json
import re
import sys
import warnings
from pathlib import Path
from zlib import crc32

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_leaves, tree_map

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

import exceptions  # noqa: E402
from judge import as_good, close, inexact, widened  # noqa: E402
from opinfo import Call, Recorder  # noqa: E402

DTYPES = [torch.float32, torch.bfloat16, torch.int64, torch.bool, torch.complex64]
LACKING = re.compile(
    r"the tpu device has no (?:op )?([^,]+)|(not available for complex)|from the '(Sparse)\w*' backend"
)
EMPTY = "empty empty_like empty_strided empty_permuted new_empty new_empty_strided resize_ resize_as_".split()
# The strides of these results come from how the CPU's kernels happen to work, and on the device are row-major.
OWN_STRIDES = re.compile(r"fft\.|i?stft|nonzero|argwhere|linalg\.|unique_consecutive|.*max_unpool")


class Lacking(Exception):
    pass


def moved(value, device, convert=lambda t: t):
    """Copies a sample's argument with all of its storage, since strides and offsets are part of what is tested."""
    if isinstance(value, (str, torch.device)) and str(value) == "cpu":
        return device
    if not isinstance(value, torch.Tensor):
        return convert(value)
    if value.layout != torch.strided:
        raise Lacking("sparse tensors")
    plain = value.detach().resolve_conj().resolve_neg()
    whole = plain.as_strided([plain.untyped_storage().nbytes() // plain.element_size()], [1], 0)
    copy = convert(whole).to(device, copy=True).as_strided(plain.shape, plain.stride(), plain.storage_offset())
    return copy.detach().requires_grad_(value.requires_grad)


def tensors_in(results):
    results = [torch.tensor(r) if isinstance(r, (bool, int, float, complex)) else r for r in tree_leaves(results)]
    return [r for r in results if isinstance(r, torch.Tensor)]


def outcome(info, sample, device, form, convert=lambda t: t):
    """Returns the tensors that come of a sample, by name. The form is "plain", "in place" or "out"."""
    first, args, kwargs = tree_map(lambda a: moved(a, device, convert), (sample.input, sample.args, sample.kwargs))
    if info.name == "tensor_split":  # which wants its indices on the CPU
        args = sample.args
    leaves = [t for t in tree_leaves((first, args, kwargs)) if isinstance(t, torch.Tensor) and t.requires_grad]
    if form != "plain":
        with torch.no_grad():
            if form == "in place":
                info.inplace_variant(first, *args, **kwargs)
                return {"result 0": first}
            out = tree_map(lambda t: t.new_empty(0), info.op(first, *args, **kwargs))
            info.op(first, *args, **kwargs, out=out if isinstance(out, torch.Tensor) else tuple(out))
            return {f"result {i}": t for i, t in enumerate(tensors_in(out))}
    results = tensors_in(info.op(first, *args, **kwargs))
    found = {f"result {i}": t.detach() for i, t in enumerate(results)}
    results = [t for t in results if t.requires_grad]
    if results:
        generator = torch.Generator().manual_seed(0)
        weights = [(torch.randint(-8, 9, t.shape, generator=generator) / 8).to(device, t.dtype) for t in results]
        try:
            gradients = torch.autograd.grad(results, leaves, weights, allow_unused=True, materialize_grads=True)
        except NotImplementedError as error:
            raise AssertionError(f"in the gradient: {error}") from None
        found |= {f"gradient {i}": g for i, g in enumerate(gradients)}
    return found


def is_excused(info, sample, form, what):
    """Applies the op table's own list of exceptions, to each call that the sample comes to."""
    with Recorder(lambda op: True) as recorder:
        outcome(info, sample, "cpu", form)
    # PyTorch's kernels make their results with empty, which excuses only that op itself.
    calls = [call for call in recorder.calls if not re.match("(new_)?empty|resize_", call.op) or info.name in EMPTY]
    names = ["result 1"] if info.name == "argsort" else [what, what.split()[0]]  # which comes to sort
    return any(exceptions.excuse(call, name) for call in calls for name in names)


def compare(info, sample, form):
    """Returns how many tensors agreed. It raises AssertionError if one does not."""
    try:
        wanted = outcome(info, sample, "cpu", form)
    except Lacking:
        raise
    except Exception:
        return 0
    try:
        found = {what: (t.stride(), t.cpu()) for what, t in outcome(info, sample, "tpu", form).items()}
    except RuntimeError as error:
        if lacking := LACKING.search(str(error)):
            raise Lacking(lacking[lacking.lastindex]) from None
        raise
    assert found.keys() == wanted.keys(), f"{list(found)}, not {list(wanted)}"
    for what, want in wanted.items():
        strides, got = found[what]
        assert (got.dtype, got.shape) == (want.dtype, want.shape), f"{what}: {got.dtype}{got.shape}, not {want.shape}"
        if form == "plain" and what.startswith("result") and want.numel() > 0 and not OWN_STRIDES.match(info.name):
            same = all(n == 1 or a == b for n, a, b in zip(want.shape, strides, want.stride(), strict=True))
            assert same, f"{what}: the strides of {want.shape} are {strides}, not {want.stride()}"
        good = close(got, want)
        if not good.all() and is_excused(info, sample, form, what):
            continue
        if not good.all() and inexact(got):
            exact = outcome(info, sample, "cpu", form, widened)[what]
            good |= as_good(got, want, exact)
        if not good.all() and exceptions.excuse(Call(info.name.replace(".", "_"), (), {}), "rounding"):
            good |= (got - want).abs() <= exceptions.ROUNDING * want.abs().max()
        assert good.all(), f"{what}: {got[~good][:3].tolist()}, not {want[~good][:3].tolist()}"
    return len(wanted)


def check(info, dtype, most, report):
    differentiable = info.supports_autograd and dtype in info.supported_backward_dtypes("cpu")
    torch.manual_seed(0)
    samples = list(
        info.sample_inputs("cpu", dtype, requires_grad=differentiable and inexact(torch.empty(0, dtype=dtype)))
    )
    for index, sample in list(enumerate(samples))[:: -(-len(samples) // most) if most and samples else 1]:
        forms = ["plain"]
        forms += ["in place"] * (info.inplace_variant is not None and not sample.broadcasts_input)
        forms += ["out"] * info.supports_out
        before = report["compared"]
        for form in forms:
            try:
                report["compared"] += compare(info, sample, form)
            except Lacking as lacking:
                plain_works = report["compared"] > before and all(t.numel() > 0 for t in tensors_in(sample.input))
                if plain_works:
                    report["failures"].append(f"{info.full_name} {dtype} sample {index}, {form}: lacks {lacking}")
                report["lacking"].setdefault(f"{info.full_name} {dtype}", str(lacking))
                break
            except Exception as error:
                report["failures"].append(f"{info.full_name} {dtype} sample {index}, {form}: {error!r:.300}")


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("names", nargs="*", help="only these OpInfos")
    parser.add_argument("--samples", type=int, default=0, help="at most so many of each, in each dtype")
    parser.add_argument("--one-in", type=int, default=1, help="one in so many pairs of an OpInfo and a dtype but f32")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    report = {"compared": 0, "failures": [], "lacking": {}}
    for info, dtype in itertools.product(op_db, DTYPES):
        chosen = dtype == torch.float32 or crc32(f"{info.full_name}{dtype}".encode()) % options.one_in == 0
        if chosen and dtype in info.supported_dtypes("cpu") and (not options.names or info.name in options.names):
            check(info, dtype, options.samples, report)
    print(json.dumps(report, indent=1))
    return bool(report["failures"])


if __name__ == "__main__":
    sys.exit(main())
