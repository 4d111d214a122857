"""gotpu's reading of tokenizer.json, against tokenizers, and of a model's folder, against transformers."""

import itertools
import json
import random

from huggingface_hub import hf_hub_download
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers
from transformers import AutoTokenizer

from speaking import run_jobs

HARD = [
    "",
    " ",
    "Hello, world! It's 10:45 and THEY'LL say 'tis we'd've, ſ'ſ.",
    "a  b   c\n\n\nd \n e\t\tf \r\n\r\n g   ",
    "\t\tif x[1] >= 1234567.89e-10:\r\n\t\t\treturn {'a': `b`}  # ok\n",
    "no\u00a0\u00a0break\u3000\u3000wide\u2028line\u0085next\u200bzero\ufeffmark\x1cfile\x0bvertical\x00nul",
    "é e\u0301 Å A\u030a ﬁ ① ½ ٣٤٥ Ⅷ ｆｕｌｌ İstanbul ß 한국어 \u1112\u1161\u11ab",
    "日本語のテキスト、中文。 ภาษาไทย हिन्दी עברית العربية Привет",
    "👩‍👩‍👧‍👦 🇩🇪 👍🏽❤️ 𝔘𝔫𝔦 \U0010ffff \ufffd",
    "Z" + "\u0301\u0323\u0308" * 25 + "a\u0301lgo \u1112\u1161\u11ab \u034f",
    "<|endoftext|>a<|endoftext|> b <s><s></s>  <mask>  c word, sword words<|end <0x41> ▁ ▁▁x [norm] [norm]x",
    "a" * 700 + " " * 300 + "ab" * 300 + "9" * 100,
]
WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|DIGITS| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
ADDED = [
    AddedToken("<mask>", lstrip=True, rstrip=True, special=True, normalized=False),
    AddedToken("word", single_word=True, normalized=False),
    AddedToken("<|end", normalized=False),
    AddedToken("[norm]", normalized=True),
]


def mixtures(count):
    """Texts of scraps of the hard ones, and of characters from anywhere that Unicode 9 has."""
    rng, whole = random.Random(0), "".join(HARD[:-1])

    def scrap():
        if rng.random() < 0.2:
            return chr(rng.choice([rng.randrange(0x530), rng.randrange(0x1E00, 0x20BF), rng.randrange(0x3000, 0x3100)]))
        start = rng.randrange(len(whole))
        return whole[start : start + rng.randrange(1, 12)]

    return ["".join(scrap() for _ in range(rng.randrange(1, 20))) for _ in range(count)]


def trained(splitters, decoder, normalizer=None, alphabet=(), special=(), template=None, **options):
    t = Tokenizer(models.BPE(**options))
    t.normalizer, t.pre_tokenizer, t.decoder = normalizer, pre_tokenizers.Sequence(splitters), decoder
    special = ["<unk>", "<s>", "</s>", "<|endoftext|>", *special]
    limit = 256 if alphabet else 60
    trainer = trainers.BpeTrainer(
        vocab_size=900, special_tokens=special, initial_alphabet=list(alphabet), limit_alphabet=limit
    )
    t.train_from_iterator(HARD, trainer)
    t.add_tokens(ADDED)
    if template:
        framing = processors.TemplateProcessing(template, special_tokens=[("<s>", 1), ("</s>", 2)])
        t.post_processor = processors.Sequence([processors.ByteLevel(), framing])
    return t


def pipelines():
    """One in the manner of each family, and some that have the remaining options."""
    p, d, n = pre_tokenizers, decoders, normalizers

    def over_bytes(first, use_regex=False, space=False, **rest):
        last = p.ByteLevel(add_prefix_space=space, use_regex=use_regex)
        return trained([*first, last], d.ByteLevel(), alphabet=p.ByteLevel.alphabet(), **rest)

    def over_characters(splitters, normalizer=None):
        decoder = d.Sequence([d.Replace("▁", " "), d.ByteFallback(), d.Fuse(), d.Strip(" ", 1, 0)])
        options = {"unk_token": "<unk>", "fuse_unk": True, "byte_fallback": True, "template": "<s> $A"}
        return trained(splitters, decoder, normalizer, special=[f"<0x{b:02X}>" for b in range(256)], **options)

    def words(digits):
        return [p.Split(Regex(WORDS.replace("DIGITS", digits)), "isolated")]

    yield "llama3", over_bytes(words(r"\p{N}{1,3}"), ignore_merges=True, template="<s> $A")
    yield "qwen", over_bytes(words(r"\p{N}"), normalizer=n.NFC())
    yield "smollm", over_bytes([p.Digits(individual_digits=True)], use_regex=True)
    yield "spaced", over_bytes([p.Digits()], use_regex=True, space=True, normalizer=n.NFKD(), template="<s> $A </s>")
    yield "llama2", over_characters([], n.Sequence([n.Prepend("▁"), n.Replace(" ", "▁")]))
    yield "mistral", over_characters([p.Metaspace(prepend_scheme="first", split=False)])
    squeeze = n.Sequence([n.NFKC(), n.Replace(Regex(r"\s{2,}"), " ")])
    yield "unknown", trained([p.Metaspace()], d.Metaspace(), squeeze, unk_token="<unk>", fuse_unk=True)
    for behavior in ["removed", "merged_with_previous", "merged_with_next", "contiguous"]:
        for invert in [False, True]:
            yield f"{behavior}-{invert}", trained([p.Split(Regex(r"[\s\da]"), behavior, invert)], None, n.NFD())


def test_tokens_and_texts_are_the_reference_library_s(gotpu, tmp_path):
    paths = [hf_hub_download("distilbert/distilgpt2", "tokenizer.json")]
    for name, tokenizer in pipelines():
        paths.append(str(tmp_path / f"{name}.json"))
        tokenizer.save(paths[-1])
    texts, rng, jobs, wanted = HARD + mixtures(300), random.Random(1), [], []
    for path in paths:
        reference = Tokenizer.from_file(path)
        tokens = [reference.encode(text).ids for text in texts]
        # Tokens at random break characters in every way.
        top = min(reference.get_vocab_size() + 5, 1000)
        lists = tokens + [[rng.randrange(top) for _ in range(20)] for _ in range(100)]
        jobs.append({"Tokenizer": path, "Texts": texts, "Decode": lists})
        wanted.append((tokens, [reference.decode(ids, skip_special_tokens=False) for ids in lists]))
    for job, (tokens, decoded), got in zip(jobs, wanted, run_jobs(gotpu, tmp_path, jobs), strict=True):
        for text, theirs, ours in zip(texts, tokens, got["Tokens"], strict=True):
            assert ours == theirs, (job["Tokenizer"], text)
        for ids, theirs, ours in zip(job["Decode"], decoded, got["Texts"], strict=True):
            assert ours == theirs, (job["Tokenizer"], ids)


CLASSES = ["GPT2Tokenizer", "LlamaTokenizer", "LlamaTokenizerFast", "Qwen2Tokenizer", "GPTNeoXTokenizerFast"]
CLASSES += ["CodeLlamaTokenizer", "PreTrainedTokenizerFast", "TokenizersBackend"]
TYPES = ["gpt2", "llama", "llama", "mistral", "qwen2", "qwen3"]
OTHER_TYPES = """bloom falcon smollm3 deepseek_v2 deepseek_v3 gpt_oss llama4 llama4_text gpt_neo gptj opt phi starcoder2
    gpt_neox mamba mamba2 olmo qwen2_moe qwen3_moe ministral mixtral phi3 gpt_bigcode granite granitemoe olmo2 olmo3
    stablelm glm4"""
MARKERS = ["<s>", "</s>", "<|endoftext|>", "<mask>", "word", "<new>", "<|tool|>", "[PAD]", "ab", "é x"]


def random_files(rng, model_type):
    """The files that may lie beside a tokenizer.json, as any version of transformers may have written them."""

    def flags(*names):
        return {name: rng.random() < 0.4 for name in names if rng.random() < 0.6}

    def token(content, *more):
        return {"content": content, **flags("lstrip", "rstrip", "single_word", "normalized", *more)}

    def roles(**tag):
        names = rng.sample(["bos_token", "eos_token", "unk_token", "pad_token", "mask_token", "image_token"], 3)
        chosen = zip(names[: rng.randrange(4)], rng.sample(MARKERS, 3), strict=False)
        found = {name: rng.choice([text, text, token(text) | tag]) for name, text in chosen}
        if rng.random() < 0.3:
            found[rng.choice(["additional_special_tokens", "extra_special_tokens"])] = rng.sample(MARKERS, 2)
        return found

    settings = flags("add_bos_token", "add_eos_token", "add_prefix_space", "legacy", "clean_up_tokenization_spaces")
    settings |= roles(__type="AddedToken") | {"model_max_length": float("inf")}
    for chance, more in [
        (0.8, {"tokenizer_class": rng.choice(CLASSES)}),
        (0.5, {"added_tokens_decoder": {rng.randrange(2000): token(m, "special") for m in rng.sample(MARKERS, 4)}}),
        (0.1, {"split_special_tokens": True}),
        (0.1, {"extra_special_tokens": {"audio_token": rng.choice(MARKERS)}}),
        (0.1, {"pad_token": None}),
    ]:
        settings |= more if rng.random() < chance else {}
    files = {
        "tokenizer_config.json": settings,
        "special_tokens_map.json": roles(),
        "added_tokens.json": {m: 1000 + i for i, m in enumerate(rng.sample(MARKERS, 2))},
    }
    present = {name: content for name, content in files.items() if rng.random() < 0.8}
    return present | {"config.json": {"model_type": model_type}}


def compare_with_autotokenizer(gotpu, tmp_path, sources):
    texts = [*HARD[:3], HARD[6], HARD[10], "<s>Hi</s> there<s> again", " ".join(MARKERS), "x".join(MARKERS[::-1])]
    jobs, wanted = [], []
    for source in sources:
        reference = AutoTokenizer.from_pretrained(source)
        tokens = reference(texts).input_ids
        jobs.append({"Tokenizer": source, "Texts": texts, "Decode": tokens})
        wanted.append({"Error": "", "Tokens": tokens, "Texts": [reference.decode(ids) for ids in tokens]})
    for source, want, got in zip(sources, wanted, run_jobs(gotpu, tmp_path, jobs), strict=True):
        assert got == want, source


def random_folders(tmp_path, types):
    rng, bases = random.Random(2), [t for _, t in itertools.islice(pipelines(), 6)]
    for i, model_type in enumerate(types):
        folder = tmp_path / str(i)
        folder.mkdir()
        rng.choice(bases).save(str(folder / "tokenizer.json"))
        for name, content in random_files(rng, model_type).items():
            (folder / name).write_text(json.dumps(content))
        yield folder


def test_a_folder_gives_what_autotokenizer_gives(gotpu, tmp_path):
    folders = list(random_folders(tmp_path, 20 * TYPES + OTHER_TYPES.split()))
    compare_with_autotokenizer(gotpu, tmp_path, ["distilbert/distilgpt2", *folders])
