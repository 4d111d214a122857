"""Gemma, Phi-3 and the mixtures of experts against transformers, and what every family shares: masks and refusals.

families/published.json has the sizes of published models. Each names its source, in MaxText or AXLearn, as "_source".
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoConfig, AutoModelForCausalLM
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

from jobs import run_program
from test_language_models import GPT2, LLAMA, YARN, apart, edit_json, one_thread, rewrite_weights  # noqa: F401

GEMMA = LLAMA | {"sliding_window": 5, "query_pre_attn_scalar": 11}
GEMMA3 = GEMMA | {"num_hidden_layers": 3, "sliding_window_pattern": 2, "rope_local_base_freq": 90.0}
GEMMA3 |= {"rope_scaling": {"rope_type": "linear", "factor": 8.0}, "rope_theta": 5000.0}
VISION = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "image_size": 16}
PHI3 = {key: value for key, value in LLAMA.items() if key != "head_dim"}
LONGROPE = {"rope_type": "longrope", "short_factor": [1.0, 1.5, 2.0], "long_factor": [2.0, 5.0, 9.0]}
LONG_PHI3 = PHI3 | {"partial_rotary_factor": 0.75, "rope_scaling": LONGROPE}
EXPERTS = LLAMA | {"num_local_experts": 4, "num_experts_per_tok": 2}
BALANCED = {"output_router_logits": True, "router_aux_loss_coef": 0.5}
QWEN3_MOE = LLAMA | {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16}
SPARSER = {"num_hidden_layers": 4, "decoder_sparse_step": 2, "mlp_only_layers": [1]}
DEEPSEEK = PHI3 | {"num_key_value_heads": 4, "kv_lora_rank": 12, "q_lora_rank": 10, "rms_norm_eps": 1e-3}
DEEPSEEK |= {"qk_nope_head_dim": 6, "qk_rope_head_dim": 8, "v_head_dim": 10, "first_k_dense_replace": 1}
DEEPSEEK |= {"n_routed_experts": 12, "num_experts_per_tok": 3, "moe_intermediate_size": 16, "n_shared_experts": 2}
GROUPS = {"n_group": 4, "topk_group": 2, "routed_scaling_factor": 1.5}
SHARPENED = {"rope_parameters": YARN | {"mscale": 0.9, "mscale_all_dim": 0.7}}
TINY = {
    "gpt2": ("gpt2", GPT2),
    "qwen2-late-windows": ("qwen2", LLAMA | {"use_sliding_window": True, "sliding_window": 5, "max_window_layers": 1}),
    "gemma2": ("gemma2", GEMMA | {"attn_logit_softcapping": 2.0, "final_logit_softcapping": 3.0}),
    "gemma3": ("gemma3_text", GEMMA3),
    "gemma3-multimodal": ("gemma3", {"text_config": GEMMA3, "vision_config": VISION, "mm_tokens_per_image": 1}),
    "phi3": ("phi3", PHI3 | {"sliding_window": 6}),
    # The first changes frequencies within its prompt, and the second while it generates.
    "phi3-long": ("phi3", LONG_PHI3 | {"original_max_position_embeddings": 8}),
    "phi3-crossing": ("phi3", LONG_PHI3 | {"original_max_position_embeddings": 14}),
    "mixtral": ("mixtral", EXPERTS | BALANCED | {"sliding_window": 7}),
    "qwen3-moe": ("qwen3_moe", QWEN3_MOE | BALANCED | {"norm_topk_prob": True}),
    "qwen3-moe-sparser": ("qwen3_moe", QWEN3_MOE | SPARSER),
    "gpt-oss": ("gpt_oss", EXPERTS | BALANCED | {"sliding_window": 5, "swiglu_limit": 1.0, "intermediate_size": 64}),
    "deepseek2": ("deepseek_v2", DEEPSEEK | GROUPS | SHARPENED | {"topk_method": "group_limited_greedy"}),
    "deepseek2-lite": ("deepseek_v2", DEEPSEEK | {"q_lora_rank": None, "attention_bias": True, "mlp_bias": True}),
    "deepseek3": ("deepseek_v3", DEEPSEEK | GROUPS | SHARPENED),
    "deepseek3-halves": ("deepseek_v3", DEEPSEEK | GROUPS | {"rope_interleave": False, "norm_topk_prob": False}),
}
# These are saved with their experts merged, as transformers holds them. The rest have one tensor for each.
MERGED = {"qwen3-moe-sparser", "deepseek2-lite"}
LENGTH, NEW_TOKENS = 13, 8


def tiny(name):
    torch.manual_seed(0)
    kind, sizes = json.loads(json.dumps(TINY[name]))  # a copy, since transformers changes what it is given
    sizes.get("text_config", sizes).update(vocab_size=200, pad_token_id=0, bos_token_id=1, eos_token_id=2)
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(kind, **sizes)).eval()
    # As they start, biases are 0, norms are 1, and attention looks everywhere alike.
    with torch.no_grad():
        for t in [*model.parameters(), *(b for path, b in model.named_buffers() if "correction" in path)]:
            t.add_(torch.randn_like(t) * 0.2)
    return model


def run_jobs(gotpu, folder, jobs, *flags):
    return run_program(gotpu, "families", folder, jobs, *flags)


def batch(masked):
    """A masked batch has a row that is padded on the right, and one on the left with a gap."""
    ids = torch.randint(3, 200, (2, LENGTH), generator=torch.Generator().manual_seed(1))
    if not masked:
        return {"input_ids": ids, "labels": ids}
    mask = torch.ones_like(ids)
    mask[0, -3:] = mask[1, :4] = mask[1, 7] = 0
    # What a token that sees nothing predicts depends on which of its attentions transformers runs.
    labels = ids.masked_fill(mask == 0, -100)
    labels[1, 4] = -100
    return {"input_ids": ids, "attention_mask": mask, "labels": labels}


def job_for(folder, masked=False, **more):
    inputs = {key: t.tolist() for key, t in batch(masked).items()}
    job = {"Model": folder, "Save": folder / f"results-{masked}", "IDs": inputs["input_ids"]}
    return job | {"Mask": inputs.get("attention_mask"), "Labels": inputs["labels"]} | more


def generating(folder):
    return job_for(folder, Prompts=[list(range(20, 31))], MaxTokens=NEW_TOKENS)


def compare(model, job, result, packed=()):
    """Packed has the ends of the names of the weights that must collect no gradient."""
    name = job["Save"]
    assert not result["Error"], name
    if job.get("Prompts"):
        prompt = torch.tensor(job["Prompts"])
        options = {"max_new_tokens": NEW_TOKENS, "do_sample": False, "eos_token_id": None}
        if hasattr(model.config, "output_router_logits"):
            options["output_router_logits"] = False
        done = model.generate(prompt, attention_mask=torch.ones_like(prompt), **options)
        assert result["Tokens"] == done[:, prompt.shape[1] :].tolist(), name
    inputs = batch(job["Mask"] is not None)
    got, want = load_file(job["Save"]), model(**inputs)
    kept = inputs.get("attention_mask", torch.ones(2, LENGTH)) == 1
    assert apart(got.pop("logits")[kept], want.logits[kept]) < 1e-5, name
    assert apart(got.pop("loss"), want.loss) < 1e-5, name
    model.zero_grad()
    want.loss.backward()
    gradients = {
        path.replace("language_model.", ""): p.grad
        for path, p in model.named_parameters()
        if p.grad is not None and not path.endswith(packed)
    }
    assert got.keys() == gradients.keys(), name
    for path, gradient in gradients.items():
        assert apart(got[path], gradient) < 1e-4, (name, path)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    root, models = tmp_path_factory.mktemp("families"), {name: tiny(name) for name in TINY}
    for name, model in models.items():
        model.save_pretrained(root / name, save_original_format=name not in MERGED)
    # The published Gemma 3 has its settings as transformers 4 wrote them.
    edit_json(root / "gemma3/config.json", **GEMMA3, rope_parameters=..., layer_types=...)
    assert "model.layers.0.block_sparse_moe.experts.3.w2.weight" in load_file(root / "mixtral/model.safetensors")
    assert "model.layers.1.mlp.experts.down_proj" in load_file(root / "deepseek2-lite/model.safetensors")
    return root, models


def compare_all(gotpu, saved, jobs, *flags):
    root, models = saved
    for job, result in zip(jobs, run_jobs(gotpu, root, jobs, *flags), strict=True):
        compare(models[job["Model"].name], job, result)


def test_each_family_gives_transformers_logits_gradients_and_tokens(gotpu, saved):
    compare_all(gotpu, saved, [generating(saved[0] / name) for name in TINY])


MASKED = ["gpt2", "gemma2", "mixtral", "gpt-oss", "deepseek3"]


@pytest.mark.parametrize("frugal", [False, True], ids=["plain", "flash-and-checkpointing"])
def test_a_mask_does_what_transformers_does(gotpu, saved, frugal):
    compare_all(gotpu, saved, [job_for(saved[0] / name, True, Frugal=frugal) for name in MASKED], "--mode", "fuse")


def test_families_on_xla(gotpu, saved, monkeypatch):
    # LLVM's passes take most of a compile, and have no part in what a module means.
    monkeypatch.setenv("XLA_FLAGS", "--xla_backend_optimization_level=0")
    jobs = [generating(saved[0] / name) for name in ["gpt-oss", "deepseek3"]]
    compare_all(gotpu, saved, jobs, "--backend", "xla", "--mode", "fuse")


def as_fp8_blocks(weight):
    scale = weight.abs().max().reshape(1, 1) / 400
    elements = (weight / scale).to(torch.float8_e4m3fn)
    return {"": elements, "_scale_inv": scale}, elements.float() * scale


def as_int8_rows(weight):
    scale = weight.abs().amax(1, keepdim=True) / 127
    elements = (weight / scale).round().to(torch.int8)
    return {"": elements, "_scale": scale}, elements.float() * scale


def as_nvfp4(weight):
    """Gives random numbers of the weight's shape, as compressed-tensors stores them."""
    codes = torch.randint(16, weight.shape, dtype=torch.uint8)
    scale = (torch.rand(len(weight), weight.shape[1] // 16) + 0.5).to(torch.float8_e4m3fn)
    overall = torch.rand(1) * 8 + 8
    magnitudes = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])
    values = torch.cat([magnitudes, -magnitudes])[codes.long()] * (scale.float() / overall).repeat_interleave(16, 1)
    return {"_packed": codes[:, ::2] | codes[:, 1::2] << 4, "_scale": scale, "_global_scale": overall}, values


def as_mxfp4(weight):
    """Gives random numbers of the shape of gpt-oss's [experts, in, out]."""
    experts, inputs, outputs = weight.shape
    blocks = torch.randint(256, (experts, outputs, inputs // 32, 16), dtype=torch.uint8)
    scales = torch.randint(122, 125, blocks.shape[:-1], dtype=torch.uint8)
    return {"_blocks": blocks, "_scales": scales}, convert_moe_packed_tensors(blocks, scales, dtype=torch.float32)


PACKED = {
    "deepseek3": (as_fp8_blocks, {"quant_method": "fp8", "weight_block_size": [128, 128]}),
    "mixtral": (as_int8_rows, {"quant_method": "compressed-tensors"}),
    "qwen3-moe": (as_nvfp4, {"quant_method": "compressed-tensors"}),
    "gpt-oss": (as_mxfp4, {"quant_method": "mxfp4"}),
}


def save_packed(model, folder, pack):
    """Saves a model with packed experts, and returns transformers' with the values that those stand for."""
    packed, decoded = {}, {}
    model.save_pretrained(folder)
    for path, t in load_file(folder / "model.safetensors").items():
        is_matrix = ".experts." in path and not path.endswith("bias") or "kv_b_proj" in path
        parts, decoded[path] = pack(t) if is_matrix else ({"": t}, t)
        packed |= {path + suffix: part.clone() for suffix, part in parts.items()}
    rewrite_weights(folder, lambda _: {path: t.clone().contiguous() for path, t in decoded.items()})
    model = AutoModelForCausalLM.from_pretrained(folder)
    model.load_state_dict({path: t.clone() for path, t in model.state_dict().items()}, assign=True)
    rewrite_weights(folder, lambda _: packed)
    return model


def test_packed_experts_stay_packed_and_give_the_results_of_their_values(gotpu, saved, tmp_path):
    models = {}
    for name, (pack, settings) in PACKED.items():
        models[name] = save_packed(saved[1][name], tmp_path / name, pack)
        edit_json(tmp_path / name / "config.json", quantization_config=settings)
    # DeepSeek V3 is published with one more block, which predicts a second token.
    rewrite_weights(tmp_path / "deepseek3", lambda weights: weights | {"model.layers.2.enorm.weight": torch.ones(32)})
    jobs = [generating(tmp_path / name) for name in PACKED]
    for model, job, result in zip(models.values(), jobs, run_jobs(gotpu, tmp_path, jobs), strict=True):
        compare(model, job, result, packed=("experts.gate_up_proj", "experts.down_proj", "kv_b_proj.weight"))


def test_published_sizes_have_transformers_parameter_counts(gotpu, tmp_path):
    published = json.loads((Path(__file__).parent / "families/published.json").read_text())
    # A family's defaults count too. DeepSeek V2's do not say how many experts a token takes.
    published |= {
        kind: {"model_type": kind} for kind in ["gemma2", "gemma3_text", "phi3", "mixtral", "qwen3_moe", "gpt_oss"]
    }
    for name, config in published.items():
        (tmp_path / name).mkdir()
        (tmp_path / name / "config.json").write_text(json.dumps(config))
    jobs = [{"Model": tmp_path / name, "Count": True} for name in published]
    for name, result in zip(published, run_jobs(gotpu, tmp_path, jobs, "--backend", "dry"), strict=True):
        with torch.device("meta"):
            model = AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(tmp_path / name))
        assert (result["Error"], result["Parameters"]) == ("", model.num_parameters()), name


REPLACING = """
lm, _ := model.LoadLanguageModel("gemma2")
type Halved struct{ Inner transformer.SequenceModule `nn:""` }
func (h *Halved) Forward(x *tensor.Tensor) *tensor.Tensor { return h.ForwardWith(x, new(transformer.Sequence)) }
func (h *Halved) ForwardWith(x *tensor.Tensor, s *transformer.Sequence) *tensor.Tensor {
    return h.Inner.ForwardWith(x, s).Lerp(x, 0.5)
}
lm.Model.Blocks[0] = &Halved{lm.Model.Blocks[0]}
attention := lm.Model.Blocks[1].(*transformer.SandwichBlock).Attention.(*transformer.GroupedAttention)
attention.Value = nn.Sequential{attention.Value, nn.Tanh{}}
loss := tensor.Compile(func(in []*tensor.Tensor) []*tensor.Tensor {
    return []*tensor.Tensor{lm.LossMasked(in[0], in[0].Gt(0), in[0])}
})
ids := tensor.Arange(20, 31).Unsqueeze(0)
for range 3 { loss.Call(ids) }
tokens := lm.GenerateTokens([][]int{{20, 21, 22}}, model.GenerateOptions{MaxTokens: 6, IgnoreEnd: true})
fmt.Println(loss.Call(ids)[0].Item(), strings.Trim(fmt.Sprint(tokens), "[]"))
"""


def test_layers_that_a_cell_replaces_compile_and_generate(gotpu, saved):
    command = [gotpu, "--precision", "highest"]
    done = subprocess.run(command, cwd=saved[0], input=REPLACING, capture_output=True, text=True, check=True)
    assert "graph break" not in done.stdout + done.stderr
    loss, *tokens = done.stdout.split()
    model, ids = tiny("gemma2"), torch.arange(20, 31)[None]
    model.model.layers[0].register_forward_hook(lambda _, inputs, output: (output + inputs[0]) / 2)
    model.model.layers[1].self_attn.v_proj.register_forward_hook(lambda _, inputs, output: output.tanh())
    assert float(loss) == pytest.approx(model(ids, labels=ids).loss.item(), rel=1e-5)
    made = model.generate(ids[:, :3], max_new_tokens=6, do_sample=False, eos_token_id=None)
    assert list(map(int, tokens)) == made[0, 3:].tolist()


def test_an_unsupported_model_is_refused_with_a_command_that_exports_it(gotpu, tmp_path):
    folder, ids = tmp_path / "it's a model", torch.arange(3, 10)[None]
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model("olmo2", vocab_size=200, **PHI3)).eval()
    model.save_pretrained(folder)
    [result] = run_jobs(gotpu, tmp_path, [{"Model": folder}])
    refusal, command = result["Error"].split("\n\n")
    assert 'the model_type "olmo2" is not supported' in refusal
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    subprocess.run(["sh", "-c", command], cwd=tmp_path, env={**os.environ, "PATH": path}, check=True)
    cells = """program, _ := model.LoadExported("model.pt2")
checkpoint.Save("logits", map[string]*tensor.Tensor{"logits": program.Forward(tensor.Arange(3, 10).Unsqueeze(0))})
"""
    subprocess.run([gotpu, "--precision", "highest"], cwd=tmp_path, input=cells, text=True, check=True)
    assert apart(load_file(tmp_path / "logits")["logits"], model(ids).logits) < 1e-5
