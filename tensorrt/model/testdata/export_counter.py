"""Writes counter.pt2, a sample of each part of the format, and counter-meta.pt2: python export_counter.py"""

import re
from pathlib import Path

import torch
from torch import nn
from torch.export import Dim


class Counter(nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.embed, self.head = nn.Embedding(3, 2), nn.Linear(2, 3, bias=False)
        self.embed.weight = self.head.weight = nn.Parameter(
            torch.tensor([[1.0, 2], [3, 4], [5, 6]])
        )
        self.other = nn.Parameter(torch.ones(3, 2))
        self.register_buffer("seen", torch.tensor(0))
        self.shift = torch.tensor([10.0, 20, 30])

    def forward(
        self, ids: torch.Tensor, sign: torch.Tensor, scale: int = 1
    ) -> dict[str, object]:
        with torch.no_grad():
            self.seen += ids.shape[0]
        logits = self.head(self.embed(ids)) * scale + self.shift
        signed = torch.cond(sign > 0, lambda x: x + 1, lambda x: -x, (self.other,))
        return {"logits": logits, "signed": signed, "half": ids.shape[0] // 2}


for device, name in [("cpu", "counter.pt2"), ("meta", "counter-meta.pt2")]:
    with torch.device(device):
        example = (torch.tensor([0, 1, 2]), torch.tensor(1.0), 2)
        program = torch.export.export(
            Counter(), example, dynamic_shapes=({0: Dim("n", max=8)}, None, None)
        )
    for module in program.graph_module.modules():
        for node in module.graph.nodes:
            if trace := node.meta.get("stack_trace"):
                node.meta["stack_trace"] = re.sub(
                    r'File "[^"]*?(torch/[^"]*|[^"/]*)"', r'File "\1"', trace
                )
    torch.export.save(program, Path(__file__).with_name(name))
