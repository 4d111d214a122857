"""gotpu's text encoders, against transformers and sentence-transformers."""

import json

import pytest
import torch
from safetensors.torch import load_file, save_file
from sentence_transformers import CrossEncoder, SentenceTransformer
from sentence_transformers.sentence_transformer.modules import Dense, Normalize, Pooling, Transformer
from transformers import (
    AutoConfig,
    AutoModel,
    AutoModelForMaskedLM,
    AutoModelForSequenceClassification,
    AutoModelForTokenClassification,
    AutoTokenizer,
    pipeline,
)

from reading import read_jobs

TEXTS = [
    "A wonderful, warm and funny film.",
    "",
    "  The plot drags, and NOBODY seems to care.\n",
    "Café crème — 10 € ☕, 日本語のテキスト [SEP] x",
    "Berlin has about 3.7 million inhabitants. " * 3,
]
TOO_LONG = "It goes on, and on, and never ends. " * 70
QUERY = "How many people live in Berlin?"


def tiny(loader, model_type, **settings):
    """A model all of whose parameters are random, norms and biases too."""
    sizes = {"hidden_size": 16, "num_attention_heads": 2, "num_hidden_layers": 2, "max_position_embeddings": 150}
    sizes["hidden_dim" if model_type == "distilbert" else "intermediate_size"] = 24
    model = loader.from_config(AutoConfig.for_model(model_type, **{"vocab_size": 50} | sizes | settings))
    for name, p in model.named_parameters():
        torch.nn.init.normal_(p, mean=float("norm.weight" in name.lower()), std=0.2)
    return model.eval()


def with_old_names(folder):
    """Rewrites a checkpoint as the first ones were."""
    stored = load_file(folder / "model.safetensors")
    old = {
        k.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): v.clone() for k, v in stored.items()
    }
    save_file(old | {"bert.embeddings.position_ids": torch.arange(150)[None]}, folder / "model.safetensors")


def small_models(tmp_path):
    """Yields each one's folder, and the model that transformers loads from it."""
    torch.manual_seed(0)
    kinds = ["bert", "distilbert", "roberta", "xlm-roberta", "mpnet"]
    cases = [(AutoModel, kind, {}) for kind in kinds]
    cases += [(AutoModelForSequenceClassification, kind, {"num_labels": 3}) for kind in kinds]
    cases += [(AutoModelForTokenClassification, kind, {}) for kind in ["bert", "distilbert"]]
    cases += [(AutoModelForMaskedLM, "bert", {"hidden_act": "gelu_new", "layer_norm_eps": 0.1, "pad_token_id": 4})]
    cases += [(AutoModelForMaskedLM, "distilbert", {"activation": "relu", "sinusoidal_pos_embds": True})]
    for i, (loader, kind, settings) in enumerate(cases):
        folder = tmp_path / f"{i}-{kind}"
        tiny(loader, kind, **settings).save_pretrained(folder)
        if loader is not AutoModelForMaskedLM:
            yield folder, loader.from_pretrained(folder)
        elif kind == "bert":
            with_old_names(folder)
            yield folder, AutoModel.from_pretrained(folder, add_pooling_layer=False)
        else:
            yield folder, AutoModel.from_pretrained(folder)


@pytest.mark.parametrize("backend", ["emulated", "xla"])
def test_outputs_and_gradients_are_transformers(gotpu, tmp_path, backend):
    jobs, wanted = [], []
    for folder, model in small_models(tmp_path):
        kind = model.config.model_type
        if backend == "xla" and type(model).__name__ != "MPNetForSequenceClassification":
            continue
        # MPNet's buckets of distance go up to 128.
        ids = torch.randint(0, 50, (3, 140 if kind == "mpnet" else 9))
        mask, types = torch.ones_like(ids), torch.randint_like(ids, 2)
        mask[1, 5:], mask[2, :2] = 0, 0
        ids[mask == 0] = model.config.pad_token_id
        inputs = {} if kind in ("distilbert", "mpnet") else {"token_type_ids": types}
        output = model.requires_grad_()(ids, attention_mask=mask, **inputs)[0]
        cotangent = torch.randn_like(output) / output.numel() ** 0.5
        output.backward(cotangent)
        gradients = {k: torch.zeros_like(p) if p.grad is None else p.grad for k, p in model.named_parameters()}
        batch = {"IDs": ids.tolist(), "Mask": mask.tolist(), "TypeIDs": types.tolist()}
        jobs.append(
            {"Encoder": folder, "Save": folder / "got", "Input": batch, "Cotangent": cotangent.flatten().tolist()}
        )
        wanted.append((output, gradients))
    assert jobs
    read_jobs(gotpu, tmp_path, jobs, GOTPU_BACKEND=backend, GOTPU_MODE="fuse")
    for job, (output, gradients) in zip(jobs, wanted, strict=True):
        got, where = load_file(job["Save"]), lambda problem, job=job: f"{job['Encoder']}: {problem}"
        torch.testing.assert_close(got.pop("output"), output, atol=1e-5, rtol=0, msg=where)
        assert got.keys() == gradients.keys(), job["Encoder"]
        torch.testing.assert_close(got, gradients, atol=1e-4, rtol=0, msg=where)


def compare(gotpu, tmp_path, cases, tolerance=1e-5):
    """Each case is a job, and the array, the predictions or the ranking that it must give."""
    for (job, want), got in zip(cases, read_jobs(gotpu, tmp_path, [job for job, _ in cases]), strict=True):
        if job["Task"] == "Classify":
            assert [p["Label"] for p in got["Predictions"]] == [p["label"] for p in want], job
            ours, theirs = [p["Score"] for p in got["Predictions"]], [p["score"] for p in want]
        elif job["Task"] == "Rerank":
            assert [(r["Index"], r["Text"]) for r in got["Ranked"]] == [(r["corpus_id"], r["text"]) for r in want]
            ours, theirs = [r["Score"] for r in got["Ranked"]], [float(r["score"]) for r in want]
        else:
            assert tuple(got["Shape"]) == want.shape, job
            ours, theirs = got["Values"], want.flatten().tolist()
        assert ours == pytest.approx(theirs, abs=tolerance, rel=tolerance), job


def tiny_with_tokenizer(folder, loader, model_type, tokenizer, **settings):
    tokenizer = AutoTokenizer.from_pretrained(tokenizer)
    tiny(loader, model_type, vocab_size=len(tokenizer), **settings).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


def change(path, **settings):
    path.write_text(json.dumps(json.loads(path.read_text()) | settings))


def test_embeddings_follow_sentence_transformers_files(gotpu, tmp_path):
    torch.manual_seed(0)
    plain = tiny_with_tokenizer(tmp_path / "plain", AutoModel, "roberta", "FacebookAI/roberta-base")
    change(tmp_path / "plain/tokenizer_config.json", model_max_length=40)
    every_mode = ["lasttoken", "cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean"]
    later = [Dense(96, 12), Normalize(), Dense(12, 10, bias=False, activation_function=torch.nn.Identity())]
    modules = [Transformer(plain), Pooling(16, every_mode, include_prompt=False), *later]
    prompts = {"query": "Find this: ", "topic": "About "}
    new, old = tmp_path / "new", tmp_path / "old"
    SentenceTransformer(modules=modules, prompts=prompts, default_prompt_name="topic").save(
        new, create_model_card=False
    )
    change(new / "config_sentence_transformers.json", truncate_dim=7)
    SentenceTransformer(modules=[Transformer(plain), Pooling(16)]).save(old, create_model_card=False)
    (old / "sentence_bert_config.json").write_text(json.dumps({"max_seq_length": 20, "do_lower_case": True}))
    flags = {"pooling_mode_mean_tokens": True, "pooling_mode_cls_token": True, "pooling_mode_max_tokens": False}
    (old / "1_Pooling/config.json").write_text(json.dumps({"word_embedding_dimension": 16} | flags))

    # These are more than one batch, and of several lengths.
    texts = [*TEXTS, TOO_LONG, *(TEXTS[4][: 3 * i] for i in range(31))]
    cases = []
    for folder in [plain, new, old]:
        reference = SentenceTransformer(str(folder))
        cases.append(({"Encoder": folder, "Task": "Embed", "Texts": texts}, reference.encode(texts)))
        for name, encode in [("query", reference.encode_query), ("document", reference.encode_document)]:
            cases.append(
                ({"Encoder": folder, "Task": "EmbedAs", "Prompt": name, "Texts": TEXTS[2:]}, encode(TEXTS[2:]))
            )
    compare(gotpu, tmp_path, cases)


def test_scores_and_labels_follow_the_head_s_settings(gotpu, tmp_path):
    torch.manual_seed(0)
    firsts, seconds, cases = [QUERY, TOO_LONG, TEXTS[0]], [TOO_LONG, TEXTS[3], TEXTS[2]], []
    heads = [{"num_labels": 1}, {"num_labels": 1, "problem_type": "regression"}, {"id2label": dict(enumerate("abc"))}]
    for i, head in enumerate([*heads, {"num_labels": 4, "problem_type": "multi_label_classification"}]):
        loader = AutoModelForSequenceClassification
        folder = tiny_with_tokenizer(tmp_path / str(i), loader, "bert", "google-bert/bert-base-uncased", **head)
        pairs = [{"text": first, "text_pair": second} for first, second in zip(firsts, seconds, strict=True)]
        labelled = pipeline("text-classification", folder)(pairs, truncation=True, max_length=150)
        cases.append(({"Encoder": folder, "Task": "Classify", "Texts": firsts, "Seconds": seconds}, labelled))
        if i == 1:
            settings = {"activation_fn": torch.nn.Tanh(), "prompts": {"ask": "Q: "}, "default_prompt_name": "ask"}
            CrossEncoder(folder, max_length=30, **settings).save(folder + "-saved", create_model_card=False)
            folder += "-saved"
        scores = CrossEncoder(folder).predict(list(zip(firsts, seconds, strict=True)))
        cases.append(({"Encoder": folder, "Task": "Score", "Texts": firsts, "Seconds": seconds}, scores))
    compare(gotpu, tmp_path, cases)


def test_published_models_embed_classify_and_rerank(gotpu, tmp_path):
    embedder = "sentence-transformers/all-MiniLM-L6-v2"
    classifier = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    reranker = "cross-encoder/ms-marco-MiniLM-L6-v2"
    cases = [
        ({"Encoder": embedder, "Task": "Embed", "Texts": texts}, SentenceTransformer(embedder).encode(texts))
        for texts in [TEXTS, [TOO_LONG]]
    ]
    cases.append(
        (
            {"Encoder": classifier, "Task": "Classify", "Texts": TEXTS[:4]},
            pipeline("text-classification", classifier)(TEXTS[:4]),
        )
    )
    ranked = CrossEncoder(reranker).rank(QUERY, TEXTS, return_documents=True)
    cases.append(({"Encoder": reranker, "Task": "Rerank", "Prompt": QUERY, "Texts": TEXTS}, ranked))
    compare(gotpu, tmp_path, cases)
