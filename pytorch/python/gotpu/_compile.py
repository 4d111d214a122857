"""The backend "tpu" of torch.compile, which is also the default one for a graph that uses this device.

AOTAutograd turns Dynamo's graph into a forward and a backward graph of ATen ops. _segments.py finds the runs of those
that the device can take at once, and _capture.py makes a compiled function of each.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule

from . import _backend


def backend(graph: GraphModule, example_inputs: Sequence[Any], **settings: Any) -> Callable[..., Any]:
    """Compiles one of Dynamo's graphs. `mode` and `options` tune Inductor's code, so they mean nothing here."""
    from torch._dynamo.backends.common import aot_autograd
    from torch._functorch.partitioners import min_cut_rematerialization_partition

    _hide_from_dynamo()
    compiler = aot_autograd(
        fw_compiler=_compile_aten,
        bw_compiler=_compile_aten,
        partition_fn=min_cut_rematerialization_partition,
        keep_inference_input_mutations=True,
    )
    return compiler(graph, example_inputs)


def _compile_aten(graph: GraphModule, example_inputs: Sequence[Any]) -> Callable[..., Any]:
    from . import _segments

    _backend.start()
    return _segments.split(graph)


def _uses_device(graph: GraphModule) -> bool:
    values = torch.utils._pytree.tree_leaves([node.meta.get("example_value") for node in graph.graph.nodes])
    return any(isinstance(value, Tensor) and value.device.type == "tpu" for value in values)


@functools.cache
def _hide_from_dynamo() -> None:
    """Keeps Dynamo out of the device's kernels, which PyTorch calls for the ops between two graphs."""
    from torch._dynamo import trace_rules

    trace_rules.add(__package__)


def register() -> None:
    """Steps in front of Inductor, which has no code for this device. It imports none of Dynamo."""
    inductor = torch._TorchCompileInductorWrapper
    compile_with_inductor = inductor.__call__

    def compile_by_device(self: Any, graph: GraphModule, inputs: Sequence[Any], **options: Any) -> Any:
        if _uses_device(graph):
            return backend(graph, inputs)
        return compile_with_inductor(self, graph, inputs, **options)

    inductor.__call__ = compile_by_device
    for wrapper in (inductor, torch._TorchCompileWrapper):
        _hide_before(wrapper)


def _hide_before(wrapper: Any) -> None:
    construct = wrapper.__init__

    @functools.wraps(construct)
    def hide_and_construct(*args: Any, **kwargs: Any) -> None:
        _hide_from_dynamo()
        construct(*args, **kwargs)

    wrapper.__init__ = hide_and_construct
