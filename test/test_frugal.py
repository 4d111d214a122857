"""PyTorch judges the chunked loss, 16-bit attention and the 8-bit products. JAX judges how a TPU is told to offload."""

import json
import re
import subprocess
from itertools import groupby

import jax
import pytest
import torch
import torch.nn.functional as F
from jax.ad_checkpoint import checkpoint_name
from safetensors.torch import load_file, save_file

from jobs import run_program
from modules import census

EIGHT_BITS = {"fp8": (torch.float8_e4m3fn, 448), "int8": (torch.int8, 127)}


def results(forward, inputs):
    """Returns the result, as y, and each input's gradient."""
    leaves = {n: t.clone().requires_grad_(n not in ("labels", "cotangent")) for n, t in inputs.items()}
    cotangent = leaves.pop("cotangent")
    y = forward(**leaves)
    y.backward(cotangent.to(y.dtype))
    return {"y": y.detach()} | {name: t.grad for name, t in leaves.items() if t.grad is not None}


def loss_inputs(dtype):
    labels = torch.randint(50, (3, 10))
    labels[:, 0] = labels[1, 4:] = -100  # which leaves one of ten chunks with no label
    inputs = {"x": torch.randn(3, 10, 16).to(dtype), "weight": torch.randn(50, 16).to(dtype)}
    return inputs | {"labels": labels, "cotangent": torch.tensor(2.0)}


def linear_inputs():
    """The rows differ greatly in size, so that one scale for all would lose the small ones."""
    x = torch.randn(2, 16, 64) * torch.logspace(-4, 3, 16)[:, None]
    x[1, 3] = 0
    inputs = {"x": x, "weight": torch.randn(48, 64), "bias": torch.randn(48) / 1e3, "cotangent": torch.randn(2, 16, 48)}
    return {name: t.bfloat16() for name, t in inputs.items()}


def attention_inputs(dtype, shared=0):
    """The shared part of the keys moves all the scores of a row alike."""
    inputs = {name: torch.randn(2, heads, 300, 16) for name, heads in (("x", 4), ("key", 2), ("value", 2))}
    inputs["key"][..., 0] = shared
    return {name: t.to(dtype) for name, t in inputs.items()} | {"cotangent": torch.randn(2, 4, 300, 16).bfloat16()}


torch.manual_seed(0)
CASES = {
    **{("loss", "", chunks): loss_inputs(torch.float32) for chunks in (1, 4, 10, 1000)},
    **{("loss", "bf16", chunks): loss_inputs(torch.bfloat16) for chunks in (1, 5)},
    **{(kind, autocast, 0): linear_inputs() for kind in ("linear", "packed") for autocast in EIGHT_BITS},
    ("attention", "", 0): attention_inputs(torch.bfloat16),
    ("attention", "bf16", 0): attention_inputs(torch.bfloat16, shared=1000),
    ("flash", "bf16", 0): attention_inputs(torch.float32),
}


def cases(*kinds):
    return pytest.mark.parametrize("case", [case for case in CASES if case[0] in kinds], ids=str)


@pytest.fixture(scope="module", params=["emulated", "xla"])
def ours(gotpu, tmp_path_factory, request):
    folder, jobs = tmp_path_factory.mktemp("frugal"), []
    for i, ((kind, autocast, chunks), inputs) in enumerate(CASES.items()):
        jobs.append({"kind": kind, "autocast": autocast, "chunks": chunks, "path": folder / f"{i}.safetensors"})
        save_file(inputs, jobs[-1]["path"])
    flags = ["--backend", request.param, "--mode", "fuse"]
    run_program(gotpu, "frugal", folder, jobs, *flags, XLA_FLAGS="--xla_backend_optimization_level=0")
    return {case: load_file(job["path"]) for case, job in zip(CASES, jobs, strict=True)}


def error(got, want):
    return float((got.double() - want.double()).norm() / want.double().norm())


@cases("loss")
def test_the_chunked_loss(ours, case):
    def loss(x, weight, labels):
        return F.cross_entropy(F.linear(x, weight).flatten(0, 1).float(), labels.flatten())

    got, want = ours[case], results(loss, CASES[case])
    if case[1] and case[2] > 1:  # each chunk's share is rounded to bf16, as is each sum
        assert error(got["weight"], want.pop("weight")) < 2**-7
    torch.testing.assert_close({name: got[name] for name in want}, want)


def scaled_product(a, b, name):
    """Multiplies rows by rows, in PyTorch's own 8-bit products."""
    dtype, largest = EIGHT_BITS[name]
    greatest = [t.float().abs().amax(1, keepdim=True).clamp(min=1e-12) for t in (a, b)]
    a, b = [t.float() * (torch.tensor(largest) / most) for t, most in zip((a, b), greatest, strict=True)]
    if name == "int8":
        product = torch._int_mm(a.round().to(dtype).contiguous(), b.round().to(dtype).T.contiguous())
    else:
        one = torch.ones(())
        product = torch._scaled_mm(
            a.to(dtype).contiguous(), b.to(dtype).contiguous().T, one, one, out_dtype=torch.float32
        )
    return product * (greatest[0] / largest) * (greatest[1] / largest).T


@cases("linear")
def test_a_linear_layer_in_8_bits_and_its_gradients(ours, case):
    inputs, name = CASES[case], case[1]
    x, weight, g = inputs["x"].flatten(0, 1), inputs["weight"], inputs["cotangent"].flatten(0, 1)
    want = {
        "y": (scaled_product(x, weight, name) + inputs["bias"]).unflatten(0, (2, 16)),
        "x": scaled_product(g, weight.T, name).unflatten(0, (2, 16)),
        "weight": scaled_product(g.T, x.T, name),
        "bias": g.sum(0),
    }
    torch.testing.assert_close(ours[case], {name: t.bfloat16() for name, t in want.items()})


@cases("packed")
def test_a_packed_weight_is_multiplied_as_it_is(ours, case):
    inputs = CASES[case]
    want = scaled_product(inputs["x"].flatten(0, 1), inputs["weight"], case[1]) + inputs["bias"]
    exact = F.linear(inputs["x"].float(), inputs["weight"].float()).flatten(0, 1)
    # Quantize divides by a scale where a product multiplies by its inverse, so a tie may round the other way.
    assert error(ours[case]["y"].flatten(0, 1), want) < error(exact, want) / 3


@cases("attention", "flash")
def test_attention_in_16_bits_is_as_close_to_exact_as_pytorchs(ours, case):
    def attention(dtype):
        def attend(x, key, value):
            x, key, value = [t.bfloat16().to(dtype) for t in (x, key, value)]
            return F.scaled_dot_product_attention(x, key, value, is_causal=True, enable_gqa=True)

        return results(attend, CASES[case])

    exact, theirs = attention(torch.float64), attention(torch.bfloat16)
    assert ours[case]["y"].dtype == torch.bfloat16
    for name, want in exact.items():
        assert error(ours[case][name], want) < max(2 * error(theirs[name], want), 2**-7), name


STEP = """
layer := nn.NewLinear(128, 128)
block := func(x *tensor.Tensor) *tensor.Tensor { return layer.Forward(x).Named("q").Tanh() }
step := tensor.Compile(func(in []*tensor.Tensor) []*tensor.Tensor {
    var y *tensor.Tensor
    policy := tensor.Policy{%s}
    tensor.Autocast(tensor.%s, func() { y = tensor.CheckpointWith(policy, block, in[0]) })
    return append(tensor.Gradients(y.Sum(), layer.Weight), y)
})
x := tensor.Ones(128, 128)
_ = step.Call(x)
_ = step.Call(x)
%%hlo --for tpu --json
"""


def module_for_tpu(gotpu, policy, dtype):
    source = STEP % (policy, dtype)
    done = subprocess.run([gotpu, "--backend", "dry"], input=source, capture_output=True, text=True, check=False)
    assert done.returncode == 0 and not done.stderr, done.stderr
    (module,) = json.loads(done.stdout[done.stdout.index("{") :])["modules"]
    return module["text"]


def test_a_recomputed_product_reads_through_barriers_and_a_saved_one_is_not_repeated(gotpu):
    """XLA for a CPU drops barriers before it merges equal work, so only the module can show this."""
    text = module_for_tpu(gotpu, "", "Float32")
    barriers = set(re.findall(r'(%\d+) = "stablehlo.optimization_barrier"', text))
    products = re.findall(r'"stablehlo.dot_general"\((%\w+), (%\w+)\)', text)
    assert [set(operands) <= barriers for operands in products] == [False, True, False]
    assert census(module_for_tpu(gotpu, 'Save: []string{"q"}', "Float32")).ops["dot_general"] == 2


@pytest.mark.parametrize(("dtype", "operands", "sums"), [("Float8E4M3FN", "f8E4M3FN", "f32"), ("Int8", "i8", "i32")])
def test_a_tpu_is_told_of_offloads_as_by_jax_and_gets_8_bit_operands(gotpu, dtype, operands, sums):
    text = module_for_tpu(gotpu, 'Offload: []string{"q"}', dtype)
    policy = jax.checkpoint_policies.save_and_offload_only_these_names(
        names_which_can_be_saved=[], names_which_can_be_offloaded=["q"], offload_src="device", offload_dst="pinned_host"
    )
    block = jax.checkpoint(lambda x: jax.numpy.tanh(checkpoint_name(x @ x, "q")).sum(), policy=policy)
    theirs = jax.export.export(jax.jit(jax.grad(block)), platforms=["tpu"])(jax.numpy.ones((4, 4))).mlir_module()
    steps = re.compile(r'annotate_device_placement|_xla_buffer_placement = "\w+"|optimization_barrier')
    assert [step for step, _ in groupby(steps.findall(text))][:5] == steps.findall(theirs)

    products = re.findall(r"dot_general.*: \(tensor<\S+x(\w+)>, tensor<\S+x(\w+)>\) -> tensor<\S+x(\w+)>", text)
    assert products == [(operands, operands, sums)] * 2
    assert census(text).wide == []
