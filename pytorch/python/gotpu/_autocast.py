"""Autocast. The server's op table says which ops narrow their operands, and which make them f32."""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload

from ._kernels import library, overload_named

_AUTOCAST = torch._C.DispatchKeySet(torch._C.DispatchKey.AutocastPrivateUse1)


def _cast(value: Any, dtype: torch.dtype) -> Any:
    if isinstance(value, Tensor):
        eligible = value.is_floating_point() and value.dtype != torch.float64 and value.device.type == "tpu"
        return value.to(dtype) if eligible else value
    return [_cast(item, dtype) for item in value] if isinstance(value, list) else value


def _call(overload: OpOverload, narrows: bool, *args: Any, **kwargs: Any) -> Any:
    dtype = torch.get_autocast_dtype("tpu") if narrows else torch.float32
    with torch._C._ExcludeDispatchKeyGuard(_AUTOCAST):
        return overload(*(_cast(a, dtype) for a in args), **{name: _cast(a, dtype) for name, a in kwargs.items()})


def register(narrow: Sequence[str], float32: Sequence[str]) -> None:
    for name in [*narrow, *float32]:
        overload = overload_named(name)
        # The table also has a policy for some ops that PyTorch only passes through on the way to one that has it.
        if overload is not None and torch._C._dispatch_has_kernel_for_dispatch_key(overload.name(), "AutocastCPU"):
            library.impl(name, functools.partial(_call, overload, name in narrow), "AutocastPrivateUse1")
