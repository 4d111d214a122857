"""The checks of test_device_compile.py. The judge is eager PyTorch on the CPU."""

import copy
import inspect
import json
import warnings

import checks
import pytest
import torch
from gotpu import reports
from nanogpt import GPT, Block
from torch import nn
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

torch.set_float32_matmul_precision("highest")
torch.manual_seed(0)


def strictly_compiled(function, **options):
    """Is torch.compile, for which it is an error to fall back on eager ops."""
    warnings.filterwarnings("error", "a graph of torch.compile runs op by op")
    return torch.compile(function, **options)


def new_run():
    torch.tpu.reset_peak_memory_stats()


def compiled_launches():
    return [launch for launch in reports.read("graph")["executables"] if launch["reason"] == "compiled call"]


def line_of(function, text):
    lines, first = inspect.getsourcelines(function)
    return first + next(i for i, line in enumerate(lines) if text in line)


def agree(function, *inputs, **options):
    """Compares results, and what is left in the inputs, with the CPU's. The second call replays the first."""
    compiled = strictly_compiled(function, backend="tpu", **options)
    here, there = [x.clone() for x in inputs], [x.to("tpu") for x in inputs]
    for _ in range(2):
        assert_close(compiled(*there), function(*here), check_device=False, check_stride=True)
        assert_close(there, here, check_device=False)


def check_training_follows_the_cpu_in_two_launches_a_step():
    model = GPT(vocabulary=64, length=16, width=32, heads=4, layers=1)
    device_model = copy.deepcopy(model).to("tpu")
    runs = [(model, model, "cpu"), (device_model, strictly_compiled(device_model), "tpu")]
    tokens, losses = torch.randint(64, (3, 4, 17)), {}
    for owner, forward, device in runs:
        optimizer = torch.optim.SGD(owner.parameters(), lr=0.5)
        for batch in tokens:
            inputs, targets = batch[:, :-1].to(device), batch[:, 1:].to(device)
            new_run()
            loss = forward(inputs, targets)
            loss.backward()
            launches = compiled_launches()
            optimizer.step()
            optimizer.zero_grad()
            losses.setdefault(device, []).append(loss.item())
    assert_close(losses["tpu"], losses["cpu"], rtol=1e-5, atol=1e-5)
    assert_close(device_model.state_dict(), model.state_dict(), check_device=False)
    assert len(launches) == 2

    # Reports name the lines and the modules inside the compiled model, in the backward pass too.
    profile = reports.read("profile")
    attention = line_of(Block.forward, "scaled_dot_product_attention")
    assert f"nanogpt.py:{attention}" in json.dumps(profile["lines"])
    assert "blocks.0.mlp.2" in json.dumps(profile["modules"])
    assert "∇scaled_dot_product_attention" in reports.text("profile")


def check_views_aliases_and_writes():
    def function(x, y):
        y.mul_(2).add_(x[0])
        z = x.t() * 2
        return z, z[1:], x[1:], x.sum().expand(3), x[:0] + 1

    agree(function, torch.randn(4, 3), torch.randn(3))
    x = torch.zeros(4, 3, device="tpu")
    view = strictly_compiled(lambda x: (x + 1, x[1:]), backend="tpu")(x)[1]
    view.fill_(5)
    assert x.sum().item() == 45


def check_inputs_with_gaps_repeats_and_offsets():
    compiled = strictly_compiled(lambda a, b: (a.reshape(-1) * 2, a + b), backend="tpu")
    x = torch.randn(8, 6)
    for start in range(3):
        pick = lambda t: (t[start : start + 4, ::2], t[start, :3].expand(4, 3))  # noqa: B023, E731
        a, b = pick(x)
        assert_close(compiled(*pick(x.to("tpu"))), (a.reshape(-1) * 2, a + b), check_device=False)


def check_batch_norm_moves_its_statistics():
    model = nn.Sequential(nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2))
    device_model = copy.deepcopy(model).to("tpu")
    compiled = strictly_compiled(device_model, backend="tpu")
    for x in torch.randn(2, 3, 2, 8, 8):
        model(x).square().mean().backward()
        compiled(x.to("tpu")).square().mean().backward()
    assert_close(device_model.state_dict(), model.state_dict(), check_device=False)
    assert_close([p.grad for p in device_model.parameters()], [p.grad for p in model.parameters()], check_device=False)


def check_breaks_and_work_on_the_cpu():
    def function(x):
        y = x.sin() * torch.tensor(3.0)
        if y.sum() > -100:
            y = y + y.cpu().cumsum(0).to(x.device)
        return y[y > 0].cos(), y.as_strided((2, 2), (1, 2), 1) + 1

    agree(function, torch.randn(6))


def check_an_optimiser_step():
    weights = {device: nn.Parameter(torch.ones(4, device=device)) for device in ("cpu", "tpu")}
    for device, weight in weights.items():
        optimizer = torch.optim.AdamW([weight], lr=0.1)
        step = strictly_compiled(optimizer.step) if device == "tpu" else optimizer.step
        for count in range(3):
            weight.grad = torch.arange(4.0, device=device) - count
            step()
    assert_close(weights["tpu"], weights["cpu"], check_device=False)


def check_dropout_draws_anew_and_follows_the_seed():
    compiled = strictly_compiled(lambda x: nn.functional.dropout(x, 0.5), backend="tpu")
    x = torch.ones(2000, device="tpu", requires_grad=True)
    torch.manual_seed(1)
    first, second = compiled(x), compiled(x)
    torch.manual_seed(1)
    assert torch.equal(compiled(x), first) and not torch.equal(first, second)
    assert 900 < first.count_nonzero() < 1100
    assert torch.equal(torch.autograd.grad(second.sum(), x)[0], second)


def check_marked_dimensions_share_executables():
    layer = nn.Sequential(nn.Linear(8, 8), nn.GELU())

    def loss_of(layer, x):
        y = layer(x)
        return nn.functional.scaled_dot_product_attention(y, y, y, is_causal=True).square().mean()

    device_layer, compiled, keys = copy.deepcopy(layer).to("tpu"), strictly_compiled(loss_of, backend="tpu"), set()
    for length in (5, 9, 23, 40):
        x = torch.randn(2, length, 8)
        marked = x.to("tpu")
        torch._dynamo.mark_dynamic(marked, 1, min=2, max=48)
        new_run()
        loss, expected = compiled(device_layer, marked), loss_of(layer, x)
        gradients = torch.autograd.grad(loss, list(device_layer.parameters()))
        assert_close(
            (loss, *gradients), (expected, *torch.autograd.grad(expected, list(layer.parameters()))), check_device=False
        )
        keys |= {launch["key"] for launch in compiled_launches()}
    assert len(keys) == 2


def check_attention_with_masks_groups_and_autocast():
    def attend(q, k, v, mask):
        attention = nn.functional.scaled_dot_product_attention
        return attention(q, k, v, mask, scale=0.3, enable_gqa=True).transpose(1, 2).flatten(2)

    operands = [torch.randn(2, heads, 5, 8, requires_grad=True) for heads in (4, 2, 2)]
    mask, compiled = torch.ones(5, 5).tril() > 0, strictly_compiled(attend)
    there = [x.detach().to("tpu").requires_grad_() for x in operands]
    results = compiled(*there, mask.to("tpu")), attend(*operands, mask)
    gradients = [torch.autograd.grad(y.square().sum(), xs) for y, xs in zip(results, (there, operands), strict=True)]
    assert_close((results[0], gradients[0]), (results[1], gradients[1]), check_device=False)
    with torch.autocast("tpu", torch.bfloat16):
        narrow = compiled(*there, mask.to("tpu"))
        assert narrow.dtype == torch.bfloat16 and torch.equal(narrow, attend(*there, mask.to("tpu")))


def check_checkpointing_in_a_graph():
    def loss_of(x, weight):
        return checkpoint(lambda x: (x @ weight).tanh() @ weight, x, use_reentrant=False).sum()

    def compute(device):
        x, weight = (torch.randn(4, 4).to(device).requires_grad_() for _ in range(2))
        loss = (strictly_compiled(loss_of) if device == "tpu" else loss_of)(x, weight)
        return torch.autograd.grad(loss, (x, weight))

    checks.same_on_both(compute)


def check_a_graph_that_reinterprets_bytes():
    compiled = strictly_compiled(lambda x: (x + 1).view(torch.int32) + 1, backend="tpu")
    x = torch.arange(4.0)
    assert_close(compiled(x.to("tpu")).cpu(), (x + 1).view(torch.int32) + 1)


def check_debug_mode_names_the_line():
    def function(x):
        y = x - 2
        return y.log() + 1

    x = torch.ones(3, device="tpu")
    torch.tpu.set("mode", "debug")
    try:
        with pytest.raises(RuntimeError, match=rf"compiling.py:{line_of(function, 'y.log')}\b.*NaN"):
            strictly_compiled(function, backend="tpu")(x)
    finally:
        torch.tpu.set("mode", "strict")


def check_calls_leave_nothing_in_hbm():
    layer = nn.Linear(64, 64).to("tpu")
    x, compiled = torch.ones(8, 64, device="tpu"), strictly_compiled(lambda x: layer(x).tanh().sum(), backend="tpu")
    before = torch.tpu.memory_allocated()
    for _ in range(3):
        compiled(x).backward()
        layer.zero_grad()
        assert torch.tpu.memory_allocated() == before


def check_the_default_backend_is_inductor_elsewhere():
    from unittest import mock

    with mock.patch("torch._inductor.compile_fx.compile_fx", side_effect=lambda graph, *_, **__: graph) as inductor:
        assert strictly_compiled(lambda x: x + 1)(torch.ones(1)).item() == 2
        assert strictly_compiled(lambda x: x + 2)(torch.ones(1, device="tpu")).item() == 3
    assert inductor.call_count == 1


checks.run(globals())
