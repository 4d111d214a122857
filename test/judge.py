"""Compares one call in gotpu with the same call in PyTorch: values, dtypes, shapes, sharing and gradients."""

import contextlib
from zlib import crc32

import torch

import exceptions
from opinfo import Call, copied
from programs import Program, decode

WIDER = {torch.float16: torch.float64, torch.bfloat16: torch.float64, torch.float32: torch.float64}
WIDER[torch.float8_e4m3fn] = WIDER[torch.float8_e5m2] = torch.float64
WIDER[torch.complex64] = torch.complex128


def inexact(t):
    return isinstance(t, torch.Tensor) and (t.is_floating_point() or t.is_complex())


def widened(a):
    if isinstance(a, torch.Tensor):
        return a.to(WIDER.get(a.dtype, a.dtype))
    return WIDER.get(a, a) if isinstance(a, torch.dtype) else a


class Trial:
    """A call, the gradients of its results for the inputs at some places, and the gradients of those."""

    loss_dtype = torch.float64

    def __init__(self, call, places=(), order=1):
        self.program, self.expected = Program(), {}
        p, call = self.program, call.map(copied)
        inputs, before = call.tensors(), [t.clone() for t in call.tensors()]
        leaves = [inputs[i].requires_grad_() for i in places]
        if call.op.partition(".")[0].endswith("_") and 0 in places:
            call = call._replace(args=(p("clone", call.args[0]), *call.args[1:]))
        result = p(call.op, *call.args, **call.kwargs)
        results = [t for t in (result if isinstance(result, tuple | list) else [result]) if t is not None]
        results = results[: 1 if exceptions.excuse(call, "other results") else None]
        self.expect("result", results)
        if not places:
            self.overwrite(results)
        self.expect("input", [t for t, old in zip(inputs, before, strict=True) if not places or not t.equal(old)])
        for name in ["gradient", "second gradient"][: order if places else 0]:
            if (loss := self.weighted_sum([t for t in results if t.requires_grad])) is None:
                break
            results = p.differentiate(loss, leaves)
            self.expect(name, results)

    def expect(self, name, tensors):
        self.expected |= {f"{name} {i}": self.program("clone", t) for i, t in enumerate(tensors)}

    def overwrite(self, results):
        """Shows, through the inputs, which results share their storage."""
        for t in results:
            if 0 not in t.stride() and not t.is_conj():
                self.program("zero_", t)

    def weighted_sum(self, tensors):
        p, total = self.program, None
        generator = torch.Generator().manual_seed(len(self.expected))
        for t in tensors:
            parts = p("view_as_real", p("resolve_conj", t)) if t.is_complex() else t
            weights = torch.randint(-8, 9, parts.shape, generator=generator) / 8  # which every dtype holds
            term = p("sum", p("mul.Tensor", parts, weights.to(parts.dtype)), dtype=self.loss_dtype)
            total = term if total is None else p("add.Tensor", total, term)
        return total


def hardest_trial(call, most=2):
    """Returns the trial with the most gradients that PyTorch can take, and its arguments."""
    inputs = call.tensors()
    places = [i for i, t in enumerate(inputs) if inexact(t)] if not exceptions.excuse(call, "gradient") else []
    twice = {inputs[i].dtype for i in places} == {torch.float64} and not exceptions.excuse(call, "second gradient")
    orders = range(most if twice else 1, 0, -1)

    def works(*how):
        with contextlib.suppress(RuntimeError):
            return Trial(call, *how), how

    if places and (trial := works(places, orders[0])):
        return trial
    places = [i for i in places if works([i], 1)]
    return next(filter(None, (works(places, order) for order in orders)), None) or (Trial(call), ())


def close(got, want):
    """Says which elements are within PyTorch's default tolerance for got's dtype."""
    if not inexact(got):
        return got.eq(want)
    rtol, atol = torch.testing._comparison.default_tolerances(got.dtype)
    return torch.isclose(widened(got), widened(want), rtol=rtol, atol=atol, equal_nan=True)


def as_good(got, want, exact):
    """PyTorch rounds too. As in its tests of decompositions, the answer in f64 then decides."""
    theirs = (widened(want) - exact).abs().nan_to_num(0, 0).max()
    return close(got, exact) | ((widened(got) - exact).abs() <= theirs)


def same_bits(a, b):
    return a == b or torch.allclose(widened(decode(a)), widened(decode(b)), rtol=0, atol=0, equal_nan=True)


def flushed(t):
    """XLA, like a TPU, takes a subnormal number to be zero, so it is given none."""
    if not isinstance(t, torch.Tensor) or t.dtype not in (torch.float32, torch.bfloat16, torch.float64):
        return t
    subnormal = (t != 0) & (t.abs() < torch.finfo(t.dtype).tiny)
    return t.masked_fill(subnormal, 0) if subnormal.any() else t


def judge(driver, call: Call):
    """Returns what was compared, and raises AssertionError where gotpu differs."""
    if exceptions.excuse(call, "call"):
        return {"excused"}
    if driver.backend == "xla":
        call = call.map(flushed)
    trial, how = hardest_trial(call)
    # XLA's modes need not agree bit for bit, and each costs compiles, so there a call is judged in one.
    modes = (
        ["strict", "fuse"] if driver.backend == "emulated" else ["fuse" if crc32(str(call).encode()) % 4 else "strict"]
    )
    request = trial.program.request(trial.expected.values(), precision="highest", mode=modes[0])
    strict = driver.ask(request)
    if "not available for complex" in strict.get("error", ""):
        return {"refused"}
    fused = driver.ask({**request, "settings": {"mode": modes[1]}}) if modes[1:] else strict
    assert "error" not in strict and "error" not in fused, strict.get("error") or fused["error"]
    exact, compared = None, {"shapes"}
    for (what, want), name in zip(trial.expected.items(), request["outputs"], strict=True):
        assert name in strict["outputs"], f"{what} is missing"
        got, want = decode(strict["outputs"][name]), want.detach()
        assert (got.dtype, got.shape) == (want.dtype, want.shape), (
            f"{what}: {got.dtype}{got.shape}, not {want.dtype}{want.shape}"
        )
        assert same_bits(strict["outputs"][name], fused["outputs"][name]), f"{what} differs between the modes"
        if exceptions.excuse(call, what):
            continue
        good = close(got, want)
        if not good.all() and inexact(got):
            exact = exact or Trial(call.map(widened), *how)
            good |= as_good(got, want, exact.expected[what].detach())
        if not good.all() and exceptions.excuse(call, "rounding"):
            good |= (got - want).abs() <= exceptions.ROUNDING * want.abs().max()
            compared.add("rounding")
        assert good.all(), (
            f"{what}: {got[~good][:3].tolist()}, not {want[~good][:3].tolist()} ({(~good).sum()} of {good.numel()})"
        )
        compared.add(what.rpartition(" ")[0])
    return compared
