"""Makes a compiled function of a segment, for each set of shapes that it meets. pytorch/capture.go says how."""

import contextlib
import itertools
import re
import warnings
import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.fx import GraphModule, Interpreter, Node

from . import _random, _sites
from ._calls import Op
from ._connection import connection
from ._tensors import ADDRESS_BITS, describe, new_tensor, place

# A segment keeps so many captures. One that has been dropped is made again, and finds its executable in the cache.
MAX_CAPTURES = 128
# A greater limit on a size is one of PyTorch's own, and not one that the script has marked.
MAX_BOUND = 1 << 24

_FRAME = re.compile(r'^ *File "(.+)", line (\d+), in ', re.MULTILINE)
_numbers = itertools.count(1)
# The names of the captures that have died, until the server has been told.
_dropped: list[str] = []


class _View(NamedTuple):
    """An output. Its storage is one of the compiled function's results, or None if it is empty."""

    result: int | None
    dtype: torch.dtype
    offset: int
    dims: tuple[int, ...]
    strides: tuple[int, ...]

    def of(self, results: Sequence[Tensor]) -> Tensor:
        tensor = new_tensor(0, 0, self.dtype, (0,), (1,))
        storage = (tensor if self.result is None else results[self.result]).untyped_storage()
        return place(tensor, storage, self.offset, self.dims, self.strides)


class _Capture:
    """A function of the server's. Each of its `outputs` is a _View, or a value that the shapes decide."""

    def __init__(self, op: Op, outputs: list[Any]) -> None:
        self.op, self.outputs = op, outputs
        weakref.finalize(self, _dropped.append, op.name).atexit = False

    def run(self, args: Sequence[Any]) -> list[Any]:
        results = self.op([_without_repeats(a) for a in args if isinstance(a, Tensor)], {})
        return [output.of(results) if type(output) is _View else output for output in self.outputs]


class Segment:
    """A graph whose ops are all on the device. It changes its first `written` inputs in place."""

    def __init__(self, graph: GraphModule, written: int) -> None:
        self.graph, self.written = graph, written
        self.limits = [_limits_of(node.meta["val"]) for node in graph.graph.find_nodes(op="placeholder")]
        # The least recently used comes first. None stands for one that has failed.
        self.captures: dict[tuple[Any, ...], _Capture | None] = {}

    def run(self, args: Sequence[Any]) -> list[Any]:
        args = [a.resolve_conj().resolve_neg() if isinstance(a, Tensor) else a for a in args]
        key = (torch.get_default_dtype(), *map(_signature_of, args))
        with connection.lock, torch._C._DisableAutocast():
            capture = self.captures[key] = self.captures.pop(key) if key in self.captures else self._capture(args)
            if len(self.captures) > MAX_CAPTURES:
                del self.captures[next(iter(self.captures))]
            return capture.run(args) if capture else self.graph.forward(*args)

    def _capture(self, args: Sequence[Any]) -> _Capture | None:
        while _dropped:
            connection.tell("forget_graph", _dropped.pop())
        connection.ask("get", "mode")  # so that an earlier error is not taken for the capture's
        random_state = _random.get_state()
        try:
            connection.tell("begin_capture")
            return self._record(args)
        except RuntimeError as error:
            warnings.warn(f"a graph of torch.compile runs op by op, since it cannot be captured: {error}", stacklevel=1)
            return None
        finally:
            with contextlib.suppress(RuntimeError):  # of an op that was not waited for
                connection.ask("abandon_capture")
            _random.set_state(random_state)

    def _record(self, args: Sequence[Any]) -> _Capture:
        stand_ins, inputs = list(args), []
        for i, arg in enumerate(args):
            if isinstance(arg, Tensor):
                empty = _empty_like(_without_repeats(arg))
                stand_ins[i] = empty.expand(arg.shape)
                limits = self.limits[i] if i >= self.written else {}
                bounds = [
                    (d, _bound(size, limits[d])) for d, size in enumerate(empty.shape) if d in limits and size > 1
                ]
                inputs.append({**describe(empty), "bounds": bounds})
        connection.tell("capture_inputs", inputs)
        values = _Recorder(self.graph).run(*stand_ins)

        places: dict[int, int] = {}  # of each storage among the results
        outputs = [_view_of(value, places) if isinstance(value, Tensor) else value for value in values]
        name = f"graph {next(_numbers)}"
        plan = connection.ask("end_capture", {"name": name, "outputs": [number << ADDRESS_BITS for number in places]})
        return _Capture(Op(name, takes_host=True, written=range(self.written), **plan), outputs)


def _signature_of(value: Any) -> tuple[Any, ...]:
    if isinstance(value, Tensor):
        return value.dtype, value.shape, value.stride()
    return type(value), repr(value)


def _without_repeats(tensor: Tensor) -> Tensor:
    """Undoes `expand`."""
    strides = tensor.stride()
    if 0 not in strides:
        return tensor
    return tensor.as_strided([min(n, 1) if s == 0 else n for n, s in zip(tensor.shape, strides, strict=True)], strides)


def _empty_like(tensor: Tensor) -> Tensor:
    """Returns a tensor on the device whose dimensions lie in the same order, without gaps. It reads nothing."""
    shaped = torch.empty_like(torch.empty_strided(tensor.shape, tensor.stride(), device="meta"))
    return torch.empty_strided(shaped.shape, shaped.stride(), dtype=tensor.dtype, device="tpu")


def _view_of(tensor: Tensor, places: dict[int, int]) -> _View:
    number = tensor.untyped_storage().data_ptr() >> ADDRESS_BITS
    result = places.setdefault(number, len(places)) if number else None
    return _View(result, tensor.dtype, int(tensor.storage_offset()), tuple(tensor.shape), tensor.stride())


def _limits_of(traced: Any) -> dict[int, int | None]:
    """Returns a traced tensor's dynamic dimensions, each with the `max` that it was marked with, or None."""
    limits: dict[int, int | None] = {}
    for dim, size in enumerate(traced.shape if isinstance(traced, Tensor) else ()):
        if isinstance(size, torch.SymInt) and size.node.expr.is_Symbol:
            upper = size.node.shape_env.bound_sympy(size.node.expr).upper
            limits[dim] = int(upper) if upper <= MAX_BOUND else None
    return limits


def _bound(size: int, limit: int | None) -> int:
    """Without a limit, the sizes up to each power of two share an executable."""
    return 1 << (size - 1).bit_length() if limit is None else max(limit, size)


class _Recorder(Interpreter):
    """Runs a graph, and tells the server where in the script each node was written."""

    def __init__(self, graph: GraphModule) -> None:
        super().__init__(graph)
        self.extra_traceback = False

    def run_node(self, node: Node) -> Any:
        if node.op == "call_function" and node.stack_trace:
            frames = [(file, int(line)) for file, line in _FRAME.findall(node.stack_trace)]
            lines = [
                {"file": _sites.file_name(file), "line": line} for file, line in frames if not _sites.is_hidden(file)
            ]
            connection.tell("capture_site", {"lines": lines, **_module_of(node)})
        return super().run_node(node)


def _module_of(node: Node) -> dict[str, str]:
    """Returns the path of a node's module within the compiled one, and the types along it."""
    calls = node.meta.get("nn_module_stack") or node.meta.get("fwd_nn_module_stack") or {}
    types: dict[tuple[str, ...], str] = {}
    path: tuple[str, ...] = ()
    for source, kind in calls.values():
        # Dynamo writes a path as Python, such as "L['self']._modules['blocks'][0].mlp".
        names = re.findall(r"\w+", source)
        path = tuple(name for name in names if name not in ("L", "G", "self", "getattr", "_modules", "_orig_mod"))
        types[path] = getattr(kind, "__name__", str(kind).rpartition(".")[2])
    along = (types.get(path[: depth + 1], "") for depth in range(len(path)))
    return {"module": ".".join(path), "module_types": ".".join(along)}
