"""Gives a script under `gotpu fit` a scratch copy of each path that it changes, so that the real one stays as it is.

The script sees its own changes, and they go when it ends. Python's functions of paths are wrapped to that end, and the
savers of PyTorch and safetensors, which open their files in native code. _sandbox.py stops what else might write.
"""

import builtins
import functools
import importlib.util
import io
import os
import shutil
import tempfile
import threading
from collections.abc import Callable
from typing import Any

import torch

MAX_SPARED = 100
WRITE_FLAGS = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC | os.O_APPEND


def caches() -> list[str]:
    """Returns the folders of downloads, which the script may really change until it has read a stand-in value."""
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    usual = {"HF_HOME": os.path.join(home, "huggingface"), "TORCH_HOME": os.path.join(home, "torch")}
    named = [os.environ.get(name) or usual.get(name) for name in (*usual, "HF_HUB_CACHE", "HF_DATASETS_CACHE")]
    return [os.path.realpath(folder) for folder in named if folder and os.path.isdir(folder)]


def _is_within(path: str, folders: Any) -> bool:
    return any(path == folder or path.startswith(folder + os.sep) for folder in folders)


class _Overlay(threading.local):
    """Its class holds the state. While `busy` is set on a thread, the wrapped functions there are the plain ones."""

    busy = False
    root = ""
    unguarded: list[str] = []
    caches: list[str] = []
    has_stood_in: Callable[[], bool]
    # The real paths that the script has changed, in order, and those that it has removed or moved away.
    changed: dict[str, None] = {}
    removed: set[str] = set()

    def real(self, path: Any, dir_fd: int | None = None) -> str | None:
        """Returns the whole path, but for a link at its end. It is None for a descriptor, and for what is unguarded."""
        if not isinstance(path, (str, bytes, os.PathLike)):
            return None
        path = os.fsdecode(path)
        if dir_fd is not None:
            path = os.path.join(os.path.realpath(f"/dev/fd/{dir_fd}"), path)
        folder, name = os.path.split(os.path.abspath(path))
        whole = os.path.join(os.path.realpath(folder), name)
        if _is_within(whole, [self.root]):  # as after a change of folder
            return whole.removeprefix(self.root) or os.sep
        return None if _is_within(whole, self.unguarded) else whole

    def seen(self, real: str) -> str:
        """Returns where the script finds a path: at its scratch copy if it has one, and otherwise where it is."""
        copy = self.root + real
        is_replaced = os.path.lexists(copy) and not (os.path.isdir(copy) and os.path.isdir(real))
        return copy if is_replaced or _is_within(real, self.removed) else real

    def is_free(self, real: str) -> bool:
        return _is_within(real, self.caches) and self.seen(real) == real and not type(self).has_stood_in()

    def writable(self, real: str, keeps_content: bool) -> str:
        """Returns a path's scratch copy. Its folder exists if the script sees the real one's."""
        copy, seen = self.root + real, self.seen(real)
        if not _is_within(os.path.realpath(copy), [self.root]):  # through a link that the script has made
            return self.writable(os.path.realpath(copy), keeps_content)
        if os.path.isdir(self.seen(os.path.dirname(real))):
            os.makedirs(os.path.dirname(copy), exist_ok=True)
        if seen == real and os.path.isdir(real):
            os.makedirs(copy, exist_ok=True)
        elif seen == real and os.path.exists(real):
            shutil.copyfile(real if keeps_content else os.devnull, copy)
        self.changed[real] = None
        return copy

    def remove(self, real: str) -> None:
        os.lstat(self.seen(real))  # which raises if there is no such path
        copy = self.root + real
        if os.path.isdir(copy) and not os.path.islink(copy):
            shutil.rmtree(copy)
        elif os.path.lexists(copy):
            os.remove(copy)
        self.changed[real] = None
        self.removed.add(real)


_overlay = _Overlay()


def spared() -> list[str]:
    """Lists the paths that the script has changed, but for those inside another."""
    paths = [path for path in _overlay.changed if os.path.dirname(path) not in _overlay.changed]
    return [os.path.relpath(path) if _is_within(path, [os.getcwd()]) else path for path in paths[:MAX_SPARED]]


def _wrap(owner: Any, name: str, divert: Callable[..., Any], place: int = 0, keyword: str = "path") -> None:
    """Has a function call `divert` with itself, the real path that one of its arguments names, and the others."""
    plain = getattr(owner, name)

    @functools.wraps(plain)
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        if keyword in kwargs and len(args) == place:
            args = (*args, kwargs.pop(keyword))
        if _overlay.busy or len(args) <= place:
            return plain(*args, **kwargs)
        _overlay.busy = True
        try:
            real = _overlay.real(args[place], kwargs.get("dir_fd", kwargs.get("src_dir_fd")))
            path = None if real is None else divert(real, *args[:place], *args[place + 1 :], **kwargs)
        finally:
            _overlay.busy = False
        if path is _DONE:
            return None
        if path is not None:
            args = (*args[:place], path, *args[place + 1 :])
        return plain(*args, **kwargs)

    setattr(owner, name, wrapped)


# Each of the functions below returns the path to use instead, None to keep the script's, or _DONE to do no more.
_DONE = object()


def _for_reading(real: str, *_: Any, **__: Any) -> str | None:
    seen = _overlay.seen(real)
    return None if seen == real else seen


def _for_writing(real: str, *_: Any, keeps_content: bool = True, **__: Any) -> str | None:
    return None if _overlay.is_free(real) else _overlay.writable(real, keeps_content)


def _for_open(real: str, mode: str = "r", *_: Any, **__: Any) -> str | None:
    if not set(mode) & set("wax+"):
        return _for_reading(real)
    return _for_writing(real, keeps_content="w" not in mode)


def _for_os_open(real: str, flags: int, *_: Any, **__: Any) -> str | None:
    return _for_writing(real, keeps_content=not flags & os.O_TRUNC) if flags & WRITE_FLAGS else _for_reading(real)


def _for_making(real: str, *_: Any, **__: Any) -> str | None:
    """A path that is there already is left to raise FileExistsError."""
    return _for_reading(real) if os.path.lexists(_overlay.seen(real)) else _for_writing(real)


def _for_removing(real: str, *_: Any, **__: Any) -> Any:
    if _overlay.is_free(real):
        return None
    _overlay.remove(real)
    return _DONE


def _for_removing_tree(real: str, *_: Any, **__: Any) -> Any:
    return _for_removing(real) if os.path.isdir(_overlay.seen(real)) else _for_reading(real)


def _wrap_rename(name: str) -> None:
    plain = getattr(os, name)

    @functools.wraps(plain)
    def rename(src: Any, dst: Any, *, src_dir_fd: int | None = None, dst_dir_fd: int | None = None) -> None:
        was_busy, _overlay.busy = _overlay.busy, True
        try:
            source, target = _overlay.real(src, src_dir_fd), _overlay.real(dst, dst_dir_fd)
            guards_source, guards_target = (
                real is not None and not _overlay.is_free(real) for real in (source, target)
            )
            if source is not None and guards_source:
                if os.path.isdir(source) and _overlay.seen(source) == source:
                    shutil.copytree(source, _overlay.root + source, dirs_exist_ok=True, copy_function=_copy_if_new)
                is_own_link = os.path.islink(_overlay.root + source)
                src = _overlay.root + source if is_own_link else _overlay.writable(source, keeps_content=True)
            if target is not None and guards_target:
                dst = _overlay.writable(target, keeps_content=False)
            plain(src, dst, src_dir_fd=src_dir_fd, dst_dir_fd=dst_dir_fd)
            if source is not None and guards_source:
                _overlay.removed.add(source)
        finally:
            _overlay.busy = was_busy

    setattr(os, name, rename)


def _copy_if_new(source: str, target: str) -> None:
    if not os.path.lexists(target):
        shutil.copyfile(source, target)


def _wrap_saver(owner: Any, name: str, keyword: str) -> None:
    """A saver leaves the device's tensors out, since their stand-ins could fill the disk."""
    _wrap(owner, name, lambda real, *_, **__: _for_writing(real, keeps_content=False), place=1, keyword=keyword)
    save = getattr(owner, name)

    @functools.wraps(save)
    def save_without_values(state: Any, *args: Any, **kwargs: Any) -> Any:
        leaves = torch.utils._pytree.tree_leaves(state)
        tensors = [t for leaf in leaves for t in (leaf.parameters() if isinstance(leaf, torch.nn.Module) else [leaf])]
        is_here = any(isinstance(t, torch.Tensor) and t.device.type == "tpu" for t in tensors)
        return save({} if is_here else state, *args, **kwargs)

    setattr(owner, name, save_without_values)


def install(scratch: str, has_stood_in: Callable[[], bool]) -> None:
    scratch = os.path.realpath(scratch)
    _Overlay.root, _Overlay.unguarded = os.path.join(scratch, "files"), [scratch, "/dev", "/proc"]
    _Overlay.caches, _Overlay.has_stood_in = caches(), has_stood_in
    os.environ["TMPDIR"] = tempfile.tempdir = os.path.join(scratch, "tmp")
    os.mkdir(tempfile.tempdir)

    _wrap_saver(torch, "save", "f")
    if importlib.util.find_spec("safetensors") is not None:
        _wrap_saver(importlib.import_module("safetensors.torch"), "save_file", "filename")
    for owner in (builtins, io):
        _wrap(owner, "open", _for_open, keyword="file")
    _wrap(os, "open", _for_os_open)
    for name in ("stat", "lstat", "access", "listdir", "scandir", "readlink", "chdir"):
        _wrap(os, name, _for_reading)
    for name in ("chmod", "utime", "truncate"):
        _wrap(os, name, _for_writing)
    _wrap(os, "mkdir", _for_making)
    _wrap(os, "symlink", _for_making, place=1, keyword="dst")
    # A hard link would let a write reach the real file.
    os.link = lambda src, dst, **_: shutil.copyfile(src, dst)
    for name in ("remove", "unlink", "rmdir"):
        _wrap(os, name, _for_removing)
    _wrap(shutil, "rmtree", _for_removing_tree)
    for name in ("rename", "replace"):
        _wrap_rename(name)
