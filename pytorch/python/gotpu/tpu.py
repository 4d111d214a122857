"""The module `torch.tpu`, which follows `torch.cuda`. A process has one device, so no `device` argument matters."""

import contextlib
import dataclasses
import itertools
import os
import secrets
import threading
import weakref
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import Tensor

from . import _backend, _random
from ._connection import connection

# torch.utils.checkpoint keeps the device's random state only if this is set. Reading that starts nothing.
_initialized = True


def _ask(request: str, value: Any = None) -> Any:
    _backend.start()
    return connection.ask(request, value)


def is_available() -> bool:
    return True


def is_initialized() -> bool:
    return _backend.is_started()


def init() -> None:
    """Starts the device, as its first use would."""
    _backend.start()


_lazy_init = init


def _is_in_bad_fork() -> bool:
    return connection.forked


def device_count() -> int:
    """Under torchrun there is one for each of this machine's ranks. Every index names this process's own."""
    return int(os.environ.get("LOCAL_WORLD_SIZE", 1))


def current_device() -> int:
    return 0


def set_device(device: Any) -> None:
    """Every index names this process's one device."""


class device(contextlib.nullcontext[None]):
    """Every index names this process's one device."""

    def __init__(self, device: Any) -> None:
        super().__init__()


def set(name: str, value: Any) -> None:
    """Changes a setting for the ops that follow, such as "mode", "precision", "chip" or "capacity"."""
    _ask("set", {"name": name, "value": str(value)})


def get(name: str) -> str:
    """Returns a setting's value."""
    value: str = _ask("get", name)
    if not value:
        raise ValueError(f"there is no setting {name!r}")
    return value


def synchronize(device: Any = None) -> None:
    """Launches the pending work, and waits until the device has finished everything."""
    from . import _sites

    if is_initialized():
        connection.ask("synchronize", _sites.current())


def get_amp_supported_dtype() -> list[torch.dtype]:
    return [torch.bfloat16, torch.float16]


def is_bf16_supported(including_emulation: bool = True) -> bool:
    return True


def manual_seed(seed: int) -> None:
    _random.set_seed(int(seed))


manual_seed_all = manual_seed


def seed() -> None:
    """Seeds the device from the system's randomness."""
    manual_seed(secrets.randbits(64))


seed_all = seed


def initial_seed() -> int:
    return _random.seed()


def get_rng_state(device: Any = None) -> Tensor:
    return _random.get_state()


def set_rng_state(new_state: Tensor, device: Any = None) -> None:
    _random.set_state(new_state)


def get_rng_state_all() -> list[Tensor]:
    return [get_rng_state()]


def set_rng_state_all(new_states: Iterable[Tensor]) -> None:
    for state in new_states:
        set_rng_state(state)


@dataclasses.dataclass(frozen=True)
class DeviceProperties:
    name: str
    total_memory: int


def get_device_properties(device: Any = None) -> DeviceProperties:
    figures = _ask("memory")
    return DeviceProperties(name=f"TPU {figures['chip']}", total_memory=figures["capacity"])


def get_device_name(device: Any = None) -> str:
    return get_device_properties().name


def memory_allocated(device: Any = None) -> int:
    """Returns the bytes of HBM in use, with the chip's padding. It launches the pending work first."""
    return int(_ask("memory")["live"])


def max_memory_allocated(device: Any = None) -> int:
    """Returns the most HBM that has been in use since the start, or since reset_peak_memory_stats."""
    return int(_ask("memory")["peak"])


# No memory is held back for later tensors.
memory_reserved, max_memory_reserved = memory_allocated, max_memory_allocated


def mem_get_info(device: Any = None) -> tuple[int, int]:
    """Returns the bytes of HBM that are free, and its capacity."""
    figures = _ask("memory")
    return figures["capacity"] - figures["live"], figures["capacity"]


def memory_stats_as_nested_dict(device: Any = None) -> dict[str, Any]:
    figures = _ask("memory")
    kinds = ("allocated_bytes", "reserved_bytes", "active_bytes")
    return {kind: {"all": {"current": figures["live"], "peak": figures["peak"]}} for kind in kinds}


def memory_stats(device: Any = None) -> dict[str, int]:
    nested = memory_stats_as_nested_dict()
    return {f"{kind}.all.{name}": figure for kind in nested for name, figure in nested[kind]["all"].items()}


def reset_peak_memory_stats(device: Any = None) -> None:
    """Waits for the device, and starts a new peak. In reports it starts a new run, as a notebook's next cell does."""
    _ask("reset_peak")


reset_max_memory_allocated = reset_peak_memory_stats


def empty_cache() -> None:
    """Gives the emulator's spare memory back to the system. HBM is freed as soon as a tensor is."""
    if is_initialized():
        connection.ask("empty_cache")


class Event:
    """A place in the device's queue."""

    _numbers = itertools.count(1)

    def __init__(self, enable_timing: bool = False, blocking: bool = False, interprocess: bool = False) -> None:
        self._number, self._recorded = next(self._numbers), False

    def record(self, stream: "Stream | None" = None) -> None:
        """Launches the pending work, and marks where it ends."""
        _backend.start()
        if not self._recorded:
            weakref.finalize(self, _dead_events.append, self._number).atexit = False
        while _dead_events:
            connection.tell("free_event", _dead_events.pop())
        connection.tell("record_event", self._number)
        self._recorded = True

    def wait(self, stream: "Stream | None" = None) -> None:
        """The one queue keeps this order already."""

    def query(self) -> bool:
        return not self._recorded or bool(connection.ask("query_event", self._number))

    def synchronize(self) -> None:
        if self._recorded:
            connection.ask("wait_event", self._number)

    def elapsed_time(self, end_event: "Event") -> float:
        """Waits for both events, and returns the milliseconds between them, as the backend took them."""
        if not (self._recorded and end_event._recorded):
            raise RuntimeError("both events must be recorded before the time between them is asked for")
        start, end = (connection.ask("wait_event", event._number) for event in (self, end_event))
        return float(1000 * (end - start))


_dead_events: list[int] = []


class Stream:
    """A sequence of work. The device has one queue, which keeps every order that streams can ask for."""

    # As in torch.Stream, for FSDP2. All streams are the one queue.
    stream_id, device_index, device_type = 0, 0, int(torch._C._autograd.DeviceType.PrivateUse1)

    def __init__(self, device: Any = None, priority: int = 0) -> None:
        self.device, self.priority = torch.device("tpu", 0), priority

    def wait_event(self, event: Event) -> None:
        """The one queue keeps this order already."""

    def wait_stream(self, stream: "Stream") -> None:
        """The one queue keeps this order already."""

    def record_event(self, event: Event | None = None) -> Event:
        event = event or Event()
        event.record(self)
        return event

    def query(self) -> bool:
        return bool(_ask("query_stream"))

    def synchronize(self) -> None:
        synchronize()

    def __enter__(self) -> "Stream":
        _streams.outer.append(current_stream())
        set_stream(self)
        return self

    def __exit__(self, *exception: object) -> None:
        set_stream(_streams.outer.pop())


class _Streams(threading.local):
    default: Stream | None = None

    def __init__(self) -> None:
        self.current: Stream | None = None
        self.outer: list[Stream] = []


_streams = _Streams()


def default_stream(device: Any = None) -> Stream:
    if _Streams.default is None:
        _Streams.default = Stream()
    return _Streams.default


def current_stream(device: Any = None) -> Stream:
    return _streams.current or default_stream()


def set_stream(stream: Stream) -> None:
    _streams.current = stream


@contextlib.contextmanager
def stream(stream: Stream | None) -> Iterator[None]:
    with stream or contextlib.nullcontext():
        yield
