"""PyTorch prints what docs/extending.md says that its examples do. interp's tests run the examples themselves."""

import re

import pytest
import torch
from torch import nn

from conftest import ROOT


class Round(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x.round()

    @staticmethod
    def backward(ctx, grad):
        return grad * (ctx.saved_tensors[0].abs() <= 2)


def custom_gradient():
    w = torch.tensor([0.75, -1.75, 2.25], requires_grad=True)
    rounded = Round.apply(w)
    rounded.square().sum().backward()
    return [rounded, w.grad]


def hooks():
    net, activations = nn.Sequential(nn.Linear(2, 2, bias=False), nn.ReLU()), {}
    net[0].weight.data = torch.tensor([[1, -2], [0.5, 1]])
    for path, module in net.named_modules():
        module.register_forward_hook(lambda _, __, output, path=path: activations.update({path: output}))
    net[0].weight.register_hook(lambda grad: grad.clamp(-2, 2))
    net(torch.tensor([1.0, 3.0])).sum().backward()
    return [activations["0"], activations["1"], net[0].weight.grad]


class Center(nn.Module):
    def __init__(self, size):
        super().__init__()
        self.scale, self.mean = nn.Parameter(torch.full([size], 2.0)), nn.Buffer(torch.zeros(size))

    def forward(self, x):
        if not self.training:
            return (x - self.mean) * self.scale
        self.mean.lerp_(x.mean(0), 0.5)
        return (x - x.mean(0)) * self.scale


def layer():
    centered, batch = nn.Sequential(Center(1)), torch.tensor([[2.0], [6.0]])
    return [centered(batch), centered.eval()(batch)]


class Lion(torch.optim.Optimizer):
    @torch.no_grad()
    def step(self):
        for group in self.param_groups:
            for p in group["params"]:
                mean = self.state[p].setdefault("exp_avg", torch.zeros_like(p))
                p.mul_(1 - group["lr"] * group["weight_decay"])
                p.add_((0.9 * mean + 0.1 * p.grad).sign(), alpha=-group["lr"])
                mean.mul_(0.99).add_(p.grad, alpha=0.01)


def optimiser():
    x = torch.zeros(3, requires_grad=True)
    opt = Lion([x], {"lr": 0.2, "weight_decay": 0.1})
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(opt, 20)
    for _ in range(20):
        opt.zero_grad()
        nn.functional.mse_loss(x, torch.tensor([0.3, -1, 5])).backward()
        opt.step()
        schedule.step()
    return [x]


EXAMPLES = [custom_gradient, hooks, layer, optimiser]
OUTPUTS = re.findall(r"```text\n(.*?)```", (ROOT / "docs/extending.md").read_text(), re.DOTALL)


@pytest.mark.parametrize(("example", "output"), list(zip(EXAMPLES, OUTPUTS, strict=True)))
def test_the_page_shows_what_pytorch_gives(example, output):
    shown = [[float(number) for number in row.split()] for row in re.findall(r"\[(.*?)\]", output)]
    assert shown == [pytest.approx(t.flatten().tolist(), abs=5e-5) for t in example()]
