"""Ops that reach the server whole, and whose gradients the server gives.

PyTorch would break attention into products and a softmax, and save every score. For the other ops here it would call
backward ops that only its own kernels have, or use a formula that magnifies rounding.
"""

import functools
from typing import Any

import torch
from torch import Tensor, nn
from torch._ops import OpOverload

from . import _attention, _random
from ._calls import Op
from ._kernels import library, name_of, overload_named

WHOLE_OPS = """scaled_dot_product_attention grid_sampler cdist pdist ctc_loss.IntList ctc_loss.Tensor embedding_bag
    embedding_bag.padding_idx logcumsumexp""".split()


@functools.cache
def _forward_op(overload: OpOverload) -> Op:
    return Op(name_of(overload), overload)


@functools.cache
def _gradient_op(overload: OpOverload, places: tuple[int, ...]) -> Op:
    return Op(name_of(overload), overload, gradients=places)


class WholeOp(torch.autograd.Function):
    """Saves only an op's arguments. Its first result has a gradient, for which the server runs the op again."""

    @staticmethod
    def forward(ctx: Any, overload: OpOverload, kwargs: dict[str, Any], *args: Any) -> tuple[Tensor, ...]:
        op = _forward_op(overload)
        ctx.overload, ctx.kwargs, ctx.random = overload, kwargs, _random.draw() if op.seeded else ()
        ctx.others = [None if isinstance(a, Tensor) else a for a in args]
        ctx.save_for_backward(*(a if isinstance(a, Tensor) else None for a in args))
        results = op(args, kwargs, ctx.random)
        ctx.mark_non_differentiable(*results[1:])
        return tuple(results)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, cotangent: Tensor, *_: Tensor) -> tuple[Tensor | None, ...]:
        args = [other if saved is None else saved for saved, other in zip(ctx.saved_tensors, ctx.others, strict=True)]
        places = tuple(place for place, needed in enumerate(ctx.needs_input_grad[2:]) if needed)
        results = _gradient_op(ctx.overload, places)(args, {**ctx.kwargs, "cotangent": cotangent}, ctx.random)
        gradients = dict(zip(places, results, strict=True))
        return None, None, *map(gradients.get, range(len(args)))


def _call_whole(overload: OpOverload, *args: Any, **kwargs: Any) -> Any:
    tensors = [a for a in args if isinstance(a, Tensor)]
    # A subclass, such as a tracer's tensor or a DTensor, must see ops that it knows.
    if any(type(t) not in (Tensor, nn.Parameter) and torch._C._dispatch_keys(t).has(_PYTHON) for t in tensors):
        traced = _attention.trace(*args, **kwargs) if name_of(overload) == "scaled_dot_product_attention" else None
        return overload.decompose(*args, **kwargs) if traced is None else traced
    if torch._C._are_functorch_transforms_active():
        return overload.decompose(*args, **kwargs)
    if name_of(overload).startswith("ctc_loss"):  # whose targets and lengths may be on the CPU
        args = tuple(a.to("tpu") if isinstance(a, Tensor) else a for a in args)
    results = WholeOp.apply(overload, kwargs, *args)
    return results[0] if len(results) == 1 else results


_PYTHON = torch._C.DispatchKey.Python


def register() -> None:
    for name in WHOLE_OPS:
        for key in ("AutogradPrivateUse1", "PrivateUse1"):
            library.impl(name, functools.partial(_call_whole, overload_named(name)), key, allow_override=True)
