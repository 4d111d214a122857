"""Adapters against PEFT, saved models against transformers, and quantised weights against PyTorch.

One gotpu process does the jobs of every case. A case is a generator: it yields its jobs, is given their
outcomes, and checks them.
"""

import functools
import json
from typing import Any, NamedTuple

import pytest
import torch
from peft import AutoPeftModelForCausalLM, LoraConfig, PeftModel, get_peft_model
from safetensors.torch import load_file, save_file
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer.modules import Dense, Pooling, Transformer
from torch.nn.utils import parametrize
from transformers import AutoConfig, AutoModel, AutoModelForCausalLM, AutoTokenizer
from transformers import AutoModelForSequenceClassification as Classifier

from jobs import run_program

IDS = torch.randint(90, (2, 12), generator=torch.Generator().manual_seed(1))
STEPS = 3
DENSE = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "max_position_embeddings": 64}
DENSE |= {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 8}
ROUTED = DENSE | {"num_experts_per_tok": 2}
LATENT = {k: v for k, v in ROUTED.items() if k != "head_dim"} | {"num_key_value_heads": 4, "first_k_dense_replace": 1}
LATENT |= {"q_lora_rank": 12, "kv_lora_rank": 8, "qk_nope_head_dim": 4, "qk_rope_head_dim": 4, "v_head_dim": 6}
LATENT |= {"n_routed_experts": 4, "moe_intermediate_size": 24, "n_group": 1, "topk_group": 1}
FAMILIES = {
    "gpt2": {"n_embd": 32, "n_layer": 2, "n_head": 4, "n_positions": 64},
    "llama": DENSE | {"tie_word_embeddings": True},
    "mistral": DENSE | {"sliding_window": 5},
    "qwen2": DENSE,
    "qwen3": DENSE | {"use_sliding_window": True, "sliding_window": 5, "max_window_layers": 1},
    "phi3": DENSE,
    "gemma2": DENSE | {"sliding_window": 5},
    "gemma3_text": DENSE | {"sliding_window": 5, "sliding_window_pattern": 2},
    "mixtral": ROUTED | {"num_local_experts": 4},
    "qwen3_moe": ROUTED | {"num_experts": 4, "moe_intermediate_size": 24},
    "gpt_oss": ROUTED | {"num_local_experts": 4, "sliding_window": 5, "intermediate_size": 64},
    "deepseek_v2": LATENT,
    "deepseek_v3": LATENT,
}
CASES = {}


def case(**variants):
    """Registers a generator once for each variant's arguments, or once with none."""

    def register(steps):
        for name, arguments in (variants or {"": ()}).items():
            CASES[f"{steps.__name__}-{name}".strip("-")] = functools.partial(steps, *arguments)

    return register


class Outcome(NamedTuple):
    folder: Any
    error: str

    def __getitem__(self, name):
        assert not self.error
        return load_file(self.folder / "results.safetensors")[name]

    def state(self):
        assert not self.error
        return load_file(self.folder / "state.safetensors")


@pytest.fixture(scope="module")
def finished(gotpu, tmp_path_factory, request):
    """Each chosen case, stopped at its yield, with the outcomes of its jobs."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    names = [item.callspec.params["name"] for item in request.session.items if item.module is request.module]
    started, jobs = {}, []
    for name in names:
        folder = tmp_path_factory.mktemp("case")
        steps = CASES[name](folder=folder)
        own = [{"IDs": IDS.tolist(), "Out": folder / f"out{i}"} | job for i, job in enumerate(next(steps))]
        started[name] = steps, range(len(jobs), len(jobs) + len(own))
        jobs += own
    errors = run_program(gotpu, "tuner", tmp_path_factory.mktemp("jobs"), jobs)
    outcomes = [Outcome(job["Out"], error) for job, error in zip(jobs, errors, strict=True)]
    yield {name: (steps, [outcomes[i] for i in own]) for name, (steps, own) in started.items()}
    torch.set_num_threads(threads)


def tiny(family, folder=None):
    """A model with random weights, which is also saved if a folder is given."""
    torch.manual_seed(0)
    tokens = {"vocab_size": 200, "bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 150}
    config = AutoConfig.for_model(family, **tokens, **FAMILIES[family])
    model = AutoModelForCausalLM.from_config(config, attn_implementation="eager").eval()
    with torch.no_grad():
        for p in model.parameters():
            p.add_(torch.randn_like(p) * 0.2)
    if folder:
        model.save_pretrained(folder)
    return model


def loaded(folder, auto=AutoModelForCausalLM, **options):
    """What transformers makes of a folder, all of whose weights it must use."""
    options |= {"attn_implementation": "eager", "output_loading_info": True}
    model, report = auto.from_pretrained(folder, **options)
    assert not any(report.values()), report
    return model


def outputs(model):
    result = model(IDS)
    return getattr(result, "logits", result).float()


def apart(got, want):
    return float((got.float() - want).detach().norm() / want.detach().norm())


def train(model, autocast=False):
    """As tuner's."""
    optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], 0.01, eps=1e-3)
    losses = []
    for _ in range(STEPS):
        optimizer.zero_grad()
        with torch.autocast("cpu", torch.bfloat16, enabled=autocast):
            loss = outputs(model).square().mean()
        loss.backward()
        optimizer.step()
        losses.append(loss.detach())
    return torch.stack(losses)


def adapted(model, folder, **settings):
    """The model with an adapter that is not zero, which is also saved."""
    tuned = get_peft_model(model, LoraConfig(**{"r": 4, "lora_alpha": 6, "init_lora_weights": False} | settings)).eval()
    with torch.no_grad():
        for name, p in tuned.named_parameters():
            if "modules_to_save" in name:
                p.mul_(1.5)
    tuned.save_pretrained(folder)
    return tuned


ATTENTION = ["q_proj", "v_proj"]
EXPERTS = ["mlp.experts.gate_up_proj", "mlp.experts.down_proj"]
PATTERNS = {"rank_pattern": {"layers.1.*_proj": 2, "v_proj": 3}, "alpha_pattern": {"^model.layers.0.mlp.up_proj": 0.5}}


@case(
    patterns=("llama", PATTERNS | {"target_modules": "all-linear", "use_rslora": True, "lora_dropout": 0.5}),
    lookahead=("qwen3", {"target_modules": r"(?!.*\.0\.).*(q|down)_proj", "modules_to_save": ["norm", "absent"]}),
    blocks=("qwen2", {"target_modules": ATTENTION, "layers_to_transform": 1, "exclude_modules": ["v_proj"]}),
    tied_head=("llama", {"target_modules": ["o_proj", "lm_head"]}),
    own_head=("gemma2", {"target_modules": ATTENTION, "modules_to_save": ["lm_head"]}),
    gpt2=("gpt2", {"target_modules": ["c_attn", "c_proj"], "fan_in_fan_out": True}),
    mixtral=("mixtral", {"target_modules": "all-linear"}),
    gpt_oss=("gpt_oss", {"target_modules": [], "target_parameters": EXPERTS}),
    deepseek=("deepseek_v3", {"target_modules": ["kv_b_proj", "q_a_proj"], "target_parameters": EXPERTS[:1]}),
)
def pefts_adapter_loads_trains_merges_and_goes_back(family, settings, folder):
    theirs = adapted(tiny(family, folder / "base"), folder / "adapter", **settings)
    job = {"Model": folder / "base", "Adapter": folder / "adapter", "Steps": STEPS}
    (ours,) = yield [job | {"Compiled": family != "qwen2", "Merge": True, "Save": folder / "merged"}]
    assert apart(ours["first"], outputs(theirs)) < 1e-5
    assert apart(ours["losses"], train(theirs)) < 1e-5
    assert apart(ours["trained"], outputs(theirs)) < 1e-4 < apart(ours["trained"], ours["first"])
    back = AutoPeftModelForCausalLM.from_pretrained(ours.folder, attn_implementation="eager")
    assert apart(ours["trained"], outputs(back)) < 1e-5
    assert apart(ours["trained"], outputs(loaded(folder / "merged"))) < 1e-5


@case(bfloat16=({"DType": "bfloat16"},), autocast=({"Autocast": True},))
def an_adapter_trains_in_16_bits_as_pefts_does(job, folder):
    model = tiny("llama", folder / "base")
    if "DType" in job:
        model = loaded(folder / "base", dtype=torch.bfloat16)
    theirs = adapted(model, folder / "adapter", target_modules=ATTENTION)
    (ours,) = yield [job | {"Model": folder / "base", "Adapter": folder / "adapter", "Steps": STEPS}]
    losses = train(theirs, autocast="Autocast" in job)
    # The two round in different places, and bf16 has 8 bits.
    assert apart(ours["losses"], losses) < 2**-8 < apart(losses[0], losses[-1]) / 4
    assert {t.dtype for t in load_file(ours.folder / "adapter_model.safetensors").values()} == {torch.float32}


class Own(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = torch.nn.Embedding(200, 16)
        self.block = torch.nn.TransformerEncoderLayer(16, 2, 24, 0.0, "gelu", batch_first=True, norm_first=True)
        self.mlp = torch.nn.Sequential(torch.nn.Linear(16, 8), torch.nn.Tanh(), torch.nn.Linear(8, 16))
        self.head = torch.nn.Linear(16, 200)

    def forward(self, ids):
        return self.head(self.mlp(self.block(self.embed(ids))))


class LowRank(torch.nn.Module):
    def __init__(self, a, b):
        super().__init__()
        self.a, self.b = torch.nn.Parameter(a), torch.nn.Parameter(b)

    def forward(self, weight):
        return weight + 6 / 4 * self.b @ self.a


@case()
def a_users_own_model_exchanges_adapters_with_peft(folder):
    def fresh():
        torch.manual_seed(0)
        return Own()

    save_file(fresh().state_dict(), folder / "own.safetensors")
    theirs = adapted(
        fresh(), folder / "adapter", target_modules=["self_attn", "linear2", "0"], modules_to_save=["head"]
    )
    job = {"Model": folder / "own.safetensors", "Kind": "own", "Steps": STEPS}
    attach = {"Rank": 2, "Alpha": 5, "Ranks": {"mlp.*": 3}, "TrainFully": ["norm1"]}
    theirs.peft_config["default"].peft_version = "0.21.0"  # whose files mean something else
    theirs.save_pretrained(folder / "old")
    jobs = [{"Adapter": folder / "adapter"}, {"Attach": attach}, {"Adapter": folder / "old"}]
    continued, attached, old = yield [job | own for own in jobs]
    assert apart(old["first"], outputs(PeftModel.from_pretrained(fresh(), folder / "old").train())) < 1e-5
    assert apart(old["first"], continued["first"]) > 1e-3
    assert apart(continued["first"], outputs(theirs.train())) < 1e-5
    # PEFT's gradient for attention's first projection differs from finite differences, so PyTorch alone judges this.
    plain, stored = fresh().requires_grad_(False), load_file(folder / "adapter/adapter_model.safetensors")
    plain.head = theirs.head.modules_to_save["default"]
    for name in [name.removesuffix(".lora_A.weight") for name in stored if "lora_A" in name]:
        layer = plain.get_submodule(name.removeprefix("base_model.model.").replace(".base_layer", ""))
        update = LowRank(stored[f"{name}.lora_A.weight"], stored[f"{name}.lora_B.weight"])
        parametrize.register_parametrization(layer, "in_proj_weight" if name.endswith("attn") else "weight", update)
    assert apart(continued["losses"], train(plain)) < 1e-5
    assert apart(attached["first"], outputs(fresh())) < 1e-5
    for ours in continued, attached:
        # In evaluation mode PyTorch's layer takes a short cut, which passes its adapters by.
        back = PeftModel.from_pretrained(fresh(), ours.folder, is_trainable=True).train()
        assert apart(ours["trained"], outputs(back)) < 1e-5 < apart(ours["trained"], ours["first"])


@case()
def what_is_not_followed_is_refused_by_name(folder):
    refused = {
        "use_dora": {"use_dora": True},
        "lora_bias": {"lora_bias": True},
        'bias "all"': {"bias": "all"},
        'init_lora_weights "olora"': {"init_lora_weights": "olora"},
        "trainable_token_indices": {"trainable_token_indices": [3]},
        "adapts an embedding": {"target_modules": ["embed_tokens", "q_proj"]},
    }
    tiny("qwen2", folder / "base")
    for i, settings in enumerate(refused.values()):
        adapted(tiny("qwen2"), folder / str(i), **{"target_modules": ATTENTION} | settings)
    outcomes = yield [{"Model": folder / "base", "Adapter": folder / str(i)} for i in range(len(refused))]
    for cause, outcome in zip(refused, outcomes, strict=True):
        assert cause in outcome.error


@case(**{family: (family,) for family in FAMILIES})
def transformers_loads_a_saved_model_of_changed_sizes(family, folder):
    tiny(family, folder / "base")
    sizes = {"Vocabulary": 100, "Layers": 3, "Hidden": 24, "Intermediate": 40, "Heads": 2, "KVHeads": 2, "HeadSize": 12}
    sizes["Tied"] = family != "llama"
    if "sliding_window" in FAMILIES[family]:
        sizes["Window"] = 3
    if "num_experts_per_tok" in FAMILIES[family]:
        sizes |= {"Experts": 6, "ActiveExperts": 3, "ExpertIntermediate": 16}
    ours, again = yield [
        {"Model": folder / "base", "Sizes": sizes, "Save": folder / "saved", "ShardBytes": 20_000},
        {"Model": folder / "saved"},
    ]
    assert len(list(folder.glob("saved/model-*.safetensors"))) > 1
    index = json.loads((folder / "saved/model.safetensors.index.json").read_text())["weight_map"]
    assert load_file(folder / "base/model.safetensors").keys() - {"lm_head.weight"} <= index.keys()
    assert apart(ours["first"], outputs(loaded(folder / "saved"))) < 1e-5
    assert torch.equal(again["first"], ours["first"])


@case()
def a_model_is_saved_over_its_own_folder_with_its_tokenizer(folder):
    name, chat = "HuggingFaceTB/SmolLM2-135M-Instruct", [{"role": "user", "content": "Hi"}]
    model, tokenizer = tiny("llama"), AutoTokenizer.from_pretrained(name)
    model.generation_config.update(do_sample=True, temperature=0.25)
    model.save_pretrained(folder / "own", max_shard_size="20KB")
    tokenizer.save_pretrained(folder / "own")
    job = {"Model": folder / "own", "Attach": {}, "Steps": 1, "Merge": True}
    ours, _ = yield [job | {"Save": folder / "own"}, {"Model": folder / "own", "Save": folder / "copy"}]
    for saved in folder / "own", folder / "copy":
        assert [path.name for path in saved.glob("*model*")] == ["model.safetensors"]
        again = loaded(saved)
        assert apart(ours["trained"], outputs(again)) < 1e-5
        assert again.generation_config.temperature == 0.25
        assert again.lm_head.weight is again.model.embed_tokens.weight
        assert AutoTokenizer.from_pretrained(saved).apply_chat_template(chat) == tokenizer.apply_chat_template(chat)


def tiny_encoder(family, auto, folder):
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "vocab_size": 200}
    sizes["hidden_dim" if family == "distilbert" else "intermediate_size"] = 24
    model = auto.from_config(AutoConfig.for_model(family, initializer_range=0.3, **sizes)).eval()
    model.save_pretrained(folder)
    return model


@case(
    bert=("bert", ["query", "value"]),
    distilbert=("distilbert", "all-linear"),
    roberta=("roberta", ["dense"]),
)
def a_classifier_is_tuned_and_saved(family, targets, folder):
    model = tiny_encoder(family, Classifier, folder / "base")
    theirs = adapted(model, folder / "adapter", target_modules=targets, task_type="SEQ_CLS")
    job = {"Model": folder / "base", "Kind": "encoder", "Steps": STEPS}
    fresh = job | {"Labels": ["a", "b", "c"]}
    ours, relabelled, headless = yield [
        job | {"Adapter": folder / "adapter"},
        fresh | {"Attach": {"TrainFully": ["*classifier"]}, "Merge": True, "Save": folder / "merged"},
        fresh | {"Attach": {}},
    ]
    assert apart(ours["first"], outputs(theirs)) < 1e-5
    assert apart(ours["losses"], train(theirs)) < 1e-5
    back = PeftModel.from_pretrained(Classifier.from_pretrained(folder / "base"), ours.folder)
    assert apart(ours["trained"], outputs(back)) < 1e-5
    merged = loaded(folder / "merged", Classifier)
    assert apart(relabelled["trained"], outputs(merged)) < 1e-5
    assert merged.config.id2label == {0: "a", 1: "b", 2: "c"}
    assert "its head is new, and would be lost" in headless.error


@case()
def sentence_transformers_loads_a_tuned_encoder(folder):
    tiny_encoder("bert", AutoModel, folder / "plain")
    AutoTokenizer.from_pretrained("sentence-transformers/all-MiniLM-L6-v2").save_pretrained(folder / "plain")
    modules = [Transformer(str(folder / "plain")), Pooling(16, "max"), Dense(16, 8)]
    SentenceTransformer(modules=modules, device="cpu").save(str(folder / "dense"), create_model_card=False)
    job = {"Kind": "encoder", "Attach": {}, "Steps": STEPS, "Merge": True}
    fields = {"Pooling": ["cls", "mean"], "MaxLength": 20, "Prompts": {"query": "q: "}}
    outcomes = yield [
        job | {"Model": folder / "dense", "Save": folder / "dense"},
        job | {"Model": folder / "plain", "Save": folder / "changed", "Fields": fields},
    ]
    for ours, name in zip(outcomes, ["dense", "changed"], strict=True):
        theirs = SentenceTransformer(str(folder / name), device="cpu").eval()
        embeddings = theirs({"input_ids": IDS, "attention_mask": torch.ones_like(IDS)})["sentence_embedding"]
        assert apart(ours["trained"], embeddings) < 1e-5 < apart(ours["trained"], ours["first"])
    assert (theirs.max_seq_length, theirs.prompts["query"]) == (20, "q: ")


def quantize(weight, dtype, inputs):
    """The elements and the scales, for a weight whose inputs lie along a dimension."""
    largest = 127 if dtype == torch.int8 else 448
    scale = weight.abs().amax(inputs, keepdim=True) / largest
    elements = (weight / scale).clamp(-largest, largest)
    return (elements.round() if dtype == torch.int8 else elements).to(dtype), scale


@case(
    int8=("llama", "int8", torch.int8),
    fp8=("qwen2", "fp8", torch.float8_e4m3fn),
    gpt2=("gpt2", "int8", torch.int8),
    experts=("qwen3_moe", "fp8", torch.float8_e4m3fn),
    gpt_oss=("gpt_oss", "int8", torch.int8),
)
def a_quantised_model_has_pytorchs_values_tunes_and_is_saved(family, name, dtype, folder):
    model = tiny(family, folder / "base")
    with torch.no_grad():
        for path, p in model.named_parameters():
            if "proj" in path and not path.endswith("bias") or path.endswith(("c_attn.weight", "c_fc.weight")):
                elements, scale = quantize(
                    p, dtype, -2 if family == "gpt2" or family == "gpt_oss" and p.dim() == 3 else -1
                )
                p.copy_(elements.float() * scale)
    want, logits = {path: t.clone() for path, t in model.state_dict().items()}, outputs(model)
    theirs = adapted(model, folder / "adapter", target_modules=["c_attn", "q_proj", "o_proj"])
    job = {"Model": folder / "base", "Quantize": name}
    ours, again, tuned = yield [
        job | {"Save": folder / "saved"},
        {"Model": folder / "saved"},
        job | {"Adapter": folder / "adapter", "Steps": STEPS, "Compiled": True},
    ]
    for path, t in ours.state().items():
        assert torch.equal(t, want[path]), path
    assert apart(ours["first"], logits) < 1e-5
    assert torch.equal(again["first"], ours["first"])
    assert dtype in {t.dtype for t in load_file(folder / "saved/model.safetensors").values()}
    assert apart(tuned["losses"], train(theirs)) < 1e-5
    if family in ("gpt2", "gpt_oss"):  # no other library has a name for these forms
        with pytest.raises(ValueError, match="quant_method"):
            loaded(folder / "saved")


def by_rows(weight):
    elements, scale = quantize(weight, torch.int8, -1)
    return {"weight": elements, "weight_scale": scale}, elements * scale


def in_int32s(weight):
    """compressed-tensors' pack-quantized, in groups of 16."""
    elements, scale = quantize(weight.unflatten(1, (-1, 16)), torch.int8, -1)
    fours = (elements.flatten(1).int() + 128).unflatten(1, (-1, 4))
    packed = functools.reduce(torch.bitwise_or, [fours[..., i] << 8 * i for i in range(4)])
    parts = {"weight_packed": packed, "weight_scale": scale.squeeze(-1), "weight_shape": torch.tensor(weight.shape)}
    return parts, (elements * scale).flatten(1)


def as_bitsandbytes(weight):
    elements, largest = quantize(weight, torch.int8, -1)[0], weight.abs().amax(-1)
    parts = {"weight": elements, "SCB": largest, "weight_format": torch.tensor(0, dtype=torch.uint8)}
    return parts, elements * largest[:, None] / 127


def in_fp8_blocks(weight):
    blocks = weight.unflatten(0, (-1, 8)).unflatten(2, (-1, 8))
    elements, scale = quantize(blocks, torch.float8_e4m3fn, (1, 3))
    parts = {"weight": elements.reshape(weight.shape), "weight_scale_inv": scale[:, 0, :, 0]}
    return parts, (elements.float() * scale).reshape(weight.shape)


@case(
    rows=("llama", by_rows, {"quant_method": "compressed-tensors"}),
    int32s=("llama", in_int32s, {"quant_method": "compressed-tensors"}),
    bitsandbytes=("mixtral", as_bitsandbytes, {"quant_method": "bitsandbytes", "load_in_8bit": True}),
    fp8=("qwen3_moe", in_fp8_blocks, {"quant_method": "fp8", "weight_block_size": [8, 8]}),
)
def a_published_form_loads_and_is_saved_again(family, pack, settings, folder):
    for name in "packed", "decoded":
        tiny(family, folder / name)
    packed = load_file(folder / "packed/model.safetensors")
    decoded = dict(packed)
    for name in [name for name in packed if name.endswith(("proj.weight", "w1.weight", "w2.weight", "w3.weight"))]:
        parts, decoded[name] = pack(packed.pop(name))
        packed |= {name.removesuffix("weight") + part: t.contiguous() for part, t in parts.items()}
    save_file(packed, folder / "packed/model.safetensors")
    save_file(decoded, folder / "decoded/model.safetensors")
    config = folder / "packed/config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"quantization_config": settings}))
    ours, again = yield [{"Model": folder / "packed", "Save": folder / "saved"}, {"Model": folder / "saved"}]
    assert apart(ours["first"], outputs(loaded(folder / "decoded"))) < 1e-5
    assert torch.equal(again["first"], ours["first"])
    if settings["quant_method"] == "fp8":  # of these, the one that transformers reads by itself
        assert apart(ours["first"], outputs(loaded(folder / "saved", dtype=torch.float32))) < 1e-5


@pytest.mark.parametrize("name", CASES)
def test_case(finished, name):
    steps, outcomes = finished[name]
    with pytest.raises(StopIteration):
        steps.send(outcomes)
