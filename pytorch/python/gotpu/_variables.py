"""Tells the server which tensors the script's variables lead to, so that reports can name them.

Looking takes time, so it is done when a model first runs, after an optimiser's step at most once a second, when HBM
runs out, and at exit. Names change no launch.
"""

import itertools
import sys
import time
import weakref
from collections.abc import Iterator
from types import FrameType
from typing import Any

import torch
from torch import Tensor, nn

from . import _tensors
from ._connection import connection

# How far the search goes into a variable, and how many items it takes from a list or a dictionary.
MAX_DEPTH = 4
MAX_ITEMS = 256
SECONDS_BETWEEN_LOOKS = 1.0

# The models that have run and the optimisers that have stepped. They may be in no variable that is in sight.
_models: dict[str, weakref.ref[nn.Module]] = {}
_optimisers: weakref.WeakSet[torch.optim.Optimizer] = weakref.WeakSet()
_last_look = 0.0


def _locals_of(frame: FrameType) -> dict[str, Any]:
    names = frame.f_locals
    copied = dict(names)
    # Before Python 3.13 a function's f_locals is a copy that the frame keeps, and that would keep its tensors alive.
    # Three references mean that the function has not taken it with locals().
    if type(names) is dict and frame.f_code.co_flags & 1 and sys.getrefcount(names) == 3 and frame.f_trace is None:
        names.clear()
    return copied


def _in_sight(frame: FrameType | None) -> dict[str, Any]:
    """Returns the main module's variables, and then those of the script's own functions that are running."""
    frames = []
    while frame is not None:
        file = frame.f_code.co_filename
        if "-packages" not in file and frame.f_globals.get("__package__") not in ("gotpu", "importlib"):
            frames.append(frame)
        frame = frame.f_back
    found = dict(vars(sys.modules["__main__"]))
    for frame in reversed(frames):
        for name, value in _locals_of(frame).items():
            found.setdefault(name, value)
    return {name: value for name, value in found.items() if isinstance(name, str) and not name.startswith("_")}


def name_model(model: nn.Module, call: FrameType) -> str:
    """Returns the name of a module that no other has called: that of its variable, or else of its type."""
    named = (name for name, value in _in_sight(call).items() if value is model and name != "self")
    name = next(named, type(model).__name__)
    if next(model.parameters(), None) is not None:
        _models[name] = weakref.ref(model)
        look()
    return name


def _is_on_device(value: Any) -> bool:
    return type(value) in (Tensor, nn.Parameter) and value.device.type == "tpu" and torch._C._has_storage(value)


def _tensors_in(value: Any, path: str, depth: int) -> Iterator[tuple[str, Tensor, str]]:
    """Yields the path and the role of each tensor that a value leads to. It runs none of the script's code."""
    kind = type(value)
    items: Any = ()
    if issubclass(kind, Tensor):
        local = getattr(value, "_local_tensor", value)  # a DTensor's shard
        if _is_on_device(local):
            yield path, local, "parameter" if isinstance(value, nn.Parameter) else ""
            if value.is_leaf and value.grad is not None:
                yield from _tensors_in(value.grad, path + ".grad", depth)
    elif issubclass(kind, nn.Module) and "_parameters" in vars(value):
        items = itertools.chain(nn.Module.named_parameters(value), nn.Module.named_buffers(value))
    elif issubclass(kind, torch.optim.Optimizer) and "state" in vars(value):
        parameters = (p for group in value.param_groups for p in group["params"])
        for index, parameter in enumerate(parameters):
            for found, tensor, _ in _tensors_in(value.state.get(parameter), f"{path}.state.{index}", 1):
                yield found, tensor, "optimiser"
    elif depth > 0 and issubclass(kind, dict):
        items = ((key, item) for key, item in itertools.islice(dict.items(value), MAX_ITEMS) if type(key) in (str, int))
    elif depth > 0 and issubclass(kind, (list, tuple)):
        items = enumerate(itertools.islice((list if issubclass(kind, list) else tuple).__iter__(value), MAX_ITEMS))
    for key, item in list(items):
        yield from _tensors_in(item, f"{path}.{key}", depth - 1)


def look() -> None:
    """Sends the tensors that variables lead to now."""
    global _last_look
    found = _in_sight(sys._getframe(1))
    known = {id(value) for value in found.values()}
    unseen = [(name, reference()) for name, reference in _models.items()]
    for name, value in [*unseen, *((type(o).__name__, o) for o in _optimisers)]:
        if value is not None and id(value) not in known:
            found.setdefault(name, value)
    variables = []
    # Models come first, since a storage takes the first path that leads to it.
    with torch._C.DisableTorchFunction():
        for name, value in sorted(found.items(), key=lambda item: not issubclass(type(item[1]), nn.Module)):
            tensors = [
                {**_tensors.describe(tensor), "path": path, "role": role}
                for path, tensor, role in _tensors_in(value, name, MAX_DEPTH)
                if tensor.numel() > 0
            ]
            if tensors:
                variables.append({"name": name, "tensors": tensors})
    connection.tell("variables", variables)
    _last_look = time.monotonic()


def before_step(optimiser: torch.optim.Optimizer) -> bool:
    """Tells the server whose gradients an optimiser's are. Returns whether it has any on the device."""
    parameters = (p for group in optimiser.param_groups for p in group["params"] if p.grad is not None)
    pairs = [(getattr(p, "_local_tensor", p), getattr(p.grad, "_local_tensor", p.grad)) for p in parameters]
    addresses = [(p.data_ptr(), g.data_ptr()) for p, g in pairs if _is_on_device(p) and _is_on_device(g)]
    if addresses:
        connection.tell("gradients", addresses)
    return bool(addresses)


def after_step(optimiser: torch.optim.Optimizer) -> None:
    if optimiser not in _optimisers or time.monotonic() - _last_look >= SECONDS_BETWEEN_LOOKS:
        _optimisers.add(optimiser)
        look()
