"""The state of the device's random numbers: a seed, and a count of the ops that have drawn.

Each such op tells the server where its numbers start, so reading or restoring the state never waits.
"""

import itertools
import struct

import torch
from torch import Tensor

# An op may draw several keys, so the ops start this far apart in the server's count of draws.
DRAWS_PER_OP = 1 << 16
_STATE = struct.Struct("<QQ")

_seed = 0
_ops = itertools.count()


def set_seed(seed: int, ops: int = 0) -> None:
    global _seed, _ops
    _seed, _ops = seed % 2**64, itertools.count(ops)


def seed() -> int:
    return _seed


def get_state() -> Tensor:
    ops = next(_ops)
    set_seed(_seed, ops)
    return torch.tensor(list(_STATE.pack(_seed, ops)), dtype=torch.uint8, device="cpu")


def set_state(state: Tensor) -> None:
    if state.dtype != torch.uint8 or state.shape != (_STATE.size,):
        raise RuntimeError(f"the state must be {_STATE.size} bytes from torch.tpu.get_rng_state()")
    set_seed(*_STATE.unpack(bytes(state.tolist())))


def draw(generator: torch.Generator | None = None) -> tuple[int, int]:
    """Returns the two words with which an op's numbers start. A generator of the CPU's gives a seed of its own."""
    if generator is not None:
        return int(torch.empty((), dtype=torch.int64, device="cpu").random_(generator=generator)), 0
    return _seed - (_seed >> 63 << 64), next(_ops) * DRAWS_PER_OP
