"""Registers a kernel for each op of the server's table, and for those that move or place a tensor's elements.

PyTorch keeps its own kernel for an op that it composes of others before autograd sees it, and for each view.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload

from . import _sites
from ._calls import Op
from ._connection import connection
from ._tensors import CPU_KEY, describe, is_leased, memory_of, new_tensor, place

Kernel = Callable[..., Any]

# These only work out sizes and strides, so the CPU's kernels serve.
VIEWS = """as_strided view unfold _reshape_alias view_as_real view_as_complex is_set_to set_.source_Tensor
    set_.source_Storage set_.source_Storage_storage_offset""".split()
# These are views, though their schemas do not say so.
UNDECLARED_VIEWS = "_unsafe_view unsafe_split.Tensor unsafe_split_with_sizes _assert_tensor_metadata".split()
# PyTorch makes these from empty_strided.
STRIDED_FACTORIES = ["new_empty_strided"]
# PyTorch passes these their operands with lazy conjugations and negations still to be done.
TAKE_LAZY_SIGNS = "clone _to_copy mm bmm addmm addmm_ baddbmm baddbmm_ dot vdot".split()
# These may write to an expanded tensor.
FILLS = ["zero_", "fill_.Scalar", "fill_.Tensor"]

library = torch.library.Library("aten", "IMPL")
# Every kernel, by its overload's name.
kernels: dict[str, Kernel] = {}


def overload_named(name: str) -> OpOverload | None:
    stem, _, variant = name.partition(".")
    return getattr(getattr(torch.ops.aten, stem, None), variant or "default", None)


def name_of(overload: OpOverload) -> str:
    return overload.name().removeprefix("aten::")


def kernel(*names: str) -> Callable[[Kernel], Kernel]:
    """Makes a function the kernel of some overloads, in place of any that the server has."""

    def add(function: Kernel) -> Kernel:
        kernels.update(dict.fromkeys(names, function))
        return function

    return add


def register(table: Sequence[str]) -> None:
    for name in VIEWS:
        kernels[name] = functools.partial(getattr(overload_named(name), "_handle").redispatch_boxed, CPU_KEY)  # noqa: B009
    for name in table:
        overload = overload_named(name)
        if name not in kernels and overload is not None and _needs_kernel(name, overload):
            kernels[name] = remote_kernel(name, overload)
    for name, function in kernels.items():
        if overload_named(name) is not None:
            library.impl(name, function, "PrivateUse1")


def _needs_kernel(name: str, overload: OpOverload) -> bool:
    schema = overload._schema
    aliases = [a.alias_info for a in schema.arguments if a.alias_info is not None]
    return not (
        torch._C._dispatch_has_kernel_for_dispatch_key(overload.name(), "CompositeImplicitAutograd")
        or any(not alias.is_write for alias in aliases)
        or any(a.is_out for a in schema.arguments)
        or torch.Tag.inplace_view in overload.tags
        or name in UNDECLARED_VIEWS + STRIDED_FACTORIES
    )


def remote_kernel(name: str, overload: OpOverload) -> Kernel:
    """Returns a kernel that sends its call, and returns the results in the form that the schema has."""
    op, returns = Op(name, overload), overload._schema.returns
    types = [str(r.type) for r in returns]

    def send(*args: Any, **kwargs: Any) -> Any:
        return op(args, kwargs)[0]

    def send_in_place(*args: Any, **kwargs: Any) -> Any:
        op(args, kwargs)
        return args[0]

    def send_for_several(*args: Any, **kwargs: Any) -> Any:
        results = op(args, kwargs)
        return results if types == ["List[Tensor]"] else tuple(results) or None

    def send_for_number(*args: Any, **kwargs: Any) -> Any:
        return download(op(args, kwargs)[0]).item()

    chosen = send_for_several
    if types == ["Tensor"]:
        chosen = send if returns[0].alias_info is None else send_in_place
    elif types in (["bool"], ["number"], ["int"], ["float"]):
        chosen = send_for_number
    if "device" in op.names:
        return _only_for_this_device(overload, chosen)
    if name in FILLS:
        return _once_for_each_element(chosen)
    return _with_signs_resolved(chosen) if name in TAKE_LAZY_SIGNS else chosen


def _only_for_this_device(overload: OpOverload, send: Kernel) -> Kernel:
    """Leaves it to PyTorch to make a tensor elsewhere that is like one here."""

    def choose(*args: Any, **kwargs: Any) -> Any:
        device, layout = kwargs.get("device"), kwargs.get("layout")
        if device is not None and device.type != "tpu":
            return overload.redispatch(CPU_KEY, *args, **kwargs)
        if layout is not None and layout != torch.strided:
            raise NotImplementedError(f"the tpu device has no tensors of layout {layout}")
        return send(*args, **kwargs)

    return choose


def _once_for_each_element(fill: Kernel) -> Kernel:
    def fill_distinct(self: Tensor, *args: Any) -> Tensor:
        strides, distinct = self.stride(), self
        if 0 in strides:
            dims = [min(size, 1) if stride == 0 else size for size, stride in zip(self.shape, strides, strict=True)]
            distinct = self.as_strided(dims, strides)
        fill(distinct, *args)
        return self

    return fill_distinct


_conjugate, _negate = Op("conj_physical"), Op("neg")


def _resolved(value: Any) -> Any:
    """Does a tensor's lazy conjugation and negation. A call sends the elements as they are stored."""
    if not isinstance(value, Tensor) or value.is_cpu:
        return value
    conjugated, negated = value.is_conj(), value.is_neg()
    if conjugated:
        value = _conjugate([value], {})[0]
    return _negate([value], {})[0] if negated else value


def _with_signs_resolved(send: Kernel) -> Kernel:
    return lambda *args, **kwargs: send(*map(_resolved, args), **kwargs)


def download(tensor: Tensor) -> Tensor:
    """Waits for a tensor's elements, and returns them in a contiguous tensor on the CPU."""
    tensor = _resolved(tensor)
    result = torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu")
    if result.numel() > 0:
        memory_of(result)[:] = connection.fetch("read", {**describe(tensor), "site": _sites.current()})
    return result


_upload = Op("upload", takes_host=True)
_convert = Op("_to_copy", torch.ops.aten._to_copy.default)
_copy = Op("copy_", torch.ops.aten.copy_.default)
_empty = Op("empty.memory_format")


@kernel("_local_scalar_dense")
def _local_scalar_dense(self: Tensor) -> Any:
    return download(self).item()


@kernel("_to_copy")
def _to_copy(self: Tensor, **options: Any) -> Tensor:
    dtype, device = options.get("dtype") or self.dtype, options.get("device") or self.device
    memory_format = options.get("memory_format") or torch.preserve_format
    if options.get("layout") not in (None, torch.strided):
        raise NotImplementedError(f"the tpu device has no tensors of layout {options['layout']}")
    if device.type != "tpu":
        result = torch.empty_like(self, dtype=dtype, device=device, memory_format=memory_format)
        if result.is_cpu and result.is_contiguous() and dtype == self.dtype:
            return download(self).as_strided_(result.shape, result.stride())
        return result if result.is_meta else result.copy_(download(self))
    if self.device.type != "tpu":
        return _upload([self.to("cpu", dtype)], {"memory_format": memory_format})[0]
    return _convert([_resolved(self)], {"dtype": dtype, "memory_format": memory_format})[0]


def _is_whole_storage(tensor: Tensor) -> bool:
    """Reports whether a tensor is the bytes of a storage, as PyTorch makes it to copy that."""
    if tensor.dtype != torch.uint8 or tensor.dim() != 1 or tensor.stride() != (1,):
        return False
    storage = tensor.untyped_storage()
    return len(tensor) == storage.nbytes() and is_leased(storage)


@kernel("copy_")
def copy_(self: Tensor, src: Tensor, non_blocking: bool = False) -> Tensor:
    if self.device.type != "tpu":
        return self.copy_(download(src))
    if src.device.type != "tpu":
        src = _upload([src.to("cpu", self.dtype)], {})[0]
    if self.shape == src.shape and _is_whole_storage(self) and _is_whole_storage(src):
        # Whatever dtype the bytes have on the server, they keep it.
        connection.tell("copy_storage", {"to": self.data_ptr(), "from": src.data_ptr()})
        return self
    src = _resolved(src)
    if self.is_conj():
        src = _conjugate([src], {})[0]
    if self.is_neg():
        src = _negate([src], {})[0]
    _copy([self, src], {})
    return self


@kernel("_copy_from")
def _copy_from(self: Tensor, dst: Tensor, non_blocking: bool = False) -> Tensor:
    return copy_(dst, self)


def extent(dims: Sequence[int], strides: Sequence[int]) -> int:
    """Counts the elements of a storage from a tensor's first to its last."""
    return 0 if 0 in dims else 1 + sum((size - 1) * stride for size, stride in zip(dims, strides, strict=True))


@functools.lru_cache(maxsize=4096)
def _empty_with(strides: tuple[int, ...]) -> Op:
    return Op("empty.memory_format", strides=strides)


@kernel("empty_strided")
def empty_strided(size: list[int], stride: list[int], **options: Any) -> Tensor:
    if len(size) != len(stride) or min([*size, *stride], default=0) < 0:
        raise RuntimeError(f"empty_strided: the sizes {size} and strides {stride} must be as many, and not negative")
    dtype = {"dtype": options.get("dtype") or torch.get_default_dtype()}
    # Without gaps or repeats the server keeps the tensor's shape, which decides its padding in HBM.
    if extent(size, stride) == math.prod(size):
        made = _empty_with(tuple(stride))([size], dtype)[0]
    else:
        made = _empty([[extent(size, stride)]], dtype)[0]
    return place(made, made.untyped_storage(), 0, size, stride)


@kernel("set_")
def set_(self: Tensor) -> Tensor:
    return place(self, new_tensor(0, 0, self.dtype, (0,), (1,)).untyped_storage(), 0, (0,), (1,))


@kernel("resize_")
def resize_(self: Tensor, size: list[int], memory_format: torch.memory_format | None = None) -> Tensor:
    """A tensor that outgrows its storage gets a new one, which its older views do not share."""
    if list(self.shape) == size and memory_format is None:
        return self
    strides = torch.empty(size, device="meta", memory_format=memory_format or torch.contiguous_format).stride()
    storage, offset = self.untyped_storage(), int(self.storage_offset())
    held = storage.nbytes() // self.element_size()
    if math.prod(size) > 0 and offset + math.prod(size) > held:
        grown = empty_strided(size, strides, dtype=self.dtype) if held == offset == 0 else None
        if grown is None:
            grown = empty_strided([offset + math.prod(size)], [1], dtype=self.dtype)
            grown[:held].copy_(self.as_strided([held], [1], 0))
        storage = grown.untyped_storage()
    return place(self, storage, offset, size, strides)
