"""Models that start from PyTorch's weights follow its losses. gotpu's side is trainer/main.go, interpreted."""

import itertools
import json
import os
import subprocess

import numpy as np
import pytest
import torch
from torch import nn
from torch.optim import lr_scheduler

from conftest import ROOT


class Transformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.tokens, self.positions = nn.Embedding(17, 32), nn.Parameter(torch.randn(16, 32) / 10)
        options = {"dropout": 0, "activation": "gelu", "batch_first": True, "norm_first": True}
        self.blocks = nn.ModuleList(nn.TransformerEncoderLayer(32, 4, 64, **options) for _ in range(2))
        self.norm, self.head = nn.RMSNorm(32), nn.Linear(32, 17)
        self.tokens.weight = self.head.weight

    def forward(self, x):
        x = self.tokens(x) + self.positions
        for block in self.blocks:
            x = block(x, nn.Transformer.generate_square_subsequent_mask(16), is_causal=True)
        return self.head(self.norm(x)).transpose(1, 2)


def cnn():
    return nn.Sequential(
        *(nn.Conv2d(1, 8, 3, padding=1, bias=False), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(8, 16, 3, padding=1, groups=2), nn.GroupNorm(4, 16), nn.SiLU()),
        *(nn.ConvTranspose2d(16, 8, 2, stride=2), nn.GELU(), nn.AvgPool2d(2), nn.AdaptiveAvgPool2d(3)),
        *(nn.Flatten(), nn.Linear(72, 10)),
    )


def mlp():
    return nn.Sequential(nn.Flatten(), nn.Linear(64, 16), nn.LayerNorm(16), nn.Sigmoid(), nn.Linear(16, 10))


def bags():
    return nn.Sequential(nn.EmbeddingBag(1000, 8, sparse=True), nn.Linear(8, 10))


MODELS = {"bags": bags, "cnn": cnn, "mlp": mlp, "transformer": Transformer}
OPTIMIZERS = {
    "sgd": lambda p: torch.optim.SGD(p, 0.1),
    "momentum": lambda p: torch.optim.SGD(p, 0.1, momentum=0.9, weight_decay=0.01),
    "nesterov": lambda p: torch.optim.SGD(p, 0.1, momentum=0.9, weight_decay=0.01, nesterov=True),
    "adagrad": lambda p: torch.optim.Adagrad(p, 0.1),
    "adafactor": lambda p: torch.optim.Adafactor(p, 0.3, weight_decay=0.01),
    "adam": lambda p: torch.optim.Adam(p, 3e-3, betas=(0.4, 0.999), weight_decay=0.01),
    "adamw": lambda p: torch.optim.AdamW(p, 3e-3),
}


def warm_cosine(o, steps):
    parts = [lr_scheduler.LinearLR(o, 0.1, total_iters=9), lr_scheduler.CosineAnnealingLR(o, steps - 10, 3e-4)]
    return lr_scheduler.SequentialLR(o, parts, [10])


SCHEDULES = {
    "": lambda o, _: lr_scheduler.StepLR(o, 1, 1.0),
    "cosine": warm_cosine,
    "linear": lambda o, _: lr_scheduler.LinearLR(o, 1, 0.2, 20),
    "step": lambda o, _: lr_scheduler.StepLR(o, 7, 0.5),
}


def dataset(model):
    if model == "transformer":  # each sequence counts in a step of its own
        tokens = (torch.randint(17, [160, 1]) + torch.randint(1, 4, [160, 1]) * torch.arange(17)) % 17
        return tokens[:, :-1], tokens[:, 1:]
    if model == "bags":
        indices = torch.randint(100, [150, 5]) ** 2 // 10
        return indices, indices[:, 0] % 10
    rows = torch.from_numpy(np.loadtxt(ROOT / "notebooks/digits.csv", delimiter=",", skiprows=1, max_rows=150))
    return rows[:, :64].float().reshape(-1, 1, 8, 8) / 16, rows[:, 64].long()


def array(t):
    return {"Shape": list(t.shape), "Values": t.flatten().tolist(), "Whole": not t.is_floating_point()}


def in_pytorch(job):
    """Adds the initial state and the data to a job, and returns what the trainer should."""
    torch.manual_seed(0)
    model, (inputs, targets) = MODELS[job["Model"]](), dataset(job["Model"])
    job |= {"State": {name: array(t) for name, t in model.state_dict().items()}, "Batch": 32}
    job |= {"Inputs": array(inputs), "Targets": array(targets)}
    optimizer = OPTIMIZERS[job["Optimizer"]](model.parameters())
    schedule, losses, rates = SCHEDULES[job["Schedule"]](optimizer, job["Steps"]), [], []
    for x, y in itertools.islice(itertools.cycle(zip(inputs.split(32), targets.split(32), strict=True)), job["Steps"]):
        with torch.autocast("cpu", enabled=job.get("Autocast", False)):
            loss = nn.functional.cross_entropy(model(x), y)
        optimizer.zero_grad()
        loss.backward()
        if job["Clip"] > 0:
            nn.utils.clip_grad_norm_(model.parameters(), job["Clip"])
        elif job["Clip"] < 0:
            nn.utils.clip_grad_value_(model.parameters(), -job["Clip"])
        rates += schedule.get_last_lr()
        optimizer.step()
        schedule.step()
        losses.append(loss.item())
    state = {name: array(t) for name, t in model.state_dict().items()}
    return {"Losses": losses, "Rates": rates, "State": state, "Evaluated": array(model.eval()(inputs))}


def in_gotpu(gotpu, folder, job, mode, precision="highest"):
    (folder / "job.json").write_text(json.dumps(job))
    command = [gotpu, "run", "--mode", mode, "--precision", precision, ROOT / "test/trainer/main.go"]
    done = subprocess.run(command, env={**os.environ, "TRAINER_JOB": folder / "job.json"}, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    return json.loads(done.stdout)


def apart(got, want):
    """Returns the greatest relative difference."""
    return np.max(np.abs(np.array(got) / np.array(want) - 1))


def assert_follows(got, want):
    assert apart(got["Rates"], want["Rates"]) < 1e-9
    assert apart(got["Losses"], want["Losses"]) < 1e-4
    assert {name: a["Shape"] for name, a in got["State"].items()} == {n: a["Shape"] for n, a in want["State"].items()}
    np.testing.assert_allclose(got["Evaluated"]["Values"], want["Evaluated"]["Values"], atol=1e-3)


@pytest.mark.parametrize("model", ["cnn", "transformer"])
def test_100_steps_of_adamw(gotpu, tmp_path, model):
    job = {"Model": model, "Optimizer": "adamw", "Schedule": "cosine", "Steps": 100, "Clip": 1.0}
    want = in_pytorch(job)
    assert want["Losses"][-1] < want["Losses"][0] / 2
    strict, debug, fused = (in_gotpu(gotpu, tmp_path, job, mode) for mode in ("strict", "debug", "fuse"))
    print(f"{model}: {want['Losses'][0]:.3f} to {want['Losses'][-1]:.3f}, {apart(fused['Losses'], want['Losses']):.1e}")
    assert_follows(fused, want)
    assert strict == debug == fused


@pytest.mark.parametrize("model", ["cnn", "transformer"])
def test_autocast(gotpu, tmp_path, model):
    job = {"Model": model, "Optimizer": "adamw", "Schedule": "", "Steps": 30, "Clip": 1.0, "Autocast": True}
    want = in_pytorch(job)
    assert apart(in_gotpu(gotpu, tmp_path, job, "fuse", "medium")["Losses"], want["Losses"]) < 1.6e-2


@pytest.mark.parametrize(
    ("optimizer", "schedule", "clip"),
    [("sgd", "", 0), ("momentum", "step", -0.01), ("nesterov", "linear", 0.1), ("adam", "step", 0)],
)
def test_optimisers(gotpu, tmp_path, optimizer, schedule, clip):
    job = {"Model": "mlp", "Optimizer": optimizer, "Schedule": schedule, "Steps": 30, "Clip": clip}
    want = in_pytorch(job)
    assert_follows(in_gotpu(gotpu, tmp_path, job, "strict"), want)


@pytest.mark.parametrize(
    ("model", "optimizer", "passes"), [("mlp", "adafactor", 3), ("bags", "adagrad", 2), ("bags", "sgd", 1)]
)
@pytest.mark.filterwarnings("ignore:Sparse invariant checks")
def test_accumulating_and_sparse_gradients(gotpu, tmp_path, model, optimizer, passes):
    """PyTorch takes each batch in one pass."""
    job = {"Model": model, "Optimizer": optimizer, "Schedule": "linear", "Steps": 30, "Clip": 0, "Passes": passes}
    want = in_pytorch(job)
    assert_follows(in_gotpu(gotpu, tmp_path, job, "fuse"), want)
