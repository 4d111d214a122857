"""Fills in what PyTorch asks of the machine's accelerator, and a Python backend has no hook for."""

import sys
import warnings
from typing import Any

import torch
from torch import Tensor
from torch.utils._foreach_utils import _get_foreach_kernels_supported_devices

from . import tpu


def _pin_memory(self: Tensor, device: Any = None) -> Tensor:
    """Every copy goes through a pipe, so no memory on the host is better placed than any other."""
    return self.clone()


class _GeneratorHere(torch._C.Generator):
    """A generator for the tpu device. It is one of the CPU's, from which each op takes a seed."""

    @property
    def device(self) -> torch.device:
        return torch.device("tpu", 0)

    def __reduce__(self) -> tuple[Any, ...]:
        return _GeneratorHere, (), *super().__reduce__()[2:]


class _AnyGenerator(type(torch._C.Generator)):  # type: ignore[misc]
    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, torch._C.Generator) if cls is Generator else super().__instancecheck__(instance)


class Generator(torch._C.Generator, metaclass=_AnyGenerator):
    """Takes the place of torch.Generator, and makes PyTorch's own for every other device."""

    def __new__(cls, device: Any = "cpu") -> Any:
        if cls is not Generator:
            return super().__new__(cls, device)
        is_here = device is not None and torch.device(device).type == "tpu"
        return _GeneratorHere() if is_here else torch._C.Generator(device)


def register(host_ops: torch.library.Library) -> None:
    functions = {
        "_accelerator_synchronizeDevice": lambda index: tpu.synchronize(),
        "_accelerator_isAllocatorInitialized": tpu.is_initialized,
        "_accelerator_emptyCache": tpu.empty_cache,
        "_accelerator_getDeviceStats": lambda index: tpu.memory_stats_as_nested_dict(),
        "_accelerator_getMemoryInfo": lambda index: tpu.mem_get_info(),
        "_accelerator_resetPeakStats": lambda index: tpu.reset_peak_memory_stats(),
        "_accelerator_resetAccumulatedStats": lambda index: None,
    }
    for name, function in functions.items():
        setattr(torch._C, name, function)
    # An optimiser's foreach form makes a pass over all the parameters for each op, and its plain loop is what fuses.
    vars(sys.modules["torch.optim.optimizer"])["_get_foreach_kernels_supported_devices"] = lambda: [
        name for name in _get_foreach_kernels_supported_devices() if name != "tpu"
    ]
    torch.Generator = Generator
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # that these replace kernels
        host_ops.impl("_pin_memory", _pin_memory, "CPU")
        host_ops.impl("is_pinned", lambda self, device=None: False, "CPU")
