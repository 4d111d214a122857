"""gotpu fit on programs that PyTorch exports here, against PyTorch's counts and the emulator's peak."""

import json
import subprocess

import pytest
import torch
from torch import nn
from torch.export import Dim
from torch.utils.flop_counter import FlopCounterMode


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(500, 64).requires_grad_(False)
        self.blocks = nn.ModuleList(nn.Sequential(nn.Linear(64, 64), nn.GELU()) for _ in range(3))
        self.head = nn.Linear(64, 3)

    def forward(self, ids, mask):
        x = self.embed(ids)
        for block in self.blocks:
            x = x + block(x)
        return self.head(x * mask[..., None])


def example(batch, length):
    return torch.zeros(batch, length, dtype=torch.long), torch.ones(batch, length)


@pytest.fixture(scope="module")
def run(gotpu, tmp_path_factory):
    folder = tmp_path_factory.mktemp("fit")
    free = {0: Dim("batch", max=100), 1: Dim("length", max=512)}
    torch.export.save(torch.export.export(Tagger(), example(2, 5), dynamic_shapes=(free, free)), folder / "free.pt2")
    with torch.device("meta"):
        torch.export.save(torch.export.export(Tagger(), example(1, 5)), folder / "frozen.pt2")

    def call(line, status=0, cells=""):
        done = subprocess.run([gotpu, *line.split()], cwd=folder, input=cells, capture_output=True, text=True)
        assert done.returncode == status, done.stderr
        return done.stderr if status else json.loads(done.stdout.splitlines()[-1])

    return call


def test_parameters_and_products_are_pytorchs(run):
    net = Tagger()
    with FlopCounterMode(display=False) as counter:
        net(*example(8, 40)).square().mean().backward()
    report = run("fit free.pt2 --json --train --batch 8 --seq 40")
    assert report["assumptions"]["inputs"] == ["ids s64[8,40]", "mask f32[8,40]"]
    assert report["parameters"] == sum(p.numel() for p in net.parameters())
    assert report["trained_parameters"] == sum(p.numel() for p in net.parameters() if p.requires_grad)
    assert report["assumptions"]["frozen"] == ["embed.weight"]
    assert report["stages"][-1]["matrix_flops"] == counter.get_total_flops()
    assert {"embed", "blocks.*.*", "head"} <= {m["module"] for m in report["modules"]}
    assert report["largest_batch"]["value"] == 100 and "wider Dim" in report["largest_batch"]["stopped"]
    assert run("fit free.pt2 --json --train --only embed")["trained_parameters"] == net.embed.weight.numel()


def test_the_peak_is_the_emulators(run):
    cells = """program, _ := model.LoadExported("free.pt2")
ids, mask := tensor.From(slices.Repeat([][]int{make([]int, 40)}, 8)), tensor.From(slices.Repeat([][]float32{make([]float32, 40)}, 8))
var out *tensor.Tensor
tensor.NoGrad(func() { out = program.Call(ids, mask)[0] })
%hbm --json
"""  # noqa: E501
    emulated = run("--mode fuse", cells=cells)
    assert emulated["backend"] == "emulated"
    assert run("fit free.pt2 --json --input 8x40")["peak_bytes"] == emulated["peak_bytes"]


def test_a_mask_is_bounded_with_its_tokens(run):
    compiles = run("fit free.pt2 --json --shapes 2x9,2x20,2x77,2x130,2x200")["compiles"]
    assert compiles["bounds"] == [0, 200]
    assert compiles["without_bounds"]["compiles"] * 2 == compiles["with_bounds"]["compiles"] * 5 > 0


def test_a_frozen_dimension_has_its_remedy(run):
    report = run("fit frozen.pt2 --json")
    assert report["fits"] and "largest_batch" not in report and "Dim.DYNAMIC" in report["notes"][0]
    for flags in ["--batch 4", "--seq 9", "--shapes 1x5,1x6"]:
        assert "the export froze it" in run(f"fit frozen.pt2 {flags}", 1)
    assert "Dim.DYNAMIC" in (error := run("fit frozen.pt2 --batch 4", 1)) and "size 2 or more" in error
    assert "did you mean mask" in run("fit free.pt2 --input maks=2x5", 1)


@pytest.fixture(scope="module")
def olmo(tmp_path_factory):
    """An architecture that gotpu does not build, exported on the meta device as gotpu's recipe does."""
    import transformers

    config = transformers.Olmo2Config(num_hidden_layers=2, num_key_value_heads=8, eos_token_id=0, vocab_size=32000)
    with torch.device("meta"):
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    arguments = {"input_ids": torch.zeros(2, 16, dtype=torch.long, device="meta"), "use_cache": False}
    free = {"input_ids": {0: Dim.DYNAMIC, 1: Dim.DYNAMIC}, "use_cache": None}
    path = tmp_path_factory.mktemp("olmo") / "olmo.pt2"
    torch.export.save(torch.export.export(model.eval(), (), arguments, dynamic_shapes=free), path)
    return path


def test_an_exported_language_model_has_a_cache_and_a_real_length(run, olmo):
    report = run(f"fit {olmo} --json --verdict-only --batch 3 --kv-length 4096")
    assert report["assumptions"]["inputs"] == ["input_ids s64[3,2048]"]
    assert [stage["name"] for stage in report["stages"]] == ["load", "prefill", "decode"]
    layers, kv_heads, head_size = 2, 8, 128
    cache = next(kind for kind in report["kinds"] if kind["kind"] == "KV cache")
    assert cache["unpadded_bytes"] == layers * 2 * 3 * 4096 * kv_heads * head_size * 2
    assert run(f"fit {olmo} --json --verdict-only --kv-length 0")["stages"][-1]["name"] == "forward"
    assert "needs an export of a causal language model" in run("fit free.pt2 --kv-length 64", 1)


def test_an_export_may_be_larger_than_one_chip(run, olmo):
    report = run(f"fit {olmo} --json --capacity 512MiB")
    assert not report["fits"] and report["smallest_slice"]["slice"] == "v6e-4"


def test_other_attention_gives_an_exports_own_results(run, tmp_path):
    import transformers

    sizes = {"hidden_size": 64, "intermediate_size": 64, "num_attention_heads": 4, "num_key_value_heads": 2}
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(num_hidden_layers=2, vocab_size=50, **sizes)).eval()
    ids = torch.arange(18).reshape(2, 9)
    free = {"input_ids": {0: Dim.DYNAMIC, 1: Dim.DYNAMIC}, "use_cache": None}
    program = torch.export.export(model, (), {"input_ids": ids, "use_cache": False}, dynamic_shapes=free)
    torch.export.save(program, tmp_path / "llama.pt2")
    cells = f"""program, _ := model.LoadExported("{tmp_path / "llama.pt2"}")
var heads []int
flash := func(a model.AttentionCall) *tensor.Tensor {{
    heads = append(heads, a.Key.Size(1))
    return nn.FlashAttentionWith(a.Query, a.Key, a.Value, nn.FlashOptions{{Causal: true, Scale: a.Scale}})
}}
logits := program.CallWithAttention(flash, tensor.Arange(18).Reshape(2, 9))[0]
text, _ := json.Marshal([]any{{heads, logits.Float64s()}})
fmt.Println(string(text))
"""
    heads, logits = run("--precision highest", cells='import "encoding/json"\n' + cells)
    assert heads == [2, 2]
    torch.testing.assert_close(torch.tensor(logits), model(ids).logits.flatten())
