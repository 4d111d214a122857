"""Tensors that have sizes, strides and an address, and no memory. pytorch/storages.go says what an address means."""

import ctypes
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ._connection import Lease, connection

ADDRESS_BITS = 40
DEVICE = torch.device("tpu", 0)
# A CPU kernel that touches no element serves this device too.
CPU_KEY = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)

_storage_at = torch._C._construct_storage_from_data_pointer
_blank_tensor = torch._C._acc.create_empty_tensor
_set_storage = torch.ops.aten.set_.source_Storage_storage_offset._handle.redispatch_boxed


def new_tensor(number: int, nbytes: int, dtype: torch.dtype, dims: Sequence[int], strides: Sequence[int]) -> Tensor:
    """Returns a tensor that is all of the server's storage of some number, which is 0 if it is empty."""
    storage = _storage_at(number << ADDRESS_BITS, DEVICE, nbytes)
    if number:
        lease = connection.leases[number] = Lease(storage, connection.expired.append)
        lease.number = number
    tensor = _blank_tensor((0,), dtype)
    _set_storage(CPU_KEY, tensor, storage, 0, dims, strides)
    return tensor


def is_leased(storage: torch.UntypedStorage) -> bool:
    """Reports whether a storage is all of one of the server's. A slice of one is not."""
    lease = connection.leases.get(storage.data_ptr() >> ADDRESS_BITS)
    return lease is not None and lease() is storage


def place(tensor: Tensor, storage: torch.UntypedStorage, offset: int, dims: Sequence[int], strides: Any) -> Tensor:
    """Makes a tensor a view of a storage."""
    _set_storage(CPU_KEY, tensor, storage, offset, dims, strides)
    return tensor


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def describe_type(tensor: Tensor) -> dict[str, Any]:
    """Returns the JSON of the server's tensorType."""
    return {"dtype": dtype_name(tensor.dtype), "dims": tensor.shape, "strides": tensor.stride()}


def describe(tensor: Tensor) -> dict[str, Any]:
    """Returns the JSON by which a request names a tensor on the device."""
    return {**describe_type(tensor), "address": tensor.data_ptr()}


def memory_of(tensor: Tensor) -> memoryview:
    """Returns the bytes of a contiguous CPU tensor, which must outlive them."""
    if tensor.numel() == 0:
        return memoryview(bytearray())
    return memoryview((ctypes.c_char * tensor.nbytes).from_address(tensor.data_ptr())).cast("B")
