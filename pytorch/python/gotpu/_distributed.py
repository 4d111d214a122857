"""The process group "tpu_dist". Each rank is a process with one device.

Its backend is Gloo. A collective on the device copies its operands to the host, runs there, and copies its results
back. The server is told of each, and gives it the time that a slice's links would take.
"""

import functools
import itertools
import os
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from ._connection import connection

BACKEND = "tpu_dist"


class Collective(NamedTuple):
    """One of c10d's ops. Its first argument has the tensors that it writes."""

    kind: str
    # Whether it reads those too. If it does not, its second argument has the tensors that it reads.
    in_place: bool = False


COLLECTIVES = {
    "allreduce_": Collective("all-reduce", in_place=True),
    "allreduce_coalesced_": Collective("all-reduce", in_place=True),
    "broadcast_": Collective("broadcast", in_place=True),
    "reduce_": Collective("reduce", in_place=True),
    "allgather_": Collective("all-gather"),
    "_allgather_base_": Collective("all-gather"),
    "allgather_coalesced_": Collective("all-gather"),
    "allgather_into_tensor_coalesced_": Collective("all-gather"),
    "reduce_scatter_": Collective("reduce-scatter"),
    "_reduce_scatter_base_": Collective("reduce-scatter"),
    "reduce_scatter_tensor_coalesced_": Collective("reduce-scatter"),
    "alltoall_": Collective("all-to-all"),
    "alltoall_base_": Collective("all-to-all"),
    "gather_": Collective("gather"),
    "scatter_": Collective("scatter"),
}

# If `gotpu fit` sets this, it replaces each exchange. It gets the kind, and the tensors written and read.
stand_in: Callable[[str, list[Tensor], list[Tensor]], None] | None = None

_library = torch.library.Library("c10d", "IMPL")


def register() -> None:
    if dist.is_available() and dist.is_gloo_available():
        dist.Backend.register_backend(BACKEND, _create_backend, extended_api=True, devices=["tpu", "cpu"])


def register_kernels() -> None:
    """Replaces c10d's kernels for this device, which would hand a backend addresses that are not real."""
    if not dist.is_available():
        return
    kernels: dict[str, Callable[..., Any]] = {name: functools.partial(_exchange, name) for name in COLLECTIVES}
    kernels.update(send=_send, barrier=_barrier)
    kernels.update({name: functools.partial(_receive, name) for name in ("recv_", "recv_any_source_")})
    for name, kernel in kernels.items():
        _library.impl(name, kernel, "PrivateUse1")
    _scale_before_summing("allreduce", in_place=True)
    for method in ("_reduce_scatter_base", "reduce_scatter_single"):  # its old name and its new one
        if hasattr(dist.ProcessGroup, method):
            _scale_before_summing(method, in_place=False)


def _scale_before_summing(method: str, in_place: bool) -> None:
    """Gives a group's method ReduceOp.PREMUL_SUM, which FSDP2 uses and Gloo lacks. No kernel sees its factor."""
    plain = getattr(dist.ProcessGroup, method)

    def reduce(group: Any, *args: Any, **kwargs: Any) -> Any:
        op = getattr(args[-1], "reduceOp", None) if args else None
        if op is None or op != dist.ReduceOp.PREMUL_SUM or tree_leaves(args[0])[0].device.type != "tpu":
            return plain(group, *args, **kwargs)
        *operands, options = args
        _, factor = op.__getstate__()
        options.reduceOp = dist.ReduceOp.SUM
        operands[-1] = tree_map_only(Tensor, lambda t: t.data.mul_(factor) if in_place else t * factor, operands[-1])
        return plain(group, *operands, options, **kwargs)

    setattr(dist.ProcessGroup, method, reduce)


def _create_backend(group: Any, options: Any) -> Any:
    from . import _backend

    _backend.start()
    # DDP would copy its inputs on a stream of their own, and the device has one queue.
    os.environ.setdefault("PYTORCH_DDP_USE_SIDE_STREAM", "0")
    return dist.ProcessGroupGloo(group.store, group.group_rank, group.group_size, timeout=group.timeout)


def _op(name: str) -> Any:
    return getattr(torch.ops.c10d, name).default


def _finished(tensors: list[Tensor]) -> Any:
    future: torch.futures.Future[list[Tensor]] = torch.futures.Future()
    future.set_result(tensors)
    return _work_of(future)


def _work_of(future: Any) -> Any:
    return torch._C._distributed_c10d._create_work_from_future(future).boxed()


def _to_host(tensor: Tensor) -> Tensor:
    return tensor.detach().to("cpu", memory_format=torch.contiguous_format)


def _room_on_host(tensor: Tensor) -> Tensor:
    return torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu")


def _store(targets: Any, results: Any) -> None:
    for target, result in zip(tree_leaves(targets), tree_leaves(results), strict=True):
        target.data.copy_(result)


def _exchange(name: str, written: Any, *rest: Any) -> Any:
    op, collective = _op(name), COLLECTIVES[name]
    arguments = dict(zip((a.name for a in op._schema.arguments), (written, *rest), strict=False))
    group = dist.ProcessGroup.unbox(arguments["process_group"])
    sides: list[list[Tensor]] = [tree_leaves(written), [] if collective.in_place else tree_leaves(rest[0])]
    if stand_in is not None:
        stand_in(collective.kind, *sides)
    else:
        only_receives = name == "broadcast_" and arguments["root_rank"] != group.rank()
        results = tree_map_only(
            Tensor, _to_host if collective.in_place and not only_receives else _room_on_host, written
        )
        answer = op(results, *tree_map_only(Tensor, _to_host, rest))
        dist.Work.unbox(answer[1] if isinstance(answer, tuple) else answer).wait()
        _store(written, results)

    largest = max(sides, key=lambda tensors: sum(t.nbytes for t in tensors))
    # A rank that is not the root has only its own part.
    is_part = collective.kind in ("gather", "scatter") and not all(sides)
    _log(name, collective.kind, largest, _describe_group(group), times=group.size() if is_part else 1)
    work = _finished(tree_leaves(written))
    return (written, work) if len(op._schema.returns) == 2 else work


def _send(tensors: list[Tensor], boxed_group: Any, peer: int, tag: int) -> Any:
    _log_message("send", tensors)
    if stand_in is not None:
        return _finished(tensors)
    return _op("send")([_to_host(t) for t in tensors], boxed_group, peer, tag)


def _receive(name: str, tensors: list[Tensor], *rest: Any) -> Any:
    """Returns at once, since the peer may send only after this rank has."""
    _log_message(name, tensors)
    if stand_in is not None:
        stand_in("receive", tensors, [])
        return _finished(tensors)
    results = [_room_on_host(t) for t in tensors]
    boxed = _op(name)(results, *rest)
    if name == "recv_any_source_":
        # Only Gloo's own work knows the sender. So this waits for it.
        work = dist.Work.unbox(boxed)
        work.wait()
        _store(tensors, results)
        return _arrived_from(work._source_rank()).boxed()
    future: torch.futures.Future[list[Tensor]] = torch.futures.Future()

    def wait() -> None:
        try:
            dist.Work.unbox(boxed).wait()
            _store(tensors, results)
        except RuntimeError as error:
            future.set_exception(error)
        else:
            future.set_result(tensors)

    threading.Thread(target=wait, name="gotpu receive", daemon=True).start()
    return _work_of(future)


@functools.cache
def _arrived_from(sender: int) -> Any:
    """The cache keeps the work's Python half alive, which c10d does not."""

    class Arrived(dist.Work):
        def wait(self, timeout: Any = None) -> bool:
            return True

        def is_completed(self) -> bool:
            return True

        def _source_rank(self) -> int:
            return sender

    return Arrived()


def _barrier(tensor: Tensor, boxed_group: Any, device_ids: list[int], *rest: Any) -> Any:
    if stand_in is not None:
        return _finished([tensor])
    torch.tpu.synchronize()
    return _op("barrier")(_room_on_host(tensor), boxed_group, [], *rest)


def _describe_group(group: Any) -> dict[str, Any]:
    """Returns the JSON of the server's group."""
    try:
        ranks = sorted(dist.get_process_group_ranks(group))
    except (KeyError, ValueError):  # for one that init_process_group and new_group have not made
        ranks = list(range(group.size()))
    strides = {b - a for a, b in itertools.pairwise(ranks)}
    world = dist.get_world_size() if dist.is_initialized() else len(ranks)
    names = {"default_pg": "world", "mesh_default": "world", "undefined": f"group {group.group_name[:8]}"}
    name = names.get(group.group_desc, group.group_desc.removeprefix("mesh_"))
    return {"name": name, "size": len(ranks), "stride": strides.pop() if len(strides) == 1 else 0, "world": world}


def _log_message(name: str, tensors: list[Tensor]) -> None:
    """A message takes as long as two neighbours take to gather twice its bytes."""
    _log(
        name, "send" if name == "send" else "receive", tensors, {"name": "pair", "size": 2, "stride": 1, "world": 2}, 2
    )


def _log(name: str, kind: str, tensors: list[Tensor], group: dict[str, Any], times: int) -> None:
    from . import _sites, _tensors

    if not tensors:
        return
    dtype = tensors[0].dtype.to_real()
    with connection.lock:
        site, forward, _ = _sites.for_call()
        request = {"op": name.strip("_"), "kind": kind, "group": group, "site": site, "forward": forward}
        elements = times * sum(t.nbytes for t in tensors) // dtype.itemsize
        connection.tell("collective", {**request, "dtype": _tensors.dtype_name(dtype), "elements": elements})
