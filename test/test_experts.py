"""Grouped products and experts give what PyTorch, transformers and JAX do."""

import json
import re
import subprocess
from pathlib import Path
from typing import Any

import jax
import jax.extend.backend
import jax.numpy as jnp
import numpy as np
import pytest
import torch
import transformers
from jaxlib import xla_client
from safetensors.torch import load_file, save_file
from transformers.models.gpt_oss.modeling_gpt_oss import GptOssExperts
from transformers.models.mixtral.modeling_mixtral import MixtralExperts

from exported import TOLERANCE, distance, run
from modules import census
from programs import Driver, Program
from test_exported_models import follow_recipe

pytestmark = pytest.mark.filterwarnings("ignore")


def cells(gotpu: Path, folder: Path, source: str, *flags: str) -> str:
    done = subprocess.run([gotpu, *flags], input=source, capture_output=True, text=True, cwd=folder, check=False)
    assert done.returncode == 0 and not done.stderr, done.stderr
    return done.stdout


def group_by_group(a: torch.Tensor, b: torch.Tensor, ends: list[int]) -> torch.Tensor:
    """Is torch._grouped_mm for any dtype and strides, with zeros past the last group."""
    spans = [slice(*span) for span in zip([0, *ends], ends, strict=False)]
    if a.dim() == 3:
        return group_by_group(b.mT, a.mT, ends).mT
    if b.dim() == 2:
        return torch.stack([a[:, span] @ b[span] for span in spans])
    return torch.cat([*(a[span] @ w for span, w in zip(spans, b, strict=True)), a[ends[-1] :] @ (b[0] * 0)])


@pytest.mark.parametrize("shapes", [([9, 3], [4, 3, 5]), ([4, 2, 3], [3, 9]), ([2, 9], [9, 5])], ids=str)
def test_gradients_of_gradients(driver: Driver, shapes: tuple[list[int], list[int]]) -> None:
    torch.manual_seed(0)
    leaves, ends = [torch.randn(shape, dtype=torch.float64).requires_grad_() for shape in shapes], [2, 2, 3, 7]
    p = Program()
    step = p.record("_grouped_mm", [*leaves, torch.tensor(ends, dtype=torch.int32)])
    y = group_by_group(leaves[0], leaves[1], ends)
    step["results"] = [p.remember(y)]
    slopes = p.differentiate(p("sum", p("sin", y)), leaves)
    curvature = p("add.Tensor", *(p("sum", p("square", slope)) for slope in slopes))
    expected = [y, *slopes, *p.gradients(curvature, leaves)]
    torch.testing.assert_close(driver.run(p, expected, mode="fuse"), expected)


def test_histc_counts_integers_as_it_does_floats(driver: Driver) -> None:
    """PyTorch takes integers only on an accelerator."""
    x = torch.randint(-20, 400, [2000], generator=torch.Generator().manual_seed(0))
    for dtype, args in [(torch.int32, (384, 0, 383)), (torch.int64, (7, -3, 50)), (torch.int64, (5,))]:
        p = Program()
        step = p.record("histc", [x.to(dtype), *args])
        want = torch.histc(x.double(), *args).to(dtype)
        step["results"] = [p.remember(want)]
        torch.testing.assert_close(driver.run(p, [want]), [want])


MIX = """
func mix(name string, e *nn.Experts, place func(*tensor.Tensor) *tensor.Tensor) {
	given, _ := checkpoint.Load(name + ".safetensors")
	x, weights := given["x"].RequireGrad(), given["weights"].RequireGrad()
	y := e.Mix(place(x), place(given["chosen"]), place(weights))
	y.Sin().Sum().Backward()
	results := map[string]*tensor.Tensor{"y": y, "x": x.Grad(), "weights": weights.Grad()}
	for path, p := range nn.NamedParameters(e) {
		results[path] = p.Grad()
	}
	if err := checkpoint.Save(fmt.Sprint(name, dist.MeshOf(y) != nil, ".safetensors"), results); err != nil {
		panic(err)
	}
}
mesh := dist.NewMesh(dist.Axis{Name: "expert", Size: 4})
for _, name := range []string{"mixtral", "gpt_oss"} {
	for _, sharded := range []bool{false, true} {
		w, _ := checkpoint.Load(name + ".safetensors")
		e := &nn.Experts{GateUp: w["gate_up_proj"].RequireGrad(), Down: w["down_proj"].RequireGrad()}
		if name == "gpt_oss" {
			e.GateUpBias, e.DownBias = w["gate_up_proj_bias"].RequireGrad(), w["down_proj_bias"].RequireGrad()
			e.Transposed, e.Gate = true, nn.ClampedSwiGLU{Alpha: 1.702, Limit: 1}
		}
		if sharded {
			mesh.ExpertParallel(e, "expert")
			mix(name, e, func(t *tensor.Tensor) *tensor.Tensor { return mesh.Distribute(t, dist.Shard(0)) })
		} else {
			mix(name, e, func(t *tensor.Tensor) *tensor.Tensor { return t })
		}
	}
}
"""


def test_experts_are_transformers_on_one_device_and_on_four(gotpu: Path, tmp_path: Path) -> None:
    torch.manual_seed(0)
    sizes: dict[str, Any] = {"hidden_size": 12, "intermediate_size": 10, "num_local_experts": 8}
    sizes["experts_implementation"] = "eager"
    modules = {
        "mixtral": MixtralExperts(transformers.MixtralConfig(**sizes, num_attention_heads=2)),
        "gpt_oss": GptOssExperts(transformers.GptOssConfig(**sizes, swiglu_limit=1.0)),
    }
    wanted = {}
    for name, experts in modules.items():
        for p in experts.parameters():
            torch.nn.init.normal_(p, std=0.3)
        x, weights = torch.randn(20, 12).requires_grad_(), torch.rand(20, 3).requires_grad_()
        chosen = torch.rand(20, 7).topk(3).indices  # No token takes the last expert.
        save_file(
            {"x": x, "chosen": chosen, "weights": weights, **experts.state_dict()}, tmp_path / f"{name}.safetensors"
        )
        y = experts(x, chosen, weights)
        y.sin().sum().backward()
        wanted[name] = {"y": y, "x": x.grad, "weights": weights.grad} | {
            n: p.grad for n, p in experts.named_parameters()
        }
    cells(gotpu, tmp_path, MIX, "--devices", "4", "--precision", "highest")
    for name, want in wanted.items():
        for sharded in ("false", "true"):
            torch.testing.assert_close(load_file(tmp_path / f"{name}{sharded}.safetensors"), want)


def module_for_tpu(gotpu: Path, folder: Path, body: str, arguments: str, setup: str = "") -> str:
    function = f"f := tensor.Compile(func(in []*tensor.Tensor) []*tensor.Tensor {{ {body} }})"
    lines = [setup, function, f"given := []*tensor.Tensor{{{arguments}}}", *["out := f.Call(given...)"] * 3]
    printed = cells(gotpu, folder, "\n".join([*lines, "%hlo --for tpu --json"]), "--backend", "dry", "--devices", "4")
    (module,) = json.loads(printed[printed.index("{") :])["modules"]
    return str(module["text"])


def for_a_cpu(module: str) -> str:
    """Replaces each chlo.ragged_dot, which XLA cannot run on a CPU, with a call of JAX's own stand-in."""
    functions: list[str] = []

    def call(op: re.Match[str]) -> str:
        operands, attributes, types = op.groups()
        dims = {name: [int(d)] for name, d in re.findall(r"(\w+)_dimensions = \[(\d)\]", attributes)}
        summed = (dims["lhs_contracting"], dims["rhs_contracting"])
        numbers = jax.lax.RaggedDotDimensionNumbers((summed, ((), ())), dims["lhs_ragged"], dims.get("rhs_group", []))
        shapes = re.findall(r"tensor<([\dx]+)x([fi])32>", types)[:3]
        arguments = [jnp.zeros([*map(int, shape.split("x"))], f"{kind}4") for shape, kind in shapes]
        text = jax.jit(lambda a, b, sizes: jax.lax.ragged_dot_general(a, b, sizes, numbers)).lower(*arguments).as_text()
        prefix = f"@jax{len(functions)}_"
        functions.append(text[text.index("\n") : text.rindex("}")].replace("@", prefix).replace("public", "private"))
        return f"func.call {prefix}main({operands}) : {types}"

    module = re.sub(r'"chlo.ragged_dot"\((.*?)\) (\{.*\}) : (\(.*\) -> tensor<\w*>)', call, module)
    return module[: module.rindex("}")] + "".join(functions) + "}"


def test_a_tpu_is_sent_the_products_that_jax_sends(gotpu: Path, tmp_path: Path) -> None:
    body = """y := in[0].GroupedMatMul(in[1], in[2])
        return append(tensor.Gradients(y.Mul(y).Sum(), in[0], in[1]), y)"""
    arguments = """tensor.Ones(16, 8).RequireGrad(), tensor.Ones(4, 8, 6).RequireGrad(),
        tensor.FromAs(tensor.Int32, []int{1, 2, 3, 4})"""
    ours = module_for_tpu(gotpu, tmp_path, body, arguments)

    def step(x: jax.Array, w: jax.Array, sizes: jax.Array) -> list[jax.Array]:
        y, pull_back = jax.vjp(lambda x, w: jax.lax.ragged_dot(x, w, sizes), x, w)
        return [*pull_back(2 * y), y]

    def products(text: str) -> list[tuple[str, str]]:
        return sorted(re.findall(r'"chlo.ragged_dot".*(#chlo.ragged_dot<.*?>).* : (\(.*\) -> tensor<\w*>)', text))

    draw = np.random.default_rng(0)
    x, w = (jnp.asarray(draw.integers(-3, 4, shape), jnp.float32) for shape in [(16, 8), (4, 8, 6)])
    sizes = jnp.array([5, 0, 2, 6], jnp.int32)
    theirs = jax.jit(step).trace(x, w, sizes).lower(lowering_platforms=("tpu",)).as_text()
    assert len(products(ours)) == 3 and products(ours) == products(theirs)

    backend = jax.extend.backend.get_backend("cpu")
    executable = backend.compile_and_load(for_a_cpu(ours), backend.devices()[:1], xla_client.CompileOptions())
    by_type = {"16x8xf32": x, "4x8x6xf32": w, "4xi32": jnp.cumsum(sizes, dtype=jnp.int32)}
    signature = re.findall(r"%arg\d+: tensor<(\w+)>", ours)
    results = executable.execute([by_type[t] for t in signature])
    for want in step(x, w, sizes):
        assert any(np.array_equal(got, want) for got in results)


@pytest.mark.parametrize(("sharded", "capacity", "per_choice"), [(False, 0, 5), (True, 2, 20), (True, 0, 40)])
def test_routing_suits_a_tpu(gotpu: Path, tmp_path: Path, sharded: bool, capacity: int, per_choice: int) -> None:
    """Rows move whole, with 32-bit indices, and nothing is scattered.

    On four devices, room for any choices takes twice the slots of a capacity of 2, and so twice the indices.
    """
    tokens, k = 512, 2
    setup = f"""e := nn.NewExperts(8, 256, 128)
        e.Capacity = {capacity}
        x, weights := tensor.Ones({tokens}, 256), tensor.Ones({tokens}, {k})
        chosen := weights.Cast(tensor.Int32)"""
    if sharded:
        setup += """
            mesh := dist.NewMesh(dist.Axis{Name: "expert", Size: 4})
            mesh.ExpertParallel(e, "expert")
            place := func(t *tensor.Tensor) *tensor.Tensor { return mesh.Distribute(t, dist.Shard(0)) }
            x, chosen, weights = place(x), place(chosen), place(weights)"""
    body = "return tensor.Gradients(e.Mix(in[0], in[1], in[2]).Square().Sum(), in[0], in[2], e.GateUp, e.Down)"
    found = census(module_for_tpu(gotpu, tmp_path, body, "x.RequireGrad(), chosen, weights.RequireGrad()", setup))
    assert (found.ops["ragged_dot"], found.ops["while"], found.ops["scatter"]) == (6, 0, 0)
    assert found.wide == [] and found.indices <= per_choice * tokens * k


def test_an_exported_mixture_compiles_and_is_planned(
    driver: Driver, gotpu: Path, tmp_path: Path, monkeypatch: Any
) -> None:
    sizes: dict[str, Any] = {
        "hidden_size": 16,
        "intermediate_size": 16,
        "num_attention_heads": 2,
        "num_key_value_heads": 1,
    }
    config = transformers.GptOssConfig(**sizes, head_dim=8, num_hidden_layers=1, vocab_size=50, num_local_experts=8)
    transformers.GptOssForCausalLM(config).save_pretrained(tmp_path)
    model = follow_recipe(monkeypatch, tmp_path, tmp_path / "real.pt2")
    calls = [[torch.randint(50, (2, 7))] for _ in range(3)]
    for (ids,), got in zip(calls, run(driver, tmp_path / "real.pt2", calls, compiled=True)["Calls"], strict=True):
        assert distance(got["Outputs"], model(ids, use_cache=False)) < TOLERANCE

    # A graph break, or a gather of the experts, would be a warning.
    follow_recipe(monkeypatch, tmp_path, tmp_path / "meta.pt2", "--meta")
    source = """p, _ := model.LoadExported("meta.pt2")
        f := tensor.Compile(func(in []*tensor.Tensor) []*tensor.Tensor { return p.Call(in[0]) })
        func step() { y := f.Call(tensor.RandInt(0, 50, 3, 9))[0]; y.Sum().Backward(); fmt.Println(y.Type()) }
        for range 3 { step() }
        dist.NewMesh(dist.Axis{Name: "expert", Size: 4}).ExpertParallel(p, "expert")
        step()"""
    assert cells(gotpu, tmp_path, source, "--backend", "dry", "--devices", "4").split() == ["f32[3,9,50]"] * 4
