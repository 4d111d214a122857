"""What becomes of an op that has no kernel. It never goes to the CPU.

An `out=` or in-place form runs the plain op and copies its result. Another op is made of those that the device has,
if PyTorch knows how. Any other is an error that names it.
"""

import functools
import threading
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload

from ._kernels import Kernel, kernels, name_of

TENSOR_OPTIONS = ("dtype", "layout", "device", "pin_memory")


class _Decomposing(threading.local):
    """The ops that this thread is in the middle of making from others."""

    def __init__(self) -> None:
        self.ops: set[OpOverload] = set()


_decomposing = _Decomposing()


def run(op: OpOverload, *args: Any, **kwargs: Any) -> Any:
    return _stand_in(op)(*args, **kwargs)


@functools.cache
def _stand_in(op: OpOverload) -> Kernel:
    if name_of(op) in kernels:
        return kernels[name_of(op)]
    outs = [a.name for a in op._schema.arguments if a.is_out]
    plain = next(_plain_forms(op), None)
    if plain is not None and outs:
        return _through_out(plain, outs)
    if plain is not None:
        return lambda self, *args, **kwargs: _store(self, _stand_in(plain)(self, *args, **kwargs))
    return functools.partial(_decompose, op)


def _inputs(op: OpOverload, but: tuple[str, ...] = ()) -> list[tuple[str, str]]:
    return [(a.name, str(a.type)) for a in op._schema.arguments if not a.is_out and a.name not in but]


def _plain_forms(op: OpOverload) -> Iterator[OpOverload]:
    """Yields the overloads that take what an `out=` or in-place one does, and write nothing."""
    stem = name_of(op).partition(".")[0]
    if op.namespace != "aten" or not op._schema.is_mutable:
        return
    if stem.startswith("__i"):  # as __ilshift__
        stem = "__" + stem.removeprefix("__i")
    elif stem.endswith("_") and not stem.endswith("__"):
        stem = stem.removesuffix("_")
    packet = getattr(torch.ops.aten, stem, None)
    for ignored in ((), TENSOR_OPTIONS):
        for variant in packet.overloads() if packet else []:
            other = getattr(packet, variant)
            writes_inputs = any(a.alias_info and a.alias_info.is_write for a in other._schema.arguments)
            is_plain = not any(a.is_out for a in other._schema.arguments) and (not writes_inputs or _has_outs(op))
            if is_plain and _inputs(other, ignored) == _inputs(op):
                yield other


def _has_outs(op: OpOverload) -> bool:
    return any(a.is_out for a in op._schema.arguments)


def _through_out(plain: OpOverload, outs: list[str]) -> Kernel:
    takes_dtype = any(a.name == "dtype" and a.kwarg_only for a in plain._schema.arguments)

    def call(*args: Any, **kwargs: Any) -> Any:
        targets = [kwargs.pop(name) for name in outs]
        # A norm's out is real, and as its dtype that would drop the imaginary parts of its operand.
        is_complex = any(isinstance(a, Tensor) and a.is_complex() for a in args)
        if takes_dtype and kwargs.get("dtype") is None and not is_complex:
            kwargs["dtype"] = targets[0].dtype
        results = _stand_in(plain)(*args, **kwargs)
        for target, result in zip(targets, results if len(outs) > 1 else [results], strict=True):
            if isinstance(target, Tensor):
                _store(target.resize_(result.shape), result)
            else:
                for item, item_result in zip(target, result, strict=True):
                    _store(item.resize_(item_result.shape), item_result)
        if len(outs) > 1:
            return tuple(targets)
        return targets[0] if isinstance(targets[0], Tensor) else None

    return call


def _store(target: Tensor, result: Tensor) -> Tensor:
    if target.device != result.device:
        raise RuntimeError(f"Expected out tensor to have device {result.device}, but got {target.device} instead")
    if not torch.can_cast(result.dtype, target.dtype):
        raise RuntimeError(f"result type {result.dtype} can't be cast to the desired output type {target.dtype}")
    if target.shape != result.shape:
        raise RuntimeError(f"output with shape {list(target.shape)} doesn't match the shape {list(result.shape)}")
    return target.copy_(result)


def _decompose(op: OpOverload, *args: Any, **kwargs: Any) -> Any:
    decomposition = torch._decomp.decomposition_table.get(op)
    # Some decompositions only come back to their own op.
    if decomposition is None or op in _decomposing.ops:
        raise NotImplementedError(
            f"the tpu device has no op {op.name()}, and runs nothing on the CPU unasked;"
            " to compute it there, move its operands with .cpu() and its result with .to('tpu')"
        )
    _decomposing.ops.add(op)
    try:
        return decomposition(*args, **kwargs)
    finally:
        _decomposing.ops.discard(op)
