"""Writes widened.pt2 and lists.pt2, which have what PyTorch 2.15 adds to the format: python export_widened.py

It needs PyTorch 2.15 or later. widened.pt2 holds PyTorch's own results too, as buffers.
"""

import re
from pathlib import Path

import torch
from torch import nn

E8M0 = torch.float8_e8m0fnu
INTEGERS = torch.tensor([-1, 0, 70_000, -(2**31), 2**31 - 1], dtype=torch.int32)
FLOATS = torch.tensor([0.0, -3.0, 1.499, 1.5, 2.0**-127, 1.1 * 2.0**-127, 3e38, torch.inf, torch.nan])


class Widened(nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("integers", INTEGERS)
        self.register_buffer("floats", FLOATS)
        self.register_buffer("bytes", torch.arange(256).to(torch.uint8))
        self.register_buffer("u16", INTEGERS.to(torch.uint16))
        self.register_buffer("u32", INTEGERS.to(torch.uint32))
        self.register_buffer("u64", torch.tensor([[1, 2**40], [3, 2**62]], dtype=torch.uint64).t())
        self.register_buffer("scales", self.bytes.clone().view(E8M0))

    def forward(self, x: torch.Tensor) -> dict[str, torch.Tensor]:
        return {
            "scaled": self.scales[120:130].float() * x,
            "scale_bytes": self.scales.view(torch.uint8),
            "decoded": self.bytes.view(E8M0).float(),
            "rounded": self.floats.to(E8M0).view(torch.uint8),
            "cast16": self.integers.to(torch.uint16).long(),
            "cast32": self.integers.to(torch.uint32),
            "unsigned": self.integers.view(torch.uint32).double(),
            "signed": self.u32.view(torch.int32),
            "product16": self.u16 * self.u16,
            "product32": (self.u32 * self.u32) ^ self.u32,
            "in_place": self.u32.clone().mul_(3),
            "copied": self.u32.long().add_(1) - self.u32.long(),
            "doubled64": (self.u64[0] * 2).double(),
        }


@torch.library.custom_op(
    "sample::weigh",
    mutates_args=(),
    schema="(Tensor[][] xs, float[][] weights) -> Tensor",
)
def weigh(xs: list[list[torch.Tensor]], weights: list[list[float]]) -> torch.Tensor:
    return xs[0][0] * weights[0][0]


weigh.register_fake(lambda xs, weights: torch.empty_like(xs[0][0]))


class Lists(nn.Module):  # type: ignore[misc]
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return weigh([[x], [x, x]], [[0.5], [1.0, 2.0]])


def save(model: nn.Module, name: str) -> None:
    program = torch.export.export(model, (torch.tensor(3.0),))
    for node in program.graph.nodes:
        node.meta.pop("from_node", None)
        if trace := node.meta.get("stack_trace"):
            node.meta["stack_trace"] = re.sub(r'File "[^"]*/', 'File "', trace)
    torch.export.save(program, Path(__file__).with_name(name))


widened = Widened()
for key, result in widened(torch.tensor(3.0)).items():
    widened.register_buffer(f"want_{key}", result.double() if result.is_floating_point() else result.long())
save(widened, "widened.pt2")
save(Lists(), "lists.pt2")
