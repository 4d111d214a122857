"""What benchmark.py times: each workload in Go cells, in PyTorch and in JAX, on the same tensors."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import torch
import torch.nn.functional as F

Tensors = dict[str, Any]


@dataclass
class Workload:
    name: str
    tensors: Tensors
    # The body of a function that returns a tensor. It has the map t, and what setup declares.
    go: str
    # Each takes the tensors. With trained, they give the loss, whose gradient AdamW then follows.
    torch: Callable[[Tensors], Any]
    jax: Callable[[Tensors], Any] | None
    setup: str = ""
    trained: list[str] = field(default_factory=list)
    one_op: bool = False
    # Unset if a compiler would not be doing the same work.
    compiles: bool = True
    # The module that is trained.
    net: Any = None


def normal(**shapes: tuple[int, ...]) -> Tensors:
    return {name: torch.randn(shape) for name, shape in shapes.items()}


def with_gradient(name: str, go: str, in_torch: Callable[[Any], Any], in_jax: Callable[[Any], Any]) -> Workload:
    def by_torch(t: Tensors) -> Any:
        y, back = torch.func.vjp(in_torch, t["x"])
        return y + back(t["g"])[0]

    def by_jax(t: Tensors) -> Any:
        y, back = jax.vjp(in_jax, t["x"])
        return y + back(t["g"])[0]

    # As with the peers, only the sum is kept.
    body = f'y := {go}; y.BackwardWith(t["g"]); slope := x.Grad(); x.ZeroGrad(); return y.Detach().Add(slope)'
    return Workload(name, normal(x=(4096, 1024), g=(4096, 1024)), body, by_torch, by_jax, 'x := t["x"].RequireGrad()')


def both(name: str, tensors: Tensors, go: str, f: Callable[[Tensors], Any]) -> Workload:
    """One op that PyTorch and JAX spell alike."""
    return Workload(name, tensors, "return " + go, f, f, one_op=True)


def norm(x: Any) -> Any:
    return (x - x.mean(-1, keepdims=True)) * jax.lax.rsqrt(x.var(-1, keepdims=True) + 1e-5)


def attend(q: Any, k: Any, v: Any) -> Any:
    scores = q @ k.swapaxes(-1, -2) / q.shape[-1] ** 0.5
    return jax.nn.softmax(jnp.where(jnp.tri(q.shape[-2], dtype=bool), scores, -jnp.inf)) @ v


def kernels() -> Iterator[Workload]:
    x = normal(x=(2048, 2048))
    yield Workload(
        "elementwise chain",
        x,
        'x := t["x"]; return x.Mul(0.5).Add(1).Tanh().Mul(x).Add(x.Mul(x).Mul(0.1))',
        lambda t: torch.tanh(t["x"] * 0.5 + 1) * t["x"] + t["x"] * t["x"] * 0.1,
        lambda t: jnp.tanh(t["x"] * 0.5 + 1) * t["x"] + t["x"] * t["x"] * 0.1,
    )
    yield with_gradient("softmax, both ways", "x.Softmax(-1)", lambda x: x.softmax(-1), jax.nn.softmax)
    go = 'tensor.Call("layer_norm", x, []int{1024})[0]'
    yield with_gradient("layer norm, both ways", go, lambda x: F.layer_norm(x, [1024]), norm)
    yield both("sum of columns", x, 't["x"].Sum(0)', lambda t: t["x"].sum(0))
    yield both("sum of rows", x, 't["x"].Sum(1)', lambda t: t["x"].sum(1))
    go = 'return t["x"].T().Clone()'
    yield Workload("transpose", x, go, lambda t: t["x"].T.contiguous(), lambda t: t["x"].T, one_op=True)
    for name, a, b in [
        ("1024³", (1024, 1024), (1024, 1024)),
        ("4×2048×2048", (4, 2048), (2048, 2048)),
        ("64 of 128³", (64, 128, 128), (64, 128, 128)),
        ("509×773×1021", (509, 773), (773, 1021)),
    ]:
        yield both(f"matmul {name}", normal(a=a, b=b), 't["a"].MatMul(t["b"])', lambda t: t["a"] @ t["b"])
    yield Workload(
        "causal attention",
        normal(q=(4, 8, 512, 64), k=(4, 8, 512, 64), v=(4, 8, 512, 64)),
        'return nn.Attention(t["q"], t["k"], t["v"], nil, true)',
        lambda t: F.scaled_dot_product_attention(t["q"], t["k"], t["v"], is_causal=True),
        lambda t: attend(t["q"], t["k"], t["v"]),
        one_op=True,
    )


def resnet(t: Tensors, conv: Any, pool: Any, relu: Any) -> Any:
    """ResNet-18, with each batch norm folded to a scale and a shift."""

    def unit(x: Any, name: str, stride: int) -> Any:
        return conv(x, t[name], stride, t[name].shape[-1] // 2) * t[name + "_scale"] + t[name + "_shift"]

    x = pool(relu(unit(t["x"], "stem", 2)))
    for i in range(8):
        down = f"down{i}" in t
        x = relu(unit(relu(unit(x, f"a{i}", 1 + down)), f"b{i}", 1) + (unit(x, f"down{i}", 2) if down else x))
    return x.mean((2, 3)) @ t["head"].T


def resnet_workload(folder: Path) -> Workload:
    shapes, width = {"stem": (64, 3, 7, 7)}, 64
    for i in range(8):
        before, width = width, 64 << i // 2
        shapes |= {f"a{i}": (width, before, 3, 3), f"b{i}": (width, width, 3, 3)}
        shapes |= {f"down{i}": (width, before, 1, 1)} if before != width else {}
    t = normal(x=(4, 3, 224, 224), head=(1000, 512))
    for name, shape in shapes.items():
        t[name] = torch.randn(shape) / (shape[1] * shape[2] * shape[3]) ** 0.5
        t |= {name + "_scale": torch.rand(shape[0], 1, 1) + 0.5, name + "_shift": torch.randn(shape[0], 1, 1) / 8}

    def by_torch(t: Tensors) -> Any:
        return resnet(t, lambda x, w, s, p: F.conv2d(x, w, None, s, p), lambda x: F.max_pool2d(x, 3, 2, 1), F.relu)

    def by_jax(t: Tensors) -> Any:
        sides = [(0, 0), (0, 0), (1, 1), (1, 1)]
        return resnet(
            t,
            lambda x, w, s, p: jax.lax.conv_general_dilated(x, w, (s, s), [(p, p)] * 2),
            lambda x: jax.lax.reduce_window(x, -jnp.inf, jax.lax.max, (1, 1, 3, 3), (1, 1, 2, 2), sides),
            jax.nn.relu,
        )

    module: Any = type("ResNet", (torch.nn.Module,), {"forward": lambda _, x: by_torch(t | {"x": x})})()
    torch.export.save(torch.export.export(module, (t["x"],)), folder / "resnet.pt2")
    setup = 'program, _ := model.LoadExported("resnet.pt2")'
    return Workload("ResNet-18, 4 images", t, 'return program.Call(t["x"])[0]', by_torch, by_jax, setup)


def training(name: str, modules: list[Any], layers: str, x: Any, forward: Callable[[Tensors], Any]) -> Workload:
    net = torch.nn.Sequential(*modules)
    t = dict(net.state_dict()) | {"x": x, "labels": torch.randint(10, (x.shape[:-1].numel(),))}
    setup = f"""net := nn.Sequential{{{layers}}}
        for name, p := range nn.StateDict(net) {{ p.CopyInPlace(t[name]) }}
        opt := optim.NewAdamW(nn.Parameters(net), 1e-3)"""
    go = """loss := nn.CrossEntropy(net.Forward(t["x"]).Reshape(-1, 10), t["labels"])
        loss.Backward(); opt.Step(); opt.ZeroGrad(); return loss"""

    def by_torch(t: Tensors) -> Any:
        scores = torch.func.functional_call(net, {key: t[key] for key in net.state_dict()}, t["x"])
        return F.cross_entropy(scores.reshape(-1, 10), t["labels"])

    def by_jax(t: Tensors) -> Any:
        return -jnp.take_along_axis(jax.nn.log_softmax(forward(t).reshape(-1, 10)), t["labels"][:, None], 1).mean()

    return Workload(name, t, go, by_torch, by_jax, setup, list(net.state_dict()), net=net)


def linear(t: Tensors, prefix: str, x: Any) -> Any:
    return x @ t[prefix + "weight"].T + t[prefix + "bias"]


def perceptron(t: Tensors) -> Any:
    return linear(t, "4.", jax.nn.relu(linear(t, "2.", jax.nn.relu(linear(t, "0.", t["x"])))))


def transformer(t: Tensors) -> Any:
    x = t["x"]
    for at in ("0.", "1."):
        h = linear(t, at + "self_attn.in_proj_", norm(x) * t[at + "norm1.weight"] + t[at + "norm1.bias"])
        q, k, v = h.reshape(*x.shape[:2], 3, 4, -1).transpose(2, 0, 3, 1, 4)
        heard = jax.nn.softmax(q @ k.swapaxes(-1, -2) / q.shape[-1] ** 0.5) @ v
        x += linear(t, at + "self_attn.out_proj.", heard.swapaxes(1, 2).reshape(x.shape))
        h = linear(t, at + "linear1.", norm(x) * t[at + "norm2.weight"] + t[at + "norm2.bias"])
        x += linear(t, at + "linear2.", jax.nn.gelu(h, approximate=False))
    return linear(t, "2.", x)


def generation() -> Workload:
    from transformers import AutoModelForCausalLM

    name, prompt = "distilbert/distilgpt2", [464, 3139, 286, 4881, 318]
    lm = AutoModelForCausalLM.from_pretrained(name)
    listed = ", ".join(map(str, prompt))
    go = f"tokens := lm.GenerateTokens([][]int{{{{{listed}}}}}, model.GenerateOptions{{MaxTokens: 16}})[0]"

    def by_torch(_: Tensors) -> Any:
        tokens = lm.generate(torch.tensor([prompt]), max_new_tokens=16, do_sample=False, pad_token_id=0)
        return tokens[0, len(prompt) :][:4]  # later ones may be near ties, which bf16 products decide otherwise

    setup = f'lm, _ := model.LoadLanguageModel("{name}")'
    go += "; return tensor.From(tokens[:4])"
    return Workload("distilgpt2, 16 tokens", normal(x=(1,)), go, by_torch, None, setup, compiles=False)


def tiny_ops(t: Tensors) -> Any:
    x = t["x"]
    for _ in range(5000):
        x = x * 0.5 + t["x"]
    return x


def workloads(folder: Path) -> Iterator[Workload]:
    yield from kernels()
    yield resnet_workload(folder)
    nn = torch.nn
    layers = "nn.NewLinear(784, 1024), nn.ReLU{}, nn.NewLinear(1024, 1024), nn.ReLU{}, nn.NewLinear(1024, 10)"
    modules = [nn.Linear(784, 1024), nn.ReLU(), nn.Linear(1024, 1024), nn.ReLU(), nn.Linear(1024, 10)]
    yield training("MLP training step", modules, layers, torch.randn(256, 784), perceptron)
    layers = "nn.NewTransformerBlock(256, 4, 1024), nn.NewTransformerBlock(256, 4, 1024), nn.NewLinear(256, 10)"
    modules = [nn.TransformerEncoderLayer(256, 4, 1024, 0, "gelu", batch_first=True, norm_first=True) for _ in range(2)]
    x = torch.randn(8, 128, 256)
    yield training("transformer training step", [*modules, nn.Linear(256, 10)], layers, x, transformer)
    yield generation()
    go = 'x, step := t["x"].Clone(), t["x"]; for range 5000 { x = x.Mul(0.5).Add(step) }; return x'
    yield Workload("10,000 tiny ops", normal(x=(8,)), go, tiny_ops, None, compiles=False)
