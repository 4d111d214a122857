"""Ops that PyTorch expects of an accelerator, written in those that the server has."""

import functools
import math
from typing import Any

import torch
from torch import Tensor

from ._calls import Op
from ._kernels import kernel, library

aten = torch.ops.aten

_randint = Op("randint.low", aten.randint.low)
_randperm = Op("randperm", aten.randperm.default)


@kernel("random_.from")
def random_from(self: Tensor, low: int, high: int | None, generator: torch.Generator | None = None) -> Tensor:
    if high is None:  # One past the largest integer up to which the dtype holds them all.
        if self.dtype.is_floating_point:
            high = round(2 / torch.finfo(self.dtype).eps) + 1
        else:
            high = 2 if self.dtype == torch.bool else min(torch.iinfo(self.dtype).max + 1, 2**63 - 1)
    return self.copy_(_randint([low, high, self.shape], {"generator": generator})[0])


@kernel("random_.to")
def random_to(self: Tensor, high: int, generator: torch.Generator | None = None) -> Tensor:
    return random_from(self, 0, high, generator)


@kernel("random_")
def random_(self: Tensor, generator: torch.Generator | None = None) -> Tensor:
    return random_from(self, 0, None, generator)


@kernel("geometric_")
def geometric_(self: Tensor, p: float, generator: torch.Generator | None = None) -> Tensor:
    if not 0 < p < 1:
        raise RuntimeError(f"geometric_ expects p to be in (0, 1), but got p={p}")
    waits = torch.empty(self.shape, dtype=torch.float32, device="tpu").exponential_(generator=generator)
    return self.copy_((waits / -math.log1p(-p)).floor() + 1)


@kernel("randperm.generator_out")
def randperm_out(n: int, *, generator: torch.Generator | None, out: Tensor) -> Tensor:
    return out.resize_(n).copy_(_randperm([n], {"generator": generator})[0])


_conjugate = Op("conj_physical")
_log_cumulative_sum = Op("logcumsumexp")
_running_extremes = {"max": Op("cummax"), "min": Op("cummin")}


@kernel("_conj_physical")
def conj_physical(self: Tensor) -> Tensor:
    return _conjugate([self], {})[0] if self.is_complex() else self.clone()


@kernel("conj_physical.out")
def conj_physical_out(self: Tensor, *, out: Tensor) -> Tensor:
    return out.resize_(self.shape).copy_(conj_physical(self))


@kernel("_logcumsumexp")
def logcumsumexp(self: Tensor, dim: int) -> Tensor:
    return _log_cumulative_sum([self, dim], {})[0]


def _store_running_extreme(which: str, self: Tensor, values: Tensor, indices: Tensor, dim: int) -> None:
    found_values, found_indices = _running_extremes[which]([self, dim], {})
    values.copy_(found_values)
    indices.copy_(found_indices)


kernel("_cummax_helper")(functools.partial(_store_running_extreme, "max"))
kernel("_cummin_helper")(functools.partial(_store_running_extreme, "min"))


def _grid_sampler_backward(forward: Op, cotangent: Tensor, *args: Any) -> tuple[Tensor, ...]:
    """The last argument says which gradients are wanted, and both are given."""
    return tuple(forward(args[:-1], {"cotangent": cotangent}))


for _name in ("grid_sampler_2d", "grid_sampler_3d"):
    kernel(_name + "_backward")(functools.partial(_grid_sampler_backward, Op(_name, gradients=(0, 1))))


@kernel("linalg_solve_triangular")
def solve_triangular(self: Tensor, b: Tensor, *, upper: bool, left: bool = True, unitriangular: bool = False) -> Tensor:
    """Substitutes a row at a time. It has no matrix product, so it is as exact at every precision."""
    if not left:
        return solve_triangular(self.mT, b.mT, upper=not upper, unitriangular=unitriangular).mT
    if min(self.dim(), b.dim()) < 2 or not self.shape[-2] == self.shape[-1] == b.shape[-2] or self.dtype != b.dtype:
        raise RuntimeError(
            f"linalg.solve_triangular: A {self.dtype}{list(self.shape)} does not fit B {b.dtype}{list(b.shape)}"
        )
    size, batch = b.shape[-2], torch.broadcast_shapes(self.shape[:-2], b.shape[:-2])
    others = self.triu(1) if upper else self.tril(-1)
    x = b.expand(*batch, -1, -1).clone(memory_format=torch.contiguous_format)
    if not unitriangular:
        diagonal = self.diagonal(dim1=-2, dim2=-1).unsqueeze(-1)
        others, x = others / diagonal, x / diagonal
    # Each step has the same shapes, so one compile serves them all.
    for i in reversed(range(size)) if upper else range(size):
        x = x.addcmul(others[..., i : i + 1], x[..., i : i + 1, :], value=-1)
    return x


@kernel("embedding_renorm_")
def embedding_renorm_(self: Tensor, indices: Tensor, max_norm: float, norm_type: float) -> Tensor:
    rows = self.index_select(0, indices.flatten())
    norms = torch.linalg.vector_norm(rows, norm_type, dim=1, keepdim=True)
    return self.index_put_([indices.flatten()], torch.where(norms > max_norm, rows * (max_norm / (norms + 1e-7)), rows))


@kernel("_unique")
def unique(self: Tensor, sorted: bool = True, return_inverse: bool = False) -> tuple[Tensor, ...]:
    return aten._unique2(self, sorted, return_inverse)[:2]


@kernel("_batch_norm_with_update")
def batch_norm_with_update(*args: Any) -> tuple[Tensor, ...]:
    *operands, momentum, eps = args
    return *aten.native_batch_norm(*operands, True, momentum, eps), torch.empty(0, dtype=torch.uint8, device="tpu")


@kernel("put_")
def put_(self: Tensor, index: Tensor, source: Tensor, accumulate: bool = False) -> Tensor:
    written = self.flatten().index_put([index.flatten()], source.flatten(), accumulate)
    return self.copy_(written.view(self.shape))


@kernel("_efficientzerotensor")
def zero_tensor(size: list[int], **options: Any) -> Tensor:
    return torch.zeros(size, dtype=options.get("dtype"), device="tpu")


@kernel("_assert_async", "_assert_async.msg")
def assert_async(self: Tensor, message: str = "Expected Tensor with single nonzero value, but got zero") -> None:
    if not self:
        raise RuntimeError(message)


@kernel("record_stream")
def record_stream(self: Tensor, stream: Any) -> None:
    """The device has one queue, so no memory is used again too early."""


@kernel("_amp_foreach_non_finite_check_and_unscale_")
def check_and_unscale(gradients: list[Tensor], found_inf: Tensor, inv_scale: Tensor) -> None:
    for gradient in gradients:
        found_inf.masked_fill_(~gradient.isfinite().all(), 1.0)
        gradient.mul_(inv_scale.reshape(()))


@kernel("_amp_update_scale_")
def update_scale(
    scale: Tensor, successes: Tensor, found_inf: Tensor, growth: float, backoff: float, interval: int
) -> Tensor:
    failed = found_inf.reshape(()) != 0
    grows = ~failed & (successes + 1 == interval)
    grown = scale * growth
    scale.copy_(torch.where(failed, scale * backoff, torch.where(grows & grown.isfinite(), grown, scale)))
    successes.copy_(torch.where(failed | grows, 0, successes + 1))
    return scale


def _unscaled(gradient: Tensor, grad_scale: Tensor | None, maximize: bool) -> Tensor:
    """Returns the gradient that a fused optimiser descends, in f32 at least. It divides the one given by its scale."""
    if grad_scale is not None:
        gradient.div_(grad_scale)
    return -_widened(gradient) if maximize else _widened(gradient)


def _widened(tensor: Tensor) -> Tensor:
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))


def _update(target: Tensor, value: Tensor, found_inf: Tensor | None) -> None:
    target.copy_(value if found_inf is None else torch.where(found_inf != 0, target, value))


def _adam(decoupled: bool, *lists: list[Tensor], lr: Any, beta1: float, beta2: float, **options: Any) -> None:
    decay, found_inf = options["weight_decay"], options.get("found_inf")
    parameters, gradients, means, squares, largest_squares, steps = lists
    for i, parameter in enumerate(parameters):
        weights = _widened(parameter)
        gradient = _unscaled(gradients[i], options.get("grad_scale"), options["maximize"])
        if decay != 0 and decoupled:
            weights = weights * (1 - lr * decay)
        elif decay != 0:
            gradient = gradient.add(weights, alpha=decay)
        mean = _widened(means[i]).lerp(gradient, 1 - beta1)
        square = (_widened(squares[i]) * beta2).addcmul(gradient, gradient, value=1 - beta2)
        _update(means[i], mean, found_inf)
        _update(squares[i], square, found_inf)
        if options["amsgrad"]:
            square = square.maximum(largest_squares[i])
            _update(largest_squares[i], square, found_inf)
        step = steps[i].to(weights.dtype)
        denominator = (square / _bias_correction(beta2, step)).sqrt() + options["eps"]
        _update(parameter, weights - mean / denominator * (lr / _bias_correction(beta1, step)), found_inf)


def _bias_correction(beta: float, step: Tensor) -> Tensor:
    """Returns 1 - beta**step, without the cancellation that f32 would suffer for a beta near 1."""
    return -(step * math.log(beta)).expm1() if beta > 0 else torch.ones_like(step)


@kernel("_fused_adam_", "_fused_adam_.tensor_lr")
def fused_adam(*lists: list[Tensor], **options: Any) -> None:
    _adam(False, *lists, **options)


@kernel("_fused_adamw_", "_fused_adamw_.tensor_lr")
def fused_adamw(*lists: list[Tensor], **options: Any) -> None:
    _adam(True, *lists, **options)


@kernel("_fused_sgd_", "_fused_sgd_.tensor_lr")
def fused_sgd(parameters: list[Tensor], gradients: list[Tensor], velocities: list[Tensor], **options: Any) -> None:
    momentum, found_inf = options["momentum"], options.get("found_inf")
    for i, parameter in enumerate(parameters):
        gradient = _unscaled(gradients[i], options.get("grad_scale"), options["maximize"])
        if options["weight_decay"] != 0:
            gradient = gradient.add(parameter, alpha=options["weight_decay"])
        if velocities:
            velocity = gradient
            if not options["is_first_step"]:
                velocity = (_widened(velocities[i]) * momentum).add(gradient, alpha=1 - options["dampening"])
            _update(velocities[i], velocity, found_inf)
            gradient = gradient.add(velocity, alpha=momentum) if options["nesterov"] else velocity
        _update(parameter, parameter - gradient * options["lr"], found_inf)


def _biased(gates: Tensor, bias: Tensor | None) -> Tensor:
    return gates if bias is None else gates + bias


def lstm_cell(
    from_input: Tensor, from_hidden: Tensor, cell: Tensor, input_bias: Any = None, hidden_bias: Any = None
) -> tuple[Tensor, Tensor, Tensor]:
    gates = _biased(from_input, input_bias) + _biased(from_hidden, hidden_bias)
    admit, forget, candidate, emit = gates.chunk(4, 1)
    cell = forget.sigmoid() * cell + admit.sigmoid() * candidate.tanh()
    return emit.sigmoid() * cell.tanh(), cell, gates


def gru_cell(
    from_input: Tensor, from_hidden: Tensor, hidden: Tensor, input_bias: Any = None, hidden_bias: Any = None
) -> tuple[Tensor, Tensor]:
    input_reset, input_keep, input_new = _biased(from_input, input_bias).chunk(3, 1)
    hidden_reset, hidden_keep, hidden_new = _biased(from_hidden, hidden_bias).chunk(3, 1)
    new = (input_new + (input_reset + hidden_reset).sigmoid() * hidden_new).tanh()
    return (hidden - new) * (input_keep + hidden_keep).sigmoid() + new, new


def can_share_identity(self: Tensor, other: Tensor) -> bool:
    """Lets `parameter.data = ...` cross between the CPU and the device, so that `Module.to` keeps tied weights tied."""
    return (
        all(
            t.layout == torch.strided and t.device.type in ("cpu", "tpu") and not t.is_quantized and not t.is_nested
            for t in (self, other)
        )
        and len({torch._C._dispatch_keys(t).has(torch._C.DispatchKey.Python) for t in (self, other)}) == 1
    )


def register() -> None:
    """Registers the ops that autograd is to see through."""
    for name, function in {
        "_thnn_fused_lstm_cell": lstm_cell,
        "_thnn_fused_gru_cell": gru_cell,
        # PyTorch has a decomposition of each of these, and none of its backward op.
        "multi_margin_loss": torch._decomp.decomposition_table[aten.multi_margin_loss.default],
        "multilabel_margin_loss_forward": torch._decomp.decomposition_table[
            aten.multilabel_margin_loss_forward.default
        ],
        "_has_compatible_shallow_copy_type": can_share_identity,
    }.items():
        for key in ("AutogradPrivateUse1", "PrivateUse1"):
            library.impl(name, function, key)
