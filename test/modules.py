"""Counts what makes a StableHLO module slow on a TPU. jaxlib parses it, whoever has printed it."""

import math
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from jax._src.interpreters.mlir import make_ir_context
from jaxlib.mlir import ir


@dataclass
class Census:
    # How often each op is run, as "gather" or "top_k". A function that is called twice counts twice.
    ops: Counter[str] = field(default_factory=Counter)
    # The elements of the indices of all gathers and scatters, and their element types.
    indices: int = 0
    index_types: set[str] = field(default_factory=set)
    # The op and the size of each 64-bit value that has dimensions. The ops of arguments are "argument".
    wide: list[tuple[str, int]] = field(default_factory=list)


def operations(op: Any, functions: dict[str, Any]) -> Iterator[Any]:
    for region in op.regions:
        for block in region:
            for inner in block:
                yield inner
                called = inner.operation.name == "func.call"
                yield from operations(functions[inner.callee.value] if called else inner, functions)


def census(text: str) -> Census:
    found = Census()

    def note(name: str, value: Any) -> None:
        if re.search(r"x(u?i64|f64|complex<f64>)>$", str(value.type)):
            found.wide.append((name, math.prod(value.type.shape)))

    with make_ir_context():
        module = ir.Module.parse(text)
        functions = {f.sym_name.value: f for f in module.body.operations if f.operation.name == "func.func"}
        for argument in functions["main"].arguments:
            note("argument", argument)
        for op in operations(functions["main"], functions):
            name = op.operation.name.partition(".")[2]
            found.ops[name] += 1
            if name in ("gather", "scatter"):
                found.indices += math.prod(op.operands[1].type.shape)
                found.index_types.add(str(op.operands[1].type.element_type))
            for result in op.results:
                note(name, result)
    return found
