"""Closes the ways by which PyTorch would reach a storage's bytes through its address, which is not a real one.

A Python backend has no allocator, so this also makes new storages, from tensors.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import UntypedStorage

from ._connection import connection
from ._tensors import is_leased

_Base = torch._C.StorageBase
# The attribute of a storage that has been resized to less than it was made with.
_SIZE = "_tpu_nbytes"


def _is_here(storage: UntypedStorage) -> bool:
    return storage.device.type == "tpu"


def _new(cls: type[UntypedStorage], *args: Any, **kwargs: Any) -> Any:
    device = kwargs.get("device")
    if device is None or torch.device(device).type != "tpu":
        return _Base.__new__(cls, *args, **kwargs)
    on_host = _Base.__new__(UntypedStorage, *args) if args and not isinstance(args[0], int) else None
    size = len(on_host) if on_host is not None else args[0] if args else kwargs.get("size", 0)
    storage = torch.empty(size, dtype=torch.uint8, device="tpu").untyped_storage()
    return storage if on_host is None else storage.copy_(on_host)


def _nbytes(self: UntypedStorage) -> int:
    return vars(self).get(_SIZE, _Base.nbytes(self))


def _resize(self: UntypedStorage, size: int) -> UntypedStorage:
    """Frees the storage's memory or takes it again, as FSDP does. Its address and its views stay."""
    whole = _Base.nbytes(self)
    if size == _nbytes(self):
        return self
    if size not in (0, whole) or not is_leased(self):
        raise RuntimeError(f"a storage on the tpu device can be resized only to 0, and back to its {whole} bytes")
    connection.tell("resize_storage", {"address": self.data_ptr(), "bytes": size})
    setattr(self, _SIZE, size)
    return self


def _write_file(self: UntypedStorage, *args: Any) -> None:
    self.cpu()._write_file(*args)


def _set_from_file(self: UntypedStorage, *args: Any) -> UntypedStorage:
    return self.copy_(UntypedStorage(self.nbytes())._set_from_file(*args))


def _byteswap(self: UntypedStorage, *args: Any) -> None:
    on_host = self.cpu()
    on_host._byteswap(*args)
    self.copy_(on_host)


def _refuse_sharing(self: UntypedStorage, *args: Any, **kwargs: Any) -> None:
    raise RuntimeError("a tensor on the tpu device cannot be shared with another process; send its .cpu() copy")


def _override(name: str, here: Callable[..., Any]) -> None:
    elsewhere = getattr(UntypedStorage, name)

    def method(self: UntypedStorage, *args: Any, **kwargs: Any) -> Any:
        return (here if _is_here(self) else elsewhere)(self, *args, **kwargs)

    method.__name__, method.__doc__ = name, elsewhere.__doc__
    setattr(UntypedStorage, name, method)


def register() -> None:
    UntypedStorage.__new__ = staticmethod(_new)
    _override("new", lambda self: UntypedStorage(device="tpu"))
    _override("nbytes", _nbytes)
    _override("resize_", _resize)
    _override("_write_file", _write_file)
    _override("_set_from_file", _set_from_file)
    _override("_byteswap", _byteswap)
    # As for CUDA, there is nothing to do until the tensor is sent.
    _override("share_memory_", lambda self, *args, **kwargs: self)
    for name in ("_share_fd_cpu_", "_share_filename_cpu_", "_share_cuda_"):
        _override(name, _refuse_sharing)
