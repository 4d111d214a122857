"""%numerics gives the statistics that PyTorch's hooks do, for the same model, weights and data."""

import json
import subprocess

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from torch import nn

STEPS = 3


class Block(nn.Module):
    """nn.TransformerBlock, whose parts PyTorch's own layer would not all call as modules."""

    def __init__(self):
        super().__init__()
        self.self_attn = nn.MultiheadAttention(16, 2, batch_first=True)
        self.linear1, self.linear2 = nn.Linear(16, 32), nn.Linear(32, 16)
        self.norm1, self.norm2 = nn.LayerNorm(16), nn.LayerNorm(16)

    def forward(self, x):
        normed = self.norm1(x)
        x = x + self.self_attn(normed, normed, normed, need_weights=False)[0]
        return x + self.linear2(nn.functional.gelu(self.linear1(self.norm2(x))))


MODELS = {
    "transformer": (
        lambda: nn.Sequential(nn.Embedding(10, 16), Block(), Block(), nn.Flatten(), nn.Linear(96, 10)),
        "nn.NewEmbedding(10, 16), nn.NewTransformerBlock(16, 2, 32), nn.NewTransformerBlock(16, 2, 32), "
        "nn.Flatten{}, nn.NewLinear(96, 10)",
        lambda: torch.randint(10, [8, 6]),
    ),
    "convolutional": (
        lambda: nn.Sequential(
            nn.Conv2d(1, 4, 3), nn.ReLU(), nn.BatchNorm2d(4), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(36, 10)
        ),
        "nn.NewConv2d(1, 4, 3), nn.ReLU{}, nn.NewBatchNorm(4), nn.MaxPool2d{Size: 2}, "
        "nn.Flatten{}, nn.NewLinear(36, 10)",
        lambda: torch.randn(8, 1, 8, 8),
    ),
}

PORTED = """
net := nn.Sequential{%s}
state, _ := checkpoint.Load("state.safetensors")
err := nn.LoadStateDict(net, state)
"""

EXPORTED = 'net, err := model.LoadExported("model.pt2")'

CELL = """
%s
if err != nil { panic(err) }
batch, _ := checkpoint.Load("batch.safetensors")
opt := optim.NewSGD(nn.Parameters(net), 0.1)
opt.Momentum = 0.9
%%numerics on 1
for range %d {
    opt.ZeroGrad()
    nn.CrossEntropy(net.Forward(batch["x"]), batch["y"]).Backward()
    opt.Step()
}
%%numerics --json
"""


def statistics(tensors):
    x = torch.cat([t.detach().flatten() for t in tensors]).double()
    return [x.square().mean().sqrt().item(), x.abs().max().item(), (x == 0).double().mean().item()]


def weights_read(path, module, exported):
    """PyTorch's attention never calls its out_proj, and reads those weights itself. An export shows that."""
    if exported and path.endswith("out_proj"):
        return []
    return list(module.parameters(recurse=exported and isinstance(module, nn.MultiheadAttention)))


def in_pytorch(model, x, y, exported):
    """Returns each step's RMS, largest value and share of zeros, by module and quantity; and the losses."""
    found, losses, outputs = {}, [], {}

    def keep(module, _, output):
        outputs[module] = output[0] if isinstance(output, tuple) else output
        outputs[module].retain_grad()

    for module in model.modules():
        module.register_forward_hook(keep)
    optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)
    for _ in range(STEPS):
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(x), y)
        loss.backward()
        before = {p: p.detach().clone() for p in model.parameters()}
        optimizer.step()
        losses.append(loss.item())
        for path, module in model.named_modules(prefix="net"):
            own, measured = weights_read(path, module, exported), {}
            if module in outputs:
                measured |= {"activations": [outputs[module]], "gradients": [outputs[module].grad]}
            if own:
                measured |= {"weights": [before[p] for p in own], "weight_gradients": [p.grad for p in own]}
                measured |= {"updates": [p - before[p] for p in own]}
            for quantity, tensors in measured.items():
                found.setdefault((path, quantity), []).append(statistics(tensors))
    return found, losses


@pytest.mark.parametrize(("mode", "exported"), [("strict", False), ("fuse", False), ("fuse", True)])
@pytest.mark.parametrize("name", MODELS)
def test_statistics_are_pytorchs(gotpu, tmp_path, name, mode, exported):
    torch.manual_seed(0)
    make, layers, inputs = MODELS[name]
    model, x, y = make(), inputs(), torch.randint(10, [8])
    save_file(model.state_dict(), tmp_path / "state.safetensors")
    save_file({"x": x, "y": y}, tmp_path / "batch.safetensors")
    if exported:
        torch.export.save(torch.export.export(model, (x,)), tmp_path / "model.pt2")
    cell = CELL % (EXPORTED if exported else PORTED % layers, STEPS)
    command = [gotpu, "--mode", mode, "--precision", "highest"]
    done = subprocess.run(command, input=cell, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    report = json.loads(done.stdout.splitlines()[-1])
    want, losses = in_pytorch(model, x, y, exported)

    assert report["faults"] == []
    np.testing.assert_allclose(report["loss"]["values"], losses, rtol=1e-4)
    modules = {m["module"]: m for m in report["modules"]}
    assert {path for path, _ in want} >= {f"net.{i}" for i in range(len(model))}
    for (path, quantity), steps in want.items():
        got, (rms, largest, zeros) = modules[path][quantity], np.transpose(steps)
        where = f"the {quantity} of {path}"
        np.testing.assert_allclose([got["rms"], got["largest"]], [rms, largest], rtol=1e-4, err_msg=where)
        assert got["non_finite"] == [0] * STEPS, where
        # The gradient of a key's bias is nothing but rounding, which may or may not leave a zero.
        np.testing.assert_allclose(got["zeros"], zeros, atol=0.02 if "attn" in path else 1e-5, err_msg=where)
