"""Attention as one op of torch.compile's graphs, and its gradient as another. Eager code takes _gradients.py's way."""

from typing import Any

import torch
from torch import Tensor

from ._calls import Op

_ATTENTION = torch.ops.aten.scaled_dot_product_attention.default
_attend = Op("scaled_dot_product_attention", _ATTENTION)
_pull_back = Op("scaled_dot_product_attention", _ATTENTION, gradients=(0, 1, 2))

_library = torch.library.Library("gotpu", "DEF")
_ARGUMENTS = "Tensor query, Tensor key, Tensor value, Tensor? mask, bool is_causal, float? scale, bool enable_gqa"
_library.define(f"attention({_ARGUMENTS}) -> Tensor")
_library.define(f"attention_backward(Tensor cotangent, {_ARGUMENTS}) -> (Tensor, Tensor, Tensor)")


def _call(op: Op, arguments: tuple[Any, ...], **keywords: Any) -> list[Any]:
    *tensors, is_causal, scale, enable_gqa = arguments
    return op([*tensors, 0.0, is_causal], {"scale": scale, "enable_gqa": enable_gqa, **keywords}, (0, 0))


def _forward(*arguments: Any) -> Any:
    return _call(_attend, arguments)[0]


def _backward(cotangent: Tensor, *arguments: Any) -> Any:
    return tuple(_call(_pull_back, arguments, cotangent=cotangent))


def _forward_shape(query: Tensor, key: Tensor, value: Tensor, *_: Any) -> Tensor:
    """A result of the query's shape lies as that does."""
    if value.shape[-1] == query.shape[-1]:
        return torch.empty_like(query)
    return query.new_empty((*query.shape[:-1], value.shape[-1]))


def _backward_shapes(cotangent: Tensor, *arguments: Any) -> tuple[Tensor, ...]:
    return tuple(operand.new_empty(operand.shape) for operand in arguments[:3])


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:4])
    ctx.options = inputs[4:]


def _gradients(ctx: Any, cotangent: Tensor) -> tuple[Tensor | None, ...]:
    return (*torch.ops.gotpu.attention_backward(cotangent, *ctx.saved_tensors, *ctx.options), None, None, None, None)


_library.impl("attention", _forward, "PrivateUse1")
_library.impl("attention_backward", _backward, "PrivateUse1")
torch.library.register_fake("gotpu::attention", _forward_shape, lib=_library)
torch.library.register_fake("gotpu::attention_backward", _backward_shapes, lib=_library)
torch.library.register_autograd("gotpu::attention", _gradients, setup_context=_save, lib=_library)


def trace(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor | None:
    """Returns attention of traced tensors as one op, or None if that has to be made of its parts.

    The op has no dropout, which its gradient would have to draw again, and gives a mask no gradient.
    """
    from torch._subclasses.fake_tensor import FakeTensor
    from torch._subclasses.functional_tensor import FunctionalTensor

    if not all(isinstance(t, (FakeTensor, FunctionalTensor)) for t in (query, key, value)):
        return None
    if dropout_p != 0 or attn_mask is not None and attn_mask.requires_grad or torch.compiler.is_exporting():
        return None
    batch = slice(-3 if enable_gqa else -2)
    if not query.shape[batch] == key.shape[batch] == value.shape[batch]:
        return None
    return torch.ops.gotpu.attention(query, key, value, attn_mask, is_causal, scale, enable_gqa)
