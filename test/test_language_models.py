"""The language models against transformers, and their cache of downloads against huggingface_hub."""

import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import huggingface_hub
import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

from speaking import run_jobs
from test_jupyter import NOTEBOOKS, run_notebook, text

GPT2 = {"n_embd": 32, "n_layer": 2, "n_head": 4, "n_positions": 512}
LLAMA = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "max_position_embeddings": 512}
LLAMA |= {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 16}
STRETCH = {"factor": 8.0, "original_max_position_embeddings": 64, "rope_theta": 500.0}
LLAMA3 = {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0, **STRETCH}
YARN = {"rope_type": "yarn", **STRETCH}
TINY = {
    "gpt2": ("gpt2", GPT2),
    "gpt2-by-layer": ("gpt2", GPT2 | {"scale_attn_by_inverse_layer_idx": True, "activation_function": "relu"}),
    "gpt2-unscaled": ("gpt2", GPT2 | {"scale_attn_weights": False, "tie_word_embeddings": False, "n_inner": 40}),
    "llama": ("llama", LLAMA),
    "llama3": ("llama", LLAMA | {"rope_parameters": LLAMA3, "tie_word_embeddings": True}),
    "llama-biased": ("llama", LLAMA | {"attention_bias": True, "mlp_bias": True, "hidden_act": "gelu"}),
    "llama-linear": ("llama", LLAMA | {"rope_parameters": {"rope_type": "linear", "factor": 4.0}}),
    "llama-dynamic": ("llama", LLAMA | {"rope_parameters": {"rope_type": "dynamic", "factor": 2.0}}),
    "mistral": ("mistral", LLAMA | {"sliding_window": 11}),
    "qwen2": ("qwen2", LLAMA | {"rope_parameters": YARN | {"mscale": 1.0, "mscale_all_dim": 0.5, "truncate": False}}),
    "qwen3": ("qwen3", LLAMA | {"tie_word_embeddings": True}),
    "qwen3-yarn": ("qwen3", LLAMA | {"rope_parameters": YARN}),
}


@pytest.fixture(autouse=True)
def one_thread():
    """At these sizes PyTorch's other threads only spin."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


def tiny(name):
    torch.manual_seed(0)
    kind, sizes = TINY[name]
    config = AutoConfig.for_model(kind, vocab_size=200, bos_token_id=1, eos_token_id=[*range(2, 9)], **sizes)
    model = AutoModelForCausalLM.from_config(config).eval()
    # As they start, biases are 0, norms are 1, and attention looks everywhere alike.
    with torch.no_grad():
        for p in model.parameters():
            p.add_(torch.randn_like(p) * 0.2)
    return model


def apart(got, want):
    return float((got - want).detach().norm() / want.detach().norm())


def greedy(model, prompt, count, **options):
    ids = torch.tensor([prompt])
    done = model.generate(ids, attention_mask=torch.ones_like(ids), max_new_tokens=count, do_sample=False, **options)
    return done[0, len(prompt) :].tolist()


def as_transformers_4_wrote_it(path):
    config = json.loads(path.read_text())
    rope = config.pop("rope_parameters")
    rope["type"] = rope.pop("rope_type")
    path.write_text(json.dumps(config | {"rope_theta": rope.pop("rope_theta"), "rope_scaling": rope}))


def test_each_architecture_gives_transformers_logits_gradients_and_tokens(gotpu, tmp_path):
    torch.manual_seed(1)
    ids = torch.randint(200, (2, 24))
    # The last is read in two chunks.
    prompts = [torch.randint(200, (n,)).tolist() for n in (1, 7, 32, 270)]
    by_model = {"gpt2": prompts[:3], "llama": prompts[:3], "mistral": prompts[:3], "qwen3": prompts[1::2]}
    models, jobs = {name: tiny(name) for name in TINY}, []
    for name, model in models.items():
        model.save_pretrained(tmp_path / name, max_shard_size="40KB" if name == "qwen3" else "1GB")
        options = {"MaxTokens": 12, "RepetitionPenalty": 1.5 if name == "llama" else 0}
        job = {"Model": tmp_path / name, "IDs": ids.tolist(), "Train": True, "Save": tmp_path / f"{name}.safetensors"}
        jobs.append(job | {"Prompts": by_model.get(name, prompts[1:2]), "Options": options})
    as_transformers_4_wrote_it(tmp_path / "qwen3-yarn/config.json")
    # The first GPT-2 was saved without a prefix, and with its masks.
    first = tmp_path / "gpt2/model.safetensors"
    bare = {name.removeprefix("transformer."): t.clone() for name, t in load_file(first).items()}
    save_file(bare | {"h.0.attn.bias": torch.ones(1, 1, 4, 4)}, first)

    ended = 0
    for (name, model), job, result in zip(models.items(), jobs, run_jobs(gotpu, tmp_path, jobs), strict=True):
        penalty = job["Options"]["RepetitionPenalty"] or 1.0
        assert result["Tokens"] == [greedy(model, p, 12, repetition_penalty=penalty) for p in job["Prompts"]], name
        ended += sum(len(row) < 12 for row in result["Tokens"])
        got, want = load_file(job["Save"]), model(ids, labels=ids)
        assert max(apart(got.pop("logits"), want.logits), apart(got.pop("loss"), want.loss)) < 1e-5, name
        assert got.keys() == model.state_dict().keys(), name
        want.loss.backward()
        for path, p in model.named_parameters():
            assert apart(p - got[path], p.grad) < 1e-4, (name, path)
    assert ended > 0


def edit_json(path, **changes):
    """Sets some of a file's keys, and removes those whose new value is an ellipsis."""
    settings = (json.loads(path.read_text()) if path.exists() else {}) | changes
    path.write_text(json.dumps({key: value for key, value in settings.items() if value is not ...}))


def rewrite_weights(folder, change):
    path = folder / "model.safetensors"
    save_file(change({name: t.clone() for name, t in load_file(path).items()}), path)


def with_head(offset):
    def add(weights):
        embedding = weights.get("transformer.wte.weight", weights.get("model.embed_tokens.weight"))
        return weights | {"lm_head.weight": embedding + offset * torch.randn_like(embedding)}

    return lambda folder: rewrite_weights(folder, add)


def in_float64(folder):
    rewrite_weights(folder, lambda weights: {name: t.double() for name, t in weights.items()})


def with_other_weights(folder):
    (folder / "tuned").mkdir()
    weights = load_file(folder / "model.safetensors")
    save_file({name: t * 1.1 for name, t in weights.items()}, folder / "tuned/last.safetensors")
    index = {"metadata": {}, "weight_map": dict.fromkeys(weights, "tuned/last.safetensors")}
    (folder / "last.safetensors.index.json").write_text(json.dumps(index))


def generating(**settings):
    return lambda folder: edit_json(folder / "generation_config.json", **settings)


def without_generation_config(folder):
    (folder / "generation_config.json").unlink()


EVERY_TOKEN = list(range(200))
# Each has a model, changes to its config.json, and a change to its folder.
EDITED = [
    ("gpt2", {}, with_head(0.3)),
    ("qwen3", {}, with_head(0.3)),
    ("llama3", {}, with_head(0.0)),
    ("llama", {"transformers_weights": "tuned/last.safetensors"}, with_other_weights),
    ("llama", {"transformers_weights": "last.safetensors.index.json"}, with_other_weights),
    ("llama", {"pad_token_id": 9, "is_causal": True, "limits": [float("nan"), -float("inf")]}, None),
    ("qwen3", {"pad_token_id": -191}, None),
    ("gpt2", {"dtype": ...}, in_float64),
    ("gpt2", {"num_attention_heads": 2}, None),
    ("mistral", {"layer_types": ["full_attention"] * 2}, None),
    ("mistral", {"layer_types": ["sliding_attention"] * 2}, None),
    ("qwen3", {"use_sliding_window": True, "sliding_window": 5, "max_window_layers": 0, "layer_types": ...}, None),
    ("qwen3", {"rope_parameters": YARN | {"truncate": None}, "original_max_position_embeddings": 100}, None),
    ("llama", {}, generating(repetition_penalty=0.3, min_length=0, num_beams=1, do_sample=True)),
    ("llama", {"eos_token_id": EVERY_TOKEN}, generating(eos_token_id=...)),
    ("llama", {"repetition_penalty": 0.3}, without_generation_config),
]


def test_a_folder_gives_what_automodel_gives(gotpu, tmp_path):
    ids, jobs = [list(range(9, 29))], []
    for i, (name, settings, change) in enumerate(EDITED):
        folder = tmp_path / str(i)
        tiny(name).save_pretrained(folder)
        edit_json(folder / "config.json", **settings)
        if change:
            change(folder)
        job = {"Model": folder, "IDs": ids, "Train": True, "Save": folder / "results"}
        jobs.append(job | {"Prompts": [ids[0][1:]], "Options": {"MaxTokens": 4}})
    for case, job, result in zip(EDITED, jobs, run_jobs(gotpu, tmp_path, jobs), strict=True):
        model, got = AutoModelForCausalLM.from_pretrained(job["Model"]), load_file(job["Save"])
        assert result["Tokens"] == [greedy(model, ids[0][1:], 4)], case
        want = model(torch.tensor(ids), labels=torch.tensor(ids))
        assert got["logits"].dtype == want.logits.dtype and apart(got["logits"], want.logits) < 1e-5, case
        want.loss.backward()
        for path, p in model.named_parameters():
            assert apart(p - got[path], p.grad) < 1e-4, (case, path)


def test_distilgpt2_gives_transformers_logits_and_text(gotpu, tmp_path):
    name, saved = "distilbert/distilgpt2", tmp_path / "logits.safetensors"
    texts = ["The meaning of life is", "In 1492, a naïve sailor named Colón"]
    tokenizer = AutoTokenizer.from_pretrained(name)
    prompts = tokenizer(texts).input_ids
    job = {"Model": name, "IDs": prompts[1:], "Save": saved, "Texts": texts, "Options": {"MaxTokens": 10}}
    [result] = run_jobs(gotpu, tmp_path, [job])
    model = AutoModelForCausalLM.from_pretrained(name)
    assert apart(load_file(saved)["logits"], model(torch.tensor(prompts[1:])).logits) < 1e-4
    assert result["Texts"] == [tokenizer.decode(greedy(model, prompt, 10)) for prompt in prompts]


@pytest.fixture
def hub(tmp_path):
    """Serves a sharded model as the Hub does, under any name. It yields its address, the model and the downloads."""
    model, served, downloads, commit = tiny("qwen3"), tmp_path / "served", [], "c0ffee00" * 5
    model.save_pretrained(served, max_shard_size="40KB")

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            path = served / self.path.split("/")[-1]
            body = path.read_bytes() if path.exists() else b""
            self.send_response(200 if body else 404)
            self.send_header("X-Repo-Commit", commit)
            self.send_header("ETag", f'"{hashlib.sha256(body).hexdigest()}"')
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            return body

        def do_GET(self):
            downloads.append(self.path)
            self.wfile.write(self.do_HEAD())

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever).start()
        yield f"http://127.0.0.1:{server.server_port}", model, downloads
        server.shutdown()


def test_each_reads_what_the_other_has_downloaded(gotpu, tmp_path, hub):
    (address, model, downloads), home = hub, tmp_path / "home"
    cache, names, prompt = home / "hub", sorted(p.name for p in (tmp_path / "served").iterdir()), [5, 6, 7]

    def generate(name, **variables):
        job = {"Model": name, "Prompts": [prompt], "Options": {"MaxTokens": 3}}
        variables |= {"HF_ENDPOINT": address, "HF_HOME": home, "HF_HUB_CACHE": "", "HF_TOKEN": ""}
        assert run_jobs(gotpu, tmp_path, [job], **variables)[0]["Tokens"] == [greedy(model, prompt, 3)]

    def fetch(repo):
        for name in names:
            huggingface_hub.hf_hub_download(repo, name, revision="v1", cache_dir=cache, endpoint=address, token=False)

    fetch("by/python")
    generate("by/python@v1", HF_HUB_OFFLINE="1")
    generate("by/python@v1")
    generate("by/go@v1")
    fetch("by/go")
    assert len(names) > 4 and len(downloads) == 2 * len(names)

    again = AutoModelForCausalLM.from_pretrained("by/go", revision="v1", cache_dir=cache, local_files_only=True)
    assert torch.equal(again.lm_head.weight, model.lm_head.weight)
    known_absent = huggingface_hub.try_to_load_from_cache("by/go", "tokenizer.json", cache, "v1")
    assert known_absent is huggingface_hub._CACHED_NO_EXIST
    scanned = huggingface_hub.scan_cache_dir(cache)
    assert not scanned.warnings and len({(r.size_on_disk, r.nb_files, *r.refs) for r in scanned.repos}) == 1


def test_generating_notebook(kernelspec):
    everything = "".join(text(cell) for cell in run_notebook(NOTEBOOKS / "07-generating-text.ipynb").cells)
    assert float(re.search(r'([\d.]+)%  " States"', everything)[1]) > 90
    assert " to be understood as a whole, and to be" in everything  # as transformers has it
    assert " 0 s compiling" in everything and "memory bound" in everything
    assert len(re.findall(r"(?:a time|find that)…(?:\W+\w+){5}", everything)) == 2
    assert "lm.transformer.wte.weight" in everything and "lm_head.weight" not in everything
