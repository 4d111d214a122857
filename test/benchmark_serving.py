"""Times `gotpu serve` and llama.cpp's server on one model, with one client and with 16. Run it with `test/run bench`.

Both have the same bf16 weights and all the cores, and take turns. A rate is the tokens of all replies over the time
from the first request to the last reply, so it includes reading the prompts. No two prompts are alike.
"""

import argparse
import contextlib
import itertools
import json
import os
import shutil
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import gguf
import httpx
import torch
from huggingface_hub import snapshot_download
from safetensors.torch import load_file
from transformers import AutoTokenizer

MODEL, CLIENTS, TARGET = "HuggingFaceTB/SmolLM2-135M-Instruct", 16, 4.0
SUBJECTS = "lighthouse garden robot river violin bakery comet glacier fox library bridge desert clock island".split()


def find_llama_server() -> str:
    """Returns the one that is named or on PATH, or else installs conda-forge's beside the other test tools."""
    if found := os.environ.get("LLAMA_SERVER") or shutil.which("llama-server"):
        return found
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    prefix = Path(os.environ.get("GOTPU_TEST_TOOLS") or cache / "gotpu-test-tools") / "llama.cpp"
    if not (prefix / "bin/llama-server").exists():
        if not shutil.which("micromamba"):
            sys.exit("this needs llama-server, on PATH or in LLAMA_SERVER, or micromamba to install it")
        command = ["micromamba", "create", "-qy", "-p", str(prefix), "-c", "conda-forge", "llama.cpp=*=cpu*"]
        subprocess.run(command, check=True)
    return str(prefix / "bin/llama-server")


def write_gguf(folder: Path, path: Path) -> None:
    """Converts a Llama that has SmolLM's tokenizer."""
    config = json.loads((folder / "config.json").read_text())
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])

    tokens = sorted(tokenizer["model"]["vocab"], key=tokenizer["model"]["vocab"].get)
    special = {added["content"] for added in tokenizer["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType.CONTROL if token in special else gguf.TokenType.NORMAL for token in tokens])
    writer.add_token_merges([m if isinstance(m, str) else " ".join(m) for m in tokenizer["model"]["merges"]])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    pairs = config["hidden_size"] // config["num_attention_heads"] // 2
    for name, weight in load_file(folder / "model.safetensors").items():
        if "q_proj" in name or "k_proj" in name:  # llama.cpp turns neighbouring features, and transformers halves
            weight = weight.unflatten(0, (-1, 2, pairs)).transpose(1, 2).flatten(0, 2)
        theirs = names.get_name(name, try_suffixes=[".weight"])
        assert theirs, name
        if weight.ndim == 1:
            writer.add_tensor(theirs, weight.float().numpy())
        else:
            writer.add_tensor(
                theirs, weight.bfloat16().view(torch.uint8).numpy(), raw_dtype=gguf.GGMLQuantizationType.BF16
            )
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


@contextlib.contextmanager
def serving(command: list[str], port: int, log: Path) -> Iterator[httpx.Client]:
    env = {**os.environ, "GOTPU_CACHE_SHARED": "off", "GOTPU_CACHE_REMOTE": "off", "GOTPU_BACKEND": "emulated"}
    with (
        log.open("w") as output,
        subprocess.Popen(command, stdout=output, stderr=output, env=env) as process,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=900, trust_env=False) as client,
    ):
        try:
            while not is_ready(client):
                if process.poll() is not None:
                    sys.exit(f"{command[0]} has ended:\n{log.read_text()}")
                time.sleep(0.2)
            yield client
        finally:
            process.terminate()


def is_ready(client: httpx.Client) -> bool:
    try:
        return bool(client.get("/health").is_success)
    except httpx.TransportError:
        return False


def complete(client: httpx.Client, prompt: list[int], tokens: int) -> str:
    request = {"prompt": prompt, "max_tokens": tokens, "temperature": 0, "ignore_eos": True}
    answer = client.post("/v1/completions", json=request).raise_for_status().json()
    assert answer["usage"]["completion_tokens"] == tokens, answer
    return str(answer["choices"][0]["text"])


def rate(client: httpx.Client, prompts: list[list[int]], clients: int, tokens: int) -> float:
    start = time.perf_counter()
    with ThreadPoolExecutor(clients) as pool:
        list(pool.map(lambda prompt: complete(client, prompt, tokens), prompts))
    return len(prompts) * tokens / (time.perf_counter() - start)


def every_prompt(tokenizer: Any) -> Iterator[list[int]]:
    for number, subject in enumerate(itertools.cycle(SUBJECTS), 1):
        messages = [{"role": "user", "content": f"{number}. Tell me a long story about a {subject}."}]
        yield tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_dict=False)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--tokens", type=int, default=128, help="in each reply")
    options = parser.parse_args()
    folder = Path(snapshot_download(MODEL, allow_patterns=["*.json", "model.safetensors"], ignore_patterns=["*/*"]))
    tokenizer = AutoTokenizer.from_pretrained(folder)
    prompts = every_prompt(tokenizer)

    with contextlib.ExitStack() as stack:
        work = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        subprocess.run(["go", "build", "-o", work, "./cmd/gotpu"], cwd=Path(__file__).parent.parent, check=True)
        write_gguf(folder, work / "model.gguf")
        llama = f"--parallel {CLIENTS} --ctx-size 16384 --threads {os.cpu_count()} --host 127.0.0.1 --port"
        commands = {
            "gotpu serve": [str(work / "gotpu"), "serve", str(folder), "--listen"],
            "llama-server": [find_llama_server(), "--model", str(work / "model.gguf"), *llama.split()],
        }
        servers = {}
        for name, command in commands.items():
            port = free_port()
            servers[name] = stack.enter_context(serving([*command, str(port)], port, work / f"{name}.log"))

        # Their arithmetic differs, so long replies may part. A short one shows that they have the same model.
        question = tokenizer.encode("The capital of France is")
        answers = {name: complete(client, question, 2) for name, client in servers.items()}
        assert len(set(answers.values())) == 1, answers

        rates: dict[str, list[tuple[float, float]]] = {name: [] for name in servers}
        for _ in range(options.rounds):
            few, many = (list(itertools.islice(prompts, count)) for count in (2, CLIENTS))
            for name, client in servers.items():
                alone, together = rate(client, few, 1, options.tokens), rate(client, many, CLIENTS, options.tokens)
                print(f"a round of {name}: {alone:.1f} and {together:.1f} tokens/s", flush=True)
                rates[name].append((alone, together))

    print(f"{MODEL}: prompts of about {len(next(prompts))} tokens, replies of {options.tokens}, {os.cpu_count()} cores")
    gains = {name: statistics.median(many / one for one, many in rounds) for name, rounds in rates.items()}
    for name, rounds in rates.items():
        one, many = map(statistics.median, zip(*rounds, strict=True))
        print(
            f"{name}: {one:.0f} tokens/s for 1 client, and {many:.0f} for {CLIENTS}, which is {gains[name]:.1f} times"
        )
    return 0 if gains["gotpu serve"] >= TARGET else 1


if __name__ == "__main__":
    sys.exit(main())
