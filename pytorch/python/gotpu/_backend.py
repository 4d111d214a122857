"""Makes the device known to PyTorch when that is imported, and starts it when it is first used."""

import threading
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

from ._connection import connection

# Each is called once the server has answered, and the kernels are registered.
at_start: list[Callable[[], None]] = []

_started = False
_starting = threading.RLock()
_any_namespace = torch.library.Library("_", "IMPL")
_host_ops = torch.library.Library("aten", "IMPL")
# What the script has asked for before the device started.
_precision: str | None = None
_stepping_here = False


def register() -> None:
    from . import tpu

    _setup_privateuseone_for_python_backend("tpu", tpu)
    _any_namespace.fallback(_run_without_kernel, "PrivateUse1")
    _any_namespace.fallback(torch.library.fallthrough_kernel, "AutocastPrivateUse1")

    from . import _accelerator, _compile, _distributed, _storages

    _compile.register()
    _distributed.register()
    _storages.register()
    _accelerator.register(_host_ops)
    _follow_precision()


def is_started() -> bool:
    return _started


def start() -> None:
    """Connects to the server, unless that has been done."""
    global _started
    with _starting:
        if _started:
            return
        from . import _autocast, _composites, _distributed, _gradients, _kernels, _variables

        greeting = connection.open()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of kernels that replace PyTorch's compositions
            _kernels.register(greeting["ops"])
            _composites.register()
            _gradients.register()
            _distributed.register_kernels()
            _autocast.register(greeting["narrow"], greeting["float32"])
        _started = True
        # On this thread the backward pass has the script's lines on its stack, and Ctrl-C reaches it.
        torch.autograd.set_multithreading_enabled(False)
        # PyTorch's fast path for its transformer layers is one op, which only its own devices have.
        torch.backends.mha.set_fastpath_enabled(False)
        register_optimizer_step_pre_hook(_before_step)
        register_optimizer_step_post_hook(_after_step)
        connection.at_exit.append(_variables.look)
        connection.at_out_of_memory.append(_variables.look)
        if _precision is not None:
            connection.ask("set", {"name": "precision", "value": _precision})
        for callback in at_start:
            callback()


def _run_without_kernel(op: Any, *args: Any, **kwargs: Any) -> Any:
    from . import _fallback

    start()
    return _fallback.run(op, *args, **kwargs)


def _follow_precision() -> None:
    """PyTorch's default is "highest", and a TPU's is "medium". So the device follows calls, and not the value."""
    set_on_host = torch._C._set_float32_matmul_precision

    def set_everywhere(precision: str) -> None:
        global _precision
        set_on_host(precision)
        if precision in ("highest", "high", "medium"):
            _precision = precision
            if connection.is_open:
                connection.ask("set", {"name": "precision", "value": precision})

    torch._C._set_float32_matmul_precision = set_everywhere


def _before_step(optimiser: torch.optim.Optimizer, *_: Any) -> None:
    global _stepping_here
    from . import _variables

    if not torch.compiler.is_compiling():
        _stepping_here = connection.is_open and _variables.before_step(optimiser)


def _after_step(optimiser: torch.optim.Optimizer, *_: Any) -> None:
    from . import _sites, _variables

    if not torch.compiler.is_compiling() and _stepping_here:
        with connection.lock:
            connection.tell("end_step", _sites.current())
            connection.flush()
        _variables.after_step(optimiser)
