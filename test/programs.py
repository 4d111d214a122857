"""Small programs of ATen calls, which run both in PyTorch and in gotpu."""

import base64
import json
import os
import subprocess

import torch

DTYPES = {
    "pred": torch.bool,
    "u8": torch.uint8,
    "s8": torch.int8,
    "s16": torch.int16,
    "s32": torch.int32,
    "s64": torch.int64,
    "f16": torch.float16,
    "bf16": torch.bfloat16,
    "f32": torch.float32,
    "f64": torch.float64,
    "f8e4m3fn": torch.float8_e4m3fn,
    "f8e5m2": torch.float8_e5m2,
    "c64": torch.complex64,
    "c128": torch.complex128,
}
NAMES = {dtype: name for name, dtype in DTYPES.items()}


def encode(t):
    dense = torch.empty(t.numel(), dtype=t.dtype).copy_(t.detach().flatten())
    data = base64.b64encode(dense.view(torch.uint8).numpy().tobytes()).decode() if t.numel() else ""
    return {"dtype": NAMES[t.dtype], "shape": list(t.shape), "data": data, "grad": t.requires_grad}


def decode(array):
    dtype, data = DTYPES[array["dtype"]], bytearray(base64.b64decode(array["data"]))
    flat = torch.frombuffer(data, dtype=torch.uint8).view(dtype) if data else torch.empty(0, dtype=dtype)
    return flat.reshape(array["shape"])


def overload(name):
    packet, _, variant = name.partition(".")
    return getattr(getattr(torch.ops.aten, packet), variant or "default")


class Program:
    """Runs each call in PyTorch at once, and records it for gotpu."""

    def __init__(self):
        self.tensors, self.names, self.inputs, self.steps = [], {}, {}, []

    def name(self, t):
        if id(t) in self.names:
            return self.names[id(t)]
        name = self.remember(t)
        self.inputs[name] = encode(t)
        return name

    def remember(self, t):
        self.tensors.append(t)
        self.names[id(t)] = f"t{len(self.tensors)}"
        return self.names[id(t)]

    def argument(self, a):
        if isinstance(a, torch.Tensor):
            return {"ref": self.name(a)}
        if isinstance(a, list | tuple):
            return [self.argument(item) for item in a]
        if isinstance(a, torch.device | torch.layout | torch.memory_format):
            return "tpu" if isinstance(a, torch.device) else str(a)
        if isinstance(a, complex):
            return {"complex": repr(a).replace("j", "i")}
        if isinstance(a, torch.dtype):
            return {"dtype": NAMES[a]}
        return {"float": repr(a)} if isinstance(a, float) else a

    def record(self, op, args, kw=None):
        step = {"op": op, "args": [self.argument(a) for a in args], "no_grad": not torch.is_grad_enabled()}
        step["kw"] = {name: self.argument(a) for name, a in (kw or {}).items()}
        step["autocast"] = torch.is_autocast_enabled("cpu")
        self.steps.append(step)
        return step

    def __call__(self, op, /, *args, **kw):
        step = self.record(op, args, kw)
        result = overload(op)(*args, **kw)
        if isinstance(result, bool | int | float | complex):  # which gotpu gives as a tensor
            result = torch.tensor(result, dtype=args[0].dtype if op in ("item", "_local_scalar_dense") else None)
        results = result if isinstance(result, tuple | list) else [] if result is None else [result]
        step["results"] = [self.remember(t) for t in results]
        return result

    def flash(self, query, key, value, causal, window=0, segments=None, key_segments=None):
        """Is nn.FlashAttentionWith in gotpu, and plain attention with a mask in PyTorch."""
        step = self.record("flash", [query, key, value, causal, window, segments, key_segments])
        ahead = torch.arange(key.shape[-2]) - torch.arange(query.shape[-2])[:, None]
        mask = ((ahead <= 0) | (not causal)) & ((ahead.abs() < window) | (window == 0))
        if segments is not None:
            of_keys = segments if key_segments is None else key_segments
            mask = mask & (segments[..., None, :, None] == of_keys[..., None, None, :])
        result = overload("scaled_dot_product_attention")(query, key, value, mask, enable_gqa=True)
        step["results"] = [self.remember(result)]
        return result

    def differentiate(self, loss, inputs):
        """Returns gradients that can be differentiated again."""
        step = self.record("gradients", [loss, *inputs])
        grads = torch.autograd.grad(loss, inputs, create_graph=True, allow_unused=True)
        grads = [torch.zeros_like(x) if g is None else g.clone() for x, g in zip(inputs, grads, strict=True)]
        step["results"] = [self.remember(g) for g in grads]
        return grads

    def gradients(self, loss, leaves):
        self.record("backward", [loss])
        loss.backward()
        for leaf in leaves:
            self.record("grad", [leaf])["results"] = [self.remember(leaf.grad)]
        return [leaf.grad for leaf in leaves]

    def request(self, outputs, **settings):
        names = [self.name(t) for t in outputs]
        return {"settings": settings, "inputs": self.inputs, "steps": self.steps, "outputs": names}


class Driver:
    """The process built from ./driver."""

    def __init__(self, binary, backend="emulated"):
        self.backend = backend
        env = {**os.environ, "GOTPU_CACHE_SHARED": "off", "GOTPU_CACHE_REMOTE": "off", "GOTPU_BACKEND": backend}
        self.process = subprocess.Popen([binary], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=env)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.communicate()

    def ask(self, request):
        print(json.dumps(request), file=self.process.stdin, flush=True)
        return json.loads(self.process.stdout.readline())

    def schemas(self):
        """Returns each op's family and schema, by its name."""
        return {
            o["Schema"].partition("(")[0]: (o["Family"], o["Schema"]) for o in self.ask({"schemas": True})["schemas"]
        }

    def run(self, program, outputs, **settings):
        request = program.request(outputs, **settings)
        reply = self.ask(request)
        assert "error" not in reply, reply["error"]
        return [decode(reply["outputs"][name]) for name in request["outputs"]]
