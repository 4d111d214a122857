"""Runs forward and backward for each architecture of transformers, on the CPU and on the device, and compares them.

    gotpu run --precision highest test/device/architectures.py -- [MODEL_TYPE ...]

Without names it runs them all, and writes docs/pytorch-models.md. An architecture is left out if it does not run on the
CPU with the small sizes and the inputs that are chosen here, or if its results there are random or not finite.
"""

import collections
import contextlib
import gc
import inspect
import re
import resource
import signal
import sys
import textwrap
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import huggingface_hub
import torch
import transformers
from torch.utils._pytree import tree_leaves
from transformers.models.auto import modeling_auto

PAGE = Path(__file__).resolve().parents[2] / "docs" / "pytorch-models.md"
# The most that any element may differ by, as a share of the largest of its result, or of all the gradients.
TOLERANCE = 1e-4
MAX_PARAMETERS = 12_000_000
MAX_SECONDS_ON_CPU = 10
MAX_BYTES = 5 << 30
BATCH, LENGTH, VOCABULARY, WIDTH, HEADS = 2, 8, 99, 32, 4

# The small sizes, under every name that a configuration may have for them.
SIZES = {
    name: value
    for names, value in {
        "hidden_size d_model n_embd dim embed_dim emb_dim embedding_size embedding_dim word_embed_proj_dim": WIDTH,
        "pooler_hidden_size projection_dim output_embedding_size input_embedding_size mamba_d_ssm lru_width": WIDTH,
        "intermediate_size moe_intermediate_size shared_expert_intermediate_size shared_intermediate_size": 48,
        "ffn_dim d_ff dff d_inner encoder_ffn_dim decoder_ffn_dim hidden_dim ffn_hidden_size mlp_dim": 48,
        "expert_ffn_hidden_size intermediate_size_mlp dense_intermediate_size": 48,
        "num_attention_heads encoder_attention_heads decoder_attention_heads num_heads n_head n_heads": HEADS,
        "num_key_value_heads mamba_n_heads linear_num_key_heads linear_num_value_heads": HEADS,
        "head_dim d_kv d_head kv_channels v_head_dim qk_nope_head_dim qk_rope_head_dim mamba_d_head": WIDTH // HEADS,
        "linear_key_head_dim linear_value_head_dim mamba_d_state state_size mamba_chunk_size": 8,
        "kv_lora_rank q_lora_rank": 16,
        "rotary_dim": 4,
        "vocab_size decoder_vocab_size src_vocab_size tgt_vocab_size vocab_size_per_layer_input": VOCABULARY,
        "num_local_experts num_experts n_routed_experts moe_num_experts": 4,
        "num_experts_per_tok moe_k moe_topk": 2,
        "n_group topk_group first_k_dense_replace mamba_expand": 1,
    }.items()
    for name in names.split()
}
DEPTHS = """num_hidden_layers num_layers n_layer n_layers num_decoder_layers num_encoder_layers encoder_layers
    decoder_layers depth""".split()


def shrunk(config: transformers.PreTrainedConfig, narrow: bool) -> dict[str, Any]:
    """Returns a configuration's settings with few layers, and perhaps narrow ones."""
    settings = config.to_dict()
    layers = next((settings[name] for name in DEPTHS if type(settings.get(name)) is int), None)
    for name, value in settings.items():
        part = getattr(config, name, None)
        if isinstance(part, transformers.PreTrainedConfig):
            settings[name] = shrunk(part, narrow)
        elif type(value) is int and name in DEPTHS:
            settings[name] = min(value, 2)
        elif type(value) is int and name in SIZES and narrow:
            settings[name] = SIZES[name]
        elif type(value) is int and name.endswith("_token_id") and value >= VOCABULARY and narrow:
            settings[name] = 0 if name.startswith("pad") else 2
        elif isinstance(value, list | tuple) and name == "depths":
            settings[name] = [min(depth, 1) for depth in value]
        elif isinstance(value, list | tuple) and len(value) == layers and re.search("layer|block_type", name):
            settings[name] = [value[0], value[-1]]
    return {name: value for name, value in settings.items() if name not in ("out_features", "out_indices")}


def inputs_for(model: transformers.PreTrainedModel) -> dict[str, torch.Tensor]:
    takes, config = inspect.signature(model.forward).parameters, model.config
    vision = getattr(config, "vision_config", None) or config
    size = getattr(vision, "image_size", None) or 64
    height, width = size[-2:] if isinstance(size, list | tuple) else (size, size)
    frames = [vision.num_frames] if hasattr(vision, "num_frames") else []
    mask = torch.ones(BATCH, LENGTH, dtype=torch.long)
    mask[0, -2:] = 0
    main = model.main_input_name
    inputs = {}
    if main == "input_ids" and main in takes:
        inputs["input_ids"] = torch.randint(3, 50, (BATCH, LENGTH))
        inputs |= {"attention_mask": mask} if "attention_mask" in takes else {}
    if "pixel_values" in takes and (main == "pixel_values" or "return_loss" in takes):
        inputs["pixel_values"] = torch.randn(BATCH, *frames, getattr(vision, "num_channels", 3), height, width)
    if main == "input_values":
        inputs[main] = torch.randn(BATCH, 4000)
    if main == "input_features":
        inputs[main] = torch.randn(BATCH, config.num_mel_bins, 2 * config.max_source_positions)
    if "decoder_input_ids" in takes:
        inputs["decoder_input_ids"] = torch.randint(3, 50, (BATCH, LENGTH - 3))
    return inputs


def forward_and_backward(model: torch.nn.Module, inputs: dict[str, torch.Tensor], device: str) -> list[torch.Tensor]:
    """Returns the model's results, and last all its gradients as one tensor."""
    model.zero_grad()
    output = model.to(device)(**{name: t.to(device) for name, t in inputs.items()})
    results = [t for t in tree_leaves(output) if isinstance(t, torch.Tensor) and t.requires_grad and t.numel() > 0]
    generator = torch.Generator().manual_seed(0)
    weights = [torch.randn(t.shape, generator=generator).to(device, t.dtype) for t in results]
    torch.autograd.backward(results, weights)
    gradients = [p.grad.cpu().flatten() for p in model.parameters() if p.grad is not None]
    return [*(t.detach().cpu() for t in results), torch.cat(gradients)]


def distance(got: torch.Tensor, want: torch.Tensor) -> float:
    if got.shape != want.shape or not got.isfinite().all():
        return torch.inf
    return float((got - want).abs().max() / want.abs().max().clamp(min=torch.finfo(want.dtype).tiny))


@contextlib.contextmanager
def time_limit(seconds: float) -> Iterator[None]:
    def expire(*_: Any) -> None:
        raise TimeoutError

    signal.signal(signal.SIGPROF, expire)
    signal.setitimer(signal.ITIMER_PROF, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


class Trial(NamedTuple):
    model: transformers.PreTrainedModel
    inputs: dict[str, torch.Tensor]
    wanted: list[torch.Tensor]


def run_on_cpu(name: str, narrow: bool) -> Trial:
    """Raises an exception if the architecture cannot serve at these sizes."""
    has_head = name in modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
    usual = transformers.AutoConfig.for_model(name)
    auto = transformers.AutoModelForCausalLM if has_head and not usual.is_encoder_decoder else transformers.AutoModel
    config = type(usual).from_dict(shrunk(usual, narrow))
    with torch.device("meta"):
        assert auto.from_config(config).num_parameters() <= MAX_PARAMETERS
    torch.manual_seed(0)
    model = auto.from_config(config, dtype=torch.float32).eval()
    # Weights that start as zeros would hide faults, and make a router's choices ties.
    with torch.no_grad():
        for parameter in model.parameters():
            if parameter.is_floating_point() and not parameter.any():
                parameter.normal_(std=0.02)
    inputs = inputs_for(model)
    wanted, again = (forward_and_backward(model, inputs, "cpu") for _ in range(2))
    assert all(t.isfinite().all() and torch.equal(t, u) for t, u in zip(wanted, again, strict=True))
    assert wanted[-1].abs().max() > 0
    return Trial(model, inputs, wanted)


class Row(NamedTuple):
    name: str
    model: str
    # Problem is empty if it matches.
    problem: str
    forward: float = torch.nan
    backward: float = torch.nan


def compare(name: str) -> Row | None:
    for narrow in (True, False):
        with contextlib.suppress(Exception), time_limit(MAX_SECONDS_ON_CPU):
            trial = run_on_cpu(name, narrow)
            break
    else:
        return None
    kind = type(trial.model).__name__
    try:
        found = forward_and_backward(trial.model, trial.inputs, "tpu")
        *forward, backward = (distance(got, want) for got, want in zip(found, trial.wanted, strict=True))
    except Exception as error:
        return Row(name, kind, re.split(", and runs|\n", str(error))[0].replace("|", "/"))
    return Row(name, kind, "" if max(*forward, backward) <= TOLERANCE else "differs", max(forward), backward)


def write_page(rows: list[Row], left_out: list[str]) -> None:
    counts = collections.Counter(row.problem == "" for row in rows)
    introduction = (
        f"Of the {len(rows)} architectures of transformers {transformers.__version__} that run on the CPU at small"
        f" sizes, {counts[True]} give the same results and gradients on [the device](pytorch.md), with PyTorch"
        f" {torch.__version__.partition('+')[0]}. Each has random weights and runs in f32 at `highest` precision,"
        " without dropout. A distance is the greatest difference, as a share of the largest element of that result, or"
        f" of all the gradients. It must be at most {TOLERANCE:.0e}."
    )
    command = "gotpu run --precision highest test/device/architectures.py"
    lines = [f"<!-- Generated by `{command}`. Do not edit. -->", "", "# transformers on the device", ""]
    lines += [textwrap.fill(introduction, 140), ""]
    lines += ["| Architecture | Class | Forward | Backward | Matches |", "|---|---|---|---|---|"]
    for row in rows:
        distances = [f"{d:.0e}".replace("nan", "") for d in (row.forward, row.backward)]
        lines.append(f"| {row.name} | {row.model} | {' | '.join(distances)} | {row.problem or 'yes'} |")
    reason = "do not run on the CPU with the command's sizes and inputs, or give random or infinite results there"
    lines += ["", "## Left out", "", textwrap.fill(f"These {len(left_out)} {reason}: {', '.join(left_out)}.", 140)]
    PAGE.write_text("\n".join(lines) + "\n")


def main(names: list[str]) -> bool:
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity(transformers.logging.CRITICAL)
    torch.set_num_threads(1)
    resource.setrlimit(resource.RLIMIT_DATA, (MAX_BYTES, MAX_BYTES))
    huggingface_hub.constants.HF_HUB_OFFLINE = True  # since some configurations would fetch a backbone
    every = sorted({*modeling_auto.MODEL_MAPPING_NAMES, *modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES})
    rows, left_out = [], []
    for name in names or every:
        row = compare(name)
        print(row or f"{name} is left out", flush=True)
        if row is None:
            left_out.append(name)
        else:
            rows.append(row)
        gc.collect(1)
    if not names:
        write_page(rows, left_out)
    return bool(names and (left_out or any(row.problem for row in rows)))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
