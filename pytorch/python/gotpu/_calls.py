"""Sends ATen calls to the server. pytorch/call.go describes a call's words, and pytorch/plan.go its plan.

A call's signature is all of it but its tensors' addresses and the numbers that decide no shape. The first call of a
signature waits to learn the types of its results. Later ones make their results at once.
"""

import itertools
import struct
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload

from . import _random, _sites
from ._connection import BATCH_BYTES, CALL, HEADER, connection
from ._tensors import describe_type, dtype_name, memory_of, new_tensor

MAX_PLANS = 1 << 16
# These ops' numbers decide their results' sizes.
SIZED_BY_NUMBERS = ("arange", "range")
# These take their indices from the CPU too.
TAKE_HOST_INDICES = ("index", "index_put", "index_put_", "_index_put_impl_", "_unsafe_index", "_unsafe_index_put")
# The server has one device and one layout, and draws random numbers as _random says.
UNSENT = ("device", "layout", "pin_memory", "generator")
NUMBER_KINDS = {bool: ("bool", "q"), int: ("int", "q"), float: ("float", "d")}

_plans: dict[tuple[Any, ...], "Plan"] = {}
_plan_numbers = itertools.count(1)
_default_dtype = torch.get_default_dtype


class Plan:
    """What is known of the calls of one signature."""

    __slots__ = ("number", "formats", "always_waits", "cost", "results", "storages", "pack")

    def __init__(self, number: int, formats: str, always_waits: bool) -> None:
        self.number, self.formats, self.always_waits = number, formats, always_waits
        # The rest is set by a call that has waited. A result is new_tensor's arguments but the first, or None.
        self.cost = 0
        self.results: list[tuple[Any, ...] | None] = []

    def learn(self, reply: dict[str, Any]) -> None:
        self.results = [
            r and (r["bytes"], getattr(torch, r["dtype"]), tuple(r["dims"]), tuple(r["strides"]))
            for r in reply["results"]
        ]
        self.storages = sum(1 for r in self.results if r and r[0])
        self.pack = struct.Struct(f"<QII{5 + self.storages}q{self.formats}")
        if not self.always_waits:
            self.cost = reply["cost"]


class Op:
    """An overload of the server's op table. Calling it gives a list of its new results."""

    def __init__(
        self,
        name: str,
        overload: OpOverload | None = None,
        *,
        takes_host: bool = False,
        seeded: bool = False,
        written: Sequence[int] = (),
        **plan: Any,
    ) -> None:
        """Without PyTorch's overload, no number varies, and `seeded` and `written` say what its schema would.

        With `takes_host`, operands may be on the CPU. The other keywords join each of the op's plans.
        """
        stem = name.partition(".")[0]
        parameters = overload._schema.arguments if overload else []
        tags = overload.tags if overload else []
        self.name, self.plan = name, plan
        self.takes_host = takes_host or stem in TAKE_HOST_INDICES
        self.numbers_vary = overload is not None and stem not in SIZED_BY_NUMBERS
        self.names = [p.name for p in parameters]
        self.numeric = {p.name for p in parameters if _takes_any_number(p)}
        self.written = {p.name for p in parameters if p.alias_info is not None and p.alias_info.is_write}
        if stem == "native_batch_norm":  # whose schema does not say so
            self.written = {"running_mean", "running_var"}
        if written:
            self.names = [f"#{place}" for place in range(max(written) + 1)]
            self.written = {self.names[place] for place in written}
        self.seeded = seeded or torch.Tag.nondeterministic_seeded in tags or "generator" in self.names
        self.pointwise = torch.Tag.pointwise in tags
        self.sized_by_values = torch.Tag.dynamic_output_shape in tags

    def __call__(self, args: Sequence[Any], kwargs: dict[str, Any], random: Sequence[int] = ()) -> list[Any]:
        """A seeded op starts its random numbers where `random` says, or else draws."""
        key: list[Any] = [self, _default_dtype()]
        words: list[Any] = []
        hosts: list[Tensor] = []
        if self.seeded:
            words += random or _random.draw(kwargs.get("generator"))
        for place, value in enumerate(args):
            if isinstance(value, Tensor) and not value.is_cpu:
                key += (value.dtype, value.shape, value.stride())
                words.append(value.data_ptr())
            else:
                self._take(value, self._name_at(place), key, words, hosts)
        for name, value in kwargs.items():
            if name not in UNSENT:
                key.append(name)
                self._take(value, name, key, words, hosts)
        signature = tuple(key)
        site = _sites.for_call()

        with connection.lock:
            plan = _plans.get(signature) or self._new_plan(signature, args, kwargs)
            connection.allowance -= plan.cost
            if not plan.cost or connection.allowance < 0:
                return _call_and_wait(plan, site, words, hosts)
            if connection.expired:
                connection.post_frees()
            count, pack = plan.storages, plan.pack
            numbers = [connection.new_number() for _ in range(count)]
            message = pack.pack(pack.size - HEADER.size, CALL, 0, plan.number, *site, count, *numbers, *words)
            if hosts or not connection.is_open:
                connection.post(CALL, 0, message[HEADER.size :], *map(memory_of, hosts))
            else:
                connection.outbox += message
                if len(connection.outbox) >= BATCH_BYTES:
                    connection.flush()
            return [r and new_tensor(numbers.pop(0) if r[0] else 0, *r) for r in plan.results]

    def _name_at(self, place: int) -> str:
        return self.names[place] if place < len(self.names) else ""

    def _varies(self, value: Any, name: str) -> bool:
        kind = type(value)
        return self.numbers_vary and (kind is float and name != "" or kind in NUMBER_KINDS and name in self.numeric)

    def _take(self, value: Any, name: str, key: list[Any], words: list[Any], hosts: list[Tensor]) -> None:
        """Adds an argument to a call's signature, its words and its operands on the host."""
        if isinstance(value, Tensor):
            key += (value.dtype, value.shape, value.stride())
            if value.is_cpu:
                key.append("host")
                hosts.append(value.resolve_conj().resolve_neg().contiguous())
            else:
                words.append(value.data_ptr())
        elif isinstance(value, (list, tuple)):
            key += (list, len(value))
            for item in value:
                self._take(item, "", key, words, hosts)
        elif self._varies(value, name):
            key.append(type(value))
            words.append(value)
        elif name not in UNSENT:
            key.append((type(value), value))

    def _new_plan(self, signature: tuple[Any, ...], args: Sequence[Any], kwargs: dict[str, Any]) -> Plan:
        """Tells the server of a signature. The caller holds the lock."""
        formats = ["qq"] if self.seeded else []
        described = [self._describe(value, self._name_at(place), formats) for place, value in enumerate(args)]
        for name, value in kwargs.items():
            if name not in UNSENT:
                described.append({"name": name, **self._describe(value, name, formats)})
        if len(_plans) >= MAX_PLANS:
            _plans.clear()
            connection.tell("forget_plans")
        plan = Plan(next(_plan_numbers), "".join(formats), self._is_sized_by_values(args))
        connection.tell(
            "plan",
            {
                "number": plan.number,
                "op": self.name,
                "args": described,
                "seeded": self.seeded,
                "pointwise": self.pointwise,
                "default_float": dtype_name(_default_dtype()),
                **self.plan,
            },
        )
        _plans[signature] = plan
        return plan

    def _is_sized_by_values(self, args: Sequence[Any]) -> bool:
        if self.name == "index.Tensor":
            return any(index is not None and index.dtype in (torch.bool, torch.uint8) for index in args[1])
        return self.sized_by_values

    def _describe(self, value: Any, name: str, formats: list[str]) -> dict[str, Any]:
        """Returns an argument's JSON, and adds the format of each word that it takes."""
        if isinstance(value, Tensor):
            return self._describe_tensor(value, name, formats)
        if value is None or name in UNSENT:
            return {}
        if isinstance(value, (list, tuple)):
            return {"list": [self._describe(item, "", formats) for item in value]}
        if self._varies(value, name):
            kind, word_format = NUMBER_KINDS[type(value)]
            formats.append(word_format)
            return {"varies": kind}
        if isinstance(value, (bool, int)):
            return {NUMBER_KINDS[type(value)][0]: value}
        if isinstance(value, float):
            return {"float": repr(value)}
        if isinstance(value, complex):
            return {"complex": [repr(value.real), repr(value.imag)]}
        if isinstance(value, torch.dtype):
            return {"dtype": checked_dtype_name(value)}
        if isinstance(value, (str, torch.memory_format)):
            return {"text": str(value).removeprefix("torch.")}
        raise RuntimeError(f"the tpu device cannot give aten::{self.name} a {type(value).__name__}")

    def _describe_tensor(self, tensor: Tensor, name: str, formats: list[str]) -> dict[str, Any]:
        checked_dtype_name(tensor.dtype)
        if tensor.device.type == "tpu":
            formats.append("q")
            return {"tensor": describe_type(tensor), "written": name in self.written}
        is_index = self.takes_host and (not self.names or name == "")
        if tensor.is_cpu and (tensor.dim() == 0 or is_index) and name not in self.written:
            return {"host": describe_type(tensor)}
        raise RuntimeError(
            f"Expected all tensors to be on the same device, but aten::{self.name} got one on tpu:0"
            f" and its argument {name or 'list'} on {tensor.device}; move that with .to('tpu')"
        )


def _takes_any_number(parameter: torch.Argument) -> bool:
    return str(parameter.type) in ("Tensor", "number", "Optional[Tensor]", "Optional[number]")


DTYPE_NAMES = {
    getattr(torch, name): name
    for name in """bool uint8 int8 int16 int32 int64 float16 bfloat16 float32 float64 float8_e4m3fn float8_e5m2
    complex64 complex128""".split()
}


def checked_dtype_name(dtype: torch.dtype) -> str:
    if dtype not in DTYPE_NAMES:
        raise NotImplementedError(f"the tpu device has no dtype {dtype}")
    return DTYPE_NAMES[dtype]


def _call_and_wait(plan: Plan, site: Sequence[int], words: list[Any], hosts: list[Tensor]) -> list[Any]:
    body = struct.pack(f"<5q{plan.formats}", plan.number, *site, 0, *words)
    reply, _ = connection.exchange(CALL, body, *map(memory_of, hosts))
    plan.learn(reply)
    return [r and new_tensor(made["storage"], *r) for made, r in zip(reply["results"], plan.results, strict=True)]
