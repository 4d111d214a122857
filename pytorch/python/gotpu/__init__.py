"""The device "tpu" for PyTorch, on gotpu's runtime.

`import torch` loads this package, so a script need not. It holds no values and computes nothing: it sends ATen calls to
a gotpu process, which it starts when the device is first used. What it offers a script is the module `torch.tpu`.
"""

import importlib.util
import os
import sys
from typing import Any

_loaded = False


def _autoload() -> None:
    """Registers the device, unless another package has PyTorch's one slot for that."""
    global _loaded
    if _loaded:
        return
    _loaded = True
    import torch

    owner = torch._C._get_privateuse1_backend_name()
    if importlib.util.find_spec("torch_tpu") is not None:
        _stand_aside("TorchTPU is installed, so the device tpu is TorchTPU's")
    elif owner != "privateuseone":
        _stand_aside(f"the device {owner} has PyTorch's one slot for a backend")
    elif os.name != "posix":
        _stand_aside("the device tpu needs Linux or macOS")
    elif torch.__version__ < "2.10":
        _stand_aside(f"the device tpu needs PyTorch 2.10 or later, and this is {torch.__version__}")
    else:
        from . import _backend

        _backend.register()


def _stand_aside(reason: str) -> None:
    """Says why only under `gotpu run`, where the user has asked for gotpu."""
    if "GOTPU_PIPES" in os.environ:
        print(f"gotpu: {reason}; gotpu will see none of this script's ops", file=sys.stderr)


def load_ipython_extension(shell: Any) -> None:
    """Is called by `%load_ext gotpu`."""
    import torch

    if getattr(getattr(torch, "tpu", None), "__package__", None) != __name__:
        raise RuntimeError("gotpu has stood aside for another package's device, or for an old PyTorch")
    from . import _notebook

    shell.meta.gotpu = _notebook.Extension(shell)
    shell.meta.gotpu.load()


def unload_ipython_extension(shell: Any) -> None:
    shell.meta.pop("gotpu").unload()


_autoload()
