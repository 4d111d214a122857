"""Fills in what PyTorch asks of the machine's accelerator, and a Python backend has no hook for."""

import warnings
from typing import Any

import torch
from torch import Tensor

from . import tpu


def _pin_memory(self: Tensor, device: Any = None) -> Tensor:
    """Every copy goes through a pipe, so no memory on the host is better placed than any other."""
    return self.clone()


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
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # that these replace kernels
        host_ops.impl("_pin_memory", _pin_memory, "CPU")
        host_ops.impl("is_pinned", lambda self, device=None: False, "CPU")
