"""XLA, through jaxlib, is the judge of what the primitives mean."""

import random
import subprocess

import jax
import jax.extend.backend
import numpy as np
import pytest
import torch
from jaxlib import xla_client

import samples
from judge import Trial, hardest_trial, widened
from modules import census
from opinfo import runs
from programs import Program, decode

jax.config.update("jax_enable_x64", True)

# With them, jaxlib 0.10.2 crashes on an OR of a narrowed integer, as in JAX's own x.astype("int32") | y.
FUSION_EMITTERS_OFF = ("xla_cpu_use_fusion_emitters", False)


def parts(t):
    return torch.view_as_real(t) if t.is_complex() else t


def to_jax(t):
    if t.is_floating_point() and t.element_size() < 4:
        return jax.numpy.asarray(t.float().numpy()).astype(str(t.dtype).removeprefix("torch."))
    return jax.numpy.asarray(parts(t).numpy())


def compare_with_xla(driver, program, outputs, precision):
    """Runs one fused graph in both, and returns its text. It returns None if the host had a part in the result."""
    request = program.request(outputs, mode="fuse", precision=precision)
    reply = driver.ask({**request, "hlo": True})
    if len(reply["modules"]) != 1 or "" in (reply["modules"][0]["args"] or []):
        return None
    (module,) = reply["modules"]
    backend = jax.extend.backend.get_backend("cpu")
    options = xla_client.CompileOptions()
    # LLVM's passes take most of a compile, and have no part in what a module means.
    options.env_option_overrides = [("xla_backend_optimization_level", 0), FUSION_EMITTERS_OFF]
    executable = backend.compile_and_load(module["text"], backend.devices()[:1], options)
    args = [to_jax(decode(request["inputs"][a] if isinstance(a, str) else a)) for a in module["args"] or []]
    results = dict(zip(module["results"], executable.execute(args), strict=True))
    for name in request["outputs"]:
        ours = parts(decode(reply["outputs"][name]))
        theirs = torch.from_numpy(np.array(results[name], dtype="float64" if ours.is_floating_point() else "int64"))
        torch.testing.assert_close(ours, theirs.to(ours.dtype), equal_nan=True)
    return module["text"]


@pytest.mark.parametrize("precision", ["medium", "high", "highest"])
def test_training_step(driver, precision):
    torch.manual_seed(1)
    x, labels = samples.t(32, 64, low=0) / 3, samples.index(10, 32)
    weights = [(samples.t(*shape) / 20).requires_grad_() for shape in ([48, 64], [48], [10, 48], [10])]
    p = Program()
    scores = p("linear", p("relu", p("linear", x, *weights[:2])), *weights[2:])
    loss = p("cross_entropy_loss", scores, labels)
    grads = p.gradients(loss, weights)
    with torch.no_grad():
        updated = [p("sub.Tensor", w, p("mul.Scalar", g, 0.1)) for w, g in zip(weights, grads, strict=True)]
    assert "dot_general" in compare_with_xla(driver, p, [loss, *grads, *updated], precision)


def test_an_example_of_each_op_with_its_gradient(driver, findings, schemas):
    """In f64, since the two sum in different orders."""
    on_host, differ, text = set(), [], ""
    for op in [op for op in schemas if not op.partition(".")[0].endswith("_")]:
        call = findings.example(op).map(widened)
        trial, _ = hardest_trial(call if runs(call) else findings.example(op), most=1)
        if not trial.expected:  # an assertion, which has no result
            continue
        try:
            module = compare_with_xla(driver, trial.program, trial.expected.values(), "highest")
        except Exception as failure:
            differ.append(f"{call}: {str(failure)[:300]}")
            continue
        text += module or ""
        on_host |= set() if module else {op.partition(".")[0]}
    assert not differ, "\n".join(differ)
    assert on_host <= set(DATA_DEPENDENT.split())
    assert [name for name in PRIMITIVES.split() if f'.{name}"' not in text] == []


DATA_DEPENDENT = """nonzero nonzero_numpy argwhere where masked_select _unique2 unique_consecutive bincount one_hot
    repeat_interleave ctc_loss index index_put"""
PRIMITIVES = """convolution reverse reduce_window select_and_scatter sort top_k fft scatter gather atan2
    remainder erf erfc erf_inv tan round_nearest_even log_plus_one exponential_minus_one"""


@pytest.mark.parametrize("precision", ["medium", "high", "highest"])
def test_convolution_and_its_gradients(driver, precision):
    torch.manual_seed(2)
    leaves = [(samples.t(*shape) / 9).requires_grad_() for shape in ([2, 4, 9, 8], [6, 2, 3, 2])]
    p = Program()
    y = p("conv2d", *leaves, None, [2, 1], [1, 2], [1, 2], 2)
    grads = p.gradients(p("sum", p("mul.Tensor", y, samples.t(*y.shape))), leaves)
    assert "convolution" in compare_with_xla(driver, p, [y, *grads], precision)


def test_custom_kernels(driver):
    torch.manual_seed(3)
    shapes = ([4, 300, 8], [2, 270, 8], [2, 270, 4])
    leaves = [torch.randn(shape, dtype=torch.float64).requires_grad_() for shape in shapes]
    p = Program()
    y = p.flash(*leaves, True)
    grads = p.gradients(p("sum", p("mul.Tensor", y, torch.randn_like(y))), leaves)
    copies = [p("clone", result) for result in [y, *grads]]  # since a module gives no views
    assert compare_with_xla(driver, p, copies, "highest").count("stablehlo.while") == 6


def test_gelu_of_a_large_negative_number_is_zero(driver):
    p, x = Program(), torch.tensor([-1e8, -1e4, -9.0, -1.0, 9.0, 1e8, float("nan")])
    assert compare_with_xla(driver, p, [p("gelu", x), p("erf", x)], "highest")


def test_special_values_in_sorts_narrow_floats_and_shifts(driver):
    p, x = Program(), samples.special()[:9]
    results = [p("argsort", x, 0, descending) for descending in (False, True)]
    results += [p("reciprocal", p("sort", x)[0])]  # which tells the zeros apart
    results += [p("to.dtype", p("to.dtype", x * 77, d), torch.float32) for d in samples.FLOAT8]
    a, b = torch.tensor([-7, 12, 5]), torch.tensor([3, 64, -1])
    results += [p(f"__{name}__.Tensor", a, b) for name in ("and", "or", "xor", "lshift", "rshift")]
    assert compare_with_xla(driver, p, results, "medium")


def test_strided_writes_and_random_bits(driver):
    p = Program()
    x = p("rand", [5, 7])
    p("copy_", p("slice.Tensor", x, 1, 1, None, 2), p("slice.Tensor", p("randn", [5, 9]), 1, 2, None, 3))
    assert compare_with_xla(driver, p, [x], "medium")


def test_an_op_has_64_bit_arrays_only_if_it_takes_or_gives_them(driver, findings, schemas, monkeypatch):
    """It may then have none that is larger than those."""
    wide = {}
    monkeypatch.setattr(Trial, "loss_dtype", torch.float32)
    for op in [op for op in schemas if not op.partition(".")[0].endswith("_")]:
        trial, _ = hardest_trial(findings.example(op), most=1)
        request = trial.program.request(trial.expected.values(), mode="fuse")
        reply = driver.ask({**request, "hlo": True})
        tensors = map(decode, [*request["inputs"].values(), *reply["outputs"].values()])
        allowed = max([parts(t).numel() for t in tensors if parts(t).element_size() == 8], default=0)
        for module in reply["modules"] or []:
            if found := [(name, size) for name, size in census(module["text"]).wide if size > allowed]:
                wide["nonzero" if op == "where" else op.partition(".")[0]] = found  # where(mask) is nonzero
    assert {op: found for op, found in wide.items() if op not in IN_64_BITS.split()} == {}


# docs/tpu-code.md lists these.
IN_64_BITS = """arange linspace logspace fft_fftfreq fft_rfftfreq hann_window hamming_window blackman_window
    logcumsumexp masked_select index index_put _unique2 unique_consecutive unique_dim kthvalue median ctc_loss
    masked_scatter nonzero tril_indices triu_indices"""

EDGES = [sign * (2**bits + step) for bits in (0, 7, 15, 28, 31, 32, 62) for step in (-1, 0) for sign in (1, -1)]


@pytest.mark.parametrize("seed", range(12))
def test_computing_integers_in_32_bits_changes_none(driver, seed):
    """A chain of ops on numbers that lie at the edges of the dtypes, whose results are read whole or in part."""
    r, p = random.Random(seed), Program()
    dtypes = [torch.int8, torch.uint8, torch.int16, torch.int32, torch.int64]
    values = [p("to.dtype", torch.tensor(r.choices(EDGES, k=16)).view(4, 4).to(d), torch.int64) for d in dtypes]
    values.append(p("expand", p("arange.start", (first := r.choice(EDGES[:20])), first + 4), [4, 4]))
    binary = (
        "add.Tensor sub.Tensor mul.Tensor maximum minimum bitwise_and.Tensor bitwise_or.Tensor bitwise_xor.Tensor mm"
    )
    for _ in range(40):
        x, y, n = r.choice(values), r.choice(values), r.choice(EDGES)
        match r.randrange(10):
            case 0:
                x = p("to.dtype", p("to.dtype", x, r.choice(dtypes)), torch.int64)
            case 1:
                x = p("where.self", p(r.choice(["lt.Tensor", "eq.Tensor"]), x, y), x, r.choice(values))
            case 2:
                x = p(r.choice(["add.Scalar", "mul.Scalar", "clamp_min", "clamp_max"]), x, n)
            case 3:
                x = p(r.choice(["__lshift__.Tensor", "__rshift__.Tensor"]), x, p("remainder.Scalar", y, 40))
            case 4:
                x = p("div.Tensor_mode", x, torch.tensor(n or 3), rounding_mode=r.choice(["floor", "trunc"]))
            case 5:
                x = p(r.choice(["cumsum", "cumprod"]), x, 1) if r.random() < 0.5 else p(r.choice(["neg", "abs"]), x)
            case 6:
                x = p("expand", p(r.choice(["sum.dim_IntList", "amax", "amin"]), x, [r.randrange(2)], True), [4, 4])
            case 7:
                order = p("argsort.stable", y, stable=True)
                x = p("gather", x, 1, order) if r.random() < 0.5 else p("scatter_add", x, 0, order, y)
            case _:
                x = p(r.choice(binary.split()), x, y)
        values.append(x)
    results = [p("clone", p("to.dtype", x, r.choice(dtypes[2:]))) for x in values[-12:]]
    assert compare_with_xla(driver, p, results, "medium")


@pytest.mark.parametrize("largest", [False, True])
def test_top_k_orders_special_values_as_a_sort_does(driver, largest):
    p, x = Program(), torch.tensor([0.0, -0.0, torch.nan, torch.inf, -torch.nan, 0.0, -torch.inf, 1.0, torch.inf, 1.0])
    results = [p("topk", t, 9, 0, largest)[1] for t in (x, x.double(), x.nan_to_num(0, 127, -128).to(torch.int8))]
    assert '"stablehlo.sort"' not in compare_with_xla(driver, p, results, "medium")


@pytest.mark.parametrize("dilation", [1, 2])
def test_pooling_picks_the_same_among_ties_and_special_values(driver, dilation):
    torch.manual_seed(4)
    choices = torch.tensor([-torch.inf] * 6 + [0.0, 1.0, 1.0, torch.inf, torch.nan])
    p, x = Program(), choices[torch.randint(len(choices), (3, 2, 9, 8))].requires_grad_()
    y, indices = p("max_pool2d_with_indices", x, [3, 2], [2, 1], [1, 1], [dilation] * 2, True)
    (grad,) = p.gradients(p("sum", p("mul.Tensor", y, torch.randint(1, 9, y.shape).float())), [x])
    assert compare_with_xla(driver, p, [y, indices, grad], "medium")
    for got, want in zip(driver.run(p, [y, indices, grad]), [y, indices, grad], strict=True):
        torch.testing.assert_close(got, want.detach(), equal_nan=True)


@pytest.mark.parametrize(("dtype", "index"), [("Int64", 2**32 + 1), ("Int64", -(2**32)), ("Int32", 2**31 - 1)])
def test_an_index_that_32_bits_would_wrap_is_still_an_error(gotpu, dtype, index):
    source = f"tensor.Ones(3, 2).IndexSelect(0, tensor.From([]int{{0, {index}}}).Cast(tensor.{dtype})).Sum().Item()"
    done = subprocess.run([gotpu, "--backend", "xla"], input=source, capture_output=True, text=True, check=False)
    assert f"index holds {index}, which is out of bounds for size 3" in done.stderr
