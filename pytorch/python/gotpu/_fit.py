"""Runs a script for `gotpu fit`, as rank 0 of all its ranks, and stops it after a few steps. See pytorch/fit.go."""

import collections
import multiprocessing
import os
import runpy
import sys
import traceback
from collections.abc import Iterator
from typing import Any, NoReturn

import torch
import torch.distributed as dist
from torch import Tensor
from torch.optim.optimizer import register_optimizer_step_post_hook

from . import _backend, _distributed, _overlay, _sandbox, _variables
from ._connection import connection
from ._tensors import dtype_name

# The server's errEndless.
ENDLESS = "gotpu fit has seen enough ops"
# A gather of more elements has no values that the script could read, so nothing is copied for it.
MAX_GATHERED = 1 << 16

# The first to step comes first, and its steps are the script's. The search for variables does not look into a deque.
_optimisers: collections.deque[torch.optim.Optimizer] = collections.deque()
_notes: list[str] = []
_ranks = 0


def main() -> None:
    """Takes a scratch folder, the number of devices, and then the script's path and its own arguments."""
    _, scratch, devices, *sys.argv = sys.argv
    if not getattr(sys.flags, "safe_path", False):
        sys.path[0] = os.path.dirname(os.path.realpath(sys.argv[0]))
    os.dup2(2, 1)  # since the report has the standard output to itself
    if not _sandbox.restrict(scratch, _overlay.caches()):
        _notes.append("This system has no Landlock, so only the files that Python itself opens were protected.")
    _sandbox.refuse_to_export(_has_stood_in)
    _overlay.install(scratch, _has_stood_in)
    _stand_for_every_rank(int(devices))
    _backend.start()
    register_optimizer_step_post_hook(_after_step)
    try:
        runpy.run_path(sys.argv[0], run_name="__main__")
    except SystemExit as stop:
        if stop.code not in (None, 0):
            raise
    except _sandbox.Refused as refusal:
        _notes.append(f"The script was stopped early: {refusal}.")
    except Exception as error:
        if ENDLESS not in str(error):
            _fail(error)
        _notes.append("The script was stopped, since it ran half a million ops without an optimiser's step.")
    _finish()


def _has_stood_in() -> bool:
    """A forked process, such as a DataLoader's, cannot ask. It reads nothing from the device either."""
    return connection.is_open and bool(connection.ask("has_stood_in"))


def _fail(error: Exception) -> NoReturn:
    """Prints the traceback from the script's own first line."""
    trace = error.__traceback__
    while trace is not None and trace.tb_frame.f_code.co_filename != sys.argv[0]:
        trace = trace.tb_next
    traceback.print_exception(type(error), error, trace)
    _exit(1)


def _after_step(optimiser: torch.optim.Optimizer, *_: Any) -> None:
    if not torch.compiler.is_compiling():
        _count_step(optimiser)


def _count_step(optimiser: torch.optim.Optimizer) -> None:
    if not any(p.device.type == "tpu" for group in optimiser.param_groups for p in group["params"]):
        return
    if not any(optimiser is known for known in _optimisers):
        _optimisers.append(optimiser)
    _variables.look()
    if optimiser is _optimisers[0] and connection.ask("fit_step"):
        _finish()


def _finish() -> NoReturn:
    models = [model for reference in _variables._models.values() if (model := reference()) is not None]
    stepped = [p for optimiser in _optimisers for group in optimiser.param_groups for p in group["params"]]
    parameters = {id(p): p for p in [*(p for model in models for p in model.parameters()), *stepped]}
    dtypes: collections.Counter[str] = collections.Counter()
    for parameter in parameters.values():
        dtypes[dtype_name(parameter.dtype)] += parameter.numel()
    description = " and ".join(dict.fromkeys(map(_type_name, models))) or "a PyTorch script"
    if _optimisers:
        description += " under " + " and ".join(dict.fromkeys(type(o).__name__ for o in _optimisers))
    summary = {
        "description": description,
        "parameters": dtypes.total(),
        "trained_parameters": sum(p.numel() for p in stepped if p.requires_grad),
        "dtypes": [name for name, _ in dtypes.most_common()],
        "spared": _overlay.spared(),
        "notes": _notes,
        "ranks": _ranks,
    }
    connection.ask("fit_summary", summary)
    _exit(0)


def _type_name(model: torch.nn.Module) -> str:
    """Looks through the wrappers of torch.compile and DDP, and the subclass that FSDP2 makes."""
    inner = model._modules.get("_orig_mod") or model._modules.get("module")
    return type(model).__name__.removeprefix("FSDP") if inner is None else _type_name(inner)


def _exit(status: int) -> NoReturn:
    """Runs none of the script's `finally` blocks and exit handlers, which is where it would save its work."""
    for child in multiprocessing.active_children():
        child.kill()
    sys.stdout.flush()
    sys.stderr.flush()
    with connection.lock:
        connection.tell("goodbye", status != 0)
        connection.flush()
        os._exit(status)


def _stand_for_every_rank(devices: int) -> None:
    """Has every process group be one that opens no socket, whatever backend and address the script names."""
    for name in ("RANK", "LOCAL_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE"):
        os.environ.pop(name, None)
    if devices > 1:
        os.environ.update(RANK="0", LOCAL_RANK="0", WORLD_SIZE=str(devices), LOCAL_WORLD_SIZE=str(devices))
        os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT="0")
    c10d = dist.distributed_c10d
    make_group = c10d._new_process_group_helper

    def rendezvous(url: str, rank: int = -1, world_size: int = -1, **_: Any) -> Iterator[tuple[Any, int, int]]:
        global _ranks
        if devices > 1 and world_size not in (-1, devices):
            raise ValueError(f"the script asks for {world_size} ranks, and gotpu fit was given {devices} devices")
        _ranks = max(world_size, devices)
        yield dist.HashStore(), 0, _ranks

    def make_lone_group(size: int, rank: int, ranks: Any, backend: Any, *rest: Any, **options: Any) -> Any:
        options.update(backend_options=None, device_id=None)
        return make_group(size, rank, ranks, dist.Backend(_distributed.BACKEND), *rest, **options)

    def create_backend(group: Any, options: Any) -> Any:
        return torch._C._distributed_c10d.FakeProcessGroup._create_internal(group.group_rank, group.group_size)

    def spawn(function: Any, args: tuple[Any, ...] = (), *_: Any, **__: Any) -> None:
        function(0, *args)

    dist.Backend._plugins[_distributed.BACKEND.upper()] = dist.Backend._BackendPlugin(create_backend, True)
    vars(c10d).update(rendezvous=rendezvous, _new_process_group_helper=make_lone_group)
    vars(torch.multiprocessing).update(spawn=spawn)
    _distributed.stand_in = _exchange_alone


def _exchange_alone(kind: str, written: list[Tensor], read: list[Tensor]) -> None:
    """Takes every rank to hold what this one does. That gives a gather its result, and leaves the others in doubt."""
    is_followed = all(0 < t.numel() <= MAX_GATHERED and not t.is_floating_point() for t in written)
    if kind == "all-gather" and len(read) == 1 and is_followed:
        part = read[0].detach().flatten()
        for tensor in written:
            tensor.data.copy_(part.repeat(tensor.numel() // len(part)).view(tensor.shape))
    elif kind != "broadcast":
        connection.tell("doubt", [tensor.data_ptr() for tensor in written])


if __name__ == "__main__":
    main()
