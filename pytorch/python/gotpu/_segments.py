"""Splits a graph of ATen ops into segments for the device, and the nodes that Python runs around them at each call.

Python keeps what a compiled function could not repeat: work on the CPU, collectives, custom ops, and ops whose shapes
depend on values. Such a node ends a segment only if it needs one of that segment's results. Python also makes the
views of a segment's inputs that are wanted outside it, since those must share their inputs' storage.
"""

import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.fx import Graph, GraphModule, Node

from ._capture import Segment

aten = torch.ops.aten

# A segment's inputs keep their elements, and not their place in a storage or a lazy sign. These ops depend on that.
NEED_STORAGE = ("as_strided", "_conj", "_neg_view", "set", "resize", "sym_stride", "sym_storage_offset")
# The graph was traced with the strides of PyTorch's meta kernels. It changes no view, so a copy serves as well as one.
RESHAPES = (aten.view.default, aten._unsafe_view.default)


def split(module: GraphModule) -> Callable[[list[Any]], Any]:
    """Returns a function that takes the graph's arguments in a list, which it empties."""
    splitter = _Splitter(module)
    for node in module.graph.nodes:
        splitter.add(node)
    forward = splitter.finish().forward

    def run(args: list[Any]) -> Any:
        given = args.copy()
        args.clear()
        return forward(*given)

    run._boxed_call = True  # type: ignore[attr-defined]
    return run


def _is_view(node: Node) -> bool:
    if node.target is operator.getitem:
        return _is_view(_first_operand(node))
    return isinstance(node.target, OpOverload) and node.target.is_view


def _first_operand(node: Node) -> Node:
    return node.all_input_nodes[0]


def _runs_on_device(node: Node) -> bool:
    op = node.target
    if not isinstance(op, OpOverload) or op.namespace not in ("aten", "prims", "gotpu"):
        return False
    if op._schema.is_mutable and op is not aten.copy_.default or op.__name__.startswith(NEED_STORAGE):
        return False
    tensors = [value for value in torch.utils._pytree.tree_leaves(node.meta.get("val")) if isinstance(value, Tensor)]
    return bool(tensors) and all(t.device.type == "tpu" for t in tensors) and not node.meta.get("unbacked_bindings")


def _follows_from_shapes(node: Node) -> bool:
    """Reports whether a node is a size, or arithmetic on sizes."""
    is_number = isinstance(node.meta.get("val"), (torch.SymInt, torch.SymFloat, torch.SymBool, int, float))
    is_arithmetic = not any(isinstance(operand.meta.get("val"), Tensor) for operand in node.all_input_nodes)
    return is_number and (is_arithmetic or node.target in (aten.sym_size.int, aten.sym_numel.default))


class _Splitter:
    def __init__(self, module: GraphModule) -> None:
        self.module = module
        self.outer = Graph()
        # What stands for each node in the outer graph, once that has its value.
        self.outside: dict[Node, Node] = {}
        # The nodes of the open segment, in order.
        self.pending: dict[Node, None] = {}
        # The writes to inputs on the CPU. They come last, since a segment may still have to read the old values.
        self.host_writes: list[Node] = []

    def add(self, node: Node) -> None:
        if node.target is aten.copy_.default:
            node.replace_all_uses_with(_first_operand(node))
        if node.target in RESHAPES:
            node.target = aten.reshape.default

        follows_pending = any(operand in self.pending for operand in node.all_input_nodes)
        if _runs_on_device(node) or follows_pending and (node.target is operator.getitem or _follows_from_shapes(node)):
            self.pending[node] = None
        elif node.target is aten.copy_.default:
            self.host_writes.append(node)
        elif node.op == "output":
            self._close_segment()
            for last in [*self.host_writes, node]:
                self._copy_out(last)
        else:
            is_write = isinstance(node.target, OpOverload) and node.target._schema.is_mutable
            if is_write or any(map(self._needs_segment, node.all_input_nodes)):
                self._close_segment()
            self._copy_out(node)

    def finish(self) -> GraphModule:
        return GraphModule(self.module, self.outer)

    def _needs_segment(self, node: Node) -> bool:
        """Reports whether Python can have a node's value only by running the open segment."""
        if node not in self.pending:
            return False
        return not _is_view(node) or any(map(self._needs_segment, node.all_input_nodes))

    def _copy_out(self, node: Node) -> Node:
        """Returns what stands for a node in the outer graph. It adds the node there, and the views that lead to it."""
        if node not in self.outside:
            self.outside[node] = self.outer.node_copy(node, self._copy_out)
        return self.outside[node]

    def _close_segment(self) -> None:
        nodes = self.pending
        wanted = [n for n in nodes if self._needs_segment(n) and any(user not in nodes for user in n.users)]
        writes = [n for n in nodes if n.target is aten.copy_.default]
        # The inputs that are written come first.
        operands = [*map(_first_operand, writes), *(operand for n in nodes for operand in n.all_input_nodes)]
        inputs = list(dict.fromkeys(operand for operand in operands if operand not in nodes))
        self.pending = {}
        if not wanted and not writes:
            return

        inner = Graph()
        inside = {node: inner.placeholder(node.name) for node in inputs}
        for node in inputs:
            inside[node].meta["val"] = node.meta.get("val")
        for node in nodes:
            inside[node] = inner.node_copy(node, inside.__getitem__)
        inner.output([inside[node] for node in wanted])
        segment = Segment(GraphModule(self.module, inner), written=len({_first_operand(n) for n in writes}))

        def run_segment(*args: Any) -> list[Any]:
            return segment.run(args)

        results = self.outer.call_function(run_segment, tuple(map(self._copy_out, inputs)))
        for place, node in enumerate(wanted):
            self.outside[node] = self.outer.call_function(operator.getitem, (results, place))
