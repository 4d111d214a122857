"""Finds the lines and the module that are calling an op, and numbers them for the server.

A site has every line on the stack but those of PyTorch, Python's own library and this package. So a line of the
script stands for all that it has run, in a library such as transformers too.
"""

import linecache
import os
import sys
import sysconfig
import weakref
from collections.abc import Iterator
from types import CodeType, FrameType
from typing import Any

import torch
from torch import nn

from . import _variables
from ._connection import connection

# What the code of a frame is.
HIDDEN, SHOWN, MODULE_CALL = range(3)
MAX_REMEMBERED = 1 << 16
MAX_SOURCE_CHARACTERS = 1 << 20

_hidden_folders = tuple(os.path.dirname(file) + os.sep for file in (torch.__file__, __file__))
_library_folder = sysconfig.get_path("stdlib") + os.sep
_module_call = nn.Module._wrapped_call_impl.__code__

# These two are by a code's id. The second keeps the code alive, so that no other gets that id.
_kinds: dict[int, int] = {}
_codes: dict[int, CodeType] = {}
# A site's number and its module, by where each frame stands and the module's id.
_by_frames: dict[tuple[int, ...], tuple[int, weakref.ref[nn.Module] | None]] = {}
_by_content: dict[tuple[Any, ...], int] = {}
# What reports call each file, by its path.
_file_names: dict[str, str] = {}
# A module's path and the types along it, by its id, as the server's event.Site has them.
_module_paths: dict[int, tuple[weakref.ref[nn.Module], str, str]] = {}

# Autograd numbers its nodes in order. This ring has the site of each of the latest.
_NODE_MASK = (1 << 18) - 1
_node_sites = [0] * (_NODE_MASK + 1)
_next_node = 0
_peek_node_number = torch._C._autograd._get_sequence_nr
_running_node = torch._C._current_autograd_node


def current() -> int:
    """Returns the number of the caller's site."""
    frame: FrameType | None = sys._getframe(1)
    places: list[int] = []
    module = None
    while frame is not None:
        code = id(frame.f_code)
        kind = _kinds.get(code)
        if kind is None:
            kind = _classify(frame.f_code)
        if kind == SHOWN:
            places += (code, frame.f_lasti)
        elif kind == MODULE_CALL and module is None:
            module = frame.f_locals["self"]
        frame = frame.f_back
    key = (*places, id(module))
    known = _by_frames.get(key)
    if known is None or known[1] is not None and known[1]() is not module:
        if len(_by_frames) >= MAX_REMEMBERED or len(_codes) >= MAX_REMEMBERED:
            _forget()
            return current()
        known = _by_frames[key] = _describe(sys._getframe(1)), None if module is None else weakref.ref(module)
    return known[0]


def for_call() -> tuple[int, int, bool]:
    """Returns a call's site; that of the op whose gradient it computes, or 0; and whether autograd has recorded it."""
    global _next_node
    site = current()
    made, tracked = _peek_node_number(), False
    if made != _next_node:
        # Views make nodes and no calls, so theirs go with the op that follows them.
        for number in range(max(_next_node, made - 64), made):
            _node_sites[number & _NODE_MASK] = site
        _next_node, tracked = made, True
    node = _running_node()
    if node is None:
        return site, 0, tracked
    # The node that adds to a leaf's gradient has no number of its own.
    number = node._sequence_nr()
    return site, (_node_sites[number & _NODE_MASK] if number < made and not tracked else 0) or site, tracked


def is_hidden(file: str) -> bool:
    in_library = file.startswith(_library_folder) and "-packages" + os.sep not in file
    return in_library or file.startswith(_hidden_folders) or file.startswith(("<frozen ", "<eval_with_key>"))


def _classify(code: CodeType) -> int:
    if code is _module_call:
        kind = MODULE_CALL
    elif is_hidden(code.co_filename):
        kind = HIDDEN
    else:
        kind = SHOWN
    _kinds[id(code)], _codes[id(code)] = kind, code
    return kind


def _forget() -> None:
    _by_frames.clear()
    _kinds.clear()
    _codes.clear()


def _frames(frame: FrameType | None) -> Iterator[tuple[FrameType, int]]:
    while frame is not None:
        kind = _kinds.get(id(frame.f_code))
        yield frame, _classify(frame.f_code) if kind is None else kind
        frame = frame.f_back


def _describe(innermost: FrameType) -> int:
    """Returns the number of a site, of which it tells the server if that is new."""
    lines: list[tuple[str, int]] = []
    outer: nn.Module | None = None
    path = types = ""
    for frame, kind in reversed(list(_frames(innermost))):
        if kind == SHOWN:
            lines.append((file_name(frame.f_code.co_filename), frame.f_lineno or 0))
        elif kind == MODULE_CALL:
            module = frame.f_locals["self"]
            if outer is None:
                outer = module
            path, types = _path_of(module, outer, frame) or (path, types)
    content = (*lines, path, types)
    with connection.lock:
        if content not in _by_content:
            number = len(_by_content) + 1
            described = [{"file": file, "line": line} for file, line in lines]
            connection.tell("site", {"number": number, "lines": described, "module": path, "module_types": types})
            _by_content[content] = number
        return _by_content[content]


def file_name(path: str) -> str:
    """Returns as much of the end of a path as tells it from the others. The first time, it sends the file's text."""
    if path not in _file_names:
        parts, taken = path.split(os.sep), set(_file_names.values())
        endings = (os.sep.join(parts[-count:]) for count in range(1, len(parts) + 1))
        name = _file_names[path] = next((ending for ending in endings if ending not in taken), path)
        text = "".join(linecache.getlines(path))
        connection.tell("source", {"file": name, "text": text[:MAX_SOURCE_CHARACTERS]})
    return _file_names[path]


def name_file(path: str, name: str) -> None:
    """Has reports call a file by another name than its own, as a notebook's cell is "[3]"."""
    _file_names[path] = name
    connection.tell("source", {"file": name, "text": "".join(linecache.getlines(path))})


def _path_of(module: nn.Module, outermost: nn.Module, call: FrameType) -> tuple[str, str] | None:
    """Returns a module's path and its types, or None if the outermost module that is running does not hold it."""
    known = _module_paths.get(id(module))
    if known is None or known[0]() is not module:
        root = _module_paths.get(id(outermost))
        if root is not None and root[0]() is outermost:
            _name_modules(outermost, root[1], root[2])
        else:
            _name_modules(outermost, _variables.name_model(outermost, call), type(outermost).__name__)
        known = _module_paths.get(id(module))
    return known[1:] if known is not None and known[0]() is module else None


def _name_modules(root: nn.Module, root_path: str, root_types: str) -> None:
    types_at = {"": root_types}
    for path, module in root.named_modules():
        if path:
            types_at[path] = f"{types_at.get(path.rpartition('.')[0], '')}.{type(module).__name__}"
        key = id(module)
        reference = weakref.ref(module, lambda _, key=key, paths=_module_paths: paths.pop(key, None))  # type: ignore[misc]
        _module_paths[key] = reference, f"{root_path}.{path}" if path else root_path, types_at[path]
