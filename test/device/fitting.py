"""A training script for test_device_fit.py. It logs, evaluates and saves as such scripts do, and would run for long."""

import os
import shutil
import sys
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
import torch.distributed as dist
from nanogpt import GPT
from torch.distributed.fsdp import fully_shard

strategy, width, steps = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
with torch.device("tpu"):
    model = GPT(vocabulary=256, length=128, width=width, heads=4, layers=2)
if strategy != "alone":
    dist.init_process_group("tpu_dist")
if strategy == "ddp":
    model = torch.compile(torch.nn.parallel.DistributedDataParallel(model))
elif strategy == "fsdp":
    for block in model.blocks:
        fully_shard(block)
    fully_shard(model)
optimizer = torch.optim.AdamW(model.parameters())


def save(step, loss):
    with open("log.txt", "a") as log:
        print(step, loss, file=log)
    assert Path("log.txt").read_text().startswith("earlier\n0 ")
    torch.save(model.state_dict(), "last.tmp")
    os.replace("last.pt", "previous.pt")
    os.replace("last.tmp", "last.pt")
    shutil.rmtree("best")
    os.makedirs("best/inner")
    safetensors.torch.save_file({"norm": model.norm.weight}, "best/model.safetensors")
    np.save("norm.npy", model.norm.weight.detach().cpu().numpy())


try:
    for step in range(steps):
        tokens = torch.arange(8 * 129).reshape(8, 129).to("tpu") % 256
        assert (tokens == 3).sum().item() == 5
        loss = model(tokens[:, :-1], tokens[:, 1:])
        assert torch.isfinite(loss) and not loss.isnan()
        loss.backward()
        if strategy == "alone":
            save(step, loss.item())
        optimizer.step()
        optimizer.zero_grad()
        print("step", step)
    print(torch.tpu.max_memory_allocated())
finally:
    print("the script has ended")
