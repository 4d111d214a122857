"""Drives `gotpu serve` with OpenAI's own client, which checks each answer's form. transformers judges what is in it."""

import contextlib
import json
import os
import re
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import httpx2
import openai
import pytest
import torch
from playwright.sync_api import expect
from prometheus_client.parser import text_string_to_metric_families
from sentence_transformers import SentenceTransformer
from transformers import AutoModelForCausalLM, AutoTokenizer, LlamaConfig, LlamaForCausalLM

from inspecting import open_report, row, view

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
MINI = "sentence-transformers/all-MiniLM-L6-v2"
KEY = "example-key-123"
LLAMAS = "🦙 and 🦙 and 🦙 and 🦙 and"

# The client calls /v1/completions deprecated.
pytestmark = pytest.mark.filterwarnings("ignore:deprecated:DeprecationWarning")


def client_of(url, key="none"):
    http = httpx2.Client(trust_env=False, timeout=300)
    return openai.OpenAI(base_url=url, api_key=key, max_retries=0, http_client=http, _strict_response_validation=True)


@dataclass
class Served:
    process: subprocess.Popen
    client: openai.OpenAI
    printed: str

    def get(self, path, **headers):
        return httpx2.get(self.client.base_url.join(path), headers=headers, trust_env=False)


@contextlib.contextmanager
def serving(gotpu, model, *flags, **variables):
    command = [gotpu, "serve", model, "--listen", "0", *flags]
    with subprocess.Popen(command, env={**os.environ, **variables}, stderr=subprocess.PIPE, text=True) as process:
        try:
            printed = ""
            while not (ready := re.search(r"^Serving .* at (http://127\.0\.0\.1:\d+/v1)$", printed, re.MULTILINE)):
                line = process.stderr.readline()
                assert line, printed
                printed += line
            yield Served(process, client_of(ready[1], variables.get("GOTPU_API_KEY", "none")), printed)
        finally:
            process.kill()


@pytest.fixture(scope="module")
def smol(gotpu):
    flags = "--dtype f32 --precision highest --max-batch 2 --max-length 256 --page-size 16 --chunk-size 32".split()
    with serving(gotpu, SMOL, *flags) as served:
        yield served


@pytest.fixture(scope="module")
def tokenizer():
    return AutoTokenizer.from_pretrained(SMOL)


@pytest.fixture(scope="module")
def reference():
    return AutoModelForCausalLM.from_pretrained(SMOL, dtype=torch.float32)


def greedy(reference, prompt, most, **settings):
    """Returns the tokens that follow a prompt, and the log probabilities at each."""
    made = reference.generate(
        torch.tensor([prompt]),
        max_new_tokens=most,
        do_sample=False,
        output_logits=True,
        return_dict_in_generate=True,
        **settings,
    )
    return made.sequences[0, len(prompt) :].tolist(), torch.cat(made.logits).log_softmax(-1)


def joined(chunks):
    """Gives the text of a streamed completion, and why it ended."""
    choices = [chunk.choices[0] for chunk in chunks]
    assert [choice.finish_reason is not None for choice in choices] == [False] * (len(choices) - 1) + [True]
    return "".join(choice.text for choice in choices), choices[-1].finish_reason


def lenient(client):
    """Turns off the check of answers, for where the client's own types are too narrow, as for a completion's chunks."""
    return client.with_options(_extra_kwargs={"_strict_response_validation": False})


def test_completions_have_transformers_tokens_and_log_probabilities(smol, tokenizer, reference):
    texts = ["The capital of France is", LLAMAS]
    done = smol.client.completions.create(model=SMOL, prompt=texts, max_tokens=8, temperature=0, logprobs=3)
    prompts = tokenizer(texts).input_ids
    assert (done.usage.prompt_tokens, done.usage.completion_tokens) == (sum(map(len, prompts)), 16)
    for text, prompt, choice in zip(texts, prompts, done.choices, strict=True):
        ids, scores = greedy(reference, prompt, 8)
        assert (choice.text, choice.finish_reason) == (tokenizer.decode(ids), "length")
        got = choice.logprobs
        assert got.token_logprobs == pytest.approx(scores[range(8), ids].tolist(), abs=1e-3)
        for top, want in zip(got.top_logprobs, scores, strict=True):
            assert sorted(top.values(), reverse=True) == pytest.approx(want.topk(3).values.tolist(), abs=1e-3)
        for token, offset in zip(got.tokens, got.text_offset, strict=True):
            assert token.startswith("bytes:") or (text + choice.text)[offset:].startswith(token)
    assert "🦙" in done.choices[1].text and any(token.startswith("bytes:") for token in done.choices[1].logprobs.tokens)

    base = {"model": SMOL, "prompt": prompts[1], "max_tokens": 8, "temperature": 0}
    whole = done.choices[1].text
    assert joined(lenient(smol.client).completions.create(**base, stream=True)) == (whole, "length")
    stop = re.search(".?🦙.?", whole)
    stopped = lenient(smol.client).completions.create(**base, stream=True, stop=[stop[0], "never"])
    assert joined(stopped) == (whole[: stop.start()], "stop")


def test_penalties_and_biases_are_applied_as_specified(smol, tokenizer, reference):
    prompt = tokenizer("one two one two one two").input_ids
    bias = tokenizer(" two").input_ids[0]

    def adjust(ids, logits):
        counts = torch.bincount(ids[0, len(prompt) :], minlength=logits.shape[1])
        return logits - 1.5 * counts - 2 * (counts > 0) + 1.0 * (torch.arange(logits.shape[1]) == bias)

    ids, _ = greedy(reference, prompt, 8, logits_processor=[adjust])
    settings = {"frequency_penalty": 1.5, "presence_penalty": 2, "logit_bias": {str(bias): 1}}
    done = smol.client.completions.create(model=SMOL, prompt=prompt, max_tokens=8, temperature=0, **settings)
    assert done.choices[0].text == tokenizer.decode(ids) != " one two" * 4


def test_a_chat_is_transformers_whole_streamed_and_from_a_shared_prefix(smol, tokenizer, reference):
    messages = [{"role": "user", "content": "What is the capital of Japan? Answer briefly."}]
    prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_dict=False)
    ids, scores = greedy(reference, prompt, 20)
    assert ids[-1] == tokenizer.eos_token_id
    request = {"model": SMOL, "messages": messages, "temperature": 0, "logprobs": True, "top_logprobs": 2}
    whole = smol.client.chat.completions.create(**request)
    with smol.client.chat.completions.stream(**request, stream_options={"include_usage": True}) as stream:
        streamed = stream.get_final_completion()
    for done in whole, streamed:
        (choice,) = done.choices
        assert (choice.message.content, choice.finish_reason) == (tokenizer.decode(ids[:-1]), "stop")
        assert (done.usage.prompt_tokens, done.usage.completion_tokens) == (len(prompt), len(ids))
        for token, id, want in zip(choice.logprobs.content, ids[:-1], scores[:-1], strict=True):
            top = want.topk(2)
            assert bytes(token.bytes).decode() == token.token == tokenizer.decode(id)
            assert token.logprob == pytest.approx(want[id].item(), abs=1e-3)
            assert [t.token for t in token.top_logprobs] == [tokenizer.decode(i) for i in top.indices]
            assert [t.logprob for t in token.top_logprobs] == pytest.approx(top.values.tolist(), abs=1e-3)
    assert streamed.usage.prompt_tokens_details.cached_tokens == (len(prompt) - 1) // 16 * 16

    # Clients send back the very message that they were given.
    messages += [whole.choices[0].message.model_dump(), {"role": "user", "content": "Thanks"}]
    assert smol.client.chat.completions.create(model=SMOL, messages=messages, max_completion_tokens=1).choices


def test_models_errors_health_and_metrics(smol):
    client = smol.client
    assert [model.id for model in client.models.list()] == [client.models.retrieve(SMOL).id] == [SMOL]
    hi = [{"role": "user", "content": "Hi"}]
    for status, param, request in [
        (404, "model", {"model": "other"}),
        (400, "response_format", {"response_format": {"type": "json_object"}}),
        (400, "max_tokens", {"max_tokens": 256}),
        (413, "messages", {"messages": hi * 100, "stream": True}),
        (413, None, {"user": "x" * (5 << 20)}),
    ]:
        with pytest.raises(openai.APIStatusError) as refusal:
            client.chat.completions.create(**{"model": SMOL, "messages": hi} | request)
        error = refusal.value
        assert (error.status_code, error.param, error.type) == (status, param, "invalid_request_error")

    assert smol.get("/health").status_code == 200
    assert smol.get("/health", Host="site.example").status_code == 403
    assert smol.get("/v1/models", Origin="https://site.example").status_code == 403
    samples = [s for family in text_string_to_metric_families(smol.get("/metrics").text) for s in family.samples]
    assert [s.value for s in samples if s.labels == {"route": "/v1/chat/completions", "status": "413"}] == [2]


def test_embeddings_are_sentence_transformers_and_need_the_key(gotpu):
    texts = ["A llama hums.", "Straße 😀 東京", "word " * 100, *(f"Text {i}" for i in range(12))]
    judge = SentenceTransformer(MINI)
    want, ids = judge.encode(texts, convert_to_tensor=True), judge.tokenizer(texts).input_ids
    with serving(gotpu, MINI, "--precision", "highest", "--log-requests", GOTPU_API_KEY=KEY) as served:
        # With no format the client asks for base64, and decodes that after its strict check.
        for client, request in [
            (lenient(served.client), {"input": texts}),
            (served.client, {"input": ids, "encoding_format": "float"}),
        ]:
            done = client.embeddings.create(model=MINI, **request)
            torch.testing.assert_close(torch.tensor([item.embedding for item in done.data]), want, atol=1e-5, rtol=0)
            assert done.usage.prompt_tokens == sum(map(len, ids))
        with pytest.raises(openai.AuthenticationError):
            served.client.with_options(api_key=KEY[:-1]).embeddings.create(model=MINI, input="A llama")
        assert KEY.encode() not in Path(f"/proc/{served.process.pid}/cmdline").read_bytes()
        served.process.terminate()
        printed = served.printed + served.process.stderr.read()
        assert served.process.wait() == 0
    assert printed.count("route=/v1/embeddings") == 3 and KEY[:-1] not in printed and "llama" not in printed


@pytest.fixture(scope="module")
def tiny(tmp_path_factory, tokenizer):
    folder = tmp_path_factory.mktemp("tiny")
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = LlamaConfig(vocab_size=len(tokenizer), max_position_embeddings=512, initializer_range=0.3, **sizes)
    LlamaForCausalLM(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def test_draws_follow_transformers_distribution(gotpu, tiny, tokenizer):
    prompt = tokenizer("Once").input_ids
    logits = AutoModelForCausalLM.from_pretrained(tiny)(torch.tensor([prompt])).logits[0, -1].detach()
    shares, ids = (logits / 0.3).softmax(-1).sort(descending=True)
    kept = int((shares.cumsum(0) - shares < 0.6).sum())
    want = {tokenizer.decode(ids[i]): float(shares[i] / shares[:kept].sum()) for i in range(kept)}
    assert 2 < kept < 30
    with serving(gotpu, tiny, "--name", "tiny", "--precision", "highest", "--max-batch", "4") as served:
        request = {"model": "tiny", "prompt": prompt, "max_tokens": 1, "temperature": 0.3, "top_p": 0.6, "n": 128}
        drawn = [
            c.text for seed in (1, 2, 3, 1) for c in served.client.completions.create(**request, seed=seed).choices
        ]
    assert drawn[:128] == drawn[384:] != drawn[128:256]
    assert set(drawn) <= set(want)
    for text, share in want.items():
        assert abs(drawn[:384].count(text) / 384 - share) < 4 * (share * (1 - share) / 384) ** 0.5


@pytest.mark.parametrize("flags", ["--backend xla", "--tp 2 --kv-dtype int8"])
def test_sigterm_lets_a_stream_finish(gotpu, tiny, flags):
    with serving(gotpu, tiny, "--name", "tiny", "--max-batch", "1", *flags.split()) as served:
        request = {"model": "tiny", "prompt": "Once", "temperature": 0, "extra_body": {"ignore_eos": True}}
        usage = {"include_usage": True}
        stream = lenient(served.client).completions.create(**request, max_tokens=200, stream=True, stream_options=usage)
        next(stream)
        served.process.send_signal(signal.SIGTERM)
        assert list(stream)[-1].usage.completion_tokens == 200
        assert served.process.wait() == 0


def test_the_inspector_shows_the_load_and_no_prompt(gotpu, tiny, page, tmp_path):
    with serving(gotpu, tiny, *"--name <b>tiny</b> --max-batch 4 --page-size 16 --inspect 0".split()) as served:
        link = re.search(r"http://\S+token=\S+", served.printed)[0]
        page.goto(link)
        shown = page.locator("#serving")
        expect(shown).to_contain_text("No request has come yet")

        def ask(i):
            prompt, settings = "confidential " * 40 + str(i), {"max_tokens": 10, "extra_body": {"ignore_eos": True}}
            return served.client.completions.create(model="<b>tiny</b>", prompt=prompt, **settings).usage

        with ThreadPoolExecutor(6) as pool:
            usages = [ask(0), *pool.map(ask, range(1, 12))]
        with pytest.raises(openai.BadRequestError):
            served.client.completions.create(model="<b>tiny</b>", prompt="confidential", temperature=9)
        hits = sum(u.prompt_tokens_details.cached_tokens for u in usages) / sum(u.prompt_tokens for u in usages)

        def check():
            expect(shown).to_contain_text("12 answered · 1 refused")
            expect(shown.locator("h2").first).to_have_text("<b>tiny</b>")
            expect(shown.locator(".figure", has_text="prefix hits")).to_contain_text(f"{hits:.0%}")
            expect(shown.locator(".figure .tag")).to_have_text(["measured", "modelled"] * 2)
            expect(shown.locator(".plots figure")).to_have_count(7)
            expect(shown.locator("#request-times g")).to_have_count(13)
            row(shown, "answered").first.click()
            expect(page.locator("#detail")).to_contain_text("10 tokens")
            expect(shown.locator("#request-times g[data-mark]")).to_have_count(1)
            assert shown.evaluate("view => view.scrollWidth <= view.clientWidth")

        check()
        assert "confidential" not in httpx2.get(link.replace("/?", "/state?"), trust_env=False).text
        open_report(page, tmp_path)
    view(page, "Serving")
    check()


def test_a_cell_serves_while_other_cells_run_and_are_interrupted(session, tiny, page):
    session.run(f"lm, err := model.LoadLanguageModel({json.dumps(str(tiny))})")
    session.run('server, err := serve.New(lm, serve.Options{Name: "tiny", MaxBatch: 2})')
    client = client_of(session.run('url, err := server.Listen("0")\nfmt.Print(url)'))
    want = session.run('fmt.Print(lm.Generate("Once", model.GenerateOptions{MaxTokens: 30}))')

    def ask():
        return client.completions.create(model="tiny", prompt="Once", max_tokens=30, temperature=0).choices[0].text

    session.client.execute('fmt.Println("begun")\nfor { tensor.Randn(64, 64).Tanh().Sum().Item() }')
    while session.client.get_iopub_msg(timeout=90)["msg_type"] != "stream":
        pass
    assert ask() == want
    with ThreadPoolExecutor(4) as pool:
        answers = [pool.submit(ask) for _ in range(4)]
        session.interrupt()
        assert [answer.result() for answer in answers] == [want] * 4
    assert session.client.get_shell_msg(timeout=90)["content"]["status"] == "error"
    session.run("%mode fuse\nx := tensor.Ones(2)")
    assert ask() == want

    page.goto(session.url)
    expect(view(page, "Serving")).to_contain_text("6 answered")
    session.run("server.Close()")
    expect(page.locator("#serving")).to_contain_text("closed")
    with pytest.raises(openai.APIConnectionError):
        ask()
